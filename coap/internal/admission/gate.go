// Package admission takes every request that a server receives, and does all that
// must be done before its sender is authenticated: handshakes, discovery, outer
// blocks and refusals.
//
// That work runs on a fixed number of goroutines and in tables of its own, so a
// flood takes neither goroutines nor memory from established peers. Each table
// drops its oldest entries when it is full, so an honest handshake has until a flood
// has turned the whole table over. A protected request goes on to a [Verifier],
// which knows nothing of this package.
//
// A request in outer blocks cannot be verified until it is whole, and counts as
// unauthenticated until then. So does the first request under a fixed context, which
// may wait for the disk. A stream needs a goroutine, so few may be unauthenticated at
// once: 256 at the default memory limit, or 93 with messages of over 8 KiB.
package admission

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"

	"github.com/tarn/tarn/coap/internal/drain"
	"github.com/tarn/tarn/coap/internal/event"
	"github.com/tarn/tarn/coap/internal/messaging"
	"github.com/tarn/tarn/coap/internal/proof"
	"github.com/tarn/tarn/coap/internal/quota"
	"github.com/tarn/tarn/coap/internal/session"
	"github.com/tarn/tarn/coap/internal/transfer"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/internal/wire/coapmsg"
	"github.com/tarn/tarn/oscore"
)

// A Verifier takes protected requests.
type Verifier interface {
	// Serve verifies m, which arrived as in, and has it handled without waiting for that.
	// It answers the request unless it returns an error.
	Serve(s *session.Inbound, in *messaging.Request, m message.Message) (verified bool, err error)
	// Repeat reports whether in is a duplicate that has been answered, and answers it again.
	Repeat(in *messaging.Request) bool
	// Resume returns the later outer block of a protected response that in asks for, if it is held.
	Resume(in *messaging.Request) (message.Message, bool)
}

// A Config sets up a [Gate].
type Config struct {
	// EDHOC is nil if there are only fixed contexts.
	EDHOC   *edhoc.Endpoint
	Reverse bool
	// Combines reports whether the EDHOC message of that number may come with a request.
	Combines func(number int) bool
	// Links answers a request to /.well-known/core.
	Links func(message.Message) message.Message

	Verifier  Verifier
	Sessions  *session.Table
	Echo      *proof.Key
	Work      *drain.Group
	Timers    messaging.Timers
	BlockSize int
	Events    event.Sink
	Log       *slog.Logger

	// These are the fields of coap.Limits. Bytes is UnauthenticatedBytes.
	Bytes, EDHOCMessage             int
	Handshakes, HandshakesPerPeer   int
	Connections, ConnectionsPerPeer int
	Allowance, AllowancePerAddress  int
	// ConnectionIdle is how long a connection is kept without an authenticated request.
	// Without keep-alives, nothing else shows that its peer has gone.
	ConnectionIdle time.Duration
}

// A Gate is the entrance of a server. It is safe for concurrent use.
type Gate struct {
	cfg Config
	ctx context.Context

	handshakes  handshakes
	connections connections
	accounts    quota.Table[string, *account] // by address
	replies     quota.Table[uint64, *reply]   // by the request's digest
	withheld    *proof.Withheld
	outer       *transfer.Server
	queue       queue
	recovering  atomic.Int64 // bytes that wait in verifyLater
}

// New returns a Gate that works until ctx ends. Call Work on a few goroutines, and
// Expire regularly.
func New(ctx context.Context, cfg Config) *Gate {
	g, lifetime := &Gate{cfg: cfg, ctx: ctx}, cfg.Timers.Lifetime()
	// The shares add up to sixteen. The outer transfers count twice, once in each
	// direction, and the queue has half of the last share and verifyLater the other.
	g.handshakes.setUp(&g.cfg, g.share(6), g.share(2))
	g.connections.setUp(&g.cfg, g.share(2))
	g.outer = transfer.NewServer(transfer.Config{
		Size: cfg.BlockSize, MaxBody: int64(cfg.EDHOCMessage) + maxPrefix, TTL: lifetime,
		// A buffer grows by a quarter at a time, so the longest message needs more than its length.
		Total: quota.Caps{Bytes: g.share(2)}, PerOwner: quota.Caps{Bytes: g.share(3) / 2},
		TooLarge: func() { cfg.Events.Refused(event.LimitEDHOCMessage) },
		TooMany:  func() { cfg.Events.Refused(event.LimitUnauthenticated) },
	})
	g.accounts.Total.Bytes, g.accounts.TTL = g.share(1), lifetime
	g.replies.Total.Bytes, g.replies.PerOwner.Bytes, g.replies.TTL = g.share(1), g.share(1)/2, lifetime
	g.withheld = proof.NewWithheld(g.share(1), g.share(1)/8, lifetime)
	g.queue.setUp(g.share(1) / 2)
	return g
}

// share returns so many sixteenths of the memory.
func (g *Gate) share(n int) int { return g.cfg.Bytes / 16 * n }

// Expire drops what has been idle for the exchange lifetime.
func (g *Gate) Expire() {
	g.handshakes.open.Expire()
	g.handshakes.quarantined.Expire()
	g.connections.unauthenticated.Expire()
	g.connections.authenticated.Expire()
	g.accounts.Expire()
	g.replies.Expire()
	g.withheld.Expire()
	g.outer.Expire()
}

// Bytes returns how much is held for unauthenticated peers.
func (g *Gate) Bytes() int {
	return g.handshakes.open.Bytes() + g.connections.unauthenticated.Bytes() + g.accounts.Bytes() + g.replies.Bytes() +
		g.withheld.Bytes() + g.outer.Bytes() + int(g.queue.bytes.Load()+g.recovering.Load())
}

// Handshakes returns how many are half open.
func (g *Gate) Handshakes() int { return g.handshakes.open.Len() }

// loaded reports whether work should be done only for proven addresses. It
// does so well before any table is full, so forged addresses displace nothing.
func (g *Gate) loaded() bool {
	open := &g.handshakes.open
	return g.queue.len() > queueLength/8 || open.Len() > open.Total.Count/4 || open.Bytes() > open.Total.Bytes/4 ||
		g.outer.Bytes()+g.withheld.Bytes() > g.share(1)/2
}

// Receive takes a request on its socket's goroutine. It does a bounded amount of
// work, and waits only on an unauthenticated peer's own connection.
func (g *Gate) Receive(in *messaging.Request) {
	in.Options = coapmsg.ExpandPath(in.Options) // Credit still goes by the size on the wire.
	if id, bad := coapmsg.BadOption(in.Options, true); bad {
		g.cfg.Events.Refused(event.Malformed)
		if in.Confirmable() || in.From.Reliable() { // RFC 7252, Section 5.4.1
			in.Reply(proof.Brief(in, coapmsg.Diagnostic(codes.BadOption, "option %d", id)))
		}
		return
	}
	protected, combined := coapmsg.IsProtected(in.Message), coapmsg.Has(in.Options, coapmsg.EDHOC)
	switch {
	case coapmsg.Has(in.Options, message.ProxyURI), coapmsg.Has(in.Options, message.ProxyScheme):
		in.Reply(message.Message{Code: codes.ProxyingNotSupported})
	case protected && !combined && !coapmsg.HasBlock(in.Message):
		g.passOn(in, in.Message)
	case protected && g.cfg.Verifier.Repeat(in):
	case protected, combined, coapmsg.CoreResource.IsTargetOf(in.Message), coapmsg.EDHOCResource.IsTargetOf(in.Message) && g.cfg.EDHOC != nil:
		g.admit(in)
	default:
		g.refuse(in, oscore.ErrUnprotected)
	}
}
