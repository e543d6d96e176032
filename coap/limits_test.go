package coap

import (
	"bytes"
	"fmt"
	"net/netip"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/plgd-dev/go-coap/v3/message"

	"github.com/tarn/tarn/coap/internal/messaging"
	"github.com/tarn/tarn/coap/internal/observe"
	"github.com/tarn/tarn/coap/internal/session"
	"github.com/tarn/tarn/coap/internal/transfer"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/nettest"
	"github.com/tarn/tarn/internal/wire/coapmsg"
)

func (p *rawPeer) wantNoAmplification() {
	p.w.Helper()
	if p.received > 3*p.sent {
		p.w.Fatalf("an unproven address sent %d bytes and got %d", p.sent, p.received)
	}
}

func laterBlock(num int, opts ...Option) message.Message {
	return with(request(POST, "/.well-known/edhoc", nil, block(message.Block2, num, false, 1024)), opts...)
}

func TestLargeMessage2WaitsForEcho(t *testing.T) {
	simulate(t, "pq-sig", func(w *world) {
		srv := w.serve(&Server{Limits: Limits{Allowance: 1}})
		p := w.raw(rawAddress)
		h, req := p.open()
		message2 := p.ask(req).Payload
		second := p.datagram(laterBlock(1))
		p.write(second)
		message2 = append(message2, p.next().Payload...)

		// Neither a later block nor a duplicate gets past the limit.
		echo := w.echoing(p.ask(laterBlock(2)))
		for range 100 {
			p.write(second)
			p.next()
			p.wantNoAmplification()
		}

		// The value is of no use to another address.
		other := w.raw(rawAddress)
		_, req = other.open()
		other.ask(req)
		other.ask(laterBlock(1, echo))
		w.echoing(other.ask(laterBlock(2, echo)))

		for num := 2; num < 4; num++ {
			message2 = append(message2, p.ask(laterBlock(num, echo)).Payload...)
		}
		if _, err := h.Next(message2); err != nil || srv.Stats().Handshakes != 2 {
			w.Errorf("message_2: %v; the server holds %+v", err, srv.Stats())
		}
	})
}

func TestShortRequestsAreNotAmplified(t *testing.T) {
	simulate(t, "pq-kem", func(w *world) {
		var mux ServeMux
		for n := range 100 {
			mux.Handle("/resource"+strconv.Itoa(n), w.shelf)
		}
		srv := w.serve(&Server{Handler: &mux, Reverse: true})
		for _, m := range []message.Message{
			request(GET, "/", nil),
			request(POST, "/", nil, Option{ID: 9}),
			request(POST, "/", nil, Option{ID: 21}),
			request(POST, "/", nil, Option{ID: 13}),
			request(POST, "/", []byte{0}, Option{ID: 9, Value: []byte{9, 0}}),
			request(POST, "/", nil, Option{ID: 9}, block(message.Block2, 1, false, 1024)),
			request(GET, "/.well-known/core", nil),
			request(POST, "/.well-known/edhoc", nil),
		} {
			p := w.raw(rawAddress)
			m.Token = []byte{}
			for range 3 {
				p.write(p.datagram(m))
				p.read(time.Second)
				p.wantNoAmplification()
			}
		}

		// The work that was withheld is not done a second time.
		p, before := w.raw(rawAddress), srv.Stats().Handshakes
		trigger := request(POST, "/.well-known/edhoc", nil)
		if w.wantCode(p.ask(with(trigger, w.echoing(p.ask(trigger)))), Changed); srv.Stats().Handshakes != before+1 {
			w.Errorf("%d handshakes were opened", srv.Stats().Handshakes-before)
		}
	})
}

func TestUnderLoadEchoComesBeforeWork(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		srv := w.serve(&Server{Limits: Limits{Handshakes: 40}})
		_, req := w.raw(rawAddress).open()
		for range 100 {
			w.raw(rawAddress).ask(req)
		}
		if n := srv.Stats().Handshakes; n != 11 {
			w.Errorf("%d handshakes were opened for unproven addresses, want one over a quarter of the limit", n)
		}

		p := w.raw(rawAddress)
		echo := w.echoing(p.ask(req))
		w.wantCode(p.ask(with(req, echo)), Changed)
		wantEcho(w.T, w.dial(&Client{}), []byte("honest"))

		time.Sleep(10 * time.Minute)
		for range 12 {
			w.raw(rawAddress).ask(req)
		}
		w.echoing(p.ask(with(req, echo))) // It has expired.
	})
}

