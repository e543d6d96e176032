package record

import "github.com/tarn/tarn/gateway"

// Transfer gives the name to another owner. It takes the name out of the State's Usage,
// and returns what the store is to add to the other's.
func (s *State) Transfer(from, to gateway.Owner) (Usage, error) {
	if err := s.checkHolder(from); err != nil || from == to {
		return Usage{}, err
	}
	moved := s.Price.Of(s.Head)
	s.Head.closeRun()
	s.Head.Owner, s.Usage = to, s.Usage.Minus(moved)
	return moved, nil
}

// closeRun records who wrote the object or the newest entry, so that it no longer
// follows from the Owner.
func (h *Head) closeRun() { h.Writers = h.Writers.With(h.Last, h.WriterOf(h.Last)) }

// credit records the writer of an entry that is about to be added at cursor.
func (h *Head) credit(cursor uint64, writer gateway.Owner) {
	if writer == h.Owner {
		return
	}
	if h.IsCollection() {
		h.closeRun()
	}
	h.Writers = h.Writers.With(cursor, writer)
}

// forgetWriters drops the runs that end below cursor.
func (h *Head) forgetWriters(cursor uint64) {
	var kept gateway.Writers
	for last, writer := range h.Writers.All() {
		if last >= cursor {
			kept = kept.With(last, writer)
		}
	}
	h.Writers = kept
}
