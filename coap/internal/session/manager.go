package session

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/crypto/wallclock"
	"github.com/tarn/tarn/oscore"
)

// A Config sets up a [Manager].
type Config struct {
	// EDHOC is nil if there are only fixed contexts.
	EDHOC    *edhoc.Endpoint
	Store    Store // may be nil
	Lifetime time.Duration
	// Resumptions is how many sessions in a row may be made with tickets.
	Resumptions int
	Log         *slog.Logger
	// UnsafeKeyLog, if set, is given each context under a secret from EDHOC.
	UnsafeKeyLog func(oscore.Config)
}

// A Manager makes, restores and checks the sessions of one client or server.
type Manager struct {
	cfg     Config
	ctx     context.Context
	journal *journal // nil without a store
	tickets *Tickets
}

// MaxResumptions is the most that a [Config] may allow.
const MaxResumptions = 1000

// NewManager returns a Manager whose sessions' contexts end with ctx.
func NewManager(ctx context.Context, cfg Config) (*Manager, error) {
	if cfg.Lifetime < 0 {
		return nil, errors.New("the session lifetime is negative")
	}
	if cfg.Resumptions < 0 || cfg.Resumptions > MaxResumptions {
		return nil, fmt.Errorf("%d resumptions are not from 0 to %d", cfg.Resumptions, MaxResumptions)
	}
	if cfg.EDHOC != nil {
		for _, p := range cfg.EDHOC.Profiles() {
			if (edhoc.OSCOREParams{Hash: p.Suite.AppHash}).HKDF() == 0 {
				return nil, fmt.Errorf("profile %v cannot key OSCORE, which has no HKDF for its application hash", p)
			}
		}
	}
	m := &Manager{cfg: cfg, ctx: ctx, journal: newJournal(cfg.Store, cfg.Log)}
	m.tickets = newTickets(m)
	return m, nil
}

// Tickets returns those of the sessions that were kept or stored.
func (m *Manager) Tickets() *Tickets { return m.tickets }

// Fixed returns the session of a context that was agreed without EDHOC. It never ends.
// If it can derive new keys it starts with none, like a stored session: the configured
// ones are as old as the secret.
func (m *Manager) Fixed(name string, keys *oscore.Context) (*Session, error) {
	if keys == nil {
		return nil, fmt.Errorf("the fixed context %q has no Context", name)
	}
	s := &Session{
		Peer: Peer{ID: "oscore:" + name, Name: name}, ID: string(keys.RecipientID()), Resumed: true,
		manager: m, ctx: m.ctx, master: keys.Master(),
	}
	if s.master == nil {
		s.keys.Store(keys)
	}
	return s, nil
}

// Establish makes the session of a finished handshake, and erases the handshake's
// keys. server is the peer's URL if we are the client.
func (m *Manager) Establish(h *edhoc.Handshake, server string) (*Session, error) {
	result, err := h.Session()
	if err != nil {
		return nil, err
	}
	defer result.Erase()
	r := &record{
		server: server, established: wallclock.Now(), local: result.Local().Fingerprint(),
		peer: result.Peer(), profile: result.Profile().String(), protection: result.Protection(),
	}
	if used := result.Resumed(); used != nil {
		r.profile = used.Profile // The session stands only while that is in use.
	}
	r.keys, err = result.OSCORE()
	if err != nil {
		return nil, err
	}
	s, cfg := m.describe(r)
	keys, err := oscore.NewContext(cfg)
	if err != nil {
		return nil, err
	}
	next, err := m.tickets.issue(result, h.Role(), server)
	if err != nil {
		clear(r.keys.MasterSecret)
		keys.Master().Erase()
		return nil, err
	}
	if m.cfg.UnsafeKeyLog != nil {
		cfg.Rederive, cfg.UnsafeKeyLog = false, nil
		m.cfg.UnsafeKeyLog(cfg)
	}
	s.ctx, s.cancel = context.WithCancelCause(m.ctx)
	s.keys.Store(keys)
	s.master, s.unsaved = keys.Master(), r
	s.FromTicket, s.ticket = result.Resumed() != nil, next
	if m.journal == nil {
		s.dropRecord()
	}
	return s, nil
}

