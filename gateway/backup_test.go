package gateway_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/test/must"
)

func backupOf(t *testing.T, store gateway.Store) []byte {
	t.Helper()
	var b bytes.Buffer
	must.Get(gateway.Backup(t.Context(), &b, store))
	return b.Bytes()
}

func goldenBackup() []byte { return must.Get(os.ReadFile("testdata/v1.backup")) }

func TestBackupVersion1Restores(t *testing.T) {
	f := newFixture(t)
	if got, want := must.Get(gateway.Restore(t.Context(), f.Store, bytes.NewReader(goldenBackup()))), (gateway.Tally{Objects: 2, Entries: 2, Bytes: 10}); got != want {
		t.Errorf("restored %+v, want %+v", got, want)
	}
	o, body, err := f.Store.Get(t.Context(), "vitals")
	must.Succeed(t, errors.Join(err, body.Close()))
	if o.Owner.String() != sensor.ID || o.Expires.Sub(o.Modified) != time.Hour {
		t.Errorf("restored %+v", o)
	}
	f.expect(medic, "/objects/vitals", "sealed")
	f.expect(medic, "/objects/pulse?id=2", "73")
	if again := must.Get(gateway.Restore(t.Context(), f.Store, bytes.NewReader(goldenBackup()))); again != (gateway.Tally{Skipped: 4}) {
		t.Errorf("a second restore did %+v", again)
	}
}

// A marked store has marks that do not depend on chance.
type marked struct{ gateway.Store }

func (s marked) Get(ctx context.Context, name string) (gateway.Object, gateway.Body, error) {
	o, body, err := s.Store.Get(ctx, name)
	o.Mark = gateway.Mark{Feed: 7, Sequence: uint64(len(name))}
	return o, body, err
}

func (s marked) Entries(ctx context.Context, name string, after uint64) iter.Seq2[gateway.Entry, error] {
	return func(yield func(gateway.Entry, error) bool) {
		for e, err := range s.Store.Entries(ctx, name, after) {
			e.Mark = gateway.Mark{Feed: 7, Sequence: e.Cursor}
			if !yield(e, err) {
				return
			}
		}
	}
}

func TestBackupVersion2RestoresAndIsWrittenTheSame(t *testing.T) {
	golden := must.Get(os.ReadFile("testdata/v2.backup"))
	for _, backup := range [][]byte{goldenBackup(), golden} {
		s := newStore(t)
		must.Get(gateway.Restore(t.Context(), s, bytes.NewReader(backup)))
		if !bytes.Equal(backupOf(t, marked{s}), golden) {
			t.Error("the format has changed")
		}
	}
}

func TestBackupVersion2HasFormatsAndWriters(t *testing.T) {
	s, ctx := newStore(t), t.Context()
	must.Get(gateway.Restore(ctx, s, bytes.NewReader(must.Get(os.ReadFile("testdata/v2-extras.backup")))))
	o, body, err := s.Get(ctx, "json")
	must.Succeed(t, errors.Join(err, body.Close()))
	if o.Format != (gateway.Format{Number: 50, Stated: true}) || o.Owner != (gateway.Owner{5}) || o.WriterOf(0) != (gateway.Owner{4}) {
		t.Errorf("restored %+v", o)
	}
	for _, want := range []gateway.Entry{
		{ID: "a", Format: gateway.Format{Stated: true}, Writer: gateway.Owner{4}},
		{ID: "b", Format: gateway.Format{Number: 65535, Stated: true}, Writer: gateway.Owner{5}},
	} {
		if e := must.Get(s.Entry(ctx, "text", want.ID)); e.Format != want.Format || e.Writer != want.Writer {
			t.Errorf("restored %+v", e)
		}
	}
}

