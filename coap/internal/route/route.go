// Package route is a client's way to one server: its URL, the proxy and sockets
// that lead there, and the delivery of outer messages.
package route

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/plgd-dev/go-coap/v3/message"

	"github.com/tarn/tarn/coap/internal/congestion"
	"github.com/tarn/tarn/coap/internal/messaging"
	"github.com/tarn/tarn/coap/internal/transfer"
	"github.com/tarn/tarn/internal/text/zone"
	"github.com/tarn/tarn/internal/wire/coapmsg"
)

// A Config is what the routes of one client have in common.
type Config struct {
	Messaging messaging.Config
	BlockSize int
	// Window is the most blocks that may be in flight.
	Window int
	// Proxy, DialPacket, DialSerial and DialStream are those of coap.Client.
	Proxy      string
	DialPacket func(ctx context.Context, address string) (net.PacketConn, net.Addr, error)
	DialSerial func(ctx context.Context, address string) (net.PacketConn, net.Addr, error)
	DialStream func(ctx context.Context, address string) (net.Conn, error)
	// HasStandby says that another server can take over, so that a closed port is
	// not worth waiting for.
	HasStandby bool
	Log        *slog.Logger
}

// A Route opens sockets to a server as it needs them. It is safe for concurrent use.
type Route struct {
	cfg       Config
	ctx       context.Context // ends when the client closes
	origin    origin
	server    string          // its URL
	hop       origin          // the proxy, or else the origin
	outer     message.Options // name the origin in every message
	outerSize int             // what they add to it

	path    *congestion.Path
	slots   chan struct{}
	readers sync.WaitGroup // the goroutines of the sockets

	mu   sync.Mutex // guards link
	link *link
}

// nstart is how many requests may await their acknowledgement (RFC 7252, Section 4.7).
const nstart = 1

// New returns the route to the server at a URL, and opens no socket yet. When ctx
// ends its sockets are closed, and its calls fail with the cause of that.
func New(ctx context.Context, server string, cfg Config) (*Route, error) {
	o, err := parseOrigin(server)
	if err != nil {
		return nil, err
	}
	r := &Route{cfg: cfg, ctx: ctx, origin: o, server: o.String(), hop: o, outer: o.options(cfg.Proxy != ""), slots: make(chan struct{}, nstart)}
	r.outerSize = coapmsg.Size(message.Message{Options: r.outer}) - coapmsg.Size(message.Message{})
	r.path = congestion.NewPath(cfg.Messaging.Timers.AckTimeout, cfg.Window)
	if cfg.Proxy != "" {
		r.hop, err = parseOrigin(cfg.Proxy)
	}
	switch {
	case err != nil:
	case o.scheme == schemeUART && cfg.Proxy != "":
		err = fmt.Errorf("a proxy cannot reach the serial line %v", o)
	case r.hop.scheme == schemeUART && cfg.DialSerial == nil:
		err = fmt.Errorf("%v needs DialSerial, which package uart provides", r.hop)
	case cfg.DialPacket == nil && cfg.DialStream == nil: // a dialler of the caller's may know the interface
		err = zone.Check(r.hop.host)
	}
	return r, err
}

// Server returns the server's URL, in its normal form.
func (r *Route) Server() string { return r.server }

// Proxied reports whether the server sees a proxy's address in place of ours.
func (r *Route) Proxied() bool { return r.hop != r.origin }

// ProxyURI returns the Proxy-Uri option for the server's EDHOC resource.
func (r *Route) ProxyURI() message.Option {
	return message.Option{ID: message.ProxyURI, Value: r.origin.edhocURI()}
}

// Timers returns the transmission parameters.
func (r *Route) Timers() messaging.Timers { return r.cfg.Messaging.Timers }

// RoundTrip returns the longest that one is expected to take, or zero if that is unknown.
func (r *Route) RoundTrip() time.Duration { return r.path.RoundTrip() }

func (r *Route) String() string {
	if r.Proxied() {
		return fmt.Sprintf("%v through %v", r.origin, r.hop)
	}
	return r.server
}

// Remote returns the other end of the current socket, or the zero Remote.
func (r *Route) Remote() messaging.Remote {
	if l := r.current(); l != nil {
		return l.conn.Peer()
	}
	return messaging.Remote{}
}

// Connect opens a socket unless one is open, and returns its other end.
func (r *Route) Connect(ctx context.Context) (messaging.Remote, error) {
	l, _, err := r.open(ctx)
	if err != nil {
		return messaging.Remote{}, err
	}
	return l.conn.Peer(), nil
}

// Fit says how large a message may be before the route adds its token and options.
func (r *Route) Fit() transfer.Fit {
	// A frame's header is up to two bytes longer than a datagram's.
	const longerHeader = 2
	remote := r.Remote()
	added := longerHeader + coapmsg.TokenSize + r.outerSize
	fit := transfer.Fit{BlockSize: min(r.cfg.BlockSize, transfer.SizeWithin(remote.MaxPayload())), Room: remote.MaxMessage() - added}
	if r.hop.scheme != schemeTCP {
		fit.Room -= EchoRoom
	}
	// What lies beyond a proxy is unknown, and a proxy retransmits for itself.
	fit.Framing, fit.Window = transfer.FramingOf(remote), r.cfg.Window > 1 && !r.Proxied()
	if r.hop.scheme == schemeTCP && (r.Proxied() || remote.Conn() == nil) {
		fit.Framing = transfer.Stream
	}
	return fit
}

// EchoRoom is kept free in a datagram for an Echo option that proves our address.
const EchoRoom = 16

// Sleep waits for d, or until ctx ends or the client closes.
func (r *Route) Sleep(ctx context.Context, d time.Duration) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(r.ctx, func() { cancel(context.Cause(r.ctx)) })()
	return messaging.Sleep(ctx, d)
}

// Wait returns when the sockets are closed. The route's context must have ended.
func (r *Route) Wait() {
	r.mu.Lock() // After this no socket is opened.
	r.link = nil
	r.mu.Unlock()
	r.readers.Wait()
}

// A Slot is the right to have a request outstanding. It is held from protecting a
// message until that is acknowledged, which also keeps a retransmission within the
// server's replay window, and for the whole of a handshake.
type Slot struct{ held chan struct{} }

// Acquire waits for a slot.
func (r *Route) Acquire(ctx context.Context) (*Slot, error) {
	if err := context.Cause(ctx); err != nil {
		return nil, err
	}
	select {
	case r.slots <- struct{}{}:
		return &Slot{r.slots}, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case <-r.ctx.Done():
		return nil, context.Cause(r.ctx)
	}
}

// Release gives the slot up. It does nothing the second time, or for a nil slot.
func (s *Slot) Release() {
	if s != nil && s.held != nil {
		<-s.held
		s.held = nil
	}
}
