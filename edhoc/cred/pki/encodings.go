package pki

import (
	"crypto/elliptic"
	"crypto/sha256"
	"crypto/x509"
	"encoding/asn1"
	"math/big"

	"github.com/tarn/tarn/edhoc/cred"
)

// wholeFingerprints returns the SHA-256 of a certificate as it is, and as its CA may have
// issued it. Its holder can change two things and keep the signature valid: the wrapping
// around the signed part, and an ECDSA signature's s, for which n - s does as well.
func wholeFingerprints(c *x509.Certificate) []cred.Fingerprint {
	all := []cred.Fingerprint{sha256.Sum256(c.Raw)}
	var outer signedData
	if unmarshal(c.Raw, &outer) != nil {
		return all // No signature check passes on it.
	}
	for _, signature := range equivalentSignatures(outer.Signature.RightAlign()) {
		outer.Signature = bitString(signature)
		if der, err := asn1.Marshal(outer); err == nil {
			all = append(all, sha256.Sum256(der))
		}
	}
	return all
}

// equivalentSignatures returns a signature and, if it has the form of ECDSA's, its twin
// on each curve that crypto/x509 accepts of a CA.
func equivalentSignatures(signature []byte) [][]byte {
	all := [][]byte{signature}
	var pair struct{ R, S *big.Int }
	if unmarshal(signature, &pair) != nil {
		return all
	}
	for _, curve := range []elliptic.Curve{elliptic.P224(), elliptic.P256(), elliptic.P384(), elliptic.P521()} {
		if twin, err := asn1.Marshal([]*big.Int{pair.R, new(big.Int).Sub(curve.Params().N, pair.S)}); err == nil {
			all = append(all, twin)
		}
	}
	return all
}

// distrusts reports whether a certificate is refused, by its key or as a whole.
func (r revocations) distrusts(c *x509.Certificate) bool {
	if len(r.distrusted) == 0 {
		return false
	}
	for _, f := range append(wholeFingerprints(c), KeyFingerprint(c)) {
		if r.distrusted[f] {
			return true
		}
	}
	return false
}
