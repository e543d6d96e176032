package device_test

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/coap/device"
	"github.com/tarn/tarn/coap/internal/coaptest"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/nettest"
	"github.com/tarn/tarn/internal/wire/coapmsg"
)

// A site is a device and a server that echoes each body, on a network in memory.
type site struct {
	*nettest.Network
	*coaptest.Pair
	t       *testing.T // that of the bubble
	client  *device.Client
	link    *nettest.Link
	server  *coap.Server
	limits  coap.Limits // of the server, from its next start
	handled atomic.Int32
}

func withSite(t *testing.T, pair *coaptest.Pair, faults nettest.Faults, test func(*site)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := &site{Network: nettest.NewNetwork(faults), Pair: pair, t: t}
		s.link = s.Link("10.0.0.2:0", coaptest.ServerAddr.String())
		s.client = &device.Client{EDHOC: pair.Sensor, Link: s.link, Now: s.link.Now, Rand: rand.Reader}
		s.start()
		defer func() { s.server.Close() }()
		test(s)
	})
}

func (s *site) start() {
	if s.server != nil {
		s.server.Close()
		synctest.Wait()
	}
	s.server = &coap.Server{EDHOC: s.Gateway, Limits: s.limits, Handler: coap.HandlerFunc(func(r *coap.Request) *coap.Response {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return coap.Errorf(coap.BadRequest, "%v", err)
		}
		s.handled.Add(1)
		switch r.Target() {
		case "/slow":
			time.Sleep(20 * time.Second)
		case "/large":
			body = make([]byte, 3000)
		case "/a%20b/c?d=e":
			return coap.Errorf(coap.NotFound, "no\nsuch")
		}
		return coap.Bytes(coap.Changed, body)
	})}
	go s.server.Serve(s.Listen(coaptest.ServerAddr.String())) //nolint:errcheck // It ends with the test.
}

func post(path string, body []byte) device.Request {
	return device.Request{Method: codes.POST, Path: []string{path}, Body: body}
}

func (s *site) echo(t *testing.T, req device.Request) {
	t.Helper()
	resp, err := s.client.Do(req)
	if err != nil || resp.Err() != nil || !bytes.Equal(resp.Body, req.Body) {
		t.Fatalf("%d bytes came back as %d: %v, %v", len(req.Body), len(resp.Body), err, resp.Err())
	}
}

func count(datagrams []nettest.Datagram, match func(message.Message) bool) (n int) {
	for _, d := range datagrams {
		if match(coaptest.Parse(d.Data)) {
			n++
		}
	}
	return n
}

func isMessage1(m message.Message) bool {
	return coapmsg.EDHOCResource.IsTargetOf(m) && len(m.Payload) > 0 && m.Payload[0] == coapmsg.PrefixMessage1
}

var classic = coaptest.NewPair("classic")

func TestEveryKindOfHandshakeCarriesBlocksBothWays(t *testing.T) {
	message4 := func(gateway, sensor *edhoc.Config) { gateway.Message4, sensor.Message4 = true, true }
	for name, pair := range map[string]*coaptest.Pair{
		"classic": classic, "message_4": coaptest.NewPair("classic-sig", message4), "pq-kem": coaptest.NewPair("pq-kem"),
		"pq-sig": coaptest.NewPair("pq-sig"), "cnsa": coaptest.NewPair("cnsa"), "pq-psk": coaptest.NewPair("pq-psk"),
	} {
		t.Run(name, func(t *testing.T) {
			for _, size := range []int{64, 0} {
				withSite(t, pair, nettest.Faults{}, func(s *site) {
					t := s.t
					sent := s.Record()
					s.client.BlockSize = size
					s.echo(t, post("echo", bytes.Repeat([]byte("0123456789"), 300)))
					for _, d := range sent.Datagrams() {
						if len(d.Data) > 1232 || size > 0 && len(d.Data) > 2*size {
							t.Fatalf("a datagram has %d bytes, with blocks of %d", len(d.Data), size)
						}
					}
				})
			}
		})
	}
}

