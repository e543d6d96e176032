package coap

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/plgd-dev/go-coap/v3/message"

	"github.com/tarn/tarn/coap/internal/observe"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/nettest"
	"github.com/tarn/tarn/internal/wire/coapmsg"
	"github.com/tarn/tarn/oscore"
)

// A watcher observes /x, and passes on each state or error.
type watcher struct {
	t      *testing.T
	states chan state
	stop   context.CancelFunc
}

type state struct {
	body []byte
	err  error
}

func watch(t *testing.T, c *Client) *watcher {
	t.Helper()
	ctx, stop := context.WithCancel(t.Context())
	w := &watcher{t, make(chan state, 1000), stop}
	go func() {
		defer close(w.states)
		for resp, err := range c.Observe(must.Get(NewRequest(ctx, GET, "/x", nil))) {
			body, err := fetch(resp, err)
			w.states <- state{body, err}
		}
	}()
	return w
}

func (w *watcher) want(body []byte) {
	w.t.Helper()
	select {
	case got := <-w.states:
		if got.err != nil || !bytes.Equal(got.body, body) {
			w.t.Fatalf("observed %.20q, %v; want %.20q", got.body, got.err, body)
		}
	case <-time.After(10 * time.Minute):
		w.t.Fatalf("never observed %.20q", body)
	}
}

// end returns the last thing observed.
func (w *watcher) end() error {
	w.t.Helper()
	last := <-w.states
	if extra, ok := <-w.states; ok {
		w.t.Fatalf("after %v the observation went on with %v", last, extra)
	}
	return last.err
}

func (w *world) wantObservers(srv *Server, want int) {
	w.Helper()
	time.Sleep(time.Second)
	if got := srv.Stats().Observers; got != want {
		w.Errorf("the server has %d observers, want %d", got, want)
	}
}

func TestObserveFollowsAResourceUntilItGoes(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		srv := w.serve(&Server{})
		w.shelf.set("/x", []byte("first"))
		watcher := watch(w.T, w.dial(&Client{}))
		watcher.want([]byte("first"))
		for _, body := range [][]byte{[]byte("second"), noise(5000), {}, noise(6000)} {
			w.shelf.set("/x", body)
			began := time.Now()
			if watcher.want(body); time.Since(began) > time.Second {
				w.Errorf("the notification took %v", time.Since(began))
			}
		}

		time.Sleep(time.Hour) // It registers again many times, and repeats nothing.
		w.wantObservers(srv, 1)
		w.shelf.set("/x", nil)
		wantError(w.T, watcher.end(), nil, "4.04")
		w.wantObservers(srv, 0)
		w.wantFreshNonces()
	})
}

func TestRenewedSessionLeavesNoSecondObserver(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		srv := w.serve(&Server{})
		w.shelf.set("/x", []byte("0"))
		watcher := watch(w.T, w.dial(&Client{SessionLifetime: time.Hour}))
		watcher.want([]byte("0"))
		time.Sleep(12 * time.Hour)
		w.wantSessions(14)
		w.wantObservers(srv, 1)
		w.shelf.set("/x", []byte("1"))
		watcher.want([]byte("1"))
	})
}

// Devices may share a credential, and other stacks count their tokens from the same start.
func TestOneTokenAtTwoAddressesIsTwoObservations(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		srv := w.serve(&Server{})
		w.shelf.set("/x", []byte("0"))
		w.raw(rawAddress).handshake().observe("a")
		first := w.raw(rawAddress).handshake()
		first.observe("a")
		w.wantObservers(srv, 2)

		// Nor does another credential at one address replace it, as behind a proxy.
		other := w.secondSensor()
		other.pc = first.pc
		get := request(GET, "/x", nil, number(message.Observe, observe.Register))
		get.Token = []byte("a")
		w.wantCode(other.call(with(get, w.echoing(other.call(get)))), Content)
		w.wantObservers(srv, 3)
	})
}

func TestObservingWhatIsNotObservable(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		srv := w.serve(&Server{Handler: HandlerFunc(func(*Request) *Response { return Bytes(Content, []byte("still")) })})
		if err := watch(w.T, w.dial(&Client{})).end(); err != nil {
			w.Error(err)
		}
		w.wantObservers(srv, 0)
	})
}

