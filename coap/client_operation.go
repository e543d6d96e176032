package coap

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"

	"github.com/tarn/tarn/coap/internal/exchange"
	"github.com/tarn/tarn/coap/internal/mark"
	"github.com/tarn/tarn/coap/internal/messaging"
	"github.com/tarn/tarn/coap/internal/transfer"
	"github.com/tarn/tarn/coap/internal/upstream"
	"github.com/tarn/tarn/internal/wire/coapmsg"
	"github.com/tarn/tarn/oscore"
)

// An operation is one request and its response, over however many blocks, sessions
// and servers it takes. It alone decides whether a request that has failed is protected again.
type operation struct {
	client     *client
	ctx        context.Context
	req        *Request // nil for Connect
	idempotent bool
	token      []byte // set for an observation
	// pinned is set if it must fail rather than go on with another session or server.
	pinned bool
	// avoidsUnavailable is set if a 5.03 should send it to the next server.
	avoidsUnavailable bool
	// notified is set for the rest of a notification, which the server soon replaces
	// if nobody asks for it.
	notified bool

	upstream *upstream.Upstream
	session  *exchange.Client  // nil until there is one, and when it is to start over
	latest   *exchange.Request // kept open for an observation
	window   *exchange.Window  // nil until the server has granted one
	echo     []byte            // the Echo value for the next message, after a challenge
	sent     bool              // whether any of the request has left
}

// A sequence is the messages of an upload or a download.
type sequence interface {
	// Next returns the message to send, which stays the same until Accept or Rewind.
	Next(transfer.Fit) (message.Message, error)
	// Accept takes its response.
	Accept(message.Message) (done bool, err error)
	// Rewind prepares for another session or server.
	Rewind() error
}

// probe is the sequence that tests a session.
type probe struct{}

func (probe) Next(transfer.Fit) (message.Message, error) { return exchange.Probe(), nil }
func (probe) Accept(message.Message) (bool, error)       { return true, nil }
func (probe) Rewind() error                              { return nil }

// errUnavailable is a verified 5.03 where another server may do better.
var errUnavailable = mark.As(errors.New(ServiceUnavailable.String()), ErrUnreachable)

// retries counts what one run has tried.
type retries struct {
	challenges int // to the latest message
	recoveries int // with the latest server
	moves      int // to another server
}

// maxRecoveries is how often in a row an operation starts over with one server.
const maxRecoveries = 3

// run sends the messages of seq until it is done. With nil it only gets a session.
func (op *operation) run(seq sequence) error {
	var tried retries
	for {
		done, err := op.step(seq)
		if err == nil {
			op.echo, tried.challenges = nil, 0
		} else {
			done, err = false, op.retry(seq, err, &tried)
		}
		if done || err != nil {
			return err
		}
	}
}

// step makes one exchange.
func (op *operation) step(seq sequence) (done bool, err error) {
	if op.session == nil {
		op.upstream = op.client.upstreams[op.client.current.Load()]
		op.session, err = op.upstream.Establish(op.ctx)
	}
	if err != nil || seq == nil {
		return true, err
	}
	// Finding out with a request that cannot be repeated that the session is gone
	// would leave its outcome unknown.
	if !op.idempotent && !op.sent && op.session.Unsure() {
		_, _, err := op.sendMessage(exchange.Probe(), nil)
		return false, err
	}

	resp, err := op.exchange(seq)
	if err != nil {
		return false, err
	}
	done, err = seq.Accept(resp)
	if done && op.avoidsUnavailable && resp.Code == codes.ServiceUnavailable {
		return true, errUnavailable
	}
	return done, err
}

// exchange returns the response to the next message of seq.
func (op *operation) exchange(seq sequence) (resp message.Message, err error) {
	fit := op.session.Fit()
	m, err := seq.Next(fit)
	if blocks, ok := seq.(exchange.Blocks); ok && err == nil && op.echo == nil && op.openWindow(blocks.Span()) {
		if resp, ok := op.window.Fetch(op.ctx, blocks); ok {
			return resp, nil
		}
		m, err = seq.Next(fit)
	}
	if err != nil {
		return message.Message{}, err
	}
	op.latest.Close()
	op.latest, resp, err = op.sendMessage(m, op.token)
	op.sent = op.sent || op.latest != nil && op.latest.Sent()
	return resp, err
}

// sendMessage protects m and sends it.
func (op *operation) sendMessage(m message.Message, token []byte) (*exchange.Request, message.Message, error) {
	req, resp, err := op.upstream.Send(op.ctx, op.session, op.withEcho(m), token)
	if req != nil && req.Answered() {
		op.client.answered.Store(true)
	}
	return req, resp, err
}

