package coap

import (
	"net"
	"time"

	"github.com/tarn/tarn/coap/internal/event"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/oscore"
)

// A Trace is a set of hooks into a [Client] or a [Server], for metrics and
// debugging. Any of them may be nil. They are called concurrently and on the
// path of the traffic, so they must be quick, and must neither modify nor keep
// the slices that they are given, nor call the methods of their client or server.
type Trace struct {
	// Datagram sees each datagram or TCP frame, retransmissions included.
	Datagram func(Datagram)
	// EDHOC sees each EDHOC message once, whole and without its CoAP prefix.
	EDHOC func(EDHOCMessage)
	// Message sees the plaintext of each protected message.
	Message func(Message)
	// Handshake is called when a handshake succeeds or fails. In the reverse flow under
	// method psk without message_4, it succeeds for the server with the client's first
	// request, since nothing before that shows who the client is.
	Handshake func(HandshakeInfo)
	// SessionEnd is called when a session ends, other than by Close.
	SessionEnd func(SessionInfo, EndReason)
	// Request is called by a server when a handler has returned.
	Request func(RequestInfo)
	// Refusal is called when a server turns a message away or drops state.
	Refusal func(Refusal)
	// UnsafeKeyLog is given the keys of each session that EDHOC makes, and again
	// whenever new ones are derived for it. Whoever has them can read and forge its traffic.
	UnsafeKeyLog func(oscore.Config)
	// UnsafeHandshake is given each handshake before its first step, so that it can
	// call UnsafeProbe and OnEnd. It must not drive the handshake.
	UnsafeHandshake func(*edhoc.Handshake)
}

// A Datagram is a CoAP message as it is on the wire.
type Datagram struct {
	Sent bool // by this endpoint
	// Stream is set for a frame of CoAP over TCP.
	Stream        bool
	Local, Remote net.Addr
	Data          []byte
}

// An EDHOCMessage is one message of a handshake.
type EDHOCMessage struct {
	Sent bool // by this endpoint
	// Number is 1 for message_1 and so on, and 0 for an error message.
	Number int
	Remote net.Addr
	Data   []byte
}

// A Message is a request or a response, or one block of it, as OSCORE protects it.
type Message struct {
	Sent bool // by this endpoint
	Peer *Peer
	Code Code
	// Options include those that a [Request] or a [Response] hides.
	Options Options
	Payload []byte
}

// HandshakeInfo is the outcome of a handshake.
type HandshakeInfo struct {
	// Peer is nil if the handshake failed.
	Peer *Peer
	// Profile is empty if it failed before message_1 had settled one.
	Profile string
	// Err wraps [ErrRefused] if either side did not trust the other.
	Err error
	// Remote is nil if a client could not open a socket.
	Remote   net.Addr
	Duration time.Duration
}

// RequestInfo describes one call of a handler.
type RequestInfo struct {
	Request *Request
	Code    Code
	// Duration includes the time that the request body took to arrive.
	Duration time.Duration
}

// A Refusal is why a server turned a message away or dropped state. The values
// are few and fixed, and suit a metric's label.
type Refusal string

// Refusals of a message.
const (
	RefusedMalformed      = Refusal(event.Malformed)      // "malformed"
	RefusedUnprotected    = Refusal(event.Unprotected)    // "unprotected"
	RefusedUnknownSession = Refusal(event.UnknownSession) // "unknown_session"
	RefusedReplay         = Refusal(event.Replay)         // "replay"
	RefusedForgery        = Refusal(event.Forgery)        // "forgery"
	RefusedUntilEcho      = Refusal(event.UntilEcho)      // "echo"
)

// Refusals by one of the [Limits].
const (
	LimitEDHOCMessage    = Refusal(event.LimitEDHOCMessage)    // "limit_edhoc_message"
	LimitBody            = Refusal(event.LimitBody)            // "limit_body"
	LimitHandshakes      = Refusal(event.LimitHandshakes)      // "limit_handshakes"
	LimitUnauthenticated = Refusal(event.LimitUnauthenticated) // "limit_unauthenticated"
	LimitSessions        = Refusal(event.LimitSessions)        // "limit_sessions"
	LimitTransfers       = Refusal(event.LimitTransfers)       // "limit_transfers"
	LimitObservers       = Refusal(event.LimitObservers)       // "limit_observers"
	LimitRequests        = Refusal(event.LimitRequests)        // "limit_requests"
	LimitConnections     = Refusal(event.LimitConnections)     // "limit_connections"
)
