package transfer

import (
	"bytes"
	"context"
	"errors"
	"io"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"
	"pgregory.net/rapid"

	"github.com/tarn/tarn/coap/internal/quota"
	"github.com/tarn/tarn/internal/wire/coapmsg"
)

// A handlerFunc gets every body as a reader.
type handlerFunc func(message.Message, io.Reader) Response

func (f handlerFunc) Handle(req message.Message, body io.Reader) Response {
	if body == nil {
		body = bytes.NewReader(req.Payload)
	}
	return f(req, body)
}

// A driver runs a client's transfers over a function.
type driver struct {
	Size      int
	RoundTrip func(message.Message) (message.Message, error)
}

type sequence interface {
	Next(Fit) (message.Message, error)
	Accept(message.Message) (bool, error)
}

func (c driver) run(seq sequence) error {
	for {
		m, err := seq.Next(Fit{BlockSize: c.Size, Room: 1232})
		if err == nil {
			m, err = c.RoundTrip(m)
		}
		if err != nil {
			return err
		}
		if done, err := seq.Accept(m); done || err != nil {
			return err
		}
	}
}

// send returns the whole response to a request.
func (c driver) send(head message.Message, body Source, limit int) (message.Message, error) {
	o := &Outer{upload: *NewUpload(head, body), limit: limit}
	err := c.run(o)
	return o.Response(), err
}

func newEchoServer(size int) (*Server, handlerFunc) {
	s := NewServer(Config{Size: size, MaxBody: 1 << 20, TooLarge: func() {}, TooMany: func() {}})
	return s, func(_ message.Message, body io.Reader) Response {
		all, _ := io.ReadAll(body) // The test compares what comes back.
		return Response{Code: codes.Changed, Body: NewSource(bytes.NewReader(all), 0)}
	}
}

// gathering answers as the outer layer does.
func gathering(s *Server, m message.Message) message.Message {
	req, whole := s.Gather(Scope{}, m)
	if !whole {
		return req
	}
	return s.Respond(Scope{}, req, Whole(message.Message{Code: codes.Changed, Payload: req.Payload}))
}

func TestAnyBodyCrossesAtAnySizes(t *testing.T) {
	size := rapid.SampledFrom([]int{16, 32, 64, 128, 256, 512, 1024})
	rapid.Check(t, func(t *rapid.T) {
		body := bytes.Repeat([]byte("0123456789a"), 400)[:rapid.IntRange(0, 4400).Draw(t, "length")]
		s, echo := newEchoServer(size.Draw(t, "server"))
		streaming := rapid.Bool().Draw(t, "streaming")
		c := driver{Size: size.Draw(t, "client"), RoundTrip: func(m message.Message) (message.Message, error) {
			m.Payload = bytes.Clone(m.Payload)
			if streaming {
				return s.Serve(context.Background(), Scope{}, m, 0, echo), nil
			}
			return gathering(s, m), nil
		}}
		resp, err := c.send(message.Message{Code: codes.POST}, NewSource(iotest.DataErrReader(iotest.HalfReader(bytes.NewReader(body))), 0), len(body))
		if err != nil || !bytes.Equal(resp.Payload, body) || s.Bytes() != 0 {
			t.Fatalf("got %d bytes, %v; the server still holds %d", len(resp.Payload), err, s.Bytes())
		}
	})
}

func TestClientRefusesAConfusedServer(t *testing.T) {
	reply := func(code codes.Code, id message.OptionID, b block, n int) message.Message {
		return message.Message{Code: code, Options: withBlock(nil, id, b), Payload: make([]byte, n)}
	}
	first := reply(codes.Content, message.Block2, block{num: 0, more: true, size: 16}, 16)
	for says, tc := range map[string]struct {
		upload  int
		replies []message.Message
	}{
		"first block for the whole": {40, []message.Message{{Code: codes.Changed}}},
		"more after the last":       {4, []message.Message{{Code: codes.Continue}}},
		"at offset 0 as the block":  {0, []message.Message{first, first}},
		"sent 15 bytes":             {0, []message.Message{reply(codes.Content, message.Block2, block{num: 0, more: true, size: 16}, 15)}},
		"malformed Block":           {0, []message.Message{{Code: codes.Content, Options: coapmsg.SetUint(nil, message.Block2, 15)}}},
		"answered with 4.04":        {0, []message.Message{first, {Code: codes.NotFound}}},
		"limit of 20 bytes":         {0, []message.Message{first, reply(codes.Content, message.Block2, block{num: 1, more: true, size: 16}, 16)}},
	} {
		c := driver{Size: 16, RoundTrip: func(message.Message) (m message.Message, _ error) {
			m, tc.replies = tc.replies[0], tc.replies[1:]
			return m, nil
		}}
		_, err := c.send(message.Message{Code: codes.POST}, fromBytes(make([]byte, tc.upload)), 20)
		if err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want an error that says %q", err, says)
		}
	}
}

