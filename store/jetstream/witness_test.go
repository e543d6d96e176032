//go:build nats

package jetstream

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/natstest"
)

func witnessIn(dir string) Config {
	return Config{Replicas: 1, Witness: filepath.Join(dir, "witness")}
}

// cutAt ends the stream's file within the last message that has text, while no server runs.
func cutAt(t *testing.T, dir, text string) {
	t.Helper()
	must.Succeed(t, os.Truncate(blockIn(dir), int64(bytes.LastIndex(must.Get(os.ReadFile(blockIn(dir))), []byte(text)))))
}

func TestRunningGatewaysStopAtLostWritesUntilARepair(t *testing.T) {
	m, ctx := newMishap(t), t.Context()
	writer, idle := m.seen, m.gateway()
	post(t, writer, "c", "kept")
	post(t, writer, "d", "kept")
	for _, id := range []string{"lost", "2", "3", "4"} {
		post(t, writer, "c", id)
	}
	var reader gateway.FeedCursor
	for c, err := range writer.Feed(ctx, "", reader) {
		reader = must.Get(c, err).Cursor
	}
	for idle.witness.seen() != writer.witness.seen() { // It hears of the other's writes.
		time.Sleep(time.Millisecond)
	}
	m.restart("data of lost", func(data []byte, at int) []byte { return data[:at] })

	for _, s := range []*Objects{idle, writer} {
		_, appendErr := s.Append(ctx, "c", gateway.Owner{}, []gateway.Entry{{Cursor: 1, ID: "new"}}, gateway.Quota{})
		_, entryErr := s.Entry(ctx, "c", "lost")
		for i, err := range []error{appendErr, entryErr, s.Check(ctx), s.Expire(ctx, time.Now()), firstError(s.Feed(ctx, "", reader)), firstError(s.List(ctx, "absent/"))} {
			if !errors.Is(err, errCutOff) || !errors.Is(err, gateway.ErrUnavailable) || errors.Is(err, gateway.ErrDamaged) {
				t.Errorf("request %d got %v", i, err)
			}
		}
		if _, err := s.Audit(ctx); !errors.Is(err, gateway.ErrDamaged) {
			t.Errorf("an audit gives %v", err)
		}
	}
	if lost := must.Get(idle.Repair(ctx)); len(lost) != 1 {
		t.Errorf("the repair gave up %q", lost)
	}
	expectSound(t, writer)
	post(t, writer, "c", "new")
	var got []string
	for c, err := range writer.Feed(ctx, "c", reader) {
		if must.Get(c, err).Kind == gateway.EntryAdded {
			got = append(got, c.Entry.ID)
		}
	}
	if e := must.Get(writer.Entry(ctx, "c", "new")); e.Cursor <= 5 {
		t.Errorf("a new entry has the cursor %d of a lost one", e.Cursor)
	}
	later := m.gateway() // It has seen nothing of the loss.
	post(t, later, "d", "new")
	post(t, later, "d", "next")
	if first, second := must.Get(later.Entry(ctx, "d", "new")), must.Get(later.Entry(ctx, "d", "next")); first.Cursor == 2 || second.Cursor != first.Cursor+1 {
		t.Errorf("another collection goes on with the cursors %d and %d, and should leap once", first.Cursor, second.Cursor)
	}
	if len(got) != 1 || got[0] != "new" {
		t.Errorf("a reader that had the lost entries goes on with %q", got)
	}
}

func TestWitnessIsSavedWithoutAClose(t *testing.T) {
	t.Parallel()
	config := witnessIn(t.TempDir())
	s := open(t, natstest.Single(t), config)
	put(t, s, "x", gateway.Owner{})
	for deadline := time.Now().Add(time.Minute); must.Get(readWitness(config.Witness, s.feed)) != s.witness.seen(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the file is not written")
		}
	}
}

