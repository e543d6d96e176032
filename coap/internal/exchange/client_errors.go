package exchange

import (
	"errors"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"

	"github.com/tarn/tarn/internal/wire/coapmsg"
)

// ErrRestarted means that the server has shown, in a verified message, that it lost
// its state. It may have acted on the request before that.
var ErrRestarted = errors.New("the server has restarted")

// ErrUnverified means that responses came, but none that verified.
var ErrUnverified = errors.New("no response could be verified")

// An unverifiedError ends a wait in which responses were passed over. They may be
// forged, so it is still the timeout that it wraps, but it does not say "no answer".
type unverifiedError struct {
	passedOver string // what was wrong with the last of them
	timeout    error
}

func (e *unverifiedError) Error() string   { return ErrUnverified.Error() + ": " + e.passedOver }
func (e *unverifiedError) Unwrap() []error { return []error{ErrUnverified, e.timeout} }

// A Challenge is a verified response that asks for the request to be made again
// with an Echo option (RFC 9175, Section 2.3).
type Challenge struct {
	Echo []byte
	// Restarted is set if the response has a Partial IV. It then comes from a server
	// that cannot tell whether it acted on an earlier copy of the request (RFC 8613,
	// Appendix B.1.2). Otherwise the repetition cannot make it act twice.
	Restarted bool
}

func (c *Challenge) Error() string {
	if c.Restarted {
		return ErrRestarted.Error()
	}
	return "the server asks for Echo again and again; our address may keep changing"
}

// An UnprotectedError is an answer that anyone could have sent, and after which no
// verified one came. It decides no more than what to try next.
type UnprotectedError struct{ Response message.Message }

func (e *UnprotectedError) Error() string {
	return "the answer was an unprotected " + coapmsg.Describe(e.Response)
}

// RefusesKeys reports whether it says that the request did not pass OSCORE
// (RFC 8613, Section 8.2).
func (e *UnprotectedError) RefusesKeys() bool {
	return e.Response.Code == codes.Unauthorized || e.Response.Code == codes.BadRequest
}
