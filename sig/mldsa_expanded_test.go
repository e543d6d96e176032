package sig

import (
	"bytes"
	"encoding/binary"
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

func TestAnExpandedMLDSAKeyHasSmallSecrets(t *testing.T) {
	const s2, t0 = 128 + 4*96, 128 + 8*96 // where they start in a key of ML-DSA-44
	_, key := mldsa44Scheme.dsa().DeriveKey(make([]byte, 32))
	for code := range uint16(8) { // It stands for the coefficient 2 - code.
		// The first coefficient of t0 moves with that of s2, so only the range can be wrong.
		changed := must.Get(key.MarshalBinary())
		binary.LittleEndian.PutUint16(changed[t0:], binary.LittleEndian.Uint16(changed[t0:])+code-uint16(changed[s2]&7))
		changed[s2] = changed[s2]&^7 | byte(code)
		if _, err := mldsa44Scheme.ParsePrivateKey(changed); (err == nil) != (code <= 4) {
			t.Errorf("the coefficient %d gives %v", 2-int(code), err)
		}
	}
}