func TestHalfOpenHandshakesAreCapped(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		srv := w.serve(&Server{Limits: Limits{Handshakes: 40, HandshakesPerPeer: 5}})
		honest := w.raw(rawAddress)
		h, req := honest.open()
		last := follow(h, honest.ask(req))

		flood := func(p *rawPeer, n int) {
			for range n {
				if resp := p.ask(req); Code(resp.Code) == Unauthorized {
					p.ask(with(req, w.echoing(resp)))
				}
			}
		}
		flood(w.raw(rawAddress), 100)
		if n := srv.Stats().Handshakes; n != 6 {
			w.Errorf("one address has left %d handshakes open, want 5 and the honest one", n)
		}
		w.wantCode(honest.ask(last), Changed)
		honest.derive(h)

		for range 30 {
			flood(w.raw(rawAddress), 5)
		}
		if n := srv.Stats().Handshakes; n != 40 || w.refused(LimitHandshakes) == 0 {
			w.Errorf("%d handshakes are open, want 40", n)
		}
		w.wantCode(honest.call(request(POST, "/x", nil)), Changed)
		wantEcho(w.T, w.dial(&Client{}), nil)
	})
}

func TestPartialMessagesAreCapped(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		const memory = 1 << 20
		srv := w.serve(&Server{Limits: Limits{UnauthenticatedBytes: memory}})
		established := w.raw(rawAddress).handshake()
		protected, _ := established.protect(request(POST, "/x", nil))
		once := established.datagram(protected)
		established.write(once)
		reply := established.read(time.Second)

		part := func(num int, opts ...Option) message.Message {
			return with(edhocRequest(noise(1024), block(message.Block1, num, true, 1024)), opts...)
		}
		p := w.raw(rawAddress)
		w.wantCode(p.ask(part(0, number(Size1, 1<<20))), RequestEntityTooLarge)
		w.wantCode(p.ask(part(64)), RequestEntityTooLarge)
		w.wantCode(p.ask(part(1)), RequestEntityIncomplete)
		for range 200 {
			p := w.raw(rawAddress)
			if first := p.ask(part(0)); Code(first.Code) != Continue {
				w.wantCode(p.ask(part(0, w.echoing(first))), Continue)
			}
			for num := 1; num < 10; num++ {
				if resp := p.ask(part(num)); Code(resp.Code) != Continue {
					w.wantCode(p.ask(part(num, w.echoing(resp))), Continue)
				}
			}
			if held := srv.Stats().UnauthenticatedBytes; held > memory {
				w.Fatalf("%d bytes are held", held)
			}
		}
		if w.refused(LimitUnauthenticated) == 0 || w.refused(LimitEDHOCMessage) != 2 {
			w.Errorf("refusals: %v", w.refusals)
		}

		if established.write(once); !bytes.Equal(established.read(time.Second), reply) {
			w.Error("strangers displaced an established peer's reply")
		}
	})
}

func TestForgedAddressesDisplaceNoHandshake(t *testing.T) {
	simulate(t, "pq-sig", func(w *world) {
		w.serve(&Server{Limits: Limits{UnauthenticatedBytes: 1 << 20}})
		floods := [][]byte{
			encode(edhocRequest(noise(1024), block(message.Block1, 0, true, 1024))),
			encode(edhocRequest([]byte{0xf5, 0})),
		}
		var port uint16
		// Between any two datagrams of the honest peer comes more than every table holds.
		c := w.dial(&Client{Trace: &Trace{Datagram: func(d Datagram) {
			for i := 0; d.Sent && i < 400; i++ {
				port++
				from := netip.AddrPortFrom(netip.MustParseAddr("10.9.9.9"), port)
				w.net.Inject(nettest.Datagram{From: from, To: serverAddr, Data: floods[i%2]})
				time.Sleep(time.Microsecond)
			}
		}}})
		wantEcho(w.T, c, nil)
		w.wantSessions(1)
	})
}

func TestLongestEDHOCMessageFitsTheLeastMemory(t *testing.T) {
	padded := func(_, sensor *edhoc.Config) {
		sensor.SendEAD = func(edhoc.EADContext) ([]edhoc.EAD, error) { return []edhoc.EAD{{Value: make([]byte, 65_000)}}, nil }
	}
	simulateWith(t, newPair("classic", padded), nettest.Faults{}, func(w *world) {
		w.serve(&Server{Limits: Limits{UnauthenticatedBytes: 1 << 20}})
		w.connect(&Client{})
	})
}

