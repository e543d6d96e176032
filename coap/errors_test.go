package coap

import (
	"errors"
	"strings"
	"testing"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"

	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/nettest"
)

func TestAMissingMessage4IsNamed(t *testing.T) {
	pair := newPair("classic", func(_, sensor *edhoc.Config) { sensor.Message4 = true })
	simulateWith(t, pair, nettest.Faults{}, func(w *world) {
		w.serve(&Server{})
		_, err := w.dial(&Client{}).Get(w.Context(), "/x")
		wantError(w.T, err, ErrNoMessage4)
	})
}

func TestAResponseThatCannotBeVerifiedIsNotCalledSilence(t *testing.T) {
	for cause, response := range map[string]message.Message{
		"does not decrypt":               with(message.Message{Code: codes.Changed, Payload: noise(20)}, Option{ID: 9}),
		"2.05 Content, is not protected": {Code: codes.Content},
	} {
		for _, combined := range []bool{false, true} {
			simulate(t, "classic", func(w *world) {
				w.serve(&Server{})
				c := w.dial(&Client{})
				if !combined {
					must.Get(c.Connect(w.Context()))
				}
				w.forge(false, response)
				_, err := c.Get(w.Context(), "/x")
				if wantError(w.T, err, ErrUnverified, cause); strings.Contains(err.Error(), "no answer") {
					w.Error(err)
				}
			})
		}
	}
}

func TestBothSidesNameAProfileThatWasNotTried(t *testing.T) {
	pair := newPair("classic", func(gateway, _ *edhoc.Config) {
		gateway.Profiles = []edhoc.Profile{must.Get(edhoc.ParseProfile("dh/3"))}
	})
	simulateWith(t, pair, nettest.Faults{}, func(w *world) {
		atServer := make(chan error, 1)
		w.serve(&Server{Trace: &Trace{Handshake: func(info HandshakeInfo) { atServer <- info.Err }}})
		_, err := w.dial(&Client{}).Connect(w.Context())
		if _, ok := errors.AsType[*UntriedError](err); !ok {
			w.Error(err)
		}
		wantError(w.T, err, nil, "our key also fits profile dh/3, which was not tried")
		wantError(w.T, <-atServer, nil, "our key also fits profile classic")
	})
}
