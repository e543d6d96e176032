package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/authority"
	"github.com/tarn/tarn/abe/policy"
	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/edhoc"
)

// The resources that Keys serves.
const (
	PublicKeyPath = "/abe/public"
	UserKeyPath   = "/abe/key"
	KeyCheckPath  = "/abe/check"
	RenamesPath   = "/abe/renames"
)

const (
	queryPolicy = "policy"

	maxPolicies     = 16 // in one request
	maxPoliciesSize = 64 << 10
)

// Keys is the [coap.Handler] that hands out an authority's keys. It looks at the
// authority's folder for each request, so a revocation holds at once.
//
// It answers only a peer that is enrolled and not revoked. Post-quantum keys, public
// ones too, cross only a session whose key exchange and authentication are both
// post-quantum: whoever can forge a public key chooses who reads.
//
// GET /abe/public returns the public key. Policies in "policy" query arguments, or
// one a line in the body of a FETCH, narrow it to what they need.
//
// GET or POST /abe/key issues or refreshes the key of the holder that the peer is
// enrolled as.
//
// FETCH /abe/check says whether a key that the peer has is still current; see [CheckKey].
//
// FETCH /abe/renames says what has become of the names in such a key; see [FetchRenames].
type Keys struct {
	// Authority is required.
	Authority *authority.Authority
	// Logger is told of each key issued or refused, and of the authority's
	// failures. If nil, [slog.Default] is used.
	Logger *slog.Logger

	once  sync.Once
	turns chan struct{} // one for each key that is being made
}

// keysPerCore bounds the keys that are made at once. More would be no faster, and each
// may be large.
const keysPerCore = 4

// Links implements [coap.Linker].
func (h *Keys) Links() []string {
	return []string{"<" + PublicKeyPath + ">;osc", "<" + UserKeyPath + ">;osc", "<" + KeyCheckPath + ">;osc", "<" + RenamesPath + ">;osc"}
}

// ServeCoAP implements [coap.Handler].
func (h *Keys) ServeCoAP(r *coap.Request) *coap.Response {
	public := slices.Equal(r.Path, strings.Split(PublicKeyPath[1:], "/"))
	switch {
	case slices.Equal(r.Path, strings.Split(KeyCheckPath[1:], "/")):
		return h.check(r)
	case slices.Equal(r.Path, strings.Split(RenamesPath[1:], "/")):
		return h.renames(r)
	case !public && !slices.Equal(r.Path, strings.Split(UserKeyPath[1:], "/")):
		return coap.Errorf(coap.NotFound, "this is a key authority: it serves %s and %s, and stores no objects", PublicKeyPath, UserKeyPath)
	case public && r.Method != coap.GET && r.Method != coap.FETCH:
		return coap.Errorf(coap.MethodNotAllowed, "use GET or FETCH")
	case !public && r.Method != coap.GET && r.Method != coap.POST:
		return coap.Errorf(coap.MethodNotAllowed, "use GET or POST")
	case !public && len(r.Query) > 0:
		return coap.Errorf(coap.BadRequest, "%s takes no query", UserKeyPath)
	case !public:
		return h.serve(r, func(holder authority.Holder) ([]byte, error) { return h.userKey(r, holder) })
	}
	// The peer sets the pace of the body, so it is read first: it must neither
	// hold a turn nor outlast the check for a revocation.
	policies, err := requestedPolicies(r)
	if err != nil {
		return coap.Errorf(coap.BadRequest, "%v", err)
	}
	return h.serve(r, func(authority.Holder) ([]byte, error) { return h.Authority.PublicTo(r.Peer.ID, policies...) })
}

// serve answers with the key that makeKey returns, if the peer may have keys.
func (h *Keys) serve(r *coap.Request, makeKey func(authority.Holder) ([]byte, error)) *coap.Response {
	h.once.Do(func() { h.turns = make(chan struct{}, keysPerCore*runtime.GOMAXPROCS(0)) })
	select {
	case h.turns <- struct{}{}:
		defer func() { <-h.turns }()
	case <-r.Context().Done():
		return coap.Errorf(coap.ServiceUnavailable, "the authority is busy")
	}
	holder, keys, err := h.Authority.Enrolled(r.Peer.ID)
	if err := cmp.Or(err, checkSession(keys, r.Peer)); err != nil {
		return h.fail(r, err)
	}
	key, err := makeKey(holder)
	if err != nil {
		return h.fail(r, err)
	}
	return tagged(formatOctets, key)
}

