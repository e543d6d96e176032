// Package storetest holds the contract of [gateway.Store] as a test, for those
// who write a store. It cannot see whether a change is on disk. A later version
// may test more of the same contract.
package storetest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/tarn/tarn/gateway"
)

// Run tests the contract. Each call of open returns an empty store as two
// gateways see it; a store that only one process can open is returned twice.
func Run(t *testing.T, open func(*testing.T) (a, b gateway.Store)) {
	t.Helper()
	for name, test := range map[string]func(*suite){
		"bodies of every size come back":         bodiesComeBack,
		"any name is safe":                       anyNameIsSafe,
		"only the owner changes a name":          onlyTheOwnerChanges,
		"IfAbsent never replaces":                ifAbsentNeverReplaces,
		"a failed upload changes nothing":        failedUploadChangesNothing,
		"a reader never sees two versions":       readerSeesOneVersion,
		"racing writers leave one owner":         racingWritersLeaveOneOwner,
		"a quota counts what is kept":            quotaCountsWhatIsKept,
		"a quota holds among racing writers":     quotaHoldsInARace,
		"a listing has each name once":           listingHasEachNameOnce,
		"entries are read from a cursor":         entriesFollowACursor,
		"cursors cannot wrap":                    cursorsCannotWrap,
		"a slow clock reuses no cursor":          slowClockReusesNoCursor,
		"a restore reuses no cursor":             restoreReusesNoCursor,
		"a restore keeps every cursor":           restoreKeepsEveryCursor,
		"an entry can require an earlier one":    entryFollowsAnother,
		"a series' header outlasts its entry":    headerOutlastsItsEntry,
		"an ID is stored once":                   anIDIsStoredOnce,
		"many entries are appended in order":     manyEntriesKeepTheirOrder,
		"an append stops at its first refusal":   appendStopsAtARefusal,
		"racing batches store each ID once":      racingBatchesStoreEachIDOnce,
		"objects and collections do not mix":     kindsDoNotMix,
		"a deleted collection leaves nothing":    deletedCollectionLeavesNothing,
		"a watcher hears of every kind of write": watcherHearsWrites,
		"a quota counts what an item costs":      quotaCountsWhatAnItemCosts,
		"a watcher can hear a whole prefix":      watcherHearsAPrefix,
		"a later retention trims old entries":    laterRetentionTrimsEarlierEntries,
		"a retention can come back":              retentionThatComesBackNeedsNoPost,
		"a clock that is set expires nothing":    clockThatIsSetExpiresNothingEarly,
		"a clock that jumps expires nothing":     clockThatJumpsExpiresNothingEarly,
		"an unset clock still expires things":    clockThatStartsUnsetStillExpires,
		"restarts share a record of the clock":   restartsShareATimeline,
		"restored entries trim nothing newer":    restoredEntriesTrimNothingNewer,
		"the feed has every change in order":     feedHasEveryChangeInOrder,
		"the feed spans pages and has times":     feedSpansPagesAndHasTimes,
		"a feed's cursor survives a restore":     feedCursorSurvivesARestore,
		"a Content-Format comes back":            formatsComeBack,
		"a transfer moves a name whole":          transferMovesANameWhole,
		"a transfer moves the usage":             transferMovesTheUsage,
		"history keeps its writers":              historyKeepsItsWriters,
		"a transfer can be interrupted":          interruptedTransferKeepsHeaders,
		"what has expired goes":                  expiredThingsGo,
	} {
		t.Run(name, func(t *testing.T) {
			s := &suite{T: t, open: open}
			s.a, s.b = open(t)
			test(s)
		})
	}
}

var (
	alice, bob = gateway.Owner{'a'}, gateway.Owner{'b'}
	epoch      = time.Date(2026, 1, 2, 3, 4, 5, 6e6, time.UTC)
	unlimited  gateway.Quota
)

const (
	// large is a size that no store keeps in one piece.
	large = 600 << 10
	// unit is more than any store charges for a few items with short names.
	unit = 4 << 10
)

// A suite writes through a and reads through b.
type suite struct {
	*testing.T
	a, b gateway.Store
	open func(*testing.T) (a, b gateway.Store)
}

func (s *suite) expect(err, want error) {
	s.Helper()
	if !errors.Is(err, want) {
		s.Fatalf("got error %v, want %v", err, want)
	}
}

func (s *suite) put(name string, owner gateway.Owner, body []byte, quota gateway.Quota) error {
	_, err := s.a.Put(s.Context(), gateway.Object{Name: name, Owner: owner}, bytes.NewReader(body), gateway.PutOptions{Quota: quota})
	return err
}

func (s *suite) get(name string) (gateway.Object, []byte) {
	s.Helper()
	o, body, err := s.b.Get(s.Context(), name)
	s.expect(err, nil)
	data, err := io.ReadAll(io.NewSectionReader(body, 0, o.Size+1))
	s.expect(errors.Join(err, body.Close()), nil)
	o.Mark = gateway.Mark{} // which is the store's to choose
	return o, data
}

