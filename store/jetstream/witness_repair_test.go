//go:build nats

package jetstream

import (
	"bytes"
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/test/must"
)

// A mishap is a lone server that loses writes. Its posts all have the same time of day, as
// under a clock that is behind, so that only a leap can keep their cursors apart.
type mishap struct {
	t    *testing.T
	dir  string
	node *server.Server
	seen *Objects // a gateway that knows of every write
}

func newMishap(t *testing.T) *mishap {
	t.Helper()
	t.Parallel()
	m := &mishap{t: t, dir: t.TempDir()}
	m.node = serverIn(t, m.dir)
	m.seen = m.gateway()
	return m
}

func (m *mishap) gateway() *Objects {
	conn := must.Get(nats.Connect(m.node.ClientURL(), nats.MaxReconnects(-1), nats.ReconnectWait(10*time.Millisecond)))
	m.t.Cleanup(conn.Close)
	s := must.Get(Open(m.t.Context(), conn, Config{Replicas: 1}))
	m.t.Cleanup(func() { s.Close() })
	return s
}

// post adds an entry to the collection "c", and returns its cursor.
func (m *mishap) post(s *Objects, id string) uint64 {
	post(m.t, s, "c", id)
	return must.Get(s.Entry(m.t.Context(), "c", id)).Cursor
}

// restart has change rewrite the stream's file, given the place of the last text in it.
func (m *mishap) restart(text string, change func(data []byte, at int) []byte) {
	port := m.node.Addr().(*net.TCPAddr).Port
	shutDown(m.node)
	data := must.Get(os.ReadFile(blockIn(m.dir)))
	must.Succeed(m.t, os.WriteFile(blockIn(m.dir), change(data, bytes.LastIndex(data, []byte(text))), 0o600))
	m.node = serverIn(m.t, m.dir, func(o *server.Options) { o.Port = port })
}

// lose cuts the stream off at an entry. As after a crash, no index knows the last sequence.
func (m *mishap) lose(id string) {
	m.restart("data of "+id, func(data []byte, at int) []byte {
		must.Succeed(m.t, os.Remove(filepath.Join(filepath.Dir(blockIn(m.dir)), "index.db")))
		return data[:at]
	})
}

func (m *mishap) repair() {
	m.t.Helper()
	if len(must.Get(m.seen.Repair(m.t.Context()))) == 0 {
		m.t.Fatal("the repair gave up nothing")
	}
}

func (m *mishap) expectPostAbove(s *Objects, lost uint64) {
	m.t.Helper()
	if cursor := m.post(s, "new"); cursor <= lost {
		m.t.Errorf("a lost entry had the cursor %d, and a new one gets %d", lost, cursor)
	}
}

func TestGatewayThatMissedALossLearnsOfItsRepair(t *testing.T) {
	m := newMishap(t)
	m.post(m.seen, "kept")
	lost := m.post(m.seen, "lost")
	m.lose("lost")
	unaware := m.gateway()
	must.Get(unaware.Entry(t.Context(), "c", "kept"))
	m.repair()
	time.Sleep(2 * quickestRestart)
	m.expectPostAbove(unaware, lost)
}

func TestRepairIsMarkedBeforeGatewaysGoOn(t *testing.T) {
	m := newMishap(t)
	m.post(m.seen, "kept")
	put(t, m.seen, "object", gateway.Owner{})
	m.post(m.seen, "lost")
	m.lose("lost")
	m.repair()
	ctx, s := t.Context(), m.seen
	passed := must.Get(s.last(ctx, s.subjects.usages())).Sequence
	for _, subject := range []string{s.subjects.lost(), s.subjects.retired()} {
		if sequence := must.Get(s.last(ctx, subject)).Sequence; sequence == 0 || sequence > passed {
			t.Errorf("%s is at %d, and gateways went on at %d", subject, sequence, passed)
		}
	}
	for o, err := range s.List(ctx, "") {
		if must.Get(o, err).Restored != o.IsCollection() {
			t.Errorf("for %s, Restored is %v", o.Name, o.Restored)
		}
	}
}

