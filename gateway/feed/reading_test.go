package feed

import (
	"bytes"
	"os"
	"reflect"
	"testing"
	"time"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/test/must"
)

func goldenLines() (lines []byte) {
	at, writer := time.UnixMilli(1766649600120), gateway.Owner{0xa1, 31: 0x1a}
	for _, item := range []gateway.Item{
		{Name: "truck/7", ID: "a", Place: gateway.Place{Cursor: 9}, Time: at, Writer: writer, Format: gateway.Format{Stated: true}, Data: []byte("4 °C\n")},
		{Name: "truck/\xff", Version: gateway.Version{1}, Place: gateway.Place{Cursor: 10}, Time: at, Writer: writer, Data: []byte{1, 2}},
		{Name: "old", ID: "b", Place: gateway.Place{Cursor: 11}},
	} {
		lines = append(append(lines, must.Get(readingOf(item).MarshalJSON())...), '\n')
	}
	return lines
}

func TestGoldenLines(t *testing.T) {
	if got := goldenLines(); !bytes.Equal(got, must.Get(os.ReadFile("testdata/v1.jsonl"))) {
		t.Errorf("wrote %s", got)
	}
}

func FuzzLine(f *testing.F) {
	for line := range bytes.Lines(goldenLines()) {
		f.Add(line)
	}
	f.Fuzz(func(t *testing.T, line []byte) {
		var r, again Reading
		if r.UnmarshalJSON(line) != nil {
			return
		}
		err := again.UnmarshalJSON(must.Get(r.MarshalJSON()))
		r.Time, again.Time = time.Time{}, time.Time{} // which is written in UTC and milliseconds
		if err == nil && !reflect.DeepEqual(r, again) {
			t.Errorf("%+v comes back as %+v", r, again)
		}
	})
}

func TestSeriesInUseStayAndTheRestAreBounded(t *testing.T) {
	o := &opener{cursor: new(cursor)}
	busy, _ := o.series("busy", abe.SeriesID{1})
	for i := range 3 * maxSeries {
		o.series("others", abe.SeriesID{2, byte(i), byte(i >> 8)})
		if i%(maxSeries/2) != 0 {
			continue
		}
		if s, _ := o.series("busy", abe.SeriesID{1}); s != busy {
			t.Fatalf("it was dropped after %d others", i)
		}
	}
	if _, met := o.series("another name", abe.SeriesID{1}); met || len(o.recent)+len(o.older) > 2*maxSeries {
		t.Errorf("it holds %d series, and shares one between names: %v", len(o.recent)+len(o.older), met)
	}
}
