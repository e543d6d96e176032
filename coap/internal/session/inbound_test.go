package session

import (
	"net/netip"
	"testing"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"

	"github.com/tarn/tarn/coap/internal/coaptest"
	"github.com/tarn/tarn/coap/internal/messaging"
	"github.com/tarn/tarn/internal/test/nettest"
)

func TestOnlyAProofMovesWhereNotificationsGo(t *testing.T) {
	network, arrivals := nettest.NewNetwork(nettest.Faults{}), make(chan messaging.Remote)
	coaptest.Listen(t, network, func(in *messaging.Request) { arrivals <- in.From })
	s, request := newInbound(new(Session)), coaptest.Encode(message.Message{Code: codes.GET})
	var want messaging.Remote
	for i, step := range []struct {
		port           uint16
		proves, proven bool
	}{{1, false, false}, {1, true, true}, {1, false, true}, {2, false, false}, {1, false, true}, {2, true, true}, {1, false, false}} {
		network.Inject(nettest.Datagram{From: netip.AddrPortFrom(coaptest.ServerAddr.Addr(), step.port), To: coaptest.ServerAddr, Data: request})
		from := <-arrivals
		if step.proves {
			want = from
		}
		if proven := s.Arrive(from, step.proves); proven != step.proven || s.Proven() != want || !s.Latest().Is(from) {
			t.Errorf("after step %d proven is %v, notifications go to %v, and the latest is %v", i, proven, s.Proven().Addr(), s.Latest().Addr())
		}
	}
}
