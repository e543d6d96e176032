package oscore

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"

	"github.com/tarn/tarn/internal/test/must"
)

func newMasterPair() (client, server *Master) {
	c, s := testConfigs()
	return must.Get(NewMaster(c)), must.Get(NewMaster(s))
}

func offerTo(server *Master, request message.Message) (*Context, *ServerExchange, error) {
	x := new(ServerExchange)
	c, err := server.UnprotectRequest(x, &request, []byte("echo"))
	return c, x, err
}

// firstResponse returns the server's answer to a request that it must not accept.
func firstResponse(t *testing.T, server *Master, request message.Message) message.Message {
	t.Helper()
	c, x, err := offerTo(server, request)
	if !errors.Is(err, ErrRederiving) || c != nil {
		t.Fatalf("got %v, %v; want ErrRederiving", c, err)
	}
	if _, err := x.ProtectResponse(content("")); err == nil {
		t.Fatal("a request that may be a replay can be answered")
	}
	return ErrorResponse(err)
}

func rederived(t *testing.T, x *ClientExchange, response message.Message) *RederivedError {
	t.Helper()
	_, err := x.UnprotectResponse(response)
	offer, ok := errors.AsType[*RederivedError](err)
	if !ok {
		t.Fatalf("got %v, want a new context", err)
	}
	return offer
}

// thirdContext runs steps 1 to 3.
func thirdContext(t *testing.T, client, server *Master) *Context {
	t.Helper()
	request, x := protectRequest(t, must.Get(client.Begin()), get())
	return rederived(t, x, firstResponse(t, server, request)).Context
}

func TestRederivationFollowsFigure14(t *testing.T) {
	client, server := newMasterPair()
	_, serverConfig := testConfigs()
	// under returns an ordinary context of the server's, which knows nothing of the protocol.
	under := func(idContext []byte) *Context {
		serverConfig.IDContext = idContext
		return mustContext(t, serverConfig)
	}
	unwrapped := func(m message.Message) ([]byte, message.Message) {
		h := header(t, m)
		s, ok := unwrap(h.KIDContext)
		if !ok {
			t.Fatalf("the kid context %x is no CBOR byte string", h.KIDContext)
		}
		h.KIDContext = nil
		m.Options = message.Options{{ID: OptionOSCORE, Value: h.append(nil)}}
		return s, m
	}

	request1, x := protectRequest(t, must.Get(client.Begin()), get())
	r1, bare := unwrapped(request1)
	unprotectRequest(t, under(r1), bare)

	response1 := firstResponse(t, server, request1)
	r2, _ := unwrapped(response1)
	offer := rederived(t, x, response1)
	if string(offer.Echo) != "echo" {
		t.Errorf("the Echo is %q", offer.Echo)
	}

	request2, x := protectRequest(t, offer.Context, get())
	id3, bare := unwrapped(request2)
	if len(r1) != 8 || !bytes.HasPrefix(id3, r2) || len(id3) != len(r2)+8 {
		t.Fatalf("R1 is %x, R2 %x and the third ID Context %x", r1, r2, id3)
	}
	unprotectRequest(t, under(id3), bare)
	third, sx, err := offerTo(server, request2)
	must.Succeed(t, err)
	unprotectResponse(t, x, protectResponse(t, sx, content("")))

	// From here on the ID Context is sent as it is.
	request3, _ := protectRequest(t, offer.Context, get())
	if got := header(t, request3).KIDContext; !bytes.Equal(got, id3) {
		t.Errorf("a later request has the kid context %x, want %x", got, id3)
	}
	unprotectRequest(t, third, request3)
}

func TestEachSideAloneMakesTheKeysNew(t *testing.T) {
	client, server := newMasterPair()
	first := must.Get(client.Begin())
	request, x := protectRequest(t, first, get())
	response := firstResponse(t, server, request)
	if again := firstResponse(t, server, request); bytes.Equal(header(t, again).KIDContext, header(t, response).KIDContext) {
		t.Error("a replayed request #1 is answered under the same key")
	}

	// This client has the state that the first had when it sent its request.
	twin := must.Get(client.derive(first.idContext))
	twin.announcing.Store(true)
	_, twinX := protectRequest(t, twin, get())
	if bytes.Equal(rederived(t, x, response).Context.IDContext(), rederived(t, twinX, response).Context.IDContext()) {
		t.Error("a replayed response #1 gives the same keys")
	}
	if bytes.Equal(must.Get(client.Begin()).IDContext(), first.IDContext()) {
		t.Error("R1 came twice")
	}
}

