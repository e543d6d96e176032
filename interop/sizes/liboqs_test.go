//go:build liboqs

package sizes

import (
	"slices"
	"testing"

	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/internal/test/must"
)

func TestComputedSizesAreThoseOfLiboqs(t *testing.T) {
	for _, a := range Unshipped() {
		if a.Signature > 0 {
			continue
		}
		for _, base := range []string{"pq-kem", "pq-sig", "pq-ikr", "pq-psk"} {
			blank, _ := a.Into(setup(base).Profile)
			running := setup(base)
			running.Profile.Suite.KEM = must.Get(edhoc.ParseKEM(a.Name))
			computed, measured := must.Get(Compute(Setup{Profile: blank})), must.Get(Measure(running))
			if !slices.EqualFunc(computed.Messages, measured.Messages, func(c, m Message) bool { return c.Size == m.Size }) {
				t.Errorf("%s with %s: computed %v, measured %v", base, a.Name, computed.Messages, measured.Messages)
			}
		}
	}
}
