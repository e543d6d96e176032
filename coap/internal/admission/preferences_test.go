package admission

import (
	"testing"
	"time"

	"github.com/tarn/tarn/coap/internal/coaptest"
	"github.com/tarn/tarn/coap/internal/messaging"
	"github.com/tarn/tarn/coap/internal/quota"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/internal/test/must"
)

// A device that refuses a key in silence must not be locked out by another at its address.
func TestAKeyThatGetsNoAnswerIsNoLongerPreferred(t *testing.T) {
	simulate(t, func(b *bench) {
		var host messaging.Remote
		table, preferred := &b.gate.handshakes, b.Gateway.Keys()[0].Credential()
		table.preferences.byHost.Put(host.Site(wholeAddress), "", preferred, quota.Overhead)

		h := &handshake{origin: host, id: table.cfg.Sessions.TakeID(nil)}
		h.state = table.cfg.Sessions.Respond(func([]byte) []byte { return h.id }).Prefer(preferred)
		must.Get(h.state.Next(must.Get(b.Sensor.Initiate(edhoc.ConnID(1)).Next(nil))))
		table.open.Put(string(h.id), "", h, 1)

		time.Sleep(coaptest.Timers.Lifetime() + time.Second)
		b.gate.Expire()
		if table.preferences.of(host) != nil {
			b.Error("the host is still shown that key")
		}
	})
}
