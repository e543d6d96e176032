package coap

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/tarn/tarn/coap/internal/exchange"
	"github.com/tarn/tarn/coap/internal/mark"
	"github.com/tarn/tarn/coap/internal/messaging"
	"github.com/tarn/tarn/coap/internal/upstream"
)

// Patience says how [Client.Retry] and [Client.Observe] wait out an outage. The zero value
// waits in silence for as long as it takes.
//
// The longest pause between two tries starts at [Transmission.AckTimeout] and doubles up to
// [Transmission.MaxBackoff]. Each pause is a random time in the upper half of that, so that
// clients that lost their server together do not return together.
type Patience struct {
	// Limit is how long an outage may last before its error is returned. A try that has
	// begun is not cut short. Zero is no limit, and a negative time means not to wait.
	Limit time.Duration
	// Waiting, if set, is called when an outage begins. If that was for lack of an answer, it
	// is called once more when the server gives a reason of its own, such as a full store
	// or a refusal.
	Waiting func(cause error)
	// Back, if set, is called when the outage ends in a success.
	Back func(after time.Duration)
}

// ErrGaveUp comes with the cause of an outage that has outlasted [Patience.Limit].
var ErrGaveUp = errors.New("gave up")

// errTryLater marks an error for [TryLater].
var errTryLater = errors.New("try later")

// TryLater marks err as a failure that may pass, for [Client.Retry] to wait out.
func TryLater(err error) error {
	if err == nil {
		return nil
	}
	return mark.As(err, errTryLater)
}

// Retry calls try, which must be safe to repeat, until it returns nil or an error that
// waiting cannot mend, or until ctx or the client's [Patience] ends.
//
// It waits when no server answers, when a session or a transfer is lost, for a 5.03, a
// proxy's 5.02 or 5.04 and a 4.13 with a Max-Age, and for an error from [TryLater]. It does not
// wait for any other protected response.
//
// A failed handshake, as when either side refuses the other, ends it only if the client has never
// had a protected response. After one its settings are known to be right, and such a failure may
// be forged, or come from a server that has not loaded its trust yet.
//
// A try that gets part of its work done should return nil and leave the rest to another call,
// so that the outage counts as over.
func (c *Client) Retry(ctx context.Context, try func() error) error {
	running, err := c.start()
	if err != nil {
		return err
	}
	return running.waitOut(ctx, try)
}

// worthWaiting reports whether [Client.Retry] and [Client.Observe] go on after err.
func (c *client) worthWaiting(err error) bool {
	return mayPass(err) || c.answered.Load() && isUnauthenticatedRefusal(err)
}

// isUnauthenticatedRefusal reports a failure that anyone on the path can cause with one datagram.
func isUnauthenticatedRefusal(err error) bool {
	if errors.Is(err, ErrOutcomeUnknown) {
		return false
	}
	_, unprotected := errors.AsType[*exchange.UnprotectedError](err)
	return unprotected || errors.Is(err, ErrUnverified) || errors.Is(err, upstream.ErrHandshakeFailed) || errors.Is(err, messaging.ErrReset)
}

// mayPass reports whether the same request may succeed later with nobody's help.
func mayPass(err error) bool {
	if errors.Is(err, errTryLater) {
		return true
	}
	if errors.Is(err, ErrRefused) || errors.Is(err, ErrOutcomeUnknown) {
		return false
	}
	if status, ok := errors.AsType[*StatusError](err); ok {
		return status.mayPass()
	}
	if refusal, ok := errors.AsType[*exchange.UnprotectedError](err); ok && refusal.RefusesKeys() {
		return true // The server has lost the session, more often than one request tries.
	}
	if _, ok := errors.AsType[*exchange.Challenge](err); ok {
		return true // Our address has changed, more often than one request tries.
	}
	return errors.Is(err, ErrUnreachable) || errors.Is(err, ErrChanged) || stateLost(err)
}

func (e *StatusError) mayPass() bool {
	switch e.Code {
	case ServiceUnavailable, BadGateway, GatewayTimeout, RequestEntityIncomplete:
		return true
	case RequestEntityTooLarge: // Max-Age is our way to say that room will come, as it is for a 5.03.
		_, temporary := e.Options.Uint(MaxAge)
		return temporary
	}
	return false
}

// waitOut calls try for as long as its error is worth waiting out.
func (c *client) waitOut(ctx context.Context, try func() error) error {
	way, patience := c.upstreams[0].Route(), c.cfg.Patience
	began, longest := time.Now(), way.Timers().AckTimeout
	told, toldReason := false, false
	for {
		err := try()
		if err == nil && told && patience.Back != nil {
			patience.Back(time.Since(began))
		}
		if err == nil || ctx.Err() != nil || errors.Is(err, ErrClientClosed) || !c.worthWaiting(err) {
			return err
		}
		if patience.Limit < 0 {
			return mark.As(err, ErrGaveUp)
		}

		pause := longest/2 + rand.N(longest/2)
		longest = min(2*longest, way.Timers().MaxBackoff)
		if patience.Limit > 0 {
			left := patience.Limit - time.Since(began)
			if left <= 0 {
				return fmt.Errorf("%w after %v: %w", ErrGaveUp, patience.Limit, err)
			}
			pause = min(pause, left)
		}

		_, isStatus := errors.AsType[*StatusError](err)
		isReason := isStatus || !mayPass(err)
		if (!told || isReason && !toldReason) && patience.Waiting != nil {
			patience.Waiting(err)
		}
		told, toldReason = true, toldReason || isReason
		c.report.log.Info("waiting to try again", "pause", pause, "cause", err)
		if stopped := way.Sleep(ctx, pause); stopped != nil {
			return fmt.Errorf("%w, while waiting after: %w", stopped, err)
		}
	}
}
