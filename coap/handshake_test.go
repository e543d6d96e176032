package coap

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/tarn/tarn/coap/internal/coaptest"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/nettest"
)

func TestEveryProfileCarriesBodiesBothWays(t *testing.T) {
	for _, profile := range edhoc.Profiles() {
		for _, blockSize := range []int{64, 1024} {
			t.Run(fmt.Sprint(profile, "/", blockSize), func(t *testing.T) {
				simulate(t, profile.String(), func(w *world) {
					var peer Peer
					w.serve(&Server{Handler: HandlerFunc(func(r *Request) *Response {
						peer = *r.Peer
						return w.shelf.ServeCoAP(r)
					})})
					c := w.dial(&Client{Transmission: Transmission{BlockSize: blockSize}})
					secret := []byte("a reading that must stay secret")
					wantEcho(w.T, c, secret)
					wantEcho(w.T, c, bytes.Repeat(secret, 100))

					w.wantSessions(1)
					w.wantCalls(2)
					if peer.Name != "sensor" || peer.Profile != profile.String() || peer.Protection != profile.Protection() ||
						peer.ID != w.SensorKey.Credential().Fingerprint().String() {
						w.Errorf("the handler was told of %+v", peer)
					}
					for _, d := range w.wire.Datagrams() {
						if bytes.Contains(d.Data, secret[:8]) || bytes.Contains(d.Data, []byte("echo")) {
							w.Fatalf("plaintext on the wire: %q", d.Data)
						}
						if len(d.Data) > blockSize+64 {
							w.Fatalf("a datagram of %d bytes", len(d.Data))
						}
					}
				})
			})
		}
	}
}

func TestSmallestBlocksFitTheSlowestLoRaWANFrame(t *testing.T) {
	simulate(t, "pq-kem", func(w *world) {
		w.serve(&Server{})
		w.connect(&Client{Transmission: Transmission{BlockSize: 16}})
		for _, d := range w.wire.Datagrams() {
			if len(d.Data) > 51 {
				w.Fatalf("a datagram of %d bytes: %v", len(d.Data), parse(d.Data).Options)
			}
		}
	})
}

func TestTraceShowsEachHandshakeMessage(t *testing.T) {
	for profile, want := range map[string][]int{
		"classic": {37, 45, 19},
		"pq-sig":  {806, 3196, 2443},
		"pq-kem":  {806, 773, 789, 804, 35},
	} {
		simulate(t, profile, func(w *world) {
			var sizes [2][]int
			trace := func(side int) *Trace {
				return &Trace{EDHOC: func(m EDHOCMessage) {
					if sizes[side] = append(sizes[side], len(m.Data)); m.Number != len(sizes[side]) || m.Sent != (m.Number%2 == side) || m.Remote == nil {
						w.Errorf("%s: message %d is traced as %d, sent %v, with %v", profile, len(sizes[side]), m.Number, m.Sent, m.Remote)
					}
				}}
			}
			w.serve(&Server{Trace: trace(0)})
			w.connect(&Client{Trace: trace(1)})
			if !slices.Equal(sizes[0], want) || !slices.Equal(sizes[1], want) {
				w.Errorf("%s: traced %v, want %v on both sides", profile, sizes, want)
			}
		})
	}
}

func TestRefusalIsPromptAndToldApart(t *testing.T) {
	for _, profile := range []string{"classic", "classic-sig", "pq-sig", "pq-kem", "pq-ikr"} {
		for _, distrustful := range []string{"server", "client"} {
			t.Run(profile+"/"+distrustful, func(t *testing.T) {
				simulate(t, profile, func(w *world) {
					srv := w.serve(&Server{})
					set, impostor := w.GatewayTrust, newPair(profile).SensorKey
					if distrustful == "client" {
						set, impostor = w.SensorTrust, newPair(profile).GatewayKey
					}
					honest := must.Get(cred.NewSet(set.Credentials()...))
					set.Replace(must.Get(cred.NewSet(impostor.Credential())))

					c, began := w.dial(&Client{}), time.Now()
					_, err := c.Get(w.Context(), "/x")
					wantError(w.T, err, ErrRefused, serverAddress)
					_, err = c.Connect(w.Context())
					wantError(w.T, err, ErrRefused)
					if errors.Is(err, ErrUnreachable) || time.Since(began) > time.Second {
						w.Errorf("after %v: %v", time.Since(began), err)
					}
					if stats := srv.Stats(); stats.Sessions != 0 {
						w.Errorf("the server holds %+v", stats)
					}
					w.wantCalls(0)

					set.Replace(honest)
					wantEcho(w.T, c, []byte("next"))
				})
			})
		}
	}
}

