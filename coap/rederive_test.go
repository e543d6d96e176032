package coap

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"

	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/nettest"
	"github.com/tarn/tarn/internal/test/tier"
	"github.com/tarn/tarn/internal/wire/coapmsg"
	"github.com/tarn/tarn/oscore"
)

// These tests are about sessions from a store, which get new keys (RFC 8613, Appendix B.2).

func (m *memoryStore) copy() *memoryStore { return &memoryStore{records: m.snapshot()} }

// storedSession returns the stores of a client and a server that have had a session.
func (w *world) storedSession(keys *keyring) (client, server *memoryStore) {
	client, server = new(memoryStore), new(memoryStore)
	srv := w.serve(&Server{Store: server})
	must.Do(w.connect(&Client{Store: client, Trace: &Trace{UnsafeKeyLog: keys.add}}).Close())
	w.crash(srv)
	return client, server
}

// roundTrips returns how many f took.
func (w *world) roundTrips(f func()) int {
	before := len(w.wire.Datagrams())
	f()
	return (len(w.wire.Datagrams()) - before) / 2
}

func TestResumedSessionCostsOneRoundTrip(t *testing.T) {
	simulate(t, "pq-kem", func(w *world) {
		clientStore, serverStore := w.storedSession(new(keyring))
		w.serve(&Server{Store: serverStore})
		w.shelf.set("/x", noise(1000)) // too long for an address that is not proven
		for name, request := range map[string]func(*Client){
			"PUT":  func(c *Client) { must.Get(fetch(c.Put(w.Context(), "/y", strings.NewReader("21.5")))) },
			"POST": func(c *Client) { wantEcho(w.T, c, []byte("21.5")) },
			"GET":  func(c *Client) { wantGet(w.T, c, "/x", noise(1000)) },
		} {
			c := w.dial(&Client{Store: clientStore})
			if first, next := w.roundTrips(func() { request(c) }), w.roundTrips(func() { request(c) }); first != 2 || next != 1 {
				w.Errorf("a %s from a new port took %d round trips, and the next %d", name, first, next)
			}
			all := w.wire.Datagrams()
			if h := must.Get(oscore.ParseHeader(parse(all[len(all)-2].Data))); h.KIDContext != nil {
				w.Errorf("the next %s still has the kid context %x", name, h.KIDContext)
			}
			must.Do(c.Close())
		}
		w.wantSessions(1)
	})
}

func TestRunningClientOutlastsRestartsWithoutAHandshake(t *testing.T) {
	simulate(t, "pq-kem", func(w *world) {
		store := new(memoryStore)
		srv := w.serve(&Server{Store: store})
		c := w.connect(&Client{})
		w.shelf.set("/x", noise(10))
		for range 3 {
			w.crash(srv)
			srv = w.serve(&Server{Store: store})
			wantGet(w.T, c, "/x", noise(10))
		}
		w.wantSessions(1)
	})
}

func TestResumingWritesNothing(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		clientStore, serverStore := w.storedSession(new(keyring))
		clientStore.broken, serverStore.broken = true, true
		srv, c := w.serve(&Server{Store: serverStore}), w.dial(&Client{Store: clientStore})
		wantEcho(w.T, c, noise(3000))
		must.Succeed(w, errors.Join(c.Close(), srv.Close()))
	})
}

func TestStoreThatFailsCostsOnlyAHandshake(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		w.serve(&Server{})
		c := w.dial(&Client{Store: &memoryStore{broken: true}})
		wantEcho(w.T, c, nil)
		wantError(w.T, c.Close(), nil, "disk full")
	})
}

// The Master Secret is as good as the keys, so neither side may send anything that
// the keys from the handshake open.
func TestStoredSessionNeverSendsUnderItsOldKeys(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		var old keyring
		clientStore, serverStore := w.storedSession(&old)
		recorded := w.wire.Datagrams()
		w.wantUniqueNonces(&old)

		w.serve(&Server{Store: serverStore})
		for _, d := range recorded {
			w.net.Inject(d)
		}
		wantEcho(w.T, w.dial(&Client{Store: clientStore}), nil)
		for _, d := range w.wire.Datagrams()[len(recorded):] {
			if m := parse(d.Data); coapmsg.IsProtected(m) {
				if _, opened := old.open(m, toServer(d)); opened {
					w.Errorf("%x is under the old keys", d.Data)
				}
			}
		}
	})
}

