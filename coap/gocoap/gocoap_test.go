package gocoap_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"
	"github.com/plgd-dev/go-coap/v3/message/pool"
	"github.com/plgd-dev/go-coap/v3/mux"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/coap/gocoap"
	"github.com/tarn/tarn/coap/internal/coaptest"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/test/must"
)

// serve runs h on loopback, and returns a client that has not yet connected.
func serve(pair *coaptest.Pair, h coap.Handler) (client *coap.Client, stop func()) {
	socket := must.Get(net.ListenPacket("udp", "127.0.0.1:0"))
	server := &coap.Server{EDHOC: pair.Gateway, Handler: h}
	go func() { _ = server.Serve(socket) }()
	client = &coap.Client{Servers: []string{"coap://" + socket.LocalAddr().String()}, EDHOC: pair.Sensor}
	return client, func() {
		client.Close()
		server.Close()
	}
}

func start(t *testing.T, h coap.Handler) *coap.Client {
	t.Helper()
	client, stop := serve(coaptest.NewPair("pq-kem"), h)
	t.Cleanup(stop)
	return client
}

func dial(t *testing.T, h mux.HandlerFunc) mux.Conn {
	t.Helper()
	return must.Get(gocoap.Dial(t.Context(), start(t, gocoap.NewHandler(h))))
}

func text(m *pool.Message) string { return string(must.Get(m.ReadBody())) }

func Example() {
	router := mux.NewRouter()
	router.HandleFunc("/hello/{greeting}", func(w mux.ResponseWriter, r *mux.Message) {
		answer := r.RouteParams.Vars["greeting"] + ", " + gocoap.PeerOf(r.Message).Name
		_ = w.SetResponse(codes.Content, message.TextPlain, strings.NewReader(answer))
	})
	client, stop := serve(coaptest.NewPair("pq-kem"), gocoap.NewHandler(router))
	defer stop()

	conn := must.Get(gocoap.Dial(context.Background(), client))
	resp := must.Get(conn.Get(context.Background(), "/hello/welcome"))
	fmt.Println(gocoap.PeerOf(resp).Name, "says:", text(resp))
	// Output: gateway says: welcome, sensor
}

// Each half meets package coap's own other half, so that two faults cannot cancel out.
func TestHandlerSeesTheWholeRequest(t *testing.T) {
	body := strings.Repeat("0123456789", 2000)
	client := start(t, gocoap.NewHandler(mux.HandlerFunc(func(w mux.ResponseWriter, r *mux.Message) {
		got := fmt.Sprintln(r.Code(), must.Get(r.Path()), must.Get(r.Queries()), must.Get(r.ContentFormat()), w.Conn().RemoteAddr() != nil)
		etag := message.Option{ID: message.ETag, Value: []byte("v1")}
		must.Do(w.SetResponse(codes.Changed, message.AppCBOR, strings.NewReader(got+text(r.Message)), etag))
	})))
	req := must.Get(coap.NewRequest(t.Context(), coap.POST, "/a/b?x=1&y", strings.NewReader(body)))
	req.Options.SetUint(coap.ContentFormat, uint32(message.AppJSON))
	resp := must.Get(client.Do(req))

	var got bytes.Buffer
	must.Get(got.ReadFrom(resp.Body))
	if want := "POST /a/b [x=1 y] application/json true\n" + body; got.String() != want {
		t.Errorf("the handler saw %.60q, want %.60q", got.String(), want)
	}
	format, _ := resp.Options.Uint(coap.ContentFormat)
	if etag, _ := resp.Options.Get(coap.ETag); resp.Code != coap.Changed || format != uint32(message.AppCBOR) || string(etag) != "v1" {
		t.Errorf("got %v with %v", resp.Code, resp.Options)
	}
}

func TestConnSendsTheWholeRequest(t *testing.T) {
	body := strings.Repeat("0123456789", 2000)
	conn := must.Get(gocoap.Dial(t.Context(), start(t, coap.HandlerFunc(func(r *coap.Request) *coap.Response {
		format, _ := r.Options.Uint(coap.ContentFormat)
		got := bytes.NewBufferString(fmt.Sprintln(r.Method, r.Target(), format))
		must.Get(got.ReadFrom(r.Body))
		resp := coap.Bytes(coap.Conflict, got.Bytes())
		resp.Options.Set(coap.ETag, []byte("v1"))
		return resp
	}))))
	query := message.Option{ID: message.URIQuery, Value: []byte("x=1")}
	resp := must.Get(conn.Put(t.Context(), "/a/b", message.AppJSON, strings.NewReader(body), query))
	if want := "PUT /a/b?x=1 50\n" + body; text(resp) != want {
		t.Errorf("the server saw %.60q, want %.60q", text(resp), want)
	}
	if coap.Code(resp.Code()) != coap.Conflict || string(must.Get(resp.ETag())) != "v1" {
		t.Errorf("got %v", resp)
	}
	if conn.RemoteAddr() == nil {
		t.Error("the connection has no remote address")
	}
}