var errWeakSession = errors.New("a post-quantum key needs a post-quantum session")

// checkSession refuses a session that is weaker than the key that would cross it.
func checkSession(key abe.Info, peer *coap.Peer) error {
	if key.PostQuantum && peer.Protection != edhoc.PostQuantum {
		return fmt.Errorf("%w, and this one is: %v", errWeakSession, peer.Protection)
	}
	return nil
}

func (h *Keys) fail(r *coap.Request, err error) *coap.Response {
	switch {
	case errors.Is(err, errWeakSession):
		return h.refuse(r, err.Error())
	case errors.Is(err, authority.ErrNoAttributes):
		return h.refuse(r, "this credential is enrolled for public keys only")
	case errors.Is(err, authority.ErrRevoked):
		return h.refuse(r, "this credential's holder is revoked")
	case errors.Is(err, authority.ErrUnknownHolder):
		return h.refuse(r, "this credential is not enrolled")
	case errors.Is(err, authority.ErrRestored):
		h.log().Error("the authority has stopped; run tarn abe recover", "peer", r.Peer.Name, "error", err)
		return coap.Errorf(coap.ServiceUnavailable, "the authority was restored from a backup, and waits for its operator")
	case errors.Is(err, authority.ErrPolicy):
		return coap.Errorf(coap.BadRequest, "%v", err)
	case errors.Is(err, abe.ErrTooLarge):
		return coap.Errorf(coap.BadRequest, "the whole public key is too large; ask for it by policy")
	}
	h.log().Error("the authority failed", "peer", r.Peer.Name, "path", r.Target(), "error", err)
	return coap.Errorf(coap.InternalServerError, "the authority failed; its log has the cause")
}

func (h *Keys) log() *slog.Logger { return cmp.Or(h.Logger, slog.Default()) }

func (h *Keys) refuse(r *coap.Request, reason string) *coap.Response {
	h.log().Warn("key refused", "peer", r.Peer.Name, "id", r.Peer.ID, "reason", reason)
	return coap.Errorf(coap.Forbidden, "%s", reason)
}

func (h *Keys) userKey(r *coap.Request, holder authority.Holder) ([]byte, error) {
	key, _, err := h.Authority.IssueTo(r.Peer.ID)
	if err != nil {
		return nil, err
	}
	// An imported authority may call itself classical, and yet have some
	// post-quantum secrets. Only the key says whether it holds any.
	issued, err := abe.InspectKey(key)
	if err := cmp.Or(err, checkSession(issued.Info, r.Peer)); err != nil {
		return nil, err
	}
	h.log().Info("key issued", "peer", r.Peer.Name, "id", r.Peer.ID, "holder", holder.Name)
	return key, nil
}

func requestedPolicies(r *coap.Request) ([]policy.Policy, error) {
	body, err := io.ReadAll(io.LimitReader(r.Body, maxPoliciesSize+1))
	if err != nil {
		return nil, err
	}
	texts := slices.Collect(strings.Lines(string(body)))
	for _, argument := range r.Query {
		// An unquoted && in a URL splits a policy; the first half must not pass for it.
		text, ok := strings.CutPrefix(argument, queryPolicy+"=")
		if !ok {
			return nil, fmt.Errorf(`unknown query argument %q; in a URL, write && as "and"`, argument)
		}
		texts = append(texts, text)
	}
	if len(body) > maxPoliciesSize || len(texts) > maxPolicies {
		return nil, fmt.Errorf("a request has at most %d policies in %d bytes", maxPolicies, maxPoliciesSize)
	}
	policies := make([]policy.Policy, len(texts))
	for i, text := range texts {
		policies[i], err = policy.Parse(text)
		if err != nil {
			return nil, err
		}
	}
	return policies, nil
}