func TestRestoreSparesAWriteThatOvertakesIt(t *testing.T) {
	f := newFixture(t)
	f.do(sensor, coap.PUT, "/objects/x", strings.Repeat("old", 10_000), coap.Created)
	backup := backupOf(t, f.Store)
	f.do(sensor, coap.DELETE, "/objects/x", "", coap.Deleted)
	slow := io.MultiReader(bytes.NewReader(backup[:20_000]), interruption(func() {
		f.do(sensor, coap.PUT, "/objects/x", "new", coap.Created)
	}), bytes.NewReader(backup[20_000:]))
	if got := must.Get(gateway.Restore(t.Context(), f.Store, slow)); got != (gateway.Tally{Skipped: 1}) {
		t.Errorf("restored %+v", got)
	}
	f.expect(medic, "/objects/x", "new")
}

func TestRestoreDoesNotRepeatAnExpiredEntry(t *testing.T) {
	f, now := newFixture(t), time.Now()
	for i, expires := range []time.Time{now.Add(-time.Hour), now.Add(time.Hour)} {
		_, err := f.Store.Append(t.Context(), "c", gateway.Owner{}, []gateway.Entry{{Cursor: 1, ID: strconv.Itoa(i), Expires: expires}}, gateway.Quota{})
		must.Succeed(t, err)
	}
	backup := backupOf(t, f.Store)
	must.Succeed(t, f.Store.Expire(t.Context(), now))
	if got := must.Get(gateway.Restore(t.Context(), f.Store, bytes.NewReader(backup))); got != (gateway.Tally{Skipped: 2}) {
		t.Errorf("restored %+v", got)
	}
}

// A sink is a store that is always empty, and reads what it is given.
type sink struct {
	gateway.Store
	mu    sync.Mutex
	taken []string // in order of name
}

func (s *sink) take(item string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.taken = slices.Sorted(slices.Values(append(s.taken, item)))
}

func (*sink) Get(context.Context, string) (gateway.Object, gateway.Body, error) {
	return gateway.Object{}, nil, gateway.ErrNotFound
}

func (s *sink) Put(_ context.Context, o gateway.Object, body io.Reader, _ gateway.PutOptions) (bool, error) {
	data, err := io.ReadAll(body)
	if err == nil {
		s.take(o.Name + "=" + string(data))
	}
	return err == nil, err
}

func (s *sink) Append(_ context.Context, name string, _ gateway.Owner, entries []gateway.Entry, _ gateway.Quota) (receipts []gateway.Receipt, _ error) {
	for _, e := range entries {
		s.take(name + "+" + string(e.Data))
		receipts = append(receipts, gateway.Receipt{Cursor: e.Cursor, Added: true})
	}
	return receipts, nil
}

func TestDamagedBackupFailsAndStoresNothingDamaged(t *testing.T) {
	golden, whole := goldenBackup(), "empty= pulse+72 pulse+73 vitals=sealed "
	spoilt := [][]byte{append(bytes.Clone(golden), 0)}
	for i := range golden {
		flipped := bytes.Clone(golden)
		flipped[i] ^= 0x10
		spoilt = append(spoilt, golden[:i], flipped)
	}
	for i, data := range spoilt {
		s := &sink{}
		_, err := gateway.Restore(t.Context(), s, bytes.NewReader(data))
		if got := strings.Join(append(s.taken, ""), " "); err == nil || !strings.HasPrefix(whole, got) {
			t.Fatalf("case %d: stored %q, error %v", i, got, err)
		}
	}
}

func FuzzRestore(f *testing.F) {
	f.Add(goldenBackup())
	f.Fuzz(func(t *testing.T, data []byte) {
		if tally, _ := gateway.Restore(t.Context(), &sink{}, bytes.NewReader(data)); tally.Bytes > int64(len(data)) {
			t.Errorf("restored %d bytes from %d", tally.Bytes, len(data))
		}
	})
}

// A fickle store loses the body that it has just opened, once or always.
type fickle struct {
	gateway.Store
	meanwhile func() (again bool)
}

func (s *fickle) Get(ctx context.Context, name string) (gateway.Object, gateway.Body, error) {
	o, body, err := s.Store.Get(ctx, name)
	if s.meanwhile != nil {
		if body = (lostBody{body}); !s.meanwhile() {
			s.meanwhile = nil
		}
	}
	return o, body, err
}

type lostBody struct{ io.Closer }

