package nettest

import (
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"
)

const (
	maxDatagram = 65507 // as UDP over IPv4
	maxQueued   = 4096  // further datagrams are dropped, as a kernel's would be
)

// A socket is a Network's net.PacketConn.
type socket struct {
	network *Network
	addr    netip.AddrPort

	flying   sync.Mutex // guards inFlight; taken before any socket's mu
	inFlight []flight   // sent and not yet due, soonest first

	mu       sync.Mutex // guards the fields below
	changed  sync.Cond  // signals a datagram, a deadline or the close
	random   *rand.Rand
	queue    []Datagram // received and not yet read
	deadline time.Time
	timer    *time.Timer
	closed   bool
}

type flight struct {
	Datagram
	due time.Time
}

func newSocket(n *Network, addr netip.AddrPort, random *rand.Rand) *socket {
	s := &socket{network: n, addr: addr, random: random}
	s.changed.L = &s.mu
	return s
}

func (s *socket) LocalAddr() net.Addr { return net.UDPAddrFromAddrPort(s.addr) }

func (s *socket) fail(op string, err error) error {
	return &net.OpError{Op: op, Net: "udp", Source: s.LocalAddr(), Err: err}
}

func (s *socket) WriteTo(b []byte, addr net.Addr) (int, error) {
	to, ok := addr.(*net.UDPAddr)
	if !ok {
		return 0, s.fail("write", fmt.Errorf("%T is not a UDP address", addr))
	}
	if len(b) > maxDatagram {
		return 0, s.fail("write", fmt.Errorf("a datagram of %d bytes is too long", len(b)))
	}
	s.mu.Lock()
	closed, delays := s.closed, s.network.faults.delays(s.random)
	s.mu.Unlock()
	if closed {
		return 0, s.fail("write", net.ErrClosed)
	}
	d := Datagram{time.Now(), s.addr, unmapped(to.AddrPort()), slices.Clone(b)}
	if !s.network.pass(d) {
		return len(b), nil
	}
	if wait, ok := s.network.queue(d); ok {
		for _, delay := range delays {
			s.send(d, wait+delay)
		}
	}
	return len(b), nil
}

func unmapped(a netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(a.Addr().Unmap(), a.Port())
}

func (s *socket) send(d Datagram, delay time.Duration) {
	if delay == 0 {
		s.network.deliver(d)
		return
	}
	// Timers that expire together run in any order, so each delivers the
	// soonest datagram rather than its own.
	s.flying.Lock()
	defer s.flying.Unlock()
	f, i := flight{d, d.Time.Add(delay)}, len(s.inFlight)
	for i > 0 && s.inFlight[i-1].due.After(f.due) {
		i--
	}
	s.inFlight = slices.Insert(s.inFlight, i, f)
	time.AfterFunc(delay, func() {
		s.flying.Lock()
		defer s.flying.Unlock()
		s.network.deliver(s.inFlight[0].Datagram)
		s.inFlight = s.inFlight[1:]
	})
}

func (s *socket) enqueue(d Datagram) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.queue) < maxQueued {
		s.queue = append(s.queue, d)
		s.changed.Broadcast()
	}
}

func (s *socket) ReadFrom(b []byte) (int, net.Addr, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		switch {
		case s.closed:
			return 0, nil, s.fail("read", net.ErrClosed)
		case !s.deadline.IsZero() && !time.Now().Before(s.deadline):
			return 0, nil, s.fail("read", os.ErrDeadlineExceeded)
		case len(s.queue) > 0:
			d := s.queue[0]
			s.queue[0], s.queue = Datagram{}, s.queue[1:]
			return copy(b, d.Data), net.UDPAddrFromAddrPort(d.From), nil
		}
		s.changed.Wait()
	}
}

func (s *socket) SetReadDeadline(t time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.timer != nil {
		s.timer.Stop()
	}
	s.deadline = t
	if !t.IsZero() {
		s.timer = time.AfterFunc(time.Until(t), func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.changed.Broadcast()
		})
	}
	return nil
}

func (s *socket) SetDeadline(t time.Time) error { return s.SetReadDeadline(t) }

// SetWriteDeadline has nothing to do, because a write never waits.
func (s *socket) SetWriteDeadline(time.Time) error { return nil }

func (s *socket) Close() error {
	s.mu.Lock()
	closed := s.closed
	s.closed = true
	s.changed.Broadcast()
	s.mu.Unlock()
	if closed {
		return s.fail("close", net.ErrClosed)
	}
	s.network.remove(s)
	return nil
}
