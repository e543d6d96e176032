package store

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/tier"
	"github.com/tarn/tarn/store/internal/census"
	"github.com/tarn/tarn/store/internal/packed"
	"github.com/tarn/tarn/store/internal/record"
)

var censusCollections = []string{"ward/a", "ward/b", "ward/deleted"}

func takeCensus(t *testing.T, s *Objects) census.Census {
	t.Helper()
	names := []string{"large", "inline", "deleted", "replaced", "absent"}
	for i := range 40 {
		names = append(names, fmt.Sprint("object/", i))
	}
	return census.Take(t, s, names, censusCollections, 160)
}

// snapshot returns the files of a state folder as a crash would leave them.
func snapshot(dir string) map[string][]byte {
	files := map[string][]byte{"objects.db": must.Get(os.ReadFile(filepath.Join(dir, "objects.db")))}
	for _, f := range must.Get(os.ReadDir(filepath.Join(dir, "bodies"))) {
		name := filepath.Join("bodies", f.Name())
		files[name] = must.Get(os.ReadFile(filepath.Join(dir, name)))
	}
	return files
}

func writeFiles(t *testing.T, dir string, files map[string][]byte) {
	t.Helper()
	must.Succeed(t, errors.Join(os.RemoveAll(dir), os.MkdirAll(filepath.Join(dir, "bodies"), 0o700)))
	for name, data := range files {
		must.Succeed(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
}

// varied returns a store with some of everything, in its blocks and in its journal. Its free
// pages hold earlier states.
func varied(t *testing.T) (files map[string][]byte, want census.Census) {
	t.Helper()
	dir, ctx, random := t.TempDir(), t.Context(), rand.NewChaCha8([32]byte{})
	var s *Objects
	put := func(name string, size int64) {
		must.Get(s.Put(ctx, gateway.Object{Name: name}, io.LimitReader(random, size), gateway.PutOptions{}))
	}
	for round := range 5 {
		if s != nil {
			must.Succeed(t, s.Close())
		}
		s = openObjects(t, dir)
		for i := round * 8; i < round*8+8; i++ {
			put(fmt.Sprint("object/", i), 20)
		}
		for _, name := range censusCollections[:min(3, 5-round)] {
			var entries []gateway.Entry
			for id := round * 30; id < round*30+30; id++ {
				entries = append(entries, gateway.Entry{Cursor: 1, ID: strconv.Itoa(id), Data: must.Get(io.ReadAll(io.LimitReader(random, 36)))})
			}
			must.Get(s.Append(ctx, name, gateway.Owner{}, entries, gateway.Quota{}))
		}
		if put("replaced", 100); round == 3 {
			put("deleted", 1)
			put("inline", 3000)
			must.Succeed(t, errors.Join(s.Delete(ctx, "deleted", gateway.Owner{}), s.Delete(ctx, "ward/deleted", gateway.Owner{}), s.emptyTrash(ctx)))
		}
	}
	put("large", chunkSize+100) // the last write
	return snapshot(dir), takeCensus(t, s)
}

// spoil flips a bit or cuts a file short. It mostly aims near bytes that are not zero, and
// often at the start of a page, where bbolt has its pointers.
func spoil(random *rand.Rand, whole map[string][]byte) (files map[string][]byte, what string) {
	name := "objects.db"
	if random.IntN(20) == 0 {
		name = slices.Min(slices.Collect(maps.Keys(whole)))
	}
	files, data := maps.Clone(whole), bytes.Clone(whole[name])
	at := random.IntN(len(data))
	for kind := random.IntN(4); len(bytes.Trim(data[max(0, at-8):min(len(data), at+8)], "\x00")) == 0; {
		if at = random.IntN(len(data)); kind < 2 {
			at = min(at/4096*4096+random.IntN(100), len(data)-1)
		}
	}
	if random.IntN(10) == 0 {
		files[name] = data[:at]
		return files, fmt.Sprintf("%s cut at %d", name, at)
	}
	bit := random.IntN(8)
	data[at] ^= 1 << bit
	files[name] = data
	return files, fmt.Sprintf("bit %d of byte %d of %s", bit, at, name)
}

func TestNoFlipOrTruncationGivesAWrongAnswer(t *testing.T) {
	whole, want := varied(t)
	dir, random, outcomes := filepath.Join(t.TempDir(), "state"), rand.New(rand.NewPCG(19, 1)), map[string]int{}
	for range tier.Pick(50, 1000) {
		files, what := spoil(random, whole)
		writeFiles(t, dir, files)
		s, err := OpenObjects(dir)
		if err != nil {
			if outcomes["refused to open"]++; !maps.EqualFunc(snapshot(dir), files, bytes.Equal) {
				t.Fatalf("%s: the files were changed before %v", what, err)
			}
			expectRepair(t, dir, what)
			continue
		}
		got := takeCensus(t, s)
		for question, answer := range got {
			if answer != want[question] {
				t.Fatalf("%s: %s gives %.200s, want %.200s", what, question, answer, want[question])
			}
		}
		_, checked := gateway.Check(t.Context(), s)
		found := checked != nil || len(must.Get(s.Audit(t.Context()))) > 0
		must.Succeed(t, s.Close())
		switch {
		case len(bodyFiles(t, dir)) != 1:
			t.Fatalf("%s: the body was deleted", what)
		case len(got) == len(want):
			outcomes["no effect"]++
		case !found:
			t.Fatalf("%s: a check finds nothing", what)
		default:
			outcomes["reported by reads"]++
			expectRepair(t, dir, what)
		}
	}
	if t.Log(outcomes); len(outcomes) != 3 {
		t.Errorf("the outcomes are %v", outcomes)
	}
}

// expectRepair checks that a repair leaves a sound store, unless nothing is left to repair.
func expectRepair(t *testing.T, dir, what string) {
	t.Helper()
	if _, _, err := RepairObjects(t.Context(), dir); err != nil {
		if !strings.Contains(what, "cut at") {
			t.Fatalf("%s: repairing: %v", what, err)
		}
		return
	}
	s := must.Get(OpenObjects(dir))
	_, err := gateway.Check(t.Context(), s)
	if found := must.Get(s.Audit(t.Context())); errors.Join(err, s.Close()) != nil || len(found) > 0 {
		t.Fatalf("%s: after a repair: %v %v", what, err, found)
	}
}

func TestDamagedMetaPageUndoesNoWrite(t *testing.T) {
	whole, want := varied(t)
	for page := range 2 {
		dir, files := filepath.Join(t.TempDir(), "state"), maps.Clone(whole)
		files["objects.db"] = bytes.Clone(whole["objects.db"])
		clear(files["objects.db"][page*os.Getpagesize():][:512])
		writeFiles(t, dir, files)
		for range 2 {
			s := openObjects(t, dir)
			if got := takeCensus(t, s); !maps.Equal(got, want) {
				t.Errorf("page %d: the names are %s", page, got["list"])
			}
			must.Succeed(t, s.Close())
		}
	}
}

func TestRepairKeepsEveryCursorAndTheOldFile(t *testing.T) {
	dir, ctx := t.TempDir(), t.Context()
	s := openObjects(t, dir)
	entries := make([]gateway.Entry, 2*(record.MaxGaps+5)+1)
	for i := range entries {
		entries[i] = gateway.Entry{Cursor: 1, ID: strconv.Itoa(i + 1)}
	}
	must.Get(s.Append(ctx, "c", gateway.Owner{}, entries, gateway.Quota{}))
	must.Succeed(t, errors.Join(s.db.Update(func(tx *packed.Tx) error {
		h := must.Get(readHead(tx, "c"))
		for cursor := uint64(2); cursor < h.Last; cursor += 2 {
			tx.Delete(itemKey(h.number, cursor))
		}
		return nil
	}), s.Close()))
	old := snapshot(dir)["objects.db"]
	aside, _, err := RepairObjects(ctx, dir)
	if must.Succeed(t, err); !bytes.Equal(must.Get(os.ReadFile(filepath.Join(aside, "objects.db"))), old) {
		t.Error("the damaged file was not kept")
	}
	kept, lost := 0, 0
	for e, err := range openObjects(t, dir).Entries(ctx, "c", 0) {
		if errors.Is(err, gateway.ErrDamaged) {
			lost++
		} else if kept++; must.Get(e, err).ID != strconv.FormatUint(e.Cursor, 10) {
			t.Fatalf("entry %s has the cursor %d", e.ID, e.Cursor)
		}
	}
	if kept != record.MaxGaps+6 || lost != 5 {
		t.Errorf("%d entries are kept, and %d still count as lost", kept, lost)
	}
}

// damage closes a store, changes every copy of marker in its database, and opens it again.
func damage(t *testing.T, s *Objects, dir, marker string) *Objects {
	t.Helper()
	path := filepath.Join(dir, "objects.db")
	must.Succeed(t, s.Close())
	data := must.Get(os.ReadFile(path))
	must.Succeed(t, os.WriteFile(path, bytes.ReplaceAll(data, []byte(marker), []byte("?"+marker[1:])), 0o600))
	return openObjects(t, dir)
}

func TestDamagedEntriesHideNoOthersAndCanBeRemoved(t *testing.T) {
	for _, remedy := range []string{"delete", "expire", "repair"} {
		dir, ctx, now := t.TempDir(), t.Context(), time.Now()
		s := openObjects(t, dir)
		post := func(id int) {
			data := fmt.Appendf(nil, "%36s", fmt.Sprint("reading ", id, "."))
			must.Get(s.Append(ctx, "c", gateway.Owner{}, []gateway.Entry{{Cursor: 1, ID: strconv.Itoa(id), Data: data, Expires: now}}, gateway.Quota{}))
		}
		for id := range 40 {
			post(id)
		}
		s = damage(t, s, dir, "reading 39.") // the block that the next entry goes to
		post(40)
		must.Succeed(t, s.Close())
		s = openObjects(t, dir)
		tally, err := gateway.Check(ctx, s)
		incomplete, _ := errors.AsType[*gateway.IncompleteError](err)
		if incomplete == nil || tally.Entries < 30 || !strings.HasPrefix(incomplete.Omissions[0].Cause, fmt.Sprint(41-tally.Entries, " of its 41")) {
			t.Fatalf("read %d entries: %#v", tally.Entries, err)
		}
		must.Get(s.Entry(ctx, "c", "40"))

		var left int64
		switch remedy {
		case "delete":
			must.Succeed(t, s.Delete(ctx, "c", gateway.Owner{}))
		case "expire":
			must.Succeed(t, s.Expire(ctx, now))
		case "repair":
			must.Succeed(t, s.Close())
			_, lost, err := RepairObjects(ctx, dir)
			if must.Succeed(t, err); len(lost) != 1 || lost[0].Name != "c" {
				t.Errorf("gave up %q", lost)
			}
			s, left = openObjects(t, dir), tally.Entries
			if e := must.Get(s.Entry(ctx, "c", "40")); e.Cursor != 41 {
				t.Errorf("the last entry has the cursor %d", e.Cursor)
			}
		}
		if tally := must.Get(gateway.Check(ctx, s)); tally.Entries != left || s.accounts.of(gateway.Owner{}).Items != left {
			t.Errorf("%s left %d entries, and a usage of %+v", remedy, tally.Entries, s.accounts.of(gateway.Owner{}))
		}
	}
}

func TestDamagedNameSparesTheOthersAndItsBody(t *testing.T) {
	dir, ctx, now := t.TempDir(), t.Context(), time.Now()
	s := openObjects(t, dir)
	must.Get(s.Put(ctx, gateway.Object{Name: "a", Version: gateway.Version([]byte("the mark"))}, bytes.NewReader(largeBody), gateway.PutOptions{}))
	for i := range 20 {
		must.Get(s.Put(ctx, gateway.Object{Name: fmt.Sprint("b", 10+i), Owner: gateway.Owner{byte(i)}, Expires: now}, strings.NewReader(""), gateway.PutOptions{}))
	}
	s = damage(t, s, dir, "the mark")
	must.Fail(t, s.Expire(ctx, now), "some names up to")
	_, _, struck := s.Get(ctx, "a")
	_, _, later := s.Get(ctx, "b29")
	_, taken := s.Put(ctx, gateway.Object{Name: "a", Owner: gateway.Owner{9}}, strings.NewReader(""), gateway.PutOptions{})
	if !errors.Is(struck, gateway.ErrDamaged) || !errors.Is(taken, gateway.ErrDamaged) || !errors.Is(later, gateway.ErrNotFound) || len(bodyFiles(t, dir)) != 1 {
		t.Errorf("the name gives %v, a write to it %v, and a later name %v; the bodies are %q", struck, taken, later, bodyFiles(t, dir))
	}
	must.Succeed(t, s.Close())
	aside, _, err := RepairObjects(ctx, dir)
	if must.Succeed(t, err); len(must.Get(os.ReadDir(aside))) != 2 {
		t.Error("the body was not set aside")
	}
	putLarge(t, openObjects(t, dir), "a")
}

func TestALostBodyIsDamage(t *testing.T) {
	for _, lose := range []func(string) error{os.Remove, func(path string) error { return os.Truncate(path, 1) }} {
		dir := t.TempDir()
		s := openObjects(t, dir)
		putLarge(t, s, "x")
		must.Succeed(t, lose(bodyFiles(t, dir)[0]))
		if o, _, err := s.Get(t.Context(), "x"); o.Name != "x" || !errors.Is(err, gateway.ErrDamaged) || !errors.Is(err, gateway.ErrUnavailable) {
			t.Errorf("got %v, want ErrDamaged and ErrUnavailable", err)
		}
		must.Succeed(t, s.Delete(t.Context(), "x", gateway.Owner{}))
	}
}

func TestRepairKeepsRemovalsInTheFeed(t *testing.T) {
	dir, ctx := t.TempDir(), t.Context()
	s := openObjects(t, dir)
	var cursor gateway.FeedCursor
	putLarge(t, s, "read")
	putLarge(t, s, "unread")
	must.Succeed(t, s.Delete(ctx, "read", gateway.Owner{}))
	for c, err := range s.Feed(ctx, "", cursor) {
		cursor = must.Get(c, err).Cursor
	}
	must.Succeed(t, errors.Join(s.Delete(ctx, "unread", gateway.Owner{}), s.Close()))
	_, _, err := RepairObjects(ctx, dir)
	must.Succeed(t, err)
	var removed []string
	for c, err := range openObjects(t, dir).Feed(ctx, "", cursor) {
		if must.Get(c, err).Kind == gateway.NameRemoved {
			removed = append(removed, c.Name)
		}
	}
	if !slices.Equal(removed, []string{"unread"}) {
		t.Errorf("the feed has the removal of %q", removed)
	}
}

// The copy's checksums are made from the file, and would vouch for the damage.
func TestRepairGivesUpADamagedBody(t *testing.T) {
	dir := t.TempDir()
	s := openObjects(t, dir)
	putLarge(t, s, "x")
	must.Succeed(t, s.Close())
	path := bodyFiles(t, dir)[0]
	data := must.Get(os.ReadFile(path))
	data[0] ^= 1
	must.Succeed(t, os.WriteFile(path, data, 0o600))
	if _, lost, err := RepairObjects(t.Context(), dir); err != nil || len(lost) != 1 || lost[0].Name != "x" {
		t.Errorf("gave up %q: %v", lost, err)
	}
}

func TestNameThatARepairGivesUpStartsAboveItsCursors(t *testing.T) {
	const name = "a marked name"
	dir := t.TempDir()
	post := func(s *Objects) uint64 {
		return must.Get(s.Append(t.Context(), name, gateway.Owner{}, []gateway.Entry{{Cursor: 1, ID: "id"}}, gateway.Quota{}))[0].Cursor
	}
	s := openObjects(t, dir)
	lost := post(s)
	must.Get(s.Put(t.Context(), gateway.Object{Name: "z"}, bytes.NewReader(nil), gateway.PutOptions{})) // The file's state has the highest name.
	must.Succeed(t, damage(t, s, dir, name).Close())
	_, _, err := RepairObjects(t.Context(), dir)
	must.Succeed(t, err)
	if cursor := post(openObjects(t, dir)); cursor <= lost {
		t.Errorf("a lost entry had the cursor %d, and a new one gets %d", lost, cursor)
	}
}
