package exchange

import (
	"errors"
	"log/slog"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"

	"github.com/tarn/tarn/coap/internal/coaptest"
	"github.com/tarn/tarn/coap/internal/drain"
	"github.com/tarn/tarn/coap/internal/event"
	"github.com/tarn/tarn/coap/internal/messaging"
	"github.com/tarn/tarn/coap/internal/proof"
	"github.com/tarn/tarn/coap/internal/quota"
	"github.com/tarn/tarn/coap/internal/route"
	"github.com/tarn/tarn/coap/internal/session"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/nettest"
	"github.com/tarn/tarn/internal/wire/coapmsg"
	"github.com/tarn/tarn/oscore"
)

// quiet is a Sink that ignores what these tests cause.
type quiet struct{ event.Sink }

func (quiet) Refused(event.Refusal)                           {}
func (quiet) Began(*edhoc.Handshake)                          {}
func (quiet) Message(bool, *session.Session, message.Message) {}

// A bench is a client and a server that share a session, with nothing above either.
type bench struct {
	*testing.T
	network *nettest.Network
	client  *Client
	server  *Server
	answer  func(*Call) message.Message
	calls   atomic.Int32
}

func (b *bench) Serve(c *Call, _ message.Message) (message.Message, func(bool)) {
	b.calls.Add(1)
	return b.answer(c), nil
}

func answering(size int) func(*Call) message.Message {
	return func(*Call) message.Message {
		return message.Message{Code: codes.Changed, Options: message.Options{{ID: message.LocationPath, Value: make([]byte, size)}}}
	}
}

func simulate(t *testing.T, test func(*bench)) {
	t.Helper()
	p, log := coaptest.NewPair("classic"), slog.New(slog.DiscardHandler)
	synctest.Test(t, func(t *testing.T) {
		b := &bench{T: t, network: nettest.NewNetwork(nettest.Faults{}), answer: answering(1)}
		manager := func(e *edhoc.Endpoint) *session.Manager {
			return must.Get(session.NewManager(t.Context(), session.Config{EDHOC: e, Lifetime: time.Hour, Log: log}))
		}
		sessions := session.NewTable(manager(p.Gateway), quota.Caps{}, quota.Caps{}, nil)
		sensor, gateway := p.Handshake(sessions.TakeID(nil))
		inbound := must.Get(sessions.Establish(gateway, messaging.Remote{}, false))
		b.server = NewServer(ServerConfig{
			Handler: b, Sessions: sessions, Echo: proof.NewKey(time.Hour), Work: new(drain.Group), Timers: coaptest.Timers,
			Events: quiet{}, Log: log, Requests: 10, RequestsPerSession: 10, ReplyBytes: 1 << 20, ReplyBytesPerSession: 1 << 20,
		})
		t.Cleanup(b.server.Close)
		coaptest.Listen(t, b.network, func(in *messaging.Request) {
			if _, err := b.server.Serve(inbound, in, in.Message); err != nil {
				in.Reply(oscore.ErrorResponse(err))
			}
		})
		r := must.Get(route.New(t.Context(), "coap://"+coaptest.ServerAddr.String(), route.Config{
			Messaging: messaging.Config{Timers: coaptest.Timers}, BlockSize: 1024, Window: 64, DialPacket: coaptest.Dialer(b.network), Log: log,
		}))
		t.Cleanup(r.Wait)
		b.client = NewClient(must.Get(manager(p.Sensor).Establish(sensor, "")), r, quiet{}, 2048)
		test(b)
	})
}

func (b *bench) send(code codes.Code, echo []byte) (message.Message, error) {
	m := message.Message{Code: code}
	if echo != nil {
		m.Options = coapmsg.Set(nil, coapmsg.Echo, echo)
	}
	slot := must.Get(b.client.route.Acquire(b.Context()))
	defer slot.Release()
	return must.Get(b.client.Protect(m, nil)).Send(b.Context(), slot)
}

func (b *bench) challenge(code codes.Code) *Challenge {
	b.Helper()
	_, err := b.send(code, nil)
	c, ok := errors.AsType[*Challenge](err)
	if !ok || c.Restarted {
		b.Fatalf("got %v, want a challenge", err)
	}
	return c
}

func (b *bench) wantCalls(want int32) {
	b.Helper()
	if got := b.calls.Load(); got != want {
		b.Errorf("the handler ran %d times, want %d", got, want)
	}
}

func TestChallengeIsLeftToTheCaller(t *testing.T) {
	for _, code := range []codes.Code{codes.GET, codes.POST} {
		simulate(t, func(b *bench) {
			b.answer = answering(200)
			_ = b.challenge(code)
			// The next request is alike, and must not pass for a repetition of that one.
			resp := must.Get(b.send(code, b.challenge(code).Echo))
			if b.wantCalls(2); resp.Code != codes.Changed {
				t.Errorf("%v got %v", code, resp.Code)
			}
		})
	}
}

func TestOnlyAGetIsHandledAgainOnceItsResponseIsGone(t *testing.T) {
	for code, want := range map[codes.Code]codes.Code{codes.GET: codes.Changed, codes.POST: codes.InternalServerError} {
		simulate(t, func(b *bench) {
			b.answer = answering(200)
			echo := b.challenge(code).Echo
			time.Sleep(5 * time.Minute)
			b.server.Expire()
			if resp := must.Get(b.send(code, echo)); resp.Code != want {
				t.Errorf("%v got %v, want %v", code, resp.Code, want)
			}
		})
	}
}

