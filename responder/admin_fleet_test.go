//go:build nats

package responder

import (
	"strings"
	"testing"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/natstest"
)

func TestFleetSharesContactsAndTransfers(t *testing.T) {
	site, ctx := newSite(t, 2), t.Context()
	a, b := site.fleetConfig(), site.fleetConfig()
	a.Objects, a.NATS.Replicas = natstest.Single(t).ClientURL(), 1
	b.Objects, b.NATS = a.Objects, a.NATS
	first, second := site.start(a), site.start(b)
	must.Get(bodyOf(site.client(0, first.URLs[0][0]).Put(ctx, "/objects/x", strings.NewReader("72"))))
	must.Succeed(t, first.Close())

	alone := Config{Storage: b.Storage} // as with --objects and no --config
	old, fresh := site.devices[0].Credential().Fingerprint(), site.devices[1].Credential().Fingerprint()
	must.Get(alone.Transfer(ctx, []gateway.Handover{{From: gateway.Owner(old), To: gateway.Owner(fresh)}}))
	peers := must.Get(b.Peers(ctx))
	if len(peers) != 2 || peers[0].LastContact.IsZero() || peers[0].Names != 0 || !peers[1].LastContact.IsZero() || peers[1].StoredBytes != 2 {
		t.Errorf("the other gateway lists %+v", peers)
	}
	must.Get(bodyOf(site.client(1, second.URLs[0][0]).Put(ctx, "/objects/x", strings.NewReader("73"))))
}
