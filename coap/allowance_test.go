package coap

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"

	"github.com/tarn/tarn/coap/internal/coaptest"
	"github.com/tarn/tarn/coap/internal/proof"
	"github.com/tarn/tarn/coap/internal/transfer"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/internal/test/nettest"
	"github.com/tarn/tarn/internal/wire/coapmsg"
)

// largeMessage2 returns a pair whose message_2 is as long as with a certificate, 15 times its request.
func largeMessage2() *coaptest.Pair {
	return newPair("classic", func(gateway, _ *edhoc.Config) {
		gateway.SendEAD = func(edhoc.EADContext) ([]edhoc.EAD, error) { return []edhoc.EAD{{Value: make([]byte, 900)}}, nil }
	})
}

func TestClientsThatIgnoreEchoGetALargeMessage2(t *testing.T) {
	simulateWith(t, largeMessage2(), nettest.Faults{}, func(w *world) {
		w.serve(&Server{Limits: Limits{Allowance: 8 << 10, AllowancePerAddress: 4 << 10}})
		// Each gives back what it took, so a fleet behind one NAT does not use the allowance up.
		for range 20 {
			w.raw(rawAddress).handshake()
		}
		w.wantSessions(20)
	})
	simulate(t, "pq-sig", func(w *world) {
		w.serve(&Server{})
		p := w.raw(rawAddress)
		h, req := p.open()
		resp := p.ask(req)
		message2 := resp.Payload
		for num := 1; transfer.Unfinished(resp); num++ {
			resp = p.ask(laterBlock(num))
			message2 = append(message2, resp.Payload...)
		}
		if _, err := h.Next(message2); err != nil {
			w.Error(err)
		}
	})
}

func TestAFloodGainsNoMoreThanTheAllowance(t *testing.T) {
	const perAddress, total = 16 << 10, 128 << 10
	pair := largeMessage2()
	for name, tc := range map[string]struct {
		address   func(n int) string
		allowance int
	}{
		"one port":       {func(int) string { return "10.9.0.1:5683" }, perAddress},
		"many ports":     {func(n int) string { return fmt.Sprintf("10.9.0.1:%d", 1+n) }, perAddress},
		"one IPv6 site":  {func(n int) string { return fmt.Sprintf("[2001:db8:0:%x::%x]:1", n%256, n) }, perAddress},
		"many addresses": {func(n int) string { return fmt.Sprintf("[2001:db8:%x::1]:1", n) }, total},
	} {
		simulateWith(t, pair, nettest.Faults{}, func(w *world) {
			w.serve(&Server{})
			_, req := w.raw(rawAddress).open()
			requests := max(3*tc.allowance/1000, 80) // enough to pass the allowance, were there no limit
			victims := map[string]*rawPeer{}
			for n := range requests {
				address := tc.address(n)
				if victims[address] == nil {
					victims[address] = w.raw(address)
				}
				victims[address].ask(req)
				time.Sleep(time.Minute / time.Duration(requests))
			}
			sent, received, gained := 0, 0, 0
			for _, p := range victims {
				sent, received, gained = sent+p.sent, received+p.received, gained+max(p.received-3*p.sent, 0)
			}
			w.Logf("%s: %d bytes drew %d, of which %d beyond three times the requests", name, sent, received, gained)
			// It starts full, and fills once more in the minute.
			if gained > 2*tc.allowance || received < tc.allowance*3/2 {
				w.Errorf("%s: the allowance is %d", name, tc.allowance)
			}
		})
	}
}

func TestTheAllowanceIsNotForDiscoveryNorUnderLoad(t *testing.T) {
	simulateWith(t, largeMessage2(), nettest.Faults{}, func(w *world) {
		w.serve(&Server{Limits: Limits{Handshakes: 8}})
		p := w.raw(rawAddress)
		links := request(GET, "/.well-known/core", []byte{0})
		links.Token = []byte{}
		p.ask(links)
		p.wantNoAmplification()

		_, req := p.open()
		first := p.datagram(req)
		p.write(first)
		w.wantCode(p.next(), Changed)
		w.wantCode(w.raw("10.9.0.1:1").ask(req), Changed)
		// The third handshake makes it a load, for new requests and for duplicates.
		w.echoing(w.raw("10.9.0.2:1").ask(req))
		w.echoing(w.raw("10.9.0.3:1").ask(req))
		p.write(first)
		w.echoing(p.next())
	})
}

func TestARestartedServerSendsOneChallenge(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		client, server := fixedPair("sensor", []byte{1}, nil, true)
		w.serve(&Server{Fixed: []FixedContext{server}})
		w.shelf.set("/large", noise(500))
		get := request(GET, "/large", nil)

		// Another port is challenged too, as when a client is run twice.
		earlier, p := w.raw(rawAddress), w.raw(rawAddress)
		earlier.context, p.context = client.Context, client.Context
		elsewhere := w.echoing(earlier.call(get))
		echo := w.echoing(p.call(get))
		// The half that proves the address does not show that a request is fresh.
		addressOnly, stale := echo, echo
		addressOnly.Value = echo.Value[:proof.EchoSize]
		stale.Value = slices.Concat(addressOnly.Value, make([]byte, len(echo.Value)-proof.EchoSize))
		w.echoing(p.call(with(get, addressOnly)))
		w.echoing(p.call(with(get, stale)))
		if resp := p.call(with(get, echo)); resp.Code != codes.Content || len(resp.Payload) != 500 {
			w.Errorf("the answer to the challenge got %s", coapmsg.Describe(resp))
		}

		// A value still proves only the address that it was sent to.
		victim := w.raw(rawAddress)
		victim.context = client.Context
		victim.call(with(request(GET, "/large", nil, block(message.Block2, 0, false, 1024)), elsewhere))
		victim.wantNoAmplification()
	})
}
