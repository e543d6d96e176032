package renewal

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/coap/endpoint"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/edhoc/cred/keyfile"
	"github.com/tarn/tarn/edhoc/cred/pki"
	"github.com/tarn/tarn/internal/cbor"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/sig"
)

const day = 24 * time.Hour

func newKey(profile, name string) *cred.Key {
	return must.Get(must.Get(edhoc.ParseProfile(profile)).GenerateKey(edhoc.Responder, name, nil))
}

type handlerFunc func(*coap.Request) *coap.Response

func (f handlerFunc) ServeCoAP(r *coap.Request) *coap.Response { return f(r) }

// A site is a gateway and one device, whose certificate has ten days left.
type site struct {
	t       *testing.T
	dir     string
	ca      *pki.Authority
	gateway *cred.Key
	server  endpoint.Settings
	device  endpoint.Settings
}

func newSite(t *testing.T, profile string) *site {
	t.Helper()
	now := time.Now()
	s := &site{t: t, dir: t.TempDir(), gateway: newKey(profile, "gateway"), server: endpoint.Defaults(), device: endpoint.Defaults()}
	s.ca = must.Get(pki.NewRoot("fleet", must.Get(sig.Ed25519().GenerateKey(rand.Reader)), now.Add(-400*day), now.Add(4000*day)))
	key := newKey(profile, "pump")
	chain := must.Get(s.ca.Issue(pki.Subject{Name: "pump", Key: key.Private().Public(), NotBefore: now.Add(-355 * day), NotAfter: now.Add(10 * day)}))
	key = must.Get(cred.NewKey(must.Get(pki.Parse(chain...)), key.Private())).WithProfile(profile)
	s.device.Keys, s.device.Trust = s.write("pump.key", must.Get(key.MarshalPEM())), s.write("gateway.cred", must.Get(s.gateway.Credential().MarshalPEM()))
	s.server.Keys, s.server.Trust = s.write("gateway.key", must.Get(s.gateway.MarshalPEM())), s.write("fleet.cred", pki.EncodePEM(s.ca.Certificate()))
	return s
}

func (s *site) write(name string, data []byte) []string {
	must.Succeed(s.t, os.WriteFile(filepath.Join(s.dir, name), data, 0o600))
	return []string{filepath.Join(s.dir, name)}
}

// start serves a Server, or the handler if one is given. Other paths say when the peer's credential ends.
func (s *site) start(handler coap.Handler) *Keeper {
	identity := must.Get(s.server.Load(0))
	if handler == nil {
		server := &Server{Identity: identity, Logger: slog.New(slog.DiscardHandler), Next: handlerFunc(func(r *coap.Request) *coap.Response {
			return coap.Bytes(coap.Changed, []byte(r.Peer.Credential.NotAfter().String()))
		})}
		server.SetIssuer(s.ca)
		handler = server
	}
	socket := must.Get(net.ListenPacket("udp", "127.0.0.1:0"))
	server := &coap.Server{EDHOC: identity.EDHOC, Handler: handler, Resumptions: 6, Reverse: s.server.Reverse}
	go func() { _ = server.Serve(socket) }() // It ends with ErrServerClosed.
	s.t.Cleanup(func() { server.Close() })
	k := &Keeper{Settings: s.device, Identity: must.Get(s.device.Load(0)), Failed: func(err error) { s.t.Error(err) }}
	k.Client = &coap.Client{Servers: []string{"coap://" + socket.LocalAddr().String()}, EDHOC: k.Identity.EDHOC, Resumptions: 6, Reverse: s.device.Reverse}
	s.t.Cleanup(func() { k.Client.Close() })
	return k
}

// endSeen posts once, and returns the end of the certificate that the server knows us by.
func endSeen(t *testing.T, k *Keeper) string {
	t.Helper()
	resp, err := k.Client.Post(t.Context(), "/reading", nil)
	must.Succeed(t, err)
	var body bytes.Buffer
	must.Get(body.ReadFrom(resp.Body))
	return body.String()
}

