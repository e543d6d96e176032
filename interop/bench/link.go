package bench

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/wire/coapmsg"
	"github.com/tarn/tarn/store"
)

// A trial is a measurement that spends its time waiting for a link, so that many can
// run at once.
type trial func() ([]Row, error)

// A testbed is a server behind relays. Below a scale of 1 its links and timers are
// faster by the same factor, and its rows have no targets.
type testbed struct {
	*runner
	ctx    context.Context
	site   *site
	speed  float64
	timers coap.Transmission
}

// handshakeTrips is how many round trips the default profile takes before a request.
const handshakeTrips = 3

func linkRows(r *runner) {
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	b := &testbed{runner: r, ctx: ctx, speed: min(max(r.scale, 0.05), 1)}
	b.timers.AckTimeout = b.time(coapmsg.DefaultAckTimeout)
	dir := must(os.MkdirTemp("", "tarn-bench-"))
	defer func() { check(os.RemoveAll(dir)) }()
	objects := must(store.OpenObjects(dir))
	defer func() { check(objects.Close()) }()
	var mux coap.ServeMux
	mux.HandleFunc("/zeros", serveZeros)
	mux.Handle("/objects/", &gateway.Objects{Store: objects})
	server := &coap.Server{Handler: &mux, Transmission: b.timers}
	server.Limits.WindowBytesPerPeer = 64 << 20 // One key stands for every client.
	b.site = newSite(ctx, edhoc.DefaultProfile, server)
	defer b.site.close()

	trials := []trial{b.repeated(b.backlog)}
	for _, method := range []coap.Code{coap.PUT, coap.GET} {
		trials = append(trials,
			b.repeated(func() trial { return b.megabyte(method, true, 0, 5) }),
			b.repeated(func() trial { return b.megabyte(method, false, 0, 10) }),
			b.repeated(func() trial { return b.megabyte(method, false, 0.05, 90) }),
			b.heavyLoss(method),
			b.repeated(func() trial { return b.sharing(method) }),
			b.repeated(func() trial { return b.narrow(method) }))
	}
	for _, row := range slices.Concat(must(together(trials, 0))...) {
		if r.scale != 1 {
			row.Target = Target{}
		}
		r.add(row)
	}
}

// together runs trials at once, each starting a time after the one before.
func together(trials []trial, apart time.Duration) ([][]Row, error) {
	rows := make([][]Row, len(trials))
	var group errgroup.Group
	for i, run := range trials {
		group.Go(func() (err error) {
			time.Sleep(time.Duration(i) * apart)
			rows[i], err = run()
			return err
		})
	}
	return rows, group.Wait()
}

// repeated makes a trial several times, each with a link of its own, and joins their samples.
func (b *testbed) repeated(newTrial func() trial) trial {
	trials := make([]trial, b.repeats())
	for i := range trials {
		trials[i] = newTrial()
	}
	return func() ([]Row, error) {
		runs, err := together(trials, b.time(4*time.Second))
		if err != nil {
			return nil, err
		}
		rows := runs[0]
		for _, run := range runs[1:] {
			for i, row := range run {
				rows[i].Value = rows[i].Value.and(row.Value)
				if !row.Baseline.exact {
					rows[i].Baseline = rows[i].Baseline.and(row.Baseline)
				}
			}
		}
		return rows, nil
	}
}

func (b *testbed) time(d time.Duration) time.Duration { return time.Duration(float64(d) * b.speed) }

func (b *testbed) relay(l link) *relay {
	l.roundTrip, l.rate = b.time(l.roundTrip), int(float64(l.rate)/b.speed)
	return newRelay(b.ctx, b.site, l)
}

// serveZeros takes any body, and sends as many bytes as the query says.
func serveZeros(r *coap.Request) *coap.Response {
	if _, err := io.Copy(io.Discard, r.Body); err != nil || r.Method != coap.GET {
		return &coap.Response{Code: coap.Changed}
	}
	size, _ := r.QueryValue("size")
	n, _ := strconv.Atoi(size)
	return coap.Bytes(coap.Content, make([]byte, n))
}

func (b *testbed) client(url string) *coap.Client {
	return &coap.Client{Servers: []string{url}, EDHOC: b.site.sensor, Transmission: b.timers}
}

// move has a new client make a session, and put or get a body. progress may be nil.
func (b *testbed) move(ctx context.Context, url string, method coap.Code, size int, progress func(done, total int64)) (time.Duration, error) {
	c := b.client(url)
	defer c.Close() //nolint:errcheck // It has no store to fail.
	req := &coap.Request{Method: method, Path: []string{"zeros"}, Query: []string{"size=" + strconv.Itoa(size)}, Progress: progress}
	if method == coap.PUT {
		req.Body, req.Size = bytes.NewReader(make([]byte, size)), int64(size)
		size = 0
	}
	began := time.Now()
	resp, err := c.Do(req.WithContext(ctx))
	if err == nil {
		err = resp.Err()
	}
	if err == nil {
		_, err = io.CopyN(io.Discard, resp.Body, int64(size))
	}
	return time.Since(began), err
}

