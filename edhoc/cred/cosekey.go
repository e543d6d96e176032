package cred

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"github.com/tarn/tarn/internal/cbor"
	"github.com/tarn/tarn/kem"
)

// Labels of a COSE_Key. The negative ones depend on the key type.
const (
	labelKty, labelKid, labelAlg, labelKeyOps = 1, 2, 3, 4
	labelCrv, labelX, labelY, labelD          = -1, -2, -3, -4
	labelPublic, labelPrivate                 = -1, -2
)

// A coseKey is the public part of a COSE_Key.
type coseKey struct {
	keyType
	public []byte // x, or the whole key
	y      []byte // EC2 only, if known
	parsed PublicKey
	// forbidden also holds for a use whose scheme was not known when the key was read.
	forbidden forbidden
}

func newCOSEKey(key PublicKey) coseKey {
	k := coseKey{keyType: keyType{kty: ktyAKP}, parsed: key}
	if key.Signing != nil {
		k.sig, k.alg, k.public = key.Signing.Scheme(), key.Signing.Scheme().Info().ID, key.Signing.Bytes()
	} else {
		k.kem, k.alg, k.public = key.KEM.Scheme(), key.KEM.Scheme().Info().ID, key.KEM.Bytes()
		if p, ok := key.KEM.(kem.PointKey); ok {
			k.public = p.Point()
		}
	}
	if c, ok := findCurve(func(c curve) bool { return k.sig != nil && c.sigID == k.alg || k.kem != nil && c.kemID == k.alg }); ok {
		k.kty, k.alg = c.kty, c.crv
	}
	if n := len(k.public); k.kty == ktyEC2 && n%2 == 1 {
		k.public, k.y = k.public[1:1+n/2], k.public[1+n/2:]
	}
	return k
}

func (k coseKey) append(b, kid []byte) []byte {
	fields := 1
	if k.kty != ktySymmetric {
		fields = 3
	}
	for _, optional := range [][]byte{kid, k.y} {
		if optional != nil {
			fields++
		}
	}
	b = appendIntField(cbor.AppendMap(b, fields), labelKty, k.kty)
	b = appendBytesField(b, labelKid, kid)
	switch k.kty {
	case ktySymmetric:
		return b
	case ktyAKP:
		return appendBytesField(appendIntField(b, labelAlg, k.alg), labelPublic, k.public)
	}
	return appendBytesField(appendBytesField(appendIntField(b, labelCrv, k.alg), labelX, k.public), labelY, k.y)
}

func appendIntField(b []byte, label int64, value int) []byte {
	return cbor.AppendInt(cbor.AppendInt(b, label), int64(value))
}

// appendBytesField leaves out a nil value.
func appendBytesField(b []byte, label int64, value []byte) []byte {
	if value == nil {
		return b
	}
	return cbor.AppendBytes(cbor.AppendInt(b, label), value)
}

// readKeyType reads the type of a COSE_Key.
func (s Schemes) readKeyType(m *labelled) (keyType, error) {
	kty, alg := m.integer(labelKty, "key type"), 0
	switch kty {
	case ktySymmetric:
		return keyType{kty: kty}, m.err
	case ktyAKP:
		alg = m.integer(labelAlg, "algorithm")
	case ktyEC2, ktyOKP:
		alg = m.integer(labelCrv, "curve")
	}
	if m.err != nil {
		return keyType{}, m.err
	}
	return s.typeOf(kty, alg)
}

// readPublicKey reads a public COSE_Key, under the uses that it allows.
func (s Schemes) readPublicKey(m *labelled) (coseKey, error) {
	k, err := s.readPublicPart(m)
	if err != nil || k.kty == ktySymmetric {
		return k, err
	}
	k.forbidden = k.readForbidden(m, false)
	k.parsed, err = k.forbidden.fromPublic(k.parsed)
	return k, cmp.Or(m.err, err)
}

