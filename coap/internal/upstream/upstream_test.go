package upstream

import (
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"

	"github.com/tarn/tarn/coap/internal/coaptest"
	"github.com/tarn/tarn/coap/internal/event"
	"github.com/tarn/tarn/coap/internal/messaging"
	"github.com/tarn/tarn/coap/internal/route"
	"github.com/tarn/tarn/coap/internal/session"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/nettest"
	"github.com/tarn/tarn/internal/wire/coapmsg"
)

// A bench is an upstream, and a server that runs EDHOC and nothing else.
type bench struct {
	*testing.T
	*coaptest.Pair
	upstream *Upstream
	ended    []session.EndReason

	answer    codes.Code                    // if set, the server answers every EDHOC message with it
	intercept func(*messaging.Request) bool // if set, it may deal with a request first
	responder *edhoc.Handshake
	openings  int
}

func (*bench) Refused(event.Refusal)                                                                {}
func (*bench) Began(*edhoc.Handshake)                                                               {}
func (*bench) EDHOC(bool, int, messaging.Remote, []byte)                                            {}
func (*bench) Handshake(*edhoc.Handshake, *session.Session, error, messaging.Remote, time.Duration) {}
func (*bench) Message(bool, *session.Session, message.Message)                                      {}

func (b *bench) serve(in *messaging.Request) {
	time.Sleep(time.Millisecond)
	if b.intercept != nil && b.intercept(in) {
		return
	}
	if in.Payload[0] == coapmsg.PrefixMessage1 {
		b.openings++
		b.responder = b.Gateway.Respond(nil)
	}
	if b.answer != codes.Empty {
		in.Reply(message.Message{Code: b.answer})
		return
	}
	// Each prefix here is one byte long.
	in.Reply(message.Message{Code: codes.Changed, Payload: must.Get(b.responder.Next(in.Payload[1:]))})
}

func simulate(t *testing.T, test func(*bench)) {
	t.Helper()
	p, log := coaptest.NewPair("classic"), slog.New(slog.DiscardHandler)
	synctest.Test(t, func(t *testing.T) {
		b, network := &bench{T: t, Pair: p}, nettest.NewNetwork(nettest.Faults{})
		coaptest.Listen(t, network, b.serve)
		way := must.Get(route.New(t.Context(), "coap://"+coaptest.ServerAddr.String(), route.Config{
			Messaging: messaging.Config{Timers: coaptest.Timers}, BlockSize: 1024, Window: 1,
			DialPacket: coaptest.Dialer(network), Log: log,
		}))
		b.upstream = New(way, &Config{
			EDHOC: p.Sensor, Combines: func(int) bool { return false }, MaxResponse: 1024, Events: b, Log: log,
			Sessions: must.Get(session.NewManager(t.Context(), session.Config{EDHOC: p.Sensor, Lifetime: time.Hour, Log: log})),
			Explain:  func(_ *edhoc.Handshake, err error) error { return err },
			Ended:    func(_ *session.Session, _ messaging.Remote, why session.EndReason) { b.ended = append(b.ended, why) },
		})
		test(b)
	})
}

// establishTogether has several callers ask for a session at once.
func (b *bench) establishTogether() []error {
	errs := make([]error, 5)
	var callers sync.WaitGroup
	for i := range errs {
		callers.Go(func() { _, errs[i] = b.upstream.Establish(b.Context()) })
	}
	callers.Wait()
	return errs
}

func TestCallersShareOneHandshake(t *testing.T) {
	simulate(t, func(b *bench) {
		if err := errors.Join(b.establishTogether()...); err != nil || b.openings != 1 || !b.responder.Done() {
			t.Errorf("%d handshakes began, with the outcome %v", b.openings, err)
		}
	})
}

func TestCallersShareOneFailure(t *testing.T) {
	simulate(t, func(b *bench) {
		b.answer = codes.BadGateway
		for _, err := range b.establishTogether() {
			if !errors.Is(err, ErrHandshakeFailed) || !IsDown(err) {
				t.Errorf("a caller got %v", err)
			}
		}
		if b.openings != 1 || b.upstream.Session() != nil {
			t.Errorf("%d handshakes began, and left the session %v", b.openings, b.upstream.Session())
		}
		b.answer = codes.Empty
		if _, err := b.upstream.Establish(b.Context()); err != nil {
			t.Errorf("a later caller got %v", err)
		}
	})
}

func TestSessionIsReplacedOnlyWhenItMustBe(t *testing.T) {
	simulate(t, func(b *bench) {
		for i, step := range []struct {
			before   func()
			openings int
		}{
			{func() {}, 1},
			{func() { time.Sleep(59 * time.Minute) }, 1},
			{func() { time.Sleep(time.Minute) }, 2},
			{func() { must.Do(b.upstream.Reauthenticate(b.Context())) }, 3},
		} {
			step.before()
			must.Get(b.upstream.Establish(b.Context()))
			if b.openings != step.openings {
				t.Errorf("after step %d there were %d handshakes, want %d", i, b.openings, step.openings)
			}
		}
		if len(b.ended) != 2 || b.ended[0] != session.EndedByAge || b.ended[1] != session.EndedByRequest {
			t.Errorf("the sessions ended as %v", b.ended)
		}
	})
}

func TestAnswersToAHandshakeAreSorted(t *testing.T) {
	for code, want := range map[codes.Code]struct{ lost, down bool }{
		codes.ServiceUnavailable:      {true, true},
		codes.RequestEntityIncomplete: {true, false},
		codes.GatewayTimeout:          {false, true},
		codes.NotFound:                {false, false},
	} {
		simulate(t, func(b *bench) {
			b.answer = code
			_, err := b.upstream.Establish(b.Context())
			if lost, down := errors.Is(err, ErrHandshakeLost), IsDown(err); err == nil || lost != want.lost || down != want.down {
				t.Errorf("%v: lost is %v and down is %v for: %v", code, lost, down, err)
			}
		})
	}
}

func TestServerIsToldWhyItsMessageWasRefused(t *testing.T) {
	simulate(t, func(b *bench) {
		b.Gateway = coaptest.NewPair("classic").Gateway // It has another key.
		var told atomic.Bool
		b.intercept = func(in *messaging.Request) bool {
			told.Store(isEDHOCError(message.Message{Payload: in.Payload[1:]}))
			return told.Load() // An error gets no answer here.
		}
		began := time.Now()
		_, err := b.upstream.Establish(b.Context())
		if took := time.Since(began); !errors.Is(err, edhoc.ErrAuthentication) || !told.Load() || took >= coaptest.Timers.AckTimeout {
			t.Errorf("got %v after %v, and told is %v", err, took, told.Load())
		}
	})
}
