//go:build nats

package responder

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/natstest"
	"github.com/tarn/tarn/internal/test/nettest"
	"github.com/tarn/tarn/store"
)

// FleetConnector is set from outside, as package fleet imports this one.
var FleetConnector Connector

func (s *site) fleetConfig() Config {
	c := s.config()
	c.Connector = FleetConnector
	return c
}

func urlsOf(nodes []*server.Server) string {
	var urls []string
	for _, node := range nodes {
		urls = append(urls, node.ClientURL())
	}
	return strings.Join(urls, ",")
}

// A device posts numbered readings and puts numbered objects, one after another.
type device struct {
	name   string
	client *coap.Client
	rounds atomic.Int64 // whose post and put were both acknowledged
}

// object returns the target and body of a round. Every fourth is several chunks.
func (d *device) object(round int64) (string, []byte) {
	body := make([]byte, []int{140_000, 10, 100, 3000}[round%4])
	_, _ = rand.NewChaCha8([32]byte{byte(round), d.name[len(d.name)-1]}).Read(body)
	return fmt.Sprintf("/objects/%s/%d", d.name, round), body
}

func (d *device) run(ctx context.Context, t *testing.T, stop *atomic.Bool) {
	t.Helper()
	// A failure only says to try again. What counts is what was acknowledged.
	persist := func(try func() error) {
		for err := try(); err != nil && ctx.Err() == nil; err = try() {
			t.Logf("%s tries again: %v", d.name, err)
		}
	}
	readings := &gateway.Collection{Client: d.client, Name: d.name}
	for round := int64(0); !stop.Load() && ctx.Err() == nil; round = d.rounds.Add(1) {
		id := gateway.NewID()
		persist(func() error { return readings.Post(ctx, id, strconv.AppendInt(nil, round, 10)) })
		target, body := d.object(round)
		persist(func() error {
			_, err := bodyOf(d.client.Put(ctx, target, bytes.NewReader(body)))
			return err
		})
	}
}

