package coap

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/plgd-dev/go-coap/v3/message"

	"github.com/tarn/tarn/coap/internal/exchange"
	"github.com/tarn/tarn/coap/internal/messaging"
	"github.com/tarn/tarn/coap/internal/route"
	"github.com/tarn/tarn/coap/internal/session"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/oscore"
)

// An upstream is one of a client's servers: the way there, and the session with it.
type upstream struct {
	client  *client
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

// errSessionLost is for a request whose session's handshake failed while it waited.
var errSessionLost = errors.New("the session was not established")

func (u *upstream) adopt(s *session.Session) *exchange.Client {
	c := exchange.NewClient(s, u.route, u.client.report, maxEDHOCMessage(u.client.cfg.EDHOC))
	u.session.Store(c)
	return c
}

// end ends s, and reports that.
func (u *upstream) end(s *exchange.Client, why session.EndReason) {
	u.session.CompareAndSwap(s, nil)
	s.End()
	u.client.report.sessionEnded(s.Session, u.route.Remote(), why)
}

// check reports whether a new request may start under s, and if not, why.
func (u *upstream) check(s *exchange.Client) (why session.EndReason, ok bool) {
	if keys := s.Keys(); !s.Fixed() && keys != nil && keys.Usage() >= oscore.UsageLimit/2 {
		return session.EndedByUsage, false // The other half is for the transfers that have begun.
	}
	return u.client.sessions.Check(s.Session)
}

// establish returns a session that has keys, and makes either anew if need be.
func (u *upstream) establish(ctx context.Context) (*exchange.Client, error) {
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
		old.Disbelieve()
	}
	if ctx.Err() == nil {
		u.failure.Store(&err)
	}
	return nil, err
}

// renew does the least that gives a usable session: nothing, new keys, or a handshake.
func (u *upstream) renew(ctx context.Context) (*exchange.Client, error) {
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
		case unreachable(err) || ctx.Err() != nil:
			// A server may drop what it cannot verify (RFC 8613, Section 8.2), so the
			// next try is a handshake, whether we, the caller or a proxy gave up first.
			u.end(old, session.EndedByLoss)
			return nil, err
		}
	}
	// A server that has lost a session has, as a rule, lost its ticket too.
	u.client.sessions.Tickets().Forget(u.route.Server())
	// Only a new session ends the old one, for the news of its loss may be a lie.
	s, err := u.handshake(ctx)
	if err == nil {
		u.end(old, session.EndedByLoss)
	}
	return s, err
}

// neverArrived reports whether err says nothing about what the server does with a request.
func neverArrived(err error) bool {
	_, undialled := errors.AsType[*route.DialError](err)
	return undialled || errors.Is(err, messaging.ErrUnreachable) || errors.Is(err, ErrClientClosed)
}

// send makes one protected request of m, and returns it with its verified response.
// The request is nil if it could not be made.
func (u *upstream) send(ctx context.Context, s *exchange.Client, m message.Message, token []byte) (*exchange.Request, message.Message, error) {
	slot, err := u.route.Acquire(ctx)
	if err != nil {
		return nil, message.Message{}, err
	}
	defer slot.Release()
	if s.Context().Err() != nil && !s.Confirmed() {
		return nil, message.Message{}, errSessionLost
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
	if req.Answered() {
		u.client.answered.Store(true)
	}
	return req, resp, err
}
