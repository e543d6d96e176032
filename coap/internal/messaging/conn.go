package messaging

import (
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"

	"github.com/tarn/tarn/internal/wire/coapmsg"
)

// A Config is what a [Conn] needs besides its socket.
type Config struct {
	Timers Timers
	// Large has a stream tell its peer that it takes long messages and BERT blocks.
	Large bool
	// LongFrame, if set, is called before a stream comes to hold [LongStreamMemory].
	LongFrame func(*Conn)
	// KeepAlive is how long a TCP connection may be idle before it is probed. Zero is never.
	KeepAlive time.Duration
	// Tap, if set, sees every datagram or frame, well formed or not. It must
	// not modify or keep data.
	Tap func(sent bool, remote Remote, data []byte)
}

// A transport frames messages and moves them.
type transport interface {
	// receive delivers incoming messages to the Conn until it fails.
	receive(*Conn) error
	// encode uses the array of room, if that is long enough.
	encode(room []byte, m message.Message) ([]byte, error)
	// send never waits for the peer, and does not keep data.
	send(data []byte, to Remote) error
	// awaitRoom waits until the peer has taken most of what was sent.
	awaitRoom()
	// cutOffIfStuck closes the socket if the peer has stopped taking what is sent.
	cutOffIfStuck()
	LocalAddr() net.Addr
	Close() error
}

// A Conn is one datagram socket, with any number of peers, or one stream. It
// keeps no state for a peer, except while an [Exchange] is open.
type Conn struct {
	Config
	transport transport
	reliable  bool
	serial    uint64
	peer      Remote // the only one, if there is only one
	handle    func(*Request)

	// These are for a stream.
	abilities atomic.Pointer[abilities] // the peer's
	greeted   chan struct{}             // closed at the peer's first CSM
	turn      sync.Mutex                // held by whoever waits for room to send a long message

	spareTimer atomic.Pointer[time.Timer]

	done chan struct{}
	err  error // set before done is closed

	mu      sync.Mutex // guards the maps
	byToken map[string]*registration
	byID    map[idKey]*registration
}

type idKey struct {
	endpoint
	id int32
}

var serials atomic.Uint64

func newConn(t transport, cfg Config) *Conn {
	return &Conn{
		Config: cfg, transport: t, serial: serials.Add(1), done: make(chan struct{}),
		byToken: map[string]*registration{}, byID: map[idKey]*registration{},
	}
}

// Run reads from the socket until it fails or is closed, then closes it. It
// calls handle for each request, on its own goroutine, so nothing is read
// until handle returns. If handle is nil, requests are rejected.
func (c *Conn) Run(handle func(*Request)) error {
	c.handle = handle
	c.err = c.transport.receive(c)
	_ = c.transport.Close() // The cause is the error to report.
	close(c.done)
	return c.err
}

// Close closes the socket, which ends Run and every open exchange.
func (c *Conn) Close() error { return c.transport.Close() }

// Done is closed when Run has ended.
func (c *Conn) Done() <-chan struct{} { return c.done }

// Peer returns the other end of a stream, or of a socket made by [Dialed].
func (c *Conn) Peer() Remote { return c.peer }

// dispatch routes a well-formed message, which need not be a request.
func (c *Conn) dispatch(in *Request) {
	m, from := in.Message, in.From
	confirmable := !c.reliable && m.Type == message.Confirmable
	switch {
	case !c.reliable && (m.Type == message.Acknowledgement || m.Type == message.Reset):
		c.acknowledged(&in.Arrival, from)
	case isRequest(m.Code) && c.handle != nil:
		c.handle(in)
	case isRequest(m.Code) && c.reliable:
		in.Reply(message.Message{Code: codes.NotImplemented}) // RFC 8323, Section 3.3
	case isResponse(m.Code) && c.responded(&in.Arrival, from):
		if confirmable {
			from.sendEmpty(message.Acknowledgement, m.MessageID)
		}
	case confirmable, !c.reliable && isResponse(m.Code):
		// A ping, or something that nobody here is waiting for. The Reset
		// also ends a forgotten observation (RFC 7641, Section 3.6).
		from.sendEmpty(message.Reset, m.MessageID)
	}
}

func isRequest(c codes.Code) bool { return c != codes.Empty && coapmsg.Class(c) == 0 }

func isResponse(c codes.Code) bool {
	class := coapmsg.Class(c)
	return class == 2 || class == 4 || class == 5
}

func (c *Conn) acknowledged(m *Arrival, from Remote) {
	c.mu.Lock()
	defer c.mu.Unlock()
	x := c.byID[idKey{from.endpoint, m.MessageID}]
	if x == nil {
		return
	}
	// A piggybacked response matches by ID and token (RFC 7252, Section 5.3.2).
	if m.Code == codes.Empty || m.Type == message.Acknowledgement && isResponse(m.Code) && string(m.Token) == x.token {
		x.inbox.deliver(m)
	}
}

func (c *Conn) responded(m *Arrival, from Remote) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	x := c.byToken[string(m.Token)]
	if x == nil || x.to.endpoint != from.endpoint {
		return false
	}
	x.inbox.deliver(m)
	return true
}

// refused tells the open exchanges that the network reported a closed port.
func (c *Conn) refused() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, x := range c.byID {
		x.inbox.deliver(&Arrival{Message: message.Message{Type: message.Unset}})
	}
}

// sized returns n bytes, in room if it has them.
func sized(room []byte, n int) []byte {
	if cap(room) < n {
		return make([]byte, n)
	}
	return room[:n]
}

// sendBuffers are for messages that are sent once, and not kept.
var sendBuffers = newBuffers(baseMessageSize + 128)

// maxOptions bounds what a message can cost. Few options travel outside OSCORE.
const maxOptions = 64

type decoder interface {
	Decode([]byte, *message.Message) (int, error)
}

// decode parses r.data, which the message then refers to. After an error the
// header is still filled in, as far as it was there.
func (r *Request) decode(d decoder) error {
	r.Options = r.usualOptions[:0]
	for {
		_, err := d.Decode(r.data, &r.Message)
		if cap(r.Options) >= maxOptions || !errors.Is(err, message.ErrOptionsTooSmall) {
			return err
		}
		r.Options = make(message.Options, 0, 4*cap(r.Options))
	}
}
