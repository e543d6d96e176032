package coap

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/nettest"
	"github.com/tarn/tarn/internal/wire/coapmsg"
	"github.com/tarn/tarn/oscore"
)

// wantFreshNonces fails if an endpoint used a Partial IV on two different
// messages. The recording must be of one session.
func (w *world) wantFreshNonces() {
	w.Helper()
	seen := map[string][]byte{}
	for _, d := range w.wire.Datagrams() {
		m := parse(d.Data)
		if h, err := oscore.ParseHeader(m); err == nil && h.PartialIV != nil {
			key := fmt.Sprintf("%v %x", d.From.Addr(), h.PartialIV)
			if earlier, ok := seen[key]; ok && !bytes.Equal(earlier, m.Payload) {
				w.Errorf("the nonce %s was used twice", key)
			}
			seen[key] = m.Payload
		}
	}
}

func TestStoredSessionOutlivesBothSides(t *testing.T) {
	simulate(t, "pq-kem", func(w *world) {
		// Each run gets a copy of what was durable while the last was still
		// running, as after a power cut.
		clientStore, serverStore := new(memoryStore), new(memoryStore)
		w.shelf.set("/x", noise(3000))
		var keys keyring
		for run := range 4 {
			srv := w.serve(&Server{Store: serverStore})
			c := w.dial(&Client{Store: clientStore, Trace: &Trace{UnsafeKeyLog: keys.add}})
			for range 20 {
				wantEcho(w.T, c, nil)
			}
			wantGet(w.T, c, "/x", noise(3000))
			if info := must.Get(c.Connect(w.Context())); info.Resumed != (run > 0) || info.Peer.Name != "gateway" || info.Peer.Protection != edhoc.PostQuantum {
				w.Errorf("run %d: %+v", run, info)
			}
			synctest.Wait()
			clientStore, serverStore = &memoryStore{records: clientStore.snapshot()}, &memoryStore{records: serverStore.snapshot()}
			w.crash(srv)
			must.Do(c.Close()) // It writes to the store that is left behind.
		}
		w.wantSessions(1)
		w.wantCalls(4 * 21)
		w.wantUniqueNonces(&keys)

		w.serve(&Server{Store: serverStore, Trace: &Trace{UnsafeKeyLog: keys.addServers}})
		for _, d := range w.wire.Datagrams() {
			if d.To == serverAddr && coapmsg.IsProtected(parse(d.Data)) {
				w.net.Inject(d)
				synctest.Wait()
			}
		}
		w.wantCalls(4 * 21)
		w.wantUniqueNonces(&keys)
	})
}

func TestPostAfterTheServerLostAStoredSession(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		srv, store := w.serve(&Server{}), new(memoryStore)
		must.Do(w.connect(&Client{Store: store}).Close())
		w.crash(srv)
		w.serve(&Server{})
		c := w.dial(&Client{Store: store})
		wantEcho(w.T, c, nil)
		if must.Do(c.Close()); len(store.snapshot()) != 1 {
			w.Errorf("the store has %d sessions, want only the new one", len(store.snapshot()))
		}
	})
}

func TestStoredSessionIsOnlyForItsKeyAndServer(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		w.serve(&Server{})
		store := new(memoryStore)
		must.Do(w.connect(&Client{Store: store}).Close())
		other := newPair("classic")
		for name, config := range map[string]edhoc.Config{
			"another key":    {Keys: []*cred.Key{other.SensorKey}, Trust: w.SensorTrust},
			"another server": {Keys: []*cred.Key{w.SensorKey}, Trust: other.SensorTrust},
			"another name":   {Keys: []*cred.Key{w.SensorKey}, Trust: w.SensorTrust, Peer: "printer"},
		} {
			c := w.dial(&Client{Store: store, EDHOC: must.Get(edhoc.NewEndpoint(config))})
			if _, err := c.Connect(w.Context()); err == nil {
				w.Errorf("%s used the stored session", name)
			}
		}
		if !must.Get(w.dial(&Client{Store: store}).Connect(w.Context())).Resumed {
			w.Error("the owner lost its session")
		}
	})
}

func TestUnconfirmedSessionIsNotStored(t *testing.T) {
	simulate(t, "pq-kem", func(w *world) {
		w.serve(&Server{})
		w.net.SetFilter(func(d nettest.Datagram) bool { return !coapmsg.IsProtected(parse(d.Data)) })
		store := new(memoryStore)
		c := w.dial(&Client{Store: store})
		_, err := c.Connect(w.Context())
		wantError(w.T, err, ErrUnreachable)
		if must.Do(c.Close()); len(store.snapshot()) != 0 {
			w.Error("keys were stored before the server had confirmed them")
		}
	})
}

// endings records why sessions ended.
type endings struct {
	mu      sync.Mutex
	reasons []EndReason
}

func (e *endings) trace() *Trace {
	return &Trace{SessionEnd: func(_ SessionInfo, why EndReason) {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.reasons = append(e.reasons, why)
	}}
}

