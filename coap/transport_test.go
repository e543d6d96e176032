package coap

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"io"
	"net"
	"net/netip"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"

	"github.com/tarn/tarn/coap/internal/messaging"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/nettest"
	"github.com/tarn/tarn/internal/test/tier"
	"github.com/tarn/tarn/internal/wire/coapmsg"
)

// listen serves on a real socket and returns its URL.
func listen(tb testing.TB, srv *Server, network, address string) string {
	tb.Helper()
	tb.Cleanup(func() { srv.Close() })
	if network == "tcp" {
		l, err := net.Listen(network, address)
		if err != nil {
			tb.Skipf("no such address here: %v", err)
		}
		go srv.ServeTCP(l) //nolint:errcheck // It ends with the test.
		return "coap+tcp://" + l.Addr().String()
	}
	pc, err := net.ListenPacket(network, address)
	if err != nil {
		tb.Skipf("no such address here: %v", err)
	}
	go srv.Serve(pc) //nolint:errcheck // It ends with the test.
	return "coap://" + pc.LocalAddr().String()
}

func TestRealSockets(t *testing.T) {
	p := newPair("pq-sig")
	for _, network := range []string{"udp", "tcp"} {
		for _, address := range []string{"127.0.0.1:0", "[::1]:0"} {
			t.Run(network+" "+address, func(t *testing.T) {
				shelf := newShelf()
				url := listen(t, &Server{EDHOC: p.Gateway, Handler: shelf}, network, address)
				c := &Client{Servers: []string{url}, EDHOC: p.Sensor}
				defer c.Close()
				var wg sync.WaitGroup
				for n := range 4 {
					wg.Go(func() {
						if got, err := fetch(c.Post(t.Context(), "/", bytes.NewReader(noise(20_000+n)))); !bytes.Equal(got, noise(20_000+n)) {
							t.Errorf("got %d bytes, %v", len(got), err)
						}
					})
				}
				wg.Wait()

				shelf.set("/x", noise(10))
				watcher := watch(t, c)
				watcher.want(noise(10))
				shelf.set("/x", noise(3000))
				watcher.want(noise(3000))
				watcher.stop()
				wantError(t, watcher.end(), context.Canceled)
			})
		}
	}
}

func TestWildcardSocketAnswersFromTheAddressAsked(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only on Linux")
	}
	p := newPair("classic")
	for _, network := range []string{"udp4", "udp"} {
		url := listen(t, &Server{EDHOC: p.Gateway, Handler: newShelf()}, network, ":0")
		c := &Client{Servers: []string{"coap://127.0.0.2" + url[strings.LastIndex(url, ":"):]}, EDHOC: p.Sensor}
		defer c.Close()
		wantEcho(t, c, []byte("from the same address"))
	}
}

func TestOnlySocketSurvivesAnOutage(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		pc := w.net.Listen("10.0.0.2:0")
		c := w.dial(&Client{DialPacket: func(context.Context, string) (net.PacketConn, net.Addr, error) {
			return pc, net.UDPAddrFromAddrPort(serverAddr), nil
		}})
		_, err := c.Connect(w.Context())
		wantError(w.T, err, ErrUnreachable)
		time.Sleep(time.Hour)
		w.serve(&Server{})
		wantEcho(w.T, c, nil)
	})
}