func TestCollectionThatWasWhollyLostStartsAboveItsCursors(t *testing.T) {
	m := newMishap(t)
	ahead := gateway.Entry{Cursor: uint64(time.Now().Add(24 * time.Hour).UnixMicro()), ID: "ahead"}
	must.Get(m.seen.Append(t.Context(), "other", gateway.Owner{}, []gateway.Entry{ahead}, gateway.Quota{}))
	must.Succeed(t, m.seen.Delete(t.Context(), "other", gateway.Owner{}))
	lost := m.post(m.seen, "lost")
	m.lose("lost")
	m.repair()
	m.expectPostAbove(m.seen, lost)
}

func TestMarkOfARepairThatCannotBeReadIsReplaced(t *testing.T) {
	m := newMishap(t)
	m.post(m.seen, "kept")
	lost := m.post(m.seen, "lost")
	m.lose("lost")
	m.repair()
	mark := m.seen.subjects.lost()
	m.restart(mark, func(data []byte, at int) []byte {
		data[at+len(mark)+6] ^= 1
		return data
	})
	s := m.gateway()
	before := must.Get(s.lastMark(t.Context()))
	if !must.Get(s.fetchHead(t.Context(), "c")).Restored {
		t.Error("a reader cannot tell that the next entry will leap")
	}
	if after := must.Get(s.lastMark(t.Context())); after != before {
		t.Errorf("a read took the stream from %v to %v", before, after)
	}
	m.expectPostAbove(s, lost)
	if first, second := m.post(s, "first"), m.post(s, "second"); second != first+1 {
		t.Errorf("the collection keeps leaping, from %d to %d", first, second)
	}
}

// spoil makes a name's head unreadable.
func (m *mishap) spoil(name string) {
	must.Get(m.seen.publish(m.t.Context(), &nats.Msg{Subject: m.seen.subjects.head(name), Header: nats.Header{recordHeader: {"junk"}}}))
}

func TestFreedNameStartsAboveItsCursors(t *testing.T) {
	m := newMishap(t)
	lost := m.post(m.seen, "lost")
	m.spoil("c")
	m.repair()
	m.expectPostAbove(m.seen, lost)
}

func TestNoGatewayGoesOnBeforeAllLostSequencesArePassed(t *testing.T) {
	m, ctx := newMishap(t), t.Context()
	m.post(m.seen, "kept")
	for i := range 100 {
		m.post(m.seen, "lost "+strconv.Itoa(i)+".")
	}
	m.lose("lost 0.")
	// A witness is satisfied by a usage that is newer than what it has seen.
	usages := must.Get(m.seen.conn.SubscribeSync(m.seen.subjects.usages()))
	m.repair()
	if count, _, _ := usages.Pending(); count != 1 || must.Get(m.seen.last(ctx, m.seen.subjects.usages())).Sequence <= m.seen.witness.seen().sequence {
		t.Errorf("the repair stored %d usages, and should store one, past all that was lost", count)
	}
}

func TestCheckThatIsNeverAnsweredHoldsUpNoOther(t *testing.T) {
	s := openSingle(t)
	must.Succeed(t, s.witness.turn.Acquire(t.Context(), 1))
	defer s.witness.turn.Release(1)
	must.Succeed(t, s.checkWhole(t.Context()))
}

func TestReaderOfTheFeedMissesNothingAfterARepair(t *testing.T) {
	for _, last := range []string{"a health check", "a note of damage"} {
		t.Run(last, func(t *testing.T) {
			m, ctx := newMishap(t), t.Context()
			m.spoil("other")
			m.post(m.seen, "kept")
			m.post(m.seen, "lost")
			for range 30 { // These take sequences, and are no changes.
				must.Succeed(t, m.seen.Check(ctx))
			}
			if last == "a note of damage" {
				m.seen.noteDamage(ctx, "other")
			}
			var reader gateway.FeedCursor
			read := func() (ids []string) {
				for c, err := range m.seen.Feed(ctx, "c", reader) {
					if reader = must.Get(c, err).Cursor; c.Kind == gateway.EntryAdded {
						ids = append(ids, c.Entry.ID)
					}
				}
				return ids
			}
			read()
			m.lose("lost")
			m.repair()
			want := strings.Fields("1 2 3 4 5 6 7 8 9 10")
			for _, id := range want {
				m.post(m.seen, id)
			}
			if got := read(); !slices.Equal(got, want) {
				t.Errorf("it goes on with %q", got)
			}
		})
	}
}

