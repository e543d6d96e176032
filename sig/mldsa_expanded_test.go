package sig

import (
	"bytes"
	"testing"

	"github.com/tarn/tarn/internal/test/must"
)

func TestEveryPartOfAnExpandedMLDSAKeyIsChecked(t *testing.T) {
	for _, s := range []*mldsa{mldsa44Scheme, mldsa65Scheme, mldsa87Scheme} {
		_, key := s.dsa().DeriveKey(make([]byte, 32))
		expanded := must.Get(key.MarshalBinary())
		must.Get(s.ParsePrivateKey(expanded))
		t0 := len(expanded) - (s.dsa().PublicKeySize()-32)/320*416
		for part, at := range map[string]int{"rho": 0, "tr": 64, "s1": 128, "s2": t0 - 1, "t0": t0, "the end of t0": len(expanded) - 1} {
			changed := bytes.Clone(expanded)
			changed[at] ^= 1
			if _, err := s.ParsePrivateKey(changed); err == nil {
				t.Errorf("%s: a bit of %s went unnoticed", s.Info().Name, part)
			}
		}
	}
}

func TestReduceIsTheRemainder(t *testing.T) {
	for _, multiple := range []uint64{0, mldsaQ, 2 * mldsaQ, mldsaQ * mldsaQ, 1 << 64 / mldsaQ * mldsaQ} {
		for _, x := range []uint64{multiple - 1, multiple, multiple + 1} {
			if got := reduce(x); got != x%mldsaQ {
				t.Errorf("%d gives %d, want %d", x, got, x%mldsaQ)
			}
		}
	}
}
