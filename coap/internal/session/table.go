package session

import (
	"bytes"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/tarn/tarn/coap/internal/messaging"
	"github.com/tarn/tarn/coap/internal/quota"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/oscore"
)

// Memory is about what a server's session holds besides its credential.
const Memory = 4 << 10

// A Table holds a server's sessions, and hands out their Recipient IDs. It is safe
// for concurrent use once the fixed contexts have been added.
type Table struct {
	manager *Manager
	ended   func(*Inbound, EndReason)
	ids     idPool
	byID    quota.Table[string, *Inbound]

	fixed     []*Inbound
	fixedByID map[string][]*Inbound

	resuming    sync.RWMutex // read-locked while a ticket becomes a session
	suspensions atomic.Int32
}

// NewTable returns a table that ends the session which has been idle longest when
// it is full. ended is told of each session that ends. The tickets have the same caps, apart.
func NewTable(m *Manager, total, perPeer quota.Caps, ended func(*Inbound, EndReason)) *Table {
	t := &Table{manager: m, ended: ended, fixedByID: map[string][]*Inbound{}}
	t.byID.Total, t.byID.PerOwner = total, perPeer
	m.tickets.held.Total, m.tickets.held.PerOwner = total, perPeer
	t.byID.Dropped = func(_ string, s *Inbound, _ quota.Reason) { t.cleanUp(s, EndedByLimit) }
	return t
}

// AddFixed adds a context that was agreed without EDHOC.
func (t *Table) AddFixed(name string, keys *oscore.Context) error {
	s, err := t.manager.Fixed(name, keys)
	if err != nil {
		return err
	}
	for _, other := range t.fixedByID[s.ID] {
		switch {
		case other.master != nil || s.master != nil:
			return fmt.Errorf("the contexts %q and %q have the same Recipient ID, and one derives its ID Context anew", other.Peer.Name, name)
		case bytes.Equal(other.Keys().IDContext(), keys.IDContext()):
			return fmt.Errorf("the contexts %q and %q have the same Recipient ID and ID Context", other.Peer.Name, name)
		}
	}
	in := newInbound(s)
	t.fixed, t.fixedByID[s.ID] = append(t.fixed, in), append(t.fixedByID[s.ID], in)
	t.ids.claim(s.ID)
	return nil
}

// Restore adds the stored sessions that are still good, and deletes the others.
func (t *Table) Restore() {
	for _, s := range t.manager.Restore(func(s *Session) bool { return s.Server == "" }, "") {
		if _, good := t.manager.Check(s); good && t.ids.claim(s.ID) {
			t.add(newInbound(s))
		} else {
			s.End()
		}
	}
}

// TakeID reserves a connection identifier for a handshake, other than the peer's,
// which is nil if it is unknown. Give it back with ReleaseID, or to Establish.
func (t *Table) TakeID(peer []byte) []byte { return t.ids.take(peer) }

// Respond starts a handshake as the Responder, which accepts tickets if any are
// allowed. Otherwise it refuses method psk at message_1, and the client stops trying.
func (t *Table) Respond(pickConnID func(peerID []byte) []byte) *edhoc.Handshake {
	h := t.manager.cfg.EDHOC.Respond(pickConnID)
	if t.manager.cfg.Resumptions > 0 {
		h.AcceptTickets(t.manager.tickets.lookup)
	}
	return h
}

// ReleaseID frees the identifier of a handshake that has failed.
func (t *Table) ReleaseID(id []byte) { t.ids.release(string(id)) }

// Establish adds the session of a finished handshake, and takes over its identifier
// even if it fails. The last message came from the given address.
func (t *Table) Establish(h *edhoc.Handshake, from messaging.Remote, proven bool) (*Inbound, error) {
	result, _ := h.Session()
	if result.Resumed() != nil {
		t.resuming.RLock()
		defer t.resuming.RUnlock()
		if t.suspensions.Load() > 0 {
			Discard(h)
			t.ReleaseID(h.ConnID())
			return nil, errors.New("no ticket is taken while sessions are being ended")
		}
	}
	s, err := t.manager.Establish(h, "")
	if err != nil {
		t.ReleaseID(h.ConnID())
		return nil, err
	}
	in := newInbound(s)
	in.unauthenticated.Store(!h.Authenticated())
	in.Arrive(from, proven)
	if result.Confirmed() {
		s.Keep()
	}
	if !t.add(in) {
		return nil, errors.New("the session is over the limit on session bytes")
	}
	return in, nil
}

// SuspendTickets waits for the sessions that are being made with tickets, and allows no
// more until undo is called. Otherwise one could be missed by a caller that ends sessions
// and withdraws tickets: its ticket would be spent, and itself not yet in the table.
func (t *Table) SuspendTickets() (undo func()) {
	t.resuming.Lock()
	defer t.resuming.Unlock()
	t.suspensions.Add(1)
	return func() { t.suspensions.Add(-1) }
}

func credentialMemory(c *cred.Credential) int {
	size := len(c.Bytes())
	for _, certificate := range c.Chain() {
		size += len(certificate)
	}
	return size
}

func (t *Table) add(s *Inbound) bool {
	owner := s.Peer.ID
	if !s.Authenticated() {
		owner = "" // These displace each other, and not the sessions of the peer that they name.
	}
	if !t.byID.Put(s.ID, owner, s, Memory+credentialMemory(s.Peer.Credential)) {
		t.cleanUp(s, EndedByLimit)
		return false
	}
	return true
}

// Find returns the session that a request names, or nil. Nothing is authenticated
// yet, so it does not count as a use.
func (t *Table) Find(h oscore.Header) *Inbound {
	if s, ok := t.byID.Peek(string(h.KID)); ok {
		return s
	}
	candidates := t.fixedByID[string(h.KID)]
	if len(candidates) == 1 {
		return candidates[0] // Its requests may leave the ID Context out.
	}
	for _, s := range candidates {
		if bytes.Equal(s.Keys().IDContext(), h.KIDContext) {
			return s
		}
	}
	return nil
}

// Touch notes that a request under a session has been verified.
func (t *Table) Touch(s *Inbound) {
	t.byID.Get(s.ID)
	if s.unauthenticated.CompareAndSwap(true, false) {
		t.byID.Reassign(s.ID, s, s.Peer.ID)
		s.announceOnce()
	}
}

// Check ends a session that may no longer be used, and then reports false.
func (t *Table) Check(s *Inbound) bool {
	why, good := t.manager.Check(s.Session)
	if !good {
		t.End(s, why)
	}
	return good && s.ctx.Err() == nil
}

// End ends a session from EDHOC, and reports whether it was still there.
func (t *Table) End(s *Inbound, why EndReason) bool {
	if !t.byID.Remove(s.ID, s) {
		return false
	}
	t.cleanUp(s, why)
	return true
}

func (t *Table) cleanUp(s *Inbound, why EndReason) {
	s.End()
	t.ids.release(s.ID)
	t.ended(s, why)
}

// Established returns the sessions from EDHOC, those idle longest first.
func (t *Table) Established() []*Inbound { return t.byID.Values() }

// Len counts them.
func (t *Table) Len() int { return t.byID.Len() }

// Fixed returns the sessions of the fixed contexts.
func (t *Table) Fixed() []*Inbound { return t.fixed }
