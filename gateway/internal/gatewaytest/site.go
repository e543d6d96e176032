// Package gatewaytest gives the tests of a gateway's clients a gateway, on a network in memory.
package gatewaytest

import (
	"context"
	"log/slog"
	"net"
	"net/netip"
	"sync/atomic"
	"testing"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/nettest"
)

const address = "10.0.0.1:5683"

// A Site is a gateway and the peers that it trusts. Make it inside a bubble of package synctest.
type Site struct {
	*gateway.Objects
	*nettest.Network

	around atomic.Pointer[coap.HandlerFunc]
	t      *testing.T
	keys   map[string]*cred.Key
}

// New starts a gateway with the default rules, which trusts a key for each of the names.
func New(t *testing.T, store gateway.Store, names ...string) *Site {
	t.Helper()
	profile := must.Get(edhoc.ParseProfile("classic"))
	s := &Site{
		Objects: &gateway.Objects{Store: store, Logger: slog.New(slog.DiscardHandler)}, Network: nettest.NewNetwork(nettest.Faults{}),
		t: t, keys: map[string]*cred.Key{"gateway": must.Get(profile.GenerateKey(edhoc.Responder, "gateway", nil))},
	}
	for _, name := range names {
		s.keys[name] = must.Get(profile.GenerateKey(edhoc.Initiator, name, nil))
	}
	server := &coap.Server{EDHOC: s.endpoint("gateway", names...), Handler: coap.HandlerFunc(func(r *coap.Request) *coap.Response {
		if around := s.around.Load(); around != nil {
			return (*around)(r)
		}
		return s.ServeCoAP(r)
	})}
	socket := s.Listen(address)
	go func() { _ = server.Serve(socket) }() // until Close
	t.Cleanup(func() { _ = server.Close() })
	return s
}

func (s *Site) endpoint(name string, trusts ...string) *edhoc.Endpoint {
	var trusted []*cred.Credential
	for _, peer := range trusts {
		trusted = append(trusted, s.keys[peer].Credential())
	}
	return must.Get(edhoc.NewEndpoint(edhoc.Config{Keys: []*cred.Key{s.keys[name]}, Trust: must.Get(cred.NewSet(trusted...))}))
}

// Client returns a new client with the key of that name.
func (s *Site) Client(name string) *coap.Client {
	client := &coap.Client{
		Servers: []string{"coap://" + address}, EDHOC: s.endpoint(name, "gateway"),
		DialPacket: func(context.Context, string) (net.PacketConn, net.Addr, error) {
			return s.Listen("10.0.1.1:0"), net.UDPAddrFromAddrPort(netip.MustParseAddrPort(address)), nil
		},
	}
	s.t.Cleanup(func() { _ = client.Close() })
	return client
}

// Fingerprint returns that of the key of that name.
func (s *Site) Fingerprint(name string) cred.Fingerprint {
	return s.keys[name].Credential().Fingerprint()
}

// SetReachable loses every datagram, or none.
func (s *Site) SetReachable(reachable bool) {
	s.SetFilter(func(nettest.Datagram) bool { return reachable })
}

// Intercept gives each request to a handler, which may pass it on to ServeCoAP.
func (s *Site) Intercept(around coap.HandlerFunc) { s.around.Store(&around) }
