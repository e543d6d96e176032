package keyfetch

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/authority"
	"github.com/tarn/tarn/abe/covercrypt"
	"github.com/tarn/tarn/abe/policy"
	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/coap/endpoint"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/tier"
)

var (
	medics  = abe.Address{Policy: policy.MustParse("Role::Medic")}
	schemes = []abe.Scheme{covercrypt.Scheme()}
)

// A site is an authority on loopback, and a device that has fetched both kinds of key from it.
type site struct {
	*testing.T
	*authority.Authority
	dir, peer string
	source    Source
	keys      *gateway.Keys
	// impostor, if set, answers in the authority's place.
	impostor atomic.Pointer[coap.HandlerFunc]
	requests atomic.Int32

	mu  sync.Mutex
	log strings.Builder
}

func newSite(t *testing.T) *site {
	t.Helper()
	tier.Slow(t)
	s := &site{T: t, dir: t.TempDir()}
	structure := must.Get(policy.ParseStructure([]byte(`{"dimensions": [{"name": "Role", "values": ["Medic", "Pilot"]}]}`)))
	must.Get(authority.Create(s.path("authority"), covercrypt.Scheme(), abe.Config{Structure: structure}))
	s.Authority = must.Get(authority.Open(s.path("authority"), covercrypt.Scheme()))
	s.keys = &gateway.Keys{Authority: s.Authority, Logger: slog.New(slog.DiscardHandler)}

	profile := must.Get(edhoc.ParseProfile("pq-kem"))
	office, device := must.Get(profile.GenerateKey(edhoc.Responder, "office", nil)), must.Get(profile.GenerateKey(edhoc.Initiator, "device", nil))
	s.write("device.key", must.Get(device.MarshalPEM()))
	s.write("office.cred", must.Get(office.Credential().MarshalPEM()))
	server := &coap.Server{
		EDHOC:   must.Get(edhoc.NewEndpoint(edhoc.Config{Keys: []*cred.Key{office}, Trust: must.Get(cred.NewSet(device.Credential()))})),
		Handler: coap.HandlerFunc(s.serve),
	}
	socket := must.Get(net.ListenPacket("udp", "127.0.0.1:0"))
	go func() { _ = server.Serve(socket) }() // until Close
	t.Cleanup(func() { server.Close() })

	s.peer = device.Credential().Fingerprint().String()
	must.Get(s.Enrol(authority.Enrolment{Peer: s.peer, Request: authority.Request{Name: "device", Address: abe.Address{Attributes: policy.MustParseSet("Role::Medic")}}}))
	s.source = Source{
		Servers: []string{"coap://" + socket.LocalAddr().String()}, Settings: endpoint.Defaults(), Authority: office.Credential().Fingerprint().String(),
		Interval: time.Hour, Timeout: time.Minute,
	}
	s.source.Settings.Keys, s.source.Settings.Trust = []string{s.path("device.key")}, []string{s.path("office.cred")}
	key, _, err := s.IssueTo(s.peer)
	s.write("user", must.Get(key, err))
	s.write("public", must.Get(s.PublicTo(s.peer)))
	return s
}

func (s *site) serve(r *coap.Request) *coap.Response {
	s.requests.Add(1)
	if impostor := s.impostor.Load(); impostor != nil {
		return (*impostor)(r)
	}
	return s.keys.ServeCoAP(r)
}

// offer makes the authority one of the first release, which has this key for everyone.
func (s *site) offer(key []byte) {
	impostor := coap.HandlerFunc(func(r *coap.Request) *coap.Response {
		if r.Target() == gateway.KeyCheckPath || r.Target() == gateway.RenamesPath {
			return coap.Errorf(coap.NotFound, "no such resource")
		}
		return coap.Bytes(coap.Content, key)
	})
	s.impostor.Store(&impostor)
}

func (s *site) path(name string) string { return filepath.Join(s.dir, name) }

