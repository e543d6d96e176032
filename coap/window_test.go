package coap

import (
	"bytes"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"

	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/nettest"
	"github.com/tarn/tarn/internal/test/tier"
	"github.com/tarn/tarn/internal/wire/coapmsg"
)

func isPing(d nettest.Datagram) bool {
	m := parse(d.Data)
	return m.Code == codes.Empty && m.Type == message.Confirmable
}

var offer = number(coapmsg.Window, 0)

// ahead returns the options of a request that is sent ahead for a block.
func ahead(id OptionID, num int, more bool) []Option {
	return []Option{block(id, num, more, 1024), number(coapmsg.Window, 1024)}
}

func TestWindowsDeliverExactlyOverABadLink(t *testing.T) {
	pair := newPair("classic")
	for seed := range tier.Pick[uint64](10, 40) {
		link := nettest.Faults{Seed: seed, Delay: 20 * time.Millisecond, Loss: 0.05, Repeat: 0.2, Reorder: 0.2, MaxHold: time.Second}
		simulateWith(t, pair, link, func(w *world) {
			d := newDice(seed, 0)
			w.serve(&Server{Transmission: Transmission{BlockSize: oneOf(d, 256, 1024)}})
			c := w.dial(&Client{Transmission: Transmission{BlockSize: oneOf(d, 128, 512, 1024), Window: oneOf(d, 2, 7, 64)}})
			body := noise(1024*d.IntN(40) + oneOf(d, 0, 1, 1023))
			// Neither side knows the length, or can read the body again.
			got, err := fetch(c.Post(w.Context(), "/echo", iotest.HalfReader(bytes.NewReader(body))))
			if err != nil || !bytes.Equal(got, body) {
				w.Errorf("seed %d: got %d of %d bytes, %v", seed, len(got), len(body), err)
			}
			w.wantCalls(1)
		})
	}
}

func TestWindowNeedsBothSides(t *testing.T) {
	for name, tc := range map[string]struct {
		client, server Transmission
		limits         Limits
	}{
		"client":    {client: Transmission{Window: 1}},
		"server":    {server: Transmission{Window: 1}},
		"no memory": {limits: Limits{WindowBytes: 1}},
		"peer's":    {limits: Limits{WindowBytesPerPeer: 1}},
	} {
		simulate(t, "classic", func(w *world) {
			w.serve(&Server{Transmission: tc.server, Limits: tc.limits})
			c := w.connect(&Client{Transmission: tc.client})
			if took := timed(func() { wantEcho(w.T, c, noise(20<<10)) }); took != 39*20*time.Millisecond {
				w.Errorf("%s: it took %v, and not a round trip for each block", name, took)
			}
		})
	}
}

// windowed reports whether a transfer of 20 KiB each way gets windows.
func (w *world) windowed(c *Client) bool {
	return timed(func() { wantEcho(w.T, c, noise(20<<10)) }) < 20*20*time.Millisecond
}

func TestWindowMemoryComesBack(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		srv := w.serve(&Server{Limits: Limits{WindowBytes: 200 << 10}}) // two windows
		c, p := w.connect(&Client{}), w.raw(rawAddress).handshake()
		for range 3 {
			if !w.windowed(c) {
				w.Fatal("finished transfers keep their windows")
			}
		}
		w.shelf.set("/x", noise(20<<10))
		w.wantCode(p.call(request(PUT, "/y", noise(1024), block(message.Block1, 0, true, 1024), offer)), Continue)
		w.wantCode(p.call(request(GET, "/x", nil, block(message.Block2, 1, false, 1024), offer)), Content)
		if w.windowed(c) {
			w.Error("there are three windows")
		}
		time.Sleep(5 * time.Minute)
		if held := srv.running.transfers.Bytes(); held != 0 || !w.windowed(c) {
			w.Errorf("abandoned transfers keep %d bytes", held)
		}
	})
}