func TestClosedPortIsReportedSoon(t *testing.T) {
	tier.OnlyLong(t, "waits on a real clock")
	if runtime.GOOS == "windows" {
		t.Skip("Go turns these reports off on Windows")
	}
	p := newPair("classic")
	for scheme, network := range map[string]string{"coap": "udp", "coap+tcp": "tcp"} {
		// The near end of a connection is a port of ours that takes no others.
		open := listen(t, &Server{EDHOC: p.Gateway, Handler: newShelf()}, network, "127.0.0.1:0")
		holder := must.Get(net.Dial(network, strings.TrimPrefix(open, scheme+"://")))
		defer holder.Close()
		closed := scheme + "://" + holder.LocalAddr().String()
		quick := Transmission{AckTimeout: 200 * time.Millisecond}

		c := &Client{Servers: []string{closed}, EDHOC: p.Sensor, Transmission: quick}
		defer c.Close()
		_, err := c.Get(t.Context(), "/")
		wantError(t, err, ErrUnreachable, closed)
		if !errors.Is(err, messaging.ErrUnreachable) && !messaging.IsRefused(err) {
			t.Errorf("%v does not blame the closed port", err)
		}

		c = &Client{Servers: []string{closed, open}, EDHOC: p.Sensor, Transmission: quick}
		defer c.Close()
		wantEcho(t, c, []byte("next"))
	}
}

func TestPacketConnThatIsNotIP(t *testing.T) {
	dir, p := t.TempDir(), newPair("pq-sig")
	socket := func(name string) net.PacketConn {
		pc, err := net.ListenPacket("unixgram", filepath.Join(dir, name))
		if err != nil {
			t.Skipf("no Unix datagram sockets here: %v", err)
		}
		return pc
	}
	srv, pc := &Server{EDHOC: p.Gateway, Handler: newShelf()}, socket("s")
	defer srv.Close()
	go srv.Serve(pc) //nolint:errcheck // It ends with the test.
	for _, name := range []string{"a", "b"} {
		own := socket(name)
		c := &Client{Servers: []string{"coap://radio"}, EDHOC: p.Sensor,
			DialPacket: func(context.Context, string) (net.PacketConn, net.Addr, error) { return own, pc.LocalAddr(), nil }}
		defer c.Close()
		wantEcho(t, c, noise(5000))
	}
}

// A pipeListener accepts connections in memory.
type pipeListener struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func (w *world) serveStreams(srv *Server) *pipeListener {
	l := &pipeListener{conns: make(chan net.Conn), closed: make(chan struct{})}
	go srv.ServeTCP(l) //nolint:errcheck // It ends with the test.
	return l
}

func (l *pipeListener) Addr() net.Addr { return nil }

func (l *pipeListener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) dial(context.Context, string) (net.Conn, error) {
	ours, theirs := net.Pipe()
	l.conns <- theirs
	return ours, nil
}

func (l *pipeListener) client() *Client {
	return &Client{Servers: []string{"coap+tcp://gateway"}, DialStream: l.dial}
}

func TestStreamSignaling(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		l := w.serveStreams(w.serve(&Server{}))
		const csm, ourCSM = "00e1", "40e122800020"
		for _, tc := range []struct {
			name, send, want string
			aborts           bool
		}{
			{name: "ping", send: csm + "01e242", want: "01e342"},
			{name: "empty message", send: csm + "0000"},
			{name: "empty message first", send: "0000" + csm + "01e242", want: "01e342"},
			{name: "plain request", send: csm + "210142b178", want: "8142"},
			{name: "no CSM", send: "01e242", aborts: true},
			{name: "critical option in the CSM", send: "10e110", aborts: true},
			{name: "frame of 4 GiB", send: csm + "f0ffffffff01", aborts: true},
			{name: "frame of 1 MiB", send: csm + "f00010000001", aborts: true},
			{name: "token of nine bytes", send: csm + "0901", aborts: true},
			{name: "marker with no payload", send: csm + "1001ff", aborts: true},
		} {
			conn := must.Get(l.dial(w.Context(), ""))
			go func() {
				for _, b := range must.Get(hex.DecodeString(tc.send)) {
					_, _ = conn.Write([]byte{b}) // The server may hang up first.
				}
			}()
			must.Do(conn.SetReadDeadline(time.Now().Add(5 * time.Second)))
			all, err := io.ReadAll(conn)
			got, ok := strings.CutPrefix(hex.EncodeToString(all), ourCSM)
			if aborted := err == nil && strings.Contains(got, "e5ff"); !ok || aborted != tc.aborts || !strings.Contains(got, tc.want) {
				w.Errorf("%s: got %x, %v", tc.name, all, err)
			}
			conn.Close()
		}
	})
}

