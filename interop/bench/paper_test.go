package bench

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/tarn/tarn/internal/test/vectors"
)

func TestRowsStandBesideThePapersFigures(t *testing.T) {
	t.Setenv("TARN_VECTORS", filepath.Dir(filepath.Dir(vectors.PublishedPath(t, "abe/paper-tables.json"))))
	r := &runner{ctx: t.Context(), scale: 0.002}
	c := comparison{runner: r, paper: loadPaperTables(), largest: 3}
	c.setup()
	c.covercryptKeys()
	c.scenario("edge", 3)
	for _, row := range r.rows {
		if row.Baseline.absent() || strings.Contains(row.Name, "user key in format 15") && row.Value.Median() != row.Baseline.Median() {
			t.Errorf("%+v", row)
		}
	}
}
