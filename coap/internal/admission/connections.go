package admission

import (
	"cmp"
	"context"
	"net"
	"time"

	"github.com/tarn/tarn/coap/internal/event"
	"github.com/tarn/tarn/coap/internal/messaging"
	"github.com/tarn/tarn/coap/internal/quota"
	"github.com/tarn/tarn/coap/internal/session"
)

// connections are a server's streams. One that has carried an authenticated request
// counts against its peer, where a flood of connections cannot displace it.
type connections struct {
	unauthenticated, authenticated quota.Table[*messaging.Conn, *session.Inbound]
}

func (c *connections) setUp(cfg *Config, unauthenticatedBytes int) {
	closing := func(limit event.Refusal) func(*messaging.Conn, *session.Inbound, quota.Reason) {
		return func(conn *messaging.Conn, s *session.Inbound, why quota.Reason) {
			if why != quota.Expired {
				cfg.Events.Refused(limit)
			} else if s != nil && s.Observers.Load() > 0 { // An observer need not send anything.
				c.authenticated.Put(conn, s.Peer.ID, s, 0)
				return
			}
			_ = conn.Close() // Its own goroutine logs how it ended.
		}
	}
	c.unauthenticated.Total.Bytes, c.unauthenticated.TTL = unauthenticatedBytes, cfg.Timers.Lifetime()
	c.unauthenticated.Dropped = closing(event.LimitUnauthenticated)
	c.authenticated.Total.Count, c.authenticated.PerOwner.Count = cfg.Connections, cfg.ConnectionsPerPeer
	c.authenticated.TTL = max(cfg.ConnectionIdle, cfg.Timers.Lifetime())
	c.authenticated.Dropped = closing(event.LimitConnections)
}

// authenticate notes that something from the peer of s was verified, if it came over a stream.
func (c *connections) authenticate(from messaging.Remote, s *session.Inbound) {
	if !from.Reliable() {
		return
	}
	if _, known := c.authenticated.Get(from.Conn()); !known {
		if _, ok := c.unauthenticated.Take(from.Conn()); ok {
			c.authenticated.Put(from.Conn(), s.Peer.ID, s, 0)
		}
	}
}

// chargeLong counts an unauthenticated connection at what a long frame makes it hold.
// That gives it no more time to authenticate.
func (c *connections) chargeLong(conn *messaging.Conn) {
	c.unauthenticated.Resize(conn, messaging.LongStreamMemory)
}

func (c *connections) isAuthenticated(conn *messaging.Conn) bool {
	_, ok := c.authenticated.Peek(conn)
	return ok
}

// Accept serves the connections that arrive on l, until that fails.
func (g *Gate) Accept(l net.Listener, cfg messaging.Config) error {
	cfg.LongFrame = g.connections.chargeLong
	var pause time.Duration
	for {
		socket, err := l.Accept()
		// Temporary is deprecated, but is how Accept says "out of descriptors".
		if t, ok := err.(interface{ Temporary() bool }); ok && t.Temporary() {
			pause = min(cmp.Or(2*pause, 5*time.Millisecond), time.Second)
			g.cfg.Log.Warn("accept failed", "error", err)
			if err = messaging.Sleep(g.ctx, pause); err == nil {
				continue
			}
		}
		if err != nil {
			return err
		}
		pause = 0
		conn := messaging.Stream(socket, cfg)
		g.connections.unauthenticated.Put(conn, "", nil, messaging.StreamMemory)
		go g.serveConnection(conn)
	}
}

func (g *Gate) serveConnection(conn *messaging.Conn) {
	defer context.AfterFunc(g.ctx, func() { _ = conn.Close() })()
	err := conn.Run(g.Receive)
	g.cfg.Log.Debug("connection ended", "address", conn.Peer().Addr(), "cause", err)
	g.connections.unauthenticated.Take(conn)
	g.connections.authenticated.Take(conn)
}
