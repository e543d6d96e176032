package edhoc

import (
	"fmt"
	"testing"

	"github.com/tarn/tarn/internal/test/must"
)

func TestARefusedMessage1NamesTheProfilesThatAKeyFits(t *testing.T) {
	for _, c := range []struct{ initiator, responder, want string }{
		{"dh/2", "dh/3", "[dh/3] [classic]"},
		{"pq-kem", "pq-ikr", "[pq-ikr] [pq-kem]"},
		{"pq-sig", "sig/pq-edhoc", "[sig/pq-edhoc] [pq-sig]"},
		{"classic", "pq-kem", "[] []"},
		{"classic", "classic", "[] []"},
	} {
		p := newPair(c.initiator)
		profile := must.Get(ParseProfile(c.responder))
		key := must.Get(profile.GenerateKey(Responder, "gateway", nil))
		p[Responder].Keys[0], p[Responder].Profiles[0], p[Initiator].Trust = key, profile, trusting(key)
		r := p.start().finish()
		if got := fmt.Sprint(r.side[Initiator].Untried(), r.side[Responder].Untried()); got != c.want {
			t.Errorf("%s against %s: untried are %s, want %s", c.initiator, c.responder, got, c.want)
		}
	}
}