// secondSensor returns a raw peer with a credential of its own.
func (w *world) secondSensor() *rawPeer {
	key := must.Get(must.Get(edhoc.ParseProfile("classic")).GenerateKey(edhoc.Initiator, "second", nil))
	w.GatewayTrust.Replace(must.Get(cred.NewSet(append(w.GatewayTrust.Credentials(), key.Credential())...)))
	first := w.Sensor
	defer func() { w.Sensor = first }()
	w.Sensor = must.Get(edhoc.NewEndpoint(edhoc.Config{Keys: []*cred.Key{key}, Trust: w.SensorTrust}))
	return w.raw(rawAddress).handshake()
}

func TestSessionsAreCapped(t *testing.T) {
	for name, limits := range map[string]Limits{
		"for a peer": {SessionsPerPeer: 3},
		"in all":     {Sessions: 4},
		"in bytes":   {SessionBytes: 4 * (session.Memory + 200)},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, "classic", func(w *world) {
				store := new(memoryStore)
				srv := w.serve(&Server{Limits: limits, Store: store})
				other := w.secondSensor()
				for range 60 {
					w.raw(rawAddress).handshake()
					if limits.SessionsPerPeer == 0 {
						other.call(request(POST, "/x", nil)) // In use, it is not the one to go.
					}
				}
				w.wantCode(other.call(request(POST, "/x", nil)), Changed)
				synctest.Wait()
				for _, s := range srv.Sessions() {
					if len(s.ID) != 2 {
						w.Errorf("the identifier %s is longer than it need be", s.ID)
					}
				}
				if srv.Stats().Sessions != 4 || len(store.snapshot()) != 4 || w.refused(LimitSessions) != 57 {
					w.Errorf("%+v; %d stored; refusals %v", srv.Stats(), len(store.snapshot()), w.refusals)
				}
			})
		})
	}
}

func TestUploadsAreCapped(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		ended := make(chan error, 10)
		w.serve(&Server{Handler: recordBody(ended), Limits: Limits{TransferBytes: 3 * 13 << 10, TransferBytesPerPeer: 2 * 13 << 10}})
		p, other := w.raw(rawAddress).handshake(), w.secondSensor()
		part := func(name string, num int) message.Message {
			return request(PUT, "/"+name, noise(16), block(message.Block1, num, true, 16))
		}
		for _, name := range []string{"a", "b", "c"} {
			w.wantCode(p.call(part(name, 0)), Continue)
		}
		wantError(w.T, <-ended, transfer.ErrAbandoned)
		w.wantCode(p.call(part("a", 1)), RequestEntityIncomplete)

		w.wantCode(other.call(part("d", 0)), Continue)
		if resp := other.call(part("e", 0)); Code(resp.Code) != ServiceUnavailable || !bytes.Contains(resp.Payload, []byte("limit on transfers")) {
			w.Errorf("over the total: %s", coapmsg.Describe(resp))
		}
		w.wantCode(p.call(part("b", 1)), Continue)
	})
}

func TestRequestsAreCapped(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		w.serve(&Server{Handler: HandlerFunc(w.sleepy), Limits: Limits{Requests: 3, RequestsPerSession: 2}})
		occupy := func(p *rawPeer) {
			protected, _ := p.protect(request(POST, "/slow", nil))
			w.wantCode(p.ask(protected), 0)
		}
		p, other := w.raw(rawAddress).handshake(), w.raw(rawAddress).handshake()
		occupy(p)
		occupy(p)
		w.wantCode(p.call(request(POST, "/x", nil)), ServiceUnavailable)
		w.wantCode(other.call(request(POST, "/x", nil)), Changed)
		occupy(other)
		w.wantCode(other.call(request(POST, "/x", nil)), ServiceUnavailable)
		w.wantCalls(1)
	})
}

func TestDroppedReplyNeverMeansASecondRun(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		w.serve(&Server{Limits: Limits{ReplyBytesPerSession: 4096}})
		p := w.raw(rawAddress).handshake()
		protected, _ := p.protect(request(POST, "/x", nil))
		first := p.datagram(protected)
		p.write(first)
		p.next()
		for range 3 {
			p.call(request(POST, "/x", noise(1000)))
		}
		p.write(first)
		w.wantCode(p.next(), Unauthorized)
		w.wantCalls(4)
	})
}

