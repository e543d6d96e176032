package messaging

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"
	"github.com/plgd-dev/go-coap/v3/udp/coder"
	"pgregory.net/rapid"

	"github.com/tarn/tarn/internal/wire/coapmsg"
)

func TestLifetimeIsThatOfRFC7252(t *testing.T) {
	if got := (Timers{2 * time.Second, 4, time.Minute}).Lifetime(); got != 247*time.Second {
		t.Errorf("got %v, want 247s", got)
	}
}

func TestNoLiveIDIsHandedOutAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const lifetime = 247 * time.Second
		var ids IDs
		used := make([]time.Time, 1<<16)
		for n := 0; n < 3<<16; {
			id, wait := ids.Next(lifetime)
			if wait > 0 {
				if n < 1<<16 || wait > lifetime {
					t.Fatalf("told to wait %v after %d IDs", wait, n)
				}
				time.Sleep(wait)
				continue
			}
			if !used[id].IsZero() && time.Since(used[id]) < lifetime {
				t.Fatalf("ID %d came again after %v", id, time.Since(used[id]))
			}
			if used[id], n = time.Now(), n+1; n%1000 == 0 {
				time.Sleep(time.Second)
			}
		}
	})
}

func TestSizeBoundsBothEncodings(t *testing.T) {
	length := rapid.SampledFrom([]int{0, 1, 12, 13, 268, 269, 1024, 66_000})
	rapid.Check(t, func(t *rapid.T) {
		m := message.Message{Code: codes.GET, Token: make([]byte, rapid.IntRange(0, 8).Draw(t, "token")), Payload: make([]byte, length.Draw(t, "payload"))}
		for _, id := range rapid.SliceOfN(rapid.Uint16Range(1, 600), 0, 5).Draw(t, "options") {
			m.Options = coapmsg.Add(m.Options, message.OptionID(id), make([]byte, min(length.Draw(t, "length"), 2000)))
		}
		if want, _ := coder.DefaultCoder.Size(m); coapmsg.Size(m) < want || coapmsg.Size(m) > want+1 {
			t.Fatalf("Size is %d for %d bytes", coapmsg.Size(m), want)
		}
		if _, err := new(stream).encode(nil, m); err != nil {
			t.Fatal(err)
		}
	})
}

// A retransmission that came later would no longer be known as a duplicate.
func TestLongRoundTripKeepsRetransmissionsWithinTheLifetime(t *testing.T) {
	for retransmits := range 10 {
		timers := Timers{2 * time.Second, retransmits, time.Hour}
		var last time.Duration
		wait := timers.firstWait(time.Hour)
		for range retransmits {
			last, wait = last+wait, timers.nextWait(wait)
		}
		if last+maxLatency > timers.Lifetime() {
			t.Errorf("the last of %d retransmissions leaves after %v, and the lifetime is %v", retransmits, last, timers.Lifetime())
		}
	}
}

func TestAnswerThatMayBeToARetransmissionMeasuresNoRoundTrip(t *testing.T) {
	for sent, want := range map[int]bool{1: true, 2: false} {
		if _, ok := (&Exchange{sent: sent}).RoundTrip(); ok != want {
			t.Errorf("after %d transmissions the round trip counts: %v", sent, ok)
		}
	}
}