func TestEachRequestRunsOnceOverABadLink(t *testing.T) {
	pair := coaptest.NewPair("pq-kem")
	for seed := range uint64(10) {
		withSite(t, pair, nettest.Faults{Seed: seed, Loss: 0.15, Repeat: 0.2, Reorder: 0.2}, func(s *site) {
			t := s.t
			s.client.MaxRetransmit = 8
			for i := range 10 {
				s.echo(t, post("echo", bytes.Repeat([]byte{byte(i)}, 250*i)))
			}
			if n := s.handled.Load(); n != 10 {
				t.Errorf("seed %d: 10 requests ran %d times", seed, n)
			}
		})
	}
}

func TestRetransmissionBacksOffAndEnds(t *testing.T) {
	withSite(t, classic, nettest.Faults{Loss: 1}, func(s *site) {
		t := s.t
		sent := s.Record()
		if _, err := s.client.Do(post("echo", nil)); !errors.Is(err, device.ErrTimeout) || errors.Is(err, device.ErrOutcomeUnknown) {
			t.Errorf("got %v", err)
		}
		all := sent.Datagrams()
		first := all[1].Time.Sub(all[0].Time)
		if len(all) != 5 || first < 2*time.Second || first > 3*time.Second || s.link.Now() != 31*first || !bytes.Equal(all[0].Data, all[4].Data) {
			t.Errorf("%d transmissions in %v, the second after %v", len(all), s.link.Now(), first)
		}
	})
}

func TestSeparateResponseIsAwaitedAndAcknowledged(t *testing.T) {
	withSite(t, classic, nettest.Faults{}, func(s *site) {
		t := s.t
		s.client.MaxRetransmit = 1
		s.echo(t, post("echo", nil))
		sent := s.Record()
		s.echo(t, post("slow", []byte("x")))
		time.Sleep(time.Minute)
		if n := count(sent.Datagrams(), func(m message.Message) bool { return m.Type == message.Confirmable && m.Code == codes.Changed }); n != 1 {
			t.Errorf("the response was sent %d times", n)
		}
	})
}

func TestEchoProvesTheAddress(t *testing.T) {
	withSite(t, coaptest.NewPair("pq-sig"), nettest.Faults{}, func(s *site) {
		t := s.t
		s.limits.Allowance = 1 // Within its allowance a server demands no Echo.
		s.start()
		sent := s.Record()
		must.Succeed(t, s.client.Connect())
		if count(sent.Datagrams(), func(m message.Message) bool { _, challenge := coapmsg.EchoOf(m); return challenge }) == 0 {
			t.Error("the handshake met no challenge")
		}
		// From a new address, a large response waits for an Echo under OSCORE.
		s.link.Socket = s.Listen("10.0.0.3:0")
		s.client.BlockSize = 1024
		resp := must.Get(s.client.Do(device.Request{Method: codes.GET, Path: []string{"large"}}))
		if len(resp.Body) != 3000 {
			t.Errorf("got %d bytes: %v", len(resp.Body), resp.Err())
		}
	})
}

func TestAfterARestartOnlyAnIdempotentRequestIsRepeated(t *testing.T) {
	withSite(t, classic, nettest.Faults{}, func(s *site) {
		t := s.t
		req := post("echo", []byte("x"))
		s.echo(t, req)
		s.start()
		if _, err := s.client.Do(req); !errors.Is(err, device.ErrOutcomeUnknown) {
			t.Errorf("got %v", err)
		}
		s.echo(t, req)
		s.start()
		req.Idempotent = true
		s.echo(t, req)
		if n := s.handled.Load(); n != 3 {
			t.Errorf("%d requests ran", n)
		}
	})
}

func TestRestartDuringAHandshake(t *testing.T) {
	withSite(t, coaptest.NewPair("pq-kem"), nettest.Faults{Delay: time.Second / 4}, func(s *site) {
		t := s.t
		sent := s.Record()
		time.AfterFunc(time.Second*3/8, s.start)
		s.echo(t, post("echo", nil))
		if n := count(sent.Datagrams(), isMessage1); n != 2 {
			t.Errorf("%d handshakes", n)
		}
	})
}

