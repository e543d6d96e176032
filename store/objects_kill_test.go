package store

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.etcd.io/bbolt"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/tier"
	"github.com/tarn/tarn/store/internal/killtest"
	"github.com/tarn/tarn/store/internal/record"
)

func TestKillLosesNothingAcknowledged(t *testing.T) {
	workload := killtest.Workload{BodySize: 2 * maxInline, StepTime: 20 * time.Millisecond}
	if dir := killtest.Place(); dir != "" {
		workload.Run(t, openObjects(t, dir))
	}
	dir, random := t.TempDir(), rand.New(rand.NewPCG(19, 2))
	for range tier.Pick(8, 100) {
		acknowledged := workload.Kill(t, dir, random)
		s := openObjects(t, dir)
		workload.Check(t, s, acknowledged)
		must.Succeed(t, errors.Join(s.emptyTrash(t.Context()), s.Close()))
		if files := bodyFiles(t, dir); len(files) != 1 {
			t.Fatalf("the bodies are %q", files)
		}
	}
}

// enlarge adds a collection to a database of the first format, so that its migration takes a while.
func enlarge(t *testing.T, dir string, n uint64) {
	t.Helper()
	db := must.Get(bbolt.Open(filepath.Join(dir, "objects.db"), 0o600, nil))
	must.Succeed(t, errors.Join(db.Update(func(tx *bbolt.Tx) error {
		for cursor := uint64(1); cursor <= n; cursor++ {
			e := gateway.Entry{Cursor: cursor, ID: fmt.Sprint(cursor), Data: bytes.Repeat([]byte{byte(cursor)}, 200)}
			must.Do(tx.Bucket([]byte("entries")).Put(firstEntryKey("many", cursor), record.EncodeEntry(e)))
		}
		return tx.Bucket([]byte("heads")).Put([]byte("many"), record.Head{Object: gateway.Object{Name: "many", First: 1, Last: n, Size: int64(200 * n)}}.Encode())
	}), db.Close()))
}

func TestKillDuringTheMigrationLosesNothing(t *testing.T) {
	if dir := killtest.Place(); dir != "" {
		fmt.Println("opening")
		openObjects(t, dir)
		return
	}
	const entries = 4000
	dir := unpack(t, "objects-v1.zip")
	enlarge(t, dir, entries)
	files, start := snapshot(dir), time.Now()
	want := must.Get(gateway.Check(t.Context(), openObjects(t, dir)))
	if want.Entries != entries+1 || want.Objects != 2 {
		t.Fatalf("migrated %+v", want)
	}
	took, kills, interrupted := time.Since(start), tier.Pick(6, 60), 0
	for i := range kills {
		dir := filepath.Join(t.TempDir(), "state")
		writeFiles(t, dir, files)
		killtest.Child(t, dir, 1, took*time.Duration(i)/time.Duration(kills))
		interrupted += len(must.Get(filepath.Glob(filepath.Join(dir, "objects.db.*"))))
		s := openObjects(t, dir)
		if got := must.Get(gateway.Check(t.Context(), s)); got != want {
			t.Fatalf("kill %d left %+v of %+v", i, got, want)
		}
		must.Succeed(t, s.Close())
	}
	t.Logf("%d of %d kills left a database half made", interrupted, kills)
}

// A repair moves the old file aside before it puts the new one in place.
func TestFinishedRebuildCountsOnlyOnceTheOldFileIsGone(t *testing.T) {
	dir := t.TempDir()
	s, f := openObjects(t, dir), folder{dir: dir}
	must.Get(s.Put(t.Context(), gateway.Object{Name: "x"}, strings.NewReader("1"), gateway.PutOptions{}))
	must.Succeed(t, s.Close())
	for _, crash := range []func() error{
		func() error { return os.WriteFile(f.finished(), []byte("stale"), 0o600) },
		func() error { return os.Rename(f.database(), f.finished()) },
	} {
		must.Succeed(t, crash())
		s := openObjects(t, dir)
		if got := must.Get(gateway.Check(t.Context(), s)); got.Objects != 1 {
			t.Errorf("the store holds %+v", got)
		}
		must.Succeed(t, s.Close())
	}
}
