package session

import (
	"errors"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/plgd-dev/go-coap/v3/message"

	"github.com/tarn/tarn/coap/internal/messaging"
	"github.com/tarn/tarn/coap/internal/proof"
	"github.com/tarn/tarn/oscore"
)

// An Inbound is a session as a server holds it, with what it knows of the client.
type Inbound struct {
	*Session
	// Serial is never used again, as the Recipient ID is. Label is the same as text.
	Serial uint64
	Label  string

	// Recovery is not nil for a fixed context that cannot change its keys.
	Recovery *Recovery

	// These count what the client has under way.
	Requests, Uploads, Observers atomic.Int32

	// unauthenticated is set until the first request, if the handshake did not show who the client is.
	unauthenticated atomic.Bool

	mu sync.Mutex // guards the rest
	// proven is where the client last showed that it receives, and latest where its last request
	// came from. As a rule they are one, and then an idle session holds only one.
	proven, latest *messaging.Remote

	addr     net.Addr // that address, once it has been asked for
	notified int64    // the latest Observe number, before it is cut to 24 bits
	announce func()   // what [Inbound.WhenAuthenticated] has put off
}

// A Recovery is the state of a fixed context whose replay window may be lost
// (RFC 8613, Appendix B.1.2). Its Echo challenge takes a sequence number, and so
// verifying a request may wait for the disk.
type Recovery struct {
	// Mutex is held to verify a request, and Waiting counts those that want it.
	sync.Mutex
	Waiting atomic.Int32

	done atomic.Bool
}

var serials atomic.Uint64

func newInbound(s *Session) *Inbound {
	nowhere := new(messaging.Remote)
	in := &Inbound{Session: s, Serial: serials.Add(1), proven: nowhere, latest: nowhere}
	in.Label = strconv.FormatUint(in.Serial, 36)
	if s.master == nil {
		in.Recovery = new(Recovery)
	}
	return in
}

// Authenticated reports false while anyone could have made the session. That is so in the
// reverse flow under method psk, until the first request.
func (s *Inbound) Authenticated() bool { return !s.unauthenticated.Load() }

// WhenAuthenticated calls f now if the session is authenticated, and otherwise at its
// first request, if that ever comes. Call it at most once.
func (s *Inbound) WhenAuthenticated(f func()) {
	s.mu.Lock()
	s.announce = f
	s.mu.Unlock()
	if s.Authenticated() {
		s.announceOnce()
	}
}

func (s *Inbound) announceOnce() {
	s.mu.Lock()
	f := s.announce
	s.announce = nil
	s.mu.Unlock()
	if f != nil {
		f()
	}
}

// Recovering reports whether verifying a request may wait for the disk.
func (s *Inbound) Recovering() bool { return s.Recovery != nil && !s.Recovery.done.Load() }

// UnprotectRequest verifies a request that came from the given address, as
// [oscore.ServerExchange.UnprotectRequest] does, and returns the keys that it was
// under. A request may bring new keys, or ask for them. The answer to that, like the
// challenge that restores a replay window, has an Echo value of key's, so that the next
// request proves its address too.
func (s *Inbound) UnprotectRequest(x *oscore.ServerExchange, m *message.Message, from messaging.Remote, key *proof.Key) (*oscore.Context, error) {
	keys, err := s.Keys(), oscore.ErrUnknownContext
	if keys != nil && s.Recovering() {
		err = x.UnprotectRequestWithEcho(keys, m, echoFor(from, key))
		if err == nil {
			s.Recovery.done.Store(true)
		}
	} else if keys != nil {
		err = x.UnprotectRequest(keys, m)
	}
	if s.master != nil && errors.Is(err, oscore.ErrUnknownContext) {
		if keys, err = s.master.UnprotectRequest(x, m, echoFor(from, key)); err == nil {
			s.ChangeKeys(keys)
		}
	}
	return keys, err
}

// echoFor returns the value that proves an address, or nil on a stream, which needs none.
func echoFor(from messaging.Remote, key *proof.Key) []byte {
	if from.Reliable() {
		return nil
	}
	return key.Value(from)
}

// Arrive notes where a verified request came from, and whether it proved that
// address. It reports whether the address is proven, now or by an earlier request.
func (s *Inbound) Arrive(from messaging.Remote, proves bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !from.Is(*s.latest) {
		s.latest, s.addr = new(from), nil
	}
	if proves {
		*s.latest = from // The client may have written to another of our addresses.
		s.proven = s.latest
	}
	return from.Is(*s.proven)
}

// Proven returns where notifications go.
func (s *Inbound) Proven() messaging.Remote {
	s.mu.Lock()
	defer s.mu.Unlock()
	return *s.proven
}

// Latest returns where the client was last heard from.
func (s *Inbound) Latest() messaging.Remote {
	s.mu.Lock()
	defer s.mu.Unlock()
	return *s.latest
}

// Addr is from.Addr, which is made only once for as long as the client stays there.
func (s *Inbound) Addr(from messaging.Remote) net.Addr {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !from.Is(*s.latest) {
		return from.Addr()
	}
	if s.addr == nil {
		s.addr = from.Addr()
	}
	return s.addr
}

// NextNotification returns an Observe number, which only proxies read. It follows
// the clock, so that it also rises across sessions and restarts (RFC 7641, Section 4.4).
func (s *Inbound) NextNotification() uint32 {
	const tick = 100 // microseconds
	s.mu.Lock()
	defer s.mu.Unlock()
	s.notified = max(s.notified+1, time.Now().UnixMicro()/tick)
	return uint32(s.notified & 0xffffff)
}
