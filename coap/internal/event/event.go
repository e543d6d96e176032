// Package event is how the layers of package coap tell it what happens, for its
// hooks and its log.
package event

import (
	"time"

	"github.com/plgd-dev/go-coap/v3/message"

	"github.com/tarn/tarn/coap/internal/messaging"
	"github.com/tarn/tarn/coap/internal/session"
	"github.com/tarn/tarn/edhoc"
)

// A Sink is told of events on the path of the traffic, from any goroutine.
type Sink interface {
	// Refused is told that a server has turned a message away, or dropped state.
	Refused(Refusal)
	// Began is given a handshake before its first step.
	Began(*edhoc.Handshake)
	// EDHOC is given the message of that number in a handshake, or an error message in its place.
	EDHOC(sent bool, number int, remote messaging.Remote, data []byte)
	// Handshake is told that h has made s, or has failed with err.
	Handshake(h *edhoc.Handshake, s *session.Session, err error, remote messaging.Remote, took time.Duration)
	// Message is given the plaintext of a protected message.
	Message(sent bool, s *session.Session, m message.Message)
}

// A Refusal is a value of coap.Refusal, which describes them.
type Refusal string

// The refusals that the layers report.
const (
	Malformed      Refusal = "malformed"
	Unprotected    Refusal = "unprotected"
	UnknownSession Refusal = "unknown_session"
	Replay         Refusal = "replay"
	Forgery        Refusal = "forgery"
	UntilEcho      Refusal = "echo"

	LimitEDHOCMessage    Refusal = "limit_edhoc_message"
	LimitBody            Refusal = "limit_body"
	LimitHandshakes      Refusal = "limit_handshakes"
	LimitUnauthenticated Refusal = "limit_unauthenticated"
	LimitSessions        Refusal = "limit_sessions"
	LimitTransfers       Refusal = "limit_transfers"
	LimitObservers       Refusal = "limit_observers"
	LimitRequests        Refusal = "limit_requests"
	LimitConnections     Refusal = "limit_connections"
)
