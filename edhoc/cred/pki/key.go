package pki

import (
	"bytes"
	"crypto/subtle"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/sig"
)

type subjectPublicKeyInfo struct {
	Algorithm pkix.AlgorithmIdentifier
	Key       asn1.BitString
}

// pkcs8 is OneAsymmetricKey (RFC 5958, Section 2).
type pkcs8 struct {
	Version    int
	Algorithm  pkix.AlgorithmIdentifier
	Key        []byte
	Attributes asn1.RawValue  `asn1:"optional,tag:0"`
	Public     asn1.BitString `asn1:"optional,tag:1"`
}

// ecPrivateKey is RFC 5915, Section 3.
type ecPrivateKey struct {
	Version int
	Scalar  []byte
	Curve   asn1.RawValue  `asn1:"optional,explicit,tag:0"`
	Public  asn1.BitString `asn1:"optional,explicit,tag:1"`
}

// ParsePublicKey reads a SubjectPublicKeyInfo in DER.
func ParsePublicKey(der []byte) (cred.PublicKey, error) {
	key, err := parsePublicKey(der)
	if err != nil {
		return cred.PublicKey{}, fmt.Errorf("pki: public key: %w", err)
	}
	return key, nil
}

func parsePublicKey(der []byte) (key cred.PublicKey, err error) {
	var info subjectPublicKeyInfo
	if err := unmarshal(der, &info); err != nil {
		return key, err
	}
	a, err := algorithmNamed(info.Algorithm)
	if err != nil {
		return key, err
	}
	return a.publicKey(info.Key.RightAlign())
}

func (a algorithm) publicKey(raw []byte) (key cred.PublicKey, err error) {
	if a.curve != nil && len(raw)%2 == 0 {
		return key, errors.New("its point is not in a SEC 1 form")
	}
	if a.curve != nil && (raw[0] == 6 || raw[0] == 7) && raw[0]&1 == raw[len(raw)-1]&1 {
		raw = append([]byte{4}, raw[1:]...) // the hybrid form, which has y and also its sign
	}
	if a.kem != nil {
		key.KEM, err = a.kem.ParsePublicKey(raw)
		if err != nil {
			return key, err
		}
		raw = key.Bytes() // uncompressed
	}
	if a.sig != nil {
		key.Signing, err = a.sig.ParsePublicKey(raw)
	}
	return key, err
}

func bitString(b []byte) asn1.BitString { return asn1.BitString{Bytes: b, BitLength: 8 * len(b)} }

// ParsePrivateKey reads an unencrypted private key in DER: PKCS#8, or SEC 1 for
// a NIST curve. An ML-DSA or ML-KEM key may be in any form that OpenSSL writes.
// All the parts of a key must agree.
func ParsePrivateKey(der []byte) (cred.PrivateKey, error) {
	key, err := parsePrivateKey(der)
	if err != nil {
		return cred.PrivateKey{}, fmt.Errorf("pki: private key: %w", err)
	}
	return key, nil
}

func parsePrivateKey(der []byte) (key cred.PrivateKey, err error) {
	var outer pkcs8
	var ec ecPrivateKey
	if unmarshal(der, &ec) == nil {
		outer = pkcs8{Algorithm: pkix.AlgorithmIdentifier{Algorithm: oidECPublicKey}, Key: der}
		outer.Algorithm.Parameters.FullBytes = ec.Curve.Bytes
	} else if err := unmarshal(der, &outer); err != nil {
		return key, err
	}
	a, err := algorithmNamed(outer.Algorithm)
	if err != nil {
		return key, err
	}
	switch {
	case a.bareSecret:
		key, err = a.privateKey(outer.Key)
	case a.seedSize > 0:
		key, err = a.latticeKey(outer.Key)
	case a.curve != nil:
		key, err = a.curveKey(outer.Key)
	default:
		var secret []byte
		if err = unmarshal(outer.Key, &secret); err == nil {
			key, err = a.privateKey(secret)
		}
	}
	if err != nil {
		return key, err
	}
	return key, a.checkPublic(key, outer.Public.RightAlign())
}

// checkPublic compares a private key with the public key that came with it, if any did.
func (a algorithm) checkPublic(key cred.PrivateKey, raw []byte) error {
	if len(raw) == 0 {
		return nil
	}
	public, err := a.publicKey(raw)
	if err != nil {
		return fmt.Errorf("its public part: %w", err)
	}
	if !bytes.Equal(public.Bytes(), key.Public().Bytes()) {
		return errors.New("its private and public parts do not belong together")
	}
	return nil
}

