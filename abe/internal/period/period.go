// Package period gives revocation to schemes whose secrets cannot be replaced.
//
// Each epoch is an attribute. Every policy is joined with the current one, and
// a key holds those of its validity period, which ends at the epoch when it was
// issued. After a rotation a key must be issued again to open anything new.
package period

import (
	"errors"
	"fmt"
	"iter"
	"math"
	"strconv"

	"github.com/tarn/tarn/abe/policy"
)

// Dimension holds the epochs. No policy text or structure can name it.
const Dimension = ""

// A key holds one attribute for each whole block of epochs, so that its size
// grows slowly. The first block is spelled out: an authority that has seldom
// rotated then adds one leaf to its policies rather than two.
const block = 16

// A Range is the epochs for which an authority issues keys.
type Range struct {
	Oldest, Current uint32
	Gaps            []Gap // in order
}

// A Gap is the epochs from First to Last, for which no key is issued.
type Gap struct {
	First, Last uint32
}

var errExhausted = errors.New("the authority has run out of epochs")

// Rotate starts a new epoch.
func (r *Range) Rotate() error {
	if r.Current == math.MaxUint32 {
		return errExhausted
	}
	r.Current++
	return nil
}

// Skip moves on to the epoch reached, and then past a gap of unseen epochs.
func (r *Range) Skip(reached, unseen uint32) error {
	reached = max(reached, r.Current)
	if reached > math.MaxUint32-unseen {
		return errExhausted
	}
	r.Current = reached + unseen
	if unseen > 0 {
		r.Gaps = append(r.Gaps, Gap{reached + 1, r.Current})
	}
	return nil
}

// Spans yields the first and last epoch of each run in which a key is valid, if its
// validity begins at since.
func (r Range) Spans(since uint32) iter.Seq2[uint64, uint64] {
	return func(yield func(first, last uint64) bool) {
		first := uint64(max(since, r.Oldest))
		for _, gap := range r.Gaps {
			if first < uint64(gap.First) && !yield(first, uint64(gap.First)-1) {
				return
			}
			first = max(first, uint64(gap.Last)+1)
		}
		if first <= uint64(r.Current) {
			yield(first, uint64(r.Current))
		}
	}
}

// Prune drops the epochs before the given one.
func (r *Range) Prune(epoch uint32) error {
	if epoch > r.Current {
		return fmt.Errorf("epoch %d has not begun", epoch)
	}
	r.Oldest = max(r.Oldest, epoch)
	return nil
}

// Attributes returns what makes a key valid from since to the current epoch.
func (r Range) Attributes(since uint32) []policy.Attribute {
	var held []policy.Attribute
	for first, last := range r.Spans(since) {
		for e := first; e <= last; e++ {
			if e >= block && e%block == 0 && e+block-1 <= last {
				held = append(held, attribute('b', e/block))
				e += block - 1
			} else {
				held = append(held, attribute('e', e))
			}
		}
	}
	return held
}

// Covers reports whether a, a leaf of some [Policy], is an epoch within r.
func (r Range) Covers(a policy.Attribute) bool {
	var epoch uint32
	_, err := fmt.Sscanf(a.Value, "e%d", &epoch)
	return err == nil && r.Oldest <= epoch && epoch <= r.Current
}

// Policy admits the keys that are valid in the given epoch.
func Policy(epoch uint32) policy.Policy {
	exact := policy.Holds(attribute('e', uint64(epoch)))
	if epoch < block {
		return exact
	}
	return policy.Or(exact, policy.Holds(attribute('b', uint64(epoch/block))))
}

func attribute(kind byte, n uint64) policy.Attribute {
	return policy.Attribute{Dimension: Dimension, Value: string(kind) + strconv.FormatUint(n, 10)}
}