// openWindow reports whether there is a window, and makes one once it would be of use.
func (op *operation) openWindow(span transfer.Span) bool {
	if op.window == nil && span.Holds(span.Base) {
		timers := op.upstream.Route().Timers()
		maxSilence := timers.Lifetime() / 4
		if op.notified {
			maxSilence = 2 * timers.AckTimeout
		}
		op.window = op.session.NewWindow(maxSilence)
	}
	return op.window != nil
}

func (op *operation) closeWindow() {
	op.window.Close()
	op.window = nil
}

func (op *operation) withEcho(m message.Message) message.Message {
	if op.echo != nil {
		m.Options = coapmsg.Set(m.Options, coapmsg.Echo, op.echo)
	}
	return m
}

// retry decides what follows a failed step. It returns nil once it has prepared
// another, and otherwise the error with which the operation ends.
func (op *operation) retry(seq sequence, cause error, tried *retries) error {
	op.echo = nil
	op.closeWindow()
	if op.ctx.Err() != nil {
		return cause
	}
	if c, ok := errors.AsType[*exchange.Challenge](cause); ok {
		if c.Restarted && op.uncertain() || tried.challenges == coapmsg.MaxChallenges {
			return cause
		}
		op.echo = c.Echo
		tried.challenges++
		return nil
	}

	again := false
	switch {
	case op.recoverable(cause) && tried.recoveries < maxRecoveries:
		tried.recoveries++
		again = true
	case upstream.IsDown(cause):
		op.leave()
		tried.recoveries, tried.moves = 0, tried.moves+1
		again = tried.moves < len(op.client.upstreams)
	}
	if !again || op.pinned || op.uncertain() {
		return cause
	}
	if seq != nil {
		if err := seq.Rewind(); err != nil {
			return fmt.Errorf("%w, and %w", cause, err)
		}
	}
	op.client.report.log.Info("trying again", "server", op.upstream.Route().String(), "cause", cause)
	op.session, tried.challenges = nil, 0
	return nil
}

// uncertain reports whether the request may have been acted on, and must not be again.
func (op *operation) uncertain() bool { return !op.idempotent && op.sent }

// recoverable reports whether starting over with the same server may get past err.
func (op *operation) recoverable(err error) bool {
	if refusal, ok := errors.AsType[*exchange.UnprotectedError](err); ok {
		if !refusal.RefusesKeys() {
			return refusal.Response.Code == codes.RequestEntityIncomplete // It has lost the earlier outer blocks.
		}
		// Keys that are refused can be replaced, except those of a fixed context that
		// cannot derive new ones. Even there a request looks like a replay when our address
		// changes between two transmissions, and may pass under the next sequence number.
		isReplay := bytes.Equal(refusal.Response.Payload, oscore.ErrorResponse(oscore.ErrReplay).Payload)
		return isReplay || op.session != nil && op.session.Master() != nil
	}
	return stateLost(err) || errors.Is(err, messaging.ErrDisconnected)
}

// stateLost reports whether a handshake, a session or an upload has to be begun again.
func stateLost(err error) bool {
	return errors.Is(err, upstream.ErrHandshakeLost) || errors.Is(err, upstream.ErrSessionLost) ||
		errors.Is(err, exchange.ErrRestarted) || errors.Is(err, transfer.ErrLost)
}

// leave moves the client on from a server that has stopped answering, unless
// another operation has done so.
func (op *operation) leave() {
	if op.session != nil {
		op.session.Doubt()
	}
	c := op.client
	if index := c.current.Load(); c.upstreams[index] == op.upstream {
		c.current.CompareAndSwap(index, (index+1)%int32(len(c.upstreams)))
	}
}

// explain makes the error for the caller: it says which of the package's errors
// hold, and names the request and the server.
func (op *operation) explain(err error) error {
	refusal, unprotected := errors.AsType[*exchange.UnprotectedError](err)
	switch {
	case errors.Is(err, ErrClientClosed) && !op.uncertain():
		return ErrClientClosed
	case upstream.IsDown(err):
		err = mark.As(err, ErrUnreachable)
	case !unprotected || !refusal.RefusesKeys():
	case op.client.cfg.Fixed == nil:
		err = fmt.Errorf("the server seems to have lost the session: %w", err)
	case !op.uncertain(): // A request that may have run must not be called refused.
		err = mark.As(fmt.Errorf("the server does not accept the context: %w", err), ErrRefused)
	}
	if op.uncertain() {
		err = fmt.Errorf("%w; %w", err, ErrOutcomeUnknown)
	}
	if op.req == nil {
		return fmt.Errorf("coap: %v: %w", op.upstream.Route(), err)
	}
	return fmt.Errorf("coap: %v %s at %v: %w", op.req.Method, op.req.Target(), op.upstream.Route(), err)
}
