package pki

import (
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"
	"math/big"
	"time"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/sig"
)

const minRSABits = 2048

// signedData is the outer structure of a certificate and of a CRL (RFC 5280, Sections 4.1 and 5.1).
type signedData struct {
	TBS       asn1.RawValue
	Algorithm pkix.AlgorithmIdentifier
	Signature asn1.BitString
}

func (s signedData) verify(issuer *x509.Certificate) (postQuantum bool, err error) {
	// For EdDSA, ML-DSA and SLH-DSA one OID names the key and its signatures. They are known by
	// that, and checked here, because which of them crypto/x509 knows depends on its version.
	a, err := algorithmNamed(s.Algorithm)
	if err != nil || a.sig == nil || a.curve != nil {
		return false, s.verifyClassical(issuer)
	}
	key, err := parsePublicKey(issuer.RawSubjectPublicKeyInfo)
	if err != nil || key.Signing == nil || key.Signing.Scheme() != a.sig || !key.Signing.Verify(s.TBS.FullBytes, s.Signature.RightAlign()) {
		return false, errors.New("the signature is wrong")
	}
	return a.sig.Info().PostQuantum, nil
}

// verifyClassical leaves RSA and ECDSA to crypto/x509.
func (s signedData) verifyClassical(issuer *x509.Certificate) error {
	if key, ok := issuer.PublicKey.(*rsa.PublicKey); ok && key.N.BitLen() < minRSABits {
		return fmt.Errorf("an RSA key below %d bits is too weak", minRSABits)
	}
	algorithm := x509Algorithm(s.Algorithm)
	switch algorithm {
	case x509.UnknownSignatureAlgorithm:
		return fmt.Errorf("the signature algorithm %v is not supported", s.Algorithm.Algorithm)
	case x509.SHA1WithRSA, x509.ECDSAWithSHA1:
		return errors.New("SHA-1 is too weak")
	}
	return issuer.CheckSignature(algorithm, s.TBS.FullBytes, s.Signature.RightAlign())
}

// x509Algorithm has crypto/x509 interpret an identifier, with the parameters of RSA-PSS.
// It does that only as it parses, so it is shown an empty list that has the identifier.
func x509Algorithm(id pkix.AlgorithmIdentifier) x509.SignatureAlgorithm {
	noName := asn1.RawValue{Tag: asn1.TagSequence, IsCompound: true}
	tbs, err := asn1.Marshal(tbsCertList{Version: 1, Signature: id, Issuer: noName, ThisUpdate: time.Unix(0, 0).UTC()})
	if err != nil {
		return x509.UnknownSignatureAlgorithm
	}
	der, _ := asn1.Marshal(signedData{TBS: asn1.RawValue{FullBytes: tbs}, Algorithm: id}) // It encoded just now.
	list, err := x509.ParseRevocationList(der)
	if err != nil {
		return x509.UnknownSignatureAlgorithm
	}
	return list.SignatureAlgorithm
}

func signatureAlgorithm(key sig.PrivateKey) (pkix.AlgorithmIdentifier, error) {
	a, err := algorithmOf(cred.PublicKey{Signing: key.Public()})
	if a.curve != nil {
		return pkix.AlgorithmIdentifier{Algorithm: a.signature}, err
	}
	return pkix.AlgorithmIdentifier{Algorithm: a.oid}, err
}

func signCertificate(tbs tbsCertificate, key sig.PrivateKey) (der []byte, err error) {
	tbs.Signature, err = signatureAlgorithm(key)
	if err != nil {
		return nil, err
	}
	return signData(tbs, tbs.Signature, key)
}

func signData[T tbsCertificate | tbsCertList](tbs T, algorithm pkix.AlgorithmIdentifier, key sig.PrivateKey) ([]byte, error) {
	der, err := asn1.Marshal(tbs)
	if err != nil {
		return nil, err
	}
	signature, err := key.Sign(der)
	if err != nil {
		return nil, err
	}
	if a, _ := algorithmOf(cred.PublicKey{Signing: key.Public()}); a.curve != nil {
		r, s := signature[:len(signature)/2], signature[len(signature)/2:]
		signature, err = asn1.Marshal([]*big.Int{new(big.Int).SetBytes(r), new(big.Int).SetBytes(s)})
		if err != nil {
			return nil, err
		}
	}
	return asn1.Marshal(signedData{asn1.RawValue{FullBytes: der}, algorithm, bitString(signature)})
}