func (lostBody) ReadAt([]byte, int64) (int, error) { return 0, gateway.ErrUnavailable }

func TestBackupStartsAnObjectAgainOnlyIfItWasReplaced(t *testing.T) {
	f, restored := newFixture(t), &sink{}
	f.do(sensor, coap.PUT, "/objects/x", "old", coap.Created)
	backup := backupOf(t, &fickle{f.Store, func() bool {
		f.do(sensor, coap.PUT, "/objects/x", "new", coap.Changed)
		return false
	}})
	if must.Get(gateway.Restore(t.Context(), restored, bytes.NewReader(backup))); strings.Join(restored.taken, " ") != "x=new" {
		t.Errorf("restored %q", restored.taken)
	}
}

func wantOmitted(t *testing.T, err error, want gateway.Omission) {
	t.Helper()
	if e, ok := errors.AsType[*gateway.IncompleteError](err); !ok || len(e.Omissions) != 1 || e.Omissions[0] != want {
		t.Errorf("got %#v, want the omission of %q", err, want)
	}
}

func TestBackupVersion1SaysWhatItLacks(t *testing.T) {
	f, restored, golden := newFixture(t), &sink{}, must.Get(os.ReadFile("testdata/v1-incomplete.backup"))
	must.Get(gateway.Restore(t.Context(), f.Store, bytes.NewReader(goldenBackup())))
	var backup bytes.Buffer
	_, err := gateway.Backup(t.Context(), &backup, &fickle{f.Store, func() bool { return true }})
	lost := gateway.Omission{Name: "vitals", Cause: "the store is unavailable"}
	wantOmitted(t, err, lost)
	_, err = gateway.Restore(t.Context(), &sink{}, &backup)
	wantOmitted(t, err, lost)
	_, err = gateway.Restore(t.Context(), restored, bytes.NewReader(golden))
	if wantOmitted(t, err, lost); strings.Join(restored.taken, " ") != "empty= pulse+72 pulse+73" {
		t.Errorf("restored %q", restored.taken)
	}
}

// A faulty store begins each listing with an error.
type faulty struct {
	gateway.Store
	name string
	err  error
}

func (s faulty) List(ctx context.Context, prefix string) iter.Seq2[gateway.Object, error] {
	return func(yield func(gateway.Object, error) bool) {
		if yield(gateway.Object{Name: s.name}, s.err) {
			s.Store.List(ctx, prefix)(yield)
		}
	}
}

// onlyX lists the name x, whatever becomes of its context.
type onlyX struct{ gateway.Store }

func (onlyX) List(context.Context, string) iter.Seq2[gateway.Object, error] {
	return maps.All(map[gateway.Object]error{{Name: "x"}: nil})
}

