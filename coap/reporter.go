package coap

import (
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"
	"time"

	"github.com/plgd-dev/go-coap/v3/message"

	"github.com/tarn/tarn/coap/internal/event"
	"github.com/tarn/tarn/coap/internal/messaging"
	"github.com/tarn/tarn/coap/internal/session"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/internal/text/escape"
)

// A reporter tells the hooks and the log what happens. It is the layers' [event.Sink].
type reporter struct {
	trace Trace
	log   *slog.Logger
	// limited is the log for lines that peers can cause at will.
	limited *slog.Logger
}

func newReporter(trace *Trace, log *slog.Logger) *reporter {
	if log == nil {
		log = slog.New(slog.DiscardHandler)
	}
	r := &reporter{log: log, limited: event.RateLimited(log)}
	if trace != nil {
		r.trace = *trace
	}
	return r
}

// tap returns nil if nobody is looking at datagrams.
func (r *reporter) tap() func(sent bool, remote messaging.Remote, data []byte) {
	if r.trace.Datagram == nil {
		return nil
	}
	return func(sent bool, remote messaging.Remote, data []byte) {
		r.trace.Datagram(Datagram{sent, remote.Reliable(), remote.LocalAddr(), remote.Addr(), data})
	}
}

func (r *reporter) sessionConfig(e *edhoc.Endpoint, store SessionStore, lifetime time.Duration, resumptions int) session.Config {
	return session.Config{EDHOC: e, Store: store, Lifetime: lifetime, Resumptions: resumptions, Log: r.limited, UnsafeKeyLog: r.trace.UnsafeKeyLog}
}

// Began is given each handshake before its first step.
func (r *reporter) Began(h *edhoc.Handshake) {
	if r.trace.UnsafeHandshake != nil {
		r.trace.UnsafeHandshake(h)
	}
}

func (r *reporter) EDHOC(sent bool, number int, remote messaging.Remote, data []byte) {
	if r.trace.EDHOC == nil || len(data) == 0 {
		return
	}
	if _, isError := edhoc.ParseErrorMessage(data); isError {
		number = 0
	}
	r.trace.EDHOC(EDHOCMessage{sent, number, remote.Addr(), data})
}

func (r *reporter) Message(sent bool, s *session.Session, m message.Message) {
	if r.trace.Message != nil {
		r.trace.Message(Message{sent, peerOf(s), Code(m.Code), Options(m.Options), m.Payload})
	}
}

func (r *reporter) Handshake(h *edhoc.Handshake, s *session.Session, err error, remote messaging.Remote, took time.Duration) {
	if err == nil && r.trace.Handshake == nil && !r.log.Enabled(context.Background(), slog.LevelInfo) {
		return
	}
	err = explainHandshake(h, err)
	info := HandshakeInfo{Err: err, Remote: remote.Addr(), Duration: took}
	if profile, ok := h.Profile(); ok {
		info.Profile = profile.String()
	}
	if err != nil {
		r.limited.Warn("handshake failed", "address", info.Remote, "error", escape.Line(err.Error()))
	} else {
		info.Peer = peerOf(s)
		r.log.Info("session established", "peer", escape.Line(s.Peer.Name), "address", info.Remote,
			"profile", s.Peer.Profile, "protection", s.Peer.Protection.String())
	}
	if r.trace.Handshake != nil {
		r.trace.Handshake(info)
	}
}

func (r *reporter) Refused(why event.Refusal) {
	level := slog.LevelWarn
	switch why {
	case event.Malformed, event.Unprotected, event.UnknownSession, event.Replay, event.Forgery, event.UntilEcho:
		level = slog.LevelDebug
	}
	r.limited.LogAttrs(context.Background(), level, "refused", slog.String("reason", string(why)))
	if r.trace.Refusal != nil {
		r.trace.Refusal(Refusal(why))
	}
}

func (r *reporter) sessionEnded(s *session.Session, at messaging.Remote, why session.EndReason) {
	r.log.Info("session ended", "peer", escape.Line(s.Peer.Name), "reason", string(why))
	if r.trace.SessionEnd != nil {
		r.trace.SessionEnd(sessionInfo(s, at), EndReason(why))
	}
}

// panicked takes the result of recover, and reports whether there was a panic.
func (r *reporter) panicked(p any) bool {
	if p != nil {
		r.limited.Error("handler panicked", "panic", escape.Line(fmt.Sprint(p)), "stack", string(debug.Stack()))
	}
	return p != nil
}
