package pki

import (
	"bytes"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"
	"slices"
	"time"
)

// backdating is how far a renewed certificate starts in the past, for the devices whose
// clocks run behind or show local time. That is a day, unless the old certificate is so
// young or so short-lived that the new one would gain little.
func backdating(old *x509.Certificate, now time.Time) time.Duration {
	age := now.Sub(old.NotBefore)
	return min(max(age/32, time.Hour), 24*time.Hour, lifetime(old)/4)
}

// Renew returns a chain like the given one, whose first certificate this CA must have
// issued. The new one has the same key, subject and extensions, and a CA's gains the key
// usage cRLSign. It is valid for validFor from now or, if that is zero, for as long as the
// old one was. A root renews its own certificate.
func (a *Authority) Renew(chain [][]byte, now time.Time, validFor time.Duration) ([][]byte, error) {
	der, err := a.renew(chain, now, validFor)
	if err != nil {
		return nil, fmt.Errorf("pki: %w", err)
	}
	renewed := append([][]byte{der}, a.intermediates()...)
	if len(chain) > len(renewed) { // The CA was given fewer of those above it than the holder has.
		renewed = append(renewed, chain[len(renewed):]...)
	}
	return renewed, nil
}

func (a *Authority) renew(chain [][]byte, now time.Time, validFor time.Duration) ([]byte, error) {
	old, err := a.issued(chain)
	if err != nil {
		return nil, err
	}
	own := a.chain[0]
	renewsItself := sameHolder(old, own)
	if !renewsItself && now.After(own.NotAfter) {
		return nil, fmt.Errorf("the CA's own certificate expired at %s, and must be renewed first", own.NotAfter.Format(time.RFC3339))
	}
	tbs := tbsCertificate{
		Version: 2, Serial: renewedSerial(old.SerialNumber), Extensions: renewedExtensions(old),
		Issuer: asn1.RawValue{FullBytes: old.RawIssuer}, Subject: asn1.RawValue{FullBytes: old.RawSubject},
	}
	if err := unmarshal(old.RawSubjectPublicKeyInfo, &tbs.Key); err != nil {
		return nil, err
	}
	tbs.Validity.NotBefore = now.Add(-backdating(old, now)).UTC()
	tbs.Validity.NotAfter = tbs.Validity.NotBefore.Add(lifetime(old))
	if validFor > 0 {
		tbs.Validity.NotAfter = now.Add(validFor).UTC()
	}
	der, err := signCertificate(tbs, a.key)
	if err != nil || renewsItself {
		return der, err
	}
	return der, a.checkIssued(der)
}

// issued returns the first certificate of a chain, if the CA has signed it.
func (a *Authority) issued(chain [][]byte) (*x509.Certificate, error) {
	certs, err := parseChain(chain)
	if err != nil {
		return nil, err
	}
	if _, err := checkSignature(certs[0], a.chain[0]); err != nil {
		return nil, fmt.Errorf("the certificate of %s was not issued by %s: %w", subject(certs[0]), subject(a.chain[0]), err)
	}
	return certs[0], nil
}

func renewedExtensions(old *x509.Certificate) []pkix.Extension {
	list := slices.Clone(old.Extensions)
	for i, e := range list {
		if e.Id.Equal(extensionID(oidKeyUsage)) && old.KeyUsage&x509.KeyUsageCertSign != 0 {
			list[i] = keyUsage(old.KeyUsage | x509.KeyUsageCRLSign)
		}
	}
	return list
}

func lifetime(c *x509.Certificate) time.Duration { return c.NotAfter.Sub(c.NotBefore) }

// sameHolder reports whether two certificates give one name to one key.
func sameHolder(c, d *x509.Certificate) bool {
	return bytes.Equal(c.RawSubject, d.RawSubject) && bytes.Equal(c.RawSubjectPublicKeyInfo, d.RawSubjectPublicKeyInfo)
}

// Renews reports whether next claims to take the place of old: it has the same subject,
// key and issuer, is valid now, and ends later. No signature is checked.
func Renews(next, old *x509.Certificate, now time.Time) bool {
	return outlasts(next, old) && checkPeriod(next, now) == nil
}

func outlasts(next, old *x509.Certificate) bool {
	return sameHolder(next, old) && bytes.Equal(next.RawIssuer, old.RawIssuer) && next.NotAfter.After(old.NotAfter)
}

// ErrNotRenewed reports that nothing was offered which ends later than what is held.
var ErrNotRenewed = errors.New("pki: there is no newer certificate")

// Refresh returns chain with each certificate that one of the offered [Renews] replaced by it.
//
// The offer need not be trusted. A renewal is taken only if the key that signed the old
// certificate has signed it, so a certificate with that key must be in the chain or the offer.
func Refresh(chain, offered [][]byte, now time.Time) ([][]byte, error) {
	certs, err := parseChain(slices.Concat(chain, offered))
	if err != nil {
		return nil, fmt.Errorf("pki: %w", err)
	}
	var refreshed [][]byte
	nothingNewer := ErrNotRenewed
	for _, held := range certs[:len(chain)] {
		best := held
		for _, next := range certs[len(chain):] {
			if !outlasts(next, best) {
				continue
			}
			if err := checkPeriod(next, now); err != nil {
				nothingNewer = fmt.Errorf("pki: a newer certificate is offered, but %w", err)
				continue
			}
			if !slices.ContainsFunc(certs, func(ca *x509.Certificate) bool { return signed(ca, held) && signed(ca, next) }) {
				return nil, fmt.Errorf("pki: the new certificate of %s is not signed by the CA of the old one", subject(held))
			}
			best = next
		}
		refreshed = append(refreshed, best.Raw)
	}
	if slices.EqualFunc(chain, refreshed, bytes.Equal) {
		return nil, nothingNewer
	}
	return refreshed, nil
}

func signed(issuer, c *x509.Certificate) bool {
	_, err := checkSignature(c, issuer)
	return err == nil
}
