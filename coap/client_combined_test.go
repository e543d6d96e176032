package coap

import (
	"testing"
	"time"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"

	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/internal/test/nettest"
	"github.com/tarn/tarn/internal/wire/coapmsg"
)

// refuseCombined answers each combined request with refusal, or with nothing if that is
// nil. If the refusal is forged, the request also reaches the server, whose answer is lost.
func (w *world) refuseCombined(refusal *message.Message, forged bool) {
	w.net.SetFilter(func(d nettest.Datagram) bool {
		req := parse(d.Data)
		if !coapmsg.Has(req.Options, coapmsg.EDHOC) {
			return !forged || d.To == serverAddr || !coapmsg.IsProtected(req)
		}
		if refusal != nil {
			m := *refusal
			if m.MessageID = req.MessageID; m.Type != message.Reset {
				m.Type, m.Token = message.Acknowledgement, req.Token
			}
			go w.net.Inject(nettest.Datagram{From: d.To, To: d.From, Data: encode(m)})
		}
		return forged
	})
}

var refusalsOfCombination = map[string]*message.Message{
	"4.00":    {Code: codes.BadRequest},
	"4.01":    {Code: codes.Unauthorized, Payload: []byte("Security context not found")},
	"4.02":    {Code: codes.BadOption},
	"4.04":    {Code: codes.NotFound},
	"5.00":    {Code: codes.InternalServerError},
	"Reset":   {Type: message.Reset},
	"silence": nil,
}

func TestEvenAPostFollowsARefusedCombinedRequest(t *testing.T) {
	pair := newPair("classic")
	for name, refusal := range refusalsOfCombination {
		t.Run(name, func(t *testing.T) {
			simulateWith(t, pair, nettest.Faults{}, func(w *world) {
				w.serve(&Server{})
				w.refuseCombined(refusal, false)
				c := w.dial(&Client{})
				wantEcho(w.T, c, []byte("first"))
				wantEcho(w.T, c, []byte("second"))
				w.wantCalls(2)
				w.wantSessions(1)
			})
		})
	}
}

func TestAForgedRefusalOfTheCombinedRequestRunsNothingTwice(t *testing.T) {
	pair := newPair("classic")
	run := func(refusal *message.Message) {
		simulateWith(t, pair, nettest.Faults{Delay: 10 * time.Millisecond}, func(w *world) {
			w.serve(&Server{})
			w.refuseCombined(refusal, true)
			_, err := w.dial(&Client{}).Post(w.Context(), "/x", nil)
			wantError(w.T, err, ErrOutcomeUnknown)
			time.Sleep(time.Minute)
			w.wantCalls(1)
		})
	}
	for _, refusal := range refusalsOfCombination {
		run(refusal)
	}
	run(&message.Message{Code: codes.BadRequest, Payload: edhoc.ErrorMessage("not supported")})
}

func TestAnEDHOCErrorToTheCombinedRequestLeadsToAHandshakeApart(t *testing.T) {
	simulate(t, "pq-kem", func(w *world) {
		w.serve(&Server{})
		w.shelf.set("/x", []byte("here"))
		wantGet(w.T, w.dial(&Client{Combine: CombineExtended}), "/x", []byte("here"))
		w.wantCalls(1)

		// That error may be forged, so a POST is left to its caller, whose next one works.
		c := w.dial(&Client{Combine: CombineExtended})
		_, err := c.Post(w.Context(), "/x", nil)
		wantError(w.T, err, ErrOutcomeUnknown, "the combined request was refused")
		wantEcho(w.T, c, []byte("again"))
		w.wantCalls(2)
	})
}
