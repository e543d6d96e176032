package store

import (
	"bytes"
	"errors"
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
	"github.com/tarn/tarn/store/internal/packed"
)

func postWithID(t *testing.T, s *Objects, id, data string) ([]gateway.Receipt, error) {
	t.Helper()
	return s.Append(t.Context(), "c", gateway.Owner{}, []gateway.Entry{{Cursor: 1, ID: id, Data: []byte(data)}}, gateway.Quota{})
}

// postGroup adds empty entries, until all that came before are in the index.
func postGroup(t *testing.T, s *Objects) {
	t.Helper()
	for range idGroup {
		must.Get(postWithID(t, s, gateway.NewID(), ""))
	}
}

func TestEveryIDIsFoundInTheIndexOrBeforeIt(t *testing.T) {
	random, s := rand.New(rand.NewPCG(1, 2)), openObjects(t, t.TempDir())
	var stored []gateway.Entry
	for cursor := uint64(0); len(stored) < 8*idGroup; {
		// Restored entries leave gaps, within a group and over several.
		batch := make([]gateway.Entry, 1+random.IntN(1<<random.IntN(6)))
		for i := range batch {
			cursor += 1 + random.Uint64N(1<<random.IntN(7))*uint64(random.IntN(4)/3)
			batch[i] = gateway.Entry{Cursor: cursor, ID: strconv.Itoa(len(stored) + i), Data: make([]byte, random.IntN(1000)), Restored: true}
		}
		must.Get(s.Append(t.Context(), "c", gateway.Owner{}, batch, gateway.Quota{}))
		stored = append(stored, batch...)

		for i, receipt := range must.Get(s.Append(t.Context(), "c", gateway.Owner{}, stored, gateway.Quota{})) {
			e, err := s.Entry(t.Context(), "c", stored[i].ID)
			if want := stored[i].Cursor; receipt != (gateway.Receipt{Cursor: want}) || err != nil || e.Cursor != want {
				t.Fatalf("entry %d of %d: sent again it gets %+v, and its ID leads to %d, %v", want, cursor, receipt, e.Cursor, err)
			}
		}
	}
	for _, id := range []string{"absent", ""} {
		if _, err := s.Entry(t.Context(), "c", id); !errors.Is(err, gateway.ErrNotFound) {
			t.Errorf("the ID %q gives %v", id, err)
		}
	}
}

func TestMostPostsLeaveTheIndexAlone(t *testing.T) {
	s, writes, indexed := openObjects(t, t.TempDir()), 0, 0
	for range 3 * idGroup {
		must.Get(postWithID(t, s, gateway.NewID(), ""))
		count := 0
		must.Succeed(t, s.db.View(func(tx *packed.Tx) error {
			for range tx.Scan(idsTable, packed.Above(idsTable)) {
				count++
			}
			return nil
		}))
		if count != indexed {
			writes, indexed = writes+1, count
		}
	}
	if writes != 3 {
		t.Errorf("%d posts wrote to the index", writes)
	}
}

// withDamagedEntry returns a collection whose entry "mine" is damaged before it has been indexed.
func withDamagedEntry(t *testing.T) (s *Objects, dir string, mine gateway.Entry) {
	t.Helper()
	dir = t.TempDir()
	s = openObjects(t, dir)
	mine = gateway.Entry{Cursor: 1, ID: "mine", Data: []byte("the damaged one" + strings.Repeat(".", 400)), Expires: time.Now()}
	other := gateway.Entry{Cursor: 1, ID: "other", Data: make([]byte, 400), Expires: mine.Expires} // in a block of its own
	must.Get(s.Append(t.Context(), "c", gateway.Owner{}, []gateway.Entry{mine, other}, gateway.Quota{}))
	return damage(t, s, dir, "the damaged one"), dir, mine
}

func TestDamagedEntryPutsOnlyItsOwnIDInDoubt(t *testing.T) {
	s, _, _ := withDamagedEntry(t)
	expect := func(when, id string, want error) {
		t.Helper()
		if _, err := s.Entry(t.Context(), "c", id); !errors.Is(err, want) {
			t.Errorf("%s, the ID %q gives %v", when, id, err)
		}
	}
	for _, when := range []string{"before its group is indexed", "afterwards"} {
		expect(when, "mine", gateway.ErrDamaged)
		expect(when, "other", nil)
		expect(when, "absent", gateway.ErrNotFound)
		postGroup(t, s)
	}
	must.Succeed(t, s.Expire(t.Context(), time.Now().Add(time.Hour)))
	expect("once it has expired", "mine", gateway.ErrNotFound)
}

