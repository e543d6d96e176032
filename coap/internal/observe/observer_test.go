package observe

import (
	"context"
	"log/slog"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"

	"github.com/tarn/tarn/coap/internal/coaptest"
	"github.com/tarn/tarn/coap/internal/drain"
	"github.com/tarn/tarn/coap/internal/exchange"
	"github.com/tarn/tarn/coap/internal/messaging"
	"github.com/tarn/tarn/coap/internal/proof"
	"github.com/tarn/tarn/coap/internal/quota"
	"github.com/tarn/tarn/coap/internal/route"
	"github.com/tarn/tarn/coap/internal/session"
	"github.com/tarn/tarn/coap/internal/transfer"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/nettest"
	"github.com/tarn/tarn/internal/wire/coapmsg"
)

func (*refusals) Message(bool, *session.Session, message.Message) {}

// A counter is a resource that one client observes, over a link with a round trip of a second.
type counter struct {
	*testing.T
	server       *Server
	network      *nettest.Network
	client       *exchange.Client
	registration *exchange.Request

	value   atomic.Int32
	changed chan struct{}
	held    atomic.Int32 // states that have been rendered and not ended
}

func (c *counter) Serve(call *exchange.Call, req message.Message) (message.Message, func(bool)) {
	if first, sent := c.server.Serve(call, req); sent != nil {
		return first, sent
	}
	return message.Message{Code: codes.Valid}, nil
}

func (c *counter) render(context.Context, *exchange.Call, message.Message) State {
	c.held.Add(1)
	return State{
		Response: transfer.Whole(message.Message{Code: codes.Content, Payload: []byte(strconv.Itoa(int(c.value.Load())))}),
		Changed:  c.changed, CloseBody: func() {}, End: func() { c.held.Add(-1) },
	}
}

func (c *counter) increase() {
	c.value.Add(1)
	select {
	case c.changed <- struct{}{}:
	default:
	}
	synctest.Wait()
}

func (c *counter) ask(action uint32) *exchange.Request {
	get := message.Message{Code: codes.GET, Options: coapmsg.SetUint(nil, message.Observe, action)}
	req := must.Get(c.client.Protect(get, []byte("mine")))
	must.Get(req.Send(c.Context(), nil))
	return req
}

func (c *counter) next() message.Message { return must.Get(c.registration.Notification(c.Context())) }

func (c *counter) expectEnded() {
	c.Helper()
	if synctest.Wait(); c.server.Len() != 0 || c.held.Load() != 0 {
		c.Errorf("%d observers are left, with %d states", c.server.Len(), c.held.Load())
	}
}

func observeCounter(t *testing.T, test func(*counter)) {
	t.Helper()
	p, log, events := coaptest.NewPair("classic"), slog.New(slog.DiscardHandler), new(refusals)
	synctest.Test(t, func(t *testing.T) {
		c := &counter{T: t, network: nettest.NewNetwork(nettest.Faults{Delay: time.Second / 2}), changed: make(chan struct{}, 1)}
		manager := func(e *edhoc.Endpoint) *session.Manager {
			return must.Get(session.NewManager(t.Context(), session.Config{EDHOC: e, Lifetime: time.Hour, Log: log}))
		}
		sessions := session.NewTable(manager(p.Gateway), quota.Caps{}, quota.Caps{}, func(*session.Inbound, session.EndReason) {})
		sensor, gateway := p.Handshake(sessions.TakeID(nil))
		inbound, work := must.Get(sessions.Establish(gateway, messaging.Remote{}, false)), new(drain.Group)
		c.server = NewServer(Config{
			Render: c.render, Scope: func(*exchange.Call) transfer.Scope { return transfer.Scope{} },
			Transfers: transfer.NewServer(transfer.Config{Size: 1024}), Sessions: sessions, Work: work, Events: events,
		})
		exchanges := exchange.NewServer(exchange.ServerConfig{
			Handler: c, Sessions: sessions, Echo: proof.NewKey(time.Hour), Work: work, Timers: coaptest.Timers,
			Events: events, Log: log, Requests: 10, RequestsPerSession: 10,
		})
		t.Cleanup(exchanges.Close)
		coaptest.Listen(t, c.network, func(in *messaging.Request) {
			inbound.Arrive(in.From, true)
			must.Get(exchanges.Serve(inbound, in, in.Message))
		})
		way := must.Get(route.New(t.Context(), "coap://"+coaptest.ServerAddr.String(), route.Config{
			Messaging: messaging.Config{Timers: coaptest.Timers}, BlockSize: 1024, DialPacket: coaptest.Dialer(c.network), Log: log,
		}))
		t.Cleanup(way.Wait)
		c.client = exchange.NewClient(must.Get(manager(p.Sensor).Establish(sensor, "")), way, events, 2048)
		c.registration = c.ask(Register)
		test(c)
	})
}

func TestSlowPeerSkipsStatesAndGetsTheLatest(t *testing.T) {
	observeCounter(t, func(c *counter) {
		for range 5 {
			c.increase()
		}
		if first, second := c.next(), c.next(); string(first.Payload) != "1" || string(second.Payload) != "5" || c.held.Load() != 1 {
			t.Errorf("it got %s and %s, and %d states are held", first.Payload, second.Payload, c.held.Load())
		}
	})
}

func TestEveryEndOfAnObservationFreesItsState(t *testing.T) {
	for name, end := range map[string]func(*counter){
		"a cancellation": func(c *counter) { c.ask(Deregister) },
		"a Reset": func(c *counter) {
			c.registration.Close()
			c.increase()
			time.Sleep(2 * time.Second)
		},
		"silence": func(c *counter) {
			c.network.SetFilter(func(nettest.Datagram) bool { return false })
			c.increase()
			time.Sleep(coaptest.Timers.Lifetime())
		},
		"the session's age": func(c *counter) {
			time.Sleep(time.Hour)
			c.increase()
		},
	} {
		t.Run(name, func(t *testing.T) {
			observeCounter(t, func(c *counter) {
				end(c)
				c.expectEnded()
			})
		})
	}
}

func TestSecondRegistrationReplacesTheFirst(t *testing.T) {
	observeCounter(t, func(c *counter) {
		c.registration = c.ask(Register)
		c.increase()
		if m := c.next(); string(m.Payload) != "1" || c.server.Len() != 1 || c.held.Load() != 1 {
			t.Errorf("it got %s, with %d observers and %d states", m.Payload, c.server.Len(), c.held.Load())
		}
	})
}

func TestClearedObserverIsToldToRegisterAgain(t *testing.T) {
	observeCounter(t, func(c *counter) {
		c.server.Clear()
		if m := c.next(); m.Code != codes.ServiceUnavailable {
			t.Errorf("it got %v", m.Code)
		}
		c.expectEnded()
	})
}