func TestUnprotectedAnswersDoNotDisplaceTheResponse(t *testing.T) {
	for _, forged := range []message.Message{
		{Type: message.Acknowledgement, Code: codes.Changed, Payload: []byte("forged")},
		{Type: message.Acknowledgement, Code: codes.Changed, Options: message.Options{{ID: coapmsg.OSCORE}}, Payload: []byte("forged under OSCORE")},
		{Type: message.Acknowledgement, Code: codes.Unauthorized},
		{Type: message.Reset},
	} {
		withSite(t, classic, nettest.Faults{Delay: time.Millisecond}, func(s *site) {
			t := s.t
			must.Succeed(t, s.client.Connect())
			s.client.Link = forger{s.link, func(req message.Message) {
				forged.MessageID = req.MessageID
				if forged.Code != codes.Empty {
					forged.Token = req.Token
				}
				s.Inject(nettest.Datagram{From: coaptest.ServerAddr, To: addrOf(s.link), Data: coaptest.Encode(forged)})
			}}
			s.echo(t, post("echo", []byte("true")))
		})
	}
}

// A forger answers each request before the server can.
type forger struct {
	*nettest.Link
	answer func(message.Message)
}

func (f forger) Send(datagram []byte) error {
	f.answer(coaptest.Parse(datagram))
	return f.Link.Send(datagram)
}

func addrOf(l *nettest.Link) netip.AddrPort { return l.Socket.LocalAddr().(*net.UDPAddr).AddrPort() }

func TestSessionEndsWithItsLifetimeOrItsTrust(t *testing.T) {
	withSite(t, coaptest.NewPair("classic"), nettest.Faults{}, func(s *site) {
		t := s.t
		sent := s.Record()
		s.client.SessionLifetime = time.Minute
		for range 3 {
			s.echo(t, post("echo", nil))
			time.Sleep(40 * time.Second)
		}
		if n := count(sent.Datagrams(), isMessage1); n != 2 {
			t.Errorf("%d handshakes", n)
		}
		s.SensorTrust.Replace(classic.SensorTrust) // another gateway, with the same kid
		if _, err := s.client.Do(post("echo", nil)); !errors.Is(err, edhoc.ErrAuthentication) {
			t.Errorf("got %v", err)
		}
		synctest.Wait()
		if n := s.server.Stats().Handshakes; n != 0 {
			t.Errorf("the server was not told, and holds %d handshakes", n)
		}
	})
}

func TestRefusalsNameTheirCause(t *testing.T) {
	withSite(t, coaptest.NewPair("classic"), nettest.Faults{}, func(s *site) {
		t := s.t
		resp := must.Get(s.client.Do(device.Request{Method: codes.GET, Path: []string{"a b", "c"}, Query: []string{"d=e"}}))
		must.Fail(t, resp.Err(), `4.04 Not Found (no\nsuch)`)
		s.client.MaxResponse = 2999
		_, err := s.client.Do(post("large", nil))
		must.Fail(t, err, "over the limit of 2999")
		_, err = s.client.Do(post(strings.Repeat("x", 256), nil))
		must.Fail(t, err, "over the limit of 255")
		s.GatewayTrust.Replace(new(cred.Set))
		if _, refused := errors.AsType[*edhoc.PeerError](s.client.Connect()); !refused {
			t.Error("an untrusted device was not refused")
		}
		s.client.BlockSize = 100
		must.Fail(t, s.client.Connect(), "power of two")
	})
}

func TestNothingIsSentWithoutRandomness(t *testing.T) {
	withSite(t, classic, nettest.Faults{}, func(s *site) {
		t := s.t
		sent := s.Record()
		s.client.Rand = nil
		if err := s.client.Connect(); !errors.Is(err, device.ErrNoRandomness) {
			t.Errorf("got %v", err)
		}
		s.client.Rand = iotest.ErrReader(errors.New("the generator is stuck"))
		must.Fail(t, s.client.Connect(), "message_1", "the generator is stuck") // so the keys come from Rand too
		if n := len(sent.Datagrams()); n > 0 {
			t.Errorf("sent %d datagrams", n)
		}
	})
}
