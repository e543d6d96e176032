package pki

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"math/big"
	"slices"
	"testing"
	"time"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/vectors"
	"github.com/tarn/tarn/kem"
	"github.com/tarn/tarn/sig"
	"github.com/tarn/tarn/sig/slhdsa"
)

var (
	now        = time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
	start, end = now.AddDate(-1, 0, 0), now.AddDate(30, 0, 0)
)

func TestTheLAMPSExamplesLoadAndVerify(t *testing.T) {
	type file struct {
		Cases []struct {
			Alg, Issuer string
			Seed        vectors.Hex `json:"pkcs8_seed"`
			Expanded    vectors.Hex `json:"pkcs8_expanded"`
			Both        vectors.Hex `json:"pkcs8_both"`
			SPKI, Cert  vectors.Hex
		}
	}
	var dsa, lattice file
	vectors.Published(t, "primitives/lamps_mldsa.json", &dsa)
	vectors.Published(t, "primitives/lamps_mlkem.json", &lattice)
	cases, roots := slices.Concat(dsa.Cases, lattice.Cases), map[string]*Anchors{}
	if len(cases) != 6 {
		t.Fatalf("read %d cases, want 6", len(cases))
	}
	for _, c := range cases {
		if c.Alg == c.Issuer {
			roots[c.Alg] = must.Get(NewAnchors(c.Cert))
		}
		leaf := must.Get(roots[c.Issuer].Verify([][]byte{c.Cert}, now))
		if leaf.Algorithm() != c.Alg || !leaf.PostQuantum() || must.Get(ParsePublicKey(c.SPKI)).Fingerprint() != leaf.Fingerprint() {
			t.Errorf("%s: the certificate holds another key", c.Alg)
		}
		for _, der := range [][]byte{c.Seed, c.Expanded, c.Both} {
			if _, err := cred.NewKey(leaf, must.Get(ParsePrivateKey(der))); err != nil {
				t.Errorf("%s, from %d bytes: %v", c.Alg, len(der), err)
			}
		}
		c.Both[35] ^= 1 // in the seed
		_, err := ParsePrivateKey(c.Both)
		must.Fail(t, err, "of different keys")
		c.Cert[len(c.Cert)-100] ^= 1
		_, err = roots[c.Issuer].Verify([][]byte{c.Cert}, now)
		must.Fail(t, err, "signature is wrong")
	}
}

func TestTheCertificatesOfRFC9529Verify(t *testing.T) {
	var trace struct{ Values map[string]vectors.Hex }
	vectors.Published(t, "edhoc/rfc9529_trace1.json", &trace)
	leaf := must.Get(must.Get(NewAnchors(trace.Values["root_cert"])).Verify([][]byte{trace.Values["cert_r"]}, now))
	if !bytes.Equal(leaf.Bytes(), trace.Values["cred_r"]) || !bytes.Equal(must.Get(leaf.ID(cred.X5T)).Bytes(), trace.Values["id_cred_r"]) {
		t.Errorf("%v has other bytes or another thumbprint", leaf)
	}
}

func TestEveryCAIssuesForEveryKey(t *testing.T) {
	// One parameter set stands for SLH-DSA, since all twelve would take minutes.
	algorithms := slices.DeleteFunc(slices.Clone(algorithms), func(a algorithm) bool { return a.bareSecret && a.sig != slhdsa.SHA2Fast128 })
	var keys []cred.PublicKey
	for _, a := range algorithms {
		if a.kem != nil {
			keys = append(keys, cred.PublicKey{KEM: must.Get(a.kem.GenerateKey(rand.Reader)).Public()})
		}
		if a.sig != nil {
			keys = append(keys, cred.PublicKey{Signing: must.Get(a.sig.GenerateKey(rand.Reader)).Public()})
		}
	}
	for _, a := range algorithms {
		if a.sig == nil {
			continue
		}
		ca := must.Get(NewRoot("root", must.Get(a.sig.GenerateKey(rand.Reader)), start, end))
		block, _ := pem.Decode(must.Get(ca.MarshalPEM()))
		ca = must.Get(NewAuthority(must.Get(ParsePrivateKey(block.Bytes)).Signing, ca.Certificate()))
		anchors := must.Get(NewAnchors(ca.Certificate()))
		for _, key := range keys {
			chain := must.Get(ca.Issue(Subject{Name: "Médecin", Key: key, NotBefore: start, NotAfter: end.AddDate(1, 0, 0)}))
			leaf := must.Get(anchors.Verify(chain, now))
			if got := leaf.PublicKey(); (got.KEM == nil) != (key.KEM == nil) || (got.Signing == nil) != (key.Signing == nil) ||
				leaf.Fingerprint() != key.Fingerprint() || leaf.Name() != "Médecin" || !leaf.NotAfter().Equal(end) || len(chain) != 1 {
				t.Errorf("%s for %s: the certificate says something else", a.sig.Info().Name, leaf.Algorithm())
			}
			if a.sig == sig.ES256() || a.sig == sig.ES384() || a.sig == sig.Ed25519() {
				pool := x509.NewCertPool()
				pool.AddCert(must.Get(x509.ParseCertificate(ca.Certificate())))
				if _, err := must.Get(x509.ParseCertificate(chain[0])).Verify(x509.VerifyOptions{Roots: pool, CurrentTime: now}); err != nil {
					t.Errorf("%s for %s: crypto/x509 says %v", a.sig.Info().Name, leaf.Algorithm(), err)
				}
			}
		}
	}
}

