package record

import (
	"math/rand/v2"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/cbor"
)

const (
	// MaxGaps keeps a Head small, however many entries a backup lacks.
	// Beyond it, restored entries are numbered on without a gap.
	MaxGaps = 1024

	// blindLeap is more entries than a collection gains between two backups.
	blindLeap = 1 << 32
)

// nextCursor returns the cursor for an entry that is to be added. A reader may hold
// any cursor that the name has ever had, and would miss an entry at or below it.
// e.Cursor is the time, or for a restored entry the cursor that it had before.
func (s *State) nextCursor(e *gateway.Entry) uint64 {
	switch h := s.Head; {
	case e.Restored && e.Cursor > h.Last && (s.KeepCursors || h.Gaps.Len() < MaxGaps):
		return e.Cursor
	case e.Restored && e.Cursor > h.Last, h.Exists() && !h.Restored:
		return h.Last + 1
	case h.Restored && e.Cursor <= h.Last:
		// The clock is behind, so it does not show how far the lost entries went. The
		// leap is random, so that two restores of one backup give different cursors.
		return max(h.Last, s.Retired) + blindLeap + rand.Uint64N(blindLeap) //nolint:gosec // not a secret
	}
	return max(e.Cursor, s.Retired+1)
}

// extend makes cursor the collection's last.
func (h *Head) extend(cursor uint64) {
	if h.Last != 0 && cursor != h.Last+1 {
		h.Gaps = h.Gaps.With(h.Last, cursor)
	}
	h.Last = cursor
}

// startAt makes cursor the collection's first.
func (h *Head) startAt(cursor uint64) {
	var kept gateway.Gaps
	for below, above := range h.Gaps.All() {
		if below >= cursor {
			kept = kept.With(below, above)
		}
	}
	h.First, h.Gaps = cursor, kept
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