func TestLeavingCancelsAnObservation(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		contexts := make(chan context.Context, 10)
		srv := w.serve(&Server{Handler: HandlerFunc(func(r *Request) *Response {
			contexts <- r.Context()
			return w.shelf.ServeCoAP(r)
		})})
		w.shelf.set("/x", []byte("x"))
		c := w.dial(&Client{})
		var ctx context.Context
		for resp, err := range c.Observe(must.Get(NewRequest(w.Context(), GET, "/x", nil))) {
			must.Get(fetch(resp, err))
			if ctx = <-contexts; ctx.Err() != nil {
				w.Error("the handler's context ended while it was watching")
			}
			w.wantObservers(srv, 1)
			break
		}
		if w.wantObservers(srv, 0); ctx.Err() == nil {
			w.Error("the handler's context outlived the observation")
		}

		watcher := watch(w.T, c)
		watcher.want([]byte("x"))
		watcher.stop()
		wantError(w.T, watcher.end(), context.Canceled)
		w.wantObservers(srv, 0)
	})
}

// observe registers, and returns the exchange that verifies notifications.
func (p *rawPeer) observe(token string) *oscore.ClientExchange {
	p.w.Helper()
	protected, x := p.protect(request(GET, "/x", nil, number(message.Observe, 0)))
	protected.Token = []byte(token)
	if resp := must.Get(x.UnprotectResponse(p.ask(protected))); !coapmsg.Has(resp.Options, message.Observe) {
		p.w.Fatalf("the registration got %s without Observe", coapmsg.Describe(resp))
	}
	return x
}

func TestObserverThatRejectsOrIgnoresIsDropped(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		srv := w.serve(&Server{})
		w.shelf.set("/x", []byte("0"))
		p := w.raw(rawAddress).handshake()
		p.observe("a")
		w.shelf.set("/x", []byte("1"))
		p.write(encode(message.Message{Type: message.Reset, MessageID: p.next().MessageID}))
		w.wantObservers(srv, 0)

		p.observe("b")
		w.shelf.set("/x", []byte("2"))
		time.Sleep(100 * time.Second)
		w.wantObservers(srv, 0)
	})
}

func TestNewRegistrationBindsToTheNewRequest(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		srv := w.serve(&Server{})
		w.shelf.set("/x", []byte("0"))
		p := w.raw(rawAddress).handshake()
		old, current := p.observe("a"), p.observe("a")
		w.wantObservers(srv, 1)
		w.shelf.set("/x", []byte("1"))
		notification := p.next()
		p.acknowledge(notification)
		if _, err := old.UnprotectResponse(notification); err == nil {
			w.Error("the notification answers the old registration")
		}
		must.Get(current.UnprotectResponse(notification))
		if must.Get(oscore.ParseHeader(notification)).PartialIV == nil {
			w.Error("the notification has no Partial IV")
		}
		p.wantSilence()
	})
}

func TestNotificationsStayInOrderOnABadLink(t *testing.T) {
	faults := nettest.Faults{Seed: 3, Loss: 0.2, Repeat: 0.3, Reorder: 0.4, Delay: 10 * time.Millisecond}
	simulateWith(t, newPair("classic"), faults, func(w *world) {
		patient := Transmission{MaxRetransmit: 12, MaxBackoff: 4 * time.Second}
		w.serve(&Server{Transmission: patient})
		w.shelf.set("/x", []byte("0"))
		watcher := watch(w.T, w.dial(&Client{Transmission: patient}))
		watcher.want([]byte("0"))
		const last = 200
		for n := range last {
			w.shelf.set("/x", []byte(strconv.Itoa(n+1)))
			time.Sleep(500 * time.Millisecond)
		}
		for previous := 0; previous < last; {
			got := <-watcher.states
			n, _ := strconv.Atoi(string(got.body))
			if got.err != nil || n <= previous {
				w.Fatalf("observed %q, %v after %d", got.body, got.err, previous)
			}
			previous = n
		}
	})
}

func TestReplayedNotificationIsDropped(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		w.serve(&Server{})
		w.shelf.set("/x", []byte("0"))
		watcher := watch(w.T, w.dial(&Client{}))
		watcher.want([]byte("0"))
		for _, body := range []string{"1", "2"} {
			w.shelf.set("/x", []byte(body))
			watcher.want([]byte(body))
		}
		for _, d := range w.wire.Datagrams() {
			if d.From == serverAddr {
				w.net.Inject(d)
				synctest.Wait()
			}
		}
		w.shelf.set("/x", []byte("3"))
		watcher.want([]byte("3"))
	})
}

