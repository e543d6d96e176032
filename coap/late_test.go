package coap

import (
	"errors"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/internal/test/nettest"
	"github.com/tarn/tarn/internal/test/tier"
	"github.com/tarn/tarn/internal/wire/coapmsg"
)

// Behind one NAT or proxy, a late message can name an identifier that a neighbour's
// handshake has by then.
func TestLateMessageThatMeetsANeighboursHandshakeIsNoRefusal(t *testing.T) {
	for _, profile := range []string{"classic", "pq-kem", "pq-psk"} {
		for way, proxy := range map[string]string{"NAT": "", "proxy": "coap://10.0.0.7"} {
			t.Run(profile+" "+way, func(t *testing.T) { simulate(t, profile, func(w *world) { w.meetNeighbour(proxy) }) })
		}
	}
}

func (w *world) meetNeighbour(proxy string) {
	w.runProxy(0, true)
	release := w.holdAfterMessage1()
	connect := func(result chan<- error) {
		_, err := w.dial(&Client{Proxy: proxy}).Connect(w.Context())
		result <- err
	}
	late, neighbour := make(chan error, 1), make(chan error, 1)
	srv := w.serve(&Server{})
	go connect(late)
	time.Sleep(time.Second)
	w.crash(srv)
	w.serve(&Server{})
	go connect(neighbour)
	time.Sleep(500 * time.Millisecond)
	for _, result := range []chan error{late, neighbour} {
		release()
		if err := <-result; err != nil {
			w.Error(err)
		}
	}
}

func TestRefusalThroughAProxyIsDoubtedOnlyOnce(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		w.GatewayTrust.Replace(newPair("classic").GatewayTrust) // another key with the sensor's kid
		handshakes := 0
		w.serve(&Server{})
		w.runProxy(0, true)
		client := w.dial(&Client{Proxy: "coap://10.0.0.7", Trace: &Trace{Handshake: func(HandshakeInfo) { handshakes++ }}})
		if _, err := client.Connect(w.Context()); !errors.Is(err, ErrRefused) || handshakes != 2 {
			w.Errorf("got %v after %d handshakes, want a refusal after 2", err, handshakes)
		}
	})
}

// holdAfterMessage1 drops all but the first datagram of each client. Each call of release
// lets one more client through, in the order in which they came.
func (w *world) holdAfterMessage1() (release func()) {
	var mu sync.Mutex
	var clients []netip.AddrPort
	released := 0
	w.net.SetFilter(func(d nettest.Datagram) bool {
		mu.Lock()
		defer mu.Unlock()
		i := slices.Index(clients, d.From)
		if i < 0 && d.From.Addr().String() == "10.0.0.2" {
			clients = append(clients, d.From)
		}
		return i < released
	})
	return func() {
		mu.Lock()
		defer mu.Unlock()
		released++
	}
}

// Were the identifier of a spoilt handshake given out again at once, two slow devices would
// take turns at spoiling each other's.
func TestOneLateMessageSpoilsOnlyOneHandshake(t *testing.T) {
	for way, proxy := range map[string]string{"NAT": "", "proxy": "coap://10.0.0.7"} {
		simulate(t, "classic", func(w *world) {
			w.runProxy(0, true)
			w.slowDownMessage3(400 * time.Millisecond)
			results := make(chan error, 2)
			connect := func() {
				_, err := w.dial(&Client{Proxy: proxy}).Connect(w.Context())
				results <- err
			}
			srv := w.serve(&Server{})
			go connect()
			time.Sleep(100 * time.Millisecond)
			w.crash(srv)
			w.serve(&Server{})
			time.Sleep(100 * time.Millisecond)
			go connect()
			if err := errors.Join(<-results, <-results); err != nil {
				w.Errorf("%s: %v", way, err)
			}
		})
	}
}

// slowDownMessage3 has each client take a while to make what follows its message_1.
func (w *world) slowDownMessage3(delay time.Duration) {
	var made sync.Map
	w.net.SetFilter(func(d nettest.Datagram) bool {
		payload := parse(d.Data).Payload
		if d.From.Addr().String() != "10.0.0.2" || len(payload) == 0 || payload[0] == coapmsg.PrefixMessage1 {
			return true
		}
		if _, repeated := made.LoadOrStore(string(payload), true); repeated {
			return true
		}
		d.Data = slices.Clone(d.Data)
		time.AfterFunc(delay, func() { w.net.Inject(d) })
		return false
	})
}

func TestIdentifierOfASpoiltHandshakeIsHeldBackForAWhile(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		w.serve(&Server{})
		p := w.raw("10.0.0.3:1")
		spoil := func() (id byte) {
			h, req := p.open()
			id = follow(h, p.ask(req)).Payload[0]
			w.wantCode(p.ask(edhocRequest(append([]byte{id, 0x54}, noise(20)...))), BadRequest)
			return id
		}
		first, second := spoil(), spoil()
		time.Sleep(10 * time.Minute)
		if third := spoil(); second == first || third != first {
			w.Errorf("the identifiers were %x, %x and %x, want the first again only after the wait", first, second, third)
		}
	})
}

func TestErrorFromAProvenNeighbourEndsNoHandshake(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		w.serve(&Server{})
		neighbour, p := w.raw("10.0.0.3:2").handshake(), w.raw("10.0.0.3:1")
		h, req := p.open()
		message3 := follow(h, p.ask(req))
		neighbour.ask(edhocRequest(slices.Concat(message3.Payload[:1], edhoc.ErrorMessage("late"))))
		w.wantCode(p.ask(message3), Changed)
	})
}

func TestIdentifiersThatAreHeldBackAreBounded(t *testing.T) {
	tier.OnlyLong(t, "it makes 1100 handshakes")
	simulate(t, "classic", func(w *world) {
		w.serve(&Server{})
		p := w.raw("10.0.0.3:1")
		seen := map[string]bool{}
		for range 1100 {
			h, req := p.open()
			id, _, _ := edhoc.CutConnID(follow(h, p.ask(req)).Payload)
			seen[string(id)] = true
			w.wantCode(p.ask(edhocRequest(append(append(edhoc.AppendConnID(nil, id), 0x54), noise(20)...))), BadRequest)
		}
		if len(seen) != 1001 {
			w.Errorf("%d identifiers were given out, want the 1000 held back and one more", len(seen))
		}
		wantEcho(w.T, w.connect(&Client{}), nil)
	})
}
