package coap

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/tarn/tarn/coap/internal/messaging"
	"github.com/tarn/tarn/coap/internal/session"
	"github.com/tarn/tarn/edhoc"
)

// A Server answers EDHOC at /.well-known/edhoc, lists its resources at
// /.well-known/core, and hands every request that OSCORE verifies to a Handler.
//
// Set its fields before calling any method, and do not change them afterwards.
// One Server may serve several sockets; a session is good on all of them.
type Server struct {
	Handler Handler

	// EDHOC holds the server's keys and says whom it trusts. Trust is checked
	// again for every request, so a session ends as soon as its credential
	// expires or is removed. EDHOC may be nil if Fixed is not.
	EDHOC *edhoc.Endpoint
	// Fixed holds the contexts of peers that do not run EDHOC.
	Fixed []FixedContext
	// Store, if set, keeps sessions across restarts.
	Store SessionStore
	// SessionLifetime defaults to [DefaultSessionLifetime].
	SessionLifetime time.Duration
	// Resumptions is how many sessions in a row, up to 1000, a peer may make with a ticket
	// from the one before. The default is none. A ticket works once, and until one more
	// SessionLifetime than that has passed since the full handshake. Whoever steals it can
	// pose as either side meanwhile, without a private key. The lower of the two sides'
	// settings counts. Tickets have the same limits as sessions, counted apart.
	Resumptions int

	// Combine says which combined requests are accepted.
	Combine Combine
	// Reverse lets a client ask the server to be the EDHOC Initiator
	// (RFC 9528, Appendix A.2.2). For more than one peer, EDHOC needs
	// [edhoc.Config.AnyPeer].
	Reverse bool

	Transmission Transmission
	Limits       Limits

	// Logger, if set, is told of sessions, failed handshakes, limits that are
	// reached and handlers that panic. It is never given a secret or a body.
	Logger *slog.Logger
	Trace  *Trace

	once    sync.Once
	running *server
	err     error
}

// start returns the running server, which the first call sets up.
func (srv *Server) start() (*server, error) {
	srv.once.Do(func() {
		srv.running, srv.err = newServer(srv)
		if srv.err != nil {
			srv.err = fmt.Errorf("coap: %w", srv.err)
		}
	})
	return srv.running, srv.err
}

// Start checks the configuration and loads the stored sessions. The other
// methods do that when needed; call it to learn of a fault before announcing
// that the server is ready.
func (srv *Server) Start() error {
	_, err := srv.start()
	return err
}

// ListenAndServe serves UDP at an address such as "127.0.0.1:5683" or ":5683".
func (srv *Server) ListenAndServe(address string) error {
	pc, err := net.ListenPacket("udp", address)
	if err != nil {
		return fmt.Errorf("coap: %w", err)
	}
	return srv.Serve(pc)
}

// socketBuffer lets a burst wait in the kernel rather than be lost. The system
// may grant less.
const socketBuffer = 4 << 20

// Serve serves the datagrams that arrive on pc, and closes it when it returns.
// After Close or Shutdown the error is [ErrServerClosed].
func (srv *Server) Serve(pc net.PacketConn) error {
	return srv.serve(pc, func(s *server) error {
		if udp, ok := pc.(*net.UDPConn); ok {
			_ = udp.SetReadBuffer(socketBuffer) // The default buffer works too.
		}
		return messaging.Listening(pc, s.messaging).Run(s.gate.Receive)
	})
}

// ServeTCP serves CoAP over TCP (RFC 8323) on l, and closes it when it returns.
// After Close or Shutdown the error is [ErrServerClosed].
func (srv *Server) ServeTCP(l net.Listener) error {
	return srv.serve(l, func(s *server) error { return s.gate.Accept(l, s.messaging) })
}

