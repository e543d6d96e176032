package store

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/store/internal/packed"
)

func postWithID(t *testing.T, s *Objects, id, data string) ([]gateway.Receipt, error) {
	t.Helper()
	return s.Append(t.Context(), "c", gateway.Owner{}, []gateway.Entry{{Cursor: 1, ID: id, Data: []byte(data)}}, gateway.Quota{})
}

// Damage to the index can let an ID in twice.
func TestRepairKeepsEntriesThatShareAnID(t *testing.T) {
	dir, want := t.TempDir(), strings.Fields("same same other last")
	s := openObjects(t, dir)
	for _, data := range want {
		must.Get(postWithID(t, s, "id", data))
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
		got = append(got, string(must.Get(e, err).Data))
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