func TestLargeResourceThatKeepsChangingIsStillDelivered(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		w.serve(&Server{})
		version := func(n int) []byte { return bytes.Repeat([]byte{byte(n)}, 20_000) }
		w.shelf.set("/x", version(0))
		watcher := watch(w.T, w.dial(&Client{}))
		for n := range 50 {
			time.Sleep(100 * time.Millisecond) // A download takes four times that.
			w.shelf.set("/x", version(n+1))
		}
		for whole := 0; ; whole++ {
			got := <-watcher.states
			if got.err != nil || !bytes.Equal(got.body, version(int(got.body[0]))) {
				w.Fatalf("observed %d bytes, %v", len(got.body), got.err)
			}
			if got.body[0] == 50 {
				if whole < 5 {
					w.Errorf("only %d states got through", whole)
				}
				return
			}
		}
	})
}

func TestObservationOutlastsTheServer(t *testing.T) {
	forEachStore(t, func(w *world, store SessionStore) {
		srv := w.serve(&Server{Store: store})
		w.shelf.set("/x", []byte("0"))
		watcher := watch(w.T, w.dial(&Client{}))
		watcher.want([]byte("0"))
		resume := func(body string, within time.Duration) {
			w.Helper()
			w.shelf.set("/x", []byte(body))
			srv = w.serve(&Server{Store: store})
			began := time.Now()
			if watcher.want([]byte(body)); time.Since(began) > within {
				w.Errorf("%s: observed after %v", body, time.Since(began))
			}
		}

		must.Do(srv.Shutdown(w.Context()))
		synctest.Wait()
		resume("after a shutdown", 5*time.Second)
		w.crash(srv)
		resume("after a crash", 80*time.Second)
		w.crash(srv)
		time.Sleep(time.Hour)
		resume("after an outage", 3*time.Minute)
	})
}

func TestObservationWaitsOutARefusalOnlyAfterTheServerHasAnswered(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		w.serve(&Server{})
		w.shelf.set("/x", []byte("0"))
		var told error
		watcher := watch(w.T, w.dial(&Client{Patience: Patience{Waiting: func(cause error) { told = cause }}}))
		watcher.want([]byte("0"))
		trust := new(cred.Set)
		trust.Replace(w.GatewayTrust)
		w.GatewayTrust.Replace(new(cred.Set))
		w.shelf.set("/x", []byte("not to be seen"))
		wantError(w.T, watch(w.T, w.dial(&Client{})).end(), ErrRefused)
		time.Sleep(10 * time.Minute)
		w.shelf.set("/x", []byte("1"))
		w.GatewayTrust.Replace(trust)
		watcher.want([]byte("1"))
		wantError(w.T, told, ErrRefused)
	})
}

func TestRefusalInTheMiddleOfAStateCountsAsAnOutage(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		w.serve(&Server{})
		w.shelf.set("/x", noise(3000))
		for resp, err := range w.dial(&Client{}).Observe(must.Get(NewRequest(w.Context(), GET, "/x", nil))) {
			w.GatewayTrust.Replace(new(cred.Set))
			_, err = fetch(resp, err)
			wantError(w.T, err, ErrUnreachable)
			break
		}
	})
}

func TestObservationEndsWithTrust(t *testing.T) {
	for _, side := range []string{"server", "client"} {
		simulate(t, "classic", func(w *world) {
			w.serve(&Server{})
			w.shelf.set("/x", []byte("0"))
			watcher := watch(w.T, w.dial(&Client{Patience: Patience{Limit: time.Minute}}))
			watcher.want([]byte("0"))
			if side == "server" {
				w.GatewayTrust.Replace(new(cred.Set))
			} else {
				w.SensorTrust.Replace(newPair("classic").SensorTrust)
			}
			w.shelf.set("/x", []byte("not to be seen"))
			wantError(w.T, watcher.end(), ErrRefused)
		})
	}
}

func TestUnknownCriticalOptionInAResponseIsRejected(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		w.serve(&Server{Handler: HandlerFunc(func(r *Request) *Response {
			resp := w.shelf.ServeCoAP(r)
			if item, _ := w.shelf.get("/x"); string(item) == "marked" {
				resp.Options = append(resp.Options, Option{ID: 65001})
			}
			return resp
		})})
		w.shelf.set("/x", []byte("first"))
		c := w.dial(&Client{})
		watcher := watch(w.T, c)
		watcher.want([]byte("first"))
		w.shelf.set("/x", []byte("marked"))
		time.Sleep(time.Second)
		_, err := c.Get(w.Context(), "/x")
		wantError(w.T, err, nil, "critical option 65001")
		w.shelf.set("/x", []byte("last"))
		watcher.want([]byte("last"))
	})
}