func TestSweepReportsAWitnessThatCannotBeSaved(t *testing.T) {
	t.Parallel()
	config := witnessIn(t.TempDir())
	s := open(t, natstest.Single(t), config)
	must.Succeed(t, os.RemoveAll(filepath.Dir(config.Witness)))
	put(t, s, "x", gateway.Owner{})
	must.Fail(t, s.Expire(t.Context(), time.Now()), filepath.Dir(config.Witness))
}

func TestPurgedRemovalIsNoLoss(t *testing.T) {
	ctx, node := t.Context(), natstest.Single(t)
	// One gateway has seen only the object, and the other its removal too.
	earlier, later := witnessIn(t.TempDir()), witnessIn(t.TempDir())
	s := open(t, node, earlier)
	put(t, s, "x", gateway.Owner{})
	must.Succeed(t, s.Close())
	s = open(t, node, later)
	must.Succeed(t, errors.Join(s.Delete(ctx, "x", gateway.Owner{}), s.Expire(ctx, time.Now().Add(2*gateway.RemovalPatience)), s.Close()))
	expectKinds(t, s, "usage")
	open(t, node, earlier)
	open(t, node, later)
}

func TestLostRemovalIsALoss(t *testing.T) {
	for _, within := range []string{subjects("tarn").head("x"), subjects("tarn").usage(gateway.Owner{})} {
		dir := t.TempDir()
		node := serverIn(t, dir)
		s := open(t, node, witnessIn(dir))
		put(t, s, "x", gateway.Owner{})
		must.Succeed(t, errors.Join(s.Delete(t.Context(), "x", gateway.Owner{}), s.Close()))
		shutDown(node)
		cutAt(t, dir, within)
		if _, err := Open(t.Context(), natstest.Connect(t, serverIn(t, dir)), witnessIn(dir)); !errors.Is(err, gateway.ErrDamaged) {
			t.Errorf("cut within %s: got %v", within, err)
		}
	}
}

func TestWriteLooksForALossThatNothingHasAnnounced(t *testing.T) {
	s := openSingle(t)
	put(t, s, "x", gateway.Owner{})
	drop(t, s, s.subjects.all())
	time.Sleep(2 * quickestRestart)
	if _, err := s.Append(t.Context(), "c", gateway.Owner{}, []gateway.Entry{{Cursor: 1, ID: "i"}}, gateway.Quota{}); !errors.Is(err, errCutOff) {
		t.Errorf("got %v", err)
	}
}

func TestStrayMessageIsNotWitnessed(t *testing.T) {
	w := new(witness)
	w.noteHead("x", 1, nats.Header{kindHeader: {"object"}, recordHeader: {"a record"}})
	w.noteHead("x", 2, nats.Header{kindHeader: {"deleted"}})
	w.noteHead("x", 3, nil)
	w.noteHead("x", 4, nats.Header{kindHeader: {"object"}})
	if w.seen().sequence != 1 {
		t.Errorf("it has noted %v, which a sweep will purge", w.seen())
	}
}

func TestWitnessOfAnotherStreamIsPassedOver(t *testing.T) {
	config := witnessIn(t.TempDir())
	s := open(t, natstest.Single(t), config)
	put(t, s, "x", gateway.Owner{})
	must.Succeed(t, s.Close())
	open(t, natstest.Single(t), config)
}

func TestWitnessFileIsThatOfVersion1(t *testing.T) {
	const path, feed = "testdata/v1.witness", 0x01020304
	golden, want := must.Get(os.ReadFile(path)), sighting{1000, "tarn.object.x"}
	if got := must.Get(readWitness(path, feed)); got != want || !bytes.Equal(encodeWitness(feed, want), golden) {
		t.Errorf("it reads as %v, and is written as %x", got, encodeWitness(feed, want))
	}
	for i := range golden {
		damaged := filepath.Join(t.TempDir(), "witness")
		data := bytes.Clone(golden)
		data[i] ^= 1
		must.Succeed(t, os.WriteFile(damaged, data, 0o600))
		_, err := readWitness(damaged, feed)
		must.Fail(t, err, "delete it")
	}
}
