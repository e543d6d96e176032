package endpoint

import (
	"crypto/x509"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/edhoc/cred/pki"
)

// An ExpiryKind says what it is that expires. The values suit a metric's label.
type ExpiryKind string

// The things that expire.
const (
	OwnExpiry  ExpiryKind = "own"  // one of our credentials
	CAExpiry   ExpiryKind = "ca"   // a trusted CA, or one in our own chain
	PeerExpiry ExpiryKind = "peer" // a peer's credential
	CRLExpiry  ExpiryKind = "crl"  // a revocation list, by its next update
)

// An Expiry is the validity period of something that an endpoint depends on.
type Expiry struct {
	Kind ExpiryKind
	// Name is quoted, and so safe to show.
	Name       string
	Start, End time.Time
}

// Near reports whether the period is over or in its last twelfth, which of a year is 30 days.
func (e Expiry) Near(now time.Time) bool {
	span := 365 * 24 * time.Hour
	if !e.Start.IsZero() {
		span = e.End.Sub(e.Start)
	}
	return e.End.Sub(now) < span/12
}

// warning says what ends, and when.
func (e Expiry) warning(now time.Time) string {
	end, over := e.End.UTC().Format(time.RFC3339), now.After(e.End)
	what := map[ExpiryKind]string{OwnExpiry: "our credential", CAExpiry: "the certificate of the CA", PeerExpiry: "the credential of"}[e.Kind]
	switch {
	case e.Kind == CRLExpiry && over:
		return fmt.Sprintf("the revocation list of %s was to be replaced by %s; it stays in force, but may lack later revocations", e.Name, end)
	case e.Kind == CRLExpiry:
		return fmt.Sprintf("the revocation list of %s is to be replaced by %s", e.Name, end)
	case over:
		return fmt.Sprintf("%s %s expired at %s", what, e.Name, end)
	}
	return fmt.Sprintf("%s %s expires at %s", what, e.Name, end)
}

// Expiries returns the periods of our own credentials, the CAs, the revocation lists and the
// peers, the first to end first. The peers are those that are trusted one by one and those
// that are given, whose credentials count in the place of any trusted ones of their keys.
func (id Identity) Expiries(peers ...*cred.Credential) []Expiry {
	if id.EDHOC == nil {
		return nil
	}
	own, cas := latest{}, latest{}
	for _, key := range id.EDHOC.Keys() {
		own.addCredential(OwnExpiry, key.Credential())
		for i, der := range key.Credential().Chain() {
			if c, err := pki.ParseCertificate(der); err == nil && i > 0 {
				cas.addCA(c)
			}
		}
	}
	var all []Expiry
	for _, c := range id.Anchors().Certificates() {
		if !id.Trust.Distrusts(pki.KeyFingerprint(c)) {
			cas.addCA(c)
		}
	}
	for _, l := range id.Anchors().CRLs() {
		if !l.NextUpdate.IsZero() {
			all = append(all, Expiry{CRLExpiry, l.Issuer, l.ThisUpdate, l.NextUpdate})
		}
	}
	listed, seen := latest{}, latest{}
	for _, c := range id.Trust.Credentials() {
		listed.addCredential(PeerExpiry, c)
	}
	for _, c := range peers {
		seen.addCredential(PeerExpiry, c)
	}
	maps.Copy(listed, seen)
	for _, group := range []latest{own, cas, listed} {
		all = slices.AppendSeq(all, maps.Values(group))
	}
	slices.SortFunc(all, func(a, b Expiry) int { return a.End.Compare(b.End) })
	return all
}

// latest has, for each key, the period that ends last.
type latest map[cred.Fingerprint]Expiry

func (l latest) add(key cred.Fingerprint, e Expiry) {
	if e.End.After(l[key].End) {
		l[key] = e
	}
}

func (l latest) addCredential(kind ExpiryKind, c *cred.Credential) {
	if !c.NotAfter().IsZero() {
		l.add(c.Fingerprint(), Expiry{kind, c.String(), c.NotBefore(), c.NotAfter()})
	}
}

func (l latest) addCA(c *x509.Certificate) {
	l.add(pki.KeyFingerprint(c), Expiry{CAExpiry, fmt.Sprintf("%.100q", c.Subject), c.NotBefore, c.NotAfter})
}

// ExpiryWarnings describes those of the expiries that are near. Peers share one warning.
func ExpiryWarnings(expiries []Expiry, now time.Time) (warnings []string) {
	var peers []Expiry
	for _, e := range expiries {
		switch {
		case !e.Near(now):
		case e.Kind == PeerExpiry:
			peers = append(peers, e)
		case e.Kind != OwnExpiry || !now.After(e.End): // Identity.Warnings has that.
			warnings = append(warnings, e.warning(now))
		}
	}
	if len(peers) == 1 {
		warnings = append(warnings, peers[0].warning(now))
	} else if len(peers) > 1 {
		warnings = append(warnings, fmt.Sprintf("the credentials of %d peers are near their end or past it; %s", len(peers), peers[0].warning(now)))
	}
	return warnings
}
