package bench

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"runtime"
	"time"

	"github.com/tarn/tarn/edhoc"
)

// tlsRows set EDHOC beside TLS. The first two have pinned keys on both sides of both
// protocols, and one core, since only TLS could use a second.
func tlsRows(r *runner) {
	pqKEM, hybrid := newPeers(must(edhoc.ParseProfile("pq-kem"))), newPeers(must(edhoc.ParseProfile("hybrid")))
	add := func(name string, ours, theirs Figure, trust string, target Target) {
		r.add(Row{
			Name: name, Value: ours.perSecond(), Unit: "handshakes/s", Baseline: theirs.perSecond(),
			Against: "crypto/tls 1.3, mutual, X25519MLKEM768, " + trust, Target: target,
		})
	}
	t := func() []Figure {
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
		return r.interleave(1500*time.Millisecond, func() { hybrid.handshake(nil) }, func() { pqKEM.handshake(nil) }, tlsHandshake(true))
	}()
	add("hybrid against TLS, both pinned", t[0], t[2], "pinned P-256 keys", Target{})
	add("pq-kem against TLS, both pinned", t[1], t[2], "pinned P-256 keys", Target{})

	t = r.interleave(700*time.Millisecond, func() { pqKEM.handshake(nil) }, tlsHandshake(false))
	add("pq-kem, pinned, against TLS with a CA", t[0], t[1], "P-256 under a CA: not like for like", atLeast(5))
}

// pin has a side accept the peer's key and no other, in place of validating a chain.
func pin(own, peer *tls.Config) {
	want := peer.Certificates[0].Leaf.RawSubjectPublicKeyInfo
	own.RootCAs, own.ClientCAs = nil, nil
	own.InsecureSkipVerify, own.ClientAuth = true, tls.RequireAnyClientCert
	own.VerifyConnection = func(s tls.ConnectionState) error {
		if !bytes.Equal(s.PeerCertificates[0].RawSubjectPublicKeyInfo, want) {
			return errors.New("the peer's key is not the pinned one")
		}
		return nil
	}
}

// tlsHandshake returns a TLS 1.3 handshake in memory, with X25519MLKEM768 and no tickets.
// Each side has a P-256 certificate, which the other has pinned or else verifies against a CA.
func tlsHandshake(pinned bool) func() {
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true}
	template.Subject.CommonName = "root"
	caKey := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	ca := must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, template, template, caKey.Public(), caKey))))
	pool := x509.NewCertPool()
	pool.AddCert(ca)
	config := func(name string) *tls.Config {
		key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
		der := must(x509.CreateCertificate(rand.Reader, &x509.Certificate{NotAfter: ca.NotAfter, DNSNames: []string{name}}, ca, key.Public(), caKey))
		return &tls.Config{
			Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key, Leaf: must(x509.ParseCertificate(der))}},
			RootCAs:      pool, ClientCAs: pool, ClientAuth: tls.RequireAndVerifyClientCert, ServerName: "gateway",
			MinVersion: tls.VersionTLS13, CurvePreferences: []tls.CurveID{tls.X25519MLKEM768}, SessionTicketsDisabled: true,
		}
	}
	client, server := config("sensor"), config("gateway")
	if pinned {
		pin(client, server)
		pin(server, client)
	}
	return func() {
		here, there := net.Pipe()
		done := make(chan error, 1)
		go func() { done <- errors.Join(tls.Server(there, server).Handshake(), there.Close()) }()
		check(errors.Join(tls.Client(here, client).Handshake(), here.Close(), <-done))
	}
}
