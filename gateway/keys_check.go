package gateway

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/authority"
	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/internal/cbor"
)

const maxKeyCheck = authority.MaxStamp + 64

// A keyCheck is what a device says of a key that it has. Only the stamp proves anything.
type keyCheck struct {
	kind      abe.Kind
	authority abe.AuthorityID
	revision  uint64
	stamp     string
}

func (k keyCheck) encode() []byte {
	b := cbor.AppendBytes(cbor.AppendUint(cbor.AppendArray(nil, 4), uint64(k.kind)), k.authority[:])
	return cbor.AppendBytes(cbor.AppendUint(b, k.revision), []byte(k.stamp))
}

func parseKeyCheck(body []byte) (keyCheck, error) {
	r := cbor.NewReader(body)
	r.FixedArray(4)
	kind := r.Uint()
	if kind != uint64(abe.KindPublicKey) && kind != uint64(abe.KindUserKey) {
		r.Fail(errors.New("only public and user keys can be checked"))
	}
	k := keyCheck{abe.Kind(kind), abe.AuthorityID(r.FixedBytes(len(abe.AuthorityID{}))), r.Uint(), string(r.Bytes())}
	return k, r.Close()
}

func (h *Keys) check(r *coap.Request) *coap.Response {
	if r.Method != coap.FETCH || len(r.Query) > 0 {
		return coap.Errorf(coap.MethodNotAllowed, "use FETCH, without a query")
	}
	body, err := io.ReadAll(io.LimitReader(r.Body, maxKeyCheck))
	key, malformed := parseKeyCheck(body)
	if err := cmp.Or(err, malformed); err != nil {
		return coap.Errorf(coap.BadRequest, "%v", err)
	}
	// A restored authority may have forgotten this very peer, so the stamp comes first.
	if err := h.Authority.Witness(key.stamp); err != nil {
		return h.fail(r, err)
	}
	_, keys, err := h.Authority.Enrolled(r.Peer.ID)
	if err := cmp.Or(err, checkSession(keys, r.Peer)); err != nil {
		return h.fail(r, err)
	}
	if key.authority != keys.Authority {
		return coap.Errorf(coap.PreconditionFailed, "the key is from authority %.8s, and this is %.8s", key.authority, keys.Authority)
	}
	current, err := h.Authority.IsCurrent(r.Peer.ID, key.kind, key.revision)
	if err != nil {
		return h.fail(r, err)
	}
	return coap.Bytes(coap.Content, cbor.AppendBool(nil, current))
}

// CheckKey shows a public or user key's revision to the [Keys] that c talks to, and reports
// whether the key is still current. That is how an authority learns that a sealer has caught
// up, and that it was itself restored from a backup. So call it before fetching a key to
// replace this one, and again with a new public key. A refusal is a [*coap.StatusError].
//
// An authority of the first release cannot tell, and the error wraps [errors.ErrUnsupported].
func CheckKey(ctx context.Context, c *coap.Client, key abe.KeySummary) (current bool, _ error) {
	body := keyCheck{key.Kind, key.Authority, key.Revision, key.Stamp}.encode()
	req, err := coap.NewRequest(ctx, coap.FETCH, KeyCheckPath, bytes.NewReader(body))
	if err != nil {
		return false, err
	}
	resp, err := c.Do(req)
	if err != nil {
		return false, err
	}
	if resp.Code == coap.NotFound {
		return false, fmt.Errorf("%s: %w", KeyCheckPath, errors.ErrUnsupported)
	}
	if err := cmp.Or(resp.Err(), checkSession(key.Info, resp.Peer)); err != nil {
		return false, fmt.Errorf("%s: %w", KeyCheckPath, err)
	}
	answer, err := io.ReadAll(io.LimitReader(resp.Body, 2))
	r := cbor.NewReader(answer)
	current = r.Bool()
	if err := cmp.Or(err, r.Close()); err != nil {
		return false, fmt.Errorf("%s: %w", KeyCheckPath, err)
	}
	return current, nil
}
