package coap

import (
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"

	"github.com/tarn/tarn/coap/internal/messaging"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/internal/test/must"
)

// answerBlindly has a server in the reverse flow accept a message_2 that was made for another
// message_1. Under method psk that has no MAC, and about one in five reads as well formed.
func (w *world) answerBlindly(p *rawPeer) {
	w.Helper()
	other := w.Gateway.Initiate([]byte{0x17})
	message1, _ := other.Next(nil)
	message2, _ := w.Sensor.Respond(nil).Next(message1)
	for range 200 {
		offer := p.ask(edhocRequest(nil))
		if offer.Code != codes.Changed {
			offer = p.ask(edhocRequest(nil, Option{ID: 65000, Value: noise(400)})) // This earns the credit.
		}
		reader := w.Sensor.Respond(nil)
		must.Get(reader.Next(offer.Payload))
		id, _ := reader.PeerConnID() // It is the shortest that is free, and so easy to guess.
		if p.ask(edhocRequest(append(edhoc.AppendConnID(nil, id), message2...))).Code == codes.Changed {
			return
		}
	}
	w.Fatal("no message_2 was accepted")
}

func TestMessage2WithoutAMACProvesNoAddress(t *testing.T) {
	simulate(t, "pq-psk", func(w *world) {
		w.serve(&Server{Reverse: true})
		p := w.raw("10.0.0.3:1")
		w.answerBlindly(p)
		for range 1000 {
			if p.ask(edhocRequest(nil)).Options.HasOption(message.Echo) {
				return
			}
		}
		w.Error("every empty request was answered with a whole message_1")
	})
}

func TestMessage2WithoutAMACDisplacesNoSession(t *testing.T) {
	simulate(t, "pq-psk", func(w *world) {
		srv := w.serve(&Server{Reverse: true, Limits: Limits{SessionsPerPeer: 2}})
		handshakes := 0
		c := w.connect(&Client{Reverse: true, Trace: &Trace{Handshake: func(HandshakeInfo) { handshakes++ }}})
		wantEcho(w.T, c, nil)
		for port := range 4 {
			w.answerBlindly(w.raw(fmt.Sprintf("10.0.0.3:%d", port+1)))
		}
		wantEcho(w.T, c, noise(10))
		if held := srv.Stats().Sessions; handshakes != 1 || held != 3 {
			w.Errorf("the client made %d handshakes and the server has %d sessions, want 1 and 3", handshakes, held)
		}
	})
}

func TestMessage2WithoutAMACAuthenticatesNoConnection(t *testing.T) {
	simulate(t, "pq-psk", func(w *world) {
		srv := w.serve(&Server{Reverse: true})
		c := w.serveStreams(srv).client()
		c.Reverse = true
		w.connect(c)
		before := srv.Stats().UnauthenticatedBytes
		wantEcho(w.T, c, nil)
		synctest.Wait()
		if after := srv.Stats().UnauthenticatedBytes; before-after < messaging.StreamMemory {
			w.Errorf("strangers held %d bytes before the first request and %d after, want a connection less", before, after)
		}
	})
}

func TestMessage2WithoutAMACIsNotReportedInThePeersName(t *testing.T) {
	simulate(t, "pq-psk", func(w *world) {
		const idle = time.Minute
		var established, ended atomic.Int32
		srv := w.serve(&Server{Reverse: true, Limits: Limits{SessionsPerPeer: 1}, Trace: &Trace{
			Handshake: func(h HandshakeInfo) {
				if h.Peer != nil {
					established.Add(1)
				}
				if h.Duration >= idle {
					w.Errorf("the handshake's %v include the wait for a request", h.Duration)
				}
			},
			SessionEnd: func(SessionInfo, EndReason) { ended.Add(1) },
		}})
		want := func(n int) {
			w.Helper()
			if listed := len(srv.Sessions()); int(established.Load()) != n || listed != n || ended.Load() != 0 {
				w.Errorf("%d sessions were reported, %d listed and %d ended, want %d, %[4]d and 0", established.Load(), listed, ended.Load(), n)
			}
		}
		w.answerBlindly(w.raw("10.0.0.3:1"))
		w.answerBlindly(w.raw("10.0.0.3:2"))
		want(0)
		c := w.connect(&Client{Reverse: true})
		must.Get(c.Connect(w.Context()))
		time.Sleep(idle)
		wantEcho(w.T, c, nil)
		wantEcho(w.T, c, nil)
		want(1)
	})
}
