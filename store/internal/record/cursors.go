package record

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/cbor"
)

const (
	// MaxGaps keeps a Head small, however many entries a backup lacks. Beyond it, the
	// collection goes on counting those entries, and a read reports them as lost.
	MaxGaps = 1024
	// maxLost is the longest such run, since readers and sweeps try each of its cursors.
	// A longer one, such as the leap after an earlier restore, is a gap all the same.
	maxLost = 4096
	// gapLimit bounds those too. A Head then still fits in the 64 KiB of headers that NATS allows.
	gapLimit = 2 * MaxGaps

	// blindLeap is more entries than a collection gains between two backups.
	blindLeap = 1 << 32
)

// nextCursor returns the cursor for an entry that is to be added. A reader may hold
// any cursor that the name has ever had, and would miss an entry at or below it.
// e.Cursor is the time, or for a restored entry the cursor that it had before.
func (s *State) nextCursor(e *gateway.Entry) uint64 {
	switch h := s.Head; {
	case e.Restored && e.Cursor > h.Last:
		return e.Cursor
	case h.Exists() && !h.Restored:
		return h.Last + 1
	case h.Restored && e.Cursor <= h.Last:
		// The clock is behind, so it does not show how far the lost entries went.
		return leap(max(h.Last, s.Retired))
	}
	return max(e.Cursor, s.Retired+1)
}

// leap returns a cursor above those of any entries that followed one and are lost. It is
// random, so that two restores of one backup give different cursors.
func leap(cursor uint64) uint64 {
	return cursor + blindLeap + rand.Uint64N(blindLeap) //nolint:gosec // not a secret
}

// RetiredAfterLoss returns what [State.Retired] becomes when collections are given up whose
// cursors are unknown. Each started at the time of day or just above retired, and may
// have leapt from there, which retired does not record.
func RetiredAfterLoss(retired uint64) uint64 {
	const longestLeap = 2 * blindLeap
	return leap(max(retired, uint64(max(time.Now().UnixMicro(), 0))) + longestLeap)
}

// highestCursor returns one that no reader of the collection is past.
func (h *Head) highestCursor() uint64 {
	if h.Restored {
		return leap(h.Last)
	}
	return h.Last
}

// Counts reports whether the collection has an entry with the cursor.
func (h *Head) Counts(cursor uint64) bool {
	return h.First <= cursor && cursor <= h.Last && h.Next(cursor-1) == cursor
}

// extend makes cursor the collection's last.
func (h *Head) extend(cursor uint64, restored bool) error {
	switch missing := cursor - h.Last - 1; {
	case h.Last == 0 || missing == 0:
	case restored && h.Gaps.Len() >= MaxGaps && missing <= maxLost: // they count as lost
	case restored && h.Gaps.Len() >= gapLimit:
		return fmt.Errorf("a collection's cursors have at most %d gaps", gapLimit)
	default:
		h.Gaps = h.Gaps.With(h.Last, cursor)
	}
	h.Last = cursor
	return nil
}

// startAt makes cursor the collection's first.
func (h *Head) startAt(cursor uint64) {
	h.First, h.Gaps = cursor, h.Gaps.From(cursor)
	h.forgetWriters(cursor)
}

// EncodeRetired returns the stored form of [State.Retired].
func EncodeRetired(cursor uint64) []byte { return cbor.AppendUint(begin(1), cursor) }

// DecodeRetired reverses EncodeRetired. No data is zero.
func DecodeRetired(data []byte) (uint64, error) {
	if len(data) == 0 {
		return 0, nil
	}
	r := open(data, 1)
	cursor := r.Uint()
	return cursor, finish(r, "cursor")
}
