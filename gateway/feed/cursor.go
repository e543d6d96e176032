package feed

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/file/safefile"
	"github.com/tarn/tarn/internal/file/wholefile"
)

// CursorMark starts a [Reader.CursorFile].
const CursorMark = "tarn-cursor/"

// A cursor's file is one line: the mark with the format's version, the path of the
// feed, the last entry read and the next reading due. A second line has the
// backlog, if there is one. See docs/formats.md.
const (
	cursorVersion = "2"
	noCheck       = "-"
	maxCursorSize = 128 << 10
)

// ErrCursorFile reports a file that does not hold a place in the feed.
var ErrCursorFile = errors.New("it cannot keep the place")

// A cursor is a reader's place in a feed.
type cursor struct {
	name  string
	place gateway.Place
	file  string // where it is kept between runs, if anywhere
	saved []byte // what this process last wrote there

	// The reading that is due next, if series is set. A gap may lie between two runs.
	series abe.SeriesID
	next   uint32

	backlog backlog
}

// expect notes that a series has come as far as next, unless it is further already.
func (c *cursor) expect(series abe.SeriesID, next uint32) {
	if series != c.series || next > c.next {
		c.series, c.next = series, next
	}
}

// load takes a file that is missing or empty for the start of the feed.
func (c *cursor) load() error {
	if c.file == "" {
		return nil
	}
	text, err := wholefile.ReadText(c.file, maxCursorSize)
	if errors.Is(err, fs.ErrNotExist) {
		// Found out later, this would repeat the entries of every run.
		_, err = os.Stat(filepath.Dir(c.file))
	}
	if err == nil {
		err = c.parse(strings.Fields(string(text)))
	}
	if err != nil {
		return fmt.Errorf("%s: %w: %w", c.file, ErrCursorFile, err)
	}
	return nil
}

func (c *cursor) parse(fields []string) error {
	if len(fields) == 0 {
		return nil
	}
	if at := slices.Index(fields, backlogMark); at > 0 {
		var err error
		c.backlog, err = parseBacklog(fields[at+1:])
		if err != nil {
			return err
		}
		fields = fields[:at]
	}
	switch version, marked := strings.CutPrefix(fields[0], CursorMark); {
	case !marked:
		return errors.New("it holds something else")
	case version != "1" && version != cursorVersion:
		return fmt.Errorf("it has version %.20q, and this Tarn reads versions 1 and %s", version, cursorVersion)
	case version == "1" && len(fields) != 3:
		return errors.New("it should have a path and a number after " + fields[0])
	case version != "1" && len(fields) != 4 && len(fields) != 5:
		return errors.New("it should have a path, a number and a digest after " + fields[0])
	case !c.isFor(fields[1]):
		// Another feed's cursor would pass over entries without a word.
		return fmt.Errorf("it is for %s, not %s", fields[1], gateway.TargetOf(c.name))
	}
	after, err := strconv.ParseUint(fields[2], 10, 64)
	if err != nil {
		return fmt.Errorf("%.20q is not a whole number", fields[2])
	}
	c.place = gateway.Place{Cursor: after}
	if len(fields) > 3 && fields[3] != noCheck {
		c.place.Check = fields[3]
	}
	if len(fields) > 4 {
		return c.parseReading(fields[4])
	}
	return nil
}

func (c *cursor) parseReading(field string) error {
	seriesText, numberText, _ := strings.Cut(field, ".")
	series, seriesErr := hex.DecodeString(seriesText)
	next, numberErr := strconv.ParseUint(numberText, 10, 32)
	if seriesErr != nil || numberErr != nil || len(series) != len(c.series) {
		return fmt.Errorf("%.40q is not a series and a number", field)
	}
	c.series, c.next = abe.SeriesID(series), uint32(next)
	return nil
}

// isFor reports whether a path, however it is escaped, is that of the cursor's name.
func (c *cursor) isFor(path string) bool {
	unescaped, err := url.PathUnescape(path)
	name, ok := gateway.NameOf(strings.Split(strings.TrimPrefix(unescaped, "/"), "/"))
	return err == nil && ok && name == c.name
}

func (c *cursor) save() error {
	if c.file == "" || c.place.Cursor == 0 {
		return nil
	}
	text := fmt.Appendf(nil, "%s%s %s %d %s", CursorMark, cursorVersion, gateway.TargetOf(c.name), c.place.Cursor, cmp.Or(c.place.Check, noCheck))
	if c.series != (abe.SeriesID{}) {
		text = fmt.Appendf(text, " %v.%d", c.series, c.next)
	}
	text = c.backlog.appendLine(append(text, '\n'))
	if bytes.Equal(text, c.saved) {
		return nil
	}
	if err := safefile.Write(c.file, text, safefile.Public); err != nil {
		return err
	}
	c.saved = text
	return nil
}
