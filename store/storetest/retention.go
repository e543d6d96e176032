package storetest

import (
	"errors"
	"strings"
	"time"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/gateway"
)

const retention = 10 * time.Hour

// A machine is a gateway whose time of day can be set.
type machine struct {
	*suite
	store  gateway.Store
	clock  *gateway.Clock
	wall   time.Time
	steady time.Duration
}

func (s *suite) boot(store gateway.Store, wall time.Time) *machine {
	m := &machine{suite: s, store: store, wall: wall}
	m.clock = &gateway.Clock{Read: func() (time.Time, time.Duration) { return m.wall, m.steady }}
	return m
}

func (m *machine) write(name string) {
	m.Helper()
	now, expires, err := m.clock.Stamp(m.Context(), m.store, retention)
	m.expect(err, nil)
	_, err = m.store.Put(m.Context(), gateway.Object{Name: name, Owner: alice, Modified: now, Expires: expires}, strings.NewReader(""), gateway.PutOptions{})
	m.expect(err, nil)
}

// sweepAfter lets some hours pass, sweeps, and checks which names under x/ are left.
func (m *machine) sweepAfter(hours int, left ...string) {
	m.Helper()
	passed := time.Duration(hours) * time.Hour
	m.wall, m.steady = m.wall.Add(passed), m.steady+passed
	m.expect(m.clock.Expire(m.Context(), m.store, retention), nil)
	m.expectNames("x/", left...)
}

func clockThatIsSetExpiresNothingEarly(s *suite) {
	m := s.boot(s.a, time.Unix(0, 0))
	m.write("x/1970")
	m.wall = epoch
	m.write("x/set")
	m.sweepAfter(0, "x/1970", "x/set")
	m.sweepAfter(6, "x/1970", "x/set")

	m = s.boot(s.b, m.wall) // another gateway, or the same after a restart
	m.sweepAfter(0, "x/1970", "x/set")
	m.sweepAfter(3, "x/1970", "x/set")
	m.sweepAfter(1, "x/set")
	m.sweepAfter(1)
}

func clockThatJumpsExpiresNothingEarly(s *suite) {
	m := s.boot(s.a, epoch)
	m.write("x/before")
	m.wall = epoch.AddDate(70, 0, 0)
	m.sweepAfter(1, "x/before")
	m.wall = epoch.AddDate(0, -1, 0) // and back again before any sweep
	m.write("x/behind")
	m.wall = epoch.Add(time.Hour)
	m.sweepAfter(8, "x/before", "x/behind")
	m.sweepAfter(3)

	m.write("x/later")
	m.sweepAfter(9, "x/later")
	m.sweepAfter(1)
	m.sweepAfter(30)
	s.expectOneTimeline()
}

// A machine with no battery for its clock starts in 1970 each time, whether or not it learns the date later.
func clockThatStartsUnsetStillExpires(s *suite) {
	for _, learns := range []bool{false, true} {
		s.a, s.b = s.open(s.T)
		for boot := range 6 {
			m := s.boot(s.a, time.Unix(0, 0))
			s.expect(m.clock.Expire(s.Context(), s.a, retention), nil)
			if learns {
				m.wall = epoch.Add(time.Duration(boot) * 4 * time.Hour)
			}
			switch boot {
			case 0:
				m.write("x/first")
				m.sweepAfter(4, "x/first")
			case 1:
				m.sweepAfter(4, "x/first")
			case 2:
				m.sweepAfter(4)
			case 3:
				m.write("x/second")
				fallthrough
			case 4:
				m.sweepAfter(4, "x/second")
			case 5:
				m.sweepAfter(4)
			}
		}
	}
}

func restartsShareATimeline(s *suite) {
	const month = 30 * 24 * time.Hour
	for boot := range 12 {
		m := s.boot(s.a, epoch.Add(time.Duration(boot)*time.Hour))
		s.expect(m.clock.Expire(s.Context(), s.a, month), nil)
	}
	s.expectOneTimeline()
}

func (s *suite) expectOneTimeline() {
	s.Helper()
	timelines := 0
	for range s.b.List(s.Context(), "./") {
		timelines++
	}
	if timelines != 1 {
		s.Errorf("the clock keeps %d records, where one is in use", timelines)
	}
}

