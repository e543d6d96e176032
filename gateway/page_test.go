package gateway

import (
	"bytes"
	"os"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/tarn/tarn/internal/test/must"
)

func goldenPage() Page {
	at, writer := time.UnixMilli(1766649600123), Owner{0xa1, 31: 0x1a}
	return Page{Place: Place{12, "7f.0.0.2a"}, more: true, Items: []Item{
		{Name: "a/t", Place: Place{3, "x"}, ID: "1", Time: at, Writer: writer, Format: Format{50, true}, Data: []byte("72")},
		{Name: "a/t", Place: Place{4, "y"}, ID: "2", Time: at, Writer: writer, Format: Format{0, true}, Data: []byte{}},
		{Place: Place{6, "z"}, Err: ErrDamaged},
		{Name: "b", Place: Place{7, "w"}, Version: Version{1}, Time: at, Writer: writer, Data: []byte{0xff}},
		{Name: "c", Place: Place{9, "v"}, Version: Version{2}, Time: at, Writer: writer, apart: 70000},
	}}
}

func encodePage(p Page) []byte {
	var w pageWriter
	for _, item := range p.Items {
		w.add(item)
	}
	return w.finish(p)
}

func TestGoldenPage(t *testing.T) {
	golden := must.Get(os.ReadFile("testdata/v1.page"))
	if got := encodePage(goldenPage()); !bytes.Equal(got, golden) {
		t.Errorf("wrote %x", got)
	}
	if got := encodePage(must.Get(decodeFeedPage(golden, 2))); !bytes.Equal(got, golden) {
		t.Errorf("read what is written as %x", got)
	}
}

func TestPageCannotMisleadItsReader(t *testing.T) {
	for want, spoil := range map[string]func(*Page){
		"out of order":     func(p *Page) { p.Items[1].Place.Cursor = 3 },
		"are out of order": func(p *Page) { p.Place.Cursor = 8 },
		"does not move on": func(p *Page) { p.Items, p.Place.Cursor = nil, 2 },
		"after it is full": func(p *Page) { p.Items[3].apart = 1 << 20 },
		"not plain text":   func(p *Page) { p.Place.Check = "x\npassed" },
		"not valid":        func(p *Page) { p.Items[0].Name = string(make([]byte, MaxNameSize+1)) },
	} {
		page := goldenPage()
		spoil(&page)
		_, err := decodeFeedPage(encodePage(page), 2)
		must.Fail(t, err, want)
	}
}

func FuzzFeedPage(f *testing.F) {
	f.Add(encodePage(goldenPage()), uint64(2))
	f.Add(encodePage(Page{Moved: true}), uint64(9))
	f.Fuzz(func(t *testing.T, data []byte, after uint64) {
		page, err := decodeFeedPage(data, after)
		if err != nil {
			return
		}
		if !page.Moved && slices.ContainsFunc(page.Items, func(i Item) bool { return i.Place.Cursor <= after }) {
			t.Errorf("%x goes back before %d", data, after)
		}
		if again, err := decodeFeedPage(encodePage(page), after); !reflect.DeepEqual(again, page) {
			t.Errorf("%x changes when it is written again: %v", data, err)
		}
	})
}
