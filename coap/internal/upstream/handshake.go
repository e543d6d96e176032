package upstream

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"

	"github.com/tarn/tarn/coap/internal/exchange"
	"github.com/tarn/tarn/coap/internal/mark"
	"github.com/tarn/tarn/coap/internal/messaging"
	"github.com/tarn/tarn/coap/internal/route"
	"github.com/tarn/tarn/coap/internal/session"
	"github.com/tarn/tarn/coap/internal/transfer"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/internal/cbor"
	"github.com/tarn/tarn/internal/text/escape"
	"github.com/tarn/tarn/internal/wire/coapmsg"
)

// A handshake runs EDHOC over a route (RFC 9528, Appendix A.2), whose slot is held
// throughout.
type handshake struct {
	upstream *Upstream
	route    *route.Route
	cfg      *Config

	state     *edhoc.Handshake
	began     time.Time
	message1  []byte           // the server's, in the reverse flow
	peer      messaging.Remote // zero until a socket is open
	payload   []byte           // of the request that is being delivered
	messages  int              // so far, both ways
	splitURI  bool             // a proxy has refused Proxy-Uri
	spellPath bool             // the server has refused Uri-Path-Abbrev
	resuming  bool             // with a ticket

	session *exchange.Client
	last    []byte // our final message, if it waits for a request to go with
}

// maxReverseOffers bounds how often a server may send another message_1.
const maxReverseOffers = 4

// handshake makes a session. Its last message may be left for the first request.
func (u *Upstream) handshake(ctx context.Context) (*exchange.Client, error) {
	h := &handshake{upstream: u, route: u.route, cfg: u.cfg, state: u.nextOffer, began: time.Now()}
	u.nextOffer = nil
	flow := h.resumeOrInitiate
	if h.cfg.Reverse {
		flow = h.respond
	}
	if err := flow(ctx); err != nil {
		return nil, h.end(nil, err)
	}
	result, _ := h.state.Session()
	confirmed := result.Confirmed()
	s, err := u.cfg.Sessions.Establish(h.state, u.route.Server())
	if err != nil {
		return nil, h.end(nil, err)
	}

	h.session = u.Adopt(s)
	if h.last != nil {
		u.unfinished = h
		return h.session, nil
	}
	if confirmed {
		h.session.Confirm()
	}
	return h.session, h.end(s, nil)
}

// end reports the outcome, and returns the error for the caller.
func (h *handshake) end(s *session.Session, err error) error {
	session.Discard(h.state)
	h.cfg.Events.Handshake(h.state, s, err, h.peer, time.Since(h.began))
	if err == nil {
		return nil
	}
	return mark.As(h.cfg.Explain(h.state, err), ErrHandshakeFailed)
}

// room returns the longest payload that goes in one message.
func (h *handshake) room() int {
	fit := h.route.Fit()
	if fit.Framing >= transfer.Large {
		const options = 64 // of a combined request
		return fit.Room - options
	}
	return fit.BlockSize
}

// abandon gives up a session whose last message has failed.
func (h *handshake) abandon(err error) error {
	u := h.upstream
	u.session.CompareAndSwap(h.session, nil)
	h.session.End()
	u.nextOffer = h.state.Retry()
	if u.nextOffer != nil {
		err = mark.As(err, ErrHandshakeLost)
	}
	return h.end(nil, err)
}

// resumeOrInitiate is the forward flow, with a ticket if there is one and the server
// takes it. Refusals are not authenticated, but lead only to the full handshake.
func (h *handshake) resumeOrInitiate(ctx context.Context) error {
	tickets, server := h.cfg.Sessions.Tickets(), h.route.Server()
	ticket := tickets.For(server)
	if ticket == nil || h.state != nil {
		return h.initiate(ctx)
	}
	var err error
	h.state, err = h.cfg.EDHOC.Resume(edhoc.ConnID(0), ticket)
	if err != nil {
		return h.initiate(ctx)
	}
	h.resuming = true
	err = h.run(ctx, nil)
	// Whoever answered message_1 can read the kid in message_3, and would know the device
	// by it if it came again (draft-ietf-lake-edhoc-psk, Section 6.1).
	shown := h.messages >= 3
	if err == nil || !shown && (neverArrived(err) || errors.Is(err, ErrHandshakeLost)) {
		return err
	}
	if _, refused := errors.AsType[*edhoc.PeerError](err); refused && h.messages == 1 {
		tickets.Pause(server) // It has refused the method, and not this ticket.
	}
	// The server may also drop what it does not know, so silence costs the ticket too.
	tickets.Forget(server)
	if errors.Is(err, messaging.ErrTimeout) || neverArrived(err) || ctx.Err() != nil {
		return err
	}
	h.cfg.Log.Info("session not resumed", "server", h.route.String(), "cause", escape.Line(err.Error()))
	session.Discard(h.state)
	h.state, h.messages, h.resuming = nil, 0, false
	return h.initiate(ctx)
}