func TestStoresThatAreCopiedRolledBackAndDamaged(t *testing.T) {
	p := newPair("classic")
	for seed := range tier.Pick[uint64](10, 100) {
		simulateWith(t, p, nettest.Faults{Seed: seed, Repeat: 0.1, Delay: 10 * time.Millisecond}, func(w *world) {
			var keys keyring
			d := newDice(seed, 0)
			// next returns what a side finds when it starts: its latest store, or any earlier one.
			next := func(images *[]*memoryStore) *memoryStore {
				store := oneOf(d, (*images)[len(*images)-1], oneOf(d, *images...)).copy()
				for key, record := range store.records {
					if d.chance(0.1) {
						store.records[key] = bytes.Clone(record)
						store.records[key][d.IntN(len(record))] ^= 1 << d.IntN(8)
					}
				}
				*images = append(*images, store)
				return store
			}
			clientImages, serverImages := []*memoryStore{{}}, []*memoryStore{{}}
			var srv *Server
			var c *Client
			for round := range 20 {
				if srv == nil || d.chance(0.4) {
					if srv != nil {
						w.crash(srv)
					}
					srv = w.serve(&Server{Store: next(&serverImages), Trace: &Trace{UnsafeKeyLog: keys.addServers}})
				}
				if c == nil || d.chance(0.6) {
					if c != nil {
						must.Do(c.Close())
					}
					c = w.dial(&Client{Store: next(&clientImages), Trace: &Trace{UnsafeKeyLog: keys.add}})
				}
				body := noise(100 + round)
				must.Get(fetch(c.Put(w.Context(), "/x", bytes.NewReader(body))))
				wantGet(w.T, c, "/x", body)
				time.Sleep(10 * time.Second)
			}
			w.wantUniqueNonces(&keys)
			if resumed := slices.DeleteFunc(keys.sessions, func(s *sessionKeys) bool { return s.IDContext == nil }); len(resumed) < 10 {
				w.Errorf("seed %d: only %d contexts were derived anew", seed, len(resumed))
			}
		})
	}
}

// Devices that are made from one disk image have the same session in their stores.
func TestClonesPartWithOneHandshake(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		var keys keyring
		image, serverStore := w.storedSession(&keys)
		w.serve(&Server{Store: serverStore})
		var clones []*Client
		for n := range 2 {
			store := &memoryStore{records: map[string][]byte{}}
			for key, record := range image.records {
				store.records[fmt.Sprint(key, n)] = record // as if in another process
			}
			clones = append(clones, w.dial(&Client{Store: store, Trace: &Trace{UnsafeKeyLog: keys.add}}))
		}
		for _, c := range slices.Repeat(clones, 2) {
			must.Get(fetch(c.Put(w.Context(), "/x", nil)))
		}
		for _, c := range clones {
			wantEcho(w.T, c, nil)
		}
		w.wantSessions(2)
		w.wantUniqueNonces(&keys)
	})
}

// withoutRederivation makes the server look like one that does not know Appendix B.2.
// It gives the answer, unless that is nil, to any request with a kid context.
func (w *world) withoutRederivation(answer *message.Message) {
	w.net.SetFilter(func(d nettest.Datagram) bool {
		req := parse(d.Data)
		if h, _ := oscore.ParseHeader(req); d.To != serverAddr || h.KIDContext == nil {
			return true
		}
		if answer != nil {
			m := *answer
			m.MessageID = req.MessageID
			if m.Type != message.Reset {
				m.Type, m.Token = message.Acknowledgement, req.Token
			}
			go w.net.Inject(nettest.Datagram{From: d.To, To: d.From, Data: encode(m)})
		}
		return false
	})
}

func TestServerThatCannotRederiveGetsAHandshake(t *testing.T) {
	for name, answer := range map[string]*message.Message{
		"4.01": new(oscore.ErrorResponse(oscore.ErrUnknownContext)), "4.00": new(oscore.ErrorResponse(oscore.ErrDecrypt)),
		"4.02": new(oscore.ErrorResponse(oscore.ErrMalformed)), "Reset": {Type: message.Reset}, "silence": nil,
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, "classic", func(w *world) {
				clientStore, serverStore := w.storedSession(new(keyring))
				w.serve(&Server{Store: serverStore})
				w.withoutRederivation(answer)
				if answer == nil { // It cannot be told from an outage, so only the next run makes one.
					c := w.dial(&Client{Store: clientStore})
					_, err := c.Post(w.Context(), "/x", nil)
					if wantError(w.T, err, ErrUnreachable); errors.Is(err, ErrOutcomeUnknown) {
						w.Errorf("the request never left, yet: %v", err)
					}
					must.Do(c.Close())
				}
				wantEcho(w.T, w.dial(&Client{Store: clientStore}), nil)
				w.wantSessions(2)
			})
		})
	}
}

