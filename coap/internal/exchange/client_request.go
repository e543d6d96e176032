package exchange

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/plgd-dev/go-coap/v3/message"

	"github.com/tarn/tarn/coap/internal/route"
	"github.com/tarn/tarn/coap/internal/transfer"
	"github.com/tarn/tarn/internal/wire/coapmsg"
	"github.com/tarn/tarn/oscore"
)

// A Request is one that has been protected. However often it is sent, it is the
// same ciphertext, on which a server acts once. Use it from one goroutine.
type Request struct {
	client    *Client
	keys      *oscore.Context
	protected message.Message
	verifier  *oscore.ClientExchange
	token     []byte
	// persistent is set for a part of a transfer or a handshake.
	persistent bool

	delivery *route.Delivery // the latest
	sent     bool
	answered bool
}

// Size returns the length of the ciphertext.
func (r *Request) Size() int { return len(r.protected.Payload) }

// Sent reports whether any part of the request has left.
func (r *Request) Sent() bool { return r.sent }

// Answered reports whether a response has been verified, even one that became an error.
func (r *Request) Answered() bool { return r.answered }

// Send delivers the request and returns the verified response. Among the errors are
// [*Challenge], [*UnprotectedError] and [ErrRestarted].
//
// The slot is released once the request is acknowledged. Pass nil to keep it.
func (r *Request) Send(ctx context.Context, slot *route.Slot) (message.Message, error) {
	return r.conclude(r.deliver(ctx, r.protected, slot))
}

// SendCombined is Send with the last message of the handshake (RFC 9668).
func (r *Request) SendCombined(ctx context.Context, edhocMessage []byte) (message.Message, error) {
	r.persistent = true
	return r.conclude(r.deliver(ctx, oscore.Combine(r.protected, edhocMessage), nil))
}

// A response is a verified one.
type response struct {
	message.Message
	hasPartialIV bool
}

// deliver returns at the first response that verifies. The outer code and Block
// options are not authenticated, and must not put another message in its place.
func (r *Request) deliver(ctx context.Context, outer message.Message, slot *route.Slot) (*response, error) {
	r.Close()
	d := r.client.route.Deliver(outer, r.client.maxResponse, r.token)
	r.delivery, d.Persistent = d, r.persistent
	if r.token == nil {
		defer d.Close()
	}
	for done := false; !done; {
		if err := d.Send(ctx); err != nil {
			return nil, err
		}
		r.sent = true
		m, verified, err := r.await(ctx, slot)
		if verified != nil || err != nil {
			return verified, err
		}
		done, err = d.Accept(m)
		if _, interrupted := errors.AsType[*transfer.InterruptedError](err); interrupted || errors.Is(err, transfer.ErrChanged) {
			// The caller would take these for errors of its inner, authenticated transfer.
			return nil, &UnprotectedError{m}
		}
		if err != nil {
			return nil, fmt.Errorf("%w: %w", ErrUnverified, err)
		}
	}
	whole := d.Response()
	if !coapmsg.IsProtected(whole) {
		return nil, &UnprotectedError{whole}
	}
	verified, err := r.verify(whole)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnverified, err)
	}
	r.client.mu.Lock()
	defer r.client.mu.Unlock()
	r.client.fragmented = true
	return verified, nil
}

func (r *Request) verify(outer message.Message) (*response, error) {
	inner, err := r.verifier.UnprotectResponse(outer)
	if err != nil {
		return nil, err
	}
	r.client.events.Message(false, r.client.Session, inner)
	header, _ := oscore.ParseHeader(outer) // It was verified.
	return &response{inner, header.PartialIV != nil}, nil
}

// conclude notes what the outcome of a delivery says about the session.
func (r *Request) conclude(resp *response, err error) (message.Message, error) {
	c := r.client
	if offer, ok := errors.AsType[*oscore.RederivedError](err); ok {
		r.answered = true
		c.changeKeys(r.keys, offer)
		return message.Message{}, ErrRestarted
	}
	if refusal, ok := errors.AsType[*UnprotectedError](err); ok && refusal.RefusesKeys() {
		c.refused(r.keys, refusal.Response.Code)
	}
	if err != nil {
		return message.Message{}, err
	}

	r.answered = true
	echo, challenge := coapmsg.EchoOf(resp.Message)
	// An Echo value is kept for the next request, except that of a challenge without a
	// Partial IV. It may be bound to this request, and the server would then take an
	// identical new request for its repetition.
	if echo != nil && (!challenge || resp.hasPartialIV) {
		c.mu.Lock()
		c.echo = echo
		c.mu.Unlock()
	}
	if challenge {
		return message.Message{}, &Challenge{echo, resp.hasPartialIV}
	}
	c.confirm(r.keys)
	if id, bad := coapmsg.BadOption(resp.Options, false); bad { // RFC 7252, Section 5.4.1
		return message.Message{}, fmt.Errorf("the response has the unknown critical option %d", id)
	}
	return resp.Message, nil
}

// Notification waits for the next verified response to an Observe registration. An
// error means that none may come any more, or that one may have been missed.
func (r *Request) Notification(ctx context.Context) (message.Message, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.client.While(r.keys), cancel)()

	var missed *time.Timer
	for {
		outer, err := r.delivery.Notification(ctx)
		if err != nil {
			return message.Message{}, err
		}
		if transfer.Unfinished(outer) {
			// If the rest cannot be had, a state may have been lost. But the block may
			// be forged, so registering again must wait (RFC 8613, Section 8.4.2).
			if outer, err = r.delivery.Complete(ctx, outer); err != nil && missed == nil {
				missed = time.AfterFunc(2*r.client.route.Timers().AckTimeout, cancel)
				defer missed.Stop()
			}
			if err != nil {
				continue
			}
		}
		// What is forged, repeated or older than the last fails here.
		if resp, err := r.verify(outer); err == nil {
			if _, bad := coapmsg.BadOption(resp.Options, false); !bad { // RFC 7252, Section 5.4.1
				return resp.Message, nil
			}
		}
	}
}

// Arrived returns when the latest response to an Observe registration came in.
func (r *Request) Arrived() time.Time { return r.delivery.Arrived() }

// Close has further notifications rejected. It does nothing for a nil request.
func (r *Request) Close() {
	if r != nil && r.delivery != nil {
		r.delivery.Close()
	}
}