// readPublicPart reads and validates the public part of a COSE_Key.
func (s Schemes) readPublicPart(m *labelled) (k coseKey, err error) {
	k.keyType, err = s.readKeyType(m)
	if err != nil || k.kty == ktySymmetric {
		return k, err
	}
	if k.kty == ktyAKP {
		k.public = m.bytes(labelPublic, "public key")
	} else {
		k.public = m.bytes(labelX, "x-coordinate")
	}
	if m.err != nil {
		return k, m.err
	}
	if k.public == nil {
		return k, errors.New("the COSE_Key has no public part")
	}
	encoded := k.public
	if k.kty == ktyEC2 {
		if encoded, err = k.point(m); err != nil {
			return k, err
		}
	}
	if k.kem != nil {
		k.parsed.KEM, err = k.kem.ParsePublicKey(encoded)
		if err != nil {
			return k, err
		}
		if k.kty == ktyAKP {
			k.public = k.parsed.KEM.Bytes() // the same bytes, held once
		}
	}
	if k.kty == ktyEC2 {
		if p, ok := k.parsed.KEM.(kem.PointKey); ok && m.has(labelY) {
			encoded = p.Point() // decompressed
		}
		if len(encoded) == 1+len(k.public) {
			return k, nil // x alone serves Diffie-Hellman, but cannot check a signature
		}
		k.y = encoded[1+len(k.public):]
	}
	if k.sig != nil {
		k.parsed.Signing, err = k.sig.ParsePublicKey(encoded)
	}
	return k, err
}

// point joins x to y, which may be whole, a sign bit or absent (RFC 9053, Section 7.1.1).
func (k coseKey) point(m *labelled) ([]byte, error) {
	if c, _ := k.curve(); len(k.public) != c.size {
		return nil, fmt.Errorf("the x-coordinate has %d bytes, not %d", len(k.public), c.size)
	}
	if odd, ok := m.boolean(labelY); ok && odd {
		return slices.Concat([]byte{3}, k.public), nil
	} else if ok || !m.has(labelY) {
		return slices.Concat([]byte{2}, k.public), nil
	}
	return slices.Concat([]byte{4}, k.public, m.bytes(labelY, "y-coordinate")), m.err
}

// fingerprint leaves y out, so that every encoding of a point gives the same value.
func (k coseKey) fingerprint() Fingerprint {
	k.y = nil
	return sha256.Sum256(k.append(nil, nil))
}

// A COSEKey is what a COSE_Key holds.
type COSEKey struct {
	Public PublicKey
	// Private is zero, and Kid nil, if there is none.
	Private PrivateKey
	Kid     []byte
}

// ParseCOSEKey reads a COSE_Key. If it has a private part, the public one may be left out.
// The keys have only the uses that its alg and key_ops allow. [NewCCS] does not encode
// that limit, so it lasts only as long as the keys stay in memory.
func ParseCOSEKey(data []byte) (COSEKey, error) {
	key, err := AllSchemes().parseCOSEKey(parseLabelled(data))
	if err != nil {
		return COSEKey{}, fmt.Errorf("cred: COSE_Key: %w", err)
	}
	return key, nil
}

func (s Schemes) parseCOSEKey(m *labelled) (key COSEKey, _ error) {
	t, err := s.readKeyType(m)
	if err != nil {
		return key, err
	}
	if t.kem == nil && t.sig == nil {
		return key, fmt.Errorf("%s is not a known type of public key", t.name())
	}
	publicLabel, privateLabel := t.labels()
	key.Kid = m.bytes(labelKid, "kid")
	secret := m.bytes(privateLabel, "private key")
	if secret == nil {
		k, err := s.readPublicKey(m)
		key.Public = k.parsed
		return key, err
	}
	key.Private, err = t.privateKey(secret)
	if err == nil {
		key.Private, err = t.readForbidden(m, true).fromPrivate(key.Private)
	}
	key.Public = key.Private.Public()
	if err = cmp.Or(m.err, err); err != nil || !m.has(publicLabel) {
		return key, err
	}
	k, err := s.readPublicPart(m)
	otherY := k.y != nil && !bytes.Equal(k.y, newCOSEKey(key.Public).y) // which a fingerprint leaves out
	if err == nil && (key.Public.Fingerprint() != k.fingerprint() || otherY) {
		err = errors.New("its private and public parts do not belong together")
	}
	return key, err
}
