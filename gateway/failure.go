package gateway

import (
	"cmp"
	"errors"
	"log/slog"

	"github.com/tarn/tarn/coap"
)

// retryAfter is the Max-Age of a 5.03, in seconds (RFC 7252, Section 5.9.3.4).
const retryAfter = 2

// failure turns an error of the store into a response.
func (h *Objects) failure(c *call, err error) *coap.Response {
	for refusal, code := range refusals {
		// A refusal joined with a failure may be wrong, and would show its cause.
		if errors.Is(err, refusal) && !errors.Is(err, ErrUnavailable) {
			return c.refusal(code, err)
		}
	}
	cause := errBusy
	if !errors.Is(err, errBusy) {
		h.logFailure(c, err)
		cause = ErrUnavailable
	}
	if errors.Is(err, ErrFull) {
		cause = ErrFull
	}
	if errors.Is(err, ErrDamaged) { // it will not pass, so the peer must not take it for an outage
		if lost, ok := errors.AsType[lostEntry](err); ok {
			return coap.Errorf(coap.InternalServerError, "%v: the entry with the cursor %d cannot be read", ErrDamaged, lost.cursor)
		}
		return coap.Errorf(coap.InternalServerError, "%v", ErrDamaged)
	}
	resp := coap.Errorf(coap.ServiceUnavailable, "%v", cause)
	resp.Options.SetUint(coap.MaxAge, retryAfter)
	return resp
}

// refusal gives a Max-Age to a quota's refusal if expiry will make room for the request,
// so that a writer waits. Half the quota leaves room for what a store adds to the data.
func (c *call) refusal(code coap.Code, err error) *coap.Response {
	a := c.rules.allowance(c.Peer)
	if !errors.Is(err, ErrQuota) || a.Retention == 0 || a.Quota.Bytes != 0 && c.Size > a.Quota.Bytes/2 {
		return coap.Errorf(code, "%v", err)
	}
	resp := coap.Errorf(code, "%v; room returns as older data expires", err)
	resp.Options.SetUint(coap.MaxAge, retryAfter)
	return resp
}

// A lostEntry is damage to one entry, which a reader can pass if it knows the cursor.
type lostEntry struct {
	error
	cursor uint64
}

func (e lostEntry) Unwrap() error { return e.error }

// refusals are the errors whose text is for the peer.
var refusals = map[error]coap.Code{
	ErrNotFound:   coap.NotFound,
	ErrNotOwner:   coap.Forbidden,
	ErrQuota:      coap.RequestEntityTooLarge,
	ErrConflict:   coap.Conflict,
	errNoHeader:   coap.PreconditionFailed,
	errBadPlace:   coap.BadRequest,
	errLostPlace:  coap.PreconditionFailed,
	errIncomplete: coap.RequestEntityIncomplete,
}

func (h *Objects) logFailure(c *call, err error) {
	if c.Context().Err() == nil { // or the store only stopped when asked
		cmp.Or(h.Logger, slog.Default()).Error("store failed", "method", c.Method, "target", c.Target(), "error", err)
	}
}