func TestBlocksAheadStayWithinTheWindow(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		w.serve(&Server{Limits: Limits{Body: 100 << 10}})
		p := w.raw(rawAddress).handshake()
		put := func(want Code, payload []byte, opts ...Option) {
			w.Helper()
			w.wantCode(p.call(request(PUT, "/x", payload, opts...)), want)
		}
		body := noise(101 << 10)
		part := func(num int) []byte { return body[num<<10:][:1024] }

		put(RequestEntityIncomplete, part(0), ahead(message.Block1, 0, true)...)   // It starts nothing.
		put(RequestEntityIncomplete, part(0), number(coapmsg.Window, 1))           // Nor does it run a handler.
		put(Continue, part(0), block(message.Block1, 0, true, 1024))               // no offer
		put(RequestEntityIncomplete, part(1), ahead(message.Block1, 1, true)...)   // and so no window
		put(Continue, part(0), block(message.Block1, 0, true, 1024), offer)        // a new upload
		put(RequestEntityIncomplete, part(65), ahead(message.Block1, 65, true)...) // beyond the window
		put(RequestEntityIncomplete, part(1), ahead(message.Block1, 1, false)...)  // It ends nothing.
		for num := 64; num > 1; num-- {
			put(Continue, part(num), ahead(message.Block1, num, true)...)
		}
		// Small blocks in between count as whole ones.
		put(Continue, noise(16), block(message.Block1, 65, true, 16), number(coapmsg.Window, 1024))
		put(RequestEntityIncomplete, noise(16), block(message.Block1, 66, true, 16), number(coapmsg.Window, 1024))
		put(RequestEntityIncomplete, part(65), block(message.Block1, 65, false, 1024)) // The last waits for the gap.
		put(Continue, part(1), block(message.Block1, 1, true, 1024))
		put(Continue, part(2), block(message.Block1, 2, true, 1024))                 // as if its answer had been lost
		put(RequestEntityIncomplete, part(100), ahead(message.Block1, 100, true)...) // over the limit on bodies
		put(Changed, part(65), block(message.Block1, 65, false, 1024))
		if got, _ := w.shelf.get("/x"); !bytes.Equal(got, body[:66<<10]) {
			w.Errorf("the handler got %d bytes, or the wrong ones", len(got))
		}
		w.wantCalls(2)
	})
}

func TestRequestsAheadStayWithinTheWindow(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		var body meter
		w.serve(&Server{Handler: HandlerFunc(func(*Request) *Response {
			w.shelf.calls.Add(1)
			return &Response{Code: Content, Body: io.LimitReader(&body, 100<<10)}
		})})
		p := w.raw(rawAddress).handshake()
		get := func(want Code, num int, base uint32) {
			w.Helper()
			w.wantCode(p.call(request(GET, "/x", nil, block(message.Block2, num, false, 1024), number(coapmsg.Window, base<<10))), want)
		}
		get(RequestEntityIncomplete, 1, 1) // It runs no handler.
		w.wantCode(p.call(request(GET, "/x", nil)), Content)
		get(RequestEntityIncomplete, 2, 1) // There has been no offer.
		get(Content, 1, 0)
		get(RequestEntityIncomplete, 66, 2)
		get(Content, 65, 2)
		get(Content, 2, 2) // The body cannot be read again, so this was kept.
		if read := body.read.Load(); read > 66<<10+1 {
			w.Errorf("the server has read %d bytes", read)
		}
		get(Content, 98, 40)
		get(Content, 41, 2) // It was overtaken.
		get(RequestEntityIncomplete, 39, 2)
		get(RequestEntityIncomplete, 99, 40) // The last block would end the transfer, and its answer may be lost.
		get(Content, 99, 0)
		w.wantCalls(1)
	})
}

func TestWindowGivesAnUnprovenAddressNoMore(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		w.serve(&Server{})
		w.shelf.set("/x", noise(100<<10))
		p := w.raw(rawAddress).handshake()
		w.wantCode(p.call(request(GET, "/x", nil, block(message.Block2, 1, false, 1024), offer)), Content)
		p.move("10.0.0.77:7777")
		for num := 2; num < 20; num++ {
			protected, _ := p.protect(request(GET, "/x", nil, ahead(message.Block2, num, false)...))
			sent := p.datagram(protected)
			p.write(sent)
			if got := p.read(time.Second); len(got) == 0 || len(got) > 3*len(sent) {
				w.Fatalf("%d bytes came for %d", len(got), len(sent))
			}
		}
	})
}

func TestWindowDisplacesNoReply(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		w.serve(&Server{})
		w.shelf.set("/x", noise(200<<10))
		p := w.raw(rawAddress).handshake()
		post, _ := p.protect(request(POST, "/echo", []byte("once")))
		sent := p.datagram(post)
		p.write(sent)
		first := p.read(time.Second)
		w.wantCode(p.call(request(GET, "/x", nil, block(message.Block2, 1, false, 1024), offer)), Content)
		for range 100 {
			w.wantCode(p.call(request(GET, "/x", nil, ahead(message.Block2, 2, false)...)), Content)
		}
		if p.write(sent); !bytes.Equal(p.read(time.Second), first) {
			w.Error("the retransmission got another answer")
		}
	})
}

