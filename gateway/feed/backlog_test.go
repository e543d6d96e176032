package feed

import (
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/test/must"
)

// entryOf returns what looks like a reading of the series, or like an object for series 0.
func entryOf(cursor uint64, series uint16) span {
	data := make([]byte, abe.ReadingOverhead)
	data[0], data[1] = byte(series), byte(series>>8)
	if series == 0 {
		copy(data, "\x62tn\x01")
	}
	return spanOf(gateway.Item{Place: gateway.Place{Cursor: cursor}, Data: data})
}

func add(b *backlog, e span, keys string) (forgot bool) { return b.add(e, e.first-1, keys) }

func TestABacklogHasExactlyWhatWasPassedOver(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	var b backlog
	var entries []span
	passed := map[uint64]bool{}
	for cursor := uint64(1); cursor <= 1000; cursor++ {
		series := uint16(rng.IntN(2) * rng.IntN(4))
		entries = append(entries, entryOf(cursor, series))
		if series > 1 || series == 0 && rng.IntN(4) > 0 {
			passed[cursor] = true
			add(&b, entries[cursor-1], "keys")
		}
	}
	for round := range 3 { // in each, a new key opens one more series and some objects
		for _, e := range entries {
			if has := b.index(e) >= 0; has != passed[e.first] {
				t.Fatalf("round %d: entry %d is in the backlog: %v", round, e.first, has)
			}
			if passed[e.first] && (int(e.series[0]) == round+2 || !e.isSeries() && rng.IntN(3) == 0) {
				b.remove(e)
				delete(passed, e.first)
			}
		}
	}
}

func TestAFullBacklogForgetsItsOldestAndStillLoads(t *testing.T) {
	c := cursor{name: "a", place: gateway.Place{Cursor: math.MaxUint64}, file: filepath.Join(t.TempDir(), "place")}
	nth := func(i uint16) span { return entryOf(1<<63+uint64(i), i) }
	for i := uint16(1); i <= maxSpans+1; i++ {
		if forgot := add(&c.backlog, nth(i), "keys"); forgot != (i > maxSpans) {
			t.Fatalf("span %d: forgot is %v", i, forgot)
		}
	}
	must.Succeed(t, c.save())
	c.backlog = backlog{}
	must.Succeed(t, c.load())
	if c.backlog.index(nth(1)) >= 0 || c.backlog.index(nth(2)) != 0 || len(c.backlog.spans) != maxSpans {
		t.Errorf("it has %d spans, from %v", len(c.backlog.spans), c.backlog.spans[0])
	}
}

func TestGoldenCursorWithABacklog(t *testing.T) {
	golden := filepath.Join("testdata", "v2-passed.cursor")
	c := cursor{name: "ward 3/pulse", file: golden}
	must.Succeed(t, c.load())
	want := []span{{first: 7, last: 9}, {11, 80, abe.SeriesID{0x01, 0x23, 0x45, 0x67, 0x89, 0xab, 0xcd, 0xef}}}
	if c.place.Cursor != 90 || c.backlog.keys != "00112233445566ff" || !slices.Equal(c.backlog.spans, want) {
		t.Errorf("read %+v", c)
	}
	c.file = filepath.Join(t.TempDir(), "again")
	must.Succeed(t, c.save())
	if got := string(must.Get(os.ReadFile(c.file))); got != string(must.Get(os.ReadFile(golden))) {
		t.Errorf("wrote %q", got)
	}
	for _, bad := range []string{"", "k", "k 7", "k 0-1", "k 9-7", "k 7-9@", "k 7-9@01", "k behind=0 7-9", "k ahead=7 7-9"} {
		must.Succeed(t, os.WriteFile(c.file, []byte("tarn-cursor/2 "+gateway.TargetOf(c.name)+" 90 -\npassed "+bad), 0o600))
		must.Fail(t, c.load(), "cursors")
	}
}

func TestCuttingARunOfAFullBacklogSaysThatItForgot(t *testing.T) {
	var b backlog
	for i := uint16(1); i < maxSpans; i++ {
		add(&b, entryOf(uint64(i), i), "keys")
	}
	for cursor := range uint64(3) {
		add(&b, entryOf(5000+cursor, 0), "keys")
	}
	if !b.remove(entryOf(5001, 0)) {
		t.Error("it forgot its oldest span in silence")
	}
}

func TestBacklogOfTwoKeysIsTriedWithEither(t *testing.T) {
	var b backlog
	add(&b, entryOf(1, 0), "old")
	if add(&b, entryOf(2, 0), "new"); b.keys == "old" || b.keys == "new" {
		t.Errorf("the %s keys have not been tried on every entry", b.keys)
	}
}