func (s *site) write(name string, data []byte) {
	must.Succeed(s, os.WriteFile(s.path(name), data, 0o600))
}

func (s *site) read(name string) []byte { return must.Get(os.ReadFile(s.path(name))) }

func (s *site) publicRevision() uint64 { return must.Get(abe.InspectKey(s.read("public"))).Revision }

func (s *site) keeper(name string) *Keeper {
	must.Succeed(s, s.source.Remember(s.path(name)))
	k := &Keeper{Paths: []string{s.path(name)}, Schemes: schemes, Logf: func(format string, args ...any) {
		s.mu.Lock()
		defer s.mu.Unlock()
		fmt.Fprintf(&s.log, format+"\n", args...)
	}}
	s.Cleanup(k.Close)
	return k
}

func (s *site) wantLoggedOnce(text string) {
	s.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if strings.Count(s.log.String(), text) != 1 {
		s.Errorf("%q is not once in:\n%s", text, &s.log)
	}
}

func (s *site) seal() []byte {
	return must.Get(abe.SealBytes(nil, medics, must.Get(abe.ParsePublicKey(must.Get(s.Public(authority.Export{})), schemes...))))
}

func TestARunningSeriesEndsAtARotation(t *testing.T) {
	s := newSite(t)
	s.source.Interval = 5 * time.Millisecond
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	series := s.keeper("public").Series(ctx, medics)
	first := must.Get(series.Seal(nil))

	must.Get(s.AddAttribute(policy.Attribute{Dimension: "Role", Value: "Cook"}, authority.Rank{}))
	for asked := s.requests.Load(); s.requests.Load() < asked+2; {
		time.Sleep(time.Millisecond)
	}
	if must.Get(series.Seal(nil)).Series != first.Series {
		t.Error("a change that altered no secret ended the series")
	}

	rotated := must.Get(s.Rotate())
	for deadline := time.Now().Add(time.Minute); must.Get(series.Seal(nil)).Epoch != rotated.Epoch; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the series goes on")
		}
	}
	if s.publicRevision() != rotated.Revision {
		t.Error("the new key was not stored")
	}
}

// Once the authority has the confirmation, its operator takes the revocation to be in effect.
func TestASeriesEndsBeforeItsNewKeyIsConfirmed(t *testing.T) {
	s := newSite(t)
	k := s.keeper("public")
	series := k.Series(t.Context(), medics)
	must.Get(series.Seal(nil))
	rotated := must.Get(s.Rotate())
	var epoch atomic.Uint32
	watching := coap.HandlerFunc(func(r *coap.Request) *coap.Response {
		epoch.Store(must.Get(series.Seal(nil)).Epoch)
		return s.keys.ServeCoAP(r)
	})
	s.impostor.Store(&watching)
	if k.Check(t.Context()); epoch.Load() != rotated.Epoch {
		t.Errorf("at the confirmation it sealed in epoch %d", epoch.Load())
	}
}

func TestASlowDownloadDoesNotUndoAnotherProgramsNewerKey(t *testing.T) {
	s := newSite(t)
	must.Get(s.Rotate())
	slow := coap.HandlerFunc(func(r *coap.Request) *coap.Response {
		resp := s.keys.ServeCoAP(r)
		if r.Target() == gateway.PublicKeyPath {
			must.Get(s.Rotate())
			must.Succeed(t, os.Remove(s.path("public")))
			s.write("public", must.Get(s.PublicTo(s.peer)))
		}
		return resp
	})
	s.impostor.Store(&slow)
	if s.keeper("public").Check(t.Context()); s.publicRevision() != 3 {
		t.Errorf("the file has gone back to revision %d", s.publicRevision())
	}
}

