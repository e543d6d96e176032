//go:build nats

package jetstream

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/natstest"
	"github.com/tarn/tarn/internal/test/tier"
	"github.com/tarn/tarn/store/internal/killtest"
)

func TestKilledGatewayLosesNothingAcknowledged(t *testing.T) {
	workload := killtest.Workload{BodySize: len(twoChunks), StepTime: 100 * time.Millisecond}
	if url, dir, ok := strings.Cut(killtest.Place(), " "); ok {
		workload.Run(t, must.Get(Open(t.Context(), must.Get(nats.Connect(url)), witnessIn(dir))))
	}
	node, dir, random := natstest.Single(t), t.TempDir(), rand.New(rand.NewPCG(19, 3))
	for range tier.Pick(4, 30) {
		others := node.NumClients()
		acknowledged := workload.Kill(t, node.ClientURL()+" "+dir, random)
		for node.NumClients() > others { // The server may still be reading the child's last write.
			time.Sleep(time.Millisecond)
		}
		s := open(t, node, witnessIn(dir))
		workload.Check(t, s, acknowledged)
		must.Succeed(t, s.Close())
	}

	// A late sweep clears away the uploads and the purges that the kills cut short. It also
	// removes the collections, whose last traces go with the next.
	s := open(t, node, witnessIn(dir))
	for range 2 {
		must.Succeed(t, s.Expire(t.Context(), time.Now().Add(2*uploadPatience)))
	}
	expectKinds(t, s, "body", "body", "object", "retired", "usage")
}
