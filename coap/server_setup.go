package coap

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tarn/tarn/coap/internal/admission"
	"github.com/tarn/tarn/coap/internal/drain"
	"github.com/tarn/tarn/coap/internal/event"
	"github.com/tarn/tarn/coap/internal/exchange"
	"github.com/tarn/tarn/coap/internal/messaging"
	"github.com/tarn/tarn/coap/internal/observe"
	"github.com/tarn/tarn/coap/internal/proof"
	"github.com/tarn/tarn/coap/internal/quota"
	"github.com/tarn/tarn/coap/internal/session"
	"github.com/tarn/tarn/coap/internal/transfer"
)

// A server is a running [Server].
//
// A request comes in through the gate, which does all that precedes authentication.
// The exchanges verify it and call Serve (server_handler.go), where the transfers
// put its blocks together for the application. The response goes back the same way.
type server struct {
	cfg       *Server
	limits    Limits
	messaging messaging.Config
	report    *reporter

	ctx        context.Context // ends when the server closes
	cancel     context.CancelCauseFunc
	background sync.WaitGroup // the gate's workers and the sweeper
	work       drain.Group    // requests, handlers and observations

	manager   *session.Manager
	sessions  *session.Table
	gate      *admission.Gate
	exchanges *exchange.Server
	transfers *transfer.Server
	observers *observe.Server
	uploads   atomic.Int32 // handlers that were given a body in blocks
}

func newServer(cfg *Server) (*server, error) {
	switch {
	case cfg.Handler == nil:
		return nil, errors.New("the server has no Handler")
	case cfg.EDHOC == nil && len(cfg.Fixed) == 0:
		return nil, errors.New("the server has neither EDHOC nor fixed contexts")
	}
	t, err := cfg.Transmission.resolve()
	if err = errors.Join(err, cfg.Combine.check()); err != nil {
		return nil, err
	}
	l := cfg.Limits
	l.EDHOCMessage = cmp.Or(l.EDHOCMessage, maxEDHOCMessage(cfg.EDHOC))
	if l, err = l.resolve(); err != nil {
		return nil, err
	}
	s := &server{cfg: cfg, limits: l, report: newReporter(cfg.Trace, cfg.Logger)}
	s.messaging = t.messaging(s.report)
	s.ctx, s.cancel = context.WithCancelCause(context.Background())
	if err := s.loadSessions(); err != nil {
		s.cancel(err)
		return nil, err
	}
	s.assemble(s.messaging.Timers, t.BlockSize)
	for range max(2, runtime.GOMAXPROCS(0)) {
		s.background.Go(s.gate.Work)
	}
	s.background.Go(s.sweep)
	return s, nil
}

// loadSessions takes in the fixed contexts and the stored sessions.
func (s *server) loadSessions() (err error) {
	cfg, l := s.cfg, &s.limits
	s.manager, err = session.NewManager(s.ctx, s.report.sessionConfig(cfg.EDHOC, cfg.Store, cmp.Or(cfg.SessionLifetime, DefaultSessionLifetime), cfg.Resumptions))
	if err != nil {
		return err
	}
	total, perPeer := quota.Caps{Count: l.Sessions, Bytes: l.SessionBytes}, quota.Caps{Count: l.SessionsPerPeer}
	s.sessions = session.NewTable(s.manager, total, perPeer, func(ss *session.Inbound, why session.EndReason) {
		if why == session.EndedByLimit {
			s.report.Refused(event.LimitSessions)
		}
		if ss.Authenticated() { // Otherwise its start was not reported either.
			s.report.sessionEnded(ss.Session, ss.Latest(), why)
		}
	})
	for _, fc := range cfg.Fixed {
		if err := s.sessions.AddFixed(fc.Name, fc.Context); err != nil {
			return err
		}
	}
	s.sessions.Restore()
	return nil
}

// assemble makes the layers, from the application's down to the sockets'.
func (s *server) assemble(timers messaging.Timers, blockSize int) {
	l, report, echo := &s.limits, s.report, proof.NewKey(timers.Lifetime())
	s.transfers = transfer.NewServer(transfer.Config{
		Size: blockSize, MaxBody: l.Body, TTL: timers.Lifetime(), RefuseWhenFull: true,
		Total: quota.Caps{Bytes: l.TransferBytes}, PerOwner: quota.Caps{Bytes: l.TransferBytesPerPeer},
		WindowBytes: l.WindowBytes, WindowBytesPerOwner: l.WindowBytesPerPeer,
		TooLarge: func() { report.Refused(event.LimitBody) },
		TooMany:  func() { report.Refused(event.LimitTransfers) },
		Failed:   func(err error) { report.limited.Error("response body failed", "error", err) },
	})
	s.observers = observe.NewServer(observe.Config{
		Render: s.render, Scope: s.scopeOf, Transfers: s.transfers, Sessions: s.sessions, Work: &s.work,
		Events: report, AckTimeout: timers.AckTimeout, Bytes: l.ObserverBytes, BytesPerPeer: l.ObserverBytesPerPeer,
	})
	s.exchanges = exchange.NewServer(exchange.ServerConfig{
		Handler: s, Sessions: s.sessions, Echo: echo, Transfers: s.transfers, Work: &s.work,
		Timers: timers, Events: report, Log: report.limited,
		MaxSessions: l.Sessions, Requests: l.Requests, RequestsPerSession: l.RequestsPerSession,
		ReplyBytes: l.ReplyBytes, ReplyBytesPerSession: l.ReplyBytesPerSession,
	})
	s.gate = admission.New(s.ctx, admission.Config{
		EDHOC: s.cfg.EDHOC, Reverse: s.cfg.Reverse, Combines: s.cfg.Combine.allows, Links: s.serveLinks,
		Verifier: s.exchanges, Sessions: s.sessions, Echo: echo, Work: &s.work,
		Timers: timers, BlockSize: blockSize, Events: report, Log: report.limited,
		Bytes: l.UnauthenticatedBytes, EDHOCMessage: l.EDHOCMessage,
		Allowance: l.Allowance, AllowancePerAddress: l.AllowancePerAddress,
		Handshakes: l.Handshakes, HandshakesPerPeer: l.HandshakesPerPeer,
		Connections: l.Connections, ConnectionsPerPeer: l.ConnectionsPerPeer,
		ConnectionIdle: cmp.Or(s.cfg.SessionLifetime, DefaultSessionLifetime),
	})
}

// How often the tables are rid of what has expired, and idle sessions checked.
const (
	sweepInterval   = 2 * time.Second
	recheckInterval = time.Minute
)

func (s *server) sweep() {
	sweep, recheck := time.NewTicker(sweepInterval), time.NewTicker(recheckInterval)
	defer sweep.Stop()
	defer recheck.Stop()
	for {
		select {
		case <-sweep.C:
			s.gate.Expire()
			s.exchanges.Expire()
			s.transfers.Expire()
		case <-recheck.C:
			s.checkSessions()
		case <-s.ctx.Done():
			return
		}
	}
}

func (s *server) checkSessions() {
	for _, ss := range s.sessions.Established() {
		s.sessions.Check(ss)
	}
	s.manager.Tickets().Expire()
}