// describe returns the session of a record, still without keys, and its parameters for OSCORE.
func (m *Manager) describe(r *record) (*Session, oscore.Config) {
	s := &Session{
		Peer: newPeer(r.peer, r.profile, r.protection, r.local),
		ID:   string(r.keys.RecipientID), Established: r.established, Expires: r.established.Add(m.cfg.Lifetime),
		Server: r.server, manager: m,
	}
	if end := r.peer.NotAfter(); !end.IsZero() && end.Before(s.Expires) {
		s.Expires = end
	}
	return s, oscore.Config{
		MasterSecret: r.keys.MasterSecret, MasterSalt: r.keys.MasterSalt,
		SenderID: r.keys.SenderID, RecipientID: r.keys.RecipientID,
		AEAD: oscore.Algorithm(r.keys.AEAD), Hash: r.keys.HKDF(),
		// The Recipient ID is enough to find a session.
		OmitIDContext: true, Rederive: true, UnsafeKeyLog: m.cfg.UnsafeKeyLog,
	}
}

// Restore returns the stored sessions that are wanted, oldest first. They have no
// keys yet. What cannot be read is logged and passed over, since a lost session
// costs only a handshake.
//
// It also takes in the tickets for the given servers, where a server's own are under
// the empty URL.
func (m *Manager) Restore(wanted func(*Session) bool, servers ...string) []*Session {
	if m.journal == nil || m.cfg.EDHOC == nil {
		return nil
	}
	var sessions []*Session
	var tickets []*ticket
	parser := newRecordParser(m.cfg.EDHOC.Schemes())
	err := m.journal.load(func(name string, data []byte) bool {
		defer clear(data)
		if isTicket(data) {
			t, err := parser.parseTicket(name, data)
			if err != nil {
				m.skip(name, err)
				return false
			}
			if !m.wantsTicket(t, servers) {
				t.Erase()
				return false
			}
			tickets = append(tickets, t)
			return true
		}
		s, err := m.resume(name, data, parser)
		if err != nil {
			m.skip(name, err)
			return false
		}
		if !wanted(s) {
			s.master.Erase()
			return false
		}
		s.ctx, s.cancel = context.WithCancelCause(m.ctx)
		sessions = append(sessions, s)
		return true
	})
	if err != nil {
		m.cfg.Log.Warn("stored sessions not loaded", "error", err)
	}
	slices.SortFunc(sessions, func(a, b *Session) int { return a.Established.Compare(b.Established) })
	slices.SortFunc(tickets, func(a, b *ticket) int { return a.authenticated.Compare(b.authenticated) })
	for _, t := range tickets {
		m.tickets.hold(t)
	}
	return sessions
}

func (m *Manager) skip(name string, err error) {
	m.cfg.Log.Warn("stored session skipped", "error", err)
	if errors.Is(err, errDamaged) {
		m.journal.put(name, nil)
	}
}

// wantsTicket deletes a stored ticket that is of no more use. A client's store may
// have those of other keys and servers, which stay until they expire.
func (m *Manager) wantsTicket(t *ticket, servers []string) bool {
	isServer := slices.Contains(servers, "")
	switch {
	case isServer != (t.server == ""):
		return false
	case m.tickets.good(t):
		return slices.Contains(servers, t.server)
	case isServer || m.tickets.expired(t):
		m.journal.put(t.name, nil)
	}
	return false
}

func (m *Manager) resume(name string, data []byte, parser recordParser) (*Session, error) {
	r, err := parser.parse(data)
	if err != nil {
		return nil, err
	}
	s, cfg := m.describe(r)
	s.Resumed, s.name = true, name
	if now := wallclock.Now(); s.Established.After(now) {
		s.Expires = now // The clock has gone back, so its age is unknown.
	}
	s.master, err = oscore.NewMaster(cfg)
	return s, err
}

// Check reports whether a session may still be used, and if not, why.
func (m *Manager) Check(s *Session) (why EndReason, ok bool) {
	keys := s.Keys()
	switch {
	case s.Fixed():
		return "", true
	case !wallclock.Now().Before(s.Expires):
		return EndedByAge, false
	case keys != nil && keys.Usage() >= oscore.UsageLimit:
		return EndedByUsage, false
	case !m.trusts(s.Peer.Profile, s.Peer.Local, s.Peer.Credential):
		return EndedByTrust, false
	}
	return "", true
}

// trusts reports whether an earlier handshake would be accepted today.
func (m *Manager) trusts(profile string, local cred.Fingerprint, peer *cred.Credential) bool {
	return m.cfg.EDHOC.Uses(profile) && m.cfg.EDHOC.Owns(local) && m.cfg.EDHOC.Check(peer) == nil
}

// Flush returns once the store has every change that was made before the call.
func (m *Manager) Flush() error { return m.journal.flush() }

// Close is Flush, after which the store is left alone and its sessions are free
// for another Manager.
func (m *Manager) Close() error { return m.journal.close() }