func TestFleetOutlivesAGatewayAndANode(t *testing.T) {
	const count = 4
	nodes, site := natstest.Cluster(t, ".."), newSite(t, count+1)
	start := func() *Responder {
		c := site.fleetConfig()
		c.Objects, c.AckTimeout = urlsOf(nodes), 200*time.Millisecond
		return site.start(c)
	}
	doomed, survivor := start(), start()
	relay := nettest.NewRelay(t, strings.TrimPrefix(doomed.URLs[0][0], "coap://"))

	ctx, cancel := context.WithCancel(t.Context())
	var traffic, observing sync.WaitGroup
	defer func() { cancel(); traffic.Wait(); observing.Wait() }()
	var stop atomic.Bool
	devices := make([]*device, count)
	for i := range devices {
		devices[i] = &device{name: fmt.Sprint("sensor-", i), client: site.client(i, "coap://"+relay.Addr().String(), survivor.URLs[0][0])}
		devices[i].client.Transmission = coap.Transmission{AckTimeout: 200 * time.Millisecond, MaxRetransmit: 3}
		traffic.Go(func() { devices[i].run(ctx, t, &stop) })
	}
	advance := func(rounds int64) {
		t.Helper()
		for _, d := range devices {
			goal := d.rounds.Load() + rounds
			eventually(t, d.name+" has carried on", func() bool { return d.rounds.Load() >= goal })
		}
	}

	// An observer on one gateway follows what is written through the other.
	reader := site.client(count, survivor.URLs[0][0])
	var observed atomic.Int64
	observing.Go(func() {
		for e, err := range (&gateway.Collection{Client: reader, Name: devices[0].name}).Follow(ctx, 0) {
			if want := strconv.FormatInt(observed.Load(), 10); err != nil || string(e.Data) != want {
				if ctx.Err() == nil {
					t.Errorf("the observer got %q and error %v, want reading %s", e.Data, err, want)
				}
				return
			}
			observed.Add(1)
		}
	})
	// So does a follower of all names.
	var fed sync.Map
	observing.Go(func() {
		for page, err := range (gateway.Feed{Client: reader}).Follow(ctx, gateway.Place{}) {
			if (err != nil || page.Moved) && ctx.Err() == nil {
				t.Errorf("the feed has moved, or failed with %v", err)
			}
			for _, item := range page.Items {
				if item.ID != "" {
					earlier, _ := fed.LoadOrStore(item.Name, "")
					fed.Store(item.Name, fmt.Sprintf("%s %s", earlier, item.Data))
				}
			}
		}
	})
	advance(3)
	eventually(t, "the observer has seen the other gateway's writes", func() bool { return observed.Load() >= 3 })

	// The gateway falls silent first, so that it dies with writes stored and
	// unacknowledged. The node that goes is the one that leads the stream.
	var unheard atomic.Int32
	relay.SetFilter(func(d nettest.Datagram) bool { return d.From != relay.Addr() || unheard.Add(1) < 0 })
	eventually(t, "the gateway has answered in vain", func() bool { return unheard.Load() >= count || survivor.server.Stats().Sessions > count })
	leader := -1
	eventually(t, "the stream has a leader", func() bool {
		leader = slices.IndexFunc(nodes, func(n *server.Server) bool { return n.JetStreamIsStreamLeader(server.DEFAULT_GLOBAL_ACCOUNT, "TARN") })
		return leader >= 0
	})
	must.Succeed(t, doomed.server.Close())
	nodes[leader].Shutdown()
	advance(3)
	stop.Store(true)
	traffic.Wait()

	for _, d := range devices {
		var got, want []string
		for e, err := range (&gateway.Collection{Client: reader, Name: d.name}).Entries(ctx, 0) {
			must.Succeed(t, err)
			got = append(got, string(e.Data))
		}
		for round := range d.rounds.Load() {
			want = append(want, strconv.FormatInt(round, 10))
			target, body := d.object(round)
			if stored, err := bodyOf(reader.Get(ctx, target)); err != nil || !bytes.Equal(stored, body) {
				t.Errorf("%s was acknowledged, but has %d bytes of %d, error %v", target, len(stored), len(body), err)
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s posted %v, and the collection has %v", d.name, want, got)
		}
		eventually(t, "the feed has each reading once, in order", func() bool {
			entries, _ := fed.Load(d.name)
			return entries == " "+strings.Join(want, " ")
		})
	}
	eventually(t, "the observer has seen every reading", func() bool { return observed.Load() == devices[0].rounds.Load() || t.Failed() })
}

// contentOf returns all that a backup has but its marks, which each store gives anew.
func contentOf(t *testing.T, backup io.Reader) map[string]gateway.Change {
	t.Helper()
	objects, content := must.Get(store.OpenObjects(t.TempDir())), map[string]gateway.Change{}
	defer objects.Close()
	must.Get(gateway.Restore(t.Context(), objects, backup))
	for c, err := range objects.Feed(t.Context(), "", gateway.FeedCursor{}) {
		must.Succeed(t, err)
		c.Cursor, c.Object.Mark, c.Entry.Mark = gateway.FeedCursor{}, gateway.Mark{}, gateway.Mark{}
		if c.Kind == gateway.ObjectWritten {
			_, body, err := objects.Get(t.Context(), c.Name)
			c.Entry.Data = must.Get(io.ReadAll(io.NewSectionReader(must.Get(body, err), 0, c.Object.Size)))
			must.Succeed(t, body.Close())
		}
		content[c.Name+" "+c.Entry.ID] = c
	}
	return content
}

func TestBackupMovesObjectsToNATSAndBack(t *testing.T) {
	site, ctx := newSite(t, 2), t.Context()
	first, fleet, last := site.fleetConfig(), site.fleetConfig(), site.fleetConfig()
	fleet.Objects, fleet.NATS.Replicas = natstest.Single(t).ClientURL(), 1
	client := site.client(0, site.start(first).URLs[0][0])
	target, body := (&device{name: "x"}).object(0)
	must.Get(bodyOf(client.Put(ctx, target, bytes.NewReader(body))))
	must.Succeed(t, (&gateway.Collection{Client: client, Name: "pulse"}).Post(ctx, "1", []byte("72")))

	var original, viaNATS, back bytes.Buffer
	_, err := fleet.Backup(ctx, io.Discard)
	must.Fail(t, err, "TARN", "no such stream")
	must.Get(first.Backup(ctx, &original))
	must.Get(fleet.Restore(ctx, bytes.NewReader(original.Bytes())))
	must.Get(fleet.Backup(ctx, &viaNATS))
	must.Get(last.Restore(ctx, &viaNATS))
	if tally := must.Get(last.Backup(ctx, &back)); tally.Objects != 1 || tally.Entries != 1 || !reflect.DeepEqual(contentOf(t, &back), contentOf(t, &original)) {
		t.Errorf("what came back differs: %+v", tally)
	}

	other := site.client(1, site.start(fleet).URLs[0][0])
	if got, err := bodyOf(other.Get(ctx, target)); err != nil || !bytes.Equal(got, body) {
		t.Errorf("from NATS: %d bytes, error %v", len(got), err)
	}
	if _, err := bodyOf(other.Delete(ctx, target)); !hasCode(err, coap.Forbidden) {
		t.Errorf("another peer's delete: got %v", err)
	}
}

func TestGatewayWithoutItsStoreIsNotReady(t *testing.T) {
	node, site := natstest.Single(t), newSite(t, 1)
	c := site.fleetConfig()
	c.Objects, c.NATS.Replicas, c.Metrics = node.ClientURL(), 1, "0"
	c.NATS.Timeout = 300 * time.Millisecond
	var r *Responder
	eventually(t, "the gateway has started", func() bool { // that timeout is short for a busy machine
		r, _ = Start(t.Context(), optionsOf(&c))
		return r != nil
	})
	defer r.Close()
	status := func(path string) int {
		resp := must.Get(http.Get(strings.TrimSuffix(r.MetricsURL, "/metrics") + path))
		defer resp.Body.Close()
		return resp.StatusCode
	}
	eventually(t, "the gateway is ready", func() bool { return status("/readyz") == http.StatusOK })

	node.Shutdown()
	if _, err := bodyOf(site.client(0, r.URLs[0][0]).Put(t.Context(), "/objects/x", strings.NewReader("72"))); !hasCode(err, coap.ServiceUnavailable) {
		t.Errorf("put: got %v, want 5.03", err)
	}
	if ready, live := status("/readyz"), status("/healthz"); ready != http.StatusServiceUnavailable || live != http.StatusOK {
		t.Errorf("/readyz is %d and /healthz %d", ready, live)
	}
}

func TestGatewayRefusesAStreamThatHasLostWritesUntilARepair(t *testing.T) {
	ctx, node, site := t.Context(), natstest.Single(t), newSite(t, 1)
	c := site.fleetConfig()
	c.Objects, c.NATS.Replicas = node.ClientURL(), 1
	r := must.Get(Start(ctx, optionsOf(&c)))
	must.Get(bodyOf(site.client(0, r.URLs[0][0]).Put(ctx, "/objects/x", strings.NewReader("72"))))
	must.Succeed(t, r.Close())
	must.Succeed(t, must.Get(must.Get(natsjs.New(natstest.Connect(t, node))).Stream(ctx, "TARN")).Purge(ctx))

	_, startErr := Start(ctx, optionsOf(&c))
	_, auditErr := c.Audit(ctx)
	if !errors.Is(startErr, gateway.ErrDamaged) || !errors.Is(auditErr, gateway.ErrDamaged) {
		t.Fatalf("the start gives %v, and the check %v", startErr, auditErr)
	}
	if _, lost, err := c.Repair(ctx); err != nil || len(lost) != 1 {
		t.Errorf("the repair gave up %q, with %v", lost, err)
	}
	must.Succeed(t, must.Get(Start(ctx, optionsOf(&c))).Close())
}

// BenchmarkGateways has 64 devices send 100-byte requests over UDP, each
// waiting for one answer before it sends the next.
func BenchmarkGateways(b *testing.B) {
	const devices = 64
	for _, setup := range []struct {
		name     string
		gateways int
		nats     bool
	}{{"embedded", 1, false}, {"jetstream-1", 1, true}, {"jetstream-2", 2, true}} {
		b.Run(setup.name, func(b *testing.B) {
			site, objects := newSite(b, devices), ""
			if setup.nats {
				objects = urlsOf(natstest.Cluster(b, ".."))
			}
			var urls []string
			for range setup.gateways {
				c := site.fleetConfig()
				c.Objects = objects
				urls = append(urls, site.start(c).URLs[0][0])
			}
			clients, reading := make([]*coap.Client, devices), make([]byte, 100)
			put := func(i int) error {
				_, err := bodyOf(clients[i].Put(b.Context(), fmt.Sprint("/objects/o", i), bytes.NewReader(reading)))
				return err
			}
			for i := range clients {
				clients[i] = site.client(i, urls[i%len(urls)])
				must.Succeed(b, put(i))
			}
			b.Run("put", load(devices, put))
			b.Run("post", load(devices, func(i int) error {
				return (&gateway.Collection{Client: clients[i], Name: fmt.Sprint("c", i)}).Post(b.Context(), gateway.NewID(), reading)
			}))
			b.Run("get", load(devices, func(i int) error {
				_, err := bodyOf(clients[i].Get(b.Context(), fmt.Sprint("/objects/o", i)))
				return err
			}))
		})
	}
}

func load(devices int, request func(device int) error) func(*testing.B) {
	return func(b *testing.B) {
		var made atomic.Int64
		var wg sync.WaitGroup
		for i := range devices {
			wg.Go(func() {
				for made.Add(1) <= int64(b.N) {
					if err := request(i); err != nil {
						b.Error(err)
						return
					}
				}
			})
		}
		wg.Wait()
		b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "requests/s")
	}
}
