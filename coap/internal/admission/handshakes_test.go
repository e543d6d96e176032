package admission

import (
	"bytes"
	"testing"
	"time"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"

	"github.com/tarn/tarn/coap/internal/coaptest"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/wire/coapmsg"
	"github.com/tarn/tarn/oscore"
)

// open takes a handshake as far as message_3, and returns that with the gate's identifier.
func (b *bench) open() (id, message3 []byte) {
	h, request := b.opening()
	message3 = must.Get(h.Next(b.exchange(b.nextID, request)))
	id, _ = h.PeerConnID()
	return id, message3
}

func TestIdentifierIsQuarantinedOnlyAfterAStrayMessage(t *testing.T) {
	simulate(t, func(b *bench) {
		nextAfter := func(id, msg []byte) []byte {
			b.exchange(b.nextID, edhocRequest(edhoc.AppendConnID(nil, id), msg))
			if b.gate.Handshakes() != 0 {
				t.Fatalf("the handshake goes on after %x", msg)
			}
			next, _ := b.open()
			return next
		}
		first, stray := b.open()
		if next := nextAfter(first, edhoc.ErrorMessage("no")); !bytes.Equal(next, first) {
			t.Fatalf("after the peer's error, %x is followed by %x", first, next)
		}
		if next := nextAfter(first, stray); bytes.Equal(next, first) {
			t.Fatalf("after a stray message, %x is given out again at once", first)
		}
		time.Sleep(coaptest.Timers.Lifetime())
		b.gate.Expire()
		if next, _ := b.open(); !bytes.Equal(next, first) {
			t.Errorf("after the exchange lifetime the identifier is %x, and not %x", next, first)
		}
	})
}

func TestCombinedRequestReachesTheVerifierOnlyAfterItsHandshake(t *testing.T) {
	const ciphertext = "for the verifier"
	for name, c := range map[string]struct {
		allowed  bool
		flip     byte
		sessions int
		code     codes.Code
	}{
		"sound":       {allowed: true, sessions: 1, code: codes.BadRequest}, // The verifier accepts nothing.
		"forged":      {allowed: true, flip: 1, code: codes.BadRequest},
		"not allowed": {code: codes.BadOption},
	} {
		simulate(t, func(b *bench) {
			b.gate.cfg.Combines = func(int) bool { return c.allowed }
			id, message3 := b.open()
			message3[len(message3)-1] ^= c.flip
			const hasKIDAndPartialIV = 0x09
			option := message.Option{ID: coapmsg.OSCORE, Value: append([]byte{hasKIDAndPartialIV, 0}, id...)}
			protected := message.Message{Code: codes.POST, Options: message.Options{option}, Payload: []byte(ciphertext)}
			b.exchange(b.nextID, oscore.Combine(protected, message3))

			answers, _ := b.answers(port(1))
			if code, sessions := answers[1].Code, b.gate.cfg.Sessions.Len(); code != c.code || sessions != c.sessions || len(b.passedOn) != c.sessions {
				t.Fatalf("%s: the answer is %v, with %d sessions and %d requests passed on", name, code, sessions, len(b.passedOn))
			}
			for _, m := range b.passedOn {
				if string(m.Payload) != ciphertext || coapmsg.Has(m.Options, coapmsg.EDHOC) {
					t.Errorf("the verifier got %v with %q", m.Options, m.Payload)
				}
			}
		})
	}
}
