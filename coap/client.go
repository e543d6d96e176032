package coap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tarn/tarn/coap/internal/route"
	"github.com/tarn/tarn/coap/internal/session"
	"github.com/tarn/tarn/coap/internal/upstream"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/internal/crypto/wallclock"
)

// A Client sends protected requests to one server, or to one of several that
// stand in for each other. It makes a session when it first needs one, and again
// when that expires, nears its usage limit or is lost.
//
// Set its fields before calling any method, and do not change them afterwards.
// The methods are safe for concurrent use. Over UDP one request at a time awaits
// its acknowledgement (RFC 7252, Section 4.7), and concurrent requests take turns. Only
// the blocks of long bodies go several at a time; see [Transmission.Window].
type Client struct {
	// Servers are URLs without a path, such as "coap://192.0.2.1" or
	// "coap+tcp://gateway.example:5683". The client stays with one until it
	// stops answering or answers 5.03, then makes a new session with the next.
	Servers []string
	// Proxy, if set, is the URL of a forward proxy. It needs no keys and
	// learns nothing of the requests but their server and size.
	Proxy string

	// EDHOC holds the client's key and says which server it expects.
	EDHOC *edhoc.Endpoint
	// Fixed takes the place of EDHOC for a server that does not run it.
	Fixed *FixedContext
	// Store, if set, lets a later Client go on with this one's session, for one
	// round trip in place of a handshake.
	Store SessionStore
	// SessionLifetime defaults to [DefaultSessionLifetime]. A session is
	// replaced after nine tenths of it, before a server with the same setting
	// ends it.
	SessionLifetime time.Duration
	// Resumptions is how many sessions in a row, up to 1000, may be made with a ticket
	// from the one before, at half the bytes of a full handshake or less. The default is
	// none. Only post-quantum key exchanges in the forward flow are resumed, and a server
	// that does not take the ticket gets a full handshake. See [Server.Resumptions].
	Resumptions int

	// Combine says when a handshake's last message goes with the first request.
	Combine Combine
	// Reverse has the server be the EDHOC Initiator (RFC 9528, Appendix A.2.2),
	// which hides its identity from active attackers in place of the client's.
	Reverse bool

	Transmission Transmission
	// Patience says how long Retry and Observe wait for a server, and whom to tell.
	Patience Patience

	// DialPacket, if set, opens the socket for a coap:// URL. It returns the
	// socket, which the client will close, and the address on it of the given
	// "host:port". It is called again for a new local port when the message
	// IDs run out; if it cannot give one, the client waits for IDs to expire.
	DialPacket func(ctx context.Context, address string) (net.PacketConn, net.Addr, error)
	// DialSerial opens the line for a coap+uart:// URL, given the URL's authority.
	// Set it to Dial of package uart, which is linked only then.
	DialSerial func(ctx context.Context, address string) (net.PacketConn, net.Addr, error)
	// DialStream, if set, opens the connection for a coap+tcp:// URL.
	DialStream func(ctx context.Context, address string) (net.Conn, error)

	// Logger, if set, is told of sessions and of recovery. It is never given
	// a secret or a body.
	Logger *slog.Logger
	Trace  *Trace

	once    sync.Once
	running *client
	err     error
}

// A client is a running [Client].
//
// A request goes down through an operation, which decides on every retry
// (client_operation.go), to the upstream of one server, which has a session ready.
// Below that, package exchange protects each message and package route delivers it.
type client struct {
	cfg      *Client
	report   *reporter
	sessions *session.Manager
	cancel   context.CancelCauseFunc

	upstreams []*upstream.Upstream
	current   atomic.Int32 // index of the upstream in use
	// untagged is set while a transfer without a Request-Tag is under way.
	untagged atomic.Bool
	// answered is set once any server has sent a response that verified.
	answered atomic.Bool
}

func (c *Client) start() (*client, error) {
	c.once.Do(func() {
		c.running, c.err = newClient(c)
		if c.err != nil {
			c.err = fmt.Errorf("coap: %w", c.err)
		}
	})
	return c.running, c.err
}

func (c *Client) check() error {
	switch {
	case len(c.Servers) == 0:
		return errors.New("the client has no Servers")
	case (c.EDHOC == nil) == (c.Fixed == nil):
		return errors.New("the client needs either EDHOC or a fixed context")
	case c.Fixed != nil && len(c.Servers) > 1:
		// Each would keep its own replay window and answer under the
		// request's nonce (RFC 8613, Section 4.1.3.2).
		return errors.New("several servers must not share one fixed context")
	case c.Reverse && c.EDHOC != nil:
		// A Responder would otherwise take any trusted device for the server.
		return c.EDHOC.CheckExpectation()
	}
	return nil
}