func TestWindowBelievesNoForgery(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		w.serve(&Server{})
		c := w.connect(&Client{})
		w.forge(true, message.Message{Code: codes.Unauthorized}, message.Message{Code: codes.Continue}, message.Message{})
		if !w.windowed(c) {
			w.Error("forged answers have closed the window")
		}
		w.wantSessions(1)
	})
}

func TestSlowHandlerClosesTheWindow(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		var up meter
		w.serve(&Server{Handler: HandlerFunc(func(r *Request) *Response {
			for got := int64(0); got < 100<<10; got += must.Get(io.CopyN(io.Discard, r.Body, 1024)) {
				time.Sleep(time.Second)
				if ahead := up.read.Load() - got; ahead > 68<<10 {
					w.Errorf("the client is %d bytes ahead", ahead)
				}
			}
			return &Response{Code: Forbidden}
		})})
		resp, err := w.connect(&Client{}).Post(w.Context(), "/x", &up)
		if err != nil || resp.Code != Forbidden {
			w.Fatalf("got %v, %v", resp, err)
		}
		if sent := len(w.wire.Datagrams()); sent > 700 {
			w.Errorf("it took %d datagrams", sent)
		}
	})
}

func TestBodyThatFailsAheadFailsInItsPlace(t *testing.T) {
	errDisk := errors.New("disk error")
	// The reader would go on after its error, and so leave a hole.
	faulty := func() io.Reader {
		return io.MultiReader(bytes.NewReader(noise(30<<10)), &onceFailing{errDisk}, bytes.NewReader(noise(30<<10)))
	}
	simulate(t, "classic", func(w *world) {
		w.serve(&Server{Handler: HandlerFunc(func(r *Request) *Response {
			if _, err := io.Copy(io.Discard, r.Body); err != nil {
				return &Response{Code: BadRequest}
			}
			return &Response{Code: Content, Body: faulty()}
		})})
		c := w.connect(&Client{})
		_, err := c.Put(w.Context(), "/x", faulty())
		wantError(w.T, err, errDisk)
		_, err = fetch(c.Get(w.Context(), "/x"))
		wantError(w.T, err, nil, "5.00")
	})
}

type onceFailing struct{ err error }

func (r *onceFailing) Read([]byte) (int, error) {
	err := r.err
	r.err = io.EOF
	return 0, err
}

func TestSlowReaderGetsEachBlockOnce(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		w.serve(&Server{})
		w.shelf.set("/x", noise(100<<10))
		c := w.connect(&Client{})
		wire, resp := w.net.Record(), must.Get(c.Get(w.Context(), "/x"))
		for range 100 {
			must.Get(io.CopyN(io.Discard, resp.Body, 1024))
			time.Sleep(3 * time.Second)
		}
		// Three are asked for twice, to keep the response held while the last 64 are read.
		if sent := len(wire.Datagrams()); sent != 2*103 {
			w.Errorf("it took %d datagrams", sent)
		}
	})
}

func TestAbandonedDownloadsLeaveTheWindowToOthers(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		w.serve(&Server{Limits: Limits{WindowBytesPerPeer: 64 << 20}})
		w.shelf.set("/x", noise(100<<10))
		c := w.connect(&Client{})
		for range 64 {
			must.Get(io.CopyN(io.Discard, must.Get(c.Get(w.Context(), "/x")).Body, 4<<10))
		}
		time.Sleep(5 * time.Second)
		if !w.windowed(c) {
			w.Error("they keep their shares")
		}
	})
}

func TestWindowOutlivesARestart(t *testing.T) {
	body := noise(300 << 10)
	for _, method := range []Code{PUT, GET} {
		simulate(t, "classic", func(w *world) {
			srv := w.serve(&Server{})
			w.shelf.set("/old", body)
			req := must.Get(NewRequest(w.Context(), GET, "/old", nil))
			if method == PUT {
				req = must.Get(NewRequest(w.Context(), PUT, "/new", bytes.NewReader(body)))
			}
			var restart sync.Once
			req.Progress = func(done, _ int64) {
				if done > 100<<10 {
					restart.Do(func() {
						w.crash(srv)
						w.serve(&Server{})
					})
				}
			}
			c := w.connect(&Client{})
			var got []byte
			took := timed(func() { got = must.Get(fetch(c.Do(req))) })
			if method == PUT {
				got, _ = w.shelf.get("/new")
			}
			if !bytes.Equal(got, body) || took > 4*time.Second {
				w.Errorf("%v: %d bytes after %v", method, len(got), took)
			}
		})
	}
}

