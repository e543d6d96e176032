package gateway

import (
	"encoding/binary"
	"iter"
)

// Gaps are the places where a collection's cursors rise by more than one, which
// only a restore leaves. Each is the cursors of the entries on either side of it,
// in 8 bytes each, big-endian. The lowest comes first.
type Gaps string

const gapSize = 16

// With returns g and one more gap, above the others, between two entries.
func (g Gaps) With(below, above uint64) Gaps {
	return Gaps(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64([]byte(g), below), above))
}

// From returns the gaps that lie above the entry with the given cursor.
func (g Gaps) From(cursor uint64) Gaps {
	for below := range g.All() {
		if below >= cursor {
			break
		}
		g = g[gapSize:]
	}
	return g
}

// All yields the cursors below and above each gap.
func (g Gaps) All() iter.Seq2[uint64, uint64] {
	return func(yield func(below, above uint64) bool) {
		for rest := []byte(g); len(rest) >= gapSize; rest = rest[gapSize:] {
			if !yield(binary.BigEndian.Uint64(rest), binary.BigEndian.Uint64(rest[gapSize/2:])) {
				return
			}
		}
	}
}

// Len returns the number of gaps.
func (g Gaps) Len() int { return len(g) / gapSize }

// Count returns the number of entries in a collection, and 1 for a plain object.
func (o Object) Count() uint64 {
	count := o.Last - o.First + 1
	for below, above := range o.Gaps.All() {
		count -= above - below - 1
	}
	return count
}

// Next returns the cursor of a collection's first entry above after, which must
// be below Last.
func (o Object) Next(after uint64) uint64 {
	for below, above := range o.Gaps.All() {
		if below <= after && after < above {
			return above
		}
	}
	return max(after+1, o.First)
}
