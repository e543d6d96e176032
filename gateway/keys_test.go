package gateway_test

import (
	"io"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/authority"
	"github.com/tarn/tarn/abe/covercrypt"
	"github.com/tarn/tarn/abe/policy"
	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/nettest"
	"github.com/tarn/tarn/internal/test/vectors"
)

type keysFixture struct {
	*testing.T
	*gateway.Keys
}

// newKeysFixture returns an authority in which medic is enrolled, and sensor as a sealer.
func newKeysFixture(t *testing.T, options map[string]string) keysFixture {
	t.Helper()
	f, dir := keysFixture{t, &gateway.Keys{Logger: slog.New(slog.DiscardHandler)}}, t.TempDir()
	structure, err := policy.ParseStructure([]byte(`{"dimensions": [{"name": "Role", "values": ["Medic", "Pilot"]}]}`))
	must.Succeed(f, err)
	_, err = authority.Create(dir, covercrypt.Scheme(), abe.Config{Structure: structure, Options: options})
	must.Succeed(f, err)
	f.Authority, err = authority.Open(dir, covercrypt.Scheme())
	must.Succeed(f, err)
	_, err = f.Authority.Enrol(authority.Enrolment{Peer: medic.ID, Request: authority.Request{Name: "medic", Address: abe.Address{Attributes: policy.MustParseSet("Role::Medic")}}})
	must.Succeed(f, err)
	_, err = f.Authority.Enrol(authority.Enrolment{Peer: sensor.ID, Request: authority.Request{Name: "sensor"}, Sealer: true})
	must.Succeed(f, err)
	return f
}

// ask checks the response's code, and that it holds a key exactly if it succeeds.
func (f keysFixture) ask(peer *coap.Peer, p edhoc.Protection, method coap.Code, target, body string, want coap.Code) abe.KeySummary {
	f.Helper()
	r, err := coap.NewRequest(f.Context(), method, target, strings.NewReader(body))
	must.Succeed(f, err)
	r.Peer = &coap.Peer{ID: peer.ID, Name: peer.Name, Protection: p}
	resp := f.ServeCoAP(r)
	data, err := io.ReadAll(resp.Body)
	must.Succeed(f, err)
	key, err := abe.InspectKey(data)
	if resp.Code != want || (err == nil) != want.Success() {
		f.Errorf("%v %s by %s: got %v %.80q, want %v", method, target, peer.Name, resp.Code, data, want)
	}
	return key
}

func TestOnlyTheEnrolledCredentialGetsTheKey(t *testing.T) {
	f := newKeysFixture(t, nil)
	if key := f.ask(medic, edhoc.PostQuantum, coap.POST, "/abe/key", "", coap.Content); key.Holder != "medic" {
		t.Errorf("got the key of %q", key.Holder)
	}
	f.ask(sensor, edhoc.PostQuantum, coap.POST, "/abe/key", "", coap.Forbidden)
	for _, path := range []string{"/abe/key", "/abe/public"} {
		f.ask(&coap.Peer{ID: "unenrolled", Name: "medic"}, edhoc.PostQuantum, coap.GET, path, "", coap.Forbidden)
	}
	f.ask(medic, edhoc.PostQuantum, coap.GET, "/abe/key?name=sensor", "", coap.BadRequest)
	f.ask(medic, edhoc.PostQuantum, coap.PUT, "/abe/key", "", coap.MethodNotAllowed)
	f.ask(medic, edhoc.PostQuantum, coap.PUT, "/objects/vitals", "72", coap.NotFound)

	_, err := f.Authority.Revoke("medic")
	must.Succeed(f, err)
	f.ask(medic, edhoc.PostQuantum, coap.GET, "/abe/key", "", coap.Forbidden)
	f.ask(medic, edhoc.PostQuantum, coap.GET, "/abe/public", "", coap.Forbidden)
}

func TestAPostQuantumKeyNeedsAPostQuantumSession(t *testing.T) {
	hybrid, classic := newKeysFixture(t, nil), newKeysFixture(t, map[string]string{"classic": "true"})
	for _, p := range []edhoc.Protection{edhoc.Classical, edhoc.PostQuantumSecrecy} {
		for _, path := range []string{"/abe/key", "/abe/public"} {
			hybrid.ask(medic, p, coap.GET, path, "", coap.Forbidden)
			classic.ask(medic, p, coap.GET, path, "", coap.Content)
		}
	}
}

func TestAClassicalAuthorityKeepsItsPostQuantumKeysFromAClassicalSession(t *testing.T) {
	var mixed struct{ MSK vectors.Hex } // only Security::High is hybrid
	vectors.Recorded(t, "abe/covercrypt-16-mlkem512.json", &mixed)
	master, _, err := covercrypt.ImportCosmian(mixed.MSK, covercrypt.ImportOptions{AllowClassic: true})
	must.Succeed(t, err)
	dir := must.Get(authority.Adopt(t.TempDir(), master.(abe.MasterKey))).Dir
	f := keysFixture{t, &gateway.Keys{Authority: must.Get(authority.Open(dir, covercrypt.Scheme())), Logger: slog.New(slog.DiscardHandler)}}
	for peer, holds := range map[*coap.Peer]string{medic: "Security::High", sensor: "Security::Medium"} {
		req := authority.Request{Name: peer.Name, Address: abe.Address{Attributes: policy.MustParseSet(holds)}}
		must.Get(f.Authority.Enrol(authority.Enrolment{Peer: peer.ID, Request: req}))
	}
	f.ask(medic, edhoc.Classical, coap.GET, "/abe/key", "", coap.Forbidden)
	f.ask(medic, edhoc.PostQuantum, coap.GET, "/abe/key", "", coap.Content)
	f.ask(sensor, edhoc.Classical, coap.GET, "/abe/key", "", coap.Content)
}

