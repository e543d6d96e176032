package initiator

import (
	"context"
	"net"
	"testing"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/nettest"
	"github.com/tarn/tarn/store"
)

// serveLines returns a client of a gateway in memory, whose collection "a" has the lines.
func serveLines(t *testing.T, lines ...string) *coap.Client {
	t.Helper()
	profile := must.Get(edhoc.ParseProfile(edhoc.DefaultProfile))
	own, device := must.Get(profile.GenerateKey(edhoc.Responder, "gateway", nil)), must.Get(profile.GenerateKey(edhoc.Initiator, "sensor", nil))
	endpoint := func(key, peer *cred.Key) *edhoc.Endpoint {
		return must.Get(edhoc.NewEndpoint(edhoc.Config{Keys: []*cred.Key{key}, Trust: must.Get(cred.NewSet(peer.Credential()))}))
	}
	objects, network := must.Get(store.OpenObjects(t.TempDir())), nettest.NewNetwork(nettest.Faults{})
	server, socket := &coap.Server{EDHOC: endpoint(own, device), Handler: &gateway.Objects{Store: objects}}, network.Listen("10.0.0.1:5683")
	go func() { _ = server.Serve(socket) }() // until Close
	client := &coap.Client{
		Servers: []string{"coap://10.0.0.1"}, EDHOC: endpoint(device, own),
		DialPacket: func(context.Context, string) (net.PacketConn, net.Addr, error) {
			return network.Listen("10.0.1.1:0"), socket.LocalAddr(), nil
		},
	}
	t.Cleanup(func() { client.Close(); server.Close(); objects.Close() })
	for _, line := range lines {
		must.Succeed(t, (&gateway.Collection{Client: client, Name: "a"}).Post(t.Context(), gateway.NewID(), []byte(line)))
	}
	return client
}