// A narrowConn announces a Max-Message-Size of 400 in place of 32,768.
type narrowConn struct {
	net.Conn
	once sync.Once
}

func (c *narrowConn) Write(p []byte) (int, error) {
	c.once.Do(func() { p = bytes.Replace(p, []byte{0xe1, 0x22, 0x80, 0x00}, []byte{0xe1, 0x22, 0x01, 0x90}, 1) })
	return c.Conn.Write(p)
}

func TestMaxMessageSizeIsHonoured(t *testing.T) {
	for _, narrowServer := range []bool{false, true} {
		simulate(t, "pq-kem", func(w *world) {
			var firstRequest sync.Once
			trace := &Trace{Datagram: func(d Datagram) {
				exempt := false
				if d.Sent && len(d.Data) > 400 {
					// A client does not wait for the server's CSM (RFC 8323, Section 3.3).
					if firstRequest.Do(func() { exempt = narrowServer }); !exempt {
						w.Errorf("a frame of %d bytes went to the peer", len(d.Data))
					}
				}
			}}
			srv, c := &Server{Trace: trace}, &Client{Servers: []string{"coap+tcp://gateway"}}
			if narrowServer {
				srv.Trace, c.Trace = nil, trace
			}
			l := w.serveStreams(w.serve(srv))
			c.DialStream = func(context.Context, string) (net.Conn, error) {
				ours, theirs := net.Pipe()
				if narrowServer {
					theirs = &narrowConn{Conn: theirs}
				} else {
					ours = &narrowConn{Conn: ours}
				}
				l.conns <- theirs
				return ours, nil
			}
			wantEcho(w.T, w.dial(c), noise(3000))
			w.shelf.set("/x", noise(2000))
			watcher := watch(w.T, c)
			watcher.want(noise(2000))
			w.shelf.set("/x", noise(2001))
			watcher.want(noise(2001))
		})
	}
}

func TestClientAnswersARequestOnItsStream(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		ours, theirs := net.Pipe()
		defer ours.Close()
		c := w.dial(&Client{
			Servers:    []string{"coap+tcp://10.0.0.1"},
			DialStream: func(context.Context, string) (net.Conn, error) { return theirs, nil },
		})
		go c.Connect(w.Context()) //nolint:errcheck // It is never answered.
		must.Get(ours.Write([]byte{0x00, 0xe1, 0x01, 0x01, 0x42}))
		must.Do(ours.SetReadDeadline(time.Now().Add(time.Second)))
		if all, _ := io.ReadAll(ours); !bytes.Contains(all, []byte{0x01, 0xa1, 0x42}) {
			w.Errorf("no 5.01 in %x", all)
		}
	})
}

func TestDeafStrangerCannotPileUpResponses(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		l := w.serveStreams(w.serve(&Server{Handler: linker{w.shelf, func() []string {
			w.shelf.calls.Add(1)
			time.Sleep(time.Millisecond)
			return []string{"</" + strings.Repeat("x", 900) + ">"}
		}}}))
		conn := must.Get(l.dial(w.Context(), ""))
		defer conn.Close()
		must.Do(conn.SetWriteDeadline(time.Now().Add(time.Second)))
		_, _ = conn.Write([]byte("\x00\xe1" + strings.Repeat("\xd0\x04\x01\xbb.well-known\x04core", 100))) // It may be left waiting.
		time.Sleep(time.Second)
		if n := w.shelf.calls.Load(); n == 0 || n > 10 {
			w.Errorf("%d responses of a kilobyte wait to be read, want about 8", n)
		}
	})
}

