package pki

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"fmt"
	"math/big"
	"math/bits"
	"time"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/crypto/redact"
	"github.com/tarn/tarn/sig"
)

// A Subject is what a certificate is to say. Its key usage follows from the uses that Key has.
type Subject struct {
	Name                string
	Key                 cred.PublicKey
	NotBefore, NotAfter time.Time
	// CA lets the subject, which needs a signing key, issue certificates itself.
	CA bool
}

// An Authority is a small CA. It keeps no records.
type Authority struct {
	key   sig.PrivateKey
	chain []*x509.Certificate
}

// NewRoot makes a CA that signs its own certificate.
func NewRoot(name string, key sig.PrivateKey, notBefore, notAfter time.Time) (*Authority, error) {
	der, err := sign(Subject{name, cred.PublicKey{Signing: key.Public()}, notBefore, notAfter, true}, nil, key)
	if err != nil {
		return nil, fmt.Errorf("pki: %w", err)
	}
	return NewAuthority(key, der)
}

// NewAuthority joins a CA's key to its certificate, which any intermediates follow.
func NewAuthority(key sig.PrivateKey, chain ...[]byte) (*Authority, error) {
	certs, err := parseChain(chain)
	if err == nil {
		err = checkIssuer(certs[0], 0)
	}
	if err != nil {
		return nil, fmt.Errorf("pki: %w", err)
	}
	public, err := parsePublicKey(certs[0].RawSubjectPublicKeyInfo)
	if err != nil || public.Fingerprint() != (cred.PublicKey{Signing: key.Public()}).Fingerprint() {
		return nil, fmt.Errorf("pki: the private key is not that of %s", subject(certs[0]))
	}
	return &Authority{key, certs}, nil
}

// Format names the CA under every verb, which keeps its key out of logs.
func (a Authority) Format(f fmt.State, _ rune) { redact.As(f, "CA "+subject(a.chain[0])) }

// Certificate returns the CA's own certificate in DER, which peers take as an anchor.
func (a *Authority) Certificate() []byte { return bytes.Clone(a.chain[0].Raw) }

// Chain returns the CA's own certificate and those that it was given after it. The caller
// must not change them.
func (a *Authority) Chain() []*x509.Certificate { return a.chain }

// Issue returns a new certificate, followed by the intermediates that lead from it to the root.
func (a *Authority) Issue(s Subject) ([][]byte, error) {
	if own := a.chain[0]; s.NotBefore.After(own.NotAfter) {
		return nil, fmt.Errorf("pki: the CA's own certificate expires at %s, before this one would start", own.NotAfter.Format(time.RFC3339))
	}
	der, err := sign(s, a.chain[0], a.key)
	if err == nil {
		err = a.checkIssued(der)
	}
	if err != nil {
		return nil, fmt.Errorf("pki: %w", err)
	}
	return append([][]byte{der}, a.intermediates()...), nil
}

// intermediates returns what follows a certificate of the CA's in its chain.
func (a *Authority) intermediates() (chain [][]byte) {
	for _, c := range a.chain {
		// Peers have the root, but not a certificate by which it changed its key.
		if !signed(c, c) {
			chain = append(chain, bytes.Clone(c.Raw))
		}
	}
	return chain
}

// checkIssued refuses a new certificate that the limits of the CAs above it would
// make useless to its holder.
func (a *Authority) checkIssued(der []byte) error {
	issued, err := ParseCertificate(der)
	if err != nil {
		return err
	}
	path := append([]*x509.Certificate{issued}, a.chain...)
	firstCA := 1
	if issued.IsCA {
		firstCA = 0
	}
	for i := 1; i < len(path); i++ {
		if err := checkIssuer(path[i], countCAs(path[firstCA:i])); err != nil {
			return err
		}
	}
	_, err = checkNameConstraints(path, !issued.IsCA)
	return err
}

// MarshalPEM returns the CA's private key as PKCS#8, then its certificates, in
// PEM that OpenSSL reads too. It fails for a key that cannot be exported.
func (a *Authority) MarshalPEM() ([]byte, error) {
	exportable, ok := a.key.(sig.ExportableKey)
	if !ok {
		return nil, errors.New("pki: the CA's private key cannot be exported")
	}
	alg, err := algorithmOf(cred.PublicKey{Signing: a.key.Public()})
	if err != nil {
		return nil, fmt.Errorf("pki: %w", err)
	}
	der, err := alg.marshalPrivateKey(exportable.Secret())
	if err != nil {
		return nil, fmt.Errorf("pki: %w", err)
	}
	text := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})
	for _, c := range a.chain {
		text = append(text, EncodePEM(c.Raw)...)
	}
	return text, nil
}

