package pki

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/crypto/wallclock"
)

// Anchors is a set of trusted CA certificates. It implements cred.Anchors, never
// changes, and is safe for concurrent use. The zero value trusts nobody.
type Anchors struct {
	bySubject    map[string][]*x509.Certificate
	fingerprints map[cred.Fingerprint]*x509.Certificate
	// issuers has the anchor that issued an anchor, as when a whole chain is trusted.
	issuers map[*x509.Certificate]*x509.Certificate
	revocations
}

// NewAnchors reads CA certificates in DER. The caller vouches that they are CAs, so
// unlike intermediates they need neither a key usage nor a valid signature. One that
// another of them issued stays within that one's name constraints and extended key usage,
// and adds no CA past its path length. It keeps its own validity period.
func NewAnchors(roots ...[]byte) (*Anchors, error) {
	certs, err := parseChain(roots)
	if err != nil {
		return nil, fmt.Errorf("pki: %w", err)
	}
	a := &Anchors{
		bySubject: map[string][]*x509.Certificate{}, fingerprints: map[cred.Fingerprint]*x509.Certificate{},
		issuers: map[*x509.Certificate]*x509.Certificate{},
	}
	for _, c := range certs {
		if err := checkIssuer(c, 0); err != nil {
			return nil, fmt.Errorf("pki: %w", err)
		}
		a.bySubject[string(c.RawSubject)] = append(a.bySubject[string(c.RawSubject)], c)
		a.fingerprints[sha256.Sum256(c.Raw)] = c
	}
	for _, c := range certs {
		a.issuers[c] = a.findIssuer(c)
	}
	return a, nil
}

// findIssuer returns nil for a root, and for a certificate that no anchor signed.
func (a *Anchors) findIssuer(c *x509.Certificate) *x509.Certificate {
	for _, issuer := range a.bySubject[string(c.RawIssuer)] {
		if selfIssued(c) && bytes.Equal(issuer.RawSubjectPublicKeyInfo, c.RawSubjectPublicKeyInfo) {
			continue // c itself, or a renewal of it
		}
		if signed(issuer, c) {
			return issuer
		}
	}
	return nil
}

// lineage returns an anchor, then the anchor that issued it, and so on.
func (a *Anchors) lineage(anchor *x509.Certificate) (line []*x509.Certificate) {
	for c := anchor; c != nil && !slices.Contains(line, c); c = a.issuers[c] {
		line = append(line, c)
	}
	return line
}

// Certificates returns the anchors, in no order. The caller must not change them.
func (a *Anchors) Certificates() []*x509.Certificate {
	return slices.Collect(maps.Values(a.fingerprints))
}

// Contains reports whether the SHA-256 hash of a certificate is that of an anchor.
func (a *Anchors) Contains(anchor cred.Fingerprint) bool { return a.fingerprints[anchor] != nil }

// Constrained reports whether a DER certificate is an anchor under limits that Parse
// does not apply: name constraints, or the extended key usage of an anchor above it.
func (a *Anchors) Constrained(der []byte) bool {
	for i, c := range a.lineage(a.fingerprints[sha256.Sum256(der)]) {
		if hasExtension(c, oidNameConstraints) || i > 0 && hasExtension(c, oidExtKeyUsage) {
			return true
		}
	}
	return false
}

// Verify validates a chain, which is in order with the leaf first (RFC 9360,
// Section 2): signatures, validity periods, CA flags, key usage, path length, name
// constraints and revocations, those of the anchor included. Its errors wrap
// cred.ErrUntrusted. The caller checks the name and the purpose.
func (a *Anchors) Verify(chain [][]byte, now time.Time) (*cred.Credential, error) {
	c, err := a.verify(chain, now)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", cred.ErrUntrusted, err)
	}
	return c, nil
}

func (a *Anchors) verify(chain [][]byte, now time.Time) (*cred.Credential, error) {
	certs, err := parseChain(chain)
	if err != nil {
		return nil, err
	}
	err = fmt.Errorf("the certificate of %s does not lead to a trusted CA", subject(certs[0]))
	for i, c := range certs {
		for _, anchor := range a.bySubject[string(c.RawIssuer)] {
			var leaf *cred.Credential
			if leaf, err = a.accept(certs[:i+1], anchor, now, checkSignature); err == nil {
				return leaf, nil
			}
		}
	}
	return nil, err
}

// Reverify is Verify for a chain that once led to an anchor, perhaps of other Anchors.
// It does not check the signatures again, so the result's PostQuantum says nothing of them.
func (a *Anchors) Reverify(chain [][]byte, anchor cred.Fingerprint, now time.Time) (*cred.Credential, error) {
	if !a.Contains(anchor) {
		return nil, fmt.Errorf("%w: its CA is no longer trusted", cred.ErrUntrusted)
	}
	certs, err := parseChain(chain)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", cred.ErrUntrusted, err)
	}
	checkedBefore := func(_, _ *x509.Certificate) (bool, error) { return true, nil }
	c, err := a.accept(certs, a.fingerprints[anchor], now, checkedBefore)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", cred.ErrUntrusted, err)
	}
	return c, nil
}

// A signatureCheck is checkSignature, or what stands in for it.
type signatureCheck func(c, issuer *x509.Certificate) (postQuantum bool, err error)

