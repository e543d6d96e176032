package session

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/tarn/tarn/coap/internal/quota"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/internal/crypto/wallclock"
)

// A ticket outlives its session, and lets the two peers make the next with a
// pre-shared key, once (draft-ietf-lake-edhoc-psk, Section 6). Both add ephemeral
// keys, so a ticket from a copied or rolled-back store gives new OSCORE keys too,
// and a stolen one opens no recorded traffic. It is erased when it leaves the table.
type ticket struct {
	*edhoc.Ticket
	name   string // of its record, once it has one
	server string // the server's URL, or empty if we are the server
	// authenticated is the time of the full handshake, and resumptions counts those since.
	authenticated time.Time
	resumptions   int
	// paused marks one that has no secret, and stands for a server's refusal of all tickets.
	// The client then makes none for that server, for as long as one would last.
	paused bool
}

// ticketMemory is about what a ticket holds besides its credential.
const ticketMemory = quota.Overhead + 384

// Tickets are those of one [Manager]. They are safe for concurrent use.
type Tickets struct {
	manager *Manager

	mu    sync.Mutex // guards the rest
	held  quota.Table[*edhoc.Ticket, *ticket]
	byKid map[string][]*edhoc.Ticket // A kid has two bytes, so several may share one.
}

func newTickets(m *Manager) *Tickets {
	ts := &Tickets{manager: m, byKid: map[string][]*edhoc.Ticket{}}
	ts.held.PerOwner.Count = 1 // for each of a client's servers; NewTable sets a server's caps
	ts.held.Dropped = func(_ *edhoc.Ticket, t *ticket, _ quota.Reason) { ts.forget(t) }
	return ts
}

var errTicketSpent = errors.New("the ticket has been used or withdrawn")

// issue spends the ticket that a finished handshake has used, if any. It returns the
// next, or nil if a full handshake is to follow this session.
func (ts *Tickets) issue(result *edhoc.Session, role edhoc.Role, server string) (*ticket, error) {
	if (role == edhoc.Responder) != (server == "") {
		// This is the reverse flow. The Initiator picks the ticket, and a server does not know who is calling.
		return nil, nil
	}
	next := &ticket{server: server, authenticated: wallclock.Now()}
	if used := result.Resumed(); used != nil {
		previous := ts.remove(used)
		if previous == nil {
			return nil, errTicketSpent
		}
		next.authenticated, next.resumptions = previous.authenticated, previous.resumptions+1
	} else if result.Protection() == edhoc.Classical || result.Profile().UsesPSK() {
		return nil, nil // Such a handshake is about as short as its resumption.
	}
	if ts.expired(next) || server != "" && ts.pausedFor(server) {
		return nil, nil
	}
	derived, err := result.Ticket()
	if err != nil {
		return nil, err
	}
	next.Ticket = derived
	return next, nil
}

// expired reports whether a full handshake is due: after the permitted resumptions,
// or the time for which that many sessions and the first would last.
func (ts *Tickets) expired(t *ticket) bool {
	cfg, age := &ts.manager.cfg, wallclock.Now().Sub(t.authenticated)
	return t.resumptions >= cfg.Resumptions || age < 0 || age/time.Duration(cfg.Resumptions+1) >= cfg.Lifetime
}

func (ts *Tickets) good(t *ticket) bool {
	return !ts.expired(t) && ts.manager.trusts(t.Profile, t.Local, t.Peer)
}

// keep holds the ticket of a session that has been confirmed. It is stored with the
// session, as is the deletion of the ticket before it.
func (ts *Tickets) keep(t *ticket) {
	if j := ts.manager.journal; j != nil {
		t.name = newName()
		j.stage(t.name, t.marshal())
	}
	ts.hold(t)
}

func (ts *Tickets) hold(t *ticket) {
	owner := t.server
	if owner == "" {
		owner = t.Peer.Fingerprint().String()
	}
	ts.mu.Lock()
	defer ts.mu.Unlock()
	ts.byKid[string(t.Kid)] = append(ts.byKid[string(t.Kid)], t.Ticket)
	if !ts.held.Put(t.Ticket, owner, t, ticketMemory+credentialMemory(t.Peer)) {
		ts.forget(t)
	}
}

// remove returns nil if the ticket was no longer held.
func (ts *Tickets) remove(key *edhoc.Ticket) *ticket {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	t, ok := ts.held.Take(key)
	if ok {
		ts.forget(t)
	}
	return t
}

// forget is called, with the lock, for a ticket that has left the table.
func (ts *Tickets) forget(t *ticket) {
	t.Erase()
	kid := string(t.Kid)
	ts.byKid[kid] = slices.DeleteFunc(ts.byKid[kid], func(other *edhoc.Ticket) bool { return other == t.Ticket })
	if len(ts.byKid[kid]) == 0 {
		delete(ts.byKid, kid)
	}
	if j := ts.manager.journal; j != nil {
		j.stage(t.name, nil)
	}
}

func (ts *Tickets) removeIf(match func(*ticket) bool) {
	for _, t := range ts.held.Values() {
		if match(t) {
			ts.remove(t.Ticket)
		}
	}
	ts.manager.journal.start()
}

// lookup returns a server's tickets that have a kid and are still good.
func (ts *Tickets) lookup(kid []byte) []*edhoc.Ticket {
	ts.mu.Lock()
	candidates := slices.Clone(ts.byKid[string(kid)])
	ts.mu.Unlock()
	return slices.DeleteFunc(candidates, func(key *edhoc.Ticket) bool {
		t, ok := ts.held.Peek(key)
		return !ok || !ts.good(t)
	})
}

// of returns what a client holds for a server, or nil if that is no longer good.
func (ts *Tickets) of(server string) *ticket {
	for _, t := range ts.held.Values() {
		if t.server != server {
			continue
		}
		if ts.good(t) {
			return t
		}
		ts.remove(t.Ticket)
	}
	return nil
}

// For returns a client's ticket for a server, or nil if it has none that is still good.
func (ts *Tickets) For(server string) *edhoc.Ticket {
	if t := ts.of(server); t != nil && !t.paused {
		return t.Ticket
	}
	return nil
}

// Pause deletes a client's ticket for a server that takes none, and makes no other for
// as long as one would last. The refusal may have been forged, so it must not last for good.
func (ts *Tickets) Pause(server string) {
	if t := ts.of(server); t != nil {
		blank := &edhoc.Ticket{Profile: t.Profile, Protection: t.Protection, Local: t.Local, Peer: t.Peer}
		ts.keep(&ticket{Ticket: blank, server: server, authenticated: wallclock.Now(), paused: true})
	}
}

func (ts *Tickets) pausedFor(server string) bool {
	t := ts.of(server)
	return t != nil && t.paused
}

// Forget deletes a client's ticket for a server. A pause goes on.
func (ts *Tickets) Forget(server string) {
	ts.removeIf(func(t *ticket) bool { return t.server == server && !t.paused })
}

// Withdraw deletes the tickets that match, so that their peers need a full handshake.
// The time is that of the last one.
func (ts *Tickets) Withdraw(match func(Peer, time.Time) bool) {
	ts.removeIf(func(t *ticket) bool { return match(newPeer(t.Peer, t.Profile, t.Protection, t.Local), t.authenticated) })
}

// Expire deletes the tickets that are no longer good.
func (ts *Tickets) Expire() { ts.removeIf(func(t *ticket) bool { return !ts.good(t) }) }
