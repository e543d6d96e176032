package bench

import (
	"encoding/json"
	"slices"
)

// A Figure is a count, or the samples of a timing. The zero Figure is absent.
type Figure struct {
	samples []float64 // in the order in which they were taken
	exact   bool
}

func exactly(value float64) Figure      { return Figure{[]float64{value}, true} }
func sampled(samples ...float64) Figure { return Figure{samples: samples} }

func (f Figure) absent() bool { return len(f.samples) == 0 }

// Median returns the middle sample, or 0 for a figure that is absent.
func (f Figure) Median() float64 {
	if f.absent() {
		return 0
	}
	return slices.Sorted(slices.Values(f.samples))[len(f.samples)/2]
}

// A Spread is where the samples of a timing lie: between their quartiles or, if they
// are too few to have any worth the name, between the least and the greatest.
type Spread struct {
	Low     float64 `json:"low"`
	High    float64 `json:"high"`
	Samples int     `json:"samples"`
}

const (
	// leastForVerdict samples all fall on one side of their true median once in 16 runs.
	leastForVerdict   = 5
	leastForQuartiles = 12
)

// Spread returns nil for a count, or for a figure that is absent.
func (f Figure) Spread() *Spread {
	if f.exact || f.absent() {
		return nil
	}
	sorted, n, outer := slices.Sorted(slices.Values(f.samples)), len(f.samples), 0
	if n >= leastForQuartiles {
		outer = (n - 1) / 4
	}
	return &Spread{sorted[outer], sorted[n-1-outer], n}
}

// MarshalJSON gives the median, beside the fields of the spread.
func (f Figure) MarshalJSON() ([]byte, error) {
	return json.Marshal(struct {
		Median float64 `json:"median"`
		*Spread
	}{f.Median(), f.Spread()})
}

// Map returns the figure with each sample converted.
func (f Figure) Map(convert func(float64) float64) Figure {
	f.samples = slices.Clone(f.samples)
	for i, v := range f.samples {
		f.samples[i] = convert(v)
	}
	return f
}

func (f Figure) times(factor float64) Figure {
	return f.Map(func(v float64) float64 { return v * factor })
}

// perSecond turns microseconds for one into a rate.
func (f Figure) perSecond() Figure { return f.Map(func(v float64) float64 { return 1e6 / v }) }

// over divides each sample by the one that the baseline took in the same turn, so that
// what slowed both cancels. A baseline that is a count divides them all.
func (f Figure) over(baseline Figure) Figure {
	if baseline.absent() {
		return Figure{}
	}
	ratio := Figure{exact: f.exact && baseline.exact}
	for i, v := range f.samples {
		ratio.samples = append(ratio.samples, v/baseline.samples[i%len(baseline.samples)])
	}
	return ratio
}

// and returns the figure with the samples of another run.
func (f Figure) and(more Figure) Figure { return sampled(slices.Concat(f.samples, more.samples)...) }