func TestSecondRequestIsAcceptedOnce(t *testing.T) {
	client, server := newMasterPair()
	abandoned, _ := protectRequest(t, thirdContext(t, client, server), get())
	request, _ := protectRequest(t, thirdContext(t, client, server), get())

	var accepted atomic.Int32
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			if _, _, err := offerTo(server, request); err == nil {
				accepted.Add(1)
			}
		})
	}
	if wg.Wait(); accepted.Load() != 1 {
		t.Errorf("accepted %d times", accepted.Load())
	}
	firstResponse(t, server, abandoned)
	_, restarted := newMasterPair()
	firstResponse(t, restarted, request)
}

func TestR2CannotBeChosenByTheClient(t *testing.T) {
	client, server := newMasterPair()
	// The first has the HMAC under an empty key, and comes before the server has made one.
	for _, idContext := range [][]byte{append(client.r2(random()), random()...), make([]byte, r2Size+8)} {
		c := must.Get(client.derive(idContext))
		c.announcing.Store(true)
		request, _ := protectRequest(t, c, get())
		firstResponse(t, server, request)
	}
}

func TestReplaysAndForgeriesSpoilNoRun(t *testing.T) {
	client, server := newMasterPair()
	old, _ := protectRequest(t, must.Get(client.Begin()), get())
	request, _ := protectRequest(t, thirdContext(t, client, server), get())
	for range 100 {
		firstResponse(t, server, old)
	}
	forged := request
	forged.Payload = slices.Concat([]byte{^request.Payload[0]}, request.Payload[1:])
	if _, _, err := offerTo(server, forged); !errors.Is(err, ErrDecrypt) {
		t.Errorf("a forged request #2 gave %v", err)
	}
	_, _, err := offerTo(server, request)
	must.Succeed(t, err)
}

func TestFirstResponseAnswersOnlyItsRequest(t *testing.T) {
	client, server := newMasterPair()
	earlier, _ := protectRequest(t, must.Get(client.Begin()), get())
	request, x := protectRequest(t, must.Get(client.Begin()), get())
	if _, err := x.UnprotectResponse(firstResponse(t, server, earlier)); !errors.Is(err, ErrDecrypt) {
		t.Errorf("the answer to an earlier request gave %v", err)
	}
	response := firstResponse(t, server, request)
	_ = rederived(t, x, response)
	if _, err := x.UnprotectResponse(response); !errors.Is(err, ErrReplay) {
		t.Errorf("a second copy gave %v", err)
	}
}

// Other servers may send response #1 under a Partial IV of their own.
func TestFirstResponseWithAPartialIV(t *testing.T) {
	for code, want := range map[codes.Code]bool{codes.Unauthorized: true, codes.Content: false} {
		client, server := newMasterPair()
		first, r2 := must.Get(client.Begin()), random()
		_, x := protectRequest(t, first, get())
		sx := &ServerExchange{ctx: must.Get(server.derive(slices.Concat(r2, first.idContext))), partialIV: x.partialIV}
		sx.UseOwnPartialIV()
		_, err := x.UnprotectResponse(must.Get(sx.protect(message.Message{Code: code}, Header{KIDContext: wrap(r2)})))
		if _, got := errors.AsType[*RederivedError](err); got != want || err == nil {
			t.Errorf("%v gave %v", code, err)
		}
	}
}

func TestKIDContextThatIsNoOffer(t *testing.T) {
	_, server := newMasterPair()
	cfg, _ := testConfigs()
	for _, cfg.IDContext = range [][]byte{nil, {}, {0x40}, {0x42, 1}, {0x41, 1, 2}, wrap(make([]byte, maxKIDContext+1))} {
		request, _ := protectRequest(t, mustContext(t, cfg), get())
		if _, _, err := offerTo(server, request); !errors.Is(err, ErrUnknownContext) {
			t.Errorf("the kid context %x gave %v", cfg.IDContext, err)
		}
	}
}

func TestMasterKeepsItsSecret(t *testing.T) {
	cfg, _ := testConfigs()
	if mustContext(t, cfg).Master() != nil {
		t.Error("a context kept the Master Secret unasked")
	}
	cfg.Rederive = true
	m := mustContext(t, cfg).Master()
	if text := fmt.Sprintf("%v %+v %#v", m, m, m); strings.Contains(text, "MasterSecret") || !strings.Contains(text, "sender 01") {
		t.Errorf("printed %s", text)
	}
	secret := m.secret
	m.Erase()
	if _, err := m.Begin(); err == nil || bytes.Count(secret, []byte{0}) != len(secret) {
		t.Errorf("after Erase: %v, and the secret is %x", err, secret)
	}
}