func TestARunningClientMovesToItsRenewedCertificateAndLosesNoRequest(t *testing.T) {
	s, next := newSite(t, "pq-kem"), newKey("pq-kem", "gateway")
	s.server.OldKeys, s.server.Keys = s.server.Keys, s.write("new.key", must.Get(next.MarshalPEM()))
	k := s.start(nil)
	stop := k.Start(t.Context())
	first := endSeen(t, k)
	seen := first
	for deadline := time.Now().Add(time.Minute); seen == first && time.Now().Before(deadline); {
		seen = endSeen(t, k)
	}
	stop()
	if trusted := must.Get(keyfile.LoadTrust(s.device.Trust...)).Credentials(); !trusted[0].Equal(next.Credential()) {
		t.Error("the gateway's new key, which was news at the same time, was not learned")
	}
	if saved := must.Get(keyfile.LoadKey(s.device.Keys...)).Credential().NotAfter(); time.Until(saved) < 300*day || seen != saved.UTC().String() {
		t.Errorf("the file has a certificate until %v, and the server sees one until %s", saved, seen)
	}
}

func TestARunningClientTakesUpChangedFiles(t *testing.T) {
	s := newSite(t, "pq-kem")
	must.Succeed(t, os.Mkdir(filepath.Join(s.dir, "shut"), 0o700))
	s.device.Distrust = []string{filepath.Join(s.dir, "shut")}
	k := s.start(nil)
	first := endSeen(t, k)
	chain, _, _ := keyfile.LoadChain(s.device.Keys[0])
	must.Get(keyfile.ReplaceChain(must.Get(s.ca.Renew(chain, time.Now(), 0)), s.device.Keys...))
	must.Succeed(t, k.Reload(t.Context()))
	if endSeen(t, k) == first {
		t.Error("the old certificate is still in use")
	}
	s.write("shut/gateway.cred", must.Get(s.gateway.Credential().MarshalPEM()))
	must.Succeed(t, k.Reload(t.Context()))
	_, err := k.Client.Get(t.Context(), "/reading")
	must.Fail(t, err, "distrusted")
}

func TestEveryMethodLearnsTheNewKeyInEitherFlow(t *testing.T) {
	for _, c := range []struct {
		profile string
		reverse bool
	}{{"classic", false}, {"classic-sig", false}, {"pq-kem", false}, {"pq-ikr", false}, {"classic", true}, {"pq-kem", true}} {
		s, next := newSite(t, c.profile), newKey(c.profile, "authority")
		s.server.OldKeys, s.server.Keys = s.server.Keys, s.write("new.key", must.Get(next.MarshalPEM()))
		s.server.Reverse, s.server.AnyPeer, s.device.Reverse = c.reverse, c.reverse, c.reverse
		k := s.start(nil)
		must.Get(k.LearnSuccessor(t.Context()))
		saved := must.Get(keyfile.LoadTrust(s.device.Trust...)).Credentials()
		if !saved[0].Equal(next.Credential()) || saved[0].Name() != "gateway" || len(saved) > 1 != c.reverse {
			t.Errorf("%v: the file has %v", c, saved)
		}
		endSeen(t, k)
	}
}

func TestADeviceKeepsItsFilesFromABadAnswer(t *testing.T) {
	withHost := must.Get(cred.FromCertificate(cred.Certificate{Chain: [][]byte{{1}}, Hosts: []string{"other.example"}, Key: newKey("pq-kem", "x").Private().Public()}))
	_, err := (&Keeper{Identity: endpoint.Identity{Trust: new(cred.Set)}}).vet(withHost, newKey("pq-kem", "gateway").Credential())
	must.Fail(t, err, "hosts that the old one is not for")

	for want, answer := range map[string][]byte{
		"has not shown that it holds": marshalCredential(newKey("pq-kem", "gateway").Credential()),
		"cannot take the place":       marshalCredential(newKey("classic", "gateway").Credential()),
		"over the limit":              make([]byte, maxAnswer+1),
	} {
		s := newSite(t, "pq-kem")
		before := must.Get(os.ReadFile(s.device.Trust[0]))
		k := s.start(handlerFunc(func(*coap.Request) *coap.Response { return coap.Bytes(coap.Changed, answer) }))
		_, err := k.LearnSuccessor(t.Context())
		must.Fail(t, err, want)
		if _, err := k.RenewCertificate(t.Context()); err == nil {
			t.Errorf("%s: it passes for certificates", want)
		}
		if !bytes.Equal(must.Get(os.ReadFile(s.device.Trust[0])), before) || len(k.Identity.Trust.Credentials()) != 1 {
			t.Errorf("%s: the trust has changed", want)
		}
	}
}

