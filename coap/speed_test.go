package coap

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/plgd-dev/go-coap/v3/message"
	tcpcoder "github.com/plgd-dev/go-coap/v3/tcp/coder"

	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/nettest"
	"github.com/tarn/tarn/internal/test/tier"
	"github.com/tarn/tarn/internal/wire/coapmsg"
)

// These tests run on a fake clock, so their times are those of the link alone.

// farAway is a link with a round trip of 200 ms.
func farAway(loss float64, seed uint64) nettest.Faults {
	return nettest.Faults{Delay: 100 * time.Millisecond, Loss: loss, Seed: seed}
}

func timed(f func()) time.Duration {
	began := time.Now()
	f()
	return time.Since(began)
}

func wantPut(t *testing.T, c *Client, target string, body []byte) {
	t.Helper()
	if _, err := fetch(c.Put(t.Context(), target, bytes.NewReader(body))); err != nil {
		t.Fatal(err)
	}
}

// dialStreams returns a client that reaches srv over a stream with the given delay.
func (w *world) dialStreams(srv *Server, c *Client, delay time.Duration) *Client {
	l := nettest.NewStreams(delay)
	go func() { _ = srv.ServeTCP(l) }()
	c.Servers, c.DialStream = []string{"coap+tcp://gateway"}, l.Dial
	return w.dial(c)
}

func TestMegabyteOnALongLink(t *testing.T) {
	body := noise(1_000_000)
	for _, tc := range []struct {
		name   string
		stream bool
		loss   float64
		within time.Duration
	}{
		{"TCP", true, 0, 5 * time.Second},
		{"UDP", false, 0, 10 * time.Second},
		{"UDP with 5% loss", false, 0.05, 90 * time.Second},
	} {
		simulateWith(t, newPair("pq-kem"), farAway(tc.loss, 1), func(w *world) {
			srv := w.serve(&Server{})
			fresh := func() *Client { // Each transfer pays for its handshake.
				if tc.stream {
					return w.dialStreams(srv, &Client{}, 100*time.Millisecond)
				}
				return w.dial(&Client{})
			}
			up := timed(func() { wantPut(w.T, fresh(), "/x", body) })
			down := timed(func() { wantGet(w.T, fresh(), "/x", body) })
			w.Logf("%s: up %v, down %v", tc.name, up, down)
			if max(up, down) > tc.within {
				w.Errorf("%s: that is more than %v", tc.name, tc.within)
			}
			w.wantCalls(2)
		})
	}
}

func TestTransfersFinishAtTwentyPercentLoss(t *testing.T) {
	tier.OnlyLong(t, "makes 200 transfers")
	body, pair := noise(100_000), newPair("classic")
	for _, method := range []Code{POST, GET} {
		var done int
		var total time.Duration
		for seed := range uint64(100) {
			simulateWith(t, pair, farAway(0.2, seed), func(w *world) {
				w.serve(&Server{Handler: HandlerFunc(func(r *Request) *Response {
					if r.Method == GET {
						return Bytes(Content, body)
					}
					got, _ := io.ReadAll(r.Body)
					return Bytes(Changed, []byte(fmt.Sprint(bytes.Equal(got, body))))
				})})
				req, want := must.Get(NewRequest(w.Context(), POST, "/x", bytes.NewReader(body))), []byte("true")
				if method == GET {
					req, want = must.Get(NewRequest(w.Context(), GET, "/x", nil)), body
				}
				total += timed(func() {
					if got, err := fetch(w.dial(&Client{}).Do(req)); err != nil {
						w.Logf("seed %d: %v", seed, err)
					} else if done++; !bytes.Equal(got, want) {
						w.Errorf("seed %d: the body is wrong", seed)
					}
				})
			})
		}
		t.Logf("%v: %d of 100 finished, in %v on average", method, done, total/100)
		if done < 99 {
			t.Fail()
		}
	}
}

func TestTwoTransfersShareABottleneck(t *testing.T) {
	for _, methods := range [][2]Code{{PUT, PUT}, {GET, GET}} {
		link := nettest.Faults{Delay: 50 * time.Millisecond, Rate: 125_000, Queue: 8}
		simulateWith(t, newPair("classic"), link, func(w *world) {
			w.serve(&Server{Handler: HandlerFunc(func(r *Request) *Response {
				_, _ = io.Copy(io.Discard, r.Body)
				return &Response{Code: Content, Body: new(meter)}
			})})
			ctx, cancel := context.WithTimeout(w.Context(), 40*time.Second)
			defer cancel()
			var moved [2]atomic.Int64
			var transfers sync.WaitGroup
			for i, method := range methods {
				req := must.Get(NewRequest(ctx, method, "/x", nil))
				req.Progress = func(done, _ int64) { moved[i].Store(done) }
				if method == PUT {
					req.Body = new(meter)
				}
				c := w.dial(&Client{})
				transfers.Go(func() { _, _ = fetch(c.Do(req)) }) // It has no end.
				time.Sleep(5 * time.Second)                      // The second finds the link full.
			}
			before := [2]int64{moved[0].Load(), moved[1].Load()}
			transfers.Wait()
			first, second := moved[0].Load()-before[0], moved[1].Load()-before[1]
			w.Logf("%v: %d and %d bytes in 30 s", methods, first, second)
			if max(first, second) > 2*min(first, second) || first+second < 30*125_000*7/10 {
				w.Error("the shares are unfair, or leave the link idle")
			}
		})
	}
}

func TestSlowLinkSeesFewNeedlessRetransmissions(t *testing.T) {
	body := noise(200_000)
	// Nothing is lost, so every message beyond the least is needless.
	link := nettest.Faults{Delay: time.Second, Rate: 9600 / 8, Queue: 1000}
	simulateWith(t, newPair("classic"), link, func(w *world) {
		w.serve(&Server{})
		c, blocks := w.connect(&Client{}), len(body)/1024+1
		for _, transfer := range []func(*testing.T, *Client, string, []byte){wantPut, wantGet} {
			wire := w.net.Record()
			took := timed(func() { transfer(w.T, c, "/x", body) })
			requests := len(slices.DeleteFunc(wire.Datagrams(), func(d nettest.Datagram) bool { return !toServer(d) }))
			w.Logf("%d requests for %d blocks, in %v", requests, blocks, took)
			if requests > blocks*11/10 || took > 220*time.Second {
				w.Error("that is over 10% more, or leaves the link idle")
			}
		}
	})
}

func TestHandshakeOnAStreamNeedsNoBlocks(t *testing.T) {
	for profile, roundTrips := range map[string]float64{"classic": 3, "pq-sig": 3, "pq-kem": 5, "cnsa": 4} {
		simulate(t, profile, func(w *world) {
			var blocks atomic.Int32
			c := w.dialStreams(w.serve(&Server{}), &Client{Trace: &Trace{Datagram: func(d Datagram) {
				m := message.Message{Options: make(message.Options, 0, 16)}
				if must.Get(tcpcoder.DefaultCoder.Decode(d.Data, &m)); coapmsg.HasBlock(m) {
					blocks.Add(1)
				}
			}}}, 500*time.Millisecond)
			// One round trip is TCP's, and the last has the request.
			took := timed(func() { wantEcho(w.T, c, []byte("x")) })
			if blocks.Load() > 0 || took.Seconds() != roundTrips {
				w.Errorf("%s: %d messages in blocks, and %v round trips", profile, blocks.Load(), took.Seconds())
			}
		})
	}
}
