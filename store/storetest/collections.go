package storetest

import (
	"bytes"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tarn/tarn/gateway"
)

func (s *suite) post(name string, owner gateway.Owner, id string, data []byte, quota gateway.Quota) error {
	_, err := s.a.Append(s.Context(), name, owner, []gateway.Entry{{Cursor: 1, ID: id, Data: data}}, quota)
	return err
}

func (s *suite) entries(name string, after uint64) (entries []gateway.Entry) {
	s.Helper()
	for e, err := range s.b.Entries(s.Context(), name, after) {
		s.expect(err, nil)
		e.Mark = gateway.Mark{} // which is the store's to choose
		entries = append(entries, e)
	}
	return entries
}

func (s *suite) expectIDs(name string, want ...string) {
	s.Helper()
	var got []string
	for _, e := range s.entries(name, 0) {
		got = append(got, e.ID)
	}
	if !slices.Equal(got, want) {
		s.Fatalf("%q holds %q, want %q", name, got, want)
	}
}

func entriesFollowACursor(s *suite) {
	var want []gateway.Entry
	for i, size := range []int{3, 0, gateway.MaxEntrySize, gateway.MaxEntrySize, gateway.MaxEntrySize, 1} {
		e := gateway.Entry{Cursor: 1000, ID: string([]byte{byte(i), '.', '>'}), Data: noise(size), Added: epoch, Expires: epoch.Add(time.Hour)}
		receipts, err := s.a.Append(s.Context(), "c", alice, []gateway.Entry{e}, unlimited)
		s.expect(err, nil)
		e.Cursor += uint64(i)
		if !slices.Equal(receipts, []gateway.Receipt{{Cursor: e.Cursor, Added: true}}) {
			s.Fatalf("entry %d: got %+v", i, receipts)
		}
		e.Writer = alice
		want = append(want, e)
	}
	for after, skip := range map[uint64]int{0: 0, 999: 0, 1000: 1, 1004: 5, 1005: 6, 1<<64 - 1: 6} {
		if got := s.entries("c", after); len(got) != 6-skip || skip < 6 && !reflect.DeepEqual(got, want[skip:]) {
			s.Errorf("after %d: got %d entries, want the last %d", after, len(got), 6-skip)
		}
	}
	e, err := s.b.Entry(s.Context(), "c", want[5].ID)
	want[5].Mark = e.Mark
	if err != nil || !reflect.DeepEqual(e, want[5]) {
		s.Errorf("by ID: got %+v, %v", e, err)
	}
	_, err = s.b.Entry(s.Context(), "c", "other")
	s.expect(err, gateway.ErrNotFound)
	if o, body := s.get("c"); o.First != 1000 || o.Last != 1005 || o.Size != 3*gateway.MaxEntrySize+4 || len(body) != 0 {
		s.Errorf("the collection is %+v with a body of %d bytes", o, len(body))
	}
}

func anIDIsStoredOnce(s *suite) {
	const readings, tries = 5, 4
	var added atomic.Int32
	s.race(readings*tries, nil, func(store gateway.Store, i int) error {
		id := []byte{byte(i / tries)}
		receipts, err := store.Append(s.Context(), "c", alice, []gateway.Entry{{Cursor: 1, ID: string(id), Data: id}}, unlimited)
		if err == nil && receipts[0].Added {
			added.Add(1)
		}
		return err
	})
	entries := s.entries("c", 0)
	if added.Load() != readings || len(entries) != readings || entries[readings-1].Cursor != readings {
		s.Errorf("%d appends added %+v", added.Load(), entries)
	}
	s.expect(s.post("c", alice, "\x00", []byte("other data"), unlimited), gateway.ErrConflict)
	s.expect(s.post("c", bob, "\x00", []byte{0}, unlimited), gateway.ErrNotOwner)
	for _, id := range []string{"", strings.Repeat("i", gateway.MaxIDSize+1)} {
		if s.post("c", alice, id, nil, unlimited) == nil {
			s.Errorf("took an ID of %d bytes", len(id))
		}
	}
}