func (e *endings) want(t *testing.T, want ...EndReason) {
	t.Helper()
	e.mu.Lock()
	defer e.mu.Unlock()
	if fmt.Sprint(e.reasons) != fmt.Sprint(want) {
		t.Errorf("sessions ended with %v, want %v", e.reasons, want)
	}
}

func TestSessionsExpire(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		var atServer, atClient endings
		store := new(memoryStore)
		srv := w.serve(&Server{SessionLifetime: time.Hour, Store: store, Trace: atServer.trace()})
		c := w.connect(&Client{SessionLifetime: time.Hour, Trace: atClient.trace()})
		p := w.raw(rawAddress).handshake()

		// The client renews first, so that not even a POST is lost to it.
		time.Sleep(55 * time.Minute)
		wantEcho(w.T, c, nil)
		atClient.want(w.T, EndedByAge)
		w.wantCode(p.call(request(POST, "/x", nil)), Changed)

		time.Sleep(5 * time.Minute)
		protected, _ := p.protect(request(POST, "/x", nil))
		w.wantCode(p.ask(protected), Unauthorized)
		time.Sleep(2 * time.Minute)
		atServer.want(w.T, EndedByAge, EndedByAge)
		if len(srv.Sessions()) != 1 || len(store.snapshot()) != 1 {
			w.Errorf("%d sessions are held and %d stored", len(srv.Sessions()), len(store.snapshot()))
		}
	})
}

func TestSessionEndsWithItsTrust(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		var ends endings
		store := new(memoryStore)
		srv := w.serve(&Server{Store: store, Trace: ends.trace()})
		c, idle := w.connect(&Client{}), w.connect(&Client{})
		w.GatewayTrust.Replace(new(cred.Set))
		_, err := c.Get(w.Context(), "/x")
		wantError(w.T, err, ErrRefused)
		ends.want(w.T, EndedByTrust)

		// A restart does not bring the other one back.
		w.crash(srv)
		if srv = w.serve(&Server{Store: store}); len(srv.Sessions()) != 0 {
			w.Errorf("restored %+v", srv.Sessions())
		}

		w.GatewayTrust.Replace(must.Get(cred.NewSet(w.SensorKey.Credential())))
		must.Get(idle.Connect(w.Context()))
		w.SensorTrust.Replace(newPair("classic").SensorTrust)
		_, err = idle.Get(w.Context(), "/x")
		wantError(w.T, err, ErrRefused)
		w.wantCalls(0)
	})
}

func TestSessionEndsWithItsCredential(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		end := time.Now().Add(time.Hour)
		certificate := must.Get(cred.FromCertificate(cred.Certificate{
			Chain: [][]byte{noise(100)}, Names: []string{"sensor"}, Key: w.SensorKey.Credential().PublicKey(), NotAfter: end,
		}))
		key := must.Get(cred.NewKey(certificate, w.SensorKey.Private())).WithProfile("classic")
		w.GatewayTrust.Replace(must.Get(cred.NewSet(certificate)))
		srv := w.serve(&Server{})
		c := w.connect(&Client{EDHOC: must.Get(edhoc.NewEndpoint(edhoc.Config{Keys: []*cred.Key{key}, Trust: w.SensorTrust}))})
		if got := srv.Sessions()[0].Expires; !got.Equal(end) {
			w.Errorf("the session expires at %v, the credential at %v", got, end)
		}
		time.Sleep(time.Hour)
		_, err := c.Get(w.Context(), "/x")
		wantError(w.T, err, ErrRefused)
	})
}

func TestUsageLimit(t *testing.T) {
	t.Run("the client rekeys", func(t *testing.T) {
		simulate(t, "classic", func(w *world) {
			var ends endings
			var used *oscore.Context
			w.serve(&Server{})
			c := &Client{Trace: ends.trace()}
			c.Trace.UnsafeKeyLog = func(cfg oscore.Config) {
				cfg.Sequence = oscore.UsageLimit/2 - 5
				used = must.Get(oscore.NewContext(cfg))
			}
			w.connect(c).running.upstreams[0].Session().ChangeKeys(used)
			wantEcho(w.T, c, noise(10_000)) // A transfer that has begun goes on.
			w.wantSessions(1)
			wantEcho(w.T, c, nil)
			w.wantSessions(2)
			ends.want(w.T, EndedByUsage)
		})
	})
	t.Run("the server insists", func(t *testing.T) {
		simulate(t, "classic", func(w *world) {
			var ends endings
			w.serve(&Server{Trace: ends.trace()})
			p := w.raw(rawAddress)
			w.connect(&Client{Trace: &Trace{UnsafeKeyLog: func(cfg oscore.Config) {
				cfg.Sequence = oscore.UsageLimit
				p.context = must.Get(oscore.NewContext(cfg))
			}}})
			protected, _ := p.protect(request(POST, "/x", nil))
			w.wantCode(p.ask(protected), Unauthorized)
			ends.want(w.T, EndedByUsage)
		})
	})
}

