// Package observe is a server's side of RFC 7641. It keeps the registrations, and
// sends each its notifications.
package observe

import (
	"context"
	"time"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"

	"github.com/tarn/tarn/coap/internal/drain"
	"github.com/tarn/tarn/coap/internal/event"
	"github.com/tarn/tarn/coap/internal/exchange"
	"github.com/tarn/tarn/coap/internal/session"
	"github.com/tarn/tarn/coap/internal/transfer"
	"github.com/tarn/tarn/internal/wire/coapmsg"
)

// Values of Observe in a request (RFC 7641, Section 2).
const (
	Register   = 0
	Deregister = 1
)

// DefaultMaxAge is that of RFC 7252, Section 5.10.5.
const DefaultMaxAge = 60 * time.Second

// Memory is about what an observer holds besides its request.
const Memory = 8 << 10

// fetch is the method of RFC 8132, which go-coap does not name.
const fetch codes.Code = 5

// A State is what one run of the application's handler has made of an observed resource.
type State struct {
	transfer.Response
	// Changed yields when the state is out of date. If it is nil, the observation ends.
	Changed <-chan struct{}
	// CloseBody is called once, when no more of the body is needed. End follows, once the
	// state has also been superseded.
	CloseBody, End func()
}

// A Config sets up a [Server].
type Config struct {
	// Render runs the application's handler for a registration, at each change. The context
	// ends with the observation.
	Render func(context.Context, *exchange.Call, message.Message) State
	// Scope says where the later blocks of a notification are kept.
	Scope func(*exchange.Call) transfer.Scope

	Transfers  *transfer.Server
	Sessions   *session.Table
	Work       *drain.Group
	Events     event.Sink
	AckTimeout time.Duration

	Bytes, BytesPerPeer int
}

// A Server holds the observations of all sessions. It is safe for concurrent use.
type Server struct {
	cfg   Config
	table table
}

// NewServer returns a Server without observers.
func NewServer(cfg Config) *Server {
	s := &Server{cfg: cfg}
	s.table.setUp(cfg.Bytes, cfg.BytesPerPeer, cfg.Events)
	return s
}

// Serve acts on the Observe option of a request. For a registration it returns the first
// response, and what to call once that has been sent. If that is nil, the request is
// to be answered like any other.
func (s *Server) Serve(c *exchange.Call, req message.Message) (first message.Message, sent func(delivered bool)) {
	action, ok := coapmsg.Uint(req.Options, message.Observe)
	registers := action == Register && (req.Code == codes.GET || req.Code == fetch) &&
		transfer.Single(req) && !coapmsg.CoreResource.IsTargetOf(req)
	if !ok || !registers && action != Deregister || transfer.Ahead(req) {
		return first, nil
	}
	bySession, byAddress := observerKeys(c, req)
	s.table.cancel(bySession, byAddress)
	if !registers {
		return first, nil
	}
	o := &observer{server: s, call: c, request: req, bySession: bySession, byAddress: byAddress}
	o.ctx, o.cancel = context.WithCancelCause(c.Context())
	if !s.table.add(o, Memory+c.Memory()) {
		o.cancel(nil)
		s.cfg.Events.Refused(event.LimitObservers)
		return first, nil
	}
	c.Session.Observers.Add(1)
	return o.render(), o.start
}

// Len counts the observations.
func (s *Server) Len() int { return s.table.all.Len() }

// Clear ends them all, and tells each peer to register again.
func (s *Server) Clear() { s.table.all.Clear() }
