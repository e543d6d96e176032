package pki

import (
	"bytes"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"time"
)

// CRLPEMType is the type of a CRL's PEM block (RFC 7468, Section 6).
const CRLPEMType = "X509 CRL"

// The last arcs of a CRL's extensions under 2.5.29 (RFC 5280, Sections 5.2 and 5.3).
const (
	oidCRLNumber  = 20
	oidReasonCode = 21
)

// A CRL is a complete certificate revocation list (RFC 5280, Section 5). Its signature
// is checked when it joins some [Anchors].
type CRL struct {
	// Raw is the list in DER.
	Raw []byte
	// Issuer is the name of its CA, quoted and so safe to show.
	Issuer string
	// Number is nil if the list has none, as one of version 1.
	Number *big.Int
	// NextUpdate is zero if the list promises none.
	ThisUpdate, NextUpdate time.Time

	outer signedData
	tbs   tbsCertList
}

// tbsCertList is that of RFC 5280, Section 5.1. It is read here because crypto/x509
// refuses version 1, which "openssl ca -gencrl" writes unless it is given a number.
type tbsCertList struct {
	Version    int `asn1:"optional"`
	Signature  pkix.AlgorithmIdentifier
	Issuer     asn1.RawValue
	ThisUpdate time.Time
	NextUpdate time.Time        `asn1:"optional"`
	Revoked    []crlEntry       `asn1:"optional,omitempty"`
	Extensions []pkix.Extension `asn1:"optional,omitempty,explicit,tag:0"`
}

type crlEntry struct {
	Serial     *big.Int
	Date       time.Time
	Extensions []pkix.Extension `asn1:"optional,omitempty"`
}

// IsCRL tells a CRL in DER from a certificate, which has no time among its first fields.
func IsCRL(der []byte) bool {
	var outer signedData
	var fields []asn1.RawValue
	if unmarshal(der, &outer) != nil || unmarshal(outer.TBS.FullBytes, &fields) != nil {
		return false
	}
	return slices.ContainsFunc(fields, func(f asn1.RawValue) bool {
		return f.Class == asn1.ClassUniversal && (f.Tag == asn1.TagUTCTime || f.Tag == asn1.TagGeneralizedTime)
	})
}

// ParseCRL reads a CRL in DER. It refuses one with a critical extension, such as a delta,
// indirect or partitioned list has (RFC 5280, Sections 5.2 and 5.3).
func ParseCRL(der []byte) (*CRL, error) {
	l := &CRL{Raw: der}
	if err := l.parse(der); err != nil {
		return nil, fmt.Errorf("pki: revocation list: %w", err)
	}
	return l, nil
}

func (l *CRL) parse(der []byte) error {
	if err := unmarshal(der, &l.outer); err != nil {
		return err
	}
	if err := unmarshal(l.outer.TBS.FullBytes, &l.tbs); err != nil {
		return err
	}
	var issuer pkix.RDNSequence
	if err := unmarshal(l.tbs.Issuer.FullBytes, &issuer); err != nil {
		return err
	}
	inner, outer := l.tbs.Signature, l.outer.Algorithm
	switch {
	case l.tbs.Version != 0 && l.tbs.Version != 1:
		return errors.New("its version is neither 1 nor 2")
	case !inner.Algorithm.Equal(outer.Algorithm) || !bytes.Equal(inner.Parameters.FullBytes, outer.Parameters.FullBytes):
		return errors.New("it names two signature algorithms")
	}
	l.Issuer, l.ThisUpdate, l.NextUpdate = fmt.Sprintf("%.100q", issuer), l.tbs.ThisUpdate, l.tbs.NextUpdate

	extensions := slices.Clone(l.tbs.Extensions)
	for _, entry := range l.tbs.Revoked {
		extensions = append(extensions, entry.Extensions...)
	}
	for _, e := range extensions {
		if e.Critical {
			return fmt.Errorf("it has the critical extension %v; only complete lists are supported, not delta, indirect or partitioned ones", e.Id)
		}
	}
	for _, e := range l.tbs.Extensions {
		if e.Id.Equal(extensionID(oidCRLNumber)) {
			return unmarshal(e.Value, &l.Number)
		}
	}
	return nil
}

// Len returns the number of certificates on the list.
func (l *CRL) Len() int { return len(l.tbs.Revoked) }

