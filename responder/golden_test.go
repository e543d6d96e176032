package responder

import (
	"archive/zip"
	"context"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/coap/endpoint"
	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/store"
)

// The archive holds what "tarn responder" and "tarn initiator --state" left
// after two puts and two posts, with their keys, and the URL that was used.
func TestStateFoldersOfVersion1CarryOn(t *testing.T) {
	dir, ctx := t.TempDir(), t.Context()
	archive := must.Get(zip.OpenReader("testdata/state-v1.zip"))
	defer archive.Close()
	must.Succeed(t, os.CopyFS(dir, archive))
	in := func(name string) string { return filepath.Join(dir, name) }

	config := must.Get(ReadConfig(in("gateway.toml")))
	r := must.Get(Start(ctx, optionsOf(&config)))
	defer r.Close()
	sessions := must.Get(store.OpenSessions(in("initiator")))
	defer sessions.Close()
	device := endpoint.Defaults()
	device.Keys, device.Trust = []string{in("sensor.key")}, []string{in("gateway.cred")}
	client := &coap.Client{
		Servers: []string{string(must.Get(os.ReadFile(in("url"))))}, EDHOC: must.Get(device.Load(0)).EDHOC,
		Store: sessions, SessionLifetime: config.SessionLifetime,
		DialPacket: func(context.Context, string) (net.PacketConn, net.Addr, error) {
			socket, err := net.ListenPacket("udp", "127.0.0.1:0")
			return socket, must.Get(net.ResolveUDPAddr("udp", strings.TrimPrefix(r.URLs[0][0], "coap://"))), err
		},
	}
	defer client.Close()
	restored := r.server.Sessions()

	for name, want := range map[string]string{"small": "sealed", "large": strings.Repeat("large\n", 3000)} {
		if got := must.Get(bodyOf(client.Get(ctx, gateway.TargetOf(name)))); string(got) != want {
			t.Errorf("%s has other content, of %d bytes", name, len(got))
		}
	}
	must.Get(bodyOf(client.Put(ctx, "/objects/large", strings.NewReader("still its owner's"))))
	pulse := &gateway.Collection{Client: client, Name: "pulse"}
	for _, id := range []string{"b", "c", "d"} { // the first is there already, and the quota has room for two
		must.Succeed(t, pulse.Post(ctx, id, []byte("73")))
	}
	must.Fail(t, pulse.Post(ctx, "e", nil), "the limit is 6 items")
	var got []string
	for e, err := range pulse.Entries(ctx, 0) {
		got = append(got, must.Get(e, err).ID+"="+string(e.Data))
	}
	if want := []string{"a=72", "b=73", "c=73", "d=73"}; !slices.Equal(got, want) {
		t.Errorf("the collection holds %q, want %q", got, want)
	}
	if now := r.server.Sessions(); len(restored) != 1 || len(now) != 1 || !now[0].Established.Equal(restored[0].Established) {
		t.Errorf("the stored session was not the one used: restored %v, and now there are %v", restored, now)
	}
}

func TestConfigurationOfVersion1KeepsItsMeaning(t *testing.T) {
	in := func(name string) string { return filepath.Join("testdata", name) }
	c := must.Get(ReadConfig(in("config-v1.toml")))
	grant := gateway.Grant{
		Peers: []string{"sensor-*", "medic", "id:oscore:peer.conf:02"}, Prefix: "{name}/",
		Allow: gateway.Read | gateway.Write | gateway.Delete | gateway.DeleteAny,
	}
	allowance := gateway.Allowance{Peers: []string{"*"}, Quota: gateway.Quota{Bytes: 100 << 20, Items: 100_000}, Retention: 12 * time.Hour}
	expectEqual(t, c.rules(), gateway.Rules{Grants: []gateway.Grant{grant}, Allowances: []gateway.Allowance{allowance}})
	expectEqual(t, c.Settings, endpoint.Settings{
		Keys: []string{in("gateway.key")}, Trust: []string{in("devices")}, Contexts: []string{in("peer.conf") + "," + in("peer.seq")},
		Profiles: []string{"pq-kem"}, Methods: []string{"5"}, Suites: []string{"-24"}, Send: "kid",
		PostQuantumOnly: true, Message4: true, Reverse: true, Combine: "never",
		SessionLifetime: 720 * time.Hour, AckTimeout: 3 * time.Second, MaxBackoff: 90 * time.Second,
		MaxRetransmit: 9, BlockSize: 512, LogLevel: "warn", LogFormat: "json",
		Window: 64, Resumptions: 6, // The file has no such keys, so these are the defaults.
	})
	expectEqual(t, c.Storage, Storage{State: in("state"), Objects: "nats://nats-1.example:4222,tls://nats-2.example:4222", NATS: NATS{
		Credentials: in("gateway.creds"), CA: in("ca.pem"), Certificate: in("certificate.pem"), Key: in("key.pem"),
		Stream: "SITE", Replicas: 5, Timeout: 20 * time.Second,
	}})
	expectEqual(t, c.Limits, coap.Limits{
		Body: 8 << 20, EDHOCMessage: 32 << 10, Handshakes: 1, HandshakesPerPeer: 2, UnauthenticatedBytes: 3 << 20,
		Sessions: 4, SessionsPerPeer: 5, SessionBytes: 6, ReplyBytes: 7, ReplyBytesPerSession: 8,
		TransferBytes: 9, TransferBytesPerPeer: 10, ObserverBytes: 11, ObserverBytesPerPeer: 12,
		Requests: 13, RequestsPerSession: 14, Connections: 15, ConnectionsPerPeer: 16,
	})
	expectEqual(t, append(c.Listen, c.Authority, c.Metrics), []string{"127.0.0.1:5683", "coap+tcp://[::1]:5684", in("authority"), "9683"})

	site := newSite(t, 1).config()
	c.Keys, c.Trust, c.Authority, c.Contexts, c.Storage = site.Keys, site.Trust, "", nil, site.Storage
	must.Get(Check(c))
}

func expectEqual[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got\n%+v\nwant\n%+v", got, want)
	}
}

// Dashboards and alerts rely on these.
func TestMetricsKeepTheirNamesAndLabels(t *testing.T) {
	site := newSite(t, 1)
	c := site.config()
	c.Metrics = "0"
	r := site.start(c)
	client := site.client(0, r.URLs[0][0])
	must.Get(client.Do(must.Get(coap.NewRequest(t.Context(), coap.FETCH, "/objects/x", nil))))
	must.Get(Admin(c.State).End(t.Context(), Selection{All: true}))
	r.server.Trace.Refusal(coap.RefusedReplay)

	var got []string
	for _, family := range must.Get(r.metrics.Registry.Gather()) {
		if name, ours := strings.CutPrefix(family.GetName(), "tarn_"); ours {
			for _, label := range family.GetMetric()[0].GetLabel() {
				if name += " " + label.GetName(); label.GetName() == "method" {
					name += "=" + label.GetValue()
				}
			}
			got = append(got, name)
		}
	}
	expectEqual(t, got, []string{
		"bytes_total direction", "expiring kind", "half_open_handshakes", "handshake_duration_seconds profile", "handshakes_total outcome profile",
		"observers", "refusals_total reason", "reloads_total outcome", "replays_total", "request_duration_seconds method=FETCH",
		"requests_total code method=FETCH", "sessions", "sessions_ended_total reason", "unauthenticated_bytes",
	})
}
