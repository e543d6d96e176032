package coap

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"time"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"

	"github.com/tarn/tarn/coap/internal/observe"
	"github.com/tarn/tarn/coap/internal/route"
	"github.com/tarn/tarn/coap/internal/transfer"
	"github.com/tarn/tarn/internal/wire/coapmsg"
)

func maxAge(m message.Message) time.Duration {
	if seconds, ok := coapmsg.Uint(m.Options, message.MaxAge); ok {
		return time.Duration(seconds) * time.Second
	}
	return observe.DefaultMaxAge
}

// Observe follows a resource (RFC 7641). req is a GET or a FETCH. The sequence
// has the current state and then each later one, in order; states that come
// faster than they are consumed are skipped, but never the latest. Read each
// response's body before going on to the next.
//
// The client registers again when the session or the socket is replaced, when
// the server shuts down, when the Content-Format changes, and when a response has
// passed its Max-Age in silence. It waits out what [Client.Retry] does, also at the start. A body
// that such a failure cuts short ends in [ErrUnreachable] or [ErrChanged], and the state comes
// again. Otherwise a state with the same ETag as the last is not repeated. To know whether
// the last state is still current, set [Request.Fresh].
//
// The sequence ends after a response that ends the observation, such as a 4.04
// or one from a resource that is not observable, or with an error, which may be
// that of the request's context. Leaving the loop cancels the observation.
func (c *Client) Observe(req *Request) iter.Seq2[*Response, error] {
	return func(yield func(*Response, error) bool) {
		o, err := c.newObservation(req)
		if err == nil {
			err = o.run(func(resp *Response) bool { return yield(resp, nil) })
		}
		if err != nil {
			yield(nil, err)
		}
	}
}

// An observation is an operation that is run once for each registration.
type observation struct {
	op     *operation
	head   message.Message
	upload *transfer.Upload

	// These belong to the state that was last passed on.
	etag []byte
	body *responseBody
}

func (c *Client) newObservation(req *Request) (*observation, error) {
	running, err := c.start()
	if err != nil {
		return nil, err
	}
	if req.Method != GET && req.Method != FETCH {
		return nil, fmt.Errorf("coap: cannot observe with %v", req.Method)
	}
	if req.Offset != 0 {
		return nil, errors.New("coap: cannot observe from an offset")
	}
	head, err := headOf(req)
	if err != nil {
		return nil, err
	}
	// The token stays, so that each registration replaces the one before.
	token := route.NewToken()
	head.Options = coapmsg.SetUint(coapmsg.Set(head.Options, coapmsg.RequestTag, token), message.Observe, observe.Register)
	o := &observation{head: head}
	o.op, o.upload = running.newOperation(req, head)
	o.op.token = token
	return o, nil
}

func (o *observation) run(yield func(*Response) bool) error {
	op, registered := o.op, false
	defer func() {
		op.latest.Close()
		if registered {
			o.deregister()
		}
	}()

	m, err := o.register(nil)
	for err == nil {
		registered = coapmsg.Has(m.Options, message.Observe) && Code(m.Code).Success()
		if op.req.Fresh != nil && Code(m.Code).Success() {
			op.req.Fresh(op.latest.Arrived().Add(maxAge(m)))
		}
		if resp := o.novel(m); resp != nil && !yield(resp) || !registered {
			return nil
		}
		var notified bool
		m, notified = o.next(m)
		// 4.06 ends a registration whose Content-Format has changed (RFC 7641, Section 4.2).
		if !notified || m.Code == codes.ServiceUnavailable || m.Code == codes.NotAcceptable {
			m, err = o.register(unavailable(m))
			registered = err == nil || op.ctx.Err() != nil
		}
	}
	return err
}

// novel returns the response that starts with m, or nil if its ETag shows that the
// caller has already read that representation.
func (o *observation) novel(m message.Message) *Response {
	etag, _ := coapmsg.Get(m.Options, message.ETag)
	if len(etag) > 0 && bytes.Equal(etag, o.etag) && Code(m.Code).Success() && !o.body.failed() {
		return nil
	}
	resp := o.op.response(o.upload, m, func() {})
	o.etag, o.body = etag, resp.Body.(*responseBody)
	return resp
}

// next waits for the notification after last. It reports false when it is time
// to register again.
func (o *observation) next(last message.Message) (message.Message, bool) {
	op := o.op
	// RFC 7641, Section 3.3.1 adds 5 to 15 seconds; this is that at the default timeout.
	ackTimeout := op.upstream.Route().Timers().AckTimeout
	ctx, cancel := context.WithTimeout(op.ctx, maxAge(last)+ackTimeout*5/2+rand.N(5*ackTimeout))
	defer cancel()
	m, err := op.latest.Notification(ctx)
	_, trusted := op.client.sessions.Check(op.session.Session)
	return m, err == nil && trusted
}

// register asks for the current state and for notifications, and waits out an outage.
// A failure that is not nil counts as a failed first try, so that a pause comes first.
func (o *observation) register(failure error) (m message.Message, err error) {
	op := o.op
	err = op.client.waitOut(op.ctx, func() (err error) {
		if failure != nil {
			err, failure = failure, nil
			return err
		}
		if op.upstream != nil { // It has been sent before.
			if err := o.upload.Rewind(); err != nil {
				return op.explain(err)
			}
			op.session = nil
		}
		m, err = op.send(o.upload)
		return cmp.Or(err, unavailable(m))
	})
	return m, err
}

// unavailable returns the error for a 5.03, and otherwise nil.
func unavailable(m message.Message) error {
	if m.Code != codes.ServiceUnavailable {
		return nil
	}
	return &StatusError{Code: ServiceUnavailable, Diagnostic: string(m.Payload)}
}

// deregister tells the server to stop, and does not try for long: failing that,
// its next notification is rejected with a Reset (RFC 7641, Section 3.6).
func (o *observation) deregister() {
	op := o.op
	if op.session == nil || op.session.Context().Err() != nil || o.upload.Rewind() != nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(op.ctx), op.upstream.Route().Timers().AckTimeout/2)
	defer cancel()
	op.ctx, op.pinned, op.avoidsUnavailable = ctx, true, false
	upload := o.upload.WithOptions(coapmsg.SetUint(o.head.Options, message.Observe, observe.Deregister))
	upload.Progress = nil
	_ = op.run(upload)
	op.latest.Close()
}