func cursorsCannotWrap(s *suite) {
	for _, cursor := range []uint64{0, 1<<64 - 1} {
		if _, err := s.a.Append(s.Context(), "c", alice, []gateway.Entry{{Cursor: cursor, ID: "1"}}, unlimited); err == nil {
			s.Errorf("began a collection at %d", cursor)
		}
	}
}

func kindsDoNotMix(s *suite) {
	s.expect(s.put("o", alice, nil, unlimited), nil)
	s.expect(s.post("c", alice, "1", nil, unlimited), nil)
	s.expect(s.put("c", alice, nil, unlimited), gateway.ErrConflict)
	s.expect(s.post("o", alice, "1", nil, unlimited), gateway.ErrConflict)
	for name, want := range map[string]error{"o": gateway.ErrConflict, "none": gateway.ErrNotFound} {
		var got error
		for _, err := range s.b.Entries(s.Context(), name, 0) {
			got = err
		}
		s.expect(got, want)
	}
}

func deletedCollectionLeavesNothing(s *suite) {
	for _, name := range []string{"c", "c/1"} {
		for _, id := range []string{"1", "2", "3"} {
			s.expect(s.post(name, alice, id, []byte("old"), unlimited), nil)
		}
	}
	s.expect(s.a.Delete(s.Context(), "c", alice), nil)
	s.expect(s.post("c", bob, "2", []byte("new"), unlimited), nil)
	s.expect(s.post("c", bob, "1", []byte("new"), unlimited), nil)
	s.expectIDs("c", "2", "1")
	s.expectIDs("c/1", "1", "2", "3")
}

func watcherHearsWrites(s *suite) {
	changed := make(chan struct{}, 1)
	defer s.b.Watch("x", func() {
		select {
		case changed <- struct{}{}:
		default:
		}
	})()
	s.b.Watch("x", func() { s.Error("a stopped watcher was called") })()

	for i, write := range []func() error{
		func() error { return s.put("x", alice, nil, unlimited) },
		func() error { return s.a.Delete(s.Context(), "x", alice) },
		func() error { return s.post("x", alice, "1", nil, unlimited) },
	} {
		s.expect(write(), nil)
		select {
		case <-changed:
		case <-time.After(time.Minute):
			s.Fatalf("write %d went unnoticed", i)
		}
	}
}

func expiredThingsGo(s *suite) {
	hour := func(n int) time.Time { return epoch.Add(time.Duration(n) * time.Hour) }
	for name, expires := range map[string]time.Time{"soon": hour(1), "later": hour(3), "never": {}} {
		_, err := s.a.Put(s.Context(), gateway.Object{Name: name, Owner: alice, Expires: expires}, bytes.NewReader(noise(large)), gateway.PutOptions{})
		s.expect(err, nil)
	}
	for i, expires := range []int{1, 1, 1, 1, 1, 3, 1} { // large enough to span pages
		e := gateway.Entry{Cursor: 1, ID: strconv.Itoa(i), Data: noise(gateway.MaxEntrySize), Expires: hour(expires)}
		_, err := s.a.Append(s.Context(), "c", alice, []gateway.Entry{e}, unlimited)
		s.expect(err, nil)
	}
	s.expect(s.a.Expire(s.Context(), hour(0)), nil)
	s.expectNames("", "soon", "later", "never", "c")

	s.expect(s.b.Expire(s.Context(), hour(2)), nil)
	s.expectNames("", "later", "never", "c")
	s.expectIDs("c", "5", "6")
	_, err := s.b.Entry(s.Context(), "c", "4")
	s.expect(err, gateway.ErrNotFound)

	s.expect(s.a.Expire(s.Context(), hour(3)), nil)
	s.expectNames("", "never")
	s.expectBody("never", noise(large))
	quota := gateway.Quota{Bytes: large + 2*unit, Items: 2}
	s.expect(s.put("x", alice, noise(2*unit), quota), gateway.ErrQuota)
	s.expect(s.put("x", alice, noise(unit), quota), nil)
}
