package inspect

import (
	"crypto/x509"
	"time"

	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/edhoc/cred/keyfile"
	"github.com/tarn/tarn/edhoc/cred/pki"
	"github.com/tarn/tarn/internal/crypto/wallclock"
)

// identities explains keys and credentials for the handshake, in any form that
// package keyfile reads.
func identities(data []byte) (sections []Section, _ error) {
	contents, err := keyfile.Parse(data)
	if err != nil {
		return nil, err
	}
	for _, key := range contents.Keys {
		sections = append(sections, handshakeKey(key))
	}
	for _, bare := range contents.Private {
		c, err := cred.NewCCS("", bare.Kid, bare.Key.Public())
		if err != nil {
			return sections, err
		}
		s := Section{Title: "private key (SECRET), without a credential"}
		s.addKey(c)
		sections = append(sections, s)
	}
	for _, c := range contents.Credentials {
		if c.Chain() == nil { // the others are among the certificates
			s := Section{Title: "credential (public)"}
			s.addCredential(c)
			sections = append(sections, s)
		}
	}
	for _, l := range contents.CRLs {
		sections = append(sections, revocationList(l))
	}
	certificates := contents.Certificates
	for _, c := range contents.Credentials {
		if contents.Certificates == nil {
			certificates = append(certificates, c.Chain()...)
		}
	}
	for _, der := range certificates {
		s, err := certificate(der)
		if err != nil {
			return sections, err
		}
		sections = append(sections, s)
	}
	return sections, nil
}

func revocationList(l *pki.CRL) Section {
	s := Section{Title: "revocation list (public)"}
	s.add("issuer", "%s", l.Issuer)
	s.add("revoked", "%d", l.Len())
	if l.Number != nil {
		s.add("number", "%v", l.Number)
	}
	s.add("issued", "%s", l.ThisUpdate.UTC().Format(time.RFC3339))
	if !l.NextUpdate.IsZero() {
		s.add("next update", "%s", l.NextUpdate.UTC().Format(time.RFC3339))
	}
	return s
}

func handshakeKey(key *cred.Key) Section {
	s := Section{Title: "handshake key (SECRET)"}
	s.addCredential(key.Credential())
	if psk := key.PSK(); psk != nil {
		s.add("shared with", "%v", psk.Peer)
	}
	s.add("presented by", "%v", key.ID().Kind())
	if p, err := edhoc.ProfileOf(key); err != nil {
		s.add("profile", "%v", err)
	} else {
		s.add("profile", "%v (method %d, suite %d): %v", p, p.Method.ID, p.Suite.ID, p.Protection())
	}
	return s
}

func (s *Section) addKey(c *cred.Credential) {
	s.add("algorithm", "%s, %s", c.Algorithm(), map[bool]string{true: "post-quantum", false: "not post-quantum"}[c.PostQuantum()])
	s.add("fingerprint", "%v", c.Fingerprint())
}

func (s *Section) addCredential(c *cred.Credential) {
	s.add("name", "%q", c.Name())
	for _, host := range c.Hosts() {
		s.add("host", "%q", host)
	}
	if c.Purpose() != cred.ClientOrServer {
		s.add("purpose", "%v", c.Purpose())
	}
	if kid := c.Kid(); kid != nil {
		s.add("kid", "%x", kid)
	}
	s.addKey(c)
	s.add("CRED_x", "%s of %d bytes", map[bool]string{true: "a CWT Claims Set", false: "a certificate"}[c.Chain() == nil], len(c.Bytes()))
	if !c.NotAfter().IsZero() {
		s.addExpiry(c.NotAfter())
	}
}

func (s *Section) addExpiry(t time.Time) {
	s.add(map[bool]string{true: "expired", false: "expires"}[wallclock.Now().After(t)], "%s", t.UTC().Format(time.RFC3339))
}

func certificate(der []byte) (Section, error) {
	s := Section{Title: "certificate (public; not validated here)"}
	parsed, err := pki.ParseCertificate(der)
	if err != nil {
		return s, err
	}
	if parsed.IsCA && parsed.KeyUsage&x509.KeyUsageCertSign != 0 {
		s.Title = "CA " + s.Title
	}
	if c, err := pki.Parse(der); err == nil {
		s.addCredential(c)
	} else { // such as that of a CA, whose key may do nothing but certify
		s.add("name", "%q", parsed.Subject.CommonName)
		if key, err := pki.ParsePublicKey(parsed.RawSubjectPublicKeyInfo); err == nil {
			if c, err := cred.NewCCS("", nil, key); err == nil {
				s.addKey(c)
			}
		}
		s.addExpiry(parsed.NotAfter)
		if !parsed.IsCA {
			s.add("cannot be used", "%v", err)
		}
	}
	s.add("issuer", "%q", parsed.Issuer)
	if parsed.IsCA && parsed.KeyUsage == 0 {
		s.add("key usage", "none, so despite CA:TRUE it is only a peer's, unless trusted as %sFILE", keyfile.CAPrefix)
	}
	return s, nil
}