func FuzzMasterRequest(f *testing.F) {
	client, _ := newMasterPair()
	request, _ := protectRequest(f, must.Get(client.Begin()), get())
	f.Add(request.Options[0].Value, request.Payload)
	f.Fuzz(func(t *testing.T, option, payload []byte) {
		_, server := newMasterPair()
		m := message.Message{Code: codes.POST, Options: message.Options{{ID: OptionOSCORE, Value: option}}, Payload: payload}
		if _, _, err := offerTo(server, m); err == nil {
			t.Error("a server that has sent no R2 accepted a request")
		}
	})
}

// A kid context must not give a forger tries that no context counts.
func TestForgeriesUnderAnyIDContextCount(t *testing.T) {
	client, server := newMasterPair()
	request, x := protectRequest(t, must.Get(client.Begin()), get())
	response := firstResponse(t, server, request)
	for range 20 {
		_, _, requestErr := offerTo(server, corrupt(request))
		_, responseErr := x.UnprotectResponse(corrupt(response))
		if !errors.Is(requestErr, ErrDecrypt) || !errors.Is(responseErr, ErrDecrypt) {
			t.Fatalf("forgeries gave %v and %v", requestErr, responseErr)
		}
	}
	clients := rederived(t, x, response).Context
	request, _ = protectRequest(t, clients, get())
	servers, _, err := offerTo(server, request)
	must.Succeed(t, err)
	if clients.Usage() != 20 || servers.Usage() != 20 {
		t.Errorf("after 20 forgeries each, usage is %d and %d", clients.Usage(), servers.Usage())
	}

	_, cfg := testConfigs()
	cfg.Rederive = true
	configured := mustContext(t, cfg)
	if _, _, err := offerTo(configured.Master(), corrupt(request)); configured.Usage() != 1 {
		t.Errorf("after %v, the usage of the configured context is %d", err, configured.Usage())
	}
}

// Without R3 the client would have no part in the keys.
func TestSecondRequestNeedsR3(t *testing.T) {
	client, server := newMasterPair()
	c := must.Get(client.derive(thirdContext(t, client, server).idContext[:r2Size]))
	c.announcing.Store(true)
	request, _ := protectRequest(t, c, get())
	firstResponse(t, server, request)
}

// libcoap would take a number that request #1 had for a replay.
func TestSequenceGoesOnInTheThirdContext(t *testing.T) {
	client, server := newMasterPair()
	request, _ := protectRequest(t, thirdContext(t, client, server), get())
	if n := sequenceNumber(header(t, request).PartialIV); n != 1 {
		t.Errorf("request #2 has the number %d", n)
	}
}

func TestResponseWhoseKIDContextIsNoOffer(t *testing.T) {
	client, server := newMasterPair()
	third := thirdContext(t, client, server)
	request, x := protectRequest(t, third, get())
	_, sx, err := offerTo(server, request)
	must.Succeed(t, err)
	naming := func(kidContext []byte) message.Message {
		return must.Get(sx.protect(content(""), Header{KIDContext: kidContext}))
	}
	if _, err := x.UnprotectResponse(naming([]byte{0x42, 1})); !errors.Is(err, ErrUnknownContext) {
		t.Errorf("a kid context that is no byte string gave %v", err)
	}
	unprotectResponse(t, x, naming(third.wrapped))
}

func TestForgeriesBeforeARunDoNotCountAgainstItsKeys(t *testing.T) {
	client, server := newMasterPair()
	for run := range 2 {
		clients := thirdContext(t, client, server)
		request, x := protectRequest(t, clients, get())
		servers, sx, err := offerTo(server, request)
		must.Succeed(t, err)
		if clients.Usage() > 2 || servers.Usage() > 2 {
			t.Errorf("run %d: new keys have a usage of %d and %d", run, clients.Usage(), servers.Usage())
		}

		response := protectResponse(t, sx, content(""))
		next, _ := protectRequest(t, clients, get())
		for range 20 {
			expectRequestError(t, servers, corrupt(next), ErrDecrypt)
			if _, err := x.UnprotectResponse(corrupt(response)); !errors.Is(err, ErrDecrypt) {
				t.Fatalf("a forged response gave %v", err)
			}
		}
		// A run that is only begun, as by a replay, leaves the keys in use as they are.
		firstResponse(t, server, request)
		if clients.Usage() != 20 || servers.Usage() != 20 {
			t.Errorf("run %d: after 20 forgeries each, usage is %d and %d", run, clients.Usage(), servers.Usage())
		}
	}
}