func TestSessionOutlivesItsConnection(t *testing.T) {
	simulate(t, "pq-kem", func(w *world) {
		l := w.serveStreams(w.serve(&Server{Handler: HandlerFunc(w.sleepy)}))
		var conn net.Conn
		c := l.client()
		c.DialStream = func(ctx context.Context, address string) (_ net.Conn, err error) {
			conn, err = l.dial(ctx, address)
			return conn, err
		}
		wantEcho(w.T, w.dial(c), noise(5000))
		conn.Close()
		synctest.Wait()
		wantEcho(w.T, c, noise(5000))

		cut := func(conn net.Conn) { time.AfterFunc(time.Second, func() { conn.Close() }) }
		cut(conn)
		must.Get(fetch(c.Put(w.Context(), "/slow", nil)))
		cut(conn)
		_, err := c.Post(w.Context(), "/slow", nil)
		wantError(w.T, err, ErrOutcomeUnknown)
		w.wantSessions(1)
	})
}

func TestIdleAndDeafConnectionsHarmNobody(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		const memory = 1 << 20
		srv := w.serve(&Server{Limits: Limits{UnauthenticatedBytes: memory}})
		l, dials := w.serveStreams(srv), 0
		c := l.client()
		c.DialStream = func(ctx context.Context, address string) (net.Conn, error) {
			dials++
			return l.dial(ctx, address)
		}
		w.connect(c)

		// Each asks for the list of resources over and over, and reads nothing.
		ask := must.Get(hex.DecodeString("00e1" + strings.Repeat("d00401bb2e77656c6c2d6b6e6f776e04636f7265", 500)))
		for range 50 {
			conn := must.Get(l.dial(w.Context(), ""))
			defer conn.Close()
			go conn.Write(ask) //nolint:errcheck // It blocks, or is cut off.
			synctest.Wait()
		}
		if held := srv.Stats().UnauthenticatedBytes; held > memory || w.refused(LimitUnauthenticated) == 0 {
			w.Errorf("%d bytes are held; refusals: %v", held, w.refusals)
		}
		wantEcho(w.T, c, nil)
		wantEcho(w.T, w.dial(l.client()), nil)
		if dials != 1 {
			w.Errorf("the established peer had to connect %d times", dials)
		}
		time.Sleep(10 * time.Minute)
		if held := srv.Stats().UnauthenticatedBytes; held != 0 {
			w.Errorf("%d bytes are still held", held)
		}
	})
}

