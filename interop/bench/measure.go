package bench

import (
	"iter"
	"time"
)

// turn is long enough to take in a share of the garbage collector's work, and
// short enough that the machine's load is the same for the operations compared.
const turn = 10 * time.Millisecond

// turnLength is turn under the run's scale.
func (r *runner) turnLength() time.Duration { return time.Duration(float64(turn) * min(r.scale, 1)) }

// repeats is how often to take a sample at the least: enough for a verdict, at full scale.
func (r *runner) repeats() int { return min(r.scaled(leastForVerdict), leastForVerdict) }

// turns counts from 0 until the budget, scaled, is spent and there have been enough repeats.
func (r *runner) turns(budget time.Duration) iter.Seq[int] {
	return func(yield func(int) bool) {
		inTime := r.within(budget)
		for i := 0; i < r.repeats() || inTime(); i++ {
			check(r.ctx.Err())
			if !yield(i) {
				return
			}
		}
	}
}

// interleave returns the time of each operation, in microseconds. They take turns,
// and each turn is a sample.
func (r *runner) interleave(budget time.Duration, operations ...func()) []Figure {
	for _, operation := range operations {
		operation() // to fill caches and tables
	}
	times := make([]Figure, len(operations))
	for range r.turns(budget) {
		for i, operation := range operations {
			times[i].samples = append(times[i].samples, timeFor(r.turnLength(), operation))
		}
	}
	return times
}

// timeFor repeats an operation for about the given time, and returns its mean in
// microseconds. It looks at the clock ever less often, so as not to time that.
func timeFor(length time.Duration, operation func()) float64 {
	start := time.Now()
	for count := 0; ; {
		for range 1 + count/8 {
			operation()
			count++
		}
		if elapsed := time.Since(start); elapsed >= length {
			return microseconds(elapsed) / float64(count)
		}
	}
}

func microseconds(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }
