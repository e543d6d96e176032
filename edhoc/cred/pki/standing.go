package pki

import (
	"crypto/x509"

	"github.com/tarn/tarn/edhoc/cred"
)

// IsCA reports whether a credential is the certificate of a CA (RFC 5280, Section 4.2.1.3).
func IsCA(c *cred.Credential) bool {
	if c.Chain() == nil {
		return false
	}
	leaf, err := x509.ParseCertificate(c.Chain()[0])
	return err == nil && leaf.IsCA && leaf.KeyUsage&x509.KeyUsageCertSign != 0
}
