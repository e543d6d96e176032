package route

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"

	"github.com/tarn/tarn/coap/internal/coaptest"
	"github.com/tarn/tarn/coap/internal/messaging"
	"github.com/tarn/tarn/coap/internal/transfer"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/nettest"
	"github.com/tarn/tarn/internal/wire/coapmsg"
)

// simulate runs a test with a route to a server that answers as serve does.
func simulate(t *testing.T, serve func(*messaging.Request), test func(*testing.T, *Route, *nettest.Network)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		network := nettest.NewNetwork(nettest.Faults{})
		coaptest.Listen(t, network, serve)
		r := must.Get(New(t.Context(), "coap://"+coaptest.ServerAddr.String(), Config{
			Messaging: messaging.Config{Timers: coaptest.Timers}, BlockSize: 1024,
			DialPacket: coaptest.Dialer(network), Log: slog.New(slog.DiscardHandler),
		}))
		t.Cleanup(r.Wait)
		test(t, r, network)
	})
}

func changed(in *messaging.Request) { in.Reply(message.Message{Code: codes.Changed}) }

func post(t *testing.T, r *Route) message.Message {
	t.Helper()
	return must.Get(r.Deliver(message.Message{Code: codes.POST, Payload: []byte("body")}, 100, nil).Run(t.Context()))
}

// postPastTheLastID returns how long that took, and how many ports were used.
func postPastTheLastID(t *testing.T, r *Route, network *nettest.Network) (stalled time.Duration, ports int) {
	t.Helper()
	wire, began := network.Record(), time.Now()
	post(t, r)
	for range 1<<16 - 500 {
		r.nextID(r.current())
	}
	for range 1000 {
		post(t, r)
	}
	used, seen := map[[2]uint16]time.Time{}, map[uint16]bool{}
	for _, d := range wire.Datagrams() {
		if d.To == coaptest.ServerAddr {
			key := [2]uint16{d.From.Port(), uint16(coaptest.Parse(d.Data).MessageID)}
			if at, ok := used[key]; ok && d.Time.Sub(at) < 247*time.Second {
				t.Fatalf("port %d used message ID %d again after %v", key[0], key[1], d.Time.Sub(at))
			}
			used[key], seen[key[0]] = d.Time, true
		}
	}
	return time.Since(began), len(seen)
}

func TestNewPortWhenTheIDsRunOut(t *testing.T) {
	simulate(t, changed, func(t *testing.T, r *Route, network *nettest.Network) {
		t.Helper()
		if stalled, ports := postPastTheLastID(t, r, network); stalled > 0 || ports != 2 {
			t.Errorf("it stalled for %v, and used %d ports", stalled, ports)
		}
	})
}

// While it is open, the system cannot give us the port again with its message IDs still live.
func TestReplacedSocketIsClosedAfterTheExchangeLifetime(t *testing.T) {
	simulate(t, changed, func(t *testing.T, r *Route, _ *nettest.Network) {
		t.Helper()
		post(t, r)
		old, began := r.current(), time.Now()
		must.Get(r.replace(t.Context(), old))
		<-old.conn.Done()
		if open := time.Since(began); open != coaptest.Timers.Lifetime() {
			t.Errorf("it stayed open for %v", open)
		}
	})
}

func TestOnlySocketWaitsForIDs(t *testing.T) {
	simulate(t, changed, func(t *testing.T, r *Route, network *nettest.Network) {
		t.Helper()
		pc := network.Listen("10.0.0.2:0")
		r.cfg.DialPacket = func(context.Context, string) (net.PacketConn, net.Addr, error) {
			return pc, net.UDPAddrFromAddrPort(coaptest.ServerAddr), nil
		}
		if stalled, _ := postPastTheLastID(t, r, network); stalled < 247*time.Second {
			t.Errorf("it waited for %v", stalled)
		}
	})
}

func TestOuterEchoRepeatsTheSameBytesAFewTimes(t *testing.T) {
	var echoes []string
	challenge := func(in *messaging.Request) {
		echo, _ := coapmsg.Get(in.Options, coapmsg.Echo)
		echoes = append(echoes, fmt.Sprintf("%s %s", in.Payload, echo))
		in.Reply(coapmsg.EchoChallenge(fmt.Append(nil, len(echoes))))
	}
	simulate(t, challenge, func(t *testing.T, r *Route, _ *nettest.Network) {
		t.Helper()
		if resp := post(t, r); resp.Code != codes.Unauthorized || !slices.Equal(echoes, []string{"body ", "body 1", "body 2", "body 3"}) {
			t.Errorf("got %v after %q", resp.Code, echoes)
		}
	})
}

func TestSeparateResponseIsAwaitedForTheExchangeLifetime(t *testing.T) {
	acknowledge := func(in *messaging.Request) { in.Reply(message.Message{}) }
	simulate(t, acknowledge, func(t *testing.T, r *Route, _ *nettest.Network) {
		t.Helper()
		began := time.Now()
		_, err := r.Deliver(message.Message{Code: codes.GET}, 0, nil).Run(t.Context())
		if !errors.Is(err, messaging.ErrTimeout) || time.Since(began) != 247*time.Second {
			t.Errorf("got %v after %v", err, time.Since(began))
		}
	})
}

func TestOneSlotAtATime(t *testing.T) {
	simulate(t, changed, func(t *testing.T, r *Route, _ *nettest.Network) {
		t.Helper()
		first := must.Get(r.Acquire(t.Context()))
		first.Release()
		must.Get(r.Acquire(t.Context()))
		first.Release() // It must not free the second.
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if _, err := r.Acquire(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a second slot: %v", err)
		}
	})
}

func TestStreamExpectsBERTBeforeItIsOpen(t *testing.T) {
	r := must.Get(New(t.Context(), "coap+tcp://gateway", Config{BlockSize: 1024}))
	if got := r.Fit().Framing; got != transfer.Stream {
		t.Errorf("the framing is %d", got)
	}
}

func TestNoWindowThroughAProxy(t *testing.T) {
	for proxy, want := range map[string]bool{"": true, "coap://proxy": false} {
		r := must.Get(New(t.Context(), "coap://gateway", Config{BlockSize: 1024, Window: 64, Proxy: proxy}))
		if got := r.Fit().Window; got != want {
			t.Errorf("with the proxy %q, Window is %v", proxy, got)
		}
	}
}

func TestRoomAllowsForTheOptionsThatNameTheServer(t *testing.T) {
	room := func(server string) int { return must.Get(New(t.Context(), server, Config{})).Fit().Room }
	const uriHost = 1 + len("gateway")
	if byAddress, byName := room("coap://192.0.2.1"), room("coap://gateway"); byAddress-byName != uriHost {
		t.Errorf("there is room for %d bytes by address, and for %d by name", byAddress, byName)
	}
}
