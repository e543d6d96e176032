package storetest

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/gateway"
)

// add appends an entry to the collection c, and returns its cursor.
func (s *suite) add(owner gateway.Owner, e gateway.Entry) uint64 {
	s.Helper()
	receipts, err := s.a.Append(s.Context(), "c", owner, []gateway.Entry{e}, unlimited)
	s.expect(err, nil)
	return receipts[0].Cursor
}

func (s *suite) expectCursors(after uint64, want ...uint64) {
	s.Helper()
	var got []uint64
	for _, e := range s.entries("c", after) {
		got = append(got, e.Cursor)
	}
	if !slices.Equal(got, want) {
		s.Fatalf("after %d come %v, want %v", after, got, want)
	}
}

func slowClockReusesNoCursor(s *suite) {
	s.add(alice, gateway.Entry{Cursor: 1000, ID: "1"})
	deleted := s.add(alice, gateway.Entry{Cursor: 1000, ID: "2"})
	s.expect(s.b.Delete(s.Context(), "c", alice), nil)
	expired := s.add(bob, gateway.Entry{Cursor: 5, ID: "1", Expires: epoch})
	s.expect(s.b.Expire(s.Context(), epoch), nil)
	if last := s.add(alice, gateway.Entry{Cursor: 5, ID: "1"}); expired <= deleted || last <= expired {
		s.Errorf("three collections of one name ended at %d, %d and %d", deleted, expired, last)
	}
}

func restoreReusesNoCursor(s *suite) {
	for _, cursor := range []uint64{10, 11, 20} { // the backup lacks some
		s.add(alice, gateway.Entry{Cursor: cursor, ID: strconv.FormatUint(cursor, 10), Expires: epoch, Restored: true})
	}
	s.add(alice, gateway.Entry{Cursor: 1000, ID: "a", Expires: epoch})
	s.add(alice, gateway.Entry{Cursor: 2000, ID: "b"})
	s.expectCursors(0, 10, 11, 20, 1000, 1001)
	s.expectCursors(11, 20, 1000, 1001)
	s.expectCursors(23, 1000, 1001)

	// A backup keeps the gaps, and takes none for a loss.
	var backup bytes.Buffer
	_, err := gateway.Backup(s.Context(), &backup, s.b)
	s.expect(err, nil)
	s.expect(s.a.Delete(s.Context(), "c", alice), nil)
	_, err = gateway.Restore(s.Context(), s.b, &backup)
	s.expect(err, nil)
	slow := s.add(alice, gateway.Entry{Cursor: 5, ID: "c"})
	if slow < 1001+1<<32 {
		s.Errorf("under a slow clock, %d follows 1001", slow)
	}
	s.expectCursors(0, 10, 11, 20, 1000, 1001, slow)

	s.expect(s.a.Expire(s.Context(), epoch), nil)
	s.expectCursors(0, 1001, slow)
	if o, _ := s.get("c"); o.First != 1001 || o.Count() != 2 || o.Restored {
		s.Errorf("the collection is %+v", o)
	}
	s.expect(s.a.Delete(s.Context(), "c", alice), nil)
	s.expect(s.put("x", alice, nil, gateway.Quota{Items: 1}), nil)
	s.expect(s.put("y", alice, nil, gateway.Quota{Items: 1}), gateway.ErrQuota)
}

// A store may bound the gaps that it records, and report the entries of the others as lost.
func restoreKeepsEveryCursor(s *suite) {
	const last, leap = 2*1030 + 1, 1 << 40
	restored := func(cursor uint64, expires time.Time) gateway.Entry {
		return gateway.Entry{Cursor: cursor, ID: strconv.FormatUint(cursor, 10), Expires: expires, Restored: true}
	}
	var entries []gateway.Entry
	for cursor := uint64(1); cursor <= last; cursor += 2 {
		entries = append(entries, restored(cursor, epoch))
	}
	_, err := s.a.Append(s.Context(), "c", alice, append(entries, restored(leap, epoch.Add(time.Hour))), unlimited)
	s.expect(err, nil)
	var got []string
	for e, err := range s.b.Entries(s.Context(), "c", last-4) {
		if !errors.Is(err, gateway.ErrDamaged) {
			s.expect(err, nil)
			got = append(got, fmt.Sprint(e.ID, " at ", e.Cursor))
		}
	}
	if want := []string{"2059 at 2059", "2061 at 2061", "1099511627776 at 1099511627776"}; !slices.Equal(got, want) {
		s.Fatalf("after %d come %q", last-4, got)
	}

	s.expect(s.a.Expire(s.Context(), epoch), nil)
	s.expectCursors(0, leap)
	s.expect(s.put("x", alice, nil, gateway.Quota{Items: 2}), nil)
	s.expect(s.put("y", alice, nil, gateway.Quota{Items: 2}), gateway.ErrQuota)
}

func entryFollowsAnother(s *suite) {
	follow := func(id string, cursor uint64, want error) {
		s.Helper()
		_, err := s.b.Append(s.Context(), "c", alice, []gateway.Entry{{Cursor: 1, ID: id, Follows: cursor}}, unlimited)
		s.expect(err, want)
	}
	first := s.add(alice, gateway.Entry{Cursor: 10, ID: "1"})
	follow("2", first, nil)
	follow("3", first, nil)
	s.expect(s.a.Delete(s.Context(), "c", alice), nil)
	follow("4", first, gateway.ErrNotFound)
	s.add(alice, gateway.Entry{Cursor: 10, ID: "5"})
	follow("6", first, gateway.ErrNotFound)
	s.expectIDs("c", "5")
}

func headerOutlastsItsEntry(s *suite) {
	header := []byte("\x62tn\x03, as a series' header begins")
	id, _ := abe.IdentifyHeader(header)
	series := id.String()
	s.add(alice, gateway.Entry{Cursor: 1, ID: series, Data: header, Added: epoch, Expires: epoch.Add(time.Hour)})
	s.add(alice, gateway.Entry{Cursor: 1, ID: series + ".0", Added: epoch, Expires: epoch.Add(2 * time.Hour)})
	s.expect(s.a.Expire(s.Context(), epoch.Add(time.Hour)), nil)
	s.expectIDs("c", series+".0")
	var copies []string
	for o, err := range s.b.List(s.Context(), "./") {
		s.expect(err, nil)
		s.expectBody(o.Name, header)
		copies = append(copies, o.Name)
	}
	if len(copies) != 1 {
		s.Errorf("the header's copies are %q", copies)
	}
	s.expect(s.a.Expire(s.Context(), epoch.Add(3*time.Hour)), nil)
	s.expectNames("")
}