// initiate runs a full handshake as the Initiator.
func (h *handshake) initiate(ctx context.Context) error {
	if h.state == nil {
		// A client finds its context by the token and not by C_I, so any identifier will do.
		h.state = h.cfg.EDHOC.Initiate(edhoc.ConnID(0))
	}
	for {
		err := h.run(ctx, nil)
		retry := h.state.Retry()
		if err == nil || retry == nil {
			return err
		}
		h.state, h.messages = retry, 0
	}
}

// respond is the reverse flow.
func (h *handshake) respond(ctx context.Context) error {
	h.state = h.cfg.EDHOC.Respond(nil).Reversed()
	if err := h.connect(ctx); err != nil {
		return err
	}
	in, err := h.post(ctx, nil)
	for offers := 1; err == nil; offers++ {
		h.message1 = in
		err = h.run(ctx, in)
		offer, ok := errors.AsType[*newOffer](err)
		if !ok || offers == maxReverseOffers {
			break
		}
		h.state, h.messages = h.cfg.EDHOC.Respond(nil).Reversed(), 0
		in, err = offer.message1, nil
	}
	return err
}

// A newOffer is a failure that the server answered with another message_1.
type newOffer struct {
	error
	message1 []byte
}

func (e *newOffer) Unwrap() error { return e.error }

// run exchanges messages until the handshake is done. in is the first to take.
func (h *handshake) run(ctx context.Context, in []byte) error {
	h.cfg.Events.Began(h.state)
	for {
		if h.messages > 0 || h.cfg.Reverse {
			h.messages++
			h.cfg.Events.EDHOC(false, h.messages, h.peer, in)
		}
		out, err := session.Advance(h.state, in)
		if err != nil {
			return h.sendError(ctx, out, err)
		}
		if out == nil {
			return nil
		}
		h.messages++
		if h.state.Done() && h.mayCombine() && len(out) < h.room() {
			h.last = out
			return nil
		}
		if err := h.connect(ctx); err != nil {
			return err
		}
		h.cfg.Events.EDHOC(true, h.messages, h.peer, out)
		if in, err = h.post(ctx, out); err != nil || h.state.Done() {
			return err
		}
		if len(in) == 0 {
			return h.missingMessage()
		}
	}
}

// mayCombine reports whether our last message may wait for the first request.
func (h *handshake) mayCombine() bool {
	// Only message_3 shows whether the server has the ticket. A POST that went with
	// it could not be sent again after a refusal, which may be forged.
	return !h.cfg.Reverse && !h.resuming && !h.upstream.apart && h.cfg.Combines(h.messages)
}

// missingMessage returns the error for an empty success where a message is due.
func (h *handshake) missingMessage() error {
	if profile, _ := h.state.Profile(); h.messages == profile.Method.Messages() {
		return ErrNoMessage4
	}
	return fmt.Errorf("edhoc: message_%d: %w: the answer is empty", h.messages+1, edhoc.ErrMalformed)
}

// connect opens the route's socket, so that the trace can say where messages go.
func (h *handshake) connect(ctx context.Context) error {
	peer, err := h.route.Connect(ctx)
	if err != nil {
		return h.failedAt(err)
	}
	h.peer = peer
	return nil
}

