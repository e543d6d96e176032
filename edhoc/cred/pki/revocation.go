package pki

import (
	"bytes"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"math/big"
	"slices"
	"time"

	"github.com/tarn/tarn/edhoc/cred"
)

// revocations are the keys and certificates that some Anchors refuse.
type revocations struct {
	distrusted map[cred.Fingerprint]bool
	// distrustedCAs need not be anchors. They show what was issued under a distrusted key.
	distrustedCAs []*x509.Certificate
	lists         map[signer]*revoked
}

// A signer is a CA by its name and its key, which outlast the renewal of its certificate.
type signer struct{ subject, key string }

// revoked is what one CA has revoked. The values are the dates of revocation.
type revoked struct {
	*CRL     // the latest
	earlier  []*CRL
	serials  map[string]time.Time // by magnitude, which is all that an Outline keeps
	families map[family]time.Time
}

// indexCRLs keeps what the earlier lists revoked for good. Only a hold can be lifted (RFC 5280,
// Section 5.3.1), so a later list that lacks any other entry has merely forgotten it.
func indexCRLs(latest *CRL, earlier []*CRL) *revoked {
	r := &revoked{latest, earlier, map[string]time.Time{}, map[family]time.Time{}}
	var entries []crlEntry
	for _, l := range earlier {
		entries = append(entries, l.tbs.Revoked...)
	}
	entries = slices.DeleteFunc(entries, func(e crlEntry) bool { return e.hasReason(certificateHold) })
	for _, entry := range append(entries, latest.tbs.Revoked...) {
		if entry.hasReason(superseded) {
			r.serials[string(entry.Serial.Bytes())] = entry.Date
		} else {
			r.families[familyOf(entry.Serial)] = entry.Date
		}
	}
	return r
}

// KeyFingerprint returns the fingerprint of a certificate's key, as a credential has it.
// For a key that only a CA can have, such as RSA, it is the SHA-256 of the SubjectPublicKeyInfo.
func KeyFingerprint(c *x509.Certificate) cred.Fingerprint {
	if key, err := parsePublicKey(c.RawSubjectPublicKeyInfo); err == nil {
		return key.Fingerprint()
	}
	return sha256.Sum256(c.RawSubjectPublicKeyInfo)
}

// Distrusting returns Anchors that refuse each path on which a key, or a whole
// certificate, has one of the fingerprints. The certificates of distrusted CAs let
// [Anchors.Revoked] tell what they issued, even if they are no anchors.
func (a *Anchors) Distrusting(fingerprints []cred.Fingerprint, cas ...*x509.Certificate) *Anchors {
	b := *a
	b.distrustedCAs = slices.Concat(a.distrustedCAs, cas)
	b.distrusted = map[cred.Fingerprint]bool{}
	maps.Copy(b.distrusted, a.distrusted)
	for _, f := range fingerprints {
		b.distrusted[f] = true
	}
	return &b
}

// WithCRL returns Anchors that refuse the certificates on a list, and whatever
// [Authority.Renew] has made of those that were not merely superseded. One of the anchors
// must have signed it. The lists of one CA add up, except that a later one lifts a hold.
// A list stays in force whatever its dates.
func (a *Anchors) WithCRL(l *CRL) (*Anchors, error) {
	err := errors.New("that CA is not trusted; if it is an intermediate, trust its certificate beside the root's")
	for _, ca := range a.bySubject[string(l.tbs.Issuer.FullBytes)] {
		if err = l.checkSignature(ca); err != nil {
			continue
		}
		s := signer{string(ca.RawSubject), string(ca.RawSubjectPublicKeyInfo)}
		var both *revoked
		switch held := a.lists[s]; {
		case held == nil:
			both = indexCRLs(l, nil)
		case l.before(held.CRL):
			both = indexCRLs(held.CRL, append(slices.Clone(held.earlier), l))
		case held.before(l):
			both = indexCRLs(l, append(slices.Clone(held.earlier), held.CRL))
		case bytes.Equal(held.outer.TBS.FullBytes, l.outer.TBS.FullBytes):
			return a, nil
		default:
			return nil, fmt.Errorf("pki: %s has two revocation lists, and neither is the later", l.Issuer)
		}
		b := *a
		b.lists = map[signer]*revoked{}
		maps.Copy(b.lists, a.lists)
		b.lists[s] = both
		return &b, nil
	}
	return nil, fmt.Errorf("pki: the revocation list of %s: %w", l.Issuer, err)
}

// CRLs returns the latest list of each CA, in no order.
func (a *Anchors) CRLs() (lists []*CRL) {
	for _, r := range a.lists {
		lists = append(lists, r.CRL)
	}
	return lists
}

// CheckSuccessor returns an error if next has an older list of some CA than a has,
// so that it would let revoked peers back in.
func (a *Anchors) CheckSuccessor(next *Anchors) error {
	for s, held := range a.lists {
		if l := next.lists[s]; l != nil && l.before(held.CRL) {
			return fmt.Errorf("pki: the revocation list of %s, from %s, is older than the one in force", l.Issuer, l.ThisUpdate.Format(time.RFC3339))
		}
	}
	return nil
}

// Revoked reports whether a chain that is trusted for itself has a certificate that is
// revoked or distrusted, or was issued under such a CA.
func (a *Anchors) Revoked(chain [][]byte) bool {
	if len(a.distrusted)+len(a.lists) == 0 {
		return false
	}
	certs, err := parseChain(chain)
	if err != nil {
		return false // An application may have brought its own parser.
	}
	for _, c := range certs {
		revokedIssuer := func(ca *x509.Certificate) bool {
			return bytes.Equal(c.RawIssuer, ca.RawSubject) && a.checkRevocation(a.lineage(ca)) != nil && signed(ca, c)
		}
		if slices.ContainsFunc(a.bySubject[string(c.RawIssuer)], revokedIssuer) || slices.ContainsFunc(a.distrustedCAs, revokedIssuer) {
			return true
		}
	}
	return a.checkRevocation(certs) != nil
}

func (r revocations) checkRevocation(path []*x509.Certificate) error {
	for _, c := range path {
		if r.distrusts(c) {
			return fmt.Errorf("%s is distrusted", subject(c))
		}
		if date, ok := r.listed(c.RawIssuer, c.SerialNumber); ok {
			return fmt.Errorf("the certificate of %s was revoked at %s", subject(c), date.UTC().Format(time.RFC3339))
		}
	}
	return nil
}

// listed returns the date of a revocation. A list covers all that was issued under its
// CA's name, also with another key of that CA (RFC 5280, Section 5.1.1.3).
func (r revocations) listed(issuer []byte, serial *big.Int) (time.Time, bool) {
	for s, list := range r.lists {
		if s.subject != string(issuer) {
			continue
		}
		if date, ok := list.families[familyOf(serial)]; ok {
			return date, true
		}
		if date, ok := list.serials[string(serial.Bytes())]; ok {
			return date, true
		}
	}
	return time.Time{}, false
}
