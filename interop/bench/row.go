package bench

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"strconv"
	"text/tabwriter"
)

// A Row is one measurement.
type Row struct {
	Group, Name string
	Value       Figure
	// Unit is that of both Value and Baseline.
	Unit string
	// Baseline is absent for a figure that stands alone. Against says what it is.
	Baseline Figure
	Against  string
	// Target bounds Value over Baseline. It is zero for a figure that is only reported.
	Target Target
}

// A Target is a bound on the ratio of a value to its baseline.
type Target struct {
	Ratio float64
	// AtLeast makes it a lower bound, not an upper one.
	AtLeast bool

	absolute bool // It was set as a value, and is printed as one.
}

// within returns the row with an upper bound on its value.
func (r Row) within(value float64) Row {
	r.Target = Target{Ratio: value / r.Baseline.Median(), absolute: true}
	return r
}

func atMost(ratio float64) Target  { return Target{Ratio: ratio} }
func atLeast(ratio float64) Target { return Target{Ratio: ratio, AtLeast: true} }

func (t Target) bound() string {
	if t.AtLeast {
		return "at least"
	}
	return "at most"
}

// A Verdict is what a row's samples say about its target.
type Verdict string

// The verdicts. A row without a target has none.
const (
	Met    Verdict = "met"
	Missed Verdict = "missed"
	// Unclear says that the ratio's spread reaches both sides of the target, or that
	// there are too few samples to tell.
	Unclear Verdict = "unclear"
)

func (t Target) allows(ratio float64) bool { return ratio == t.Ratio || (ratio > t.Ratio) == t.AtLeast }

func (r Row) ratio() Figure { return r.Value.over(r.Baseline) }

// Verdict returns "" for a row without a target.
func (r Row) Verdict() Verdict {
	ratio := r.ratio()
	if r.Target == (Target{}) || ratio.absent() {
		return ""
	}
	if s := ratio.Spread(); s != nil && (s.Samples < leastForVerdict || r.Target.allows(s.Low) != r.Target.allows(s.High)) {
		return Unclear
	}
	if r.Target.allows(ratio.Median()) {
		return Met
	}
	return Missed
}

// MarshalJSON gives null for a baseline or a target that the row does not have, and
// for "met" also if the verdict is unclear. A count has no spread.
func (r Row) MarshalJSON() ([]byte, error) {
	out := struct {
		Group          string   `json:"group"`
		Name           string   `json:"name"`
		Value          float64  `json:"value"`
		Spread         *Spread  `json:"spread,omitempty"`
		Unit           string   `json:"unit"`
		Baseline       *float64 `json:"baseline"`
		BaselineSpread *Spread  `json:"baseline_spread,omitempty"`
		Against        string   `json:"against,omitempty"`
		Ratio          *float64 `json:"ratio"`
		RatioSpread    *Spread  `json:"ratio_spread,omitempty"`
		Target         *float64 `json:"target"`
		Bound          string   `json:"bound,omitempty"`
		Met            *bool    `json:"met"`
		Verdict        Verdict  `json:"verdict,omitempty"`
	}{
		Group: r.Group, Name: r.Name, Value: r.Value.Median(), Unit: r.Unit, Against: r.Against, Verdict: r.Verdict(),
		Spread: r.Value.Spread(), BaselineSpread: r.Baseline.Spread(), RatioSpread: r.ratio().Spread(),
	}
	if !r.Baseline.absent() {
		out.Baseline, out.Ratio = new(r.Baseline.Median()), new(r.ratio().Median())
	}
	if r.Target != (Target{}) {
		out.Target, out.Bound = &r.Target.Ratio, r.Target.bound()
	}
	if out.Verdict == Met || out.Verdict == Missed {
		out.Met = new(out.Verdict == Met)
	}
	return json.Marshal(out)
}

// WriteTable prints rows in columns, for people.
func WriteTable(w io.Writer, rows []Row) error {
	t := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(t, "what\tvalue\tsamples\tbaseline\tratio\ttarget\tagainst")
	for _, r := range rows {
		var samples string
		if s := r.Value.Spread(); s != nil {
			samples = strconv.Itoa(s.Samples)
		}
		fmt.Fprintf(t, "%s\t%s\t%s\t%s\t%s\t%s\t%s\n",
			r.Name, r.Value.text(" "+r.Unit), samples, r.Baseline.text(""), r.ratio().text("x"), r.targetText(), r.Against)
	}
	return t.Flush()
}

func (r Row) targetText() string {
	if r.Target == (Target{}) {
		return ""
	}
	limit, verdict := fmt.Sprintf("%gx", r.Target.Ratio), r.Verdict()
	if r.Target.absolute {
		limit = fmt.Sprintf("%.3g %s", r.Target.Ratio*r.Baseline.Median(), r.Unit)
	}
	if verdict == Missed {
		verdict = "MISSED"
	}
	return fmt.Sprintf("%s %s: %s", r.Target.bound(), limit, verdict)
}

// text is the median with its unit, and then any spread.
func (f Figure) text(unit string) string {
	if f.absent() {
		return ""
	}
	text := digits(f.Median()) + unit
	if s := f.Spread(); s != nil && s.Samples > 1 {
		text += fmt.Sprintf(" (%s to %s)", digits(s.Low), digits(s.High))
	}
	return text
}

// digits keeps three significant digits, and all those before the point.
func digits(v float64) string {
	if v == math.Trunc(v) {
		return strconv.FormatFloat(v, 'f', 0, 64)
	}
	return strconv.FormatFloat(v, 'f', max(0, 2-int(math.Floor(math.Log10(math.Abs(v))))), 64)
}