func TestObserversAreCapped(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		const each = observe.Memory + 100
		srv := w.serve(&Server{Limits: Limits{ObserverBytes: 3 * each, ObserverBytesPerPeer: 2 * each}})
		w.shelf.set("/x", []byte("0"))
		p, other := w.raw(rawAddress).handshake(), w.secondSensor()
		for n := range 5 {
			p.observe(fmt.Sprint(n))
		}
		w.wantObservers(srv, 2)
		other.observe("a")
		resp := other.call(request(GET, "/x", nil, number(message.Observe, 0)))
		if w.wantCode(resp, Content); coapmsg.Has(resp.Options, message.Observe) {
			w.Error("an observer over the total was accepted")
		}
		w.wantObservers(srv, 3)
	})
}

func TestSessionFollowsItsPeer(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		srv := w.serve(&Server{Handler: HandlerFunc(func(r *Request) *Response {
			if r.Method == DELETE {
				w.shelf.calls.Add(1)
				return Bytes(Deleted, noise(2000))
			}
			return w.shelf.ServeCoAP(r)
		})})
		w.shelf.set("/small", []byte("21.5"))
		w.shelf.set("/large", noise(1000))
		p := w.raw(rawAddress).handshake()

		p.move("10.0.0.4:1")
		w.wantCode(p.call(request(GET, "/small", nil)), Content)
		if got := srv.Sessions()[0].Addr.String(); got != "10.0.0.4:1" {
			w.Errorf("the session is at %s", got)
		}

		echo := w.echoing(p.call(request(GET, "/large", nil)))
		p.wantNoAmplification()
		if got := p.call(request(GET, "/large", nil, echo)); !bytes.Equal(got.Payload, noise(1000)) {
			w.Errorf("after Echo: %s", coapmsg.Describe(got))
		}
		w.wantCalls(2)

		p.move("10.0.0.4:2")
		w.echoing(p.call(request(GET, "/large", nil, echo)))
		w.wantCode(p.call(request(DELETE, "/x", nil)), Deleted)
		w.echoing(p.call(request(DELETE, "/x", nil, block(message.Block2, 1, false, 1024))))
		p.wantNoAmplification()
	})
}

func TestNotificationsMoveOnlyToAProvenAddress(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		w.serve(&Server{})
		w.shelf.set("/x", []byte("0"))
		old := w.raw(rawAddress).handshake()
		x := old.observe("a")
		moved := w.raw("10.0.0.4:0")
		moved.context = old.context
		notify := func(p *rawPeer, body string) {
			w.Helper()
			w.shelf.set("/x", []byte(body))
			notification := p.next()
			p.acknowledge(notification)
			if got := must.Get(x.UnprotectResponse(notification)); string(got.Payload) != body {
				w.Errorf("notified of %q, want %q", got.Payload, body)
			}
		}

		echo := w.echoing(moved.call(request(POST, "/y", nil)))
		notify(old, "1")
		moved.wantSilence()
		w.wantCode(moved.call(request(POST, "/y", nil, echo)), Changed)
		notify(moved, "2")
		old.wantSilence()
	})
}

func TestNoRetransmissionsToAnUnprovenAddress(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		w.serve(&Server{Handler: HandlerFunc(w.sleepy)})
		p := w.raw(rawAddress).handshake()
		p.move("10.0.0.4:0")
		w.wantCode(p.call(request(POST, "/slow", nil)), Changed)
		p.wantSilence()
	})
}

func TestHandlersOfAbandonedUploadsAreCapped(t *testing.T) {
	for _, limits := range []Limits{{RequestsPerSession: 3}, {Requests: 3}} {
		simulate(t, "classic", func(w *world) {
			w.serve(&Server{Limits: limits, Handler: HandlerFunc(func(r *Request) *Response {
				w.shelf.calls.Add(1)
				_, _ = r.Body.Read(make([]byte, 16)) // Whether it reads is beside the point.
				_ = messaging.Sleep(r.Context(), time.Minute)
				return &Response{Code: BadRequest}
			})})
			p := w.raw(rawAddress).handshake()
			first := request(POST, "/x", noise(16), block(message.Block1, 0, true, 16))
			for range 3 { // Each takes the place of the last in the table of uploads.
				w.wantCode(p.call(first), Continue)
			}
			w.wantCode(p.call(first), ServiceUnavailable)
			w.wantCalls(3)
			time.Sleep(time.Minute)
			w.wantCode(p.call(first), Continue)
		})
	}
}
