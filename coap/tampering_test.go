package coap

import (
	"bytes"
	"encoding/hex"
	"strings"
	"testing"
	"time"

	"github.com/plgd-dev/go-coap/v3/message"

	"github.com/tarn/tarn/coap/internal/observe"
	"github.com/tarn/tarn/coap/internal/proof"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/nettest"
	"github.com/tarn/tarn/internal/wire/coapmsg"
	"github.com/tarn/tarn/oscore"
)

// These tests change what OSCORE and EDHOC leave unauthenticated.

func TestOuterHostCannotMakeAPostRunTwice(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		w.serve(&Server{Handler: HandlerFunc(func(*Request) *Response {
			w.shelf.calls.Add(1)
			return &Response{Code: Created, Options: Options{{ID: LocationPath, Value: []byte(strings.Repeat("x", 250))}}}
		})})
		p := w.raw(rawAddress).handshake()
		p.move("10.0.0.4:1")
		post := request(POST, "/x", nil)
		protected, x := p.protect(with(post, w.echoing(p.call(post))))
		protected = with(protected, Option{ID: message.URIHost, Value: []byte("h")}, number(message.URIPort, 1))
		w.wantCode(must.Get(x.UnprotectResponse(p.ask(protected))), Created)
		w.wantCalls(1)
	})
}

// The mark is fixed here because the process that made a ticket may not be the one
// that gets it back.
func TestTicketOfAnEarlierProcessIsNotRunAgain(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		w.serve(&Server{})
		ticket := Option{ID: coapmsg.Echo, Value: append(noise(proof.EchoSize), must.Get(hex.DecodeString("549b1a39"))...)}
		w.wantCode(w.raw(rawAddress).handshake().call(request(POST, "/x", nil, ticket)), InternalServerError)
		w.wantCalls(0)
	})
}

func TestTokenAloneEndsNoObservation(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		srv := w.serve(&Server{})
		w.shelf.set("/x", []byte("0"))
		w.shelf.set("/y", []byte("0"))
		p := w.raw(rawAddress).handshake()
		p.observe("a")
		send := func(target string, action uint32, opts ...Option) {
			m := with(request(GET, target, nil, opts...), number(message.Observe, action))
			m.Token = []byte("a")
			w.wantCode(p.call(m), Content)
		}
		send("/y", observe.Deregister)
		w.wantObservers(srv, 1)
		send("/y", observe.Register)
		w.wantObservers(srv, 2)
		send("/x", observe.Deregister, number(ETag, 1), block(message.Block2, 0, false, 64), tag("t"))
		w.wantObservers(srv, 1)
	})
}

func TestForgedBlockOfANotificationDelaysTheNextRegistration(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		w.serve(&Server{})
		w.shelf.set("/x", []byte("0"))
		watch(w.T, w.connect(&Client{})).want([]byte("0"))
		all := w.wire.Datagrams()
		d := all[len(all)-1]
		m := with(parse(d.Data), block(message.Block2, 0, true, 16))
		m.Type, m.Payload = message.NonConfirmable, noise(16)
		w.net.Inject(nettest.Datagram{From: d.From, To: d.To, Data: encode(m)})
		time.Sleep(3 * time.Second)
		w.wantCalls(1)
		time.Sleep(3 * time.Second) // Were it real, the state would be missing.
		w.wantCalls(2)
	})
}

func TestEncryptedProxyOptionsAreNotIgnored(t *testing.T) {
	for _, id := range []OptionID{message.ProxyURI, message.ProxyScheme} {
		opts := message.Options{{ID: id, Value: []byte("coap")}}
		if _, bad := coapmsg.BadOption(opts, false); !bad {
			t.Errorf("option %d passes as an inner one", id)
		}
	}
}

// In the KEM method nothing authenticates message_2 until later, so a flipped bit
// turns its C_R of 01 into the Initiator's own 00.
func TestInitiatorRefusesItsOwnConnectionIdentifier(t *testing.T) {
	for _, reverse := range []bool{false, true} {
		simulate(t, "pq-kem", func(w *world) {
			var sent []EDHOCMessage // by the Initiator
			initiator := &Trace{EDHOC: func(m EDHOCMessage) {
				if m.Sent {
					sent = append(sent, EDHOCMessage{Number: m.Number, Data: bytes.Clone(m.Data)})
				}
			}}
			srv, c := &Server{Reverse: reverse}, &Client{Reverse: reverse, Trace: initiator}
			if reverse {
				srv.Trace, c.Trace = initiator, nil
			}
			w.net.SetFilter(func(d nettest.Datagram) bool {
				if (d.To == serverAddr) != reverse || len(d.Data) < 768 {
					return true
				}
				d.Data = bytes.Clone(d.Data)
				d.Data[len(d.Data)-2] ^= 1
				go w.net.Inject(d)
				return false
			})
			w.serve(srv)
			_, err := w.dial(c).Get(w.Context(), "/x")
			wantError(w.T, err, nil, "C_R equals C_I")
			if e, ok := edhoc.ParseErrorMessage(sent[1].Data); !ok || e.Code != 1 || len(sent) != 2 {
				w.Errorf("message_2 was answered with message %d, want error 1", sent[1].Number)
			}
		})
	}
}

func TestFailedCombinedRequestGetsAnEDHOCError(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		w.serve(&Server{})
		p := w.raw(rawAddress)
		h, req := p.open()
		message3 := bytes.Clone(follow(h, p.ask(req)).Payload[1:])
		message3[len(message3)-1] ^= 1
		p.derive(h)
		protected, _ := p.protect(request(GET, "/x", nil))
		resp := p.ask(oscore.Combine(protected, message3))
		w.wantCode(resp, BadRequest)
		format, _ := coapmsg.Uint(resp.Options, ContentFormat)
		if e, ok := edhoc.ParseErrorMessage(resp.Payload); !ok || e.Code != 1 || format != 64 || coapmsg.IsProtected(resp) {
			w.Errorf("got %x with options %v", resp.Payload, resp.Options)
		}
		w.wantSessions(0)
		w.wantCalls(0)
	})
}

func TestCombinedRequestIsLeftToTheHandlerToAuthorise(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		w.serve(&Server{Handler: HandlerFunc(func(r *Request) *Response { return Errorf(Forbidden, "not for %s", r.Peer.Name) })})
		_, err := fetch(w.dial(&Client{}).Get(w.Context(), "/x"))
		wantError(w.T, err, nil, "4.03", "not for sensor")
		if all := w.wire.Datagrams(); len(all) != 4 || !coapmsg.Has(parse(all[2].Data).Options, oscore.OptionEDHOC) {
			w.Error("the request was not combined")
		}
	})
}
