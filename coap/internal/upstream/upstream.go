// Package upstream keeps a client's session with one server. It runs the handshakes,
// replaces keys that are lost, and sends single messages under them. Whether a request
// is sent again is for its caller to decide.
package upstream

import (
	"context"
	"log/slog"
	"sync/atomic"

	"github.com/plgd-dev/go-coap/v3/message"

	"github.com/tarn/tarn/coap/internal/event"
	"github.com/tarn/tarn/coap/internal/exchange"
	"github.com/tarn/tarn/coap/internal/messaging"
	"github.com/tarn/tarn/coap/internal/route"
	"github.com/tarn/tarn/coap/internal/session"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/oscore"
)

// A Config is what the upstreams of one client have in common.
type Config struct {
	// EDHOC is nil for a fixed context.
	EDHOC   *edhoc.Endpoint
	Reverse bool
	// Combines reports whether the EDHOC message of that number may go with a request.
	Combines func(number int) bool
	// HasProxy says that the routes lead through a forward proxy.
	HasProxy bool
	// MaxResponse is the longest protected response to put together from outer blocks.
	MaxResponse int

	Sessions *session.Manager
	// Explain adds to the error of a handshake what only our side knows.
	Explain func(*edhoc.Handshake, error) error
	// Ended is told of each session that ends.
	Ended  func(*session.Session, messaging.Remote, session.EndReason)
	Events event.Sink
	Log    *slog.Logger
}

// An Upstream is one of a client's servers: the way there, and the session with it.
// It is safe for concurrent use.
type Upstream struct {
	cfg     *Config
	route   *route.Route
	session atomic.Pointer[exchange.Client]
	failure atomic.Pointer[error] // of the latest try to make a session or keys

	// These are for whoever holds the route's slot.
	unfinished *handshake       // its last message waits for the first request
	nextOffer  *edhoc.Handshake // what a rejected handshake suggests
	apart      bool             // the server has refused a combined request
	// doubtedRefusal is set once a refusal has been put down to a neighbour's handshake.
	doubtedRefusal bool
}

// New returns the upstream at the end of r, without a session.
func New(r *route.Route, cfg *Config) *Upstream { return &Upstream{cfg: cfg, route: r} }

// Route returns the way to the server.
func (u *Upstream) Route() *route.Route { return u.route }

// Session returns the current session, which may be nil or no longer good.
func (u *Upstream) Session() *exchange.Client { return u.session.Load() }

// Adopt makes s the current session.
func (u *Upstream) Adopt(s *session.Session) *exchange.Client {
	c := exchange.NewClient(s, u.route, u.cfg.Events, u.cfg.MaxResponse)
	u.session.Store(c)
	return c
}

// end ends s, and reports that.
func (u *Upstream) end(s *exchange.Client, why session.EndReason) {
	u.session.CompareAndSwap(s, nil)
	s.End()
	u.cfg.Ended(s.Session, u.route.Remote(), why)
}

// check reports whether a new request may start under s, and if not, why.
func (u *Upstream) check(s *exchange.Client) (why session.EndReason, ok bool) {
	if keys := s.Keys(); !s.Fixed() && keys != nil && keys.Usage() >= oscore.UsageLimit/2 {
		return session.EndedByUsage, false // The other half is for the transfers that have begun.
	}
	return u.cfg.Sessions.Check(s.Session)
}

// Establish returns a session that has keys, and makes either anew if need be.
func (u *Upstream) Establish(ctx context.Context) (*exchange.Client, error) {
	if s := u.session.Load(); s != nil && s.Loss() == exchange.NoLoss {
		if _, ok := u.check(s); ok {
			return s, nil
		}
	}
	before := u.failure.Load()
	slot, err := u.route.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	defer slot.Release()
	if failure := u.failure.Load(); failure != before && failure != nil {
		return nil, *failure // It failed while we waited, and would again.
	}

	s, err := u.renew(ctx)
	if err == nil {
		u.failure.Store(nil)
		return s, nil
	}
	if old := u.session.Load(); old != nil {
		old.ClearLoss()
	}
	if ctx.Err() == nil {
		u.failure.Store(&err)
	}
	return nil, err
}

// renew does the least that gives a usable session: nothing, new keys, or a handshake.
func (u *Upstream) renew(ctx context.Context) (*exchange.Client, error) {
	old := u.session.Load()
	if old == nil {
		return u.handshake(ctx)
	}
	if why, ok := u.check(old); !ok {
		u.end(old, why)
		return u.handshake(ctx)
	}

	switch old.Loss() {
	case exchange.NoLoss:
		return old, nil
	case exchange.KeysLost:
		err := old.Rederive(ctx)
		switch {
		case err == nil:
			return old, nil
		case old.Fixed() || neverArrived(err):
			return nil, err
		case IsDown(err) || ctx.Err() != nil:
			// A server may drop what it cannot verify (RFC 8613, Section 8.2), so the
			// next try is a handshake, whether we, the caller or a proxy gave up first.
			u.end(old, session.EndedByLoss)
			return nil, err
		}
	}
	// A server that has lost a session has, as a rule, lost its ticket too.
	u.cfg.Sessions.Tickets().Forget(u.route.Server())
	// Only a new session ends the old one, since the error that reported its loss may be forged.
	s, err := u.handshake(ctx)
	if err == nil {
		u.end(old, session.EndedByLoss)
	}
	return s, err
}

// Send makes one protected request of m, and returns it with its verified response.
// The request is nil if it could not be made.
func (u *Upstream) Send(ctx context.Context, s *exchange.Client, m message.Message, token []byte) (*exchange.Request, message.Message, error) {
	slot, err := u.route.Acquire(ctx)
	if err != nil {
		return nil, message.Message{}, err
	}
	defer slot.Release()
	if s.Context().Err() != nil && !s.Confirmed() {
		return nil, message.Message{}, ErrSessionLost
	}
	req, err := s.Protect(m, token)
	if err != nil {
		return nil, message.Message{}, err
	}
	var resp message.Message
	if h := u.unfinished; h != nil && h.session == s {
		u.unfinished = nil
		resp, err = h.finishWith(ctx, req)
	} else {
		resp, err = req.Send(ctx, slot)
	}
	return req, resp, err
}

// Reauthenticate ends a session from EDHOC and deletes the ticket, so that the next
// request makes a full handshake.
func (u *Upstream) Reauthenticate(ctx context.Context) error {
	slot, err := u.route.Acquire(ctx)
	if err != nil {
		return err
	}
	defer slot.Release()
	if s := u.session.Load(); s != nil && !s.Fixed() {
		u.end(s, session.EndedByRequest)
	}
	u.cfg.Sessions.Tickets().Forget(u.route.Server())
	return nil
}
