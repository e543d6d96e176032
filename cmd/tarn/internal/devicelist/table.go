package devicelist

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// A record is a row that is not blank. Its cells are trimmed, and the last is not empty.
type record struct {
	line  int
	cells []string
}

// A table is a list as one separator splits it.
type table struct {
	separator rune
	title     []record // above the header
	header    record   // has no cells if there is none
	body      []record
	width     int
	places    []int // of each Column among the cells, or -1
	err       error // which ended the reading
}

// readTable takes the separator that gives the widest header or, failing that, the widest row.
func readTable(text []byte, columns []Column) (table, error) {
	var best table
	for i, separator := range []rune{',', ';', '\t'} {
		t := split(text, separator)
		t.findHeader(columns[0])
		if i == 0 || cmp.Or(cmp.Compare(len(t.header.cells), len(best.header.cells)), cmp.Compare(t.widest(), best.widest())) > 0 {
			best = t
		}
	}
	if best.err != nil {
		return best, best.err
	}
	err := best.placeColumns(columns)
	return best, err
}

func split(text []byte, separator rune) table {
	t := table{separator: separator}
	r := csv.NewReader(bytes.NewReader(text))
	// To trim spaces would also swallow the tab after an empty cell.
	r.Comma, r.FieldsPerRecord, r.TrimLeadingSpace = separator, -1, separator != '\t'
	for {
		cells, err := r.Read()
		if errors.Is(err, io.EOF) {
			return t
		} else if err != nil {
			t.err = err
			return t
		}
		for i, cell := range cells {
			cells[i] = strings.TrimSpace(cell)
		}
		for len(cells) > 0 && cells[len(cells)-1] == "" {
			cells = cells[:len(cells)-1]
		}
		line, _ := r.FieldPos(0)
		if len(cells) == 0 || line == 1 && strings.HasPrefix(cells[0], "sep=") { // Excel's note of the separator
			continue
		}
		if len(t.body) > MaxRows {
			t.err = fmt.Errorf("it has more than %d rows; split it", MaxRows)
			return t
		}
		t.body = append(t.body, record{line, cells})
	}
}

func (t *table) widest() (width int) {
	for _, r := range t.body {
		width = max(width, len(r.cells))
	}
	return width
}

// findHeader takes the first row that has a heading of the first column. Where lists have
// been joined, that row comes again.
func (t *table) findHeader(first Column) {
	at := slices.IndexFunc(t.body, func(r record) bool { return first.place(r) >= 0 })
	if at < 0 {
		return
	}
	t.title, t.header = t.body[:at], t.body[at]
	t.body = slices.DeleteFunc(t.body[at+1:], func(r record) bool { return slices.Equal(r.cells, t.header.cells) })
}

// place returns the cell of a header that names the column, or -1.
func (c Column) place(header record) int {
	for _, heading := range c.Headings {
		if i := slices.IndexFunc(header.cells, isHeading(heading)); i >= 0 {
			return i
		}
	}
	return -1
}

var wordBreaks = strings.NewReplacer(" ", "", "_", "", "-", "")

func isHeading(heading string) func(cell string) bool {
	heading = wordBreaks.Replace(heading)
	return func(cell string) bool { return strings.EqualFold(wordBreaks.Replace(cell), heading) }
}

func (t *table) placeColumns(columns []Column) error {
	if t.header.cells == nil {
		return t.placeInOrder(columns)
	}
	t.width = len(t.header.cells)
	for _, r := range t.title {
		if len(r.cells) >= t.width {
			return fmt.Errorf("line %d is a header, and line %d above it may be a device; move the header to the top", t.header.line, r.line)
		}
	}
	for _, c := range columns {
		place := c.place(t.header)
		switch {
		case place < 0 && !c.Optional:
			return fmt.Errorf("the header on line %d has no column %q", t.header.line, c.Headings[0])
		case place >= 0 && slices.ContainsFunc(t.header.cells[place+1:], isHeading(t.header.cells[place])):
			return fmt.Errorf("the header on line %d has two columns %q", t.header.line, t.header.cells[place])
		}
		t.places = append(t.places, place)
	}
	return nil
}

// placeInOrder is for a list without a header, where a further column could be anything.
func (t *table) placeInOrder(columns []Column) error {
	for i, c := range columns {
		if !c.Optional {
			t.places, t.width = append(t.places, i), i+1
		}
	}
	if columns[0].Named {
		return fmt.Errorf("no column is headed %q", columns[0].Headings[0])
	}
	if len(t.body) > 0 && len(t.body[0].cells) > t.width {
		return fmt.Errorf("it has %d columns, and none is headed %q", len(t.body[0].cells), columns[0].Headings[0])
	}
	return nil
}
