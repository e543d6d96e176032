package bench

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/coap/endpoint"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/store"
)

// gatewayRows measures clients and a server in one process, so the cores do the
// work of both sides.
func gatewayRows(r *runner) {
	dir := must(os.MkdirTemp("", "tarn-bench-"))
	defer func() { check(os.RemoveAll(dir)) }()
	for _, profile := range []string{"classic", "pq-kem", "pq-sig"} {
		handshakeRateRows(r, profile, must(os.MkdirTemp(dir, "")))
	}
	throughputRows(r, func() bool { return true })
	populationRows(r)
	objectRows(r, dir)
}

func handshakeRateRows(r *runner, profile, dir string) {
	sessions := must(store.OpenSessions(dir))
	defer func() { check(sessions.Close()) }()
	s := newSite(r.ctx, profile, &coap.Server{Store: sessions})
	defer s.close()
	p := newPeers(must(edhoc.ParseProfile(profile)))
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	for i, cores := range []string{"one core", "two cores"} {
		runtime.GOMAXPROCS(i + 1)
		name := fmt.Sprintf("%s handshakes over UDP, stored, both sides on %s", profile, cores)
		// The two take turns, as the machine's speed drifts. A turn is long enough that
		// nearly all of its sessions are stored within it.
		var overUDP, inMemory []float64
		for range 5 {
			overUDP = append(overUDP, s.visit(r.scaled(2000)))
			inMemory = append(inMemory, r.interleave(200*time.Millisecond, func() { p.handshake(nil) })[0].perSecond().Median())
		}
		row := Row{Name: name, Value: sampled(overUDP...), Unit: "/s"}
		if i == 0 {
			row.Baseline, row.Against = sampled(inMemory...), "handshakes in memory"
		}
		if i == 0 && profile == "pq-kem" {
			row.Target = atLeast(0.5)
		}
		r.add(row)
	}
}

func populationRows(r *runner) {
	s := newSite(r.ctx, edhoc.DefaultProfile, &coap.Server{Resumptions: endpoint.Defaults().Resumptions})
	defer s.close()
	before, probes := liveBytes(), newLoad(50, s.protectedPort)
	defer probes.close()
	// The probes' replies stay cached, so they are taken out of the next count.
	for _, sessions := range []int{max(r.scaled(5000), 100), max(r.scaled(50_000), 200)} {
		s.visit(sessions - s.server.Stats().Sessions)
		held := liveBytes()
		r.add(idleRow(sessions, held-before))

		runs := make([][]float64, r.repeats())
		for i := range runs {
			runs[i] = probes.latencies(r.scaled(200))
			slices.Sort(runs[i])
		}
		for _, percentile := range []int{50, 99} {
			name := fmt.Sprintf("a request with %d sessions held, percentile %d", sessions, percentile)
			row := Row{Name: name, Unit: "µs"}
			for _, times := range runs {
				row.Value.samples = append(row.Value.samples, times[len(times)*percentile/100])
			}
			r.add(row)
		}
		before += liveBytes() - held
	}
}

func objectRows(r *runner, dir string) {
	objects := must(store.OpenObjects(dir))
	defer func() { check(objects.Close()) }()
	s := newSite(r.ctx, edhoc.DefaultProfile, &coap.Server{Handler: &gateway.Objects{Store: objects}})
	defer s.close()
	body := make([]byte, r.scaled(32<<20))
	for _, url := range []string{"coap://" + s.udp.String(), "coap+tcp://" + s.tcp.String()} {
		c := &coap.Client{Servers: []string{url}, EDHOC: s.sensor}
		defer func() { check(c.Close()) }()
		must(c.Connect(r.ctx))
		transport, _, _ := strings.Cut(url, ":")
		timed := func(verb string, transfer func()) {
			var speed Figure
			for range r.repeats() {
				speed.samples = append(speed.samples, float64(len(body))/timeFor(0, transfer))
			}
			name := fmt.Sprintf("%s of %.3g MiB through the gateway, %s", verb, float64(len(body))/(1<<20), transport)
			r.add(Row{Name: name, Value: speed, Unit: "MB/s"})
		}
		timed("put", func() { check(must(c.Put(r.ctx, "/objects/large", bytes.NewReader(body))).Err()) })
		timed("get", func() { must(io.CopyN(io.Discard, must(c.Get(r.ctx, "/objects/large")).Body, int64(len(body)))) })
	}
}
