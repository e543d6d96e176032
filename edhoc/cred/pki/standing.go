package pki

import (
	"bytes"
	"crypto/sha256"
	"crypto/x509"
	"math/big"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/cbor"
)

// IsCA reports whether a credential is the certificate of a CA (RFC 5280, Section 4.2.1.3).
func IsCA(c *cred.Credential) bool {
	if c.Chain() == nil {
		return false
	}
	leaf, err := ParseCertificate(c.Chain()[0])
	return err == nil && leaf.IsCA && leaf.KeyUsage&x509.KeyUsageCertSign != 0
}

// An Outline stands for a chain that has been verified, in some 150 bytes for each
// certificate. It is enough to tell later whether the chain has been revoked.
type Outline string

// OutlineOf returns the empty Outline for a credential that is no certificate.
func OutlineOf(c *cred.Credential) Outline {
	var b []byte
	for _, der := range c.Chain() {
		parsed, err := ParseCertificate(der)
		if err != nil {
			return ""
		}
		whole, key := sha256.Sum256(der), KeyFingerprint(parsed)
		for _, field := range [][]byte{parsed.RawIssuer, parsed.AuthorityKeyId, parsed.SerialNumber.Bytes(), whole[:], key[:]} {
			b = cbor.AppendBytes(b, field)
		}
	}
	return Outline(b)
}

// Judge reports whether an outlined chain still leads to one of the anchors, and whether
// anything on that path has been revoked or distrusted. It checks no signature and no date,
// so it is for listings, and must never let a peer in.
func (a *Anchors) Judge(o Outline) (anchored, revoked bool) {
	for r := cbor.NewReader([]byte(o)); r.Peek() != cbor.End; {
		issuer, issuerKey, serial := r.Bytes(), r.Bytes(), new(big.Int).SetBytes(r.Bytes())
		whole, key := cred.Fingerprint(r.FixedBytes(sha256.Size)), cred.Fingerprint(r.FixedBytes(sha256.Size))
		_, listed := a.listed(issuer, serial)
		revoked = revoked || listed || a.distrusted[whole] || a.distrusted[key]
		for _, ca := range a.bySubject[string(issuer)] {
			otherKey := len(issuerKey) > 0 && len(ca.SubjectKeyId) > 0 && !bytes.Equal(issuerKey, ca.SubjectKeyId)
			if !otherKey {
				anchored, revoked = true, revoked || a.checkRevocation(a.lineage(ca)) != nil
			}
		}
	}
	return anchored, revoked
}