// accept returns the leaf of a chain whose last certificate names anchor as its issuer.
func (a *Anchors) accept(chain []*x509.Certificate, anchor *x509.Certificate, now time.Time, check signatureCheck) (*cred.Credential, error) {
	leaf, err := validate(slices.Concat(chain, []*x509.Certificate{anchor}), now, check)
	if err != nil {
		return nil, err
	}
	// Only after the signatures, so that a stranger cannot have names compared at length.
	line := a.lineage(anchor)
	path := slices.Concat(chain, line)
	if err := cmp.Or(checkDepth(chain[1:], line), restrict(&leaf, path), a.checkRevocation(path)); err != nil {
		return nil, err
	}
	return cred.FromCertificate(leaf)
}

// validate works down from the anchor at the end of path, so that a stranger's
// key is used only once a trusted one has vouched for it.
func validate(path []*x509.Certificate, now time.Time, check signatureCheck) (cred.Certificate, error) {
	last := len(path) - 1
	leaf, err := describe(path[:last])
	if err != nil {
		return leaf, err
	}
	leaf.Anchor = sha256.Sum256(path[last].Raw)
	for i, c := range slices.Backward(path) {
		if err := checkPeriod(c, now); err != nil {
			return leaf, err
		}
		if c.NotBefore.After(leaf.NotBefore) {
			leaf.NotBefore = c.NotBefore
		}
		if c.NotAfter.Before(leaf.NotAfter) {
			leaf.NotAfter = c.NotAfter
		}
		if i == 0 {
			break
		}
		if err := checkIssuer(c, countCAs(path[1:i])); err != nil {
			return leaf, err
		}
		postQuantum, err := check(path[i-1], c)
		if err != nil {
			return leaf, fmt.Errorf("the certificate of %s was not issued by %s: %w", subject(path[i-1]), subject(c), err)
		}
		leaf.ClassicalChain = leaf.ClassicalChain || !postQuantum
	}
	return leaf, checkIntermediates(path[1:last])
}

func checkPeriod(c *x509.Certificate, now time.Time) error {
	if !now.Before(c.NotBefore) && !now.After(c.NotAfter) {
		return nil
	}
	err := fmt.Errorf("the certificate of %s is expired or not yet valid: it holds from %s to %s, and our clock says %s",
		subject(c), c.NotBefore.Format(time.RFC3339), c.NotAfter.Format(time.RFC3339), now.UTC().Format(time.RFC3339))
	if now.Before(c.NotBefore) && wallclock.Unset(now) {
		return fmt.Errorf("%w: %w", cred.ErrClockUnset, err)
	}
	return err
}

// checkDepth holds the intermediates that a peer sent to the path lengths of the anchors
// above their own. An anchor needs no leave of theirs to issue to peers directly.
func checkDepth(intermediates, lineage []*x509.Certificate) error {
	sent := countCAs(intermediates)
	if sent == 0 {
		return nil
	}
	for i, c := range lineage {
		if err := checkIssuer(c, sent+countCAs(lineage[:i])); err != nil {
			return err
		}
	}
	return nil
}

// restrict leaves the first certificate of a path the name and the purpose that its CAs allow.
func restrict(leaf *cred.Certificate, path []*x509.Certificate) error {
	useCommonName, err := checkNameConstraints(path, true)
	if err != nil {
		return err
	}
	leaf.Names = namesOf(path[0], useCommonName)
	// RFC 5280 gives a CA's extended key usage no meaning. As in OpenSSL and
	// crypto/x509, it limits all the certificates below.
	leaf.Purpose, err = purposeOf(path...)
	if err != nil {
		return fmt.Errorf("the certificate of %s, together with its CAs: %w", subject(path[0]), err)
	}
	return nil
}

// countCAs counts intermediates as a path length does (RFC 5280, Section 4.2.1.9).
func countCAs(intermediates []*x509.Certificate) (n int) {
	for _, c := range intermediates {
		if !selfIssued(c) {
			n++
		}
	}
	return n
}

// checkIntermediates demands the key usage of RFC 5280, Section 4.2.1.3. Without it
// CA:TRUE shows no intent, since "openssl req -x509 -CA" gives that to devices too.
func checkIntermediates(certs []*x509.Certificate) error {
	for _, c := range certs {
		if !hasExtension(c, oidKeyUsage) {
			return fmt.Errorf("the certificate of %s has no key usage, so it counts only as a peer; "+
				"if it is your CA, and may vouch for any name, have it issued with keyCertSign or trust it as ca:FILE", subject(c))
		}
	}
	return nil
}

// checkIssuer checks that c may stand above so many intermediate CAs.
func checkIssuer(c *x509.Certificate, intermediates int) error {
	_, purposeErr := purposeOf(c)
	_, constraintsErr := constraintsOf(c)
	err := cmp.Or(checkExtensions(c), purposeErr, constraintsErr)
	switch {
	case !c.IsCA:
		err = errors.New("it is not a CA")
	case !allows(c, x509.KeyUsageCertSign):
		err = errors.New("its key usage does not allow it to sign certificates")
	case c.MaxPathLen >= 0 && intermediates > c.MaxPathLen:
		err = fmt.Errorf("its path length allows %d CAs below it, not %d", c.MaxPathLen, intermediates)
	}
	if err != nil {
		return fmt.Errorf("the certificate of %s cannot issue this: %w", subject(c), err)
	}
	return nil
}

func checkSignature(c, issuer *x509.Certificate) (postQuantum bool, err error) {
	if !bytes.Equal(c.RawIssuer, issuer.RawSubject) {
		return false, errors.New("it names another issuer")
	}
	var outer signedData
	if err := unmarshal(c.Raw, &outer); err != nil {
		return false, err
	}
	return outer.verify(issuer)
}
