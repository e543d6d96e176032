package bench

import (
	"fmt"
	"net"
	"time"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"
	"github.com/plgd-dev/go-coap/v3/udp/coder"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/edhoc"
)

// serverRows stops short of its million requests and 50,000 sessions when the
// machine is too slow for them. gatewayRows always goes the whole way.
func serverRows(r *runner) {
	throughputRows(r, r.within(11*time.Second))

	// This has the quickest handshake, and leaves the same session as the default profile,
	// but no ticket. populationRows counts those.
	s := newSite(r.ctx, "pq-psk", new(coap.Server))
	defer s.close()
	const step = 100
	sessions, before := 0, liveBytes()
	for inTime := r.within(10 * time.Second); sessions == 0 || sessions < r.scaled(50_000) && inTime(); sessions += step {
		s.visit(step)
	}
	r.add(idleRow(sessions, liveBytes()-before))
}

// within returns a function that reports whether a time, scaled, has yet to pass.
func (r *runner) within(budget time.Duration) func() bool {
	deadline := time.Now().Add(time.Duration(float64(budget) * r.scale))
	return func() bool { return time.Now().Before(deadline) }
}

// idleRow charges the sessions with all that the server holds, the replies that
// it still keeps for their handshakes included.
func idleRow(sessions int, bytes float64) Row {
	return Row{
		Name: fmt.Sprintf("an idle session, with %d held", sessions), Value: exactly(bytes / float64(sessions)), Unit: "B",
		Baseline: exactly(4000), Against: "4 KB", Target: atMost(1),
	}
}

func throughputRows(r *runner, inTime func() bool) {
	// A port has 65,536 message IDs, so a million requests need 16 or more.
	const ports = 50
	s := newSite(r.ctx, edhoc.DefaultProfile, new(coap.Server))
	defer s.close()
	socket := must(net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	defer func() { check(socket.Close()) }()
	go bareLoop(socket)

	protected, plain := newLoad(ports, s.protectedPort), newLoad(ports, func() *port { return plainPort(socket.LocalAddr()) })
	defer protected.close()
	defer plain.close()

	var served, bare, ratios []float64
	each := min(r.scaled(200), 200)
	for sent := 0; len(served) < 5 || sent < min(r.scaled(1_000_000), ports*60_000) && inTime(); sent += each * ports {
		check(r.ctx.Err())
		ours, theirs := protected.rate(each), plain.rate(max(1, each/4))
		served, bare, ratios = append(served, ours), append(bare, theirs), append(ratios, ours/theirs)
	}
	r.add(Row{
		Name: fmt.Sprintf("server, protected requests from %d ports", ports), Value: sampled(served...), Unit: "/s",
		Baseline: sampled(bare...), Against: "a bare UDP loop on the same codec", Target: atLeast(0.6),
	})
	// The loop takes out whatever else has changed on the machine meanwhile.
	fifth := len(ratios) / 5
	r.add(Row{
		Name:  fmt.Sprintf("server, the last fifth of %d requests", len(ratios)*each*ports),
		Value: sampled(ratios[len(ratios)-fifth:]...), Unit: "of the loop's rate",
		Baseline: sampled(ratios[:fifth]...), Against: "the first fifth", Target: atLeast(0.9),
	})
}

// bareLoop decodes each request and encodes an answer, with no security, no
// memory of duplicates and no handler, until its socket is closed.
func bareLoop(socket *net.UDPConn) {
	in, out, options, payload := make([]byte, 2048), make([]byte, 2048), make(message.Options, 0, 8), []byte(reading)
	for {
		n, from, err := socket.ReadFromUDPAddrPort(in)
		if err != nil {
			return
		}
		m := message.Message{Options: options}
		if _, err := coder.DefaultCoder.Decode(in[:n], &m); err != nil {
			continue
		}
		m.Type, m.Code, m.Options, m.Payload = message.Acknowledgement, codes.Content, nil, payload
		if n, err = coder.DefaultCoder.Encode(m, out); err == nil {
			_, _ = socket.WriteToUDPAddrPort(out[:n], from) // the port reports the loss
		}
	}
}