func restoredEntriesTrimNothingNewer(s *suite) {
	_, err := s.a.Append(s.Context(), "c", alice, []gateway.Entry{{Cursor: 100, ID: "for good", Added: epoch}}, unlimited)
	s.expect(err, nil)
	old := epoch.AddDate(-1, 0, 0)
	_, err = s.a.Append(s.Context(), "c", alice, []gateway.Entry{
		{Cursor: 1, ID: "1", Added: old, Expires: old.Add(retention), Restored: true},
		{Cursor: 2, ID: "2", Added: old, Expires: old.Add(retention), Restored: true},
	}, unlimited)
	s.expect(err, nil)
	s.expect(s.a.Expire(s.Context(), epoch), nil)
	s.expectIDs("c", "for good", "1", "2")
}

func laterRetentionTrimsEarlierEntries(s *suite) {
	hour := func(n int) time.Time { return epoch.Add(time.Duration(n) * time.Hour) }
	header := []byte("\x62tn\x03, as a series' header begins")
	series, _ := abe.IdentifyHeader(header)
	entries, _ := numbered(300)
	entries[0] = gateway.Entry{Cursor: 1, ID: series.String(), Data: header}
	for i := range entries {
		entries[i].Added = epoch
	}
	entries = append(entries,
		gateway.Entry{Cursor: 1, ID: "restored", Added: hour(-9), Expires: hour(-8)}, // older, and so no guide
		gateway.Entry{Cursor: 1, ID: "first", Added: hour(1), Expires: hour(3)},
		gateway.Entry{Cursor: 1, ID: "second", Added: hour(2), Expires: hour(4)},
		gateway.Entry{Cursor: 1, ID: "for good", Added: hour(2)})
	_, err := s.a.Append(s.Context(), "c", alice, entries, unlimited)
	s.expect(err, nil)
	s.expect(s.a.Expire(s.Context(), hour(2)), nil)
	if left := s.entries("c", 0); len(left) != len(entries) {
		s.Fatalf("%d entries went before the retention had passed", len(entries)-len(left))
	}
	s.expect(s.a.Expire(s.Context(), hour(3)), nil)
	s.expectIDs("c", "second", "for good")
	s.expect(s.a.Expire(s.Context(), hour(99)), nil)
	s.expectIDs("c", "for good")
	copies := 0
	for o, err := range s.b.List(s.Context(), "./headers/") {
		s.expect(err, nil)
		s.expectBody(o.Name, header)
		copies++
	}
	if copies != 1 {
		s.Errorf("the header has %d copies", copies)
	}
}

func quotaCountsWhatAnItemCosts(s *suite) {
	quota := gateway.Quota{Bytes: 8 << 10}
	entries, _ := numbered(200)
	receipts, err := s.a.Append(s.Context(), "c", alice, entries, quota)
	if s.expect(err, gateway.ErrQuota); len(receipts) == 0 || len(receipts) > 100 {
		s.Errorf("%d tiny entries fit in 8 KiB", len(receipts))
	}
	err = nil
	names := 0
	for ; err == nil && names < 200; names++ {
		err = s.put(strings.Repeat("n", 300+names), bob, nil, quota)
	}
	if !errors.Is(err, gateway.ErrQuota) || names > 16 {
		s.Errorf("%d long names fit in 8 KiB: %v", names, err)
	}
}

func retentionThatComesBackNeedsNoPost(s *suite) {
	_, err := s.a.Append(s.Context(), "c", alice, []gateway.Entry{
		{Cursor: 1, ID: "on", Added: epoch, Expires: epoch.Add(time.Hour)},
		{Cursor: 1, ID: "off", Added: epoch},
		{Cursor: 1, ID: "on again", Added: epoch, Expires: epoch.Add(2 * time.Hour)},
		{Cursor: 1, ID: "last", Added: epoch, Expires: epoch.Add(3 * time.Hour)},
	}, unlimited)
	s.expect(err, nil)
	for range 2 {
		s.expect(s.a.Expire(s.Context(), epoch.Add(time.Hour)), nil)
		s.expectIDs("c", "off", "on again", "last")
	}
	s.expect(s.a.Expire(s.Context(), epoch.Add(2*time.Hour)), nil)
	s.expectIDs("c", "last")
}