func TestSourceSeeksFromWhereItsReaderStood(t *testing.T) {
	const text = "skip0123456789abcdefghijklmnopqrstuvwxyz"
	for _, seekable := range []bool{true, false} {
		var r io.Reader = strings.NewReader(text)
		if _, err := io.CopyN(io.Discard, r, 4); err != nil {
			t.Fatal(err)
		}
		if !seekable {
			r = io.MultiReader(r)
		}
		s := NewSource(r, 0)
		if data, more, err := s.at(32, 32, 16); string(data) != "wxyz" || more || err != nil {
			t.Errorf("got %q, %v, %v", data, more, err)
		}
		data, _, err := s.at(0, 0, 16)
		if seekable && string(data) != text[4:20] || !seekable && !errors.Is(err, errRewind) {
			t.Errorf("going back gave %q, %v", data, err)
		}
	}
}

func TestHandlerThatHasTheWholeBodyGivesTheResponse(t *testing.T) {
	s, _ := newEchoServer(16)
	for range 20 { // A select chooses at random.
		ctx, cancel := context.WithCancel(t.Context())
		c := driver{Size: 16, RoundTrip: func(m message.Message) (message.Message, error) {
			m.Payload = bytes.Clone(m.Payload)
			return s.Serve(ctx, Scope{}, m, 0, handlerFunc(func(_ message.Message, body io.Reader) Response {
				_, _ = io.Copy(io.Discard, body)
				cancel()
				return Whole(message.Message{Code: codes.Created})
			})), nil
		}}
		if resp, err := c.send(message.Message{Code: codes.POST}, fromBytes(make([]byte, 40)), 0); resp.Code != codes.Created {
			t.Fatalf("got %v, %v", resp.Code, err)
		}
	}
}

func TestResponseThatCannotBeSentIsNoRefusal(t *testing.T) {
	s := NewServer(Config{Size: 16, MaxBody: 16, Total: quota.Caps{Bytes: 1}, TooLarge: func() {}, TooMany: func() {}})
	for size, refusal := range map[int64]codes.Code{40: codes.ServiceUnavailable, 16*maxBlocks + 1: codes.BadRequest} {
		for method, want := range map[codes.Code]codes.Code{codes.GET: refusal, codes.POST: codes.InternalServerError} {
			got := s.Serve(t.Context(), Scope{}, message.Message{Code: method}, 0, handlerFunc(func(message.Message, io.Reader) Response {
				return Response{Code: codes.Content, Body: NewSource(bytes.NewReader(make([]byte, 40)), size)}
			}))
			if got.Code != want {
				t.Errorf("%v for %d bytes got %v, want %v", method, size, got.Code, want)
			}
		}
	}
}

func TestIfNoneMatchIsOnlyInTheFirstBlock(t *testing.T) {
	s, echo := newEchoServer(16)
	blocks := 0
	c := driver{Size: 16, RoundTrip: func(m message.Message) (message.Message, error) {
		if blocks++; coapmsg.Has(m.Options, message.IfNoneMatch) != (blocks == 1) {
			t.Errorf("message %d has the options %v", blocks, m.Options)
		}
		m.Payload = bytes.Clone(m.Payload)
		return s.Serve(t.Context(), Scope{}, m, 0, handlerFunc(func(req message.Message, body io.Reader) Response {
			if !coapmsg.Has(req.Options, message.IfNoneMatch) {
				t.Error("the handler was not given the condition")
			}
			return echo(req, body)
		})), nil
	}}
	resp, err := c.send(message.Message{Code: codes.PUT, Options: message.Options{{ID: message.IfNoneMatch}}}, fromBytes(make([]byte, 40)), 40)
	if err != nil || resp.Code != codes.Changed || len(resp.Payload) != 40 {
		t.Errorf("got %v with %q, %v", resp.Code, resp.Payload, err)
	}
}

