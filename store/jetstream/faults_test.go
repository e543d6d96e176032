//go:build nats

package jetstream

import (
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/natstest"
	"github.com/tarn/tarn/store/storetest"
)

func withMaxBytes(t *testing.T, s *Objects) *Objects {
	t.Helper()
	config := s.config
	config.MaxBytes = 3 << 20
	must.Get(must.Get(natsjs.New(s.conn)).UpdateStream(t.Context(), config))
	return s
}

func TestContractAtMaxBytes(t *testing.T) {
	nodes, streams := natstest.Cluster(t, "../.."), 0
	storetest.RunFull(t, true, func(t *testing.T) gateway.Store {
		t.Helper()
		streams++
		return withMaxBytes(t, open(t, nodes[0], Config{Stream: "T" + strconv.Itoa(streams), Timeout: time.Minute}))
	})
}

// telling adds the accounts that the project ships, with which servers tell their settings.
func telling(t *testing.T) func(*server.Options) {
	t.Helper()
	t.Setenv("GATEWAY_PASSWORD", "secret")
	return func(o *server.Options) {
		must.Succeed(t, o.ProcessConfigFile("../../examples/fleet/accounts.conf"))
		o.NoAuthUser = "gateway"
	}
}

func TestContractAtMaxFileStore(t *testing.T) {
	small := func(o *server.Options) { o.JetStreamMaxStore = 3 << 20 }
	storetest.RunFull(t, false, func(t *testing.T) gateway.Store {
		t.Helper()
		s := open(t, natstest.Single(t, small), Config{Replicas: 1})
		s.serverLimit = 0 // as for a user who may create no stream
		return s
	})
	storetest.RunFull(t, true, func(t *testing.T) gateway.Store {
		t.Helper()
		return open(t, natstest.Single(t, small), Config{Replicas: 1})
	})
	storetest.RunFull(t, true, func(t *testing.T) gateway.Store {
		t.Helper()
		return open(t, natstest.Cluster(t, "../..", small)[0], Config{Timeout: 30 * time.Second})
	})
	if s := open(t, natstest.Cluster(t, "../..", telling(t), small)[0], Config{Timeout: time.Minute}); s.serverLimit != 3<<20*7/8 {
		t.Errorf("servers that tell their limit allow %d bytes", s.serverLimit)
	}
}

func TestGatewaysThatStartTogetherFindTheSameRoom(t *testing.T) {
	const limit = 1 << 30
	nodes, ctx := natstest.Cluster(t, "../..", func(o *server.Options) { o.JetStreamMaxStore = limit }), t.Context()
	stores := must.Get(inParallel(len(nodes), func(i int) (*Objects, error) {
		return Open(ctx, natstest.Connect(t, nodes[i]), Config{Timeout: time.Minute})
	}))
	for _, s := range stores {
		if must.Succeed(t, s.Close()); s.serverLimit < limit*3/4 || s.serverLimit > limit*7/8 {
			t.Errorf("a gateway found room for %d bytes", s.serverLimit)
		}
	}
	js := must.Get(natsjs.New(stores[0].conn))
	if _, err := js.Stream(ctx, "TARN"+probeSuffix); !errors.Is(err, natsjs.ErrStreamNotFound) {
		t.Errorf("the stream that measured it gives %v", err)
	}
}

func TestMeasuringTheRoomSparesAStreamOfThatName(t *testing.T) {
	node := natstest.Single(t)
	js := must.Get(natsjs.New(natstest.Connect(t, node)))
	other := must.Get(js.CreateStream(t.Context(), natsjs.StreamConfig{Name: "TARN" + probeSuffix}))
	open(t, node, Config{Replicas: 1})
	if info := must.Get(other.Info(t.Context())); info.Config.MaxBytes > 0 {
		t.Errorf("it has been given a limit of %d", info.Config.MaxBytes)
	}
}

// The leader does not know at once that it has lost the others, just as when it is cut off from them.
func TestLeaderWithoutAMajorityAnswersNothing(t *testing.T) {
	nodes, ctx := natstest.Cluster(t, "../.."), t.Context()
	first := open(t, nodes[0], Config{Timeout: time.Minute})
	entries := []gateway.Entry{{Cursor: 1, ID: "i"}}
	must.Get(first.Put(ctx, gateway.Object{Name: "x"}, strings.NewReader("old"), gateway.PutOptions{}))
	must.Get(first.Append(ctx, "c", gateway.Owner{}, entries, gateway.Quota{}))
	var s *Objects
	leader := must.Get(first.info(ctx, "", 0)).Cluster.Leader
	for _, node := range nodes {
		if node.Name() == leader {
			s = open(t, node, Config{Timeout: time.Minute}).impatient(300 * time.Millisecond)
		}
	}
	for _, node := range nodes {
		if node.Name() != leader {
			node.Shutdown()
		}
	}
	if _, err := s.fetchHead(ctx, "x"); err != nil {
		t.Skip("the leader has stepped down already")
	}
	reads := []func() error{
		func() error { _, _, err := s.Get(ctx, "x"); return err },
		func() error { _, err := s.Entry(ctx, "c", "i"); return err },
		func() error { return firstError(s.Entries(ctx, "c", 0)) },
		func() error { return firstError(s.List(ctx, "")) },
		func() error { return firstError(s.Feed(ctx, "", gateway.FeedCursor{})) },
		func() error { _, err := s.Append(ctx, "c", gateway.Owner{}, entries, gateway.Quota{}); return err },
		func() error { return s.Delete(ctx, "absent", gateway.Owner{1}) },
		func() error {
			_, err := s.Put(ctx, gateway.Object{Name: "x", Owner: gateway.Owner{2}}, strings.NewReader(""), gateway.PutOptions{})
			return err
		},
	}
	errs := must.Get(inParallel(len(reads), func(i int) (error, error) { return reads[i](), nil }))
	for i, err := range errs {
		if !errors.Is(err, gateway.ErrUnavailable) {
			t.Errorf("request %d got %v, want ErrUnavailable", i, err)
		}
	}
}

// impatient returns a second store. Opening needs patience, and the follower that it starts reads the timeout.
func (s *Objects) impatient(timeout time.Duration) *Objects {
	return &Objects{
		conn: s.conn, stream: s.stream, config: s.config, subjects: s.subjects, turns: s.turns, timeout: timeout,
		freshness: freshness{turn: semaphore.NewWeighted(1)}, witness: witness{turn: semaphore.NewWeighted(1)},
	}
}

func firstError[T any](items func(func(T, error) bool)) error {
	for _, err := range items {
		return err
	}
	return nil
}

func TestServerThatSaysItDoesNotSyncIsRefused(t *testing.T) {
	for _, syncs := range []bool{false, true} {
		conn := natstest.Connect(t, natstest.Single(t, telling(t), func(o *server.Options) { o.SyncAlways = syncs }))
		s, err := Open(t.Context(), conn, Config{Replicas: 1})
		if syncs && err != nil || !syncs && !errors.Is(err, ErrUnsynced) {
			t.Fatalf("with sync_interval always being %v: got %v", syncs, err)
		}
		if !syncs {
			s = must.Get(Open(t.Context(), conn, Config{Replicas: 1, AcceptUnsynced: true}))
		}
		must.Succeed(t, s.Close())
	}
}