func TestRoundTripsToTheFirstResponse(t *testing.T) {
	message4 := func(gateway, sensor *edhoc.Config) { gateway.Message4, sensor.Message4 = true, true }
	for _, tc := range []struct {
		name           string
		pair           *coaptest.Pair
		server, client Combine
		body, want     int
	}{
		{name: "combined", pair: newPair("classic"), want: 2},
		{name: "client declines", pair: newPair("classic"), client: CombineNever, want: 3},
		{name: "server declines", pair: newPair("classic"), server: CombineNever, want: 4},
		{name: "too large for a block", pair: newPair("classic"), body: 1000, want: 3},
		{name: "message_4", pair: newPair("classic", message4), want: 3},
		{name: "five messages", pair: newPair("pq-kem"), want: 4},
		{name: "five messages combined", pair: newPair("pq-kem"), server: CombineExtended, client: CombineExtended, want: 3},
		// message_2 has four blocks and message_3 three, and Echo costs nothing.
		{name: "signatures", pair: newPair("pq-sig"), want: 8},
	} {
		t.Run(tc.name, func(t *testing.T) {
			simulateWith(t, tc.pair, nettest.Faults{}, func(w *world) {
				w.serve(&Server{Combine: tc.server})
				wantEcho(w.T, w.dial(&Client{Combine: tc.client}), noise(tc.body))
				if got := len(w.wire.Datagrams()); got != 2*tc.want {
					w.Errorf("%d datagrams, want %d round trips", got, tc.want)
				}
				w.wantCalls(1)
			})
		})
	}
}

func TestCombinedRequestNeedsTheServersConsent(t *testing.T) {
	for name, tc := range map[string]struct {
		pair   *coaptest.Pair
		client Combine
	}{
		"message_5":        {newPair("pq-kem"), CombineExtended},
		"message_4 wanted": {newPair("classic", func(gateway, _ *edhoc.Config) { gateway.Message4 = true }), CombineStandard},
	} {
		t.Run(name, func(t *testing.T) {
			simulateWith(t, tc.pair, nettest.Faults{}, func(w *world) {
				w.serve(&Server{})
				_, err := w.dial(&Client{Combine: tc.client}).Post(w.Context(), "/x", nil)
				wantError(w.T, err, ErrCombineRefused, "does not allow a combined request")
				w.wantSessions(0)
				w.wantCalls(0)
			})
		})
	}
}

func TestReverseFlow(t *testing.T) {
	for _, profile := range []string{"classic", "pq-sig", "pq-kem", "pq-psk"} {
		t.Run(profile, func(t *testing.T) {
			simulate(t, profile, func(w *world) {
				var first EDHOCMessage
				srv := w.serve(&Server{Reverse: true})
				wantEcho(w.T, w.dial(&Client{Reverse: true, Trace: &Trace{EDHOC: func(m EDHOCMessage) {
					if m.Number == 1 {
						first = m
					}
				}}}), noise(2000))
				if first.Number != 1 || first.Sent {
					w.Errorf("message_1 was %+v, want it from the server", first)
				}

				w.crash(srv)
				w.serve(&Server{})
				_, err := w.dial(&Client{Reverse: true}).Connect(w.Context())
				wantError(w.T, err, nil, "reverse message flow is not enabled")
			})
		})
	}
}