// Such a client must be told in a way that it understands, or it would wait for ever.
func TestClientThatCannotRederiveIsRefusedInTheClear(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		store := new(memoryStore)
		srv := w.serve(&Server{Store: store})
		p := w.raw(rawAddress).handshake()
		w.crash(srv)
		w.serve(&Server{Store: store})
		protected, _ := p.protect(request(GET, "/x", nil))
		if resp := p.ask(protected); Code(resp.Code) != Unauthorized || coapmsg.IsProtected(resp) {
			w.Errorf("got %v", resp.String())
		}
	})
}

func TestPostThatBringsNewKeysRunsOnce(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		clientStore, serverStore := w.storedSession(new(keyring))
		w.restartAfter(2, w.serve(&Server{Store: serverStore}), serverStore)
		c := w.dial(&Client{Store: clientStore})
		began := time.Now()
		_, err := c.Post(w.Context(), "/x", nil)
		if wantError(w.T, err, ErrOutcomeUnknown, "restarted"); time.Since(began) > 10*time.Second {
			w.Errorf("it took %v", time.Since(began))
		}
		w.wantCalls(1)
		if n := w.roundTrips(func() { wantEcho(w.T, c, nil) }); n != 1 {
			w.Errorf("the next took %d round trips, although the server had offered keys", n)
		}
	})
}

func TestReplayedRederivationDisturbsNoSession(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		clientStore, serverStore := w.storedSession(new(keyring))
		w.serve(&Server{Store: serverStore})
		before := len(w.wire.Datagrams())
		earlier := w.dial(&Client{Store: clientStore})
		wantEcho(w.T, earlier, nil)
		must.Do(earlier.Close())
		c := w.connect(&Client{Store: clientStore})

		replayer := w.raw("10.0.0.4:0")
		for _, d := range w.wire.Datagrams()[before:] {
			if toServer(d) {
				replayer.write(d.Data)
				replayer.next()
				replayer.wantNoAmplification()
			}
		}
		w.wantCalls(1)
		if n := w.roundTrips(func() { wantEcho(w.T, c, nil) }); n != 1 {
			w.Errorf("the next request took %d round trips", n)
		}
	})
}

func TestNewKeysEndTheObservationsUnderTheOld(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		srv, store := w.serve(&Server{}), new(memoryStore)
		w.shelf.set("/x", []byte("0"))
		c := w.dial(&Client{Store: store})
		watch(w.T, c).want([]byte("0"))
		must.Do(c.Close())
		w.wantObservers(srv, 1)
		w.connect(&Client{Store: store})
		w.wantObservers(srv, 0)
	})
}

func TestFixedContextThatRederivesNeedsNoSequenceNumber(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		var keys keyring
		end := func(own byte, rederive bool, log func(oscore.Config)) FixedContext {
			return FixedContext{"peer", must.Get(oscore.NewContext(oscore.Config{
				MasterSecret: noise(16), SenderID: []byte{own}, RecipientID: []byte{1 - own}, Rederive: rederive, UnsafeKeyLog: log,
			}))}
		}
		c := w.dial(&Client{Fixed: new(end(0, true, keys.add))})
		for run := range 3 {
			srv := w.serve(&Server{Fixed: []FixedContext{end(1, true, keys.addServers)}})
			must.Get(fetch(c.Put(w.Context(), "/x", bytes.NewReader(noise(run+1)))))
			c = w.dial(&Client{Fixed: new(end(0, true, keys.add))})
			wantEcho(w.T, c, noise(run+1))
			w.crash(srv)
		}
		w.wantUniqueNonces(&keys)

		w.serve(&Server{Fixed: []FixedContext{end(1, false, nil)}})
		_, err := w.dial(&Client{Fixed: new(end(0, true, nil))}).Post(w.Context(), "/x", nil)
		wantError(w.T, err, ErrRefused, "deriving new keys")

		other, _ := fixedPair("b", []byte{0x77, 1}, []byte{1}, false)
		twin := FixedContext{"a", must.Get(oscore.NewContext(oscore.Config{MasterSecret: noise(16), RecipientID: other.Context.RecipientID(), Rederive: true}))}
		wantError(w.T, (&Server{Handler: w.shelf, Fixed: []FixedContext{other, twin}}).Start(), nil, "same Recipient ID")
	})
}

