package pki

import (
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"math/big"
	"testing"
	"time"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/kem"
	"github.com/tarn/tarn/sig"
)

func newCA() *Authority {
	return must.Get(NewRoot("fleet", must.Get(sig.Ed25519().GenerateKey(rand.Reader)), start, end))
}

func (a *Authority) device() [][]byte {
	key := cred.PublicKey{KEM: must.Get(kem.X25519().GenerateKey(rand.Reader)).Public()}
	return must.Get(a.Issue(Subject{Name: "pump", Key: key, NotBefore: start, NotAfter: now.AddDate(0, 0, 10)}))
}

func (a *Authority) list(previous *CRL, chains ...[][]byte) *CRL {
	return must.Get(ParseCRL(must.Get(a.Revoke(previous, chains, now, end))))
}

func TestRevokingOneCertificateRevokesAllOfItsRenewals(t *testing.T) {
	ca := newCA()
	first, other := ca.device(), ca.device()
	second := must.Get(ca.Renew(first, now, 0))
	third := must.Get(ca.Renew(second, now, 0))
	for _, listed := range [][][]byte{first, second, third} {
		anchors := must.Get(must.Get(NewAnchors(ca.Certificate())).WithCRL(ca.list(nil, listed)))
		for _, chain := range [][][]byte{first, second, third} {
			_, err := anchors.Verify(chain, now)
			must.Fail(t, err, "was revoked")
			if _, outlined := anchors.Judge(OutlineOf(must.Get(Parse(chain...)))); !anchors.Revoked(chain) || !outlined {
				t.Error("it is not reported as revoked")
			}
		}
		must.Get(anchors.Verify(other, now))
	}
}

// TestListsOfAnotherIssuer has crypto/x509 write them.
func TestListsOfAnotherIssuer(t *testing.T) {
	p := newPath()
	template, key := p.certs[2], p.keys[2]
	template.KeyUsage = x509.KeyUsageCertSign | x509.KeyUsageCRLSign
	root := must.Get(x509.ParseCertificate(must.Get(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))))
	ca, anchors := must.Get(NewAuthority(must.Get(sig.FromSigner(key)), root.Raw)), must.Get(NewAnchors(root.Raw))
	first := ca.device()
	renewed := must.Get(ca.Renew(first, now, 0))
	write := func(entry x509.RevocationListEntry, extensions ...pkix.Extension) []byte {
		entry.SerialNumber, entry.RevocationTime = must.Get(x509.ParseCertificate(first[0])).SerialNumber, now
		return must.Get(x509.CreateRevocationList(rand.Reader, &x509.RevocationList{
			Number: big.NewInt(1), ThisUpdate: start, NextUpdate: start.Add(time.Hour),
			RevokedCertificateEntries: []x509.RevocationListEntry{entry}, ExtraExtensions: extensions,
		}, root, key))
	}
	for reason, renewalRevoked := range map[int]bool{1: true, 4: false} { // keyCompromise, superseded
		with := must.Get(anchors.WithCRL(must.Get(ParseCRL(write(x509.RevocationListEntry{ReasonCode: reason})))))
		if !with.Revoked(first) || with.Revoked(renewed) != renewalRevoked {
			t.Errorf("reason %d: revoked %v, its renewal %v", reason, with.Revoked(first), with.Revoked(renewed))
		}
	}
	critical := pkix.Extension{Id: extensionID(27), Critical: true, Value: []byte{2, 1, 0}}
	for _, der := range [][]byte{write(x509.RevocationListEntry{}, critical), write(x509.RevocationListEntry{ExtraExtensions: []pkix.Extension{critical}})} {
		_, err := ParseCRL(der)
		must.Fail(t, err, "critical extension 2.5.29.27")
	}
	must.Succeed(t, must.Get(x509.ParseRevocationList(must.Get(ca.Revoke(nil, [][][]byte{first}, now, end)))).CheckSignatureFrom(root))

	template.KeyUsage = x509.KeyUsageCertSign
	limited := must.Get(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	list := ca.list(nil, first)
	if _, err := must.Get(NewAnchors(limited)).WithCRL(list); !errors.Is(err, ErrNoCRLSign) {
		t.Errorf("a CA without cRLSign: %v", err)
	}
	must.Get(must.Get(NewAnchors(must.Get(ca.Renew([][]byte{limited}, now, 0))...)).WithCRL(list))
}

func TestOnlyTheLatestListOfTheCAItselfCounts(t *testing.T) {
	ca := newCA()
	device, anchors := ca.device(), must.Get(NewAnchors(ca.Certificate()))
	older := ca.list(nil)
	newer := ca.list(older, device)
	for _, order := range [][2]*CRL{{older, newer}, {newer, older}} {
		if !must.Get(must.Get(anchors.WithCRL(order[0])).WithCRL(order[1])).Revoked(device) {
			t.Error("the older list counts")
		}
	}
	_, err := must.Get(anchors.WithCRL(older)).WithCRL(ca.list(nil, device))
	must.Fail(t, err, "neither is the later")
	_, err = anchors.WithCRL(newCA().list(nil))
	must.Fail(t, err, "signature is wrong")
}

