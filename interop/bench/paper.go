package bench

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tarn/tarn/internal/file/wholefile"
)

// paperTables is tables 3 to 13 of "Comparative Analysis of Attribute-Based
// Encryption Schemes for Special Internet of Things Applications" (Electronics
// 2026, 15(3), 697), by number.
type paperTables map[int]struct {
	Columns []string
	Rows    [][]float64
}

// loadPaperTables reads the tables from the folder of published vectors, where
// they stay with all else that others published. Without it there are none.
func loadPaperTables() paperTables {
	path := filepath.Join(cmp.Or(os.Getenv("TARN_VECTORS"), filepath.Join("..", "shared", "vectors")), "abe", "paper-tables.json")
	data, err := wholefile.Read(path, 1<<20)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var file struct{ Tables paperTables }
	if err := json.Unmarshal(must(data, err), &file); err != nil {
		check(fmt.Errorf("%s: %w", path, err))
	}
	return file.Tables
}

// A cell is a place in one of the paper's tables.
type cell struct {
	table  int
	column string
	key    []float64 // the leading columns: n, l or both
}

func at(table int, column string, key ...int) cell {
	c := cell{table: table, column: column}
	for _, k := range key {
		c.key = append(c.key, float64(k))
	}
	return c
}

// beside returns our figure as a row, with the paper's if there is one.
func (p paperTables) beside(name string, value Figure, c cell) Row {
	row := Row{Name: name, Value: value, Unit: "B"}
	against := "the paper"
	if strings.HasSuffix(c.column, "_us") {
		row.Unit, against = "µs", "the paper, on its machine"
		if strings.HasPrefix(c.column, "classic") || strings.HasPrefix(c.column, "hybrid") {
			against = "the paper: likely an unoptimised build, so no measure of a speed-up"
		}
	}
	table := p[c.table]
	column := slices.Index(table.Columns, c.column)
	for _, figures := range table.Rows {
		if len(c.key) <= column && column < len(figures) && slices.Equal(figures[:len(c.key)], c.key) {
			row.Baseline, row.Against = exactly(figures[column]), against
		}
	}
	return row
}