// One key fits several suites, so the keys and the trust may stay as they were.
func TestStoredSessionEndsWithItsProfile(t *testing.T) {
	p := newPair("classic")
	shortTags, longTags := must.Get(edhoc.ParseProfile("classic")), must.Get(edhoc.ParseProfile("dh/3"))
	endpoint := func(key *cred.Key, trust *cred.Set, profiles ...edhoc.Profile) *edhoc.Endpoint {
		return must.Get(edhoc.NewEndpoint(edhoc.Config{Keys: []*cred.Key{key}, Trust: trust, Profiles: profiles}))
	}
	for side, now := range map[string]struct{ gateway, sensor []edhoc.Profile }{
		"server": {[]edhoc.Profile{longTags}, []edhoc.Profile{shortTags, longTags}},
		"client": {[]edhoc.Profile{shortTags, longTags}, []edhoc.Profile{longTags}},
	} {
		simulateWith(t, p, nettest.Faults{}, func(w *world) {
			clientStore, serverStore := w.storedSession(new(keyring))
			w.serve(&Server{Store: serverStore, EDHOC: endpoint(p.GatewayKey, p.GatewayTrust, now.gateway...)})
			c := w.dial(&Client{Store: clientStore, EDHOC: endpoint(p.SensorKey, p.SensorTrust, now.sensor...)})
			if got := must.Get(c.Connect(w.Context())).Peer.Profile; got != longTags.String() {
				w.Errorf("a %s that allows only %v has a session under %s", side, longTags, got)
			}
		})
	}
}

// The configured keys may have been used before the peers took to deriving new ones,
// and a server that is restored from a backup cannot tell with which nonces.
func TestServerThatRederivesNeverUsesTheConfiguredKeys(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		p := w.raw(rawAddress)
		p.context = must.Get(oscore.NewContext(oscore.Config{MasterSecret: noise(16), SenderID: []byte{0}, RecipientID: []byte{1}}))
		recorded, _ := p.protect(request(POST, "/x", nil))
		for _, windowLost := range []bool{false, true} {
			srv := w.serve(&Server{Fixed: []FixedContext{{"peer", must.Get(oscore.NewContext(oscore.Config{
				MasterSecret: noise(16), SenderID: []byte{1}, RecipientID: []byte{0}, Rederive: true, WindowLost: windowLost,
			}))}}})
			if resp := p.ask(recorded); Code(resp.Code) != Unauthorized || coapmsg.IsProtected(resp) {
				w.Errorf("got %v", resp.String())
			}
			w.crash(srv)
		}
		w.wantCalls(0)
	})
}

// Neither a caller that gives up first nor a proxy's error may hide that the server is silent.
func TestUnansweredRederivationIsNotTriedForEver(t *testing.T) {
	for name, answer := range map[string]*message.Message{"silence": nil, "5.04": {Code: codes.GatewayTimeout}} {
		t.Run(name, func(t *testing.T) {
			simulate(t, "classic", func(w *world) {
				clientStore, serverStore := w.storedSession(new(keyring))
				w.serve(&Server{Store: serverStore})
				w.withoutRederivation(answer)
				run := func() error {
					ctx, cancel := context.WithTimeout(w.Context(), 30*time.Second)
					defer cancel()
					c := w.dial(&Client{Store: clientStore})
					_, err := c.Post(ctx, "/x", nil)
					return errors.Join(err, c.Close())
				}
				wantError(w.T, run(), nil, "deriving new keys")
				must.Succeed(w, run())
			})
		})
	}
}

func TestStoredSessionOutlastsAServerThatCannotBeDialled(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		clientStore, serverStore := w.storedSession(new(keyring))
		c := w.dial(&Client{Store: clientStore, DialPacket: func(context.Context, string) (net.PacketConn, net.Addr, error) {
			return nil, nil, errors.New("no route")
		}})
		_, err := c.Connect(w.Context())
		wantError(w.T, errors.Join(err, c.Close()), ErrUnreachable)
		w.serve(&Server{Store: serverStore})
		w.connect(&Client{Store: clientStore})
		w.wantSessions(1)
	})
}

