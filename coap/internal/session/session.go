// Package session keeps OSCORE keys over time: it makes a session of a finished
// handshake, stores and restores it, changes its keys, and says when it must end.
//
// A stored session has no keys, only the Master Secret. It gets new ones from
// fresh randomness of both peers (RFC 8613, Appendix B.2), so nothing that happens
// to a store can make it use a nonce twice, and no message waits for a disk.
package session

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/oscore"
)

// A Peer has the fields of coap.Peer, which describes them.
type Peer struct {
	ID         string
	Name       string
	Credential *cred.Credential
	Profile    string
	Protection edhoc.Protection
	Local      cred.Fingerprint
}

func newPeer(c *cred.Credential, profile string, protection edhoc.Protection, local cred.Fingerprint) Peer {
	return Peer{ID: c.Fingerprint().String(), Name: c.Name(), Credential: c, Profile: profile, Protection: protection, Local: local}
}

// An EndReason is a value of coap.EndReason, which describes them.
type EndReason string

// The reasons for which a session ends.
const (
	EndedByAge     EndReason = "expired"
	EndedByUsage   EndReason = "usage_limit"
	EndedByTrust   EndReason = "untrusted"
	EndedByLimit   EndReason = "displaced"
	EndedByRequest EndReason = "ended"
	EndedByLoss    EndReason = "lost"
)

// A Session is a secret that is shared with a peer, and the keys that are in use
// under it. The exported fields never change, and the methods are safe for
// concurrent use.
type Session struct {
	Peer Peer
	// ID is the Recipient ID.
	ID string
	// Resumed reports that the secret is older than this process.
	Resumed bool
	// FromTicket reports that this process made the session with a ticket.
	FromTicket bool

	// These are zero for a fixed context.
	Established, Expires time.Time
	Server               string // its URL, if we are the client

	manager *Manager
	ctx     context.Context
	cancel  context.CancelCauseFunc
	master  *oscore.Master // nil for a fixed context that cannot change its keys
	keys    atomic.Pointer[oscore.Context]

	mu        sync.Mutex // guards the rest
	unsaved   *record    // until Keep
	ticket    *ticket    // likewise
	name      string     // of the record, while it is in the store
	keysInUse *lifetime  // made when While is first asked
}

// A lifetime is a context, and what ends it.
type lifetime struct {
	ctx context.Context
	end context.CancelFunc
}

var errEnded = errors.New("coap: the session has ended")

// Fixed reports whether the secret was agreed without EDHOC.
func (s *Session) Fixed() bool { return s.Peer.Credential == nil }

// Context ends with the session, or with its [Manager].
func (s *Session) Context() context.Context { return s.ctx }

// Keys returns the current security context, or nil if the session has none yet.
func (s *Session) Keys() *oscore.Context { return s.keys.Load() }

// Master returns what new keys are derived from, or nil if the keys cannot change.
func (s *Session) Master() *oscore.Master { return s.master }

// ChangeKeys makes keys the current ones. Exchanges that have begun keep the old.
func (s *Session) ChangeKeys(keys *oscore.Context) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.keys.Store(keys)
	if s.keysInUse != nil {
		s.keysInUse.end()
		s.keysInUse = nil
	}
}

// While returns a context that lasts for as long as keys are the current ones,
// and the session stands.
func (s *Session) While(keys *oscore.Context) context.Context {
	s.mu.Lock()
	defer s.mu.Unlock()
	if keys != s.Keys() {
		ended, cancel := context.WithCancel(s.ctx)
		cancel()
		return ended
	}
	if s.keysInUse == nil {
		ctx, end := context.WithCancel(s.ctx)
		s.keysInUse = &lifetime{ctx, end}
	}
	return s.keysInUse.ctx
}

// Keep has the session and its ticket stored. Call it once the peer is known to have the keys
// (RFC 9528, Section 5.4.2); later calls do nothing.
func (s *Session) Keep() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ticket != nil {
		s.manager.tickets.keep(s.ticket)
		s.ticket = nil
	}
	if s.unsaved != nil {
		s.name = newName()
		s.manager.journal.put(s.name, s.unsaved.marshal())
		s.dropRecord()
	}
}

func (s *Session) dropRecord() {
	if s.unsaved != nil {
		clear(s.unsaved.keys.MasterSecret)
		s.unsaved = nil
	}
}

// End removes the session from the store, and erases its Master Secret. The
// current keys stay, for the transfers that have begun, and so does a ticket that was kept.
func (s *Session) End() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cancel(errEnded)
	s.master.Erase()
	s.dropRecord()
	if s.ticket != nil {
		s.ticket.Erase()
		s.ticket = nil
	}
	if s.name != "" {
		s.manager.journal.put(s.name, nil)
		s.name = ""
	}
}