func TestWhatCannotBeIssued(t *testing.T) {
	ca := must.Get(NewRoot("root", must.Get(sig.Ed25519().GenerateKey(rand.Reader)), start, end))
	key := func(s kem.Scheme) cred.PublicKey {
		return cred.PublicKey{KEM: must.Get(s.GenerateKey(rand.Reader)).Public()}
	}
	for want, s := range map[string]Subject{
		"no identifier for X-Wing": {"a", key(kem.XWing()), start, end, false},
		"needs a signing key":      {"a", key(kem.X25519()), start, end, true},
		"needs a name":             {"", key(kem.X25519()), start, end, false},
		"the CA's own":             {"a", key(kem.X25519()), end.AddDate(0, 0, 1), end.AddDate(1, 0, 0), false},
		"ends after":               {"a", key(kem.X25519()), end, start, false},
	} {
		_, err := ca.Issue(s)
		must.Fail(t, err, want)
	}
}

func TestACAIssuesNothingPastItsPathLength(t *testing.T) {
	p := newPath()
	root := p.certs[2]
	root.MaxPathLen, root.MaxPathLenZero = 0, true
	key := must.Get(sig.FromSigner(p.keys[2]))
	ca := must.Get(NewAuthority(key, must.Get(x509.CreateCertificate(rand.Reader, root, root, p.keys[2].Public(), p.keys[2]))))
	s := Subject{Name: "a", Key: cred.PublicKey{Signing: key.Public()}, NotBefore: start, NotAfter: end}
	must.Get(must.Get(NewAnchors(ca.Certificate())).Verify(must.Get(ca.Issue(s)), now))
	s.CA = true
	_, err := ca.Issue(s)
	must.Fail(t, err, "path length allows 0")
}

// A path is the templates of a leaf, an intermediate and a root, which crypto/x509 issues.
type path struct {
	certs   [3]*x509.Certificate
	keys    [3]crypto.Signer
	forgery crypto.Signer // signs the leaf, if set
}

func newPath() *path {
	var p path
	for i, name := range []string{"leaf", "middle", "root"} {
		p.keys[i] = must.Get(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
		p.certs[i] = &x509.Certificate{
			SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: name}, NotBefore: start, NotAfter: end,
			BasicConstraintsValid: true, IsCA: i > 0, MaxPathLen: -1,
		}
	}
	p.certs[1].KeyUsage = x509.KeyUsageCertSign
	return &p
}

func (p *path) verify() (*cred.Credential, *Anchors, error) {
	var ders [][]byte
	for i, c := range p.certs {
		issuer := min(i+1, 2)
		key := p.keys[issuer]
		if i == 0 && p.forgery != nil {
			key = p.forgery
		}
		ders = append(ders, must.Get(x509.CreateCertificate(rand.Reader, c, p.certs[issuer], p.keys[i].Public(), key)))
	}
	anchors, err := NewAnchors(ders[2])
	if err != nil {
		return nil, nil, err
	}
	leaf, err := anchors.Verify(ders[:2], now)
	if err != nil && !errors.Is(err, cred.ErrUntrusted) {
		panic(err)
	}
	return leaf, anchors, err
}

