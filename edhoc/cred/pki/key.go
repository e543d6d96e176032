package pki

import (
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/kem"
)

type subjectPublicKeyInfo struct {
	Algorithm pkix.AlgorithmIdentifier
	Key       asn1.BitString
}

// pkcs8 leaves out the optional fields that may follow (RFC 5958, Section 2).
type pkcs8 struct {
	Version   int
	Algorithm pkix.AlgorithmIdentifier
	Key       []byte
}

// ecPrivateKey is RFC 5915, without its optional public key.
type ecPrivateKey struct {
	Version int
	Scalar  []byte
	Curve   asn1.RawValue `asn1:"optional,explicit,tag:0"`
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
	raw := info.Key.RightAlign()
	if a.curve != nil && len(raw)%2 == 0 {
		return key, errors.New("its point is not in a SEC 1 form")
	}
	if a.kem != nil {
		if key.KEM, err = a.kem.ParsePublicKey(raw); err != nil {
			return key, err
		}
		raw = rawKey(key) // uncompressed
	}
	if a.sig != nil {
		key.Signing, err = a.sig.ParsePublicKey(raw)
	}
	return key, err
}

func rawKey(key cred.PublicKey) []byte {
	if key.Signing != nil {
		return key.Signing.Bytes()
	}
	if p, ok := key.KEM.(kem.PointKey); ok {
		return p.Point()
	}
	return key.KEM.Bytes()
}

func bitString(b []byte) asn1.BitString { return asn1.BitString{Bytes: b, BitLength: 8 * len(b)} }

// ParsePrivateKey reads an unencrypted private key in DER: PKCS#8, or SEC 1 for
// a NIST curve. An ML-DSA or ML-KEM key may hold its seed, its expanded form or both.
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
	var secret []byte
	switch {
	case a.seedSize > 0:
		return a.latticeKey(outer.Key)
	case a.curve != nil:
		// Old OpenSSL versions dropped the scalar's leading zeros.
		err = unmarshal(outer.Key, &ec)
		secret = append(make([]byte, max(0, a.kem.Info().PublicKeySize-len(ec.Scalar))), ec.Scalar...)
	default:
		err = unmarshal(outer.Key, &secret)
	}
	if err != nil {
		return key, err
	}
	return a.privateKey(secret)
}

// latticeKey reads the CHOICE of a seed, an expanded key, or both, which must then agree.
func (a algorithm) latticeKey(der []byte) (key cred.PrivateKey, err error) {
	var choice asn1.RawValue
	if err := unmarshal(der, &choice); err != nil {
		return key, err
	}
	if !choice.IsCompound {
		return a.privateKey(choice.Bytes)
	}
	var both struct{ Seed, Expanded []byte }
	if err := unmarshal(der, &both); err != nil {
		return key, err
	}
	if key, err = a.privateKey(both.Seed); err != nil {
		return key, err
	}
	expanded, err := a.privateKey(both.Expanded)
	if err == nil && expanded.Public().Fingerprint() != key.Public().Fingerprint() {
		err = errors.New("its seed and its expanded form are of different keys")
	}
	return key, err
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
