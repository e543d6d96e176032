package sizes

import (
	"cmp"
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"io"
	"math/big"
	"net"
	"sync"

	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/interop/internal/parties"
	"github.com/tarn/tarn/interop/link"
)

// A Baseline is a handshake of pion's DTLS or of crypto/tls, in which both sides
// authenticate. Get one from Baselines.
//
// A side that has a certificate sends one with a P-256 key and few extensions.
// Each client offers one suite, group and signature scheme where its library lets
// it, DTLS makes its cookie exchange, and no session ticket is issued.
type Baseline struct {
	Name string

	version  string
	datagram bool
	group    tls.CurveID // zero for a pre-shared key without any key exchange
}

// Baselines returns all of them.
func Baselines() []Baseline {
	return []Baseline{
		{"dtls1.2-psk", "1.2", true, 0},
		{"dtls1.2", "1.2", true, tls.X25519},
		{"dtls1.3", "1.3", true, tls.X25519},
		{"dtls1.3-mlkem", "1.3", true, tls.X25519MLKEM768},
		{"tls1.3", "1.3", false, tls.X25519},
		{"tls1.3-mlkem", "1.3", false, tls.X25519MLKEM768},
	}
}

// errStream reports a Baseline that runs over TCP, and so has no datagrams.
var errStream = errors.New("TLS needs TCP, which has no model here")

// Measure runs the handshake and counts its records, flight by flight.
func (b Baseline) Measure() (Handshake, error) {
	h := Handshake{Name: b.Name, Protocol: "DTLS " + b.version, KeyExchange: b.group.String(), Authentication: "ES256", Credential: "X.509"}
	switch b.group {
	case 0:
		// A quantum computer has nothing to break, but whoever gets the key opens all past traffic.
		h.KeyExchange, h.Authentication, h.Credential, h.Protection = "none", sharedKey, "identity", edhoc.PostQuantum
	case tls.X25519MLKEM768:
		h.Protection = edhoc.PostQuantumSecrecy
	}
	sent, err := b.Datagrams(0)
	if errors.Is(err, errStream) {
		h.Protocol = "TLS " + b.version
		sent, err = b.runTLS()
	}
	if err != nil {
		return Handshake{}, fmt.Errorf("%s: %w", b.Name, err)
	}
	for i, d := range sent {
		if i == 0 || d.Up != sent[i-1].Up {
			h.Messages = append(h.Messages, Message{})
		}
		h.Messages[len(h.Messages)-1].Size += d.Size
	}
	return h, nil
}

func (b Baseline) runTLS() ([]link.Datagram, error) {
	id, err := identities()
	if err != nil {
		return nil, err
	}
	config := func(role edhoc.Role) *tls.Config {
		return &tls.Config{
			Certificates: []tls.Certificate{id.certificates[role]}, RootCAs: id.roots, ClientCAs: id.roots,
			ServerName: parties.Names[edhoc.Responder], ClientAuth: tls.RequireAndVerifyClientCert,
			MinVersion: tls.VersionTLS13, CurvePreferences: []tls.CurveID{b.group}, SessionTicketsDisabled: true,
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	w := new(wire)
	device, gateway := w.sockets()
	served := make(chan error, 1)
	go func() { served <- tls.Server(&stream{socket: gateway}, config(edhoc.Responder)).HandshakeContext(ctx) }()
	err = errors.Join(tls.Client(&stream{socket: device}, config(edhoc.Initiator)).HandshakeContext(ctx), <-served)
	return w.datagrams(), err
}

// A stream makes a net.Conn of a socket.
type stream struct {
	*socket
	unread []byte
}

func (s *stream) RemoteAddr() net.Addr        { return s.peer.address }
func (s *stream) Write(p []byte) (int, error) { return s.WriteTo(p, nil) }

func (s *stream) Read(p []byte) (int, error) {
	if len(s.unread) == 0 {
		select {
		case s.unread = <-s.in:
		case <-s.closed:
			return 0, net.ErrClosed
		}
	}
	n := copy(p, s.unread)
	s.unread = s.unread[n:]
	return n, nil
}

// tlsIdentities are a CA and the certificate of each role.
type tlsIdentities struct {
	roots        *x509.CertPool
	certificates [2]tls.Certificate
}

var identities = sync.OnceValues(func() (*tlsIdentities, error) {
	ca, err := newCertificate(&x509.Certificate{
		Subject: pkix.Name{CommonName: "ca.example"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}, tls.Certificate{})
	if err != nil {
		return nil, err
	}
	id := &tlsIdentities{roots: x509.NewCertPool()}
	id.roots.AddCert(ca.Leaf)
	for role, name := range parties.Names {
		leaf := &x509.Certificate{Subject: pkix.Name{CommonName: name}, DNSNames: []string{name}, KeyUsage: x509.KeyUsageDigitalSignature}
		id.certificates[role], err = newCertificate(leaf, ca)
		if err != nil {
			return nil, err
		}
	}
	return id, nil
})

// newCertificate completes and signs a template. A zero issuer makes it self-signed.
func newCertificate(template *x509.Certificate, issuer tls.Certificate) (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	c := tls.Certificate{PrivateKey: steadySigner{key}}
	template.NotBefore, template.NotAfter = parties.NotBefore, parties.NotAfter
	template.SerialNumber = new(big.Int).Lsh(big.NewInt(1), 126) // as long as those of package pki
	der, err := x509.CreateCertificate(rand.Reader, template, cmp.Or(issuer.Leaf, template), key.Public(), cmp.Or(issuer.PrivateKey, c.PrivateKey))
	if err != nil {
		return tls.Certificate{}, err
	}
	c.Certificate = [][]byte{der}
	c.Leaf, err = x509.ParseCertificate(der)
	return c, err
}

// A steadySigner signs until the signature has the length that half of them have.
type steadySigner struct{ crypto.Signer }

func (s steadySigner) Sign(_ io.Reader, digest []byte, opts crypto.SignerOpts) ([]byte, error) {
	const usualLength = 71
	for {
		if signature, err := s.Signer.Sign(rand.Reader, digest, opts); err != nil || len(signature) == usualLength {
			return signature, err
		}
	}
}
