// Package device is a client for a microcontroller: EDHOC, then CoAP under OSCORE,
// with retransmission, block-wise transfers and Echo.
//
// It starts no goroutine, opens no socket or file, and builds under TinyGo. The caller
// supplies the link, the clock and the randomness, and each call blocks until it is
// done. A program with an operating system wants package coap's Client, which adds
// Observe, proxies, standby servers and stored sessions.
package device

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"

	"github.com/tarn/tarn/coap/internal/transfer"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/internal/wire/coapmsg"
)

// A Link carries datagrams to and from one server. It may lose, repeat and reorder them.
type Link interface {
	// Send transmits a datagram, and does not keep it.
	Send(datagram []byte) error
	// Receive returns the next datagram, or nil once [Client.Now] has reached
	// deadline. The result need only stay valid until the next Receive.
	Receive(deadline time.Duration) ([]byte, error)
}

// A Client talks to one server. It makes a session when it needs one, and keeps it
// in memory only, so no nonce can repeat after a reset.
//
// Set the fields before the first call; the first four are required. It is not
// safe for concurrent use.
type Client struct {
	// EDHOC holds the device's key and says whom it trusts.
	EDHOC *edhoc.Endpoint
	Link  Link
	// Now returns the time since any fixed moment, such as the last reset.
	Now func() time.Duration
	// Rand must be a cryptographic generator, for the sessions' keys come from it.
	Rand io.Reader

	// BlockSize is a power of two from 16 to 1024, the default.
	BlockSize int
	// MaxResponse limits the body of a response. It defaults to 4096 bytes.
	MaxResponse int
	// AckTimeout and MaxRetransmit default to the 2 seconds and 4 of RFC 7252, Section 4.8.
	// A negative MaxRetransmit means never.
	AckTimeout    time.Duration
	MaxRetransmit int
	// SessionLifetime is how long keys serve before a new handshake. It defaults to a day.
	SessionLifetime time.Duration

	session   *session
	messageID uint16
	numbered  bool // messageID has been drawn
}

const (
	defaultMaxResponse     = 4096
	defaultSessionLifetime = 24 * time.Hour

	// maxAttempts bounds how often one call starts over with a server that has lost its state.
	maxAttempts = 3
)

var (
	// ErrNoRandomness reports that [Client.Rand] is nil or has failed.
	ErrNoRandomness = errors.New("no source of randomness")
	// ErrTimeout reports that the server did not answer.
	ErrTimeout = errors.New("no answer from the server")
	// ErrOutcomeUnknown comes with a failure after which the server may have acted
	// on a request that is not idempotent.
	ErrOutcomeUnknown = errors.New("the request may or may not have been carried out")

	// errStateLost marks a failure that starting over may not meet.
	errStateLost = errors.New("the server seems to have lost its state")
)

// A Request is sent whole from memory, in blocks if it needs them.
type Request struct {
	Method codes.Code
	// Path holds the segments of the path, and Query the arguments. Neither is escaped.
	Path, Query []string
	// Options are any others.
	Options message.Options
	Body    []byte
	// Idempotent says that the request may run twice, so that it can be repeated
	// under a new session. A GET always may.
	Idempotent bool
}

// head returns the request without its body.
func (r *Request) head() (message.Message, error) {
	m := message.Message{Code: r.Method}
	for _, segment := range r.Path {
		m.Options = append(m.Options, message.Option{ID: message.URIPath, Value: []byte(segment)})
	}
	for _, argument := range r.Query {
		m.Options = append(m.Options, message.Option{ID: message.URIQuery, Value: []byte(argument)})
	}
	for _, o := range m.Options {
		if len(o.Value) > coapmsg.MaxSegment {
			return m, fmt.Errorf("a part of the path or query has %d bytes, over the limit of %d", len(o.Value), coapmsg.MaxSegment)
		}
	}
	for _, o := range r.Options {
		m.Options = coapmsg.Add(m.Options, o.ID, o.Value)
	}
	return m, nil
}

// A Response is one that OSCORE has verified, with its whole body.
type Response struct {
	Code    codes.Code
	Options message.Options
	Body    []byte
}

// Err returns nil for a success, and otherwise the code with the server's diagnostic.
func (r Response) Err() error {
	if coapmsg.Class(r.Code) == 2 {
		return nil
	}
	return errors.New(coapmsg.Describe(message.Message{Code: r.Code, Payload: r.Body}))
}

// Connect makes a new session, in place of any other. Do calls it when that is due.
func (c *Client) Connect() error {
	err := c.check()
	if err == nil {
		err = c.connect()
	}
	if err != nil {
		return fmt.Errorf("device: %w", err)
	}
	return nil
}

// Do sends a request and returns the response, whatever its code.
func (c *Client) Do(req Request) (Response, error) {
	resp, err := c.do(&req)
	if err != nil {
		return Response{}, fmt.Errorf("device: %w", err)
	}
	return resp, nil
}

func (c *Client) do(req *Request) (Response, error) {
	head, err := req.head()
	if err = cmp.Or(c.check(), err); err != nil {
		return Response{}, err
	}
	for attempt := 1; ; attempt++ {
		if !c.hasSession() {
			if err := c.connect(); err != nil {
				return Response{}, err
			}
		}
		before := c.session.requests
		resp, err := c.transfer(head, req.Body)
		sent := c.session.requests != before
		if errors.Is(err, errStateLost) {
			c.session = nil
		}
		switch {
		case err == nil:
			return resp, nil
		case sent && !req.Idempotent && req.Method != codes.GET:
			return Response{}, fmt.Errorf("%w; %w", err, ErrOutcomeUnknown)
		case attempt == maxAttempts, !errors.Is(err, errStateLost) && !errors.Is(err, transfer.ErrLost) && !errors.Is(err, transfer.ErrChanged):
			return Response{}, err
		}
	}
}

func (c *Client) check() error {
	switch {
	case c.Rand == nil:
		return fmt.Errorf("%w: Client.Rand is nil", ErrNoRandomness)
	case c.EDHOC == nil || c.Link == nil || c.Now == nil:
		return errors.New("a Client needs EDHOC, Link and Now")
	case c.MaxResponse < 0 || c.AckTimeout < 0 || c.SessionLifetime < 0:
		return errors.New("a Client cannot have a negative limit or time")
	}
	return transfer.CheckSize(c.blockSize())
}

func (c *Client) blockSize() int { return cmp.Or(c.BlockSize, coapmsg.MaxBlockSize) }
