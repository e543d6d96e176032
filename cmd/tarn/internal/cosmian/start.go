package cosmian

import (
	"fmt"

	"github.com/gtank/ristretto255"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/internal/text/decode"
)

// Cosmian's formats have no mark, but each opens with scalars and points at fixed
// places. That is enough to know a file by its first bytes.

// StartsSecretKey reports whether start is that of a master or user key in one of
// Cosmian's formats.
func StartsSecretKey(start []byte) bool {
	if startsJSON(start) {
		return secretFormat.Match(start)
	}
	return starts(start, func(b []byte) bool {
		// A user key with a single tracer, where two are usual, could be any table of small numbers.
		return startsMasterKey(b) || startsUserKey(b) && b[0] > 1
	})
}

// CheckKey refuses a start that is not that of a key, Tarn's or Cosmian's.
func CheckKey(start []byte) error {
	if startsJSON(start) || starts(start, startsKey) {
		return nil
	}
	return startError(start, "a Covercrypt key")
}

// CheckCiphertext refuses a start that is not that of a ciphertext of Cosmian's.
func CheckCiphertext(start []byte) error {
	if _, ours := abe.KindOf(start); !ours && starts(start, startsCiphertext) {
		return nil
	}
	return startError(start, "a ciphertext of Cosmian's")
}

func startError(start []byte, want string) error {
	if kind, ours := abe.KindOf(start); ours {
		return fmt.Errorf("it is a %v in Tarn's own format, not %s", kind, want)
	}
	return fmt.Errorf("it does not start as %s does", want)
}

// starts applies is to start, once any hexadecimal or base64 is undone.
func starts(start []byte, is func([]byte) bool) bool {
	text, ok := asciiText(start)
	if !ok {
		return is(start)
	}
	// Both decoders return what came before the place where the text was cut.
	fromHex, _ := decode.Hex(text)
	fromBase64, _ := decodeBase64(text)
	return is(fromHex) || is(fromBase64)
}

func startsKey(b []byte) bool {
	if kind, ours := abe.KindOf(b); ours {
		return kind == abe.KindMasterKey || kind == abe.KindPublicKey || kind == abe.KindUserKey
	}
	return startsMasterKey(b) || startsPublicKey(b) || startsUserKey(b)
}

// startsPublicKey looks for a list of points.
func startsPublicKey(b []byte) bool { return pointAt(b, 1) != nil }

// startsCiphertext looks for a tag and a list of points, which format 16 puts after a mode.
func startsCiphertext(b []byte) bool {
	const tagSize = 16
	return pointAt(b, tagSize+1) != nil || pointAt(b, 1+tagSize+1) != nil
}

// elementSize is the length of a scalar, and of a point.
const elementSize = 32

// startsMasterKey looks for a scalar, the number of tracers, and the first tracer: a
// scalar t and the point t·B.
func startsMasterKey(b []byte) bool {
	const tracerAt = elementSize + 1
	t, p := scalarAt(b, tracerAt), pointAt(b, tracerAt+elementSize)
	return t != nil && p != nil && ristretto255.NewIdentityElement().ScalarBaseMult(t).Equal(p) == 1
}

// startsUserKey looks for a list of scalars, and then a list of as many points.
func startsUserKey(b []byte) bool {
	if len(b) == 0 || b[0] == 0 {
		return false
	}
	n := int(b[0])
	points := 1 + n*elementSize
	for i := range n {
		if scalarAt(b, 1+i*elementSize) == nil || pointAt(b, points+1+i*elementSize) == nil {
			return false
		}
	}
	return b[points] == b[0]
}

// scalarAt returns the scalar at offset i of b, or nil if there is none.
func scalarAt(b []byte, i int) *ristretto255.Scalar {
	if len(b) < i+elementSize {
		return nil
	}
	s, _ := ristretto255.NewScalar().SetCanonicalBytes(b[i : i+elementSize])
	return s
}

// pointAt returns the point at offset i of b, or nil if there is none. The identity
// does not count: no key has it, and any run of zeros encodes it.
func pointAt(b []byte, i int) *ristretto255.Element {
	if len(b) < i+elementSize {
		return nil
	}
	p, err := ristretto255.NewIdentityElement().SetCanonicalBytes(b[i : i+elementSize])
	if err != nil || p.Equal(ristretto255.NewIdentityElement()) == 1 {
		return nil
	}
	return p
}
