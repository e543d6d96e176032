package coap

import (
	"errors"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/tarn/tarn/internal/test/nettest"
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
	w.runProxy("10.0.0.7:5683", 0, true)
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
		w.runProxy("10.0.0.7:5683", 0, true)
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
