package observe

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"

	"github.com/tarn/tarn/coap/internal/exchange"
	"github.com/tarn/tarn/coap/internal/transfer"
	"github.com/tarn/tarn/internal/wire/coapmsg"
)

// An observer sends the notifications for one registration. All are
// confirmable and one is in flight at a time, so a slow peer skips states and
// always gets the latest (RFC 7641, Section 4.5).
type observer struct {
	server               *Server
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

// start goes on with the observation once its first response has been sent.
func (o *observer) start(delivered bool) {
	if !delivered || o.changed == nil || !o.server.cfg.Work.Begin() {
		o.end()
		return
	}
	go func() {
		defer o.server.cfg.Work.End()
		defer o.end()
		o.notify()
	}()
}

func (o *observer) end() {
	o.server.table.remove(o)
	o.call.Session.Observers.Add(-1)
	o.latest.release()
}

// A representation is one response of an observed resource. The context of its
// handler lasts until it has been both sent and superseded.
type representation struct {
	state    State
	fetching chan struct{} // yields for each later block, and closes after the last
	released atomic.Int32
}

func (r *representation) release() {
	if r.released.Add(1) == 2 {
		r.state.End()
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
	r.state.CloseBody()
	close(r.fetching)
	r.release()
}

// render calls the handler, and returns the first block of its response.
func (o *observer) render() message.Message {
	cfg := &o.server.cfg
	state := cfg.Render(o.ctx, o.call, o.request)
	if !o.keepsFormat(state.Response) {
		state.CloseBody()
		state.CloseBody = func() {}
		state.Response = transfer.Response{Code: codes.NotAcceptable, Body: transfer.NewSource(nil, 0), Held: state.Held}
	}
	o.latest, o.changed = &representation{state: state, fetching: make(chan struct{}, 1)}, nil
	state.Watcher = o.latest

	m := cfg.Transfers.Respond(cfg.Scope(o.call), o.request, state.Response)
	if state.Changed != nil && coapmsg.Class(m.Code) == 2 {
		o.changed = state.Changed
		m.Options = coapmsg.SetUint(m.Options, message.Observe, o.call.Session.NextNotification())
		if !coapmsg.Has(m.Options, message.MaxAge) { // RFC 7641, Section 4.3.1
			m.Options = coapmsg.SetUint(m.Options, message.MaxAge, uint32(DefaultMaxAge/time.Second))
		}
	}
	return m
}

// keepsFormat reports whether resp specifies no Content-Format but the first that
// was specified (RFC 7641, Section 4.2).
func (o *observer) keepsFormat(resp transfer.Response) bool {
	format, ok := coapmsg.Uint(resp.Options, message.ContentFormat)
	if !ok || coapmsg.Class(resp.Code) != 2 {
		return true
	}
	if !o.hasFormat {
		o.format, o.hasFormat = format, true
	}
	return format == o.format
}

// notify sends notifications until the observation ends.
func (o *observer) notify() {
	for o.changed != nil && o.await() && o.server.cfg.Sessions.Check(o.call.Session) {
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
		case <-time.After(4 * o.server.cfg.AckTimeout):
			more = false
		case <-o.ctx.Done():
			more = false
		}
	}
	return o.ctx.Err() == nil
}
