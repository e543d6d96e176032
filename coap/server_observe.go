package coap

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"

	"github.com/tarn/tarn/coap/internal/event"
	"github.com/tarn/tarn/coap/internal/exchange"
	"github.com/tarn/tarn/coap/internal/transfer"
	"github.com/tarn/tarn/internal/wire/coapmsg"
)

// An observer sends the notifications for one registration. All are
// confirmable and one is in flight at a time, so a slow peer skips states and
// always gets the latest (RFC 7641, Section 4.5).
type observer struct {
	server               *server
	call                 *exchange.Call
	request              message.Message
	bySession, byAddress observerKey
	ctx                  context.Context
	cancel               context.CancelCauseFunc

	format    uint32 // the first Content-Format that was sent
	hasFormat bool
	latest    *representation
	changed   <-chan struct{} // nil once the observation has ended
}

// observe acts on the Observe option of a request. It returns the observer of a
// registration, or nil if the request is to be answered like any other.
func (s *server) observe(c *exchange.Call, req message.Message) *observer {
	action, ok := coapmsg.Uint(req.Options, message.Observe)
	registers := action == register && (Code(req.Code) == GET || Code(req.Code) == FETCH) &&
		transfer.Single(req) && !coapmsg.CoreResource.IsTargetOf(req)
	if !ok || !registers && action != deregister || transfer.Ahead(req) {
		return nil
	}
	bySession, byAddress := observerKeys(c, req)
	s.observers.cancel(bySession, byAddress)
	if !registers {
		return nil
	}
	o := &observer{server: s, call: c, request: req, bySession: bySession, byAddress: byAddress}
	o.ctx, o.cancel = context.WithCancelCause(c.Context())
	if !s.observers.add(o) {
		o.cancel(nil)
		s.report.Refused(event.LimitObservers)
		return nil
	}
	c.Session.Observers.Add(1)
	return o
}

// start goes on with the observation once its first response has been sent.
func (o *observer) start(delivered bool) {
	if !delivered || o.changed == nil || !o.server.work.Begin() {
		o.end()
		return
	}
	go func() {
		defer o.server.work.End()
		defer o.end()
		o.notify()
	}()
}

func (o *observer) end() {
	o.server.observers.remove(o)
	o.call.Session.Observers.Add(-1)
	o.latest.release()
}

// A representation is one response of an observed resource. The context of its
// handler lasts until it has been both sent and superseded.
type representation struct {
	handling *handling
	fetching chan struct{} // yields for each later block, and closes after the last
	released atomic.Int32
}

func (r *representation) release() {
	if r.released.Add(1) == 2 {
		r.handling.end()
	}
}

// Asked and Done make it a [transfer.Watcher].
func (r *representation) Asked() {
	select {
	case r.fetching <- struct{}{}:
	default:
	}
}

func (r *representation) Done() {
	r.handling.closeBody()
	close(r.fetching)
	r.release()
}

// render calls the handler, and returns the first block of its response.
func (o *observer) render() message.Message {
	h := &handling{server: o.server, call: o.call, observer: o}
	h.describe(o.request, nil)
	h.request.Observe = true
	h.run()
	if !o.keepsFormat(h.response) {
		h.closeBody()
		h.response = &Response{Code: NotAcceptable}
	}
	o.latest, o.changed = &representation{handling: h, fetching: make(chan struct{}, 1)}, nil

	m := o.server.transfers.Respond(o.server.scopeOf(o.call), o.request, h.outgoing(o.latest))
	if h.response.Changed != nil && Code(m.Code).Success() {
		o.changed = h.response.Changed
		m.Options = coapmsg.SetUint(m.Options, message.Observe, o.call.Session.NextNotification())
		if !coapmsg.Has(m.Options, message.MaxAge) { // RFC 7641, Section 4.3.1
			m.Options = coapmsg.SetUint(m.Options, message.MaxAge, uint32(defaultMaxAge/time.Second))
		}
	}
	return m
}

// keepsFormat reports whether resp specifies no Content-Format but the first that
// was specified (RFC 7641, Section 4.2).
func (o *observer) keepsFormat(resp *Response) bool {
	format, ok := resp.Options.Uint(ContentFormat)
	if !ok || !resp.Code.Success() {
		return true
	}
	if !o.hasFormat {
		o.format, o.hasFormat = format, true
	}
	return format == o.format
}

// notify sends notifications until the observation ends.
func (o *observer) notify() {
	for o.changed != nil && o.await() && o.server.sessions.Check(o.call.Session) {
		o.latest.release()
		if o.call.Notify(o.ctx, o.render()) != nil {
			break
		}
	}
	if errors.Is(context.Cause(o.ctx), errDisplaced) {
		// An error ends the observation (RFC 7641, Section 4.2), and the
		// client knows at once to register again.
		o.call.NotifyOnce(message.Message{Code: codes.ServiceUnavailable})
	}
}

// await waits for a change, and then for as long as the peer keeps fetching the
// last response: replacing it would start the download over, perhaps forever.
func (o *observer) await() bool {
	for changed := false; !changed; {
		to := o.call.Session.Proven()
		select {
		case <-o.changed:
			changed = true
		case <-to.Conn().Done():
			// A connection takes its observations with it (RFC 8323, Section 7.4),
			// unless the peer has moved on from it.
			if to.Is(o.call.Session.Proven()) {
				return false
			}
		case <-o.ctx.Done():
			return false
		}
	}
	for more := true; more; {
		select {
		case _, more = <-o.latest.fetching:
		case <-time.After(4 * o.server.messaging.Timers.AckTimeout):
			more = false
		case <-o.ctx.Done():
			more = false
		}
	}
	return o.ctx.Err() == nil
}
