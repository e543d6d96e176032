// Package table prints one table as aligned text, Markdown or CSV.
package table

import (
	"encoding/csv"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/tarn/tarn/internal/text/escape"
)

// A Cell is one value. The zero Cell is blank.
type Cell struct {
	text   string
	number string // for CSV, without a unit; empty unless the cell is numeric
}

// Text returns a cell of any text, a user's included.
func Text(s string) Cell { return Cell{text: escape.Line(s)} }

// Int returns a cell of a whole number.
func Int[N int | int64](n N) Cell {
	s := strconv.FormatInt(int64(n), 10)
	return Cell{s, s}
}

// Percent returns a cell of a probability.
func Percent(p float64) Cell {
	return Cell{fmt.Sprintf("%.2f%%", 100*p), strconv.FormatFloat(p, 'f', 6, 64)}
}

// Seconds returns a cell of a time, which CSV gives in seconds and the others in
// the unit that suits it.
func Seconds(s float64) Cell {
	c := Cell{number: strconv.FormatFloat(s, 'f', 6, 64)}
	switch {
	case s < 1:
		c.text = fmt.Sprintf("%.1f ms", 1000*s)
	case s < 2*time.Minute.Seconds():
		c.text = fmt.Sprintf("%.1f s", s)
	case s < 2*time.Hour.Seconds():
		c.text = fmt.Sprintf("%.1f min", s/time.Minute.Seconds())
	default:
		c.text = fmt.Sprintf("%.1f h", s/time.Hour.Seconds())
	}
	return c
}

// Quantity returns a cell of a measurement in an SI unit. CSV gives it in that unit, and
// the others to three digits, with the prefix that suits it.
func Quantity(value float64, unit string) Cell {
	c := Cell{number: strconv.FormatFloat(value, 'f', 9, 64)}
	prefix := ""
	for _, smaller := range []string{"m", "µ"} {
		if value < 1 {
			value, prefix = 1000*value, smaller
		}
	}
	decimals := 0
	for limit := 100.0; value < limit && decimals < 2; limit /= 10 {
		decimals++
	}
	c.text = fmt.Sprintf("%.*f %s%s", decimals, value, prefix, unit)
	return c
}

// A Table has rows that are each as long as its header.
type Table struct {
	Header []string
	Rows   [][]Cell
}

// Add appends a row.
func (t *Table) Add(row ...Cell) { t.Rows = append(t.Rows, row) }

// A column is one that has something in it.
type column struct {
	index, width int
	numeric      bool
}

func (t *Table) columns() (columns []column) {
	for i, name := range t.Header {
		c := column{index: i}
		for _, row := range t.Rows {
			c.width, c.numeric = max(c.width, utf8.RuneCountInString(row[i].text)), c.numeric || row[i].number != ""
		}
		if c.width > 0 {
			c.width = max(c.width, len(name))
			columns = append(columns, c)
		}
	}
	return columns
}

// lines writes the header and the rows, each as format makes it of its cells.
func (t *Table) lines(w io.Writer, afterHeader string, format func(cells []string) string) error {
	var out strings.Builder
	out.WriteString(format(t.Header) + "\n" + afterHeader)
	for _, row := range t.Rows {
		cells := make([]string, len(row))
		for i, c := range row {
			cells[i] = c.text
		}
		out.WriteString(format(cells) + "\n")
	}
	_, err := io.WriteString(w, out.String())
	return err
}

// WriteText writes the table for a terminal, without its blank columns.
func (t *Table) WriteText(w io.Writer) error {
	columns := t.columns()
	return t.lines(w, "", func(cells []string) (line string) {
		for _, c := range columns {
			width := -c.width
			if c.numeric {
				width = c.width
			}
			line += fmt.Sprintf("%*s  ", width, cells[c.index])
		}
		return strings.TrimRight(line, " ")
	})
}

var markdownEscaper = strings.NewReplacer(`\`, `\\`, `|`, `\|`, `<`, `\<`, `[`, `\[`, `*`, `\*`, "`", "\\`")

// WriteMarkdown writes the table without its blank columns.
func (t *Table) WriteMarkdown(w io.Writer) error {
	columns, rule := t.columns(), "|"
	for _, c := range columns {
		rule += "---"
		if c.numeric {
			rule += ":"
		}
		rule += "|"
	}
	return t.lines(w, rule+"\n", func(cells []string) string {
		line := "|"
		for _, c := range columns {
			line += " " + markdownEscaper.Replace(cells[c.index]) + " |"
		}
		return line
	})
}

// WriteCSV writes every column, and numbers bare. Text that a spreadsheet would
// run as a formula gets an apostrophe before it.
func (t *Table) WriteCSV(w io.Writer) error {
	records := [][]string{slices.Clone(t.Header)}
	for _, row := range t.Rows {
		record := make([]string, len(row))
		for i, c := range row {
			switch {
			case c.number != "":
				record[i] = c.number
			case strings.IndexAny(c.text, "=+-@") == 0:
				record[i] = "'" + c.text
			default:
				record[i] = c.text
			}
		}
		records = append(records, record)
	}
	return csv.NewWriter(w).WriteAll(records)
}
