package pki

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"

	"github.com/tarn/tarn/edhoc/cred"
)

// Parse makes a credential of a DER certificate, followed by any intermediates
// that are to be sent with it. It does not validate the chain: the result is for
// use as one's own credential, or as one that is trusted for itself.
func Parse(chain ...[]byte) (*cred.Credential, error) {
	certs, err := parseChain(chain)
	if err != nil {
		return nil, fmt.Errorf("pki: %w", err)
	}
	leaf, err := describe(certs)
	if err != nil {
		return nil, fmt.Errorf("pki: %w", err)
	}
	return cred.FromCertificate(leaf)
}

func parseChain(chain [][]byte) ([]*x509.Certificate, error) {
	if len(chain) == 0 {
		return nil, errors.New("there is no certificate")
	}
	certs := make([]*x509.Certificate, len(chain))
	for i, der := range chain {
		var err error
		certs[i], err = ParseCertificate(der)
		if err != nil {
			return nil, fmt.Errorf("certificate %d %w", i+1, err)
		}
	}
	return certs, nil
}

// describe gathers what EDHOC needs from the first certificate of a chain.
func describe(chain []*x509.Certificate) (cred.Certificate, error) {
	leaf := chain[0]
	c := cred.Certificate{NotBefore: leaf.NotBefore, NotAfter: leaf.NotAfter, Names: namesOf(leaf, true), Hosts: hostsOf(leaf)}
	for _, cert := range chain {
		c.Chain = append(c.Chain, cert.Raw)
	}
	var err error
	c.Key, err = allowedUses(leaf)
	if err == nil {
		c.Purpose, err = purposeOf(leaf)
	}
	if err != nil {
		return c, fmt.Errorf("the certificate of %s: %w", subject(leaf), err)
	}
	return c, nil
}

// purposeOf returns what the extended key usages of some certificates all allow.
// EDHOC has no key purpose of its own, so those of TLS stand in.
func purposeOf(certs ...*x509.Certificate) (cred.Purpose, error) {
	allAllow := func(usage x509.ExtKeyUsage) bool {
		return !slices.ContainsFunc(certs, func(c *x509.Certificate) bool {
			return hasExtension(c, oidExtKeyUsage) && !slices.Contains(c.ExtKeyUsage, usage) && !slices.Contains(c.ExtKeyUsage, x509.ExtKeyUsageAny)
		})
	}
	switch client, server := allAllow(x509.ExtKeyUsageClientAuth), allAllow(x509.ExtKeyUsageServerAuth); {
	case client && server:
		return cred.ClientOrServer, nil
	case client:
		return cred.ClientOnly, nil
	case server:
		return cred.ServerOnly, nil
	}
	return 0, errors.New("its extended key usage allows neither client nor server authentication")
}

// allowedUses returns a certificate's key under the uses that its extensions leave it.
func allowedUses(c *x509.Certificate) (cred.PublicKey, error) {
	key, err := parsePublicKey(c.RawSubjectPublicKeyInfo)
	if err != nil {
		return key, err
	}
	if err := checkExtensions(c); err != nil {
		return key, err
	}
	if !allows(c, x509.KeyUsageDigitalSignature) {
		key.Signing = nil
	}
	if key.KEM != nil {
		needed := x509.KeyUsageKeyEncipherment // for ML-KEM (RFC 9935)
		if key.KEM.Scheme().Info().DiffieHellman {
			needed = x509.KeyUsageKeyAgreement
		}
		if !allows(c, needed) {
			key.KEM = nil
		}
	}
	if key == (cred.PublicKey{}) {
		return key, errors.New("its key usage does not allow the key to authenticate")
	}
	return key, nil
}

// allows reports whether a certificate has the key usage, or no such extension.
func allows(c *x509.Certificate, usage x509.KeyUsage) bool {
	return c.KeyUsage&usage != 0 || !hasExtension(c, oidKeyUsage)
}

// checkExtensions refuses a certificate with restrictions that we would not enforce.
func checkExtensions(c *x509.Certificate) error {
	for _, id := range c.UnhandledCriticalExtensions {
		switch {
		case id.Equal(extensionID(oidNameConstraints)) || id.Equal(extensionID(oidSubjectAltName)):
			// crypto/x509 knows fewer forms of name than we do. An alternative name restricts
			// nothing: it is critical when the subject is empty (RFC 5280, Section 4.2.1.6).
		case oidNames[id.String()] != "":
			return fmt.Errorf("it has the critical extension %s, which is not supported", nameOfOID(id))
		default:
			return fmt.Errorf("it has the unknown critical extension %v", id)
		}
	}
	if hasExtension(c, oidPolicyConstraints) {
		return errors.New("it has policy constraints, which are not supported")
	}
	return nil
}

// The last arcs of extensions under 2.5.29 (RFC 5280, Section 4.2.1).
const (
	oidSubjectKeyID      = 14
	oidKeyUsage          = 15
	oidSubjectAltName    = 17
	oidBasicConstraints  = 19
	oidNameConstraints   = 30
	oidAuthorityKeyID    = 35
	oidPolicyConstraints = 36
	oidExtKeyUsage       = 37
)

func extensionID(arc int) []int { return []int{2, 5, 29, arc} }

// extensionValue returns the DER inside an extension, if the certificate has it.
func extensionValue(c *x509.Certificate, arc int) (der []byte, ok bool) {
	for _, e := range c.Extensions {
		if e.Id.Equal(extensionID(arc)) {
			return e.Value, true
		}
	}
	return nil, false
}

func hasExtension(c *x509.Certificate, arc int) bool {
	_, ok := extensionValue(c, arc)
	return ok
}

// selfIssued is true of a root, and of a certificate by which a CA changes its key.
func selfIssued(c *x509.Certificate) bool { return bytes.Equal(c.RawSubject, c.RawIssuer) }

// subject is safe to show.
func subject(c *x509.Certificate) string { return fmt.Sprintf("%.100q", c.Subject.String()) }