func TestObserveWithFetch(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		w.serve(&Server{Handler: HandlerFunc(func(r *Request) *Response {
			item, changed := w.shelf.get("/x")
			resp := Bytes(Content, fmt.Appendf(nil, "%s%s", must.Get(io.ReadAll(r.Body)), item))
			resp.Changed = changed
			return resp
		})})
		var got []string
		for resp, err := range w.dial(&Client{}).Observe(must.Get(NewRequest(w.Context(), FETCH, "/x", strings.NewReader("query")))) {
			if got = append(got, string(must.Get(fetch(resp, err)))); len(got) == 2 {
				break
			}
			w.shelf.set("/x", []byte(" changed"))
		}
		if fmt.Sprint(got) != "[query query changed]" {
			w.Errorf("observed %q", got)
		}
		for _, err := range w.dial(&Client{}).Observe(must.Get(NewRequest(w.Context(), POST, "/x", nil))) {
			if err == nil || errors.Is(err, ErrOutcomeUnknown) {
				w.Errorf("observing with POST: %v", err)
			}
		}
	})
}

func TestOneNotificationAtATimeGoesToAnAddress(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		srv := w.serve(&Server{})
		w.shelf.set("/x", []byte("0"))
		p := w.raw(rawAddress).handshake()
		waiting := map[string]bool{"a": true, "b": true, "c": true}
		for token := range waiting {
			p.observe(token)
		}
		w.shelf.set("/x", []byte("1"))
		take := func() message.Message {
			m := p.next()
			if !waiting[string(m.Token)] || p.read(time.Second) != nil {
				w.Fatalf("the notification for %q was not alone, or not the first", m.Token)
			}
			delete(waiting, string(m.Token))
			return m
		}
		p.acknowledge(take())

		// One that times out at an old address does not hold the next back as long again.
		waiting[string(take().Token)] = true
		p.move("10.0.0.4:1")
		get := request(GET, "/x", nil)
		w.wantCode(p.call(with(get, w.echoing(p.call(get)))), Content)
		for deadline := time.Now().Add(93 * time.Second); len(waiting) > 0; {
			data := p.read(time.Until(deadline))
			if data == nil {
				w.Fatalf("nothing came for %v", waiting)
			}
			delete(waiting, string(parse(data).Token))
			p.acknowledge(parse(data))
		}
		w.wantObservers(srv, 3)
	})
}

// formatted serves /x, with its first byte as the Content-Format unless it is empty.
func (w *world) formatted(r *Request) *Response {
	resp := w.shelf.ServeCoAP(r)
	if item, _ := w.shelf.get("/x"); len(item) > 0 {
		resp.Options.SetUint(ContentFormat, uint32(item[0]))
	}
	return resp
}

// A countedBody counts how often bodies are closed.
type countedBody struct {
	io.Reader
	closed *atomic.Int32
}

func (b countedBody) Close() error {
	b.closed.Add(1)
	return nil
}

func TestBodyInAnotherFormatIsClosedOnce(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		var closed atomic.Int32
		srv := w.serve(&Server{Handler: HandlerFunc(func(r *Request) *Response {
			resp := w.formatted(r)
			resp.Body = countedBody{resp.Body, &closed}
			return resp
		})})
		w.shelf.set("/x", []byte("a"))
		p := w.raw(rawAddress).handshake()
		p.observe("a")
		w.shelf.set("/x", []byte("b"))
		p.acknowledge(p.next())
		w.wantObservers(srv, 0)
		if closed.Load() != 2 {
			w.Errorf("two bodies were closed %d times", closed.Load())
		}
	})
}

func TestAnotherContentFormatEndsARegistration(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		srv := w.serve(&Server{Handler: HandlerFunc(w.formatted)})
		w.shelf.set("/x", []byte{})
		p, watcher := w.raw(rawAddress).handshake(), watch(w.T, w.dial(&Client{}))
		x := p.observe("a")
		watcher.want(nil)
		for _, step := range []struct {
			state string
			code  Code
		}{{"a1", Content}, {"", Content}, {"a2", Content}, {"b1", NotAcceptable}} {
			w.shelf.set("/x", []byte(step.state))
			m := p.next()
			p.acknowledge(m)
			w.wantCode(must.Get(x.UnprotectResponse(m)), step.code)
			watcher.want([]byte(step.state)) // Our client registers again.
		}
		w.wantObservers(srv, 1)
	})
}