func (s *suite) expectBody(name string, want []byte) {
	s.Helper()
	if _, got := s.get(name); !bytes.Equal(got, want) {
		s.Fatalf("%q has other content: %d bytes, want %d", name, len(got), len(want))
	}
}

func (s *suite) expectNames(prefix string, want ...string) {
	s.Helper()
	var got []string
	for o, err := range s.b.List(s.Context(), prefix) {
		s.expect(err, nil)
		got = append(got, o.Name)
	}
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		s.Fatalf("names under %q are %q, want %q", prefix, got, want)
	}
}

// race runs f n times at once, through each gateway in turn, and returns how
// many succeeded. The others must fail with refusal.
func (s *suite) race(n int, refusal error, f func(store gateway.Store, i int) error) int {
	var wg sync.WaitGroup
	var succeeded atomic.Int32
	for i := range n {
		wg.Go(func() {
			if err := f([]gateway.Store{s.a, s.b}[i%2], i); err == nil {
				succeeded.Add(1)
			} else if !errors.Is(err, refusal) {
				s.Errorf("writer %d: %v", i, err)
			}
		})
	}
	wg.Wait()
	return int(succeeded.Load())
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(data) // never fails
	return data
}

func bodiesComeBack(s *suite) {
	for i, size := range []int{0, 1, 16 << 10, 16<<10 + 1, 64<<10 - 1, 64 << 10, 64<<10 + 1, large, 5} {
		want := gateway.Object{Name: "x", Owner: alice, Version: gateway.Version{byte(i)}, Modified: epoch, Expires: epoch.Add(time.Hour)}
		created, err := s.a.Put(s.Context(), want, iotest.HalfReader(bytes.NewReader(noise(size))), gateway.PutOptions{})
		s.expect(err, nil)
		want.Size = int64(size)
		if got, body := s.get("x"); got != want || created != (i == 0) || !bytes.Equal(body, noise(size)) {
			s.Fatalf("got %+v, created %v, %d bytes; want %+v", got, created, len(body), want)
		}
	}
}

func anyNameIsSafe(s *suite) {
	names := []string{
		".", "..", "../../escape", "/etc/passwd", "a", "A", "a/", "a/b", "a.b", "a b", "*", ">", "a.>", "CON", `c:\x`,
		"\x00", "a\x00", "\r\nPUB x 0", "\xff", "é", "e\u0301", "%61", "=61", strings.Repeat("\xfe", gateway.MaxNameSize),
	}
	for _, name := range names {
		s.expect(s.put(name, alice, []byte(name), unlimited), nil)
	}
	for _, name := range names {
		s.expectBody(name, []byte(name))
	}
	s.expectNames("", names...)
	for _, name := range []string{"", strings.Repeat("n", 10*gateway.MaxNameSize)} {
		if err := s.put(name, alice, nil, unlimited); err == nil || errors.Is(err, gateway.ErrUnavailable) {
			s.Errorf("a name of %d bytes: got %v, want a refusal", len(name), err)
		}
		_, _, err := s.b.Get(s.Context(), name)
		s.expect(err, gateway.ErrNotFound)
	}
}

func onlyTheOwnerChanges(s *suite) {
	s.expect(s.put("x", alice, []byte("mine"), unlimited), nil)
	_, err := s.b.Put(s.Context(), gateway.Object{Name: "x", Owner: bob}, iotest.ErrReader(errors.New("read a doomed body")), gateway.PutOptions{})
	s.expect(err, gateway.ErrNotOwner)
	s.expect(s.b.Delete(s.Context(), "x", bob), gateway.ErrNotOwner)
	s.expectBody("x", []byte("mine"))

	s.expect(s.b.Delete(s.Context(), "x", alice), nil)
	s.expect(s.a.Delete(s.Context(), "x", alice), gateway.ErrNotFound)
	_, _, err = s.a.Get(s.Context(), "x")
	s.expect(err, gateway.ErrNotFound)
	s.expect(s.put("x", bob, nil, unlimited), nil)
}

// An interruption is the end of a body, at which something else happens.
type interruption func()

func (f interruption) Read([]byte) (int, error) {
	f()
	return 0, io.EOF
}

func ifAbsentNeverReplaces(s *suite) {
	create := func(o gateway.Object, body io.Reader) error {
		_, err := s.b.Put(s.Context(), o, body, gateway.PutOptions{IfAbsent: true})
		return err
	}
	s.expect(create(gateway.Object{Name: "x", Owner: alice}, strings.NewReader("first")), nil)
	s.expect(create(gateway.Object{Name: "x", Owner: bob}, iotest.ErrReader(errors.New("read a doomed body"))), gateway.ErrConflict)
	s.expectBody("x", []byte("first"))

	late := io.MultiReader(bytes.NewReader(noise(large)), interruption(func() { s.expect(s.put("y", alice, []byte("newer"), unlimited), nil) }))
	s.expect(create(gateway.Object{Name: "y", Owner: alice}, late), gateway.ErrConflict)
	s.expectBody("y", []byte("newer"))
}