func TestListAndEndSessions(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		store := new(memoryStore)
		srv := w.serve(&Server{Store: store})
		first, second := w.raw("10.0.0.3:1").handshake(), w.raw("10.0.0.3:2").handshake()
		list := srv.Sessions()
		if len(list) != 2 || list[0].ID == list[1].ID || list[0].Addr.String() != "10.0.0.3:1" || list[0].Peer.Name != "sensor" {
			w.Fatalf("sessions: %+v", list)
		}
		if n := must.Get(srv.EndSessions(func(s SessionInfo) bool { return s.ID == list[0].ID })); n != 1 || len(store.snapshot()) != 1 {
			w.Errorf("ended %d, and %d are stored", n, len(store.snapshot()))
		}
		protected, _ := first.protect(request(POST, "/x", nil))
		w.wantCode(first.ask(protected), Unauthorized)
		w.wantCode(second.call(request(POST, "/x", nil)), Changed)
	})
}

// fixedPair returns the two ends of a fixed context.
func fixedPair(name string, clientID, idContext []byte, windowLost bool) (client, server FixedContext) {
	cfg := oscore.Config{MasterSecret: []byte(name + " has a secret"), IDContext: idContext, SenderID: clientID, RecipientID: []byte{0x77}}
	client = FixedContext{"gateway", must.Get(oscore.NewContext(cfg))}
	cfg.SenderID, cfg.RecipientID, cfg.WindowLost = cfg.RecipientID, cfg.SenderID, windowLost
	return client, FixedContext{name, must.Get(oscore.NewContext(cfg))}
}

func TestFixedContextsBesideEDHOC(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		clients, srv := map[string]*Client{"sensor": {}}, &Server{EDHOC: w.Gateway}
		for name, ids := range map[string][2][]byte{
			"empty": {{}, nil}, "lowest": {edhoc.ConnID(1), nil}, "shared": {{9}, nil}, "sharing": {{9}, {1, 2}},
		} {
			client, server := fixedPair(name, ids[0], ids[1], name != "empty")
			clients[name], srv.Fixed = &Client{Fixed: &client}, append(srv.Fixed, server)
		}
		srv.Handler = HandlerFunc(func(r *Request) *Response { return Bytes(Changed, []byte(r.Peer.Name)) })
		w.serve(srv)
		for range 2 {
			for name, c := range clients {
				if got, err := fetch(w.dial(c).Post(w.Context(), "/", nil)); string(got) != name {
					w.Errorf("%s was taken for %q, %v", name, got, err)
				}
			}
		}

		for _, id := range [][]byte{{9}, {10}} {
			wrong, _ := fixedPair("wrong", id, nil, false)
			_, err := w.dial(&Client{Fixed: &wrong}).Get(w.Context(), "/")
			wantError(w.T, err, ErrRefused)
		}
	})
}

func TestOneEchoRestoresWindowAndProvesAddress(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		client, server := fixedPair("a", []byte{1}, nil, true)
		w.serve(&Server{Fixed: []FixedContext{server}})
		w.shelf.set("/x", noise(1000))
		p := w.raw(rawAddress)
		p.context = client.Context
		echo := w.echoing(p.call(request(GET, "/x", nil)))
		w.wantCalls(0)
		w.wantCode(p.call(request(GET, "/x", nil, echo)), Content)
	})
}

func TestLogsHoldNoSecretAndNoRawName(t *testing.T) {
	p := newPair("classic")
	key := must.Get(must.Get(edhoc.ParseProfile("classic")).GenerateKey(edhoc.Initiator, "evil\n\x1b[2J\u202e", nil))
	p.GatewayTrust.Replace(must.Get(cred.NewSet(key.Credential())))
	p.Sensor = must.Get(edhoc.NewEndpoint(edhoc.Config{Keys: []*cred.Key{key}, Trust: p.SensorTrust}))
	simulateWith(t, p, nettest.Faults{}, func(w *world) {
		var log bytes.Buffer
		var secret []byte
		logger := slog.New(slog.NewJSONHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))
		srv := w.serve(&Server{Logger: logger, Trace: &Trace{UnsafeKeyLog: func(cfg oscore.Config) { secret = bytes.Clone(cfg.MasterSecret) }}})
		wantEcho(w.T, w.dial(&Client{Logger: logger}), []byte("private reading"))
		must.Get(srv.EndSessions(func(SessionInfo) bool { return true }))
		flood := w.raw(rawAddress)
		for range 500 {
			flood.ask(edhocRequest([]byte{0xf5, 0}))
		}

		text := log.String()
		if !strings.Contains(text, "session established") || !strings.Contains(text, "session ended") || strings.Count(text, "\n") > 30 {
			w.Errorf("the log: %s", text)
		}
		for _, unwanted := range []string{hex.EncodeToString(secret), "private reading", "\u202e", `\u001b`} {
			if strings.Contains(text, unwanted) {
				w.Errorf("the log has %q", unwanted)
			}
		}
	})
}

func TestFailedHandshakeIsLoggedAsAWarning(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		var log bytes.Buffer
		w.serve(&Server{Logger: slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelWarn}))})
		w.raw(rawAddress).ask(edhocRequest([]byte{coapmsg.PrefixMessage1, 0}))
		if !strings.Contains(log.String(), "handshake failed") {
			w.Errorf("the log has %q", log.String())
		}
	})
}
