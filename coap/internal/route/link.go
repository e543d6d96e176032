package route

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"github.com/tarn/tarn/coap/internal/messaging"
)

// A link is one socket of a route.
type link struct {
	conn *messaging.Conn
	ids  messaging.IDs
	// ctx ends when the link is replaced or broken. Its socket may stay open
	// a while for late responses.
	ctx      context.Context
	retire   context.CancelFunc
	answered atomic.Bool
	echo     atomic.Pointer[[]byte] // for the next outer message
}

// A DialError is a failure to open a socket.
type DialError struct{ error }

func (e *DialError) Unwrap() error { return e.error }

func (r *Route) current() *link {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.link
}

// nextID returns an unused message ID, or else how long it is until one is free.
func (r *Route) nextID(l *link) (id uint16, wait time.Duration) {
	if l.conn.Peer().Reliable() {
		return 0, 0
	}
	return l.ids.Next(r.Timers().Lifetime())
}

// open returns a link and an unused message ID on it. A new link is returned even
// if it has broken already, so that a server which hangs up is not dialled forever.
func (r *Route) open(ctx context.Context) (*link, uint16, error) {
	l := r.current()
	if l == nil || l.ctx.Err() != nil {
		var err error
		if l, err = r.replace(ctx, l); err != nil {
			return nil, 0, err
		}
	}
	for {
		id, wait := r.nextID(l)
		if wait == 0 {
			return l, id, nil
		}
		// With every ID live, a new port is a new endpoint with IDs of its own.
		next, err := r.replace(ctx, l)
		if err == nil {
			l = next
			continue
		}
		r.cfg.Log.Debug("waiting for message IDs", "server", r.String(), "wait", wait, "cause", err)
		if err := r.Sleep(ctx, wait); err != nil {
			return nil, 0, err
		}
	}
}

// replace returns the link that takes the place of old, which may be nil.
func (r *Route) replace(ctx context.Context, old *link) (*link, error) {
	if err := context.Cause(r.ctx); err != nil {
		return nil, err
	}
	conn, err := r.dial(ctx, old)
	if err != nil {
		return nil, &DialError{err}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := context.Cause(r.ctx); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	if r.link != old {
		return r.link, conn.Close() // Another request was quicker.
	}
	l := &link{conn: conn}
	l.ctx, l.retire = context.WithCancel(r.ctx)
	r.link = l
	r.readers.Go(func() {
		defer l.retire()
		defer context.AfterFunc(l.ctx, func() { r.closeRetired(l) })()
		_ = conn.Run(nil) // The open exchanges report why it ended.
	})
	if old != nil {
		old.retire()
	}
	return l, nil
}

// closeRetired keeps a replaced socket open for late responses, and so that
// the system does not give us its port again while its IDs are live.
func (r *Route) closeRetired(l *link) {
	if r.ctx.Err() == nil {
		select {
		case <-time.After(r.Timers().Lifetime()):
		case <-l.conn.Done():
		case <-r.ctx.Done():
		}
	}
	_ = l.conn.Close() // It may be closed already.
}

// callersSocket reports whether the socket may be the only one there is.
func (r *Route) callersSocket() bool { return r.hop.scheme == schemeUDP && r.cfg.DialPacket != nil }

func (r *Route) dial(ctx context.Context, old *link) (*messaging.Conn, error) {
	// This is long enough for a few SYNs or DNS queries to be lost.
	ctx, cancel := context.WithTimeoutCause(ctx, max(15*r.Timers().AckTimeout, 10*time.Second), messaging.ErrTimeout)
	defer cancel()
	if r.hop.scheme == schemeTCP {
		conn, err := r.dialStream(ctx)
		if err != nil {
			return nil, err
		}
		return messaging.Stream(conn, r.cfg.Messaging), nil
	}
	if r.hop.scheme == schemeUART {
		return r.dialSerial(ctx, old)
	}
	if !r.callersSocket() {
		conn, err := new(net.Dialer).DialContext(ctx, "udp", r.hop.address())
		if err != nil {
			return nil, err
		}
		return messaging.Dialed(conn.(*net.UDPConn), conn.RemoteAddr(), r.cfg.Messaging), nil
	}
	pc, peer, err := r.cfg.DialPacket(ctx, r.hop.address())
	if err != nil {
		return nil, err
	}
	if old != nil && old.ctx.Err() == nil && fmt.Sprint(pc.LocalAddr()) == fmt.Sprint(old.conn.Peer().LocalAddr()) {
		return nil, errors.New("DialPacket gave the same local address again")
	}
	return messaging.Dialed(pc, peer, r.cfg.Messaging), nil
}

func (r *Route) dialSerial(ctx context.Context, old *link) (*messaging.Conn, error) {
	if old != nil && old.ctx.Err() == nil {
		return nil, errors.New("a serial line has only one address")
	}
	pc, peer, err := r.cfg.DialSerial(ctx, r.hop.host)
	if err != nil {
		return nil, err
	}
	return messaging.Dialed(pc, peer, r.cfg.Messaging), nil
}

// dialStream gives a closed port the time that it gets over UDP, in case the
// server is just starting.
func (r *Route) dialStream(ctx context.Context) (net.Conn, error) {
	if r.cfg.DialStream != nil {
		return r.cfg.DialStream(ctx, r.hop.address())
	}
	for tries := 0; ; tries++ {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", r.hop.address())
		if !messaging.IsRefused(err) || tries == r.Timers().MaxRetransmit || r.cfg.HasStandby {
			return conn, err
		}
		if err := messaging.Sleep(ctx, r.Timers().AckTimeout/4); err != nil {
			return nil, err
		}
	}
}