func TestPathValidation(t *testing.T) {
	unknown := []pkix.Extension{{Id: []int{1, 2, 3}, Critical: true}}
	for _, c := range []struct {
		want   string
		change func(*path)
	}{
		{`"CN=leaf" is expired`, func(p *path) { p.certs[0].NotAfter = now.Add(-time.Second) }},
		{`"CN=leaf" is expired or not yet valid`, func(p *path) { p.certs[0].NotBefore = now.Add(time.Second) }},
		{`"CN=middle" is expired`, func(p *path) { p.certs[1].NotAfter = now.Add(-time.Second) }},
		{`"CN=root" is expired`, func(p *path) { p.certs[2].NotAfter = now.Add(-time.Second) }},
		{`"CN=middle" cannot issue this: it is not a CA`, func(p *path) { p.certs[1].IsCA = false }},
		{`"CN=root" cannot issue this: it is not a CA`, func(p *path) { p.certs[2].IsCA = false }},
		{"not allow it to sign certificates", func(p *path) { p.certs[1].KeyUsage = x509.KeyUsageDigitalSignature }},
		{`"CN=middle" has no key usage`, func(p *path) { p.certs[1].KeyUsage = 0 }},
		{"path length allows 0", func(p *path) { p.certs[2].MaxPathLen, p.certs[2].MaxPathLenZero = 0, true }},
		{"not allow the key to authenticate", func(p *path) { p.certs[0].KeyUsage = x509.KeyUsageKeyEncipherment }},
		{"extended key usage", func(p *path) { p.certs[0].ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageCodeSigning} }},
		{"unknown critical extension", func(p *path) { p.certs[0].ExtraExtensions = unknown }},
		{"unknown critical extension", func(p *path) { p.certs[1].ExtraExtensions = unknown }},
		{"constraints", func(p *path) { p.certs[1].PermittedDNSDomains = []string{"example"} }},
		{`"CN=leaf" was not issued by "CN=middle"`, func(p *path) { p.forgery = p.keys[0] }},
		{"SHA-1", func(p *path) { p.certs[0].SignatureAlgorithm = x509.ECDSAWithSHA1 }},
		{"too weak", func(p *path) { p.keys[1] = must.Get(rsa.GenerateKey(rand.Reader, 1024)) }},
	} {
		p := newPath()
		c.change(p)
		_, _, err := p.verify()
		must.Fail(t, err, c.want)
	}
}

func TestAValidPathIsTrustedWhileItsAnchorIs(t *testing.T) {
	p := newPath()
	p.certs[2].MaxPathLen, p.certs[1].MaxPathLen, p.certs[1].MaxPathLenZero = 1, 0, true
	p.certs[1].NotAfter = now.AddDate(0, 1, 0)
	leaf, anchors, err := p.verify()
	if err != nil {
		t.Fatal(err)
	}
	stored := must.Get(cred.Parse(must.Get(leaf.MarshalBinary())))
	at := func(when time.Time, a *Anchors) error {
		return (&cred.Set{Now: func() time.Time { return when }}).WithAnchors(a).Check(stored)
	}
	if err := at(now, anchors); err != nil || stored.PostQuantum() {
		t.Errorf("the stored peer: %v", err)
	}
	must.Fail(t, at(now.AddDate(0, 2, 0), anchors), "expired")
	_, others, _ := newPath().verify()
	must.Fail(t, at(now, others), "not among the trusted")

	_, err = anchors.Verify(leaf.Chain()[:1], now)
	must.Fail(t, err, "does not lead to a trusted CA")
	p.certs[0].Subject.CommonName, p.certs[1].Subject.CommonName = "leaf", "renamed"
	renamed, _, _ := p.verify()
	_, err = anchors.Verify([][]byte{leaf.Chain()[0], renamed.Chain()[1]}, now)
	must.Fail(t, err, "names another issuer")
}

func FuzzVerify(f *testing.F) {
	ca := must.Get(NewRoot("root", must.Get(sig.Ed448().ParsePrivateKey(make([]byte, 57))), start, end))
	key := cred.PublicKey{KEM: must.Get(kem.X25519().ParsePrivateKey(make([]byte, 32))).Public()}
	f.Add(must.Get(ca.Issue(Subject{"leaf", key, start, end, false}))[0], ca.Certificate())
	anchors := must.Get(NewAnchors(ca.Certificate()))
	f.Fuzz(func(t *testing.T, first, second []byte) {
		if leaf, err := anchors.Verify([][]byte{first, second}, now); err == nil && (leaf.Name() != "leaf" || leaf.Fingerprint() != key.Fingerprint()) {
			t.Errorf("accepted %v, which was never issued", leaf)
		}
	})
}