func TestNotificationsStateAMaxAge(t *testing.T) {
	for want, opts := range map[uint32]Options{60: nil, 5: {number(MaxAge, 5)}} {
		simulate(t, "classic", func(w *world) {
			w.serve(&Server{Handler: HandlerFunc(func(*Request) *Response {
				return &Response{Code: Content, Options: opts, Changed: make(chan struct{})}
			})})
			resp := w.raw(rawAddress).handshake().call(request(GET, "/x", nil, number(message.Observe, observe.Register)))
			if got, _ := coapmsg.Uint(resp.Options, MaxAge); got != want {
				w.Errorf("got Max-Age %d, want %d", got, want)
			}
		})
	}
}

func TestObserveNumberRisesAcrossARestart(t *testing.T) {
	unrecorded(t, "classic", func(w *world) { // This network takes no time.
		w.shelf.set("/x", []byte("0"))
		p := w.raw(rawAddress)
		var numbers []uint32
		for range 2 {
			srv := w.serve(&Server{})
			p.handshake()
			for range 3 {
				protected, _ := p.protect(request(GET, "/x", nil, number(message.Observe, observe.Register)))
				n, _ := coapmsg.Uint(p.ask(protected).Options, message.Observe)
				numbers = append(numbers, n)
			}
			w.crash(srv)
			time.Sleep(2 * time.Minute)
		}
		for i, n := range numbers[1:] {
			if ahead := (n - numbers[i]) % (1 << 24); ahead == 0 || ahead >= 1<<23 { // RFC 7641, Section 3.4
				w.Fatalf("the numbers are %v", numbers)
			}
		}
	})
}

func TestFreshTellsUntilWhenAStateHolds(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		w.serve(&Server{})
		w.shelf.set("/x", []byte("0"))
		req := must.Get(NewRequest(w.Context(), GET, "/x", nil))
		var untils []time.Time
		req.Fresh = func(until time.Time) { untils = append(untils, until) }
		wantLeft := func(calls int, want time.Duration) {
			w.Helper()
			if len(untils) != calls || time.Until(untils[calls-1]).Round(time.Second) != want {
				w.Fatalf("at %v Fresh has had %v; want %d calls, and %v left", time.Now(), untils, calls, want)
			}
		}
		for resp, err := range w.dial(&Client{}).Observe(req) {
			switch body, _ := fetch(resp, err); string(body) {
			case "0":
				wantLeft(1, time.Minute)
				w.shelf.set("/x", []byte("1"))
				time.Sleep(20 * time.Second) // The notification ages while it waits.
			case "1":
				wantLeft(2, 40*time.Second)
				time.AfterFunc(90*time.Second, func() { w.shelf.set("/x", nil) })
			}
		}
		// A new registration confirmed the state once, and the 4.04 confirms nothing.
		if len(untils) != 3 || !untils[2].After(time.Now()) {
			w.Errorf("at %v Fresh has had %v", time.Now(), untils)
		}
	})
}

func TestEndedObservationLeavesNothingBehind(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		srv := w.serve(&Server{})
		w.shelf.set("/x", []byte("0"))
		p := w.raw(rawAddress).handshake()
		p.observe("a")
		w.shelf.set("/x", nil)
		p.acknowledge(p.next())
		w.wantObservers(srv, 0)
		// Only a session with observers must prove a new address before it is served.
		p.move("10.0.0.4:1")
		w.wantCode(p.call(request(PUT, "/y", nil)), Changed)
	})
}

func TestObservationThatMovesLeavesTheFirstServer(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		const standby = "10.0.0.5:5683"
		first := w.serve(&Server{})
		w.serveAt(standby, &Server{})
		w.shelf.set("/x", []byte("0"))
		watcher := watch(w.T, w.dial(&Client{Servers: []string{"coap://" + serverAddress, "coap://" + standby}}))
		watcher.want([]byte("0"))
		w.net.SetFilter(func(d nettest.Datagram) bool { return d.To != serverAddr })
		time.Sleep(5 * time.Minute)
		w.net.SetFilter(nil)
		w.wantObservers(first, 1)
		w.shelf.set("/x", []byte("1"))
		watcher.want([]byte("1"))
		w.wantObservers(first, 0)
	})
}