func TestForgedLossThatCannotBeMendedIsForgotten(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		w.serve(&Server{})
		c := w.connect(&Client{})
		w.net.SetFilter(func(d nettest.Datagram) bool {
			req, m := parse(d.Data), oscore.ErrorResponse(oscore.ErrUnknownContext)
			m.Type, m.MessageID, m.Token = message.Acknowledgement, req.MessageID, req.Token
			go w.net.Inject(nettest.Datagram{From: d.To, To: d.From, Data: encode(m)})
			return false
		})
		_, err := c.Get(w.Context(), "/x")
		wantError(w.T, err, nil, "4.01")
		w.net.SetFilter(nil)
		if n := w.roundTrips(func() { wantEcho(w.T, c, nil) }); n != 1 {
			w.Errorf("the next request took %d round trips", n)
		}
	})
}

// libcoap may challenge request #2, and a POST could not be made again.
func TestNewKeysOfAFixedContextAreTestedBeforeAPost(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		end := func(own byte) FixedContext {
			return FixedContext{"peer", must.Get(oscore.NewContext(oscore.Config{
				MasterSecret: noise(16), SenderID: []byte{own}, RecipientID: []byte{1 - own}, Rederive: true,
			}))}
		}
		w.serve(&Server{Fixed: []FixedContext{end(1)}})
		if n := w.roundTrips(func() { wantEcho(w.T, w.dial(&Client{Fixed: new(end(0))}), nil) }); n != 3 {
			w.Errorf("it took %d round trips", n)
		}
	})
}

// dialNearlyWorn serves a fixed context, and returns a client whose keys are one request
// short of half the usage limit.
func (w *world) dialNearlyWorn(srv *Server) *Client {
	var latest oscore.Config
	cfg := oscore.Config{MasterSecret: noise(16), SenderID: []byte{1}, RecipientID: []byte{2}, Rederive: true}
	srv.Fixed = []FixedContext{{"sensor", must.Get(oscore.NewContext(cfg))}}
	w.serve(srv)
	cfg.SenderID, cfg.RecipientID = cfg.RecipientID, cfg.SenderID
	cfg.UnsafeKeyLog = func(derived oscore.Config) {
		latest = derived
		latest.MasterSecret = noise(16)
	}
	c := w.dial(&Client{Fixed: &FixedContext{"gateway", must.Get(oscore.NewContext(cfg))}})
	wantEcho(w.T, c, nil)

	latest.Sequence, latest.OmitIDContext = oscore.UsageLimit/2-1, true
	c.running.upstreams[0].Session().ChangeKeys(must.Get(oscore.NewContext(latest)))
	return c
}

func TestFixedContextDerivesNewKeysAtHalfTheUsageLimit(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		c := w.dialNearlyWorn(&Server{})
		s := c.running.upstreams[0].Session()
		worn := s.Keys()
		if wantEcho(w.T, c, nil); s.Keys() != worn {
			w.Fatal("the keys changed early")
		}
		if wantEcho(w.T, c, nil); s.Keys().Usage() > 10 {
			w.Errorf("the keys have a usage of %d", s.Keys().Usage())
		}
	})
}

func TestSlowRequestOutlastsAChangeOfWornKeys(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		c := w.dialNearlyWorn(&Server{Handler: HandlerFunc(func(r *Request) *Response {
			if r.Target() == "/slow" {
				time.Sleep(time.Minute)
				return &Response{Code: Changed}
			}
			return w.shelf.ServeCoAP(r)
		})})
		time.AfterFunc(time.Second, func() { wantEcho(w.T, c, nil) })
		if _, err := c.Post(w.Context(), "/slow", nil); err != nil {
			w.Error(err)
			time.Sleep(time.Minute) // for the handler
		}
	})
}

// Sequence numbers start anew, so the server takes what is sent ahead for late.
func TestWindowOutlastsAChangeOfWornKeys(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		c, body := w.dialNearlyWorn(&Server{}), noise(300<<10)
		resp := must.Get(c.Post(w.Context(), "/echo", bytes.NewReader(body)))
		got := must.Get(io.ReadAll(io.LimitReader(resp.Body, 10<<10)))
		wantEcho(w.T, c, nil)
		took := timed(func() { got = append(got, must.Get(io.ReadAll(resp.Body))...) })
		if !bytes.Equal(got, body) || took > 2*time.Second {
			w.Errorf("%d bytes came after %v", len(got), took)
		}
	})
}