// runProxy starts a forward proxy that has no keys. To the server all its clients
// are one endpoint. With a block size it refuses longer requests, and has the
// server cut protected responses, so that both travel in outer blocks. It finds
// a path either only in Proxy-Uri, as libcoap does, or only in Uri-Path, as aiocoap does.
func (w *world) runProxy(blockSize int, takesURI bool) {
	front, back := w.net.Listen("10.0.0.7:5683"), w.net.Listen("10.0.0.7:0")
	w.Cleanup(func() { front.Close(); back.Close() })
	var clients sync.Map // by token, and by the ID of a message sent to them
	each := func(pc net.PacketConn, handle func(message.Message, net.Addr)) {
		for {
			buf := make([]byte, 2048)
			n, from, err := pc.ReadFrom(buf)
			if err != nil {
				return
			}
			handle(parse(buf[:n]), from)
		}
	}
	go each(front, func(m message.Message, client net.Addr) {
		origin := serverAddr
		if m.Code != codes.Empty {
			if uri, ok := coapmsg.Get(m.Options, message.ProxyURI); ok {
				if string(uri) != "coap://"+serverAddress+"/.well-known/edhoc" || coapmsg.Has(m.Options, message.URIPath) {
					w.Errorf("the proxy got %v", m.String())
				}
				if !takesURI {
					_, _ = front.WriteTo(encode(message.Message{Type: message.Acknowledgement, MessageID: m.MessageID, Token: m.Token, Code: codes.NotImplemented}), client)
					return
				}
				m.Options = coapmsg.Without(m.Options, message.ProxyURI)
				m = with(with(m, coapmsg.EDHOCResource.Options()...), Option{ID: message.ProxyScheme, Value: []byte("coap")},
					Option{ID: message.URIHost, Value: []byte(serverAddr.Addr().String())}, number(message.URIPort, uint32(serverAddr.Port())))
			} else if takesURI {
				m.Options = coapmsg.Without(m.Options, message.URIPath)
			}
			host, _ := coapmsg.Get(m.Options, message.URIHost)
			port, _ := coapmsg.Uint(m.Options, message.URIPort)
			if scheme, _ := coapmsg.Get(m.Options, message.ProxyScheme); string(scheme) != "coap" {
				w.Errorf("the proxy got %v", m.String())
			}
			origin = netip.MustParseAddrPort(string(host) + ":" + strconv.Itoa(int(port)))
			m.Options = coapmsg.Without(m.Options, message.ProxyScheme, message.URIHost, message.URIPort)
			clients.Store(string(m.Token), client)
			clients.Store(m.MessageID, client)
		}
		if blockSize > 0 && coapmsg.IsProtected(m) && len(m.Payload) > blockSize {
			refusal := message.Message{Type: message.Acknowledgement, MessageID: m.MessageID, Token: m.Token, Code: codes.RequestEntityTooLarge}
			_, _ = front.WriteTo(encode(with(refusal, block(message.Block1, 0, false, blockSize))), client)
			return
		}
		if blockSize > 0 && coapmsg.IsProtected(m) && !coapmsg.HasBlock(m) {
			m = with(m, block(message.Block2, 0, false, blockSize))
		}
		_, _ = back.WriteTo(encode(m), net.UDPAddrFromAddrPort(origin))
	})
	go each(back, func(m message.Message, _ net.Addr) {
		client, ok := clients.Load(string(m.Token))
		if !ok {
			client, _ = clients.Load(m.MessageID)
		}
		_, _ = front.WriteTo(encode(m), client.(net.Addr))
	})
}

func TestThroughAForwardProxy(t *testing.T) {
	for _, blockSize := range []int{0, 256} {
		t.Run(strconv.Itoa(blockSize), func(t *testing.T) {
			simulate(t, "pq-sig", func(w *world) {
				w.serve(&Server{})
				w.runProxy(blockSize, blockSize == 0)
				w.net.SetFilter(func(d nettest.Datagram) bool {
					if d.To == serverAddr && d.From.Addr().String() != "10.0.0.7" || bytes.Contains(d.Data, []byte("secret")) {
						w.Errorf("from %v to %v: %q", d.From, d.To, d.Data)
					}
					return true
				})
				var wg sync.WaitGroup
				for n := range 4 {
					wg.Go(func() {
						body := bytes.Repeat([]byte("secret"), 500+n)
						got, err := fetch(w.dial(&Client{Proxy: "coap://10.0.0.7"}).Post(w.Context(), "/secret", bytes.NewReader(body)))
						if !bytes.Equal(got, body) {
							w.Errorf("got %d bytes, %v", len(got), err)
						}
					})
				}
				wg.Wait()
				w.wantCalls(4)
				w.wantSessions(4)

				w.shelf.set("/x", noise(700))
				watcher := watch(w.T, w.dial(&Client{Proxy: "coap://10.0.0.7"}))
				watcher.want(noise(700))
				w.shelf.set("/x", noise(3000))
				began := time.Now()
				if watcher.want(noise(3000)); time.Since(began) > 2*time.Second {
					w.Errorf("the notification took %v", time.Since(began))
				}
			})
		})
	}
}

func TestObservationEndsWithItsConnection(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		srv := w.serve(&Server{})
		c := w.dial(w.serveStreams(srv).client())
		w.shelf.set("/x", []byte("0"))
		watch(w.T, c).want([]byte("0"))
		w.wantObservers(srv, 1)
		c.Close()
		time.Sleep(time.Second)
		w.wantObservers(srv, 0)
	})
}

