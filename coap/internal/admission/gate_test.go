package admission

import (
	"bytes"
	"encoding/hex"
	"log/slog"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"

	"github.com/tarn/tarn/coap/internal/coaptest"
	"github.com/tarn/tarn/coap/internal/drain"
	"github.com/tarn/tarn/coap/internal/event"
	"github.com/tarn/tarn/coap/internal/messaging"
	"github.com/tarn/tarn/coap/internal/proof"
	"github.com/tarn/tarn/coap/internal/quota"
	"github.com/tarn/tarn/coap/internal/session"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/nettest"
	"github.com/tarn/tarn/internal/wire/coapmsg"
	"github.com/tarn/tarn/oscore"
)

// A bench is a gate that serves a job only when it is told to, before a verifier
// that accepts nothing.
type bench struct {
	*testing.T
	*coaptest.Pair
	network *nettest.Network
	wire    *nettest.Recorder
	gate    *Gate
	nextID  int32

	passedOn []message.Message // to the verifier
}

func (*bench) Refused(event.Refusal)                                                                {}
func (*bench) Began(*edhoc.Handshake)                                                               {}
func (*bench) EDHOC(bool, int, messaging.Remote, []byte)                                            {}
func (*bench) Handshake(*edhoc.Handshake, *session.Session, error, messaging.Remote, time.Duration) {}
func (*bench) Message(bool, *session.Session, message.Message)                                      {}

func (*bench) Repeat(*messaging.Request) bool                    { return false }
func (*bench) Resume(*messaging.Request) (message.Message, bool) { return message.Message{}, false }
func (b *bench) Serve(_ *session.Inbound, _ *messaging.Request, m message.Message) (bool, error) {
	b.passedOn = append(b.passedOn, m)
	return false, oscore.ErrDecrypt
}

func simulate(t *testing.T, test func(*bench)) {
	t.Helper()
	simulateProfile(t, "classic", test)
}

func simulateProfile(t *testing.T, profile string, test func(*bench)) {
	t.Helper()
	p, log := coaptest.NewPair(profile), slog.New(slog.DiscardHandler)
	synctest.Test(t, func(t *testing.T) {
		b := &bench{T: t, Pair: p, network: nettest.NewNetwork(nettest.Faults{})}
		b.wire = b.network.Record()
		manager := must.Get(session.NewManager(t.Context(), session.Config{EDHOC: p.Gateway, Lifetime: time.Hour, Log: log}))
		b.gate = New(t.Context(), Config{
			EDHOC: p.Gateway, Verifier: b, Sessions: session.NewTable(manager, quota.Caps{}, quota.Caps{}, nil),
			Links: func(message.Message) message.Message {
				return message.Message{Code: codes.Content, Payload: make([]byte, 200)}
			},
			Echo: proof.NewKey(time.Hour), Work: new(drain.Group), Timers: coaptest.Timers, BlockSize: 1024, Events: b, Log: log,
			Bytes: 64 << 20, EDHOCMessage: 1 << 16, Handshakes: 1000, HandshakesPerPeer: 10,
		})
		coaptest.Listen(t, b.network, b.gate.Receive)
		test(b)
	})
}

func port(n int) netip.AddrPort {
	return netip.AddrPortFrom(netip.MustParseAddr("10.0.0.3"), uint16(n))
}

// send returns when the gate has received m, and returns the size of its datagram.
func (b *bench) send(from netip.AddrPort, m message.Message) int {
	b.nextID++
	m.MessageID = b.nextID
	data := coaptest.Encode(m)
	b.network.Inject(nettest.Datagram{From: from, To: coaptest.ServerAddr, Data: data})
	synctest.Wait()
	return len(data)
}

func (b *bench) serveAll() {
	for b.gate.queue.len() > 0 {
		b.gate.serveNext()
	}
}

// answers returns what has been sent to an address, and its size.
func (b *bench) answers(to netip.AddrPort) (all []message.Message, size int) {
	for _, d := range b.wire.Datagrams() {
		if d.To == to {
			all, size = append(all, coaptest.Parse(d.Data)), size+len(d.Data)
		}
	}
	return all, size
}

func edhocRequest(prefix, msg []byte) message.Message {
	return message.Message{Code: codes.POST, Options: coapmsg.EDHOCResource.Options(), Payload: slices.Concat(prefix, msg)}
}

func (b *bench) opening() (*edhoc.Handshake, message.Message) {
	h := b.Sensor.Initiate([]byte{0x37})
	return h, edhocRequest([]byte{coapmsg.PrefixMessage1}, must.Get(h.Next(nil)))
}

func TestHandshakesUnderWayAreServedFirst(t *testing.T) {
	simulate(t, func(b *bench) {
		const count = 20 // A worker that chose at random would not get them all right.
		var lastMessages []message.Message
		for n := range count {
			h, m := b.opening()
			b.send(port(1+n), m)
			b.serveAll()
			answers, _ := b.answers(port(1 + n))
			message3 := must.Get(h.Next(answers[0].Payload))
			id, _ := h.PeerConnID()
			lastMessages = append(lastMessages, edhocRequest(edhoc.AppendConnID(nil, id), message3))
		}
		_, opening := b.opening()
		for n := range count { // These come from the same addresses, and arrive earlier.
			b.send(port(1+n), opening)
		}
		for n, m := range lastMessages {
			b.send(port(1+n), m)
		}
		for range count {
			b.gate.serveNext()
		}
		if made := b.gate.cfg.Sessions.Len(); made != count {
			t.Errorf("%d of the first %d jobs finished a handshake", made, count)
		}
	})
}