// before reports whether l was issued before another list of its CA.
func (l *CRL) before(other *CRL) bool {
	if l.Number != nil && other.Number != nil {
		return l.Number.Cmp(other.Number) < 0
	}
	return l.ThisUpdate.Before(other.ThisUpdate)
}

// The reasons for a revocation that limit its effect (RFC 5280, Section 5.3.1).
const (
	superseded      asn1.Enumerated = 4 // Another certificate has taken its place.
	certificateHold asn1.Enumerated = 6 // A later list may leave it out again.
)

func (e crlEntry) hasReason(want asn1.Enumerated) bool {
	return slices.ContainsFunc(e.Extensions, func(x pkix.Extension) bool {
		var reason asn1.Enumerated
		return x.Id.Equal(extensionID(oidReasonCode)) && unmarshal(x.Value, &reason) == nil && reason == want
	})
}

// ErrNoCRLSign reports a CA whose key usage does not let it sign CRLs (RFC 5280, Section 6.3.3).
var ErrNoCRLSign = errors.New("its certificate lacks the key usage cRLSign")

func (l *CRL) checkSignature(ca *x509.Certificate) error {
	if !bytes.Equal(l.tbs.Issuer.FullBytes, ca.RawSubject) {
		return errors.New("it names another issuer")
	}
	if _, err := l.outer.verify(ca); err != nil {
		return err
	}
	if !allows(ca, x509.KeyUsageCRLSign) {
		return ErrNoCRLSign
	}
	return nil
}

// Revoke returns a CRL in DER that has the entries of previous, which may be nil, and the
// first certificate of each chain. All of them must be this CA's. The list is due to be
// replaced at nextUpdate.
//
// No entry is ever dropped, since it also stands for the renewals of its certificate.
func (a *Authority) Revoke(previous *CRL, chains [][][]byte, now, nextUpdate time.Time) ([]byte, error) {
	der, err := a.revoke(previous, chains, now.UTC(), nextUpdate.UTC())
	if err != nil {
		return nil, fmt.Errorf("pki: %w", err)
	}
	return der, nil
}

func (a *Authority) revoke(previous *CRL, chains [][][]byte, now, nextUpdate time.Time) ([]byte, error) {
	own := a.chain[0]
	if !allows(own, x509.KeyUsageCRLSign) {
		return nil, fmt.Errorf("%s cannot sign a revocation list: %w", subject(own), ErrNoCRLSign)
	}
	algorithm, err := signatureAlgorithm(a.key)
	if err != nil {
		return nil, err
	}
	tbs := tbsCertList{Version: 1, Signature: algorithm, Issuer: asn1.RawValue{FullBytes: own.RawSubject}, ThisUpdate: now, NextUpdate: nextUpdate}
	// Counting from the time keeps the number rising even if the previous list is lost.
	number := big.NewInt(now.Unix())
	if previous != nil {
		if err := previous.checkSignature(own); err != nil {
			return nil, fmt.Errorf("the present list is not that of %s: %w", subject(own), err)
		}
		tbs.Revoked = slices.Clone(previous.tbs.Revoked)
		if previous.Number != nil && previous.Number.Cmp(number) >= 0 {
			number.Add(previous.Number, big.NewInt(1))
		}
	}
	listed := map[string]int{}
	for i, entry := range tbs.Revoked {
		listed[entry.Serial.String()] = i
	}
	for _, chain := range chains {
		c, err := a.issued(chain)
		if err != nil {
			return nil, err
		}
		if sameHolder(c, own) {
			return nil, fmt.Errorf("%s cannot revoke itself", subject(own))
		}
		i, ok := listed[c.SerialNumber.String()]
		if !ok {
			listed[c.SerialNumber.String()] = len(tbs.Revoked)
			tbs.Revoked = append(tbs.Revoked, crlEntry{Serial: c.SerialNumber, Date: now})
		} else if tbs.Revoked[i].hasReason(superseded) || tbs.Revoked[i].hasReason(certificateHold) {
			tbs.Revoked[i].Extensions = nil // Now it goes for good, and its renewals too.
		}
	}
	if own.SubjectKeyId != nil {
		tbs.Extensions = append(tbs.Extensions, authorityKeyID(own))
	}
	tbs.Extensions = append(tbs.Extensions, extension(oidCRLNumber, false, number))
	return signData(tbs, algorithm, a.key)
}