func TestDamagedEntryCanBePostedAgainOnce(t *testing.T) {
	s, _, mine := withDamagedEntry(t)
	for _, want := range []gateway.Receipt{{Cursor: 3, Added: true}, {Cursor: 3}, {Cursor: 3}} {
		if got := must.Get(postWithID(t, s, mine.ID, string(mine.Data))); got[0] != want {
			t.Errorf("got %+v, want %+v", got[0], want)
		}
		must.Get(s.Entry(t.Context(), "c", mine.ID))
		postGroup(t, s)
	}
}

func TestEntryThatWasUnreadableForAWhileIsStillKnown(t *testing.T) {
	s, dir, mine := withDamagedEntry(t)
	postGroup(t, s)
	must.Succeed(t, s.Close())
	path := filepath.Join(dir, "objects.db")
	must.Succeed(t, os.WriteFile(path, bytes.ReplaceAll(must.Get(os.ReadFile(path)), []byte("?he damaged"), []byte("the damaged")), 0o600))
	if got := must.Get(postWithID(t, openObjects(t, dir), mine.ID, string(mine.Data))); got[0] != (gateway.Receipt{Cursor: 1}) {
		t.Errorf("sent again, it got %+v", got[0])
	}
}

func TestIDsWithOneHintAreToldApart(t *testing.T) {
	s, twin := openObjects(t, t.TempDir()), 0
	for hintOf(strconv.Itoa(twin)) != hintOf("id") {
		twin++
	}
	must.Get(postWithID(t, s, "id", "data"))
	if got := must.Get(postWithID(t, s, strconv.Itoa(twin), "data")); !got[0].Added {
		t.Errorf("the twin got %+v", got[0])
	}
}

// Damage to the index can let an ID in twice.
func TestRepairKeepsEntriesThatShareAnID(t *testing.T) {
	dir, want := t.TempDir(), strings.Fields("same same other last")
	s := openObjects(t, dir)
	for _, data := range want {
		must.Get(postWithID(t, s, "id", data))
		postGroup(t, s)
		must.Succeed(t, s.db.Update(func(tx *packed.Tx) error {
			tx.Delete(idKey(must.Get(readHead(tx, "c")).number, "id"))
			return nil
		}))
	}
	must.Succeed(t, s.Close())
	_, lost, err := RepairObjects(t.Context(), dir)
	must.Succeed(t, err)
	var got []string
	for e, err := range openObjects(t, dir).Entries(t.Context(), "c", 0) {
		if must.Get(e, err).ID == "id" {
			got = append(got, string(e.Data))
		}
	}
	if !slices.Equal(got, want) || len(lost) > 0 {
		t.Errorf("kept %q and gave up %q", got, lost)
	}
}

func TestPostThatIsSentAgainIsStoredOnceThoughItsIDIsDamaged(t *testing.T) {
	dir := t.TempDir()
	s := openObjects(t, dir)
	must.Get(postWithID(t, s, "the mark", "1"))
	must.Get(postWithID(t, s, "the next", "2"))
	later := make([]gateway.Entry, gateway.MaxBatchEntries)
	for i := range later {
		later[i] = gateway.Entry{Cursor: 1, ID: strconv.Itoa(i)}
	}
	must.Get(s.Append(t.Context(), "c", gateway.Owner{}, later, gateway.Quota{}))
	s = damage(t, s, dir, "next\x01") // only the index has a place after an ID
	if _, err := s.Entry(t.Context(), "c", "the mark"); !errors.Is(err, gateway.ErrDamaged) {
		t.Fatalf("got %v, want ErrDamaged", err)
	}
	if got := must.Get(postWithID(t, s, "the mark", "1")); got[0] != (gateway.Receipt{Cursor: 1}) {
		t.Errorf("sent again, it got %+v", got)
	}
	if _, err := postWithID(t, s, "the next", "other"); !errors.Is(err, gateway.ErrConflict) {
		t.Errorf("with other data it got %v, want ErrConflict", err)
	}
	if got := must.Get(postWithID(t, s, "the new one", "3")); got[0] != (gateway.Receipt{Cursor: 3 + gateway.MaxBatchEntries, Added: true}) {
		t.Errorf("a new entry got %+v", got)
	}
}
