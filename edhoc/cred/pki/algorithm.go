package pki

import (
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/kem"
	"github.com/tarn/tarn/sig"
	"github.com/tarn/tarn/sig/slhdsa"
)

// An algorithm is a type of key as X.509 names it.
type algorithm struct {
	oid asn1.ObjectIdentifier
	// curve and signature are set for the NIST curves alone. For other keys the
	// one OID says it all, and names their signatures too.
	curve, signature asn1.ObjectIdentifier
	// seedSize and expandedSize are those of a private key of ML-DSA or ML-KEM, and otherwise 0.
	seedSize, expandedSize int
	// bareSecret says that PKCS#8 holds the private key as it is, not in an OCTET STRING of its own.
	bareSecret bool
	kem        kem.Scheme
	sig        sig.Scheme
}

var (
	oidECPublicKey = asn1.ObjectIdentifier{1, 2, 840, 10045, 2, 1}
	oidRSA         = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 1, 1}
)

func nistOID(arc, n int) asn1.ObjectIdentifier {
	return asn1.ObjectIdentifier{2, 16, 840, 1, 101, 3, 4, arc, n}
}

var algorithms = append([]algorithm{
	{
		oid: oidECPublicKey, curve: asn1.ObjectIdentifier{1, 2, 840, 10045, 3, 1, 7},
		signature: asn1.ObjectIdentifier{1, 2, 840, 10045, 4, 3, 2}, kem: kem.P256(), sig: sig.ES256(),
	},
	{
		oid: oidECPublicKey, curve: asn1.ObjectIdentifier{1, 3, 132, 0, 34},
		signature: asn1.ObjectIdentifier{1, 2, 840, 10045, 4, 3, 3}, kem: kem.P384(), sig: sig.ES384(),
	},
	{oid: asn1.ObjectIdentifier{1, 3, 101, 110}, kem: kem.X25519()},
	{oid: asn1.ObjectIdentifier{1, 3, 101, 111}, kem: kem.X448()},
	{oid: asn1.ObjectIdentifier{1, 3, 101, 112}, sig: sig.Ed25519()},
	{oid: asn1.ObjectIdentifier{1, 3, 101, 113}, sig: sig.Ed448()},
	{oid: nistOID(3, 17), seedSize: 32, expandedSize: 2560, sig: sig.MLDSA44()},
	{oid: nistOID(3, 18), seedSize: 32, expandedSize: 4032, sig: sig.MLDSA65()},
	{oid: nistOID(3, 19), seedSize: 32, expandedSize: 4896, sig: sig.MLDSA87()},
	{oid: nistOID(4, 1), seedSize: 64, expandedSize: 1632, kem: kem.MLKEM512()},
	{oid: nistOID(4, 2), seedSize: 64, expandedSize: 2400, kem: kem.MLKEM768()},
	{oid: nistOID(4, 3), seedSize: 64, expandedSize: 3168, kem: kem.MLKEM1024()},
}, slhDSAAlgorithms()...)

// slhDSAAlgorithms have consecutive identifiers, in the order of package slhdsa.
func slhDSAAlgorithms() (all []algorithm) {
	const first = 20
	for i, scheme := range slhdsa.Schemes() {
		all = append(all, algorithm{oid: nistOID(3, first+i), bareSecret: true, sig: scheme})
	}
	return all
}

func algorithmNamed(id pkix.AlgorithmIdentifier) (algorithm, error) {
	var curve asn1.ObjectIdentifier
	switch parameters := id.Parameters.FullBytes; {
	case id.Algorithm.Equal(oidRSA):
		return algorithm{}, errors.New("it is an RSA key, which no EDHOC cipher suite uses")
	case id.Algorithm.Equal(oidECPublicKey):
		if err := unmarshal(parameters, &curve); err != nil {
			return algorithm{}, errors.New(`its elliptic curve is not a named one; "openssl pkey -ec_param_enc named_curve" converts a key`)
		}
	case len(parameters) > 0:
		return algorithm{}, fmt.Errorf("keys of algorithm %s with parameters are not supported", nameOfOID(id.Algorithm))
	}
	for _, a := range algorithms {
		if a.oid.Equal(id.Algorithm) && a.curve.Equal(curve) {
			return a, nil
		}
	}
	if curve != nil {
		return algorithm{}, fmt.Errorf("the curve %s is not supported; P-256 and P-384 are", nameOfOID(curve))
	}
	return algorithm{}, fmt.Errorf("keys of algorithm %s are not supported", nameOfOID(id.Algorithm))
}

func algorithmOf(key cred.PublicKey) (algorithm, error) {
	for _, a := range algorithms {
		if key.KEM != nil && a.kem != nil && a.kem.Info().ID == key.KEM.Scheme().Info().ID ||
			key.Signing != nil && a.sig != nil && a.sig.Info().ID == key.Signing.Scheme().Info().ID {
			return a, nil
		}
	}
	name := "missing"
	if key.KEM != nil {
		name = key.KEM.Scheme().Info().Name
	} else if key.Signing != nil {
		name = key.Signing.Scheme().Info().Name
	}
	return algorithm{}, fmt.Errorf("X.509 has no identifier for %s keys", name)
}

func (a algorithm) identifier() pkix.AlgorithmIdentifier {
	id := pkix.AlgorithmIdentifier{Algorithm: a.oid}
	if a.curve != nil {
		id.Parameters.FullBytes, _ = asn1.Marshal(a.curve) // a constant, which encodes
	}
	return id
}

// unmarshal is asn1.Unmarshal for data that must hold nothing more.
func unmarshal[T any](der []byte, value *T) error {
	if rest, err := asn1.Unmarshal(der, value); err != nil || len(rest) > 0 {
		return errors.New("it is damaged, or not what it claims to be")
	}
	return nil
}