func (a algorithm) curveKey(der []byte) (key cred.PrivateKey, err error) {
	var ec ecPrivateKey
	if err := unmarshal(der, &ec); err != nil {
		return key, err
	}
	if len(ec.Curve.Bytes) > 0 && !bytes.Equal(ec.Curve.Bytes, a.identifier().Parameters.FullBytes) {
		return key, errors.New("it names two different curves")
	}
	// Old OpenSSL versions dropped the scalar's leading zeros, and some libraries add one as a sign.
	scalar := bytes.TrimPrefix(ec.Scalar, []byte{0})
	key, err = a.privateKey(append(make([]byte, max(0, a.kem.Info().PublicKeySize-len(scalar))), scalar...))
	if err != nil {
		return key, err
	}
	return key, a.checkPublic(key, ec.Public.RightAlign())
}

// latticeKey reads the CHOICE of a seed, an expanded key, or both (RFC 9881 and RFC 9935),
// and the older forms: either one bare, or an expanded key with the public key after it.
// No two of them have the same size.
func (a algorithm) latticeKey(der []byte) (key cred.PrivateKey, err error) {
	if len(der) == a.seedSize || len(der) == a.expandedSize {
		return a.privateKey(der)
	}
	var choice asn1.RawValue
	if err := unmarshal(der, &choice); err != nil {
		return key, err
	}
	if choice.IsCompound {
		return a.seedAndExpanded(der)
	}
	size := min(len(choice.Bytes), a.expandedSize)
	if key, err = a.privateKey(choice.Bytes[:size]); err != nil {
		return key, err
	}
	return key, a.checkPublic(key, choice.Bytes[size:])
}

func (a algorithm) seedAndExpanded(der []byte) (key cred.PrivateKey, err error) {
	var both struct{ Seed, Expanded []byte }
	if err := unmarshal(der, &both); err != nil {
		return key, err
	}
	if key, err = a.privateKey(both.Seed); err != nil {
		return key, err
	}
	expanded, err := a.privateKey(both.Expanded)
	if err != nil {
		return key, err
	}
	first, err1 := probe(key)
	second, err2 := probe(expanded)
	if err := errors.Join(err1, err2); err != nil {
		return key, err
	}
	if expanded.Public().Fingerprint() != key.Public().Fingerprint() || subtle.ConstantTimeCompare(first, second) != 1 {
		return key, errors.New("its seed and its expanded form are of different keys")
	}
	return key, nil
}

// probe returns a value that depends on the part of a key that its public key does
// not: ML-DSA's K makes a deterministic signature, and ML-KEM's z rejects a ciphertext.
func probe(key cred.PrivateKey) ([]byte, error) {
	if key.Signing != nil {
		return sig.Deterministic(key.Signing).Sign(nil)
	}
	return key.KEM.Decapsulate(make([]byte, key.KEM.Public().Scheme().Info().CiphertextSize))
}

func (a algorithm) privateKey(secret []byte) (key cred.PrivateKey, err error) {
	if a.kem != nil {
		key.KEM, err = a.kem.ParsePrivateKey(secret)
	}
	if a.sig != nil && err == nil {
		key.Signing, err = a.sig.ParsePrivateKey(secret)
	}
	return key, err
}

// MarshalPublicKey returns a key as a SubjectPublicKeyInfo in DER.
func MarshalPublicKey(key cred.PublicKey) ([]byte, error) {
	a, err := algorithmOf(key)
	if err != nil {
		return nil, fmt.Errorf("pki: %w", err)
	}
	return asn1.Marshal(subjectPublicKeyInfo{a.identifier(), bitString(key.Bytes())})
}

// MarshalPrivateKey returns a key as unencrypted PKCS#8 in DER.
func MarshalPrivateKey(key cred.PrivateKey) ([]byte, error) {
	a, err := algorithmOf(key.Public())
	if err != nil {
		return nil, fmt.Errorf("pki: %w", err)
	}
	secret, err := key.Secret()
	if err != nil {
		return nil, err
	}
	defer clear(secret)
	return a.marshalPrivateKey(secret)
}

func (a algorithm) marshalPrivateKey(secret []byte) (der []byte, err error) {
	switch {
	case a.curve != nil:
		der, err = asn1.Marshal(ecPrivateKey{Version: 1, Scalar: secret})
	case a.bareSecret:
		der = secret
	case len(secret) == a.seedSize:
		der, err = asn1.MarshalWithParams(secret, "tag:0")
	default:
		der, err = asn1.Marshal(secret)
	}
	if err != nil {
		return nil, err
	}
	return asn1.Marshal(pkcs8{Algorithm: a.identifier(), Key: der})
}