// EncodePEM returns DER certificates as PEM.
func EncodePEM(chain ...[]byte) (text []byte) {
	for _, der := range chain {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})...)
	}
	return text
}

type tbsCertificate struct {
	Version    int `asn1:"explicit,tag:0"`
	Serial     *big.Int
	Signature  pkix.AlgorithmIdentifier
	Issuer     asn1.RawValue
	Validity   struct{ NotBefore, NotAfter time.Time }
	Subject    asn1.RawValue
	Key        subjectPublicKeyInfo
	Extensions []pkix.Extension `asn1:"optional,omitempty,explicit,tag:3"`
}

// sign makes a certificate, which is self-signed if issuer is nil.
func sign(s Subject, issuer *x509.Certificate, key sig.PrivateKey) ([]byte, error) {
	tbs, err := newTBS(s, issuer)
	if err != nil {
		return nil, err
	}
	return signCertificate(tbs, key)
}

func newTBS(s Subject, issuer *x509.Certificate) (tbs tbsCertificate, err error) {
	switch {
	case s.Name == "" || !s.NotAfter.After(s.NotBefore):
		return tbs, errors.New("a certificate needs a name, and a validity period that ends after it starts")
	case s.CA && s.Key.Signing == nil:
		return tbs, errors.New("a CA needs a signing key")
	}
	alg, err := algorithmOf(s.Key)
	if err != nil {
		return tbs, err
	}
	tbs = tbsCertificate{Version: 2, Key: subjectPublicKeyInfo{alg.identifier(), bitString(s.Key.Bytes())}}
	tbs.Validity.NotBefore, tbs.Validity.NotAfter = s.NotBefore.UTC(), s.NotAfter.UTC()
	tbs.Serial, err = rand.Int(rand.Reader, new(big.Int).Lsh(big.NewInt(1), 127))
	if err != nil {
		return tbs, err
	}
	tbs.Subject.FullBytes, err = asn1.Marshal(pkix.Name{CommonName: s.Name}.ToRDNSequence())
	if err != nil {
		return tbs, err
	}
	tbs.Issuer = tbs.Subject
	if issuer != nil {
		tbs.Issuer.FullBytes = issuer.RawSubject
	}
	tbs.Extensions = extensions(s, issuer)
	return tbs, nil
}

// extensions are the few that RFC 5280 demands, since every byte may cross a slow link.
func extensions(s Subject, issuer *x509.Certificate) []pkix.Extension {
	var usage x509.KeyUsage
	if s.Key.Signing != nil {
		usage = x509.KeyUsageDigitalSignature
	}
	switch {
	case s.CA:
		usage = x509.KeyUsageCertSign | x509.KeyUsageCRLSign
	case s.Key.KEM == nil:
	case s.Key.KEM.Scheme().Info().DiffieHellman:
		usage |= x509.KeyUsageKeyAgreement
	default:
		usage |= x509.KeyUsageKeyEncipherment
	}
	list := []pkix.Extension{keyUsage(usage)}
	if s.CA {
		id := sha256.Sum256(s.Key.Bytes()) // RFC 7093, Section 2
		list = append(list, extension(oidBasicConstraints, true, []bool{true}), extension(oidSubjectKeyID, false, id[:20]))
	}
	if issuer != nil && issuer.SubjectKeyId != nil {
		list = append(list, authorityKeyID(issuer))
	}
	return list
}

// keyUsage numbers the bits from the left, and ends at the last that is set (RFC 5280, Section 4.2.1.3).
func keyUsage(usage x509.KeyUsage) pkix.Extension {
	n := bits.Len(uint(usage))
	b := []byte{bits.Reverse8(byte(usage)), bits.Reverse8(byte(usage >> 8))}
	return extension(oidKeyUsage, true, asn1.BitString{Bytes: b[:(n+7)/8], BitLength: n})
}

func authorityKeyID(issuer *x509.Certificate) pkix.Extension {
	keyID := asn1.RawValue{Class: asn1.ClassContextSpecific, Bytes: issuer.SubjectKeyId}
	return extension(oidAuthorityKeyID, false, []asn1.RawValue{keyID})
}

func extension[T asn1.BitString | []bool | []byte | []asn1.RawValue | *big.Int](arc int, critical bool, value T) pkix.Extension {
	der, _ := asn1.Marshal(value) // every value of these types encodes
	return pkix.Extension{Id: extensionID(arc), Critical: critical, Value: der}
}
