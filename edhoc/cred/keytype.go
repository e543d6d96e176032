package cred

import (
	"errors"
	"fmt"
	"slices"

	"github.com/tarn/tarn/kem"
	"github.com/tarn/tarn/sig"
)

// Key types (RFC 9053, Section 7; RFC 9964).
const (
	ktyOKP       = 1
	ktyEC2       = 2
	ktySymmetric = 4
	ktyAKP       = 7
)

// A keyType is one kind of key, with those of the known schemes that can use it.
type keyType struct {
	kty int
	alg int // the curve, or for AKP the algorithm
	kem kem.Scheme
	sig sig.Scheme
}

// A curve refers to its schemes by their IDs, so that the table links none of them.
type curve struct {
	name         string
	kty, crv     int
	kemID, sigID int // 0 for none
	size         int // of the x-coordinate, for EC2
}

var curves = []curve{
	{"P-256", ktyEC2, 1, 1, -7, 32},
	{"P-384", ktyEC2, 2, 2, -35, 48},
	{"X25519", ktyOKP, 4, 4, 0, 0},
	{"X448", ktyOKP, 5, 5, 0, 0},
	{"Ed25519", ktyOKP, 6, 0, -19, 0},
	{"Ed448", ktyOKP, 7, 0, -53, 0},
}

func findCurve(match func(curve) bool) (curve, bool) {
	if i := slices.IndexFunc(curves, match); i >= 0 {
		return curves[i], true
	}
	return curve{}, false
}

func (t keyType) curve() (curve, bool) {
	return findCurve(func(c curve) bool { return c.kty == t.kty && c.crv == t.alg })
}

// typeOf looks up a key type. It has no schemes if s has none for it.
func (s Schemes) typeOf(kty, alg int) (keyType, error) {
	t := keyType{kty: kty, alg: alg}
	if c, ok := t.curve(); ok {
		t.kem, t.sig = s.FindKEM(c.kemID), s.FindSignature(c.sigID)
		return t, nil
	}
	if kty != ktyAKP {
		return t, fmt.Errorf("key type %d with curve %d is not supported", kty, alg)
	}
	// The keys of a curve have their own types, and one fingerprint each.
	if _, ok := findCurve(func(c curve) bool { return c.kemID == alg || c.sigID == alg }); !ok {
		t.kem, t.sig = s.FindKEM(alg), s.FindSignature(alg)
	}
	return t, nil
}

func (t keyType) name() string {
	c, isCurve := t.curve()
	switch {
	case isCurve:
		return c.name
	case t.kem != nil:
		return t.kem.Info().Name
	case t.sig != nil:
		return t.sig.Info().Name
	case t.kty == ktySymmetric:
		return "pre-shared key"
	}
	return fmt.Sprintf("COSE algorithm %d", t.alg)
}

func (t keyType) postQuantum() bool {
	_, isCurve := t.curve()
	return !isCurve && (t.kem == nil || t.kem.Info().PostQuantum) && (t.sig == nil || t.sig.Info().PostQuantum)
}

// errNoScheme marks a key that may be sound, but is of a scheme that the parser was not given.
var errNoScheme = errors.New("not supported by this program")

// privateKey reads a secret for every scheme of the type.
func (t keyType) privateKey(secret []byte) (key PrivateKey, err error) {
	if t.kem == nil && t.sig == nil {
		return key, fmt.Errorf("private keys of %s are %w", t.name(), errNoScheme)
	}
	if t.kem != nil {
		key.KEM, err = t.kem.ParsePrivateKey(secret)
	}
	if t.sig != nil && err == nil {
		key.Signing, err = t.sig.ParsePrivateKey(secret)
	}
	return key, err
}

func (t keyType) labels() (public, private int64) {
	if t.kty == ktyAKP {
		return labelPublic, labelPrivate
	}
	return labelX, labelD
}