func TestFullStreamIsRepairedFromItsReserve(t *testing.T) {
	m, ctx := newMishap(t), t.Context()
	withMaxBytes(t, m.seen)
	m.post(m.seen, "kept")
	m.post(m.seen, "lost")
	drop(t, m.seen, m.seen.subjects.head("c"))
	drop(t, m.seen, m.seen.subjects.usages())
	for size, i := 64<<10, 0; size > 0; i++ {
		filler := replacing(&message{Subject: m.seen.subjects.health() + "." + strconv.Itoa(i)}, make([]byte, size))
		if _, err := m.seen.publish(ctx, filler); isFull(err) {
			size /= 2
		} else {
			must.Succeed(t, err)
		}
	}
	m.repair()
	must.Succeed(t, m.seen.checkWhole(ctx))
}

func TestRepairThatSeesOnlyAMiscountStillLeaps(t *testing.T) {
	m := newMishap(t)
	m.post(m.seen, "kept")
	lost := m.post(m.seen, "lost")
	m.restart(m.seen.subjects.head("c"), func(data []byte, at int) []byte { return data[:at] })
	m.seen = m.gateway() // It has no witness.
	m.repair()
	if !must.Get(m.seen.fetchHead(t.Context(), "c")).Restored {
		t.Error("the store has not heard of its own repair")
	}
	m.expectPostAbove(m.seen, lost)
}

func TestFeedPassesAnEntryThatWasLeaptOver(t *testing.T) {
	m := newMishap(t)
	m.post(m.seen, "1")
	m.post(m.seen, "2")
	// The message of the entry stays, without the head that would have counted it.
	m.restart(m.seen.subjects.head("c"), func(data []byte, at int) []byte { return data[:at] })
	m.seen = m.gateway()
	m.repair()
	m.post(m.seen, "2")
	m.post(m.seen, "3")
	if got := readFeed(t, m.seen); got != "c1 c2 c3" {
		t.Errorf("the feed has %q", got)
	}
}

func TestCheckWritesNothing(t *testing.T) {
	m := newMishap(t)
	m.spoil("c")
	s := open(t, m.node, Config{Replicas: 1, MustExist: true})
	before := must.Get(s.lastMark(t.Context()))
	if err := firstError(s.List(t.Context(), "")); !errors.Is(err, gateway.ErrDamaged) || must.Get(s.lastMark(t.Context())) != before {
		t.Errorf("it got %v, and took the stream from %v to %v", err, before, must.Get(s.lastMark(t.Context())))
	}
}

func TestNoteOfDamageHidesNoLoss(t *testing.T) {
	s := openSingle(t)
	put(t, s, "x", gateway.Owner{})
	drop(t, s, s.subjects.all())
	time.Sleep(2 * quickestRestart)
	s.noteDamage(t.Context(), "other")
	must.Fail(t, s.checkWhole(t.Context()), "lost its latest writes")
}

func TestRemovalByARepairIsWitnessed(t *testing.T) {
	m := newMishap(t)
	m.spoil("c")
	m.repair()
	w, removal := new(witness), must.Get(m.seen.last(t.Context(), m.seen.subjects.head("c")))
	w.noteHead(removal.Subject, removal.Sequence, removal.Header)
	if seen := w.seen(); seen.sequence != removal.Sequence-1 || !must.Get(m.seen.reaches(t.Context(), seen)) {
		t.Errorf("a witness of the removal at %d has %v", removal.Sequence, seen)
	}
}

func TestRemovalByARepairNamesNoWriter(t *testing.T) {
	m := newMishap(t)
	m.spoil("c")
	m.repair()
	var writers []gateway.Owner
	for c, err := range m.seen.Feed(t.Context(), "", gateway.FeedCursor{}) {
		if must.Get(c, err).Kind == gateway.NameRemoved {
			writers = append(writers, c.Writer)
		}
	}
	if !slices.Equal(writers, []gateway.Owner{{}}) {
		t.Errorf("the feed has removals by %v", writers)
	}
}