func newClient(cfg *Client) (*client, error) {
	t, err := cfg.Transmission.resolve()
	if err = cmp.Or(cfg.check(), err, cfg.Combine.check()); err != nil {
		return nil, err
	}
	c := &client{cfg: cfg, report: newReporter(cfg.Trace, cfg.Logger)}
	var ctx context.Context
	ctx, c.cancel = context.WithCancelCause(context.Background())
	lifetime := cmp.Or(cfg.SessionLifetime, DefaultSessionLifetime)
	c.sessions, err = session.NewManager(ctx, c.report.sessionConfig(cfg.EDHOC, cfg.Store, lifetime-lifetime/10, cfg.Resumptions))
	if err != nil {
		return nil, err
	}
	shared := &upstream.Config{
		EDHOC: cfg.EDHOC, Reverse: cfg.Reverse, Combines: cfg.Combine.allows,
		HasProxy: cfg.Proxy != "", MaxResponse: maxEDHOCMessage(cfg.EDHOC), Sessions: c.sessions,
		Explain: explainHandshake, Ended: c.report.sessionEnded, Events: c.report, Log: c.report.log,
	}
	for _, server := range cfg.Servers {
		r, err := route.New(ctx, server, route.Config{
			Messaging: t.messaging(c.report), BlockSize: t.BlockSize, Window: t.Window, Log: c.report.log,
			Proxy: cfg.Proxy, DialPacket: cfg.DialPacket, DialSerial: cfg.DialSerial, DialStream: cfg.DialStream,
			HasStandby: len(cfg.Servers) > 1,
		})
		if err != nil {
			return nil, err
		}
		c.upstreams = append(c.upstreams, upstream.New(r, shared))
	}
	if cfg.Fixed == nil {
		c.restoreSessions()
		return c, nil
	}
	s, err := c.sessions.Fixed(cfg.Fixed.Name, cfg.Fixed.Context)
	if err == nil {
		c.upstreams[0].Adopt(s)
	}
	return c, err
}

// restoreSessions gives each upstream the session that it had, and starts with the
// first that has one.
func (c *client) restoreSessions() {
	upstreamOf := func(s *session.Session) int {
		return slices.IndexFunc(c.upstreams, func(u *upstream.Upstream) bool { return u.Route().Server() == s.Server })
	}
	var servers []string
	for _, u := range c.upstreams {
		servers = append(servers, u.Route().Server())
	}
	// The store may also hold sessions of other keys and other servers. Those
	// are taken only to delete them once they have expired.
	stored := c.sessions.Restore(func(s *session.Session) bool {
		why, good := c.sessions.Check(s)
		return good && upstreamOf(s) >= 0 || s.Server != "" && why == session.EndedByAge
	}, servers...)
	for _, s := range stored {
		if _, good := c.sessions.Check(s); good {
			c.upstreams[upstreamOf(s)].Adopt(s)
		} else {
			s.End()
		}
	}
	first := slices.IndexFunc(c.upstreams, func(u *upstream.Upstream) bool { return u.Session() != nil })
	c.current.Store(int32(max(first, 0)))
}

// Do sends a request, and returns when the first block of the response has been
// verified. A 4.xx or 5.xx is a response like any other; see [Response.Err].
//
// If the session turns out to be lost, or the server gone, an idempotent request
// is sent again under a new session. Any other request is never sent twice: once
// it has left, a failure is an [ErrOutcomeUnknown].
func (c *Client) Do(req *Request) (*Response, error) {
	running, err := c.start()
	if err != nil {
		return nil, err
	}
	return running.do(req)
}

// Get fetches a target, such as "/objects/vitals".
func (c *Client) Get(ctx context.Context, target string) (*Response, error) {
	return c.send(ctx, GET, target, nil)
}

// Put stores body at a target.
func (c *Client) Put(ctx context.Context, target string, body io.Reader) (*Response, error) {
	return c.send(ctx, PUT, target, body)
}

// Post sends body to a target, at most once.
func (c *Client) Post(ctx context.Context, target string, body io.Reader) (*Response, error) {
	return c.send(ctx, POST, target, body)
}

// Delete removes a target.
func (c *Client) Delete(ctx context.Context, target string) (*Response, error) {
	return c.send(ctx, DELETE, target, nil)
}

func (c *Client) send(ctx context.Context, method Code, target string, body io.Reader) (*Response, error) {
	req, err := NewRequest(ctx, method, target, body)
	if err != nil {
		return nil, err
	}
	return c.Do(req)
}

// Connect returns once the server has shown that it shares a session with us,
// and makes that session if need be. Calling it is optional.
//
// The last message of a handshake may go unanswered, so that sending it proves
// nothing (RFC 9528, Section 5.4.2). Connect then sends a protected request that
// reaches no handler.
func (c *Client) Connect(ctx context.Context) (SessionInfo, error) {
	running, err := c.start()
	if err != nil {
		return SessionInfo{}, err
	}
	op, began := &operation{client: running, ctx: ctx, idempotent: true}, wallclock.Now()
	err = op.run(nil)
	if s := op.session; err == nil && (!s.Confirmed() || s.Established.Before(began) || s.Resumed) {
		err = op.run(probe{})
	}
	if err != nil {
		return SessionInfo{}, op.explain(err)
	}
	return sessionInfo(op.session.Session, op.upstream.Route().Remote()), nil
}

// Reauthenticate ends the client's sessions and deletes its tickets, so that the next
// request makes a full handshake. Call it once the key or the trust of [Client.EDHOC] has
// been replaced: a server ends a session when the certificate that made it expires.
// Transfers that have begun go on.
func (c *Client) Reauthenticate(ctx context.Context) error {
	running, err := c.start()
	if err != nil {
		return err
	}
	for _, u := range running.upstreams {
		if err := u.Reauthenticate(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Close ends what is under way and closes the sockets. It returns when the
// session is in the Store. A closed Client cannot be used again.
func (c *Client) Close() error {
	running, err := c.start()
	if err != nil {
		return nil //nolint:nilerr // Nothing was opened, and the first call reported why.
	}
	running.cancel(ErrClientClosed)
	for _, u := range running.upstreams {
		u.Route().Wait()
	}
	return running.sessions.Close()
}