func TestNothingIsRenewedThatTheServerWouldRefuse(t *testing.T) {
	s := newSite(t, "classic")
	chain, _, _ := keyfile.LoadChain(s.device.Keys[0])
	s.server.Trust = s.write("pump.cred", pki.EncodePEM(chain...)) // and not its CA
	_, err := s.start(nil).RenewCertificate(t.Context())
	must.Fail(t, err, "cannot be renewed")
}

func TestACAIsNotRenewedOverTheAir(t *testing.T) {
	s, now := newSite(t, "classic-sig"), time.Now()
	public, private, err := ed25519.GenerateKey(nil)
	must.Succeed(t, err)
	root := &x509.Certificate{
		Subject: pkix.Name{CommonName: "root"}, NotBefore: now.Add(-400 * day), NotAfter: now.Add(10 * day),
		BasicConstraintsValid: true, IsCA: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	rootDER := must.Get(x509.CreateCertificate(rand.Reader, root, root, public, private))
	branch := *root
	branch.Subject.CommonName = "branch"
	branchKey := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)).Public()
	peer := must.Get(pki.Parse(must.Get(x509.CreateCertificate(rand.Reader, &branch, root, branchKey, private))))

	s.server.Trust = s.write("root.cred", pki.EncodePEM(rootDER))
	server := &Server{Identity: must.Get(s.server.Load(0))}
	server.SetIssuer(must.Get(pki.NewAuthority(must.Get(sig.FromSigner(private)), rootDER)))
	if offer, err := server.offer(peer, now.Add(day)); offer != nil || err != nil || server.due(peer) {
		t.Errorf("it is offered %d certificates: %v", len(offer), err)
	}
}

func TestASuccessorGainsNoName(t *testing.T) {
	key := newKey("pq-kem", "x").Private().Public()
	old := must.Get(cred.FromCertificate(cred.Certificate{Chain: [][]byte{{1}}, Names: []string{"office"}, Hosts: []string{"gateway.example"}, Key: key}))
	_, err := (&Keeper{Identity: endpoint.Identity{Trust: new(cred.Set)}}).vet(newKey("pq-kem", "office").Credential(), old)
	must.Fail(t, err, "only a common name")
}

// certified returns a new key for the gateway, with a certificate from the site's CA.
func (s *site) certified() *cred.Key {
	key, now := newKey("pq-kem", "gateway").Private(), time.Now()
	chain := must.Get(s.ca.Issue(pki.Subject{Name: "gateway", Key: key.Public(), NotBefore: now.Add(-day), NotAfter: now.Add(day)}))
	return must.Get(cred.NewKey(must.Get(pki.Parse(chain...)), key)).WithProfile("pq-kem")
}

func TestAGatewayUnderACATeachesNothing(t *testing.T) {
	s := newSite(t, "pq-kem")
	s.server.OldKeys = s.write("old.key", must.Get(s.certified().MarshalPEM())) // beside a key without a certificate
	s.device.Trust, s.device.Peer = s.server.Trust, "gateway"
	k := s.start(nil)
	if learned, err := k.LearnSuccessor(t.Context()); learned || err != nil {
		t.Errorf("learned: %v, %v", learned, err)
	}
}

func TestARevokedSuccessorIsNotLearned(t *testing.T) {
	s, now := newSite(t, "pq-kem"), time.Now()
	next := s.certified().Credential()
	s.device.Trust, s.device.Peer = append(s.device.Trust, s.server.Trust...), "gateway"
	s.device.Distrust = s.write("fleet.crl", must.Get(s.ca.Revoke(nil, [][][]byte{next.Chain()}, now, now.Add(day))))
	_, err := (&Keeper{Identity: must.Get(s.device.Load(0))}).vet(next, s.gateway.Credential())
	must.Fail(t, err, "distrusted or revoked")
}

func FuzzAnswers(f *testing.F) {
	f.Add(marshalCredential(newKey("classic", "gateway").Credential()))
	f.Add(appendCertificates(nil, [][]byte{{1}}))
	f.Fuzz(func(t *testing.T, answer []byte) {
		if n := len(readCertificates(cbor.NewReader(answer))); n > maxCertificates {
			t.Errorf("%d certificates were read", n)
		}
		if c, err := parseCredential(answer); err == nil && !must.Get(parseCredential(marshalCredential(c))).Equal(c) {
			t.Error("the credential does not survive a round trip")
		}
	})
}
