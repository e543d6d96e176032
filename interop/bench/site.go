package bench

import (
	"bytes"
	"context"
	"net"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/edhoc"
)

// A site is a server on loopback, with a key for its clients.
type site struct {
	ctx      context.Context
	server   *coap.Server
	udp, tcp net.Addr
	servers  []string // the URL of udp
	sensor   *edhoc.Endpoint
}

const reading = "21.5"

// newSite starts a server. Unless it has a handler, it answers with a reading.
func newSite(ctx context.Context, profile string, server *coap.Server) *site {
	endpoints := newPeers(must(edhoc.ParseProfile(profile))).endpoints
	server.EDHOC = endpoints[1]
	server.Limits.SessionsPerPeer = 100_000 // one key stands for the fleet
	if server.Handler == nil {
		body := []byte(reading)
		server.Handler = coap.HandlerFunc(func(*coap.Request) *coap.Response {
			return &coap.Response{Code: coap.Content, Body: bytes.NewReader(body), Size: int64(len(body))}
		})
	}
	check(server.Start())
	socket, listener := must(net.ListenPacket("udp", "127.0.0.1:0")), must(net.Listen("tcp", "127.0.0.1:0"))
	// If either ends early, the requests to it fail.
	go func() { _ = server.Serve(socket) }()
	go func() { _ = server.ServeTCP(listener) }()
	return &site{ctx, server, socket.LocalAddr(), listener.Addr(), []string{"coap://" + socket.LocalAddr().String()}, endpoints[0]}
}

func (s *site) close() { check(s.server.Close()) }

func (s *site) client() *coap.Client {
	return &coap.Client{Servers: s.servers, EDHOC: s.sensor}
}

// visit has count clients, a few at a time, each make a session from a socket of
// its own and leave. It returns how many did so in a second.
func (s *site) visit(count int) float64 {
	const atOnce = 16
	var begun atomic.Int64
	group, ctx := errgroup.WithContext(s.ctx)
	start := time.Now()
	for range atOnce {
		group.Go(func() (err error) {
			for err == nil && begun.Add(1) <= int64(count) {
				c := s.client()
				_, err = c.Connect(ctx)
				_ = c.Close() // it has no store to fail
			}
			return err
		})
	}
	check(group.Wait())
	return float64(count) / time.Since(start).Seconds()
}

// liveBytes returns the heap and stacks that are in use.
func liveBytes() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // a sync.Pool takes two
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc + stats.StackInuse)
}
