package device

import (
	"crypto/rand"
	"errors"
	"testing"
	"time"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"

	"github.com/tarn/tarn/coap/internal/coaptest"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/wire/coapmsg"
	"github.com/tarn/tarn/oscore"
)

// A scripted server is a Link that answers as no server of ours would. Its clock
// moves only while the client waits.
type scripted struct {
	keys     *oscore.Context
	answer   func(s *scripted, req message.Message)
	requests int
	queue    [][]byte
	now      time.Duration
}

// withScript returns a client that has a session with a scripted server.
func withScript(answer func(*scripted, message.Message)) (*Client, *scripted) {
	keys := func(sender, recipient byte) *oscore.Context {
		return must.Get(oscore.NewContext(oscore.Config{
			MasterSecret: []byte("a secret for tests"), SenderID: []byte{sender}, RecipientID: []byte{recipient},
		}))
	}
	s := &scripted{keys: keys(1, 0), answer: answer}
	return &Client{Link: s, Now: func() time.Duration { return s.now }, Rand: rand.Reader, session: &session{keys: keys(0, 1)}}, s
}

func (s *scripted) Send(datagram []byte) error {
	if s.requests++; s.requests > 100 {
		return errors.New("the client does not give up")
	}
	s.answer(s, coaptest.Parse(datagram))
	return nil
}

func (s *scripted) Receive(deadline time.Duration) (datagram []byte, _ error) {
	if len(s.queue) == 0 {
		s.now = deadline
		return nil, nil
	}
	datagram, s.queue = s.queue[0], s.queue[1:]
	return datagram, nil
}

func (s *scripted) reply(req, resp message.Message) {
	resp.Type, resp.MessageID, resp.Token = message.Acknowledgement, req.MessageID, req.Token
	s.queue = append(s.queue, coaptest.Encode(resp))
}

func (s *scripted) replyProtected(req, resp message.Message, ownNonce bool) {
	_, exchange, err := s.keys.UnprotectRequest(req)
	if err != nil {
		panic(err)
	}
	if ownNonce {
		exchange.UseOwnPartialIV()
	}
	s.reply(req, must.Get(exchange.ProtectResponse(resp)))
}

var (
	emptyPost     = message.Message{Code: codes.POST}
	echoChallenge = message.Message{Code: codes.Unauthorized, Options: message.Options{{ID: coapmsg.Echo, Value: []byte("prove it")}}}
)

// Such a server may have acted on the request before it lost its replay window.
func TestAChallengeWithItsOwnNonceIsNotAnswered(t *testing.T) {
	c, s := withScript(func(s *scripted, req message.Message) { s.replyProtected(req, echoChallenge, true) })
	if _, err := c.transfer(emptyPost, nil); !errors.Is(err, errStateLost) || s.requests != 1 {
		t.Errorf("got %v after %d requests", err, s.requests)
	}
}

func TestChallengesEnd(t *testing.T) {
	for name, answer := range map[string]func(*scripted, message.Message){
		"protected":   func(s *scripted, req message.Message) { s.replyProtected(req, echoChallenge, false) },
		"unprotected": func(s *scripted, req message.Message) { s.reply(req, echoChallenge) },
	} {
		c, s := withScript(answer)
		if _, err := c.transfer(emptyPost, nil); err == nil || s.requests != 1+coapmsg.MaxChallenges {
			t.Errorf("%s: got %v after %d requests", name, err, s.requests)
		}
	}
}

func TestAnUnknownCriticalOptionIsRefused(t *testing.T) {
	c, _ := withScript(func(s *scripted, req message.Message) {
		s.replyProtected(req, message.Message{Code: codes.Changed, Options: message.Options{{ID: 65001}}}, false)
	})
	_, err := c.transfer(emptyPost, nil)
	must.Fail(t, err, "critical option 65001")
}