// serverID returns the server's connection identifier, once it is known. A
// Responder that refuses the suite reads no further in message_1, yet its error
// must go out under C_I (RFC 9528, Appendix A.2.2).
func (h *handshake) serverID() ([]byte, bool) {
	if id, ok := h.state.PeerConnID(); ok || h.message1 == nil {
		return id, ok
	}
	r := cbor.NewReader(h.message1)
	r.Int()   // METHOD
	r.Raw()   // SUITES_I
	r.Bytes() // G_X
	id, _, err := edhoc.CutConnID(r.Rest())
	return id, err == nil && r.Err() == nil
}

// sendError tells the server why the handshake failed, if it can be addressed. It
// waits only briefly for the answer, so that the caller learns of the failure soon.
func (h *handshake) sendError(ctx context.Context, errorMessage []byte, cause error) error {
	if _, ok := h.serverID(); !ok || errorMessage == nil {
		return cause
	}
	h.cfg.Events.EDHOC(true, 0, h.peer, errorMessage)
	if !h.cfg.Reverse {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, h.route.Timers().AckTimeout/4)
		defer cancel()
	}
	resp, err := h.deliver(ctx, errorMessage)
	if err == nil && h.cfg.Reverse && resp.Code == codes.Changed && len(resp.Payload) > 0 {
		return &newOffer{cause, resp.Payload}
	}
	return cause
}

// post sends a message and returns the server's, which may be empty.
func (h *handshake) post(ctx context.Context, msg []byte) ([]byte, error) {
	resp, err := h.deliver(ctx, msg)
	if err != nil {
		return nil, h.failedAt(err)
	}
	if coapmsg.Class(resp.Code) == 2 && !isEDHOCError(resp) {
		return resp.Payload, nil
	}
	return nil, h.rejection(ctx, resp)
}

// failedAt names the step at which the transport failed.
func (h *handshake) failedAt(err error) error {
	if IsDown(err) {
		err = mark.As(err, ErrUnreachable)
	}
	if h.messages == 0 {
		return fmt.Errorf("asking for EDHOC message_1: %w", err)
	}
	return fmt.Errorf("sending EDHOC message_%d: %w", h.messages, err)
}

// rejection returns the error for a response that is not the next message.
func (h *handshake) rejection(ctx context.Context, resp message.Message) error {
	peerError, isError := edhoc.ParseErrorMessage(resp.Payload)
	var err error
	if isError {
		h.cfg.Events.EDHOC(false, 0, h.peer, resp.Payload)
		_, err = h.state.Next(resp.Payload)
		if _, ok := errors.AsType[*edhoc.PeerError](err); !ok {
			err = h.failedAt(peerError) // On our side the handshake was already done.
		}
	} else {
		err = h.failedAt(fmt.Errorf("the answer was %s", coapmsg.Describe(resp)))
	}

	switch {
	case resp.Code == codes.ServiceUnavailable:
		// Give a busy server a moment, and leave it for the next if it stays so.
		_ = h.route.Sleep(ctx, rand.N(h.route.Timers().AckTimeout)) // The caller looks at ctx.
		return mark.As(mark.As(err, ErrHandshakeLost), ErrUnreachable)
	case resp.Code == codes.RequestEntityIncomplete, isError && peerError.Diagnostic == coapmsg.DiagnosticUnknownHandshake:
		return mark.As(err, ErrHandshakeLost)
	case isError && h.mayHaveMetNeighbour(peerError):
		h.upstream.doubtedRefusal = true
		return mark.As(err, ErrHandshakeLost)
	case !isError && coapmsg.Class(resp.Code) == 5:
		return mark.As(err, ErrUnreachable) // from a proxy, as a rule
	}
	return err
}

// mayHaveMetNeighbour reports whether an error may be that of another client's handshake, which
// has taken the identifier of ours after the server dropped that. Behind a proxy the server cannot
// tell the two apart. It holds only once, so that a true refusal still ends the work.
func (h *handshake) mayHaveMetNeighbour(e *edhoc.PeerError) bool {
	return h.cfg.HasProxy && h.messages > 1 && !h.upstream.doubtedRefusal &&
		(e.Diagnostic == edhoc.DiagnosticAuthentication || e.Diagnostic == edhoc.DiagnosticMalformed)
}
