//go:build nats

package jetstream

import (
	"net"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/natstest"
)

// A slowDialer makes connections that wait so long before each write.
type slowDialer time.Duration

func (d slowDialer) Dial(network, address string) (net.Conn, error) {
	conn, err := net.Dial(network, address)
	return slowConn{conn, time.Duration(d)}, err
}

type slowConn struct {
	net.Conn
	delay time.Duration
}

func (c slowConn) Write(p []byte) (int, error) {
	time.Sleep(c.delay)
	return c.Conn.Write(p)
}

func TestRoomIsFoundOverASlowLink(t *testing.T) {
	const limit = 10 << 30
	node := natstest.Single(t, func(o *server.Options) { o.JetStreamMaxStore = limit })
	conn := must.Get(nats.Connect(node.ClientURL(), nats.SetCustomDialer(slowDialer(200*time.Millisecond)), nats.Timeout(time.Minute)))
	defer conn.Close()
	s := &Objects{timeout: 15 * time.Second, config: natsjs.StreamConfig{Name: "TARN", Replicas: 1}}
	if found := s.probeLimit(t.Context(), must.Get(natsjs.New(conn))); found > limit || found < limit/20*19 {
		t.Errorf("found room for %d bytes", found)
	}
}