func TestThePublicKeyIsServedWholeOrByPolicy(t *testing.T) {
	f := newKeysFixture(t, nil)
	get := func(method coap.Code, query, body string, want coap.Code) abe.KeySummary {
		t.Helper()
		return f.ask(sensor, edhoc.PostQuantum, method, "/abe/public"+query, body, want)
	}
	before := get(coap.GET, "", "", coap.Content)
	_, err := f.Authority.Rotate()
	must.Succeed(f, err)
	if after := get(coap.GET, "", "", coap.Content); after.Epoch != before.Epoch+1 {
		t.Errorf("after a rotation the key is from epoch %d", after.Epoch)
	}
	if key := get(coap.FETCH, "?policy=Role::Pilot", "Role::Medic\n", coap.Content); key.Scope != "Role::Medic; Role::Pilot" {
		t.Errorf("the slice is for %q", key.Scope)
	}
	get(coap.GET, "?policy=Role::Cook", "", coap.BadRequest)
	get(coap.GET, "?policy=Role::Medic&&Role::Pilot", "", coap.BadRequest)
	get(coap.FETCH, "", "Role::Medic)", coap.BadRequest)
	get(coap.FETCH, "", strings.Repeat("Role::Medic\n", 17), coap.BadRequest)
}

func TestRevocationHoldsAgainstARequestThatHasBegun(t *testing.T) {
	f := newKeysFixture(t, nil)
	r := must.Get(coap.NewRequest(t.Context(), coap.FETCH, "/abe/public", nil))
	r.Peer, r.Body = &coap.Peer{ID: medic.ID, Protection: edhoc.PostQuantum}, interruption(func() {
		f.ask(sensor, edhoc.PostQuantum, coap.GET, "/abe/public", "", coap.Content) // a slow body holds up nobody
		must.Get(f.Authority.Revoke("medic"))
	})
	if resp := f.ServeCoAP(r); resp.Code != coap.Forbidden {
		t.Errorf("got %v", resp.Code)
	}
}

// A logHook is a log's output, at each line of which something else happens.
type logHook func()

func (f logHook) Write(p []byte) (int, error) {
	f()
	return len(p), nil
}

func TestOneRequestDoesNotHoldUpAnother(t *testing.T) {
	f := newKeysFixture(t, nil)
	var during abe.KeySummary
	f.Logger = slog.New(slog.NewTextHandler(logHook(func() {
		during = f.ask(sensor, edhoc.PostQuantum, coap.GET, "/abe/public", "", coap.Content)
	}), nil))
	if f.ask(medic, edhoc.PostQuantum, coap.GET, "/abe/key", "", coap.Content); during.Kind != abe.KindPublicKey {
		t.Errorf("a request during another got %+v", during)
	}
}

func TestRenamesCrossOnlyWhatTheKeyMay(t *testing.T) {
	f := newKeysFixture(t, nil)
	f.ask(&coap.Peer{ID: "unenrolled"}, edhoc.PostQuantum, coap.FETCH, gateway.RenamesPath, "\x00", coap.Forbidden)
	f.ask(sensor, edhoc.Classical, coap.FETCH, gateway.RenamesPath, "\x00", coap.Forbidden)
	f.ask(sensor, edhoc.PostQuantum, coap.FETCH, gateway.RenamesPath, "\x00\x00", coap.BadRequest)
	key := f.ask(sensor, edhoc.PostQuantum, coap.GET, "/abe/public", "", coap.Content)
	impostor := coap.HandlerFunc(func(*coap.Request) *coap.Response { return coap.Bytes(coap.Content, []byte{0x80}) })
	synctest.Test(t, func(t *testing.T) {
		_, err := gateway.FetchRenames(t.Context(), serveFleet(t, "classic", impostor, nettest.Faults{}).collection().Client, key)
		must.Fail(t, err, "needs a post-quantum session")
	})
}

func TestDeviceTakesNoPostQuantumKeyFromAClassicalSession(t *testing.T) {
	key := must.Get(newKeysFixture(t, nil).Authority.Public(authority.Export{}))
	impostor := coap.HandlerFunc(func(*coap.Request) *coap.Response { return coap.Bytes(coap.Content, key) })
	for profile, taken := range map[string]bool{"classic": false, "pq-kem": true} {
		synctest.Test(t, func(t *testing.T) {
			_, err := gateway.FetchPublicKey(t.Context(), serveFleet(t, profile, impostor, nettest.Faults{}).collection().Client)
			if taken {
				must.Succeed(t, err)
			} else {
				must.Fail(t, err, "needs a post-quantum session")
			}
		})
	}
}