func TestRequestAuthenticatesANewConnection(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		l := w.serveStreams(w.serve(&Server{}))
		var conns []net.Conn
		c := l.client()
		c.DialStream = func(ctx context.Context, address string) (net.Conn, error) {
			conn, err := l.dial(ctx, address)
			conns = append(conns, conn)
			return conn, err
		}
		w.connect(c)
		conns[0].Close()
		synctest.Wait()
		wantEcho(w.T, c, nil)
		time.Sleep(10 * time.Minute) // An unauthenticated connection does not last so long.
		wantEcho(w.T, c, nil)
		if len(conns) != 2 {
			w.Errorf("the client connected %d times", len(conns))
		}
	})
}

func TestLongFrameCountsAgainstAStranger(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		srv := w.serve(&Server{})
		conn := must.Get(w.serveStreams(srv).dial(w.Context(), ""))
		defer conn.Close()
		synctest.Wait()
		before := srv.Stats().UnauthenticatedBytes
		must.Get(conn.Write([]byte{0x00, 0xe1, 0xe0, 0x70, 0x00, 0x01})) // a CSM, and the start of 28 KiB
		synctest.Wait()
		if grown := srv.Stats().UnauthenticatedBytes - before; grown < 28<<10 {
			w.Errorf("it counts %d bytes", grown)
		}
	})
}

func TestManyLongMessagesShareAStream(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		c := w.connect(w.serveStreams(w.serve(&Server{})).client())
		var requests sync.WaitGroup
		for range 120 { // That is more each way than may pile up for a peer that does not read.
			requests.Go(func() {
				if got, err := fetch(c.Post(w.Context(), "/echo", bytes.NewReader(noise(15<<10)))); err != nil || len(got) != 15<<10 {
					w.Errorf("got %d bytes, %v", len(got), err)
				}
			})
		}
		requests.Wait()
	})
}

func TestSilentConnectionIsClosedUnlessItObserves(t *testing.T) {
	for _, observes := range []bool{false, true} {
		simulate(t, "classic", func(w *world) {
			ours, theirs := fixedPair("sensor", []byte{1}, nil, false)
			srv := w.serve(&Server{Fixed: []FixedContext{theirs}, Handler: HandlerFunc(func(*Request) *Response {
				resp := &Response{Code: Content, Changed: make(chan struct{})}
				resp.Options.SetUint(MaxAge, 1<<20)
				return resp
			}), SessionLifetime: 10 * time.Minute})
			l, dials := w.serveStreams(srv), 0
			c := w.dial(&Client{Servers: []string{"coap+tcp://gateway"}, Fixed: &ours, DialStream: func(ctx context.Context, address string) (net.Conn, error) {
				dials++
				return l.dial(ctx, address)
			}})
			if observes {
				watch(w.T, c).want(nil)
			}
			wantGet(w.T, c, "/x", nil)
			time.Sleep(time.Hour)
			if wantGet(w.T, c, "/x", nil); (dials == 1) != observes {
				w.Errorf("observing: %v; %d connections", observes, dials)
			}
		})
	}
}

func TestLongFramesDoNotKeepAStrangerConnected(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		conn := must.Get(w.serveStreams(w.serve(&Server{})).dial(w.Context(), ""))
		defer conn.Close()
		go func() { _, _ = io.Copy(io.Discard, conn) }()
		const csm, longPing = "00e1", "e02400e2ff" // 9,485 bytes follow the code.
		ping := append(must.Get(hex.DecodeString(longPing)), make([]byte, 9484)...)
		_, err := conn.Write(must.Get(hex.DecodeString(csm)))
		minutes := 0
		for ; err == nil && minutes < 20; minutes++ {
			time.Sleep(time.Minute)
			_, err = conn.Write(ping)
		}
		if minutes != 5 { // EXCHANGE_LIFETIME is 247 s.
			w.Errorf("after %d minutes: %v", minutes, err)
		}
	})
}
