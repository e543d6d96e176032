package upstream

import (
	"errors"

	"github.com/tarn/tarn/coap/internal/exchange"
	"github.com/tarn/tarn/coap/internal/messaging"
	"github.com/tarn/tarn/coap/internal/route"
	"github.com/tarn/tarn/internal/wire/coapmsg"
)

// These are errors of package coap, which describes them.
var (
	ErrUnreachable    = errors.New("unreachable")
	ErrCombineRefused = errors.New("the combined request was refused")
	ErrNoMessage4     = errors.New("the server accepted message_3, but sent no message_4")
	ErrClientClosed   = errors.New("coap: client closed")
)

var (
	// ErrHandshakeFailed marks every failure of a handshake.
	ErrHandshakeFailed = errors.New("the handshake failed")
	// ErrHandshakeLost marks a failure that a new handshake may not meet.
	ErrHandshakeLost = errors.New("the server has dropped the handshake")
	// ErrSessionLost is for a request whose session's handshake failed while it waited.
	ErrSessionLost = errors.New("the session was not established")
)

// IsDown reports whether err says that a server, or the way to it, is down.
func IsDown(err error) bool {
	if refusal, ok := errors.AsType[*exchange.UnprotectedError](err); ok {
		return coapmsg.Class(refusal.Response.Code) == 5
	}
	_, undialled := errors.AsType[*route.DialError](err)
	return undialled || errors.Is(err, ErrUnreachable) ||
		errors.Is(err, messaging.ErrTimeout) || errors.Is(err, messaging.ErrDisconnected)
}

// neverArrived reports whether err says nothing about what the server does with a request.
func neverArrived(err error) bool {
	_, undialled := errors.AsType[*route.DialError](err)
	return undialled || errors.Is(err, messaging.ErrUnreachable) || errors.Is(err, ErrClientClosed)
}