// exchange sends an EDHOC message from port 1 under a message ID, and returns the answer's payload.
func (b *bench) exchange(id int32, m message.Message) []byte {
	before, _ := b.answers(port(1))
	b.nextID = id
	b.send(port(1), m)
	b.serveAll()
	after, _ := b.answers(port(1))
	if len(after) != len(before)+1 {
		b.Fatalf("request %d got %d answers", id, len(after)-len(before))
	}
	return after[len(before)].Payload
}

func following(h *edhoc.Handshake, answer []byte) message.Message {
	msg := must.Get(h.Next(answer))
	id, _ := h.PeerConnID()
	return edhocRequest(edhoc.AppendConnID(nil, id), msg)
}

func TestReplyIsKeptUntilTheNextMessageShowsThatItArrived(t *testing.T) {
	simulateProfile(t, "pq-kem", func(b *bench) {
		h, request := b.opening()
		answer := b.exchange(0, request)
		for id := range int32(2) {
			if again := b.exchange(id, request); !bytes.Equal(again, answer) {
				t.Fatalf("the duplicate of request %d got another answer", id)
			}
			next := following(h, answer)
			answer = b.exchange(id+1, next)
			if late := b.exchange(id, request); !bytes.Equal(late, superseded.Payload) {
				t.Errorf("a late duplicate of request %d got %x", id, late)
			}
			request = next
		}
		if got, want := b.gate.replies.Bytes(), 3*quota.MessageOverhead+coapmsg.Size(message.Message{}); got != want || b.gate.Handshakes() != 0 {
			t.Errorf("the replies take %d bytes in place of %d, and %d handshakes are open", got, want, b.gate.Handshakes())
		}
	})
}

// Under method kem message_2 has no MAC, so it does not show that its sender has message_1.
func TestMessageThatProvesNothingFreesNoReply(t *testing.T) {
	simulateProfile(t, "pq-kem", func(b *bench) {
		b.gate.cfg.Reverse = true
		trigger := edhocRequest(nil, nil)
		b.exchange(0, trigger)
		b.gate.accounts.Values()[0].prove() // or else message_1 would be withheld
		message1 := b.exchange(1, trigger)
		b.exchange(2, following(b.Sensor.Respond(nil).Reversed(), message1))
		if again := b.exchange(1, trigger); !bytes.Equal(again, message1) {
			t.Errorf("the duplicate got %x", again)
		}
	})
}

// Some answers are sent without a look at the account. Were the credit for their
// requests left standing, it could be spent a second time.
func TestCreditIsNotSpentTwice(t *testing.T) {
	victim, links := port(1), message.Message{Code: codes.GET, Options: coapmsg.CoreResource.Options()}
	for name, gather := range map[string]func(*bench) (sent int){
		"refused by OSCORE": func(b *bench) (sent int) {
			inOneBlock := message.Options{{ID: coapmsg.OSCORE, Value: []byte{9, 0, 5}}, {ID: message.Block1, Value: []byte{6}}}
			for range 50 {
				sent += b.send(victim, message.Message{Code: codes.POST, Options: inOneBlock, Payload: make([]byte, 9)})
				b.serveAll()
			}
			return sent
		},
		"challenged under load": func(b *bench) (sent int) {
			for n := 2; !b.gate.loaded(); n++ {
				b.send(port(n), links)
			}
			for range 50 {
				sent += b.send(victim, links)
			}
			b.serveAll()
			return sent
		},
	} {
		simulate(t, func(b *bench) {
			sent := b.send(victim, links) // It opens the account.
			b.serveAll()
			sent += gather(b)
			for range 30 {
				sent += b.send(victim, links)
				b.serveAll()
			}
			if answers, size := b.answers(victim); len(answers) != 81 || size > proof.Amplification*sent {
				t.Errorf("%s: %d bytes were answered with %d in %d datagrams", name, sent, size, len(answers))
			}
		})
	}
}

func TestFullQueueKeepsNothingOfWhatItDrops(t *testing.T) {
	simulate(t, func(b *bench) {
		_, m := b.opening()
		b.gate.queue.maxBytes = 1
		b.send(port(1), m)
		b.gate.queue.maxBytes = 1 << 20
		b.nextID-- // the retransmission
		b.send(port(1), m)
		b.serveAll()
		if answers, _ := b.answers(port(1)); len(answers) != 1 || answers[0].Code != codes.Changed || b.gate.queue.bytes.Load() != 0 {
			t.Errorf("got %v, and %d bytes are queued", answers, b.gate.queue.bytes.Load())
		}
	})
}

// A released client starts its handshake again when it reads these very bytes.
func TestUnknownHandshakeIsAWireConstant(t *testing.T) {
	simulate(t, func(b *bench) {
		b.send(port(1), edhocRequest([]byte{5}, []byte{0x41, 0}))
		b.serveAll()
		const golden = "01781d756e6b6e6f776e20636f6e6e656374696f6e206964656e746966696572"
		if answers, _ := b.answers(port(1)); hex.EncodeToString(answers[0].Payload) != golden {
			t.Errorf("got %x", answers[0].Payload)
		}
	})
}
