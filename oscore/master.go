package oscore

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"

	"github.com/tarn/tarn/internal/cbor"
	"github.com/tarn/tarn/internal/crypto/entropy"
)

// A Master holds the input parameters of a security context, and has no keys of
// its own to send under. It derives contexts from fresh randomness of both
// endpoints (RFC 8613, Appendix B.2), so it can be stored, copied and restored
// without a nonce ever being used twice. That takes one round trip:
//
//	request #1   under the ID Context R1, the client's random string
//	response #1  under R2 || R1, where R2 is the server's
//	request #2   an ordinary one, under R2 || R3, which both sides then keep
//
// A Master is safe for concurrent use. As a server it begins no run by itself.
type Master struct {
	// forged is one count for all the contexts, because a forger can have a new
	// one derived for each try.
	forged atomic.Uint64

	inputs masterInputs

	mu     sync.Mutex // guards the rest
	secret []byte     // nil once it has been erased
	// hmacKey is K_HMAC of Appendix B.2.1. It lets a server recognise each R2 that
	// it has sent since the last run was completed, and so keep nothing for a
	// request #1, which anyone may replay.
	hmacKey []byte
	// forgedBeforeKey is the count of forgeries when hmacKey was made.
	forgedBeforeKey uint64
}

// masterInputs are the other fields of a [Config] that its contexts have in common.
type masterInputs struct {
	salt, senderID, recipientID []byte
	aead                        Algorithm
	hash                        crypto.Hash
	replayWindow                int
	omitIDContext               bool
	keyLog                      func(Config)
}

const (
	// randomSize is the length of R1, R3 and S2.
	randomSize = 8
	// r2Size is that of S2 and its truncated HMAC.
	r2Size = randomSize + 8
	// maxKIDContext is the longest string that is taken from a peer.
	maxKIDContext = 64
)

var errErased = errors.New("oscore: the Master Secret has been erased")

// NewMaster keeps a copy of the parameters in cfg. It ignores IDContext, and the
// fields that describe earlier use.
func NewMaster(cfg Config) (*Master, error) {
	m := newMaster(&cfg)
	cfg = m.config(nil)
	if err := cfg.check(); err != nil {
		return nil, fmt.Errorf("oscore: %w", err)
	}
	return m, nil
}

func newMaster(cfg *Config) *Master {
	return &Master{secret: bytes.Clone(cfg.MasterSecret), inputs: masterInputs{
		salt: bytes.Clone(cfg.MasterSalt), senderID: bytes.Clone(cfg.SenderID), recipientID: bytes.Clone(cfg.RecipientID),
		aead: cfg.AEAD, hash: cfg.Hash, replayWindow: cfg.ReplayWindow, omitIDContext: cfg.OmitIDContext,
		keyLog: cfg.UnsafeKeyLog,
	}}
}

// config describes the context with that ID Context. It is called with m.mu held.
func (m *Master) config(idContext []byte) Config {
	in := &m.inputs
	return Config{
		MasterSecret: m.secret, MasterSalt: in.salt, SenderID: in.senderID, RecipientID: in.recipientID,
		IDContext: idContext, OmitIDContext: in.omitIDContext, AEAD: in.aead, Hash: in.hash, ReplayWindow: in.replayWindow,
	}
}

// Master returns what new contexts with the same peer are derived from. It is nil
// unless the context came from a Master, or was made with [Config.Rederive].
func (c *Context) Master() *Master { return c.master }

// Format prints the IDs and the algorithm, and no secret, whatever the verb.
func (m *Master) Format(f fmt.State, _ rune) {
	fmt.Fprintf(f, "oscore.Master{sender %x, recipient %x, %v}", m.inputs.senderID, m.inputs.recipientID, cmp.Or(m.inputs.aead, defaultAEAD))
}

// Erase overwrites the Master Secret. The contexts that exist go on working, and
// no more are derived.
func (m *Master) Erase() {
	m.mu.Lock()
	defer m.mu.Unlock()
	clear(m.secret)
	m.secret = nil
}

// Begin returns the context for a client's request #1 (step 1). The server does
// not act on that request, and [ClientExchange.UnprotectResponse] turns its answer
// into a [*RederivedError] with the context to use from then on.
func (m *Master) Begin() (*Context, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	first, err := m.derive(random())
	if err != nil {
		return nil, err
	}
	first.forgedBefore = m.forged.Load()
	first.announcing.Store(true)
	m.log(first)
	return first, nil
}

