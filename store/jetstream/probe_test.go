//go:build nats

package jetstream

import (
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/natstest"
)

// A slowDialer makes connections that wait so long before each write.
type slowDialer time.Duration

func (d slowDialer) Dial(network, address string) (net.Conn, error) {
	conn, err := net.Dial(network, address)
	return slowConn{conn, time.Duration(d)}, err
}

type slowConn struct {
	net.Conn
	delay time.Duration
}

func (c slowConn) Write(p []byte) (int, error) {
	time.Sleep(c.delay)
	return c.Conn.Write(p)
}

const probedLimit = 10 << 30

func withProbedLimit(o *server.Options) { o.JetStreamMaxStore = probedLimit }

// probeOver returns what share of probedLimit is found.
func probeOver(t *testing.T, conn *nats.Conn, timeout time.Duration) (float64, error) {
	t.Helper()
	s := &Objects{timeout: timeout, config: natsjs.StreamConfig{Name: "TARN", Replicas: 1}}
	found, err := s.probeLimit(t.Context(), must.Get(natsjs.New(conn)))
	return float64(found) / probedLimit, err
}

func reserved(node *server.Server) uint64 { return must.Get(node.Jsz(nil)).ReservedStore }

func TestRoomIsFoundOverASlowLink(t *testing.T) {
	node := natstest.Single(t, withProbedLimit)
	conn := must.Get(nats.Connect(node.ClientURL(), nats.SetCustomDialer(slowDialer(200*time.Millisecond)), nats.Timeout(time.Minute)))
	defer conn.Close()
	if found := must.Get(probeOver(t, conn, 15*time.Second)); found > 1 || found < 0.95 {
		t.Errorf("found %v of the room", found)
	}
}

// A lossyConn is its own dialer, and drops the writes that it is told to.
type lossyConn struct {
	net.Conn
	drops func(request string) bool
}

func (c *lossyConn) Dial(network, address string) (_ net.Conn, err error) {
	c.Conn, err = net.Dial(network, address)
	return c, err
}

func (c *lossyConn) Write(p []byte) (int, error) {
	if c.drops(string(p)) {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

// dropping drops the requests of a kind whose number, from 0, is at least from and below to.
func dropping(kind string, from, to int) func(string) bool {
	seen := 0
	return func(request string) bool {
		if !strings.Contains(request, kind) {
			return false
		}
		seen++
		return from < seen && seen <= to
	}
}

func TestLostRequestsLeaveNoRoomReserved(t *testing.T) {
	for name, c := range map[string]struct {
		drops       func(string) bool
		least, most float64
		streams     int
	}{
		"one delete":               {dropping("STREAM.DELETE", 0, 1), 0.95, 1, 0},
		"every delete":             {dropping("STREAM.DELETE", 0, 1000), 0.95, 1, 1},
		"the end of the search":    {dropping("STREAM.UPDATE", 7, 1000), 0.75, 1, 0},
		"nearly all of the search": {dropping("STREAM.UPDATE", 3, 1000), 0, 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			node := natstest.Single(t, withProbedLimit)
			conn := must.Get(nats.Connect(node.ClientURL(), nats.SetCustomDialer(&lossyConn{drops: c.drops})))
			defer conn.Close()
			found := must.Get(probeOver(t, conn, 3*time.Second))
			if streams := must.Get(node.Jsz(nil)).Streams; found < c.least || found > c.most || reserved(node) != 0 || streams != c.streams {
				t.Errorf("found %v of the room, and left %d streams with %d bytes reserved", found, streams, reserved(node))
			}
		})
	}
}

func TestProbeThatIsLeftBehindIsReportedAndLaterDeleted(t *testing.T) {
	t.Parallel()
	node, cutOff := natstest.Single(t, withProbedLimit), false
	conn := must.Get(nats.Connect(node.ClientURL(), nats.SetCustomDialer(&lossyConn{drops: func(request string) bool {
		cutOff = cutOff || strings.Contains(request, "STREAM.DELETE")
		return cutOff
	}})))
	defer conn.Close()
	_, err := Open(t.Context(), conn, Config{Replicas: 1, Timeout: time.Second, AcceptUnsynced: true})
	must.Fail(t, err, "TARN_PROBE reserves the servers' room")
	found := must.Get(inParallel(4, func(int) (float64, error) { return probeOver(t, natstest.Connect(t, node), 15*time.Second) }))
	if slices.Min(found) < 0.95 || slices.Max(found) > 1 || reserved(node) != 0 {
		t.Errorf("the next gateways found %v of the room, and left %d bytes reserved", found, reserved(node))
	}
}

func TestProbeLeavesAnotherGatewaysStreamAlone(t *testing.T) {
	js := must.Get(natsjs.New(natstest.Connect(t, natstest.Single(t))))
	heldBy := func(holder string) natsjs.StreamConfig {
		return natsjs.StreamConfig{Name: "TARN" + probeSuffix, Metadata: map[string]string{holderKey: holder}}
	}
	others := must.Get(js.CreateStream(t.Context(), heldBy("another")))
	p := &probe{store: &Objects{timeout: time.Minute}, js: js, wait: time.Minute, config: heldBy("us"), claimed: true}
	must.Succeed(t, p.leave(t.Context()))
	must.Get(others.Info(t.Context()))
}

func TestGatewaysTakeTurnsWithTheProbe(t *testing.T) {
	t.Parallel()
	node := natstest.Single(t, withProbedLimit)
	var second sync.WaitGroup
	var secondChanged atomic.Bool
	updates := 0
	// The first gateway is held up in its search, while the second starts.
	conn := must.Get(nats.Connect(node.ClientURL(), nats.SetCustomDialer(&lossyConn{drops: func(request string) bool {
		if !strings.Contains(request, "STREAM.UPDATE") {
			return false
		}
		if secondChanged.Load() {
			t.Error("the second gateway changed the stream while the first had it")
		}
		if updates++; updates == 3 {
			second.Go(func() {
				conn := must.Get(nats.Connect(node.ClientURL(), nats.SetCustomDialer(&lossyConn{drops: func(request string) bool {
					if strings.Contains(request, "STREAM.UPDATE") || strings.Contains(request, "STREAM.DELETE") {
						secondChanged.Store(true)
					}
					return false
				}})))
				defer conn.Close()
				if found := must.Get(probeOver(t, conn, 15*time.Second)); found < 0.95 || found > 1 {
					t.Errorf("the second gateway found %v of the room", found)
				}
			})
			time.Sleep(probeWait / 2)
		}
		return false
	}})))
	defer conn.Close()
	found := must.Get(probeOver(t, conn, 15*time.Second))
	second.Wait()
	if found < 0.95 || found > 1 || reserved(node) != 0 {
		t.Errorf("the first gateway found %v of the room, and %d bytes are left reserved", found, reserved(node))
	}
}