func TestBlockOutlivesItsRetransmissionsWhileTheLinkLives(t *testing.T) {
	for name, tc := range map[string]struct {
		lost        int // of the long datagrams
		pongs       bool
		wantErr     error
		least, most time.Duration
	}{
		"lossy":           {7, true, nil, 0, 2 * time.Minute},
		"down":            {1000, false, ErrUnreachable, 62 * time.Second, 93 * time.Second},
		"only pings pass": {1000, true, ErrUnreachable, 2 * time.Minute, 5 * time.Minute},
	} {
		simulate(t, "classic", func(w *world) {
			w.serve(&Server{})
			c, lost := w.connect(&Client{}), 0
			var lastTry time.Time
			w.net.SetFilter(func(d nettest.Datagram) bool {
				if len(d.Data) < 1000 || !toServer(d) {
					return tc.pongs
				}
				lost, lastTry = lost+1, d.Time
				return lost > tc.lost
			})
			began := time.Now()
			_, err := c.Post(w.Context(), "/x", bytes.NewReader(noise(1500)))
			if took := time.Since(began); !errors.Is(err, tc.wantErr) || took < tc.least || took > tc.most {
				w.Errorf("%s: %v after %v", name, err, took)
			}
			if lifetime := 247 * time.Second; lastTry.Sub(began) > lifetime-100*time.Second {
				w.Errorf("%s: the server may have forgotten the block by %v", name, lastTry.Sub(began))
			}
		})
	}
}

func TestDownloadFromAnOffset(t *testing.T) {
	body := noise(40 << 10)
	for _, stream := range []bool{false, true} {
		simulate(t, "classic", func(w *world) {
			srv := w.serve(&Server{Transmission: Transmission{BlockSize: map[bool]int{false: 256, true: 1024}[stream]}})
			w.shelf.set("/x", body)
			w.shelf.set("/short", []byte("short"))
			c := w.dial(&Client{})
			if stream {
				c = w.dialStreams(srv, &Client{}, time.Millisecond)
			}
			from := func(target string, offset int) (*Response, error) {
				req := must.Get(NewRequest(w.Context(), GET, target, nil))
				req.Offset = int64(offset)
				return c.Do(req)
			}
			for _, offset := range []int{1, 1023, 1024, 1025, 30_000, len(body) - 1, len(body)} {
				resp := must.Get(from("/x", offset))
				if got, err := fetch(resp, nil); err != nil || !bytes.Equal(got, body[offset:]) || resp.Size != int64(len(body)) {
					w.Errorf("from %d: %d bytes of %d, %v", offset, len(got), resp.Size, err)
				}
			}
			for target, offset := range map[string]int{"/x": len(body) + 1, "/short": 6} {
				_, err := fetch(from(target, offset))
				wantError(w.T, err, ErrChanged)
			}
			if resp := must.Get(from("/none", 5000)); resp.Code != NotFound {
				w.Errorf("got %v", resp.Code)
			}
		})
	}
}

func TestBERTIsForStreamsOnly(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		w.serve(&Server{})
		p := w.raw(rawAddress).handshake()
		w.wantCode(p.call(request(PUT, "/x", noise(1024), number(message.Block1, 0x0f))), BadRequest)
		w.wantCode(p.call(request(GET, "/x", nil, number(message.Block2, 0x07))), BadRequest)
	})
}

func TestBERTBlocksKeepToTheLimitOfTheAEAD(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		var longest [2]atomic.Int32
		c := w.dialStreams(w.serve(&Server{}), &Client{Trace: &Trace{Datagram: func(d Datagram) {
			n := &longest[map[bool]int{true: 1}[d.Sent]]
			n.Store(max(n.Load(), int32(len(d.Data))))
		}}}, time.Millisecond)
		wantEcho(w.T, c, noise(200_000))
		for i := range longest {
			if n := longest[i].Load(); n < 15<<10 || n > 16<<10 {
				w.Errorf("the longest frame has %d bytes", n)
			}
		}
	})
}
