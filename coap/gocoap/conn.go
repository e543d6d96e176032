package gocoap

import (
	"context"
	"net"
	"sync"
	"sync/atomic"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/pool"
	"github.com/plgd-dev/go-coap/v3/net/client"
	limit "github.com/plgd-dev/go-coap/v3/net/client/limitParallelRequests"
)

// A role is what differs between a client's connection and the one that a handler sees.
type role interface {
	do(req *pool.Message) (*pool.Message, error)
	observe(req *pool.Message, notify func(*pool.Message)) (limit.Observation, error)
	write(m *pool.Message) error
	ping(ctx context.Context) error
	remote() net.Addr
	close() error
}

// A conn is a [mux.Conn] without a socket of its own.
type conn struct {
	// go-coap's own code builds the requests of Get, Post and the like, and passes them to the role.
	*client.Client[*conn]

	role     role
	cancel   context.CancelFunc
	sequence atomic.Uint64

	mu  sync.Mutex // guards ctx, whose values change
	ctx context.Context
}

// newConn returns a connection that closes when ctx ends.
func newConn(ctx context.Context, r role) *conn {
	c := &conn{role: r}
	c.ctx, c.cancel = context.WithCancel(ctx)
	const unlimited = 0 // Package coap has its own congestion control.
	c.Client = client.New(c, nil, message.GetToken, limit.New(unlimited, unlimited, r.do, r.observe))
	return c
}

func (c *conn) AcquireMessage(ctx context.Context) *pool.Message { return pool.NewMessage(ctx) }
func (c *conn) ReleaseMessage(*pool.Message)                     {}
func (c *conn) WriteMessage(m *pool.Message) error               { return c.role.write(m) }
func (c *conn) Ping(ctx context.Context) error                   { return c.role.ping(ctx) }
func (c *conn) RemoteAddr() net.Addr                             { return c.role.remote() }
func (c *conn) Sequence() uint64                                 { return c.sequence.Add(1) }
func (c *conn) Done() <-chan struct{}                            { return c.Context().Done() }
func (c *conn) AddOnClose(f func())                              { context.AfterFunc(c.Context(), f) }

// NetConn returns nil, since what is written to the socket would not be protected.
func (c *conn) NetConn() net.Conn { return nil }

func (c *conn) AsyncPing(pong func()) (cancel func(), _ error) {
	ctx, cancel := context.WithCancel(c.Context())
	go func() {
		defer cancel()
		if c.Ping(ctx) == nil {
			pong()
		}
	}()
	return cancel, nil
}

func (c *conn) Context() context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.ctx
}

func (c *conn) SetContextValue(key, value any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ctx = context.WithValue(c.ctx, key, value)
}

func (c *conn) Close() error {
	defer c.cancel()
	return c.role.close()
}