func TestReverseClientStillKnowsWhomItExpects(t *testing.T) {
	p := newPair("classic", func(gateway, _ *edhoc.Config) { gateway.AnyPeer = true })
	simulateWith(t, p, nettest.Faults{}, func(w *world) {
		w.serve(&Server{Reverse: true})
		w.secondSensor()
		w.connect(&Client{Reverse: true})

		w.SensorTrust.Replace(must.Get(cred.NewSet(w.GatewayKey.Credential(), newPair("classic").SensorKey.Credential())))
		_, err := w.dial(&Client{Reverse: true}).Connect(w.Context())
		wantError(w.T, err, cred.ErrAmbiguous)
	})
}

func TestReverseFlowNegotiatesTheSuite(t *testing.T) {
	p := newPair("classic", func(gateway, _ *edhoc.Config) {
		gateway.Profiles = []edhoc.Profile{must.Get(edhoc.ParseProfile("3/3")), must.Get(edhoc.ParseProfile("classic"))}
	})
	simulateWith(t, p, nettest.Faults{}, func(w *world) {
		w.serve(&Server{Reverse: true})
		if info, err := w.dial(&Client{Reverse: true}).Connect(w.Context()); err != nil || info.Peer.Profile != "classic" {
			w.Errorf("got %+v, %v", info, err)
		}
	})
}

func TestSuiteIsNegotiated(t *testing.T) {
	p := newPair("classic", func(_, sensor *edhoc.Config) {
		sensor.Profiles = []edhoc.Profile{must.Get(edhoc.ParseProfile("3/3")), must.Get(edhoc.ParseProfile("classic"))}
	})
	simulateWith(t, p, nettest.Faults{}, func(w *world) {
		w.serve(&Server{})
		if info, err := w.dial(&Client{}).Connect(w.Context()); err != nil || info.Peer.Profile != "classic" {
			w.Errorf("got %+v, %v", info, err)
		}
	})
}

func TestNoCommonSuiteIsNotARefusal(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		w.serve(&Server{})
		_, err := w.dial(&Client{EDHOC: newPair("pq-kem").Sensor}).Connect(w.Context())
		if wantError(w.T, err, nil, "suite"); errors.Is(err, ErrRefused) {
			w.Errorf("%v counts as a refusal", err)
		}
	})
}

func TestFlippedBitInAHandshakeFailsCleanly(t *testing.T) {
	for profile, datagrams := range map[string]int{"classic": 3, "pq-kem": 5} {
		for target := range datagrams {
			simulate(t, profile, func(w *world) {
				w.serve(&Server{})
				seen := 0
				w.net.SetFilter(func(d nettest.Datagram) bool {
					if seen++; seen == target+1 {
						d.Data[len(d.Data)-3] ^= 1
					}
					return true
				})
				if _, err := w.dial(&Client{Combine: CombineNever}).Get(w.Context(), "/x"); err == nil {
					w.Errorf("%s: message_%d was altered, and the request went through", profile, target+1)
				}
				w.wantCalls(0)
				wantEcho(w.T, w.dial(&Client{}), []byte("next"))
			})
		}
	}
}

func TestTraceIsToldThatAServerIsUnreachable(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		var traced error
		_, err := w.dial(&Client{Trace: &Trace{Handshake: func(info HandshakeInfo) { traced = info.Err }}}).Connect(w.Context())
		wantError(w.T, err, ErrUnreachable)
		wantError(w.T, traced, ErrUnreachable)
	})
}

// The second port never received message_2, so message_3 does not prove it to the session.
func TestHandshakeProvesOnlyThePortWhereItBegan(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		w.serve(&Server{})
		w.shelf.set("/x", noise(1000))
		p := w.raw("10.0.0.3:1")
		h, req := p.open()
		last := follow(h, p.ask(req))
		p.move("10.0.0.3:2")
		w.wantCode(p.ask(with(last, w.echoing(p.ask(last)))), Changed)
		p.derive(h)
		w.echoing(p.call(request(GET, "/x", nil)))
	})
}