// An incomplete backup is kept, so nothing else may pass for one.
func TestBackupThatIsStoppedIsNotIncomplete(t *testing.T) {
	f := newFixture(t)
	f.do(sensor, coap.PUT, "/objects/x", "72", coap.Created)
	if _, err := gateway.Backup(t.Context(), io.Discard, faulty{f.Store, "", gateway.ErrUnavailable}); !errors.Is(err, gateway.ErrUnavailable) {
		t.Errorf("in an outage: %v", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if _, err := gateway.Backup(ctx, io.Discard, onlyX{&fickle{f.Store, func() bool { cancel(); return true }}}); !errors.Is(err, context.Canceled) {
		t.Errorf("interrupted at the last name: %v", err)
	}
	_, full := io.Pipe()
	must.Succeed(t, full.Close())
	if _, err := gateway.Backup(t.Context(), full, faulty{f.Store, "a", gateway.ErrDamaged}); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("with nowhere to write: %v", err)
	}
}

func TestLongestCauseFitsABackup(t *testing.T) {
	var backup bytes.Buffer
	cause := fmt.Errorf("%w%s", gateway.ErrDamaged, make([]byte, 1<<20))
	_, written := gateway.Backup(t.Context(), &backup, faulty{newStore(t), "a", cause})
	_, read := gateway.Restore(t.Context(), &sink{}, &backup)
	must.Fail(t, written, "lacks")
	must.Fail(t, read, "lacks")
}

func TestListingLeavesOutOnlyADamagedNameThatIsKnown(t *testing.T) {
	f := newFixture(t)
	f.do(sensor, coap.PUT, "/objects/x", "72", coap.Created)
	whole := f.Store
	f.Logger, f.Store = slog.New(slog.DiscardHandler), faulty{whole, "a", gateway.ErrDamaged}
	f.expect(medic, "/objects", "</objects/x>;sz=2")
	f.Store = faulty{whole, "", gateway.ErrDamaged}
	f.do(medic, coap.GET, "/objects", "", coap.InternalServerError)
}

func TestBackupVersion1WithAVoidObjectRestores(t *testing.T) {
	f := newFixture(t)
	must.Get(gateway.Restore(t.Context(), f.Store, bytes.NewReader(must.Get(os.ReadFile("testdata/v1-void.backup")))))
	f.expect(medic, "/objects/x", "new")
	f.do(sensor, coap.PUT, "/objects/x", "newer", coap.Changed)
}

func TestLargestEntryFitsABackup(t *testing.T) {
	s := newStore(t)
	e := gateway.Entry{Cursor: 1 << 63, ID: strings.Repeat("i", gateway.MaxIDSize), Data: make([]byte, gateway.MaxEntrySize), Added: time.Now(), Expires: time.Now()}
	_, err := s.Append(t.Context(), strings.Repeat("n", gateway.MaxNameSize), gateway.Owner{}, []gateway.Entry{e}, gateway.Quota{})
	must.Succeed(t, err)
	if tally, err := gateway.Restore(t.Context(), &sink{}, bytes.NewReader(backupOf(t, s))); err != nil || tally.Entries != 1 {
		t.Errorf("restored %+v, error %v", tally, err)
	}
}

func TestWhatIsNoBackupIsNamed(t *testing.T) {
	for start, want := range map[string]string{
		"":                         "it is empty",
		"tarn-backup/":             "cut short",
		"tarn-backup/3\n":          `format "3"`,
		"tarn-backup/1\r\n":        "copied as text",
		"\xff\xfet\x00a\x00r\x00":  "copied as text",
		"\xef\xbb\xbftarn-backup/": "copied as text",
		"\x1f\x8b\x08":             "gzip",
	} {
		_, err := gateway.Restore(t.Context(), &sink{}, strings.NewReader(start))
		must.Fail(t, err, want)
	}
}

// A rigged store has Entries of its own.
type rigged struct {
	gateway.Store
	entries func(after uint64) iter.Seq2[gateway.Entry, error]
}

func (s rigged) Entries(_ context.Context, _ string, after uint64) iter.Seq2[gateway.Entry, error] {
	return s.entries(after)
}

func TestEntriesThatGoDuringABackupAreNoOmission(t *testing.T) {
	now, ctx := time.Now(), t.Context()
	for name, meanwhile := range map[string]func(gateway.Store) error{
		"expired": func(s gateway.Store) error { return s.Expire(ctx, now.Add(time.Minute)) },
		"deleted": func(s gateway.Store) error { return s.Delete(ctx, "c", gateway.Owner{}) },
		"replaced": func(s gateway.Store) error {
			must.Do(s.Delete(ctx, "c", gateway.Owner{}))
			_, err := s.Put(ctx, gateway.Object{Name: "c"}, strings.NewReader(""), gateway.PutOptions{})
			return err
		},
	} {
		s := newFixture(t).Store
		for i, expires := range []time.Time{now, now.Add(time.Hour)} {
			_, err := s.Append(ctx, "c", gateway.Owner{}, []gateway.Entry{{Cursor: 1, ID: strconv.Itoa(i), Expires: expires}}, gateway.Quota{})
			must.Succeed(t, err)
		}
		if _, err := gateway.Backup(ctx, io.Discard, rigged{s, func(after uint64) iter.Seq2[gateway.Entry, error] {
			must.Do(meanwhile(s))
			return s.Entries(ctx, "c", after)
		}}); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}
