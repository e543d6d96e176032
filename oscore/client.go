package oscore

import (
	"fmt"
	"slices"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"

	"github.com/tarn/tarn/internal/crypto/small"
)

// codeFETCH is the outer code of a request with Observe (RFC 8132).
const codeFETCH codes.Code = 5

// A ClientExchange verifies the responses to one request, and may do so
// concurrently. It must not be copied.
type ClientExchange struct {
	self      *ClientExchange // nil unless it holds a request
	ctx       *Context
	partialIV partialIV
	observe   bool // the request had an Observe option
	register  bool // and its value was 0

	// Guarded by ctx.mu.
	finished bool
	latest   uint64 // the rank of the freshest response so far, or 0

	request buffer
}

// ProtectRequest encrypts a request under the next sequence number (RFC 8613,
// Section 8.1). To retransmit, send the same result again: a second call makes a
// second request.
//
// Uri-Host, Uri-Port and Proxy-Scheme stay readable, as do Observe and the
// scheme, host and port of a Proxy-Uri.
func (c *Context) ProtectRequest(m message.Message) (message.Message, *ClientExchange, error) {
	x := new(ClientExchange)
	if err := x.ProtectRequest(c, &m); err != nil {
		return message.Message{}, nil, err
	}
	return m, x, nil
}

// ProtectRequest is [Context.ProtectRequest] for a caller that cannot afford to
// allocate. It replaces *m with its protected form, in memory that x keeps for its
// next request. x may be zero. Otherwise it forgets its last request and overwrites
// that message, so nothing may still be using either, nor *m share its memory.
// After an error, discard *m.
func (x *ClientExchange) ProtectRequest(c *Context, m *message.Message) (err error) {
	x.self, x.ctx, x.finished, x.latest = nil, c, false, 0
	if !isRequest(m.Code) {
		return fmt.Errorf("oscore: %v is not a request code", m.Code)
	}
	m.Options, err = splitProxyURI(m.Options)
	if err != nil {
		return err
	}
	if err := checkOptions(m.Options); err != nil {
		return err
	}
	value, count := findOption(m.Options, message.Observe)
	x.observe = count > 0
	x.register = x.observe && !slices.ContainsFunc(value, func(b byte) bool { return b != 0 })
	x.partialIV, err = c.sequence.take()
	if err != nil {
		return err
	}
	request := origin{c.senderID, x.partialIV.bytes()}
	h := c.requestHeader(request.partialIV)
	if err := c.seal(&x.request, m, &h, &request, &request); err != nil {
		return err
	}
	x.self, m.Code = x, codes.POST
	if x.observe {
		m.Code = codeFETCH
	}
	return nil
}

// UnprotectResponse verifies and decrypts a response (RFC 8613, Section 8.4).
// The result has only the options that were encrypted. An error leaves the
// exchange as it was, so a forgery does not keep the real response out.
//
// One response is accepted, and later ones give [ErrReplay]. After an Observe
// registration, responses are accepted until one lacks the Observe option, each
// only if it is fresher than all before it. The value of that option is empty.
//
// If the context has a [Master], the response may be a [*RederivedError].
func (x *ClientExchange) UnprotectResponse(m message.Message) (message.Message, error) {
	if x.self != x {
		return message.Message{}, errNoRequest
	}
	c := x.ctx
	var h Header
	if err := h.read(&m); err != nil {
		return message.Message{}, err
	}
	if !small.Build && c.master != nil && h.KIDContext != nil && !c.isNamedBy(h.KIDContext) {
		return message.Message{}, c.master.takeFirstResponse(x, m, &h)
	}
	if !c.isRecipient(&h) {
		return message.Message{}, ErrUnknownContext
	}
	if err := x.open(c, &m, &h); err != nil {
		return message.Message{}, err
	}
	notification := hasOption(m.Options, message.Observe)
	switch {
	case !isResponse(m.Code):
		return message.Message{}, malformed(fmt.Sprintf("%v is not a response code", m.Code))
	case notification && !x.observe: // Section 4.1.3.5.2
		return message.Message{}, malformed("a notification answers a request without Observe")
	case !x.admit(h.PartialIV, notification):
		return message.Message{}, ErrReplay
	}
	c.announcing.Store(false)
	return m, nil
}

// open decrypts a response to x's request with the Recipient Key of c.
func (x *ClientExchange) open(c *Context, m *message.Message, h *Header) error {
	request := origin{c.senderID, x.partialIV.bytes()}
	nonceFrom := request
	if h.PartialIV != nil {
		nonceFrom = origin{c.recipientID, h.PartialIV}
	}
	return c.open(new(buffer), m, &nonceFrom, &request)
}

// admit records a verified response, and reports whether it is the freshest.
func (x *ClientExchange) admit(partialIV []byte, notification bool) bool {
	// A response without a Partial IV is the oldest (Section 7.4.1).
	rank, peerNext := uint64(1), uint64(0)
	if partialIV != nil {
		peerNext = sequenceNumber(partialIV) + 1
		rank += peerNext
	}
	c := x.ctx
	c.mu.Lock()
	defer c.mu.Unlock()
	if x.finished || rank <= x.latest {
		return false
	}
	x.latest, x.finished = rank, !x.register || !notification
	c.peerNext = max(c.peerNext, peerNext)
	return true
}
