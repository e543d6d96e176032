package oscore

import (
	"crypto/subtle"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"

	"github.com/tarn/tarn/internal/crypto/entropy"
)

// A ServerExchange protects the responses to one request, and may do so
// concurrently. It must not be copied.
type ServerExchange struct {
	self       *ServerExchange // nil unless it holds a request
	ctx        *Context
	partialIV  partialIV
	observe    bool        // the request had an Observe option
	nonceSpent atomic.Bool // the request's nonce must not protect a response

	request buffer
}

// UnprotectRequest verifies and decrypts a request (RFC 8613, Section 8.2), and
// accepts it only once. Answer an error with [ErrorResponse]. A retransmission
// is a replay here, so the caller should recognise it first and repeat its
// answer.
//
// Of the outer options, the result keeps Uri-Host, Uri-Port, Proxy-Scheme, and a
// Proxy-Uri without its path and query. Those four are not authenticated.
func (c *Context) UnprotectRequest(m message.Message) (message.Message, *ServerExchange, error) {
	x := new(ServerExchange)
	if err := x.UnprotectRequest(c, &m); err != nil {
		return message.Message{}, nil, err
	}
	return m, x, nil
}

// UnprotectRequest is [Context.UnprotectRequest] for a caller that cannot afford to
// allocate. It replaces *m with its plaintext, in memory that x keeps for its next
// request. x may be zero. Otherwise it forgets its last request and overwrites
// that message, so nothing may still be using either, nor *m share its memory.
// After an error, discard *m.
func (x *ServerExchange) UnprotectRequest(c *Context, m *message.Message) error {
	return x.UnprotectRequestWithEcho(c, m, nil)
}

// UnprotectRequestWithEcho is [ServerExchange.UnprotectRequest] for a server that has an
// Echo value of its own to send, of up to 32 bytes, as for the proof of an address. If the
// replay window is lost, the challenge starts with that value, so one answer serves both.
func (x *ServerExchange) UnprotectRequestWithEcho(c *Context, m *message.Message, ownEcho []byte) error {
	*x = ServerExchange{ctx: c, request: x.request}
	var h Header
	err := h.read(m)
	switch {
	case err != nil:
		return err
	case !isRequest(m.Code):
		return malformed(fmt.Sprintf("%v is not a request code", m.Code))
	case !c.isRecipient(&h):
		return ErrUnknownContext
	}
	n := sequenceNumber(h.PartialIV)
	if !c.unseen(n) {
		return replayed(n)
	}
	request, outer := origin{c.recipientID, h.PartialIV}, m.Options
	if err := c.open(&x.request, m, &request, &request); err != nil {
		return err
	}
	if !isRequest(m.Code) {
		return malformed(fmt.Sprintf("%v is not a request code", m.Code))
	}
	m.Options, err = mergeClassU(m.Options, outer)
	if err != nil {
		return err
	}
	x.partialIV, x.observe = newPartialIV(n), hasOption(m.Options, message.Observe)

	// The number is recorded only now, or one forged datagram could push the
	// window past every honest request.
	if echo, ok := c.admit(n, m.Options); echo != nil {
		return x.challenge(slices.Concat(ownEcho, echo))
	} else if !ok {
		return replayed(n)
	}
	x.self = x
	return nil
}

func replayed(n uint64) error { return fmt.Errorf("%w: sequence number %d", ErrReplay, n) }

// unseen spares a replay the decryption. Only admit decides.
func (c *Context) unseen(n uint64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.echo != nil || c.window.unseen(n)
}

// admit checks and records the number of a verified request in one step. While
// the window is lost, it returns the Echo value that the request lacks.
func (c *Context) admit(n uint64, opts message.Options) (echo []byte, ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	// A request that is challenged is recorded too. The client will make it
	// again under a new number, so it must not pass once the window is back.
	unseen := c.window.admit(n)
	c.peerNext = max(c.peerNext, n+1)
	if c.echo != nil {
		got, _ := findOption(opts, message.Echo)
		got = got[max(len(got)-len(c.echo), 0):] // What comes before is the caller's own.
		if subtle.ConstantTimeCompare(got, c.echo) != 1 {
			return c.echo, false
		}
		// This request was made after the window was lost, so all that were
		// accepted before have lower numbers (Appendix B.1.2).
		c.echo, c.window.floor = nil, max(c.window.floor, n)
	}
	return nil, unseen
}

func newEcho() []byte {
	echo := make([]byte, 8)
	entropy.Fill(echo)
	return echo
}

// A challenge is an ErrWindowLost or ErrRederiving that carries the response to send.
type challenge struct {
	error
	response message.Message
}

func (c *challenge) Unwrap() error { return c.error }

func (x *ServerExchange) challenge(echo []byte) error {
	// The request may be a replay, whose nonce has protected a response before.
	x.UseOwnPartialIV()
	response, err := x.protect(message.Message{
		Code:    codes.Unauthorized,
		Options: message.Options{{ID: message.Echo, Value: echo}},
	}, Header{})
	if err != nil {
		return err
	}
	return &challenge{ErrWindowLost, response}
}

// UseOwnPartialIV makes the first response take a sequence number, as later ones
// always do.
func (x *ServerExchange) UseOwnPartialIV() { x.nonceSpent.Store(true) }

// ProtectResponse encrypts a response (RFC 8613, Section 8.3). The first one
// reuses the request's nonce, and each later one takes a sequence number.
//
// A response with an Observe option is a notification, and the option's value is
// sent in the clear for proxies. The client keeps the one that was protected
// last.
func (x *ServerExchange) ProtectResponse(m message.Message) (message.Message, error) {
	if x.self != x {
		return message.Message{}, errNoRequest
	}
	return x.protect(m, Header{})
}

func (x *ServerExchange) protect(m message.Message, h Header) (message.Message, error) {
	if !isResponse(m.Code) {
		return message.Message{}, fmt.Errorf("oscore: %v is not a response code", m.Code)
	}
	if err := checkOptions(m.Options); err != nil {
		return message.Message{}, err
	}
	if !x.observe && hasOption(m.Options, message.Observe) {
		return message.Message{}, errors.New("oscore: a notification cannot answer a request without Observe")
	}
	c := x.ctx
	request := origin{c.recipientID, x.partialIV.bytes()}
	nonceFrom := request
	if x.nonceSpent.Swap(true) {
		own, err := c.sequence.take()
		if err != nil {
			return message.Message{}, err
		}
		h.PartialIV = own.bytes()
		nonceFrom = origin{c.senderID, h.PartialIV}
	}
	if err := c.seal(new(buffer), &m, &h, &nonceFrom, &request); err != nil {
		return message.Message{}, err
	}
	m.Code = codes.Changed
	if x.observe {
		m.Code = codes.Content // Section 4.1.3.5
	}
	return m, nil
}
