package messaging

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"

	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/nettest"
)

var (
	clientAddr, serverAddr = netip.MustParseAddrPort("10.0.0.2:1000"), netip.MustParseAddrPort("10.0.0.1:5683")

	defaults = Timers{AckTimeout: 2 * time.Second, MaxRetransmit: 4, MaxBackoff: time.Minute}
	request  = message.Message{Code: codes.GET, Token: []byte("ours")}
)

const requestID = 7

// A wire is a simulated network on which a request has just been sent, and the test plays the server.
type wire struct {
	*Exchange
	ctx     context.Context
	network *nettest.Network
	record  *nettest.Recorder
}

func simulate(t *testing.T, test func(*wire)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &wire{ctx: t.Context(), network: nettest.NewNetwork(nettest.Faults{})}
		w.record = w.network.Record()
		conn := Dialed(w.network.Listen(clientAddr.String()), net.UDPAddrFromAddrPort(serverAddr), Config{Timers: defaults})
		defer conn.Close()
		go conn.Run(nil) //nolint:errcheck // It ends with the test.
		w.Exchange = must.Get(conn.Peer().Start(request, requestID, 0))
		test(w)
	})
}

func (w *wire) arrive(from netip.AddrPort, kind message.Type, id int32, code codes.Code, token string) {
	m := message.Message{Type: kind, MessageID: id, Code: code, Token: []byte(token)}
	w.network.Inject(nettest.Datagram{From: from, To: clientAddr, Data: must.Get(new(datagrams).encode(nil, m))})
	synctest.Wait()
}

// lastSent returns the type of the client's latest datagram.
func (w *wire) lastSent() message.Type {
	sent := w.record.Datagrams()
	return message.Type(sent[len(sent)-1].Data[0] >> 4 & 3)
}

func TestRetransmissionsBackOffAsInRFC7252(t *testing.T) {
	simulate(t, func(w *wire) {
		_, err := w.Next(w.ctx, time.Time{})
		sent := w.record.Datagrams()
		if !errors.Is(err, ErrTimeout) || len(sent) != 5 {
			t.Errorf("got %v after %d datagrams", err, len(sent))
			return
		}
		first := sent[1].Time.Sub(sent[0].Time)
		if first < 2*time.Second || first > 3*time.Second {
			t.Errorf("the first wait is %v", first)
		}
		for i, d := range append(sent, nettest.Datagram{Time: time.Now()}) {
			if got, want := d.Time.Sub(sent[0].Time), first*(1<<i-1); got != want {
				t.Errorf("wait %d ends after %v, want %v", i, got, want)
			}
		}
	})
}

func TestResponseMatchesByAddressIDAndToken(t *testing.T) {
	otherPort := netip.AddrPortFrom(serverAddr.Addr(), 5684)
	for name, c := range map[string]struct {
		from    netip.AddrPort
		kind    message.Type
		id      int32
		token   string
		matches bool
		reply   message.Type // that of the request if there is none
	}{
		"piggybacked":                    {serverAddr, message.Acknowledgement, requestID, "ours", true, message.Confirmable},
		"piggybacked, with another ID":   {serverAddr, message.Acknowledgement, 8, "ours", false, message.Confirmable},
		"piggybacked, another token":     {serverAddr, message.Acknowledgement, requestID, "else", false, message.Confirmable},
		"piggybacked, from another port": {otherPort, message.Acknowledgement, requestID, "ours", false, message.Confirmable},
		"separate":                       {serverAddr, message.Confirmable, 8, "ours", true, message.Acknowledgement},
		"separate, another token":        {serverAddr, message.Confirmable, 8, "else", false, message.Reset},
		"separate, from another port":    {otherPort, message.NonConfirmable, 8, "ours", false, message.Reset},
	} {
		simulate(t, func(w *wire) {
			w.arrive(c.from, c.kind, c.id, codes.Content, c.token)
			m, err := w.Next(w.ctx, time.Now().Add(time.Second))
			if matched := m.Code == codes.Content; matched != c.matches || w.lastSent() != c.reply {
				t.Errorf("%s: got %v, %v, and the last datagram is a %v", name, m.Code, err, w.lastSent())
			}
		})
	}
}

func TestWhatStopsTheRetransmissions(t *testing.T) {
	for name, c := range map[string]struct {
		kind        message.Type
		code        codes.Code
		token       string
		settle      bool
		first, next error
	}{
		"an empty acknowledgement":      {message.Acknowledgement, codes.Empty, "", false, nil, ErrQuiet},
		"a response that is accepted":   {message.Acknowledgement, codes.Content, "ours", true, nil, ErrQuiet},
		"a response that may be forged": {message.Acknowledgement, codes.Content, "ours", false, nil, ErrTimeout},
		"a Reset, if the owner goes on": {message.Reset, codes.Empty, "", false, ErrReset, ErrTimeout},
	} {
		simulate(t, func(w *wire) {
			w.arrive(serverAddr, c.kind, requestID, c.code, c.token)
			_, first := w.Next(w.ctx, time.Time{})
			if c.settle {
				w.Settle()
			}
			if _, next := w.Next(w.ctx, time.Now().Add(time.Hour)); !errors.Is(first, c.first) || !errors.Is(next, c.next) {
				t.Errorf("%s: got %v, and then %v", name, first, next)
			}
		})
	}
}

func TestFullInboxKeepsTheNewest(t *testing.T) {
	simulate(t, func(w *wire) {
		for id := range int32(inboxSize + 2) {
			w.arrive(serverAddr, message.NonConfirmable, id, codes.Content, "ours")
		}
		if m := must.Get(w.Next(w.ctx, time.Time{})); m.MessageID != 2 {
			t.Errorf("the oldest that is left has the ID %d", m.MessageID)
		}
	})
}

func TestResponseToAClosedExchangeIsRejected(t *testing.T) {
	simulate(t, func(w *wire) {
		w.Close()
		if w.arrive(serverAddr, message.Confirmable, 8, codes.Content, "ours"); w.lastSent() != message.Reset {
			t.Errorf("the last datagram is a %v", w.lastSent())
		}
	})
}

func TestClosedPortEndsOnlyAnImpatientExchangeEarly(t *testing.T) {
	for _, impatient := range []bool{true, false} {
		simulate(t, func(w *wire) {
			w.Impatient = impatient
			w.network.SetFilter(func(nettest.Datagram) bool {
				w.to.conn.refused()
				return false
			})
			w.to.conn.refused()
			began := time.Now()
			_, err := w.Next(w.ctx, time.Time{})
			if early := time.Since(began) <= 2*defaults.AckTimeout; early != impatient || !errors.Is(err, ErrUnreachable) {
				t.Errorf("impatient %v: got %v after %v", impatient, err, time.Since(began))
			}
		})
	}
}
