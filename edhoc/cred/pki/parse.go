package pki

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"fmt"
	"math/big"
)

// ParseCertificate is x509.ParseCertificate, but also reads a key that is a compressed
// point (RFC 5480, Section 2.2) and a negative serial number (RFC 5280, Section 4.1.2.2).
// Its error tells a damaged certificate from a whole one that cannot be used, and reads
// on from "certificate 1".
func ParseCertificate(der []byte) (*x509.Certificate, error) {
	c, err := x509.ParseCertificate(der)
	if err == nil {
		return c, nil
	}
	var outer signedData
	var body certificateBody
	if unmarshal(der, &outer) != nil || unmarshal(outer.TBS.FullBytes, &body) != nil {
		return nil, fmt.Errorf("is damaged: %w", err)
	}
	standIn, err := body.standIn()
	if err != nil {
		return nil, fmt.Errorf("has a public key that cannot be used: %w", err)
	}
	c, err = standIn.parse(outer.Algorithm, outer.Signature)
	if err != nil {
		return nil, fmt.Errorf("is refused by Go's X.509 parser, which is stricter than OpenSSL's, and must be issued again: %w", err)
	}
	// Signatures, fingerprints and revocation lists refer to the certificate as it was issued.
	c.Raw, c.RawTBSCertificate, c.RawSubjectPublicKeyInfo, c.SerialNumber = der, outer.TBS.FullBytes, body.Key.FullBytes, body.Serial
	return c, nil
}

// certificateBody is a TBSCertificate whose fields, but for two numbers, are left encoded.
type certificateBody struct {
	Version                                   int `asn1:"optional,explicit,default:0,tag:0"`
	Serial                                    *big.Int
	Algorithm, Issuer, Validity, Subject, Key asn1.RawValue
	// These have room for both unique identifiers and the extensions.
	Optional1, Optional2, Optional3 asn1.RawValue `asn1:"optional"`
}

// standIn returns the body with its serial number and its key in forms that crypto/x509 reads.
func (b certificateBody) standIn() (certificateBody, error) {
	b.Serial = new(big.Int).Abs(b.Serial)
	var info subjectPublicKeyInfo
	if err := unmarshal(b.Key.FullBytes, &info); err != nil || !info.Algorithm.Algorithm.Equal(oidECPublicKey) {
		return b, err
	}
	key, err := parsePublicKey(b.Key.FullBytes)
	if err == nil {
		b.Key.FullBytes, err = MarshalPublicKey(key)
	}
	return b, err
}

func (b certificateBody) parse(algorithm pkix.AlgorithmIdentifier, signature asn1.BitString) (*x509.Certificate, error) {
	tbs, err := asn1.Marshal(b)
	if err != nil {
		return nil, err
	}
	der, err := asn1.Marshal(signedData{asn1.RawValue{FullBytes: tbs}, algorithm, signature})
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}
