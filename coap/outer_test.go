package coap

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"

	"github.com/tarn/tarn/coap/internal/transfer"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/nettest"
	"github.com/tarn/tarn/internal/wire/coapmsg"
)

// longTarget does not fit a datagram, so every request for it goes in outer blocks.
var longTarget = strings.Repeat("/"+strings.Repeat("n", 250), 6)

// verbose is the shelf with options that put every response in outer blocks.
func (w *world) verbose(r *Request) *Response {
	resp := w.shelf.ServeCoAP(r)
	for range 6 {
		resp.Options.Add(LocationPath, noise(250))
	}
	return resp
}

// answerInstead has the requests that match answered with an unprotected response.
func (w *world) answerInstead(match func(message.Message) bool, resp message.Message) {
	w.net.SetFilter(func(d nettest.Datagram) bool {
		req := parse(d.Data)
		if d.To != serverAddr || !match(req) {
			return true
		}
		resp.Type, resp.MessageID, resp.Token = message.Acknowledgement, req.MessageID, req.Token
		go w.net.Inject(nettest.Datagram{From: d.To, To: d.From, Data: encode(resp)})
		return false
	})
}

func TestErrorInPlaceOfAnOuterBlockIsNotTheServersWord(t *testing.T) {
	for _, forgery := range []message.Message{
		{Code: codes.NotFound, Payload: []byte("forged")},
		{Code: codes.BadOption},
		{Code: codes.Changed, Options: message.Options{number(ETag, 1)}},
	} {
		simulate(t, "classic", func(w *world) {
			w.serve(&Server{Handler: HandlerFunc(w.verbose)})
			w.shelf.set("/x", noise(3000))
			resp := must.Get(w.connect(&Client{}).Get(w.Context(), "/x"))
			w.answerInstead(transfer.Continues, forgery)
			_, err := io.ReadAll(resp.Body)
			if _, believed := errors.AsType[*StatusError](err); believed || errors.Is(err, ErrChanged) {
				w.Fatalf("the body ended with %v", err)
			}
			wantError(w.T, err, nil, "unprotected")
		})
	}
}

func TestLostOuterBlocksRepeatOnlyWhatIsIdempotent(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		w.serve(&Server{})
		c := w.connect(&Client{})
		loseOnce := func() {
			lost := false
			w.answerInstead(func(m message.Message) bool {
				lose := !lost && !transfer.Starts(m)
				lost = lost || lose
				return lose
			}, message.Message{Code: codes.RequestEntityIncomplete})
		}
		loseOnce()
		if _, err := fetch(c.Put(w.Context(), longTarget, strings.NewReader("x"))); err != nil {
			w.Fatal(err)
		}
		loseOnce()
		_, err := c.Post(w.Context(), longTarget, nil)
		wantError(w.T, err, ErrOutcomeUnknown)
		w.wantCalls(1)
	})
}

func TestBlocksDoNotShrinkInVain(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		w.serve(&Server{Handler: HandlerFunc(w.verbose)})
		c := w.connect(&Client{})
		got, err := fetch(c.Post(w.Context(), longTarget, bytes.NewReader(noise(10_000))))
		if err != nil || !bytes.Equal(got, noise(10_000)) {
			w.Fatalf("got %d bytes, %v", len(got), err)
		}
		// There are ten blocks each way, in a few outer blocks each.
		sent := w.wire.Datagrams()
		if len(sent) > 200 || slices.ContainsFunc(sent, func(d nettest.Datagram) bool { return len(d.Data) > 1232 }) {
			w.Errorf("it took %d datagrams, or one was too long", len(sent))
		}
	})
}

func TestObservingInOuterBlocks(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		srv := w.serve(&Server{Handler: HandlerFunc(w.verbose)})
		states := [][]byte{[]byte("first"), noise(3000), []byte("last")}
		w.shelf.set(longTarget, states[0])
		began := time.Now()
		for resp, err := range w.dial(&Client{}).Observe(must.Get(NewRequest(w.Context(), GET, longTarget, nil))) {
			if got, err := fetch(resp, err); err != nil || !bytes.Equal(got, states[0]) || time.Since(began) > 10*time.Second {
				w.Fatalf("after %v observed %d bytes, %v", time.Since(began), len(got), err)
			}
			states = states[1:]
			if len(states) == 0 {
				break
			}
			w.shelf.set(longTarget, states[0])
		}
		w.wantObservers(srv, 0)
	})
}

func TestResponsesInOuterBlocksCountAgainstTheirPeer(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		w.serve(&Server{Handler: HandlerFunc(w.verbose), Limits: Limits{TransferBytesPerPeer: 10_000}})
		for _, p := range []*rawPeer{w.raw(rawAddress).handshake(), w.secondSensor()} {
			for range 2 { // Each counts some 4 KB.
				protected, _ := p.protect(request(PUT, "/x", nil))
				if !transfer.Unfinished(p.ask(protected)) {
					w.Fatal("the response came whole")
				}
			}
		}
		if n := w.refused(LimitTransfers); n != 0 {
			w.Errorf("%d were dropped for another peer's sake", n)
		}
	})
}

func TestForgedOuterBlockDoesNotEndARetry(t *testing.T) {
	for _, forgery := range []message.Message{
		{Code: codes.Continue},
		{Code: codes.Changed, Options: message.Options{{ID: message.Block1, Value: noise(4)}}},
		{Code: codes.Changed, Options: message.Options{{ID: coapmsg.OSCORE}, block(message.Block1, 1, false, 1024)}, Payload: noise(20)},
	} {
		simulate(t, "classic", func(w *world) {
			w.serve(&Server{})
			c, tries := w.connect(&Client{}), 0
			w.answerInstead(func(m message.Message) bool { return !transfer.Starts(m) }, forgery)
			err := c.Retry(w.Context(), func() error {
				if tries++; tries == 2 {
					w.net.SetFilter(nil)
				}
				_, err := c.Put(w.Context(), longTarget, strings.NewReader("x"))
				return err
			})
			if err != nil || tries != 2 {
				w.Errorf("got %v after %d tries", err, tries)
			}
		})
	}
}