func TestGoCoAPsOptionTableIsLeftAlone(t *testing.T) {
	if _, ok := message.CoapOptionDefs[9]; ok {
		t.Error("the OSCORE option was added to the table of the whole process")
	}
}

func TestDialFailsWithoutTrust(t *testing.T) {
	pair := coaptest.NewPair("pq-kem")
	pair.GatewayTrust.Replace(new(cred.Set))
	client, stop := serve(pair, gocoap.NewHandler(mux.NewRouter()))
	defer stop()
	if _, err := gocoap.Dial(t.Context(), client); !errors.Is(err, coap.ErrRefused) {
		t.Errorf("got %v, want a refusal", err)
	}
}

func TestProxyOptionsAreRefused(t *testing.T) {
	conn := dial(t, func(mux.ResponseWriter, *mux.Message) { t.Error("the request was sent") })
	if _, err := conn.Get(t.Context(), "/", message.Option{ID: message.ProxyURI, Value: []byte("coap://other/x")}); err == nil {
		t.Error("got no error")
	}
}

// write sends a state as go-coap's own example of an observable resource does.
func write(conn mux.Conn, state string, observed bool) error {
	m := conn.AcquireMessage(conn.Context())
	defer conn.ReleaseMessage(m)
	m.SetCode(codes.Content)
	m.SetBody(strings.NewReader(state))
	if observed {
		m.SetObserve(2)
	}
	return conn.WriteMessage(m)
}

func TestHandlerMayAnswerAfterItReturns(t *testing.T) {
	conn := dial(t, func(w mux.ResponseWriter, _ *mux.Message) {
		go func() { must.Do(write(w.Conn(), "late", false)) }()
	})
	if got := text(must.Get(conn.Get(t.Context(), "/"))); got != "late" {
		t.Errorf("got %q", got)
	}
}

func TestWrittenStateIsNewerThanTheReturnedOne(t *testing.T) {
	conn := dial(t, func(w mux.ResponseWriter, _ *mux.Message) {
		must.Do(w.SetResponse(codes.Content, message.TextPlain, strings.NewReader("old")))
		must.Do(write(w.Conn(), "new", false))
	})
	if got := text(must.Get(conn.Get(t.Context(), "/"))); got != "new" {
		t.Errorf("got %q", got)
	}
}

func TestObservationRunsTheHandlerOnceAndEndsWhenCancelled(t *testing.T) {
	observers, states := make(chan mux.Conn, 2), make(chan string)
	conn := dial(t, func(w mux.ResponseWriter, r *mux.Message) {
		must.Do(write(w.Conn(), "0", must.Get(r.Observe()) == 0))
		observers <- w.Conn()
	})
	registration, done := context.WithCancel(t.Context())
	observation := must.Get(conn.Observe(registration, "/", func(m *pool.Message) { states <- text(m) }))
	done() // This must not end the observation.

	observer := <-observers
	for i := range 3 {
		if got := <-states; got != fmt.Sprint(i) {
			t.Fatalf("state %d is %q", i, got)
		}
		if i < 2 {
			must.Succeed(t, write(observer, fmt.Sprint(i+1), true))
		}
	}
	if len(observers) != 0 {
		t.Error("the handler ran again")
	}
	must.Succeed(t, observation.Cancel(t.Context()))
	<-observer.Done()
	if err := write(observer, "3", true); !errors.Is(err, net.ErrClosed) || !observation.Canceled() {
		t.Errorf("a write after the cancellation gave %v", err)
	}
}

func TestRefusedRegistrationIsAnError(t *testing.T) {
	conn := dial(t, mux.NewRouter().ServeCOAP)
	if _, err := conn.Observe(t.Context(), "/absent", func(*pool.Message) {}); err == nil || !strings.Contains(err.Error(), "4.04") {
		t.Errorf("got %v", err)
	}
}

func TestHandlerCannotSendARequest(t *testing.T) {
	conn := dial(t, func(w mux.ResponseWriter, r *mux.Message) {
		_, err := w.Conn().Get(r.Context(), "/")
		if err == nil || w.Conn().WriteMessage(r.Message) == nil {
			t.Error("a request was taken")
		}
		must.Do(w.Conn().Close())
	})
	if resp := must.Get(conn.Get(t.Context(), "/")); resp.Code() != codes.ServiceUnavailable {
		t.Errorf("a closed connection answered %v", resp.Code())
	}
}
