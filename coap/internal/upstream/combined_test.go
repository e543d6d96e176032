package upstream

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"

	"github.com/tarn/tarn/coap/internal/messaging"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/wire/coapmsg"
	"github.com/tarn/tarn/oscore"
)

// sendCombined has the server answer a combined request with refusal, or not at all if that is
// empty. It returns the distinct ciphertexts that arrived, in a combined request and alone.
func (b *bench) sendCombined(refusal message.Message) (combined, alone [][]byte, _ error) {
	b.upstream.cfg.Combines = func(int) bool { return true }
	b.intercept = func(in *messaging.Request) bool {
		switch {
		case coapmsg.Has(in.Options, coapmsg.EDHOC):
			_, protected, err := oscore.Split(in.Message)
			combined = append(combined, must.Get(protected, err).Payload)
			if refusal.Code != codes.Empty {
				in.Reply(refusal)
			}
		case coapmsg.IsProtected(in.Message):
			alone = append(alone, in.Payload)
			in.Reply(message.Message{Code: codes.BadGateway})
		}
		return coapmsg.IsProtected(in.Message)
	}
	_, _, err := b.upstream.Send(b.Context(), must.Get(b.upstream.Establish(b.Context())), message.Message{Code: codes.POST}, nil)
	return slices.CompactFunc(combined, bytes.Equal), slices.CompactFunc(alone, bytes.Equal), err
}

// The refusal may be forged, and the server acts only once on one ciphertext.
func TestRefusedCombinationIsFollowedByTheSameCiphertext(t *testing.T) {
	for _, code := range []codes.Code{codes.BadOption, codes.Unauthorized, codes.Empty} {
		simulate(t, func(b *bench) {
			combined, alone, _ := b.sendCombined(message.Message{Code: code})
			if len(combined) != 1 || !slices.EqualFunc(combined, alone, bytes.Equal) {
				t.Errorf("%v: %x came with message_3, and %x alone", code, combined, alone)
			}
			if !b.responder.Done() || b.openings != 1 || !b.upstream.apart {
				t.Errorf("%v: after %d handshakes, done is %v and apart %v", code, b.openings, b.responder.Done(), b.upstream.apart)
			}
		})
	}
}

func TestOtherAnswersToACombinationEndTheSession(t *testing.T) {
	for name, c := range map[string]struct {
		answer message.Message
		want   error
		apart  bool
	}{
		"a busy server":    {message.Message{Code: codes.ServiceUnavailable}, ErrHandshakeLost, false},
		"a lost handshake": {message.Message{Code: codes.BadRequest, Payload: edhoc.ErrorMessage(coapmsg.DiagnosticUnknownHandshake)}, ErrHandshakeLost, false},
		"an EDHOC error":   {message.Message{Code: codes.BadRequest, Payload: edhoc.ErrorMessage("what is this?")}, ErrCombineRefused, true},
	} {
		simulate(t, func(b *bench) {
			_, alone, err := b.sendCombined(c.answer)
			if !errors.Is(err, c.want) || len(alone) > 0 || b.upstream.Session() != nil || b.upstream.apart != c.apart {
				t.Errorf("%s: got %v, with %d requests alone, the session %v, and apart %v", name, err, len(alone), b.upstream.Session(), b.upstream.apart)
			}
		})
	}
}
