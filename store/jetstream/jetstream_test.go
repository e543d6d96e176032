//go:build nats

package jetstream

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/natstest"
	"github.com/tarn/tarn/store/internal/record"
	"github.com/tarn/tarn/store/storetest"
)

func open(t *testing.T, node *server.Server, config Config) *Objects {
	t.Helper()
	s, err := Open(t.Context(), natstest.Connect(t, node), config)
	must.Succeed(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

func openSingle(t *testing.T) *Objects {
	t.Helper()
	return open(t, natstest.Single(t), Config{Replicas: 1})
}

func TestContract(t *testing.T) {
	nodes, streams := natstest.Cluster(t, "../.."), 0
	storetest.Run(t, func(t *testing.T) (a, b gateway.Store) {
		t.Helper()
		streams++
		config := Config{Stream: fmt.Sprint("T", streams), Timeout: time.Minute}
		a = open(t, nodes[0], config)
		config.MustExist = true
		return a, open(t, nodes[1], config)
	})
}

// expectKinds checks the second token of every subject that holds a message, but for the reserve.
func expectKinds(t *testing.T, s *Objects, want ...string) {
	t.Helper()
	subjects, err := s.matching(t.Context(), s.subjects.all())
	must.Succeed(t, err)
	var got []string
	for _, subject := range subjects {
		if !strings.Contains(subject, ".reserve.") {
			got = append(got, strings.Split(subject, ".")[1])
		}
	}
	if !slices.Equal(got, want) {
		t.Fatalf("the stream holds %v, want %v", subjects, want)
	}
}

var twoChunks = bytes.Repeat([]byte{'x'}, chunkSize+1)

func TestNothingIsLeftBehind(t *testing.T) {
	s, ctx, owner := openSingle(t), t.Context(), gateway.Owner{}
	put := func(body io.Reader, quota gateway.Quota) error {
		_, err := s.Put(ctx, gateway.Object{Name: "x"}, body, gateway.PutOptions{Quota: quota})
		return err
	}
	must.Succeed(t, put(bytes.NewReader(twoChunks), gateway.Quota{}))
	must.Succeed(t, put(bytes.NewReader(twoChunks), gateway.Quota{}))
	if err := put(bytes.NewReader(make([]byte, 4*chunkSize)), gateway.Quota{Bytes: 3 * chunkSize}); !errors.Is(err, gateway.ErrQuota) {
		t.Fatal(err)
	}
	expectKinds(t, s, "body", "body", "object", "usage")
	must.Succeed(t, s.Delete(ctx, "x", owner))

	now := time.Now()
	for i := range 2*pageSize + 1 {
		e := gateway.Entry{Cursor: 1, ID: strconv.Itoa(i), Expires: now.Add(time.Duration(i-2*pageSize+1) * time.Second)}
		_, err := s.Append(ctx, "c", owner, []gateway.Entry{e}, gateway.Quota{})
		must.Succeed(t, err)
	}
	must.Succeed(t, s.Expire(ctx, now))
	expectKinds(t, s, "entry", "id", "object", "object", "usage")
	must.Succeed(t, s.Delete(ctx, "c", owner))
	must.Succeed(t, s.Expire(ctx, now.Add(2*gateway.RemovalPatience)))
	expectKinds(t, s, "retired", "usage")
}

func TestUploadOfADeadGatewayIsClearedAndCannotCommit(t *testing.T) {
	s, ctx := openSingle(t), t.Context()
	u := &upload{store: s, head: record.Head{Object: gateway.Object{Name: "x"}}}
	must.Succeed(t, u.receive(ctx, bytes.NewReader(twoChunks)))
	must.Succeed(t, s.Expire(ctx, time.Now().Add(time.Hour)))
	expectKinds(t, s, "body", "body", "chore")
	must.Succeed(t, s.Expire(ctx, time.Now().Add(2*uploadPatience)))
	expectKinds(t, s)

	c, err := s.begin(ctx, "x", gateway.Owner{})
	must.Succeed(t, err)
	c.chore.message = u.pending.message
	must.Succeed(t, c.Put(u.head, gateway.PutOptions{}))
	if err := s.store(ctx, gateway.Owner{}, c); !errors.Is(err, errRace) {
		t.Errorf("committing an object without its chunks: got %v", err)
	}
}

func TestLateAnnouncementSparesTheStoredBody(t *testing.T) {
	s, ctx := openSingle(t), t.Context()
	js, whole := must.Get(natsjs.New(s.conn)), s.stream.CachedInfo().Config

	// The first announcement is held up on its way to the stream, and seems to fail.
	deaf := whole
	deaf.Subjects = []string{s.subjects.health(), s.subjects.reserve()}
	must.Get(js.UpdateStream(ctx, deaf))
	held := must.Get(s.conn.SubscribeSync(s.subjects.chores()))
	stored := make(chan error)
	go func() {
		_, err := s.Put(ctx, gateway.Object{Name: "x"}, bytes.NewReader(twoChunks), gateway.PutOptions{})
		stored <- err
	}()
	late := must.Get(held.NextMsg(time.Minute))
	must.Succeed(t, held.Unsubscribe())
	must.Get(js.UpdateStream(ctx, whole))
	must.Succeed(t, late.Respond([]byte(`{"error": {"code": 503, "err_code": 10008}}`)))
	must.Succeed(t, <-stored)

	must.Get(s.publish(ctx, late))
	must.Succeed(t, s.Expire(ctx, time.Now().Add(2*uploadPatience)))
	expectKinds(t, s, "body", "body", "object", "usage")
}

func TestLateChoreSparesANewCollection(t *testing.T) {
	s, ctx, owner := openSingle(t), t.Context(), gateway.Owner{}
	post := func(id string) {
		receipts, err := s.Append(ctx, "c", owner, []gateway.Entry{{Cursor: 1, ID: id}}, gateway.Quota{})
		if must.Succeed(t, err); !receipts[0].Added {
			t.Fatalf("%s was taken for an entry of the old collection", id)
		}
	}
	post("a")
	post("b")
	post("c")
	c, err := s.begin(ctx, "c", owner)
	must.Succeed(t, errors.Join(err, c.Delete(owner), s.store(ctx, owner, c))) // and the gateway dies

	post("b")
	post("a")
	must.Succeed(t, s.Expire(ctx, time.Now()))
	expectKinds(t, s, "entry", "entry", "id", "id", "object", "retired", "usage")
}

func TestSubscriberGetsTheSealedBytes(t *testing.T) {
	s, ctx := openSingle(t), t.Context()
	consumer, err := s.stream.OrderedConsumer(ctx, natsjs.OrderedConsumerConfig{FilterSubjects: []string{"tarn.object.ward.vitals%2Ejpg", "tarn.entry.ward.>"}})
	must.Succeed(t, err)
	_, err = s.Put(ctx, gateway.Object{Name: "ward/vitals.jpg", Owner: gateway.Owner{0xab}}, strings.NewReader("sealed"), gateway.PutOptions{})
	must.Succeed(t, err)
	_, err = s.Append(ctx, "ward/pulse", gateway.Owner{0xab}, []gateway.Entry{{Cursor: 7, ID: "i", Data: []byte("reading")}}, gateway.Quota{})
	must.Succeed(t, err)
	for _, want := range []string{"tarn.object.ward.vitals%2Ejpg object ab00 sealed", "tarn.entry.ward.pulse.~.7  ab00 reading"} {
		m, err := consumer.Next()
		must.Succeed(t, err)
		if got := fmt.Sprintf("%s %s %.4s %s", m.Subject(), m.Headers().Get("Tarn-Kind"), m.Headers().Get("Tarn-Owner"), m.Data()); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestWatcherOutlivesAStalledConsumer(t *testing.T) {
	s, ctx := openSingle(t), t.Context()
	heard := make(chan struct{}, 8)
	defer s.Watch("x", func() { heard <- struct{}{} })()
	for name := range s.stream.ConsumerNames(ctx).Name() {
		_, err := s.stream.PauseConsumer(ctx, name, time.Now().Add(time.Hour))
		must.Succeed(t, err)
	}
	must.Get(s.Put(ctx, gateway.Object{Name: "x"}, strings.NewReader(""), gateway.PutOptions{}))
	select {
	case <-heard:
	case <-time.After(time.Minute):
		t.Error("the watcher heard nothing")
	}
}

// A consumer on a replica can pass on a change before the leader has applied it.
// A watcher that comes between the two reads the old state.
func TestWatcherThatComesBeforeTheLeaderIsTold(t *testing.T) {
	s := openSingle(t)
	s.stop()
	f := &follower{store: s}
	f.tell(t.Context(), s.subjects.head("x"), 5)
	heard := 0
	defer s.Watch("x", func() { heard++ })()
	for _, step := range []struct {
		leader uint64
		want   int
	}{{4, 0}, {5, 1}, {6, 1}} {
		if f.confirm(step.leader); heard != step.want {
			t.Errorf("with the leader at %d, the watcher has heard %d times", step.leader, heard)
		}
	}
}

func TestSweepPassesOverDamage(t *testing.T) {
	s, ctx, now := openSingle(t), t.Context(), time.Now()
	for _, name := range []string{"a", "b", "c", "d"} {
		for _, id := range []string{"1", "2"} {
			_, err := s.Append(ctx, name, gateway.Owner{}, []gateway.Entry{{Cursor: 1, ID: id, Expires: now}}, gateway.Quota{})
			must.Succeed(t, err)
		}
	}
	for _, subject := range []string{s.subjects.head("a"), s.subjects.entry("b", 1)} {
		must.Get(s.publish(ctx, &nats.Msg{Subject: subject, Header: nats.Header{recordHeader: {"junk"}}}))
	}
	must.Succeed(t, s.stream.Purge(ctx, natsjs.WithPurgeSubject(s.subjects.entry("c", 2))))
	must.Fail(t, s.Expire(ctx, now), "2 names are damaged", "tarn.object.a")
	for _, name := range []string{"b", "d"} { // a lost entry goes with one that comes after it
		if _, _, err := s.Get(ctx, name); !errors.Is(err, gateway.ErrNotFound) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	must.Succeed(t, s.Delete(ctx, "c", gateway.Owner{}))
}

// The first release left such a collection with no expiry of its own.
func TestReleasedCollectionIsTrimmedWithoutAnotherPost(t *testing.T) {
	s, ctx, now := openSingle(t), t.Context(), time.Now()
	must.Get(s.Append(ctx, "c", gateway.Owner{}, []gateway.Entry{
		{Cursor: 1, ID: "before", Added: now},
		{Cursor: 1, ID: "first", Added: now, Expires: now.Add(time.Hour)},
		{Cursor: 1, ID: "second", Added: now, Expires: now.Add(2 * time.Hour)},
	}, gateway.Quota{}))
	must.Get(s.alter(ctx, "c", gateway.Owner{}, func(_ context.Context, c *change) error {
		c.Head.Expires = time.Time{}
		return nil
	}))
	for hours, want := range []uint64{3, 1, 0} {
		must.Succeed(t, s.Expire(ctx, now.Add(time.Duration(hours)*time.Hour)))
		if h := must.Get(s.fetchHead(ctx, "c")); h.Last != 0 && h.Count() != want || h.Last == 0 && want != 0 {
			t.Fatalf("after %d hours it has the entries %d to %d, want %d", hours, h.First, h.Last, want)
		}
	}
}

func TestLostEntryIsNotTakenForAbsent(t *testing.T) {
	s, ctx := openSingle(t), t.Context()
	must.Get(s.Append(ctx, "c", gateway.Owner{}, []gateway.Entry{{Cursor: 1, ID: "lost"}, {Cursor: 1, ID: "kept"}}, gateway.Quota{}))
	must.Succeed(t, s.stream.Purge(ctx, natsjs.WithPurgeSubject(s.subjects.entry("c", 1))))
	if _, err := s.Entry(ctx, "c", "lost"); !errors.Is(err, gateway.ErrDamaged) {
		t.Errorf("got %v, want ErrDamaged", err)
	}
	must.Get(s.Append(ctx, "c", gateway.Owner{}, []gateway.Entry{{Cursor: 1, ID: "lost"}}, gateway.Quota{}))
	must.Get(s.Entry(ctx, "c", "lost"))
}

func TestUnreachableStoreAcknowledgesNothing(t *testing.T) {
	node := natstest.Single(t)
	s := open(t, node, Config{Replicas: 1}).impatient(20 * time.Millisecond)
	node.Shutdown()
	_, putErr := s.Put(t.Context(), gateway.Object{Name: "x"}, strings.NewReader(""), gateway.PutOptions{})
	_, appendErr := s.Append(t.Context(), "c", gateway.Owner{}, []gateway.Entry{{Cursor: 1, ID: "i"}}, gateway.Quota{})
	_, _, getErr := s.Get(t.Context(), "x")
	for _, err := range []error{putErr, appendErr, getErr, s.Check(t.Context())} {
		if !errors.Is(err, gateway.ErrUnavailable) {
			t.Errorf("got %v, want ErrUnavailable", err)
		}
	}
}

func TestUnsafeStreamIsRefused(t *testing.T) {
	s := openSingle(t)
	good := s.stream.CachedInfo().Config
	for want, spoil := range map[string]func(*natsjs.StreamConfig){
		"format":       func(c *natsjs.StreamConfig) { c.Metadata = map[string]string{formatKey: "2"} },
		"atomic":       func(c *natsjs.StreamConfig) { c.AllowAtomicPublish = false },
		"drop objects": func(c *natsjs.StreamConfig) { c.MaxAge = time.Hour },
		"largest":      func(c *natsjs.StreamConfig) { c.MaxMsgSize = chunkSize },
		"transform": func(c *natsjs.StreamConfig) {
			c.SubjectTransform = &natsjs.SubjectTransformConfig{Source: "tarn.>", Destination: "x.>"}
		},
		"stale":       func(c *natsjs.StreamConfig) { c.AllowDirect = true },
		"one message": func(c *natsjs.StreamConfig) { c.MaxMsgsPerSubject = 2 },
	} {
		config := good
		spoil(&config)
		js, err := natsjs.New(s.conn)
		must.Succeed(t, err)
		_, err = js.UpdateStream(t.Context(), config)
		must.Succeed(t, err)
		if _, err := Open(t.Context(), s.conn, Config{Replicas: 1}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error about %q", err, want)
		}
	}
	good.DenyPurge = true // which no update can undo
	must.Fail(t, checkStream(good, good), "purges")
	if _, err := Open(t.Context(), s.conn, Config{Stream: "THREE"}); err == nil || !strings.Contains(err.Error(), "replicas") {
		t.Errorf("three replicas on one server: got %v", err)
	}
}