// timeRows returns the rows for something that took a time, and might have taken so many round trips.
func timeRows(name string, took, roundTrip time.Duration, least float64) (seconds, roundTrips Row) {
	const against = "the least that the link allows"
	return Row{Name: name, Value: sampled(took.Seconds()), Unit: "s", Baseline: exactly(least * roundTrip.Seconds()), Against: against},
		Row{Name: name + ", in round trips", Value: sampled(took.Seconds() / roundTrip.Seconds()), Unit: "round trips", Baseline: exactly(least), Against: against}
}

func (b *testbed) megabyte(method coap.Code, stream bool, loss, targetSeconds float64) trial {
	r, size := b.relay(link{roundTrip: 200 * time.Millisecond, loss: loss}), b.scaled(1_000_000)
	url, transport, least := r.udp, "UDP", float64(handshakeTrips+1)
	if stream {
		url, transport, least = r.tcp, "TCP", least+1
	}
	return func() ([]Row, error) {
		took, err := b.move(b.ctx, url, method, size, nil)
		name := fmt.Sprintf("%v of %d KB over %s at %v, %.0f%% loss", method, size/1000, transport, r.up.roundTrip, 100*loss)
		seconds, roundTrips := timeRows(name, took, r.up.roundTrip, least)
		return []Row{seconds.within(targetSeconds), roundTrips}, err
	}
}

func (b *testbed) backlog() trial {
	r, readings := b.relay(link{roundTrip: 200 * time.Millisecond}), make([]gateway.Entry, b.scaled(10_000))
	for i := range readings {
		readings[i] = gateway.Entry{ID: rand.Text(), Data: make([]byte, 36)}
	}
	return func() ([]Row, error) {
		c, began := b.client(r.udp), time.Now()
		defer c.Close() //nolint:errcheck // It has no store to fail.
		_, err := (&gateway.Collection{Client: c, Name: "readings"}).PostAll(b.ctx, readings)
		name := fmt.Sprintf("%d waiting readings over UDP at %v", len(readings), r.up.roundTrip)
		seconds, roundTrips := timeRows(name, time.Since(began), r.up.roundTrip, handshakeTrips+1)
		return []Row{seconds, roundTrips.within(100)}, err
	}
}

func (b *testbed) heavyLoss(method coap.Code) trial {
	r := b.relay(link{roundTrip: 200 * time.Millisecond, loss: 0.2})
	runs, size := max(b.scaled(100), 5), b.scaled(100_000)
	return func() ([]Row, error) {
		var finished atomic.Int64
		var clients sync.WaitGroup
		for range runs {
			time.Sleep(b.time(100 * time.Millisecond)) // The other trials must not wait for the processor.
			clients.Go(func() {
				if _, err := b.move(b.ctx, r.udp, method, size, nil); err == nil {
					finished.Add(1)
				}
			})
		}
		clients.Wait()
		return []Row{{
			Name:  fmt.Sprintf("%v of %d bytes at 20%% loss", method, size),
			Value: exactly(float64(finished.Load())), Unit: "finished", Baseline: exactly(float64(runs)), Against: "those begun", Target: atLeast(0.99),
		}}, nil
	}
}

func (b *testbed) sharing(method coap.Code) trial {
	r := b.relay(link{roundTrip: 100 * time.Millisecond, rate: 125_000, queue: 8})
	headStart, shared := b.time(5*time.Second), b.time(30*time.Second)
	return func() ([]Row, error) {
		ctx, cancel := context.WithTimeout(b.ctx, 2*headStart+shared)
		defer cancel()
		var moved [2]atomic.Int64
		var clients sync.WaitGroup
		for i := range moved {
			clients.Go(func() { // The body is too long to finish.
				_, _ = b.move(ctx, r.udp, method, 8<<20, func(done, _ int64) { moved[i].Store(done) })
			})
			time.Sleep(headStart)
		}
		first, second := -moved[0].Load(), -moved[1].Load()
		clients.Wait()
		first, second = first+moved[0].Load(), second+moved[1].Load()
		return []Row{{
			Name:  fmt.Sprintf("two of %v through one queue of 8 datagrams: the faster", method),
			Value: sampled(float64(max(first, second)) / 1000), Unit: "KB", Baseline: sampled(float64(max(min(first, second), 1)) / 1000),
			Against: "the slower", Target: atMost(2),
		}}, nil
	}
}

// narrow loses nothing, so each request beyond one for a block is needless.
func (b *testbed) narrow(method coap.Code) trial {
	r, blocks := b.relay(link{roundTrip: 2 * time.Second, rate: 9600 / 8, queue: 1000}), max(b.scaled(60), 2)
	return func() ([]Row, error) {
		var beforeSecondBlock int64
		took, err := b.move(b.ctx, r.udp, method, blocks<<10, func(done, _ int64) {
			if done == 1<<10 {
				beforeSecondBlock = r.up.sent.Load()
			}
		})
		name := fmt.Sprintf("%v of %d KiB at %d bit/s and %v", method, blocks, 8*r.up.rate, r.up.roundTrip)
		onTheWire := float64(blocks<<10) / float64(r.up.rate) / r.up.roundTrip.Seconds()
		seconds, roundTrips := timeRows(name, took, r.up.roundTrip, handshakeTrips+1+onTheWire)
		return []Row{seconds, roundTrips, {
			Name:  name + ", after the first block",
			Value: sampled(float64(r.up.sent.Load() - beforeSecondBlock)), Unit: "requests", Baseline: exactly(float64(blocks - 1)),
			Against: "one for each block", Target: atMost(1.1),
		}}, err
	}
}