func (srv *Server) serve(socket io.Closer, run func(*server) error) error {
	defer socket.Close() //nolint:errcheck // It may be closed already.
	s, err := srv.start()
	if err != nil {
		return err
	}
	defer context.AfterFunc(s.ctx, func() { _ = socket.Close() })()
	if err = run(s); s.ctx.Err() != nil {
		return ErrServerClosed
	}
	return fmt.Errorf("coap: %w", err)
}

// Shutdown stops taking requests, tells the observers, abandons the transfers
// under way, waits for the handlers to return or ctx to end, and calls Close.
func (srv *Server) Shutdown(ctx context.Context) error {
	s, err := srv.start()
	if err != nil {
		return err
	}
	idle := s.work.Close()
	s.observers.Clear()
	s.transfers.Clear()
	select {
	case <-idle:
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	return errors.Join(err, srv.Close())
}

// Close stops the server at once and ends the handlers' contexts. It returns
// when the sessions are in the Store, where they stay valid, and does not wait
// for the handlers. A closed Server cannot be used again.
func (srv *Server) Close() error {
	s, err := srv.start()
	if err != nil {
		return err
	}
	s.work.Close()
	s.cancel(ErrServerClosed)
	s.exchanges.Close()
	s.transfers.Clear()
	s.background.Wait()
	return s.manager.Close()
}

// Sessions returns the established sessions, those idle longest first, and then
// the fixed contexts. It leaves out those whose client has yet to prove who it is.
func (srv *Server) Sessions() []SessionInfo {
	s, err := srv.start()
	if err != nil {
		return nil
	}
	var infos []SessionInfo
	for _, ss := range append(s.sessions.Established(), s.sessions.Fixed()...) {
		if ss.Authenticated() {
			infos = append(infos, sessionInfo(ss.Session, ss.Latest()))
		}
	}
	return infos
}

// EndSessions ends the sessions that match, with their transfers and
// observations, and returns how many there were. A peer that is still trusted
// can make a new one, by a full handshake: its tickets are withdrawn. So are any
// others that match, as sessions without an ID or an address. Fixed contexts cannot be ended.
// A session whose client has yet to prove who it is goes by the peer that it names.
func (srv *Server) EndSessions(match func(SessionInfo) bool) (int, error) {
	s, err := srv.start()
	if err != nil {
		return 0, err
	}
	if s.ctx.Err() != nil {
		return 0, ErrServerClosed
	}
	defer s.sessions.SuspendTickets()()
	n, peers := 0, map[string]bool{}
	for _, ss := range s.sessions.Established() {
		if match(sessionInfo(ss.Session, ss.Latest())) && s.sessions.End(ss, session.EndedByRequest) {
			n++
			peers[ss.Peer.ID] = true
		}
	}
	s.manager.Tickets().Withdraw(func(p session.Peer, authenticated time.Time) bool {
		return peers[p.ID] || match(SessionInfo{Peer: Peer(p), Established: authenticated})
	})
	return n, s.manager.Flush()
}

// CheckSessions ends the sessions that would not be accepted now, with their transfers,
// observations and tickets, and returns once the Store is rid of them. Call it after a
// change of keys or trust; otherwise an idle session ends up to a minute later.
func (srv *Server) CheckSessions() error {
	s, err := srv.start()
	if err != nil {
		return err
	}
	s.checkSessions()
	return s.manager.Flush()
}

// Stats is a count of what a [Server] holds.
type Stats struct {
	// Sessions leaves out the fixed contexts, and counts those whose client has yet to prove who it is.
	Sessions   int
	Handshakes int // that are half open
	Observers  int
	// UnauthenticatedBytes is what counts against [Limits.UnauthenticatedBytes].
	UnauthenticatedBytes int
}

// Stats takes constant time.
func (srv *Server) Stats() Stats {
	s, err := srv.start()
	if err != nil {
		return Stats{}
	}
	return Stats{s.sessions.Len(), s.gate.Handshakes(), s.observers.Len(), s.gate.Bytes()}
}