// UnprotectRequest is [ServerExchange.UnprotectRequest] for a request that does not
// belong to the server's current context, if it has one.
//
// Request #1 gives [ErrRederiving], and [ErrorResponse] makes response #1 of that,
// with the Echo option echo unless it is nil (step 2). Request #2 is accepted once.
// The result is then the context that replaces the current one (step 4), and under
// which x responds.
func (m *Master) UnprotectRequest(x *ServerExchange, msg *message.Message, echo []byte) (*Context, error) {
	h, err := ParseHeader(*msg)
	if err != nil {
		return nil, err
	}
	idContext, ok := unwrap(h.KIDContext)
	if !ok {
		return nil, ErrUnknownContext
	}
	// The lock makes checking R2 and withdrawing it one step.
	m.mu.Lock()
	defer m.mu.Unlock()
	c, err := m.derive(idContext)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnknownContext, err)
	}
	if err := x.UnprotectRequest(c, msg); err != nil {
		return nil, err
	}
	m.log(c)
	if !m.startsWithR2(idContext) {
		// This may be a replay, even of a request #2, so c must protect nothing.
		x.self = nil
		return nil, m.firstResponse(x, echo)
	}
	m.hmacKey, c.forgedBefore = nil, m.forgedBeforeKey
	return c, nil
}

// firstResponse returns the error that carries response #1.
func (m *Master) firstResponse(x *ServerExchange, echo []byte) error {
	if m.hmacKey == nil {
		m.hmacKey = make([]byte, sha256.Size)
		entropy.Fill(m.hmacKey)
		m.forgedBeforeKey = m.forged.Load()
	}
	r2 := m.r2(random())
	second, err := m.derive(slices.Concat(r2, x.ctx.idContext))
	if err != nil {
		return err
	}
	m.log(second)
	// The response has the nonce of the request (Section 8.3), under a new key.
	second.commonIV = x.ctx.commonIV
	x.ctx = second
	response := message.Message{Code: codes.Unauthorized}
	if echo != nil {
		response.Options = message.Options{{ID: message.Echo, Value: echo}}
	}
	if response, err = x.protect(response, Header{KIDContext: wrap(r2)}); err != nil {
		return err
	}
	return &challenge{ErrRederiving, response}
}

// r2 returns S2 || HMAC(K_HMAC, S2).
func (m *Master) r2(s2 []byte) []byte {
	mac := hmac.New(sha256.New, m.hmacKey)
	mac.Write(s2)
	return mac.Sum(slices.Clip(s2))[:r2Size]
}

func (m *Master) startsWithR2(idContext []byte) bool {
	return m.hmacKey != nil && len(idContext) > r2Size && hmac.Equal(idContext[:r2Size], m.r2(idContext[:randomSize]))
}

// A RederivedError is a verified response #1: the server has no context for the
// request, and offers one. It has not acted on the copy of the request that it
// answers, but may have acted on an earlier one before it lost the context.
type RederivedError struct {
	// Context replaces the client's context.
	Context *Context
	// Echo is the value of the response's Echo option, or nil.
	Echo []byte
}

func (*RederivedError) Error() string { return "oscore: the server has derived a new context" }

// takeFirstResponse is step 3. If the response verifies, the error is a [*RederivedError].
func (m *Master) takeFirstResponse(x *ClientExchange, response message.Message, h *Header) error {
	r2, ok := unwrap(h.KIDContext)
	if !ok {
		return ErrUnknownContext
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	second, err := m.derive(slices.Concat(r2, x.ctx.idContext))
	if err != nil {
		return err
	}
	if h.PartialIV == nil {
		second.commonIV = x.ctx.commonIV // It has the nonce of the request.
	}
	if err := x.open(second, &response, h); err != nil {
		return err
	}
	if response.Code != codes.Unauthorized {
		return malformed(fmt.Sprintf("a new context comes with %v", response.Code))
	}
	if !x.admit(h.PartialIV, false) {
		return ErrReplay
	}
	third, err := m.derive(slices.Concat(r2, random()))
	if err != nil {
		return err
	}
	// libcoap keeps one replay window from the first context to the third.
	third.sequence.next.Store(x.ctx.sequence.next.Load())
	third.forgedBefore = x.ctx.forgedBefore
	third.announcing.Store(true)
	m.log(second)
	m.log(third)
	echo, _ := findOption(response.Options, message.Echo)
	return &RederivedError{third, echo}
}

// derive is called with m.mu held.
func (m *Master) derive(idContext []byte) (*Context, error) {
	if m.secret == nil {
		return nil, errErased
	}
	cfg := m.config(idContext)
	c, err := newContext(&cfg, newSequence(0, nil))
	if err != nil {
		return nil, fmt.Errorf("oscore: %w", err)
	}
	m.adopt(c)
	c.wrapped = wrap(idContext)
	return c, nil
}

func (m *Master) adopt(c *Context) { c.master, c.forged = m, &m.forged }

// log is called with m.mu held.
func (m *Master) log(c *Context) {
	if m.inputs.keyLog != nil {
		m.inputs.keyLog(m.config(c.idContext))
	}
}

func random() []byte {
	r := make([]byte, randomSize)
	entropy.Fill(r)
	return r
}

// wrap returns the kid context that carries a string during the protocol: a CBOR byte string.
func wrap(s []byte) []byte { return cbor.AppendBytes(nil, s) }

func unwrap(kidContext []byte) (s []byte, ok bool) {
	r := cbor.NewReader(kidContext)
	s = r.Bytes()
	return s, r.Close() == nil && len(s) > 0 && len(s) <= maxKIDContext
}