func TestAListThatWasBegunAnewRevokesBesideTheOldOne(t *testing.T) {
	ca := newCA()
	pump, valve, held := ca.device(), ca.device(), ca.device()
	older := ca.list(nil, pump, held)
	older.tbs.Revoked[1].Extensions = []pkix.Extension{{Id: extensionID(oidReasonCode), Value: []byte{10, 1, 6}}} // certificateHold
	newer := must.Get(ParseCRL(must.Get(ca.Revoke(nil, [][][]byte{valve}, now.Add(time.Minute), end))))
	for _, order := range [][2]*CRL{{older, newer}, {newer, older}} {
		anchors := must.Get(must.Get(must.Get(NewAnchors(ca.Certificate())).WithCRL(order[0])).WithCRL(order[1]))
		if !anchors.Revoked(pump) || !anchors.Revoked(valve) || anchors.Revoked(held) {
			t.Errorf("revoked: pump %v, valve %v, the one released from hold %v", anchors.Revoked(pump), anchors.Revoked(valve), anchors.Revoked(held))
		}
	}
}

func TestARenewalSuitsAClockThatIsBehindOrSaysSo(t *testing.T) {
	ca := newCA()
	key := cred.PublicKey{KEM: must.Get(kem.X25519().GenerateKey(rand.Reader)).Public()}
	held := must.Get(ca.Issue(Subject{Name: "pump", Key: key, NotBefore: now.AddDate(0, 0, -300), NotAfter: now.AddDate(0, 0, 65)}))
	offer := append(must.Get(ca.Renew(held, now, 0)), ca.Certificate())
	must.Get(Refresh(held, offer, now.Add(-12*time.Hour))) // local time, taken for UTC
	_, err := Refresh(held, offer, now.AddDate(0, 0, -3))
	must.Fail(t, err, "our clock says")
}

func TestAPinnedCertificateGoesWithItsRevokedCA(t *testing.T) {
	root, key := newCA(), must.Get(sig.Ed25519().GenerateKey(rand.Reader))
	chain := must.Get(root.Issue(Subject{Name: "site", Key: cred.PublicKey{Signing: key.Public()}, NotBefore: start, NotAfter: end, CA: true}))
	leaf := must.Get(NewAuthority(key, chain...)).device()[:1]
	anchors := must.Get(NewAnchors(root.Certificate(), chain[0]))
	if must.Get(anchors.WithCRL(root.list(nil, root.device()))).Revoked(leaf) || !must.Get(anchors.WithCRL(root.list(nil, chain))).Revoked(leaf) {
		t.Error("it does not follow the revocation of its CA")
	}
}

func TestAListNamesOneSignatureAlgorithm(t *testing.T) {
	outer := newCA().list(nil).outer
	outer.Algorithm.Algorithm = oidECPublicKey
	_, err := ParseCRL(must.Get(asn1.Marshal(outer)))
	must.Fail(t, err, "two signature algorithms")
}

func TestASessionIsHeldToARootThatIsAddedLater(t *testing.T) {
	p := newPath()
	p.certs[0].DNSNames, p.certs[2].PermittedDNSDomains = []string{"leaf.example"}, []string{"elsewhere.example"}
	var ders [3][]byte
	for i, c := range p.certs {
		issuer := min(i+1, 2)
		ders[i] = must.Get(x509.CreateCertificate(rand.Reader, c, p.certs[issuer], p.keys[i].Public(), p.keys[issuer]))
	}
	clock, before := &cred.Set{Now: func() time.Time { return now }}, must.Get(NewAnchors(ders[1]))
	leaf := must.Get(before.Verify(ders[:1], now))
	must.Succeed(t, clock.WithAnchors(before).Check(leaf))
	must.Fail(t, clock.WithAnchors(must.Get(NewAnchors(ders[1:]...))).Check(leaf), "not trusted")
}

func TestRefreshTakesOnlyWhatTheSameCASigned(t *testing.T) {
	ca, impostor := newCA(), newCA()
	held := ca.device()
	key := must.Get(Parse(held...)).PublicKey()
	issue := func(by *Authority, name string, notBefore time.Time) []byte {
		return must.Get(by.Issue(Subject{Name: name, Key: key, NotBefore: notBefore, NotAfter: end}))[0]
	}
	must.Get(Refresh(held, [][]byte{issue(ca, "pump", start), ca.Certificate()}, now))
	for want, offers := range map[string][][]byte{
		"not signed by the CA": {issue(impostor, "pump", start)},
		"not yet valid":        {issue(ca, "pump", now.Add(time.Hour))},
		"no newer":             {held[0], issue(ca, "valve", start), must.Get(ca.Renew(ca.device(), now, 0))[0]},
	} {
		for _, offer := range offers {
			_, err := Refresh(held, [][]byte{offer, ca.Certificate(), impostor.Certificate()}, now)
			must.Fail(t, err, want)
		}
	}
}

func FuzzParseCRL(f *testing.F) {
	ca := newCA()
	anchors := must.Get(NewAnchors(ca.Certificate()))
	f.Add(must.Get(ca.Revoke(nil, [][][]byte{ca.device()}, now, end)))
	f.Fuzz(func(t *testing.T, der []byte) {
		if l, err := ParseCRL(der); err == nil {
			if _, err := anchors.WithCRL(l); err == nil && !IsCRL(der) {
				t.Error("a valid list is not recognised as one")
			}
		}
	})
}

func TestRevokingACertificateThatIsOnHoldIsForGood(t *testing.T) {
	ca := newCA()
	pump := ca.device()
	held := ca.list(nil, pump)
	held.tbs.Revoked[0].Extensions = []pkix.Extension{{Id: extensionID(oidReasonCode), Value: []byte{10, 1, 6}}}
	if ca.list(held, pump).tbs.Revoked[0].hasReason(certificateHold) {
		t.Error("it is still only on hold")
	}
}