func TestASilentAuthorityCostsOneTimeoutAndOneWarning(t *testing.T) {
	s := newSite(t)
	silent := must.Get(net.ListenPacket("udp", "127.0.0.1:0"))
	defer silent.Close()
	s.source.Servers, s.source.Timeout = []string{"coap://" + silent.LocalAddr().String()}, 10*time.Millisecond
	k := s.keeper("public")
	must.Get(k.Series(t.Context(), medics).Seal(nil))
	k.Check(t.Context())
	s.wantLoggedOnce("out of reach")
}

func TestOnlyThePinnedAuthorityIsBelieved(t *testing.T) {
	s := newSite(t)
	must.Get(s.Rotate())
	must.Succeed(t, os.Mkdir(s.path("trusted"), 0o700))
	s.write("trusted/office.cred", s.read("office.cred"))
	s.source.Settings.Trust = []string{s.path("trusted")}
	genuine := s.source.Authority
	s.source.Authority = strings.Repeat("0", 64) // so the folder now vouches for another
	s.keeper("public").Check(t.Context())
	if s.wantLoggedOnce("another credential"); s.requests.Load() > 0 || s.publicRevision() != 1 {
		t.Error("the key was asked for")
	}
	s.source.Authority = genuine
	if s.keeper("public").Check(t.Context()); s.publicRevision() != 2 {
		t.Error("the pinned authority was not believed")
	}
}

func TestAKeyIsReplacedOnlyByANewerCopyOfItself(t *testing.T) {
	s, other := newSite(t), newSite(t)
	older := s.read("public")
	must.Get(s.Rotate())
	s.write("public", must.Get(s.PublicTo(s.peer)))
	must.Get(other.Rotate())
	must.Get(other.Rotate())
	for why, key := range map[string][]byte{"older revision 1": older, "another authority's": must.Get(other.PublicTo(other.peer))} {
		s.offer(key)
		s.keeper("public").Check(t.Context())
		if s.wantLoggedOnce(why); s.publicRevision() != 2 {
			t.Errorf("%s: the key was replaced", why)
		}
	}
	must.Get(s.Rotate())
	s.offer(must.Get(s.PublicTo(s.peer)))
	if s.keeper("public").Check(t.Context()); s.publicRevision() != 3 {
		t.Error("a newer key from an authority that cannot check was not taken")
	}
}

func TestARunningSealerIgnoresAFileThatHasGoneBack(t *testing.T) {
	s := newSite(t)
	older, k := s.read("public"), s.keeper("public")
	rotated := must.Get(s.Rotate())
	k.Check(t.Context())
	s.write("public", older)
	s.offer(older)
	if k.Check(t.Context()); must.Get(k.PublicKeys())[0].Info().Epoch != rotated.Epoch {
		t.Error("the older key is in use")
	}
}

func TestAPostQuantumKeyIsNotReplacedByAClassicalOne(t *testing.T) {
	var f file
	f.current.Store(&key{KeySummary: abe.KeySummary{Info: abe.Info{PostQuantum: true}}})
	must.Fail(t, f.accept(new(key)), "not post-quantum")
}

func TestAKeyThatWouldStopTheSealerIsNotTaken(t *testing.T) {
	s := newSite(t)
	master, public := s.read("authority/master.key"), s.read("authority/public.key")
	must.Get(s.AddAttribute(role("Cook"), authority.Rank{}))
	s.write("public", must.Get(s.PublicTo(s.peer)))
	s.write("authority/master.key", master)
	s.write("authority/public.key", public)
	must.Get(s.Recover(authority.Recovery{}))
	must.Get(s.keeper("public").Series(t.Context(), to("Role::Cook")).Seal(nil))
	s.wantLoggedOnce("will not do")
}

func TestAReaderThatIsBehindAsksAtOnceButNotOverAndOver(t *testing.T) {
	s := newSite(t)
	k := s.keeper("user")
	must.Get(k.UserKeys(t.Context(), false))
	must.Get(s.Rotate())
	must.Get(abe.OpenBytes(s.seal(), must.Get(k.UserKeys(t.Context(), true))...))
	asked := s.requests.Load()
	for range 3 {
		must.Get(k.UserKeys(t.Context(), true))
	}
	if n := s.requests.Load() - asked; n != 1 {
		t.Errorf("a false claim of a later epoch made %d requests", n)
	}
}

