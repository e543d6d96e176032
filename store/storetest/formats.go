package storetest

import (
	"bytes"
	"fmt"
	"maps"

	"github.com/tarn/tarn/gateway"
)

// restoreElsewhere replaces the store by another, into which its backup is restored.
func (s *suite) restoreElsewhere() {
	s.Helper()
	var backup bytes.Buffer
	_, err := gateway.Backup(s.Context(), &backup, s.b)
	s.expect(err, nil)
	s.a, s.b = s.open(s.T)
	_, err = gateway.Restore(s.Context(), s.a, &backup)
	s.expect(err, nil)
}

func formatsComeBack(s *suite) {
	want := map[string]gateway.Format{}
	put := func(name string, f gateway.Format, size int) {
		_, err := s.a.Put(s.Context(), gateway.Object{Name: name, Owner: alice, Format: f}, bytes.NewReader(noise(size)), gateway.PutOptions{})
		s.expect(err, nil)
		want[name] = f
	}
	post := func(id string, f gateway.Format) {
		_, err := s.a.Append(s.Context(), "c", alice, []gateway.Entry{{Cursor: 1, ID: id, Format: f}}, unlimited)
		s.expect(err, nil)
	}
	json := gateway.Format{Number: 50, Stated: true}
	for i, f := range []gateway.Format{{}, {Stated: true}, json, {Number: 65535, Stated: true}} {
		put(fmt.Sprint("o", i), f, 1)
		id := fmt.Sprintf("%0*d", gateway.MaxIDSize, i)
		post(id, f)
		post(id, json) // a repetition changes nothing
		want[id] = f
	}
	put("large", json, 70<<10)
	put("replaced", json, 1)
	put("replaced", gateway.Format{}, 1)

	s.expectFormats(want)
	s.restoreElsewhere()
	s.expectFormats(want)
}

// expectFormats checks every way to read the objects, by name, and the entries of c, by ID.
func (s *suite) expectFormats(want map[string]gateway.Format) {
	s.Helper()
	listed, fetched, fed := map[string]gateway.Format{}, map[string]gateway.Format{}, map[string]gateway.Format{}
	for o, err := range s.b.List(s.Context(), "") {
		if s.expect(err, nil); !o.IsCollection() {
			got, _ := s.get(o.Name)
			listed[o.Name], fetched[o.Name] = o.Format, got.Format
		}
	}
	for e, err := range s.b.Entries(s.Context(), "c", 0) {
		s.expect(err, nil)
		got, err := s.b.Entry(s.Context(), "c", e.ID)
		s.expect(err, nil)
		listed[e.ID], fetched[e.ID] = e.Format, got.Format
	}
	for c, err := range s.b.Feed(s.Context(), "", gateway.FeedCursor{}) {
		if s.expect(err, nil); c.Kind == gateway.ObjectWritten {
			fed[c.Name] = c.Object.Format
		} else if c.Kind == gateway.EntryAdded {
			fed[c.Entry.ID] = c.Entry.Format
		}
	}
	if !maps.Equal(listed, want) || !maps.Equal(fetched, want) || !maps.Equal(fed, want) {
		s.Fatalf("listed %v, fetched %v and fed %v, want %v", listed, fetched, fed, want)
	}
}