func failedUploadChangesNothing(s *suite) {
	s.expect(s.put("x", alice, []byte("old"), unlimited), nil)
	for _, size := range []int{10, large} {
		// The likeliest error is also the one that io.ReadFull gives at the end.
		body := io.MultiReader(bytes.NewReader(noise(size)), iotest.ErrReader(io.ErrUnexpectedEOF))
		_, err := s.a.Put(s.Context(), gateway.Object{Name: "x", Owner: alice}, body, gateway.PutOptions{})
		s.expect(err, io.ErrUnexpectedEOF)
		s.expectBody("x", []byte("old"))
	}
}

func readerSeesOneVersion(s *suite) {
	s.expect(s.put("x", alice, noise(large), unlimited), nil)
	_, body, err := s.b.Get(s.Context(), "x")
	s.expect(err, nil)
	s.expect(s.put("x", alice, noise(large+1), unlimited), nil)
	if got, err := io.ReadAll(io.NewSectionReader(body, 0, large)); err == nil && !bytes.Equal(got, noise(large)) {
		s.Error("read something other than the version that was opened")
	}
	s.expect(body.Close(), nil)
}

func racingWritersLeaveOneOwner(s *suite) {
	won := s.race(8, gateway.ErrNotOwner, func(store gateway.Store, i int) error {
		_, err := store.Put(s.Context(), gateway.Object{Name: "x", Owner: gateway.Owner{byte(i)}}, bytes.NewReader([]byte{byte(i)}), gateway.PutOptions{})
		return err
	})
	if o, body := s.get("x"); won != 1 || body[0] != o.Owner[0] {
		s.Errorf("%d writers succeeded; writer %d owns the body of writer %d", won, o.Owner[0], body[0])
	}
}

func quotaCountsWhatIsKept(s *suite) {
	quota := gateway.Quota{Bytes: 11 * unit, Items: 2}
	s.expect(s.put("x", alice, noise(6*unit), quota), nil)
	s.expect(s.put("y", alice, noise(5*unit), quota), gateway.ErrQuota)
	s.expect(s.put("b", bob, noise(10*unit), quota), nil)
	s.expect(s.put("x", alice, noise(10*unit), quota), nil) // the old body no longer counts
	s.expect(s.put("x", alice, noise(9*unit), gateway.Quota{Bytes: 1}), nil)
	s.expect(s.post("c", alice, "1", noise(2*unit), quota), gateway.ErrQuota)
	s.expect(s.post("c", alice, "1", noise(unit), quota), nil)
	s.expect(s.post("c", alice, "1", noise(unit), quota), nil) // a retry adds nothing
	s.expect(s.put("z", alice, nil, quota), gateway.ErrQuota)
	s.expect(s.b.Delete(s.Context(), "c", alice), nil)
	s.expect(s.put("z", alice, noise(unit), quota), nil)

	_, err := s.a.Put(s.Context(), gateway.Object{Name: "x", Owner: alice}, rand.NewChaCha8([32]byte{}), gateway.PutOptions{Quota: quota})
	s.expect(err, gateway.ErrQuota) // the body is endless
	_, err = s.a.Put(s.Context(), gateway.Object{Name: "x", Owner: alice, Size: 11 * unit}, iotest.ErrReader(errors.New("read a doomed body")), gateway.PutOptions{Quota: quota})
	s.expect(err, gateway.ErrQuota)
}

func quotaHoldsInARace(s *suite) {
	stored := s.race(12, gateway.ErrQuota, func(store gateway.Store, i int) error {
		_, err := store.Put(s.Context(), gateway.Object{Name: fmt.Sprint(i), Owner: alice}, bytes.NewReader(noise(2*unit)), gateway.PutOptions{Quota: gateway.Quota{Bytes: 11 * unit}})
		return err
	})
	if stored != 5 {
		s.Errorf("stored %d objects under a quota with room for 5", stored)
	}
}

func listingHasEachNameOnce(s *suite) {
	s.expectNames("")
	names := make([]string, 150) // more than a page
	s.race(len(names), nil, func(store gateway.Store, i int) error {
		names[i] = fmt.Sprint("ward/", i)
		_, err := store.Put(s.Context(), gateway.Object{Name: names[i], Owner: gateway.Owner{byte(i)}}, strings.NewReader(""), gateway.PutOptions{})
		return err
	})
	for _, name := range []string{"war", "wards", "gone"} {
		s.expect(s.put(name, alice, nil, unlimited), nil)
	}
	s.expect(s.a.Delete(s.Context(), "gone", alice), nil)
	s.expectNames("ward/", names...)
	s.expectNames("ward/149", "ward/149")
	s.expectNames("wards", "wards")
	s.expectNames("g")
	for _, err := range s.b.List(s.Context(), "") {
		s.expect(err, nil)
		break // must not panic
	}
}
