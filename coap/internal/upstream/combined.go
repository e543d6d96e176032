package upstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"

	"github.com/tarn/tarn/coap/internal/exchange"
	"github.com/tarn/tarn/coap/internal/mark"
	"github.com/tarn/tarn/coap/internal/messaging"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/internal/wire/coapmsg"
)

// The combined request of RFC 9668, and what follows if a server does not take it.
//
// No refusal of it is authenticated, so the request may have run all the same. While
// the handshake stands, its last message is sent alone, and then the same ciphertext,
// on which a server acts once. Otherwise it takes a new handshake, and the operation
// decides, as after any failure, whether its request may be protected again.

// finishWith sends the last message and the first request: together if they fit a
// message, and otherwise in turn. It returns the response to the request.
func (h *handshake) finishWith(ctx context.Context, req *exchange.Request) (message.Message, error) {
	h.cfg.Events.EDHOC(true, h.messages, h.peer, h.last)
	var err error
	if len(h.last)+req.Size() > h.room() {
		_, err = h.post(ctx, h.last)
	} else if resp, failure := req.SendCombined(ctx, h.last); req.Answered() {
		return resp, cmp.Or(h.end(h.session.Session, nil), failure)
	} else {
		err = h.finishApart(ctx, failure)
	}
	if err != nil {
		return message.Message{}, h.abandon(err)
	}
	_ = h.end(h.session.Session, nil)
	return req.Send(ctx, nil)
}

// finishApart follows a combined request that got no verified response. It returns nil
// if the server has now taken the last message by itself.
func (h *handshake) finishApart(ctx context.Context, failure error) error {
	refusal, unprotected := errors.AsType[*exchange.UnprotectedError](failure)
	switch {
	case errors.Is(failure, messaging.ErrTimeout):
		return h.finishAfterSilence(ctx, failure)
	case unprotected && !refusesCombination(refusal.Response):
		return h.rejection(ctx, refusal.Response)
	case !unprotected && !errors.Is(failure, messaging.ErrReset):
		return h.failedAt(failure)
	}

	h.stopCombining(failure)
	var err error
	if unprotected && isEDHOCError(refusal.Response) {
		err = h.rejection(ctx, refusal.Response) // It ends the handshake (RFC 9528, Section 6).
	} else if _, err = h.post(ctx, h.last); err == nil {
		return nil
	}
	if edhoc.Refused(err) || IsDown(err) || ctx.Err() != nil {
		return err
	}
	return mark.As(fmt.Errorf("%w: %w", ErrCombineRefused, err), ErrHandshakeLost)
}

// finishAfterSilence is for a server that drops what it does not know. Far more often
// the link is down, so the last message gets the time for one retransmission only.
func (h *handshake) finishAfterSilence(ctx context.Context, silence error) error {
	ctx, cancel := context.WithTimeout(ctx, 2*h.route.Timers().AckTimeout)
	defer cancel()
	if resp, err := h.deliver(ctx, h.last); err != nil || coapmsg.Class(resp.Code) != 2 || isEDHOCError(resp) {
		return h.failedAt(silence)
	}
	h.stopCombining(silence)
	return nil
}

// stopCombining holds for the life of the client. A forged refusal thus costs a round
// trip in each later handshake, and no more.
func (h *handshake) stopCombining(cause error) {
	h.cfg.Log.Info("sending the handshake and the request apart", "server", h.route.String(), "cause", cause)
	h.upstream.apart = true
	h.session.ClearLoss() // The server cannot have lost keys that it never had.
}

// refusesCombination reports whether an answer may come of not knowing the combined
// request. RFC 7252 asks for 4.02, but a stack that overlooks the option finds no
// OSCORE context, and others fail in their own ways.
func refusesCombination(resp message.Message) bool {
	if e, ok := edhoc.ParseErrorMessage(resp.Payload); ok && (edhoc.Refused(e) || e.Diagnostic == coapmsg.DiagnosticUnknownHandshake) {
		return false
	}
	switch resp.Code {
	case codes.RequestEntityIncomplete, codes.BadGateway, codes.ServiceUnavailable, codes.GatewayTimeout:
		return false
	}
	return true
}

func isEDHOCError(resp message.Message) bool {
	_, ok := edhoc.ParseErrorMessage(resp.Payload)
	return ok
}
