package record

import (
	"fmt"

	"github.com/tarn/tarn/gateway"
)

// Usage is what one owner keeps.
type Usage struct {
	Bytes int64 // in bodies and entries
	Items int64
	// Overhead is what the store takes beyond Bytes. It is no part of the stored record.
	Overhead int64
}

// Cost is what counts against the Bytes of a gateway.Quota.
func (u Usage) Cost() int64 { return u.Bytes + u.Overhead }

// Plus returns the sum of two.
func (u Usage) Plus(v Usage) Usage {
	return Usage{u.Bytes + v.Bytes, u.Items + v.Items, u.Overhead + v.Overhead}
}

// Minus returns the difference of two.
func (u Usage) Minus(v Usage) Usage { return u.Plus(Usage{-v.Bytes, -v.Items, -v.Overhead}) }

// A Price returns the bytes that a store takes for a name, and for each entry under it
// beyond the entry's data.
type Price func(name string) (forName, forEntry int64)

// Of returns what a name counts for.
func (p Price) Of(h Head) Usage {
	if !h.Exists() {
		return Usage{}
	}
	u := Usage{Bytes: h.Size, Items: int64(h.Count())} //nolint:gosec // each was stored
	if p != nil {
		forName, forEntry := p(h.Name)
		u.Overhead = forName
		if h.IsCollection() {
			u.Overhead += u.Items * forEntry
		}
	}
	return u
}

// ErrFull refuses a write for which there is no room.
var ErrFull = Unavailable(gateway.ErrFull)

// shareOfRoom is how many times the room that is still free one owner may keep. One alone
// can so fill nine tenths of a store, and the less an owner keeps, the longer it can write.
const shareOfRoom = 9

// WithinShare reports whether an owner may keep so much, when room is what that leaves.
func WithinShare(keeps, room int64) bool { return keeps/shareOfRoom <= room }

// A Room is the bytes that a store has left. The zero Room is unknown, and sets no bound.
type Room struct {
	Known bool
	Bytes int64
}

// become makes next the Head, unless that would grow the usage too far. A change that does
// not grow is always allowed, so that an owner above a lowered quota can get back under it.
func (s *State) become(next Head, quota gateway.Quota, restored bool) error {
	by := s.Price.Of(next).Minus(s.Price.Of(s.Head))
	usage := s.Usage.Plus(by)
	switch grows := by.Cost() > 0; {
	case grows && quota.Bytes > 0 && usage.Cost() > quota.Bytes:
		return fmt.Errorf("%w: the limit is %d bytes", gateway.ErrQuota, quota.Bytes)
	case by.Items > 0 && quota.Items > 0 && usage.Items > quota.Items:
		return fmt.Errorf("%w: the limit is %d items", gateway.ErrQuota, quota.Items)
	case grows && s.Room.Known && !restored && !WithinShare(usage.Cost(), s.Room.Bytes-by.Cost()):
		return fmt.Errorf("%w for this peer: the rest is kept for others", ErrFull)
	}
	s.Room.Bytes -= by.Cost()
	s.Head, s.Usage = next, usage
	return nil
}

// shrink makes next the Head, which must cost no more.
func (s *State) shrink(next Head) {
	if !next.Exists() {
		s.Retired = max(s.Retired, s.Head.highestCursor())
	}
	s.Usage = s.Usage.Plus(s.Price.Of(next).Minus(s.Price.Of(s.Head)))
	s.Head = next
}