// The check on a slow request is challenged when the client's address has changed.
func TestChallengeToACheckIsNotTheRequests(t *testing.T) {
	simulate(t, func(b *bench) {
		must.Get(b.send(codes.GET, nil)) // It gets the Echo that proves the address.
		b.answer = func(c *Call) message.Message {
			if c.Request.Code == codes.GET {
				return coapmsg.EchoChallenge([]byte("12345678"))
			}
			time.Sleep(time.Minute)
			return message.Message{Code: codes.Changed}
		}
		if resp, err := b.send(codes.POST, nil); err != nil || resp.Code != codes.Changed || b.calls.Load() < 3 {
			t.Errorf("got %v, %v after %d calls", resp.Code, err, b.calls.Load())
		}
	})
}

func TestUnprotectedErrorSaysWhatToMend(t *testing.T) {
	for _, tc := range []struct {
		confirmed bool
		refusal   error
		want      Loss
	}{
		{true, oscore.ErrUnknownContext, KeysLost},
		{true, oscore.ErrDecrypt, SessionLost},
		{true, oscore.ErrMalformed, NoLoss},
		{false, oscore.ErrUnknownContext, SessionLost},
	} {
		simulate(t, func(b *bench) {
			if tc.confirmed {
				b.client.Confirm()
			}
			b.network.SetFilter(func(d nettest.Datagram) bool {
				req, m := coaptest.Parse(d.Data), oscore.ErrorResponse(tc.refusal)
				m.Type, m.MessageID, m.Token = message.Acknowledgement, req.MessageID, req.Token
				go b.network.Inject(nettest.Datagram{From: d.To, To: d.From, Data: coaptest.Encode(m)})
				return false
			})
			_, err := b.send(codes.GET, nil)
			if _, ok := errors.AsType[*UnprotectedError](err); !ok || b.client.Loss() != tc.want {
				t.Errorf("%+v: got %v and the loss %d", tc, err, b.client.Loss())
			}
		})
	}
}

func TestRefusalOfOldKeysSaysNothingOfTheNew(t *testing.T) {
	simulate(t, func(b *bench) {
		late := must.Get(b.client.Protect(Probe(), nil))
		must.Succeed(b, b.client.Rederive(b.Context()))
		must.Get(b.send(codes.GET, nil))
		if _, err := late.Send(b.Context(), nil); err == nil || b.client.Loss() != NoLoss {
			t.Errorf("got %v and the loss %d", err, b.client.Loss())
		}
		b.wantCalls(1)
	})
}

func TestNonConfirmableResponseDoesNotWaitForAnID(t *testing.T) {
	simulate(t, func(b *bench) {
		pc, wire := b.network.Listen("10.0.0.3:0"), b.network.Record()
		defer pc.Close()
		ask := func(id int32) int32 {
			m := must.Get(b.client.Protect(Probe(), nil)).protected
			m.Type, m.MessageID = message.NonConfirmable, id
			must.Get(pc.WriteTo(coaptest.Encode(m), net.UDPAddrFromAddrPort(coaptest.ServerAddr)))
			time.Sleep(time.Second)
			all := wire.Datagrams()
			if len(all) != 2*int(id) {
				t.Fatalf("request %d was not answered", id)
			}
			return coaptest.Parse(all[len(all)-1].Data).MessageID
		}
		ask(1)
		ids := &b.server.recipients.byAddress.Values()[0].ids
		for range 1 << 16 {
			ids.Next(time.Hour)
		}
		if id := ask(2); id != 2 {
			t.Errorf("request 2 was answered under ID %d", id)
		}
	})
}

// A 5.03 would tell the client that its request has not been handled.
func TestOverloadedServerStillReleasesAResponse(t *testing.T) {
	simulate(t, func(b *bench) {
		b.answer = answering(200)
		echo := b.challenge(codes.POST).Echo
		synctest.Wait()
		b.server.requests.Add(10)
		if resp := must.Get(b.send(codes.POST, echo)); resp.Code != codes.Changed {
			t.Errorf("got %v", resp.Code)
		}
		b.wantCalls(1)
	})
}

// The handler's observer would be registered, and never started nor ended.
func TestRegistrationCannotPassForARepetition(t *testing.T) {
	simulate(t, func(b *bench) {
		var from messaging.Remote
		b.answer = func(c *Call) message.Message {
			from = c.From()
			return message.Message{Code: codes.Content}
		}
		must.Get(b.send(codes.GET, nil))
		m := message.Message{Code: codes.GET, Options: coapmsg.SetUint(nil, message.Observe, 0)}
		m.Options = coapmsg.Set(m.Options, coapmsg.Echo, b.server.cfg.Echo.BoundValue(from, m))
		must.Get(must.Get(b.client.Protect(m, nil)).Send(b.Context(), nil))
		b.wantCalls(1)
	})
}

func TestLateAnswersSayNothingOfTheNewKeys(t *testing.T) {
	simulate(t, func(b *bench) {
		old := b.client.Keys()
		must.Succeed(b, b.client.Rederive(b.Context()))
		current := b.client.Keys()
		b.client.confirm(old)
		if b.client.Confirmed() {
			t.Error("a response under the old keys confirmed the new")
		}
		b.client.changeKeys(old, &oscore.RederivedError{Context: must.Get(b.client.Master().Begin())})
		if b.client.Keys() != current {
			t.Error("an offer for the old keys replaced the new")
		}
	})
}
