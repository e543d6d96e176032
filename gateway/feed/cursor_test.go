package feed

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/tarn/tarn/internal/test/must"
)

func TestGoldenCursor(t *testing.T) {
	c := cursor{name: "ward 3/pulse", file: filepath.Join("testdata", "v1.cursor")}
	if must.Succeed(t, c.load()); c.place.Cursor != 1766649600000007 {
		t.Errorf("read %d", c.place.Cursor)
	}
	golden := filepath.Join("testdata", "v2.cursor")
	c = cursor{name: c.name, file: golden}
	must.Succeed(t, c.load())
	if c.place.Cursor != 1766649600000007 || c.place.Check != "q0_Zr8Xw-1Ab" || c.series.String() != "0123456789abcdef" || c.next != 42 {
		t.Errorf("read %+v", c)
	}
	c.file = filepath.Join(t.TempDir(), "again")
	must.Succeed(t, c.save())
	if got := string(must.Get(os.ReadFile(c.file))); got != string(must.Get(os.ReadFile(golden))) {
		t.Errorf("wrote %q", got)
	}
}

func TestCursorFiles(t *testing.T) {
	c := cursor{name: "a", file: filepath.Join(t.TempDir(), "place")}
	load := func(text string) error {
		c.place.Cursor = 0
		must.Succeed(t, os.WriteFile(c.file, []byte(text), 0o600))
		return c.load()
	}
	for text, want := range map[string]uint64{"": 0, "\r\n": 0, "tarn-cursor/1 /objects/%61 8": 8, "\ufeff tarn-cursor/1\t/objects/a  7 \r\n": 7} {
		if err := load(text); err != nil || c.place.Cursor != want {
			t.Errorf("%q: got %d and %v, want %d", text, c.place.Cursor, err, want)
		}
	}
	for text, want := range map[string]string{
		"7":                                 "something else",
		"tarn-cursor/3 /objects/a 7":        `version "3"`,
		"tarn-cursor/2 /objects/a 7":        "and a digest",
		"tarn-cursor/2 /objects/a 7 - 01.2": "not a series and a number",
		"tarn-cursor/1 7":                   "a path and a number",
		"tarn-cursor/1 /objects/b 7":        "it is for /objects/b, not /objects/a",
		"tarn-cursor/1 /objects/a -7":       "not a whole number",
	} {
		must.Fail(t, load(text), c.file, want)
	}
	c.file = filepath.Join(t.TempDir(), "no folder", "place")
	must.Fail(t, c.load(), "no folder")
}
