package exchange

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"

	"github.com/tarn/tarn/coap/internal/messaging"
	"github.com/tarn/tarn/coap/internal/route"
	"github.com/tarn/tarn/coap/internal/transfer"
	"github.com/tarn/tarn/internal/wire/coapmsg"
	"github.com/tarn/tarn/oscore"
)

// A heldFailure is an unprotected error response, or a Reset. Anyone could have sent it, so it
// counts only if no verified response has come by its deadline, a quarter of AckTimeout later.
type heldFailure struct {
	response message.Message
	err      error
	deadline time.Time
}

// await waits for the answer to the latest outer message. That is a verified
// response, or else an outer one that cannot be verified by itself.
func (r *Request) await(ctx context.Context, slot *route.Slot) (outer message.Message, verified *response, err error) {
	d, ackTimeout := r.delivery, r.client.route.Timers().AckTimeout
	var held *heldFailure
	var passedOver string // what was wrong with the latest response that was ignored
	defer func() {
		if passedOver != "" && (errors.Is(err, messaging.ErrTimeout) || errors.Is(err, context.DeadlineExceeded)) {
			err = &unverifiedError{passedOver, err}
		}
	}()
	var nextCheck time.Time // of the server; forged responses must not be able to delay it
	// hold keeps the first failure, and retransmits in case the true response was dropped.
	hold := func(m message.Message, err error) {
		if held == nil {
			held = &heldFailure{m, err, time.Now().Add(ackTimeout / 4)}
			d.Prod()
		}
	}
	for {
		if d.Acknowledged() && slot != nil && nextCheck.IsZero() {
			slot.Release()
			nextCheck = time.Now().Add(5 * ackTimeout)
		}
		until := nextCheck
		if held != nil {
			until = held.deadline
		}

		m, err := d.Receive(ctx, until)
		switch {
		case errors.Is(err, messaging.ErrReset):
			hold(m, err)
		case err != nil && held != nil && ctx.Err() == nil:
			return held.response, nil, held.err
		case errors.Is(err, messaging.ErrQuiet):
			if err := r.checkServer(ctx); err != nil {
				held = &heldFailure{err: err, deadline: time.Now()} // The response may have come meanwhile.
			}
			nextCheck = time.Time{}
		case err != nil:
			return m, nil, err
		case m.Code == codes.Empty:
			held = nil
		case coapmsg.IsProtected(m) && !transfer.Unfinished(m) && !transfer.Continues(d.Request()):
			verified, err := r.verify(m)
			if _, offer := errors.AsType[*oscore.RederivedError](err); err == nil || offer {
				d.Settle(m)
				return m, verified, err
			}
			passedOver = fmt.Sprintf("the response does not decrypt (%v)", err)
		case r.unverifiable(m):
			return m, nil, nil
		case coapmsg.Class(m.Code) != 2 || transfer.Unfinished(m):
			hold(m, nil)
		default:
			passedOver = fmt.Sprintf("the response, %v, is not protected", coapmsg.Describe(m))
		}
	}
}

// unverifiable reports whether m has to be accepted unverified, because the server's
// true answer to the latest message could not be verified either.
func (r *Request) unverifiable(m message.Message) bool {
	r.client.mu.Lock()
	fragmented := r.client.fragmented
	r.client.mu.Unlock()
	request := r.delivery.Request()
	if coapmsg.HasBlock(request) || transfer.Unfinished(m) && fragmented {
		return true // There is nothing to verify until the message is whole.
	}
	// An EDHOC error in answer to a combined request is unprotected (RFC 9668, Section 3.3.1).
	return coapmsg.Has(request.Options, coapmsg.EDHOC) && (coapmsg.Class(m.Code) != 2 || transfer.Unfinished(m))
}

// checkServer finds out whether a separate response can still come. A server that
// acknowledged a request and then crashed would be waited for in vain, so this runs
// every five AckTimeouts until the response comes.
func (r *Request) checkServer(ctx context.Context) error {
	slot, err := r.client.route.Acquire(ctx)
	if err != nil {
		return err
	}
	defer slot.Release()
	keys := r.keys
	if r.client.wornOut(keys) {
		// We may have replaced them since. The server then refuses a new request under
		// them, but still answers the one that it has.
		keys = r.client.Keys()
	}
	probe, err := r.client.protect(keys, Probe(), nil)
	if err != nil {
		return err
	}
	_, err = probe.Send(ctx, nil)
	// The caller must not take the probe's challenge for one to its own request.
	challenge, ok := errors.AsType[*Challenge](err)
	switch {
	case !ok:
		return err
	case challenge.Restarted:
		return ErrRestarted
	}
	return nil
}
