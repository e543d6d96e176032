package edhoc

import (
	"slices"
	"testing"

	"github.com/tarn/tarn/internal/cbor"
	"github.com/tarn/tarn/internal/test/must"
)

func TestGreaseIsSentInEveryMessageAndIgnored(t *testing.T) {
	for _, profile := range []string{"classic", "classic-sig", "pq-kem", "pq-psk", "pq-ikr"} {
		for _, sender := range []Role{Initiator, Responder} {
			p := newPair(profile).both(func(c *Config) { c.Message4 = true })
			p[sender] = WithGrease(p[sender])
			p.start().sessions(t)

			greased := 0
			p[sender.other()].ReceiveEAD = func(_ EADContext, item EAD) (bool, error) {
				if slices.Contains([]int64{160, 41120, 43690, 44975}, item.Label) && len(item.Value) >= 9 && len(item.Value) <= 40 {
					greased++
				}
				return false, nil
			}
			r := p.start()
			r.sessions(t)
			if sent := (len(r.messages) + 1 - int(sender)) / 2; greased != sent {
				t.Errorf("%s: %d of the %v's %d messages have GREASE", profile, greased, sender, sent)
			}
			header := cbor.NewReader(r.messages[0])
			header.Int()
			if suites := readSuites(header); slices.Contains([]int64{160, 41120, 43690, -41121}, suites[0]) != (sender == Initiator) {
				t.Errorf("%s: with GREASE from the %v, SUITES_I is %v", profile, sender, suites)
			}
		}
	}
}

func TestAGreaseSuiteIsNeverSelected(t *testing.T) {
	_, err := ParseProfile("kem/mlkem512=41120")
	must.Fail(t, err, "reserved for GREASE")

	p := newPair("classic")
	p[Initiator] = WithGrease(p[Initiator])
	h := p.start().until(1).side[Initiator]
	_, err = h.Next(appendSuites(cbor.AppendInt(nil, CodeWrongSuite), p[Initiator].GreaseSuites))
	if err == nil || h.Retry() != nil {
		t.Errorf("a responder that asks for the GREASE suite is followed (%v)", err)
	}
}