func TestAReaderKeepsWhatARestoredAuthorityForgot(t *testing.T) {
	for _, writable := range []bool{true, false} {
		s := newSite(t)
		master, public := s.read("authority/master.key"), s.read("authority/public.key")
		must.Get(s.Rotate())
		forgotten, k := s.seal(), s.keeper("user")
		k.Check(t.Context())
		s.write("authority/master.key", master)
		s.write("authority/public.key", public)

		k.Check(t.Context())
		if _, err := s.Public(authority.Export{}); !errors.Is(err, authority.ErrRestored) {
			t.Fatalf("after the reader's check: %v", err)
		}
		s.wantLoggedOnce("restored from a backup")
		must.Get(s.Recover(authority.Recovery{}))
		if !writable {
			must.Succeed(t, os.Remove(s.path("user")))
		}
		if k.Check(t.Context()); writable {
			k = s.keeper("user") // as after a restart
		}
		keys := must.Get(k.UserKeys(t.Context(), false))
		must.Get(abe.OpenBytes(forgotten, keys...))
		must.Get(abe.OpenBytes(s.seal(), keys...))
		latest := must.Get(abe.ParsePublicKey(s.read("authority/public.key"), schemes...))
		forPilots := must.Get(abe.SealBytes(nil, abe.Address{Policy: policy.MustParse("Role::Pilot")}, latest))
		if _, err := abe.OpenBytes(forPilots, keys...); !errors.Is(err, abe.ErrAccess) || errors.Is(err, abe.ErrLaterEpoch) {
			t.Errorf("what is for others: %v", err)
		}
	}
}

func TestTheDevicesFolderCanBeMoved(t *testing.T) {
	s := newSite(t)
	s.keeper("public")
	must.Get(s.Rotate())
	moved := t.TempDir()
	for _, name := range []string{"public", "public" + SourceSuffix, "device.key", "office.cred"} {
		must.Succeed(t, os.Rename(s.path(name), filepath.Join(moved, name)))
	}
	k := &Keeper{Paths: []string{filepath.Join(moved, "public")}, Schemes: schemes, Logf: t.Logf}
	defer k.Close()
	if k.Check(t.Context()); must.Get(k.PublicKeys())[0].Info().Epoch != 1 {
		t.Error("the key was not brought up to date")
	}
}

func TestAStrangersSourceIsIgnored(t *testing.T) {
	s := newSite(t)
	k := s.keeper("public")
	if err := os.Chown(s.path("public"+SourceSuffix), os.Getuid()+1, -1); err != nil {
		t.Skipf("cannot give a file away: %v", err)
	}
	if k.Fetched() {
		t.Error("the source is in use")
	}
	s.wantLoggedOnce("another user")
	must.Get(k.PublicKeys())
}

func TestTheGoldenSourceIsReadAndWrittenBack(t *testing.T) {
	golden, path := must.Get(os.ReadFile("testdata/v1.source")), filepath.Join(t.TempDir(), "key")
	must.Succeed(t, must.Get(parseSource(golden, filepath.Dir(path))).Remember(path))
	if got := must.Get(os.ReadFile(path + SourceSuffix)); string(got) != string(golden) {
		t.Errorf("written back as %s", got)
	}
	_, err := parseSource([]byte(`{"version": 2, "new": 1}`), "")
	must.Fail(t, err, "format version 2")
}

func FuzzSource(f *testing.F) {
	f.Add(must.Get(os.ReadFile("testdata/v1.source")))
	f.Fuzz(func(t *testing.T, data []byte) {
		if s, err := parseSource(data, "."); err == nil && (len(s.Servers) == 0 || s.Authority == "" || s.Interval < 0) {
			t.Errorf("accepted %+v", s)
		}
	})
}
