// Package devicelist reads a list of devices as a spreadsheet saves it.
//
// Cells are separated by commas, semicolons or tabs. The first row names the columns,
// unless the list has only those that it must have. Other columns are ignored.
package devicelist

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/tarn/tarn/internal/text/decode"
	"github.com/tarn/tarn/internal/text/escape"
)

// The limits of a list.
const (
	MaxSize = 16 << 20
	MaxRows = 50_000
)

// A Column is one that a command reads.
type Column struct {
	// Headings are what it may be called, in any case. The earliest that the list has is taken.
	Headings []string
	Optional bool
	// Named says that the user gave the heading, so the list must have a header.
	Named bool
}

// A Row is one device.
type Row struct {
	Line int
	// Cells has one for each Column, without the spaces around it. Only an Optional one is ever empty.
	Cells []string
}

// A List is the devices of a file, in order.
type List struct {
	Rows []Row
	// Repeats are the lines that were left out for being the same as an earlier one.
	Repeats []int
}

// Parse reads the columns from a file. The first tells devices apart, so two rows that share
// it, if only by ignoring case, must be alike in every way. Optional columns come last.
func Parse(data []byte, columns ...Column) (List, error) {
	if bytes.HasPrefix(data, []byte("PK\x03\x04")) || bytes.HasPrefix(data, []byte("\xd0\xcf\x11\xe0")) {
		return List{}, errors.New(`it is a workbook; save its sheet as "CSV UTF-8"`)
	}
	text, err := decode.Text(data)
	if err != nil {
		return List{}, fmt.Errorf(`%w; save it as "CSV UTF-8"`, err)
	}
	t, err := readTable(text, columns)
	if err != nil {
		return List{}, err
	}
	var list List
	var faults Faults
	earlier := make(map[string]record, len(t.body))
	for _, r := range t.body {
		row, err := t.pick(r, columns)
		if err != nil {
			faults.Add(r.line, err)
			continue
		}
		key := Fold(row.Cells[0])
		switch first, repeated := earlier[key]; {
		case !repeated:
			earlier[key], list.Rows = r, append(list.Rows, row)
		case slices.Equal(first.cells, r.cells):
			list.Repeats = append(list.Repeats, r.line)
		default:
			faults.Add(r.line, fmt.Errorf("%.80q is also on line %d, which differs in case or in another column", row.Cells[0], first.line))
		}
	}
	if len(t.body) == 0 {
		return List{}, errors.New("it lists no devices")
	}
	return list, faults.Err()
}

// Fold returns the form in which names are compared: that of a file system which
// ignores case, and how an accent is encoded.
func Fold(name string) string { return norm.NFC.String(strings.ToLower(name)) }

// pick takes the columns from a record.
func (t table) pick(r record, columns []Column) (Row, error) {
	if len(r.cells) > t.width {
		return Row{}, fmt.Errorf("it has %d cells, and the list %d columns; put quotes around a cell that holds %q", len(r.cells), t.width, t.separator)
	}
	row := Row{Line: r.line, Cells: make([]string, len(columns))}
	for i, place := range t.places {
		if place >= 0 && place < len(r.cells) {
			row.Cells[i] = r.cells[place]
		}
		if err := columns[i].check(row.Cells[i]); err != nil {
			return Row{}, err
		}
	}
	return row, nil
}

// rounded matches what a spreadsheet makes of a long serial number.
var rounded = regexp.MustCompile(`^\d([.,]\d+)?[Ee]\+\d+$`)

func (c Column) check(cell string) error {
	switch {
	case c.Optional:
		return nil
	case cell == "":
		return fmt.Errorf("its %q is empty", c.Headings[0])
	case escape.Line(cell) != cell:
		return fmt.Errorf("%.80q has a line break or an invisible character", cell)
	case strings.ContainsAny(cell[:1], "#=`"):
		return fmt.Errorf("%.80q looks like a comment, markup, a formula or a formula's error", cell)
	case rounded.MatchString(cell):
		return fmt.Errorf("%q is a number that a spreadsheet has rounded; format the column as text", cell)
	}
	return nil
}

// maxFaults is how many an error describes.
const maxFaults = 10

// Faults gathers what is wrong with a list, so that one run shows it all.
type Faults struct {
	first []string
	count int
}

// Add notes err, unless it is nil.
func (f *Faults) Add(line int, err error) {
	if err == nil {
		return
	}
	if f.count++; f.count <= maxFaults {
		f.first = append(f.first, fmt.Sprintf("line %d: %v", line, err))
	}
}

// Err returns nil if there are none, and otherwise f.
func (f *Faults) Err() error {
	if f.count == 0 {
		return nil
	}
	return f
}

// Lines describes the first few.
func (f *Faults) Lines() []string { return f.first }

func (f *Faults) Error() string {
	if f.count == 1 {
		return f.first[0]
	}
	return fmt.Sprintf("%d rows cannot be used", f.count)
}