func TestAResponseThatAnnouncesNoSizeIsBounded(t *testing.T) {
	c, s := withScript(func(s *scripted, req message.Message) {
		const moreOf1024 = 0x0e
		block := coapmsg.SetUint(nil, message.Block2, uint32(s.requests-1)<<4|moreOf1024)
		s.replyProtected(req, message.Message{Code: codes.Content, Options: block, Payload: make([]byte, 1024)}, false)
	})
	_, err := c.transfer(message.Message{Code: codes.GET}, nil)
	must.Fail(t, err, "over the limit of 4096")
	if s.requests != 5 {
		t.Errorf("%d blocks were fetched", s.requests)
	}
}

// A handshake's messages have only their token to tie them to a request.
func TestAResponseWithAnotherTokenIsPassedOver(t *testing.T) {
	c, _ := withScript(func(s *scripted, req message.Message) {
		s.reply(message.Message{MessageID: req.MessageID, Token: []byte("other")}, message.Message{Code: codes.BadRequest})
		s.reply(req, message.Message{Code: codes.Changed})
	})
	if resp, err := c.exchange(emptyPost, func(message.Message) verdict { return accepted }); err != nil || resp.Code != codes.Changed {
		t.Errorf("got %v, %v", resp.Code, err)
	}
}

// Otherwise a delayed block of one upload could pass for a block of the next (RFC 9175, Section 3.5.1).
func TestAnUploadDoesNotShareItsTagWithOneThatFailed(t *testing.T) {
	tags := map[string]bool{}
	c, _ := withScript(func(s *scripted, req message.Message) {
		if inner, _, err := s.keys.UnprotectRequest(req); err == nil {
			tag, _ := coapmsg.Get(inner.Options, coapmsg.RequestTag)
			tags[string(tag)] = true
		}
	})
	for range 3 {
		if _, err := c.transfer(emptyPost, make([]byte, 3000)); !errors.Is(err, ErrTimeout) {
			t.Fatal(err)
		}
	}
	if len(tags) != 3 {
		t.Errorf("three uploads had the tags %v", tags)
	}
}

func TestKeysAreReplacedBeforeTheirUsageLimit(t *testing.T) {
	pair := coaptest.NewPair("classic")
	for used, want := range map[uint64]bool{oscore.UsageLimit - 1: true, oscore.UsageLimit: false} {
		c, _ := withScript(nil)
		c.EDHOC, c.session.peer = pair.Sensor, pair.GatewayKey.Credential()
		c.session.keys = must.Get(oscore.NewContext(oscore.Config{MasterSecret: []byte("a secret for tests"), SenderID: []byte{0}, Sequence: used}))
		if got := c.hasSession(); got != want {
			t.Errorf("after %d messages the session serves: %t", used, got)
		}
	}
}

// An empty message has no token, so only its ID ties it to a request (RFC 7252, Section 4.4).
func TestAnEmptyMessageWithAnotherIDDoesNotEndRetransmission(t *testing.T) {
	for _, kind := range []message.Type{message.Acknowledgement, message.Reset} {
		c, s := withScript(func(s *scripted, req message.Message) {
			s.queue = append(s.queue, coaptest.Encode(message.Message{Type: kind, MessageID: req.MessageID ^ 1}))
		})
		if _, err := c.transfer(emptyPost, nil); !errors.Is(err, ErrTimeout) || s.requests != 1+coapmsg.DefaultMaxRetransmit {
			t.Errorf("%v: got %v after %d requests", kind, err, s.requests)
		}
	}
}

// Anyone on the path can change the outer code and options of a protected response.
func TestAVerifiedResponseIsNoChallengeWhateverItsOutside(t *testing.T) {
	c, s := withScript(func(s *scripted, req message.Message) {
		_, exchange, err := s.keys.UnprotectRequest(req)
		if err != nil {
			return
		}
		outer := must.Get(exchange.ProtectResponse(message.Message{Code: codes.Changed}))
		outer.Code, outer.Options = codes.Unauthorized, coapmsg.Set(outer.Options, coapmsg.Echo, []byte("again"))
		s.reply(req, outer)
	})
	if resp, err := c.transfer(emptyPost, nil); err != nil || resp.Code != codes.Changed || s.requests != 1 {
		t.Errorf("got %v, %v after %d requests", resp.Code, err, s.requests)
	}
}
