package bench

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/tarn/tarn/internal/test/tier"
)

// The figures are not checked, since they depend on the machine; only that every row is measured.
func TestEveryGroupRuns(t *testing.T) {
	for _, g := range Groups() {
		t.Run(g.Name, func(t *testing.T) {
			switch g.Name {
			case "abe":
				tier.OnlyLong(t, "one turn of tkn20's rows takes seconds")
				fallthrough
			case "covercrypt", "falcon", "latte", "link":
				tier.Slow(t)
			}
			rows, err := g.Run(t.Context(), 0.002)
			if err != nil || len(rows) == 0 {
				t.Fatalf("%d rows: %v", len(rows), err)
			}
			names := map[string]bool{}
			for _, row := range rows {
				if _, err := json.Marshal(row); err != nil || !(row.Value.Median() > 0) || row.Unit == "" || names[row.Name] ||
					(row.Baseline.Median() > 0) != (row.Against != "") || row.Target.Ratio > 0 && row.Baseline.absent() {
					t.Errorf("%+v (%v)", row, err)
				}
				names[row.Name] = true
			}
		})
	}
}

func TestRowsSayWhetherTheyMeetTheirTargets(t *testing.T) {
	rows := []Row{
		{Name: "a", Value: exactly(3), Unit: "µs", Baseline: exactly(2), Target: atMost(1.2)},
		{Name: "b", Value: exactly(3), Unit: "MB/s", Baseline: exactly(2), Target: atLeast(1.2)},
		{Name: "c", Value: exactly(1234.56), Unit: "B"},
	}
	const want = `[{"group":"","name":"a","value":3,"unit":"µs","baseline":2,"ratio":1.5,"target":1.2,"bound":"at most","met":false,"verdict":"missed"},` +
		`{"group":"","name":"b","value":3,"unit":"MB/s","baseline":2,"ratio":1.5,"target":1.2,"bound":"at least","met":true,"verdict":"met"},` +
		`{"group":"","name":"c","value":1234.56,"unit":"B","baseline":null,"ratio":null,"target":null,"met":null}]`
	if got := string(must(json.Marshal(rows))); got != want {
		t.Errorf("got %s", got)
	}
	var table strings.Builder
	check(WriteTable(&table, rows))
	for _, cell := range []string{"1.50x  at most 1.2x: MISSED", "at least 1.2x: met", "1235 B"} {
		if !strings.Contains(table.String(), cell) {
			t.Errorf("no %q in\n%s", cell, &table)
		}
	}
}

func TestAVerdictNeedsTheWholeSpread(t *testing.T) {
	one := exactly(1)
	for _, c := range []struct {
		name            string
		value, baseline Figure
		want            Verdict
	}{
		{"all below", sampled(1, 1.5, 2, 1, 1), one, Met},
		{"all above", sampled(3, 2.1, 3, 4, 3), one, Missed},
		{"a median below, one of five above", sampled(1, 1, 3, 1, 1), one, Unclear},
		{"a median above, one of five below", sampled(3, 3, 1, 3, 3), one, Unclear},
		{"too few", sampled(1, 1, 1, 1), one, Unclear},
		{"outliers beyond the quartiles", sampled(9, 9, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1), one, Met},
		{"a quartile above", sampled(9, 9, 9, 1, 1, 1, 1, 1, 1, 1, 1, 1), one, Unclear},
		{"a turn that slowed both", sampled(1, 1, 9, 1, 1), sampled(1, 1, 9, 1, 1), Met},
		{"a baseline that varies", sampled(1, 1, 1, 1, 1), sampled(1, 1, 0.1, 1, 1), Unclear},
	} {
		if got := (Row{Value: c.value, Baseline: c.baseline, Target: atMost(2)}).Verdict(); got != c.want {
			t.Errorf("%s: %s, want %s", c.name, got, c.want)
		}
	}
	row := Row{Value: sampled(1, 2, 3, 2, 2), Unit: "µs", Baseline: one, Target: atMost(2)}
	var printed strings.Builder
	check(WriteTable(&printed, []Row{row}))
	printed.Write(must(json.Marshal(row)))
	for _, want := range []string{"2 µs (1 to 3)  5", "2x (1 to 3)  at most 2x: unclear", `"spread":{"low":1,"high":3,"samples":5}`, `"met":null,"verdict":"unclear"`} {
		if !strings.Contains(printed.String(), want) {
			t.Errorf("no %q in\n%s", want, &printed)
		}
	}
}

func TestARunStopsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if rows, err := must(Select())[0].Run(ctx, 100); !errors.Is(err, context.Canceled) {
		t.Errorf("%d rows: %v", len(rows), err)
	}
}