func TestSizeAskedForInTheFirstBlockHolds(t *testing.T) {
	s, echo := newEchoServer(coapmsg.MaxBlockSize)
	for name, answer := range map[string]func(message.Message) message.Message{
		"gathered": func(m message.Message) message.Message { return gathering(s, m) },
		"streamed": func(m message.Message) message.Message { return s.Serve(t.Context(), Scope{}, m, 0, echo) },
	} {
		upload := func(b block) message.Message {
			return message.Message{Code: codes.POST, Options: withBlock(nil, message.Block1, b), Payload: make([]byte, b.size)}
		}
		answer(AskAtMost(upload(block{num: 0, more: true, size: 256}), 32))
		if resp := answer(upload(block{num: 1, more: false, size: 256})); len(resp.Payload) != 32 {
			t.Errorf("%s: the first block has %d bytes", name, len(resp.Payload))
		}
	}
}

func TestBlocksShrinkToMakeRoomForOptions(t *testing.T) {
	long := message.Options{{ID: message.LocationPath, Value: make([]byte, 250)}, {ID: message.LocationPath, Value: make([]byte, 250)}}
	s, echo := newEchoServer(coapmsg.MaxBlockSize)
	c := driver{Size: coapmsg.MaxBlockSize, RoundTrip: func(m message.Message) (message.Message, error) {
		m.Payload = bytes.Clone(m.Payload)
		resp := s.Serve(t.Context(), Scope{}, m, 0, handlerFunc(func(req message.Message, body io.Reader) Response {
			resp := echo(req, body)
			resp.Options = long
			return resp
		}))
		if coapmsg.Size(m) > 1232 || coapmsg.Size(resp) > 1152 {
			t.Errorf("a request of %d bytes had a response of %d", coapmsg.Size(m), coapmsg.Size(resp))
		}
		return resp, nil
	}}
	for _, opts := range []message.Options{nil, long} {
		if resp, err := c.send(message.Message{Code: codes.POST, Options: opts}, fromBytes(make([]byte, 3000)), 3000); len(resp.Payload) != 3000 {
			t.Errorf("got %d bytes, %v", len(resp.Payload), err)
		}
	}
}

// A request that is repeated with Echo must be the same, Request-Tag included.
func TestNextIsTheSameUntilAccepted(t *testing.T) {
	u, tags := NewUpload(message.Message{Code: codes.POST}, fromBytes(make([]byte, 100))), byte(0)
	u.NewTag = func() []byte { tags++; return []byte{tags} }
	first, _ := u.Next(Fit{BlockSize: 64, Room: 1232})
	if again, _ := u.Next(Fit{BlockSize: 16, Room: 1232}); !reflect.DeepEqual(first, again) {
		t.Errorf("%v became %v", first, again)
	}
	if err := u.Rewind(); err != nil {
		t.Fatal(err)
	}
	if anew, _ := u.Next(Fit{BlockSize: 64, Room: 1232}); reflect.DeepEqual(first.Options, anew.Options) {
		t.Error("an upload that starts over has the same Request-Tag")
	}
}

func TestOuterBlocksAreSmallestWhereThereIsNoRoom(t *testing.T) {
	protected := message.Message{Code: codes.POST, Options: message.Options{{ID: coapmsg.OSCORE}}, Payload: make([]byte, 100)}
	if m, err := NewOuter(protected, 0).Next(Fit{BlockSize: 16, Room: 40}); len(m.Payload) != coapmsg.MinBlockSize {
		t.Errorf("got %d bytes, %v", len(m.Payload), err)
	}
}

func TestOuterResponseInOneMessageHasTheLimitToo(t *testing.T) {
	for size, fits := range map[int]bool{10: true, 11: false} {
		o := NewOuter(message.Message{Code: codes.POST}, 10)
		if _, err := o.Next(Fit{BlockSize: 64, Room: 1232}); err != nil {
			t.Fatal(err)
		}
		if done, err := o.Accept(message.Message{Code: codes.Changed, Payload: make([]byte, size)}); done != fits || (err == nil) != fits {
			t.Errorf("%d bytes: done is %v, with %v", size, done, err)
		}
	}
}
