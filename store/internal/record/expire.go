package record

import (
	"context"
	"errors"
	"time"

	"github.com/tarn/tarn/gateway"
)

// Due reports whether what expires at the given time is to go at now.
func Due(expires, now time.Time) bool { return !expires.IsZero() && !expires.After(now) }

// Expire frees the name of an object that is due. For a collection, oldest holds the first
// of its entries that can be read, at least two if it has as many, and Expire returns those
// that it dropped.
func (s *State) Expire(owner gateway.Owner, oldest []gateway.Entry, now time.Time) (dropped []gateway.Entry, err error) {
	switch err := s.checkHolder(owner); {
	case err != nil || !Due(s.Head.Expires, now):
		return nil, err
	case !s.Head.IsCollection():
		return nil, s.Delete(owner)
	case len(oldest) == 0, len(oldest) == 1 && oldest[0].Cursor != s.Head.Last:
		return nil, ErrLostEntries
	}
	return s.trim(oldest, now), nil
}

// trim drops expired entries, and lost ones that come before those. Unless oldest reaches
// the end of the collection its last entry stays, to tell when the collection is next due.
func (s *State) trim(oldest []gateway.Entry, now time.Time) (dropped []gateway.Entry) {
	next := s.Head
	// Entries from before there was a retention go at the collection's own time, which
	// Append has taken from the first entry after them that has one.
	inherits := oldest[0].Cursor == next.First
	for i, e := range oldest {
		inherits = inherits && e.Expires.IsZero()
		if !inherits {
			next.Expires = e.Expires
		}
		if !Due(next.Expires, now) {
			s.shrink(next)
			return oldest[:i]
		}
		if e.Cursor == next.Last {
			break
		}
		if i == len(oldest)-1 {
			next.startAt(e.Cursor)
			s.shrink(next)
			return oldest[:i]
		}
		next.startAt(next.Next(e.Cursor))
		next.Size -= int64(len(e.Data))
	}
	s.shrink(Head{})
	return oldest
}

// InheritedExpiry is for a collection whose oldest entry has no expiry, and whose newest has
// one. It returns that of the first entry that has one. Append passes an expiry on only to a
// collection that has none at the time, and the first release's did not even do that.
func InheritedExpiry(ctx context.Context, store gateway.Store, h Head) (expires time.Time, _ error) {
	var undated time.Time // when the latest entry without an expiry was added
	for e, err := range store.Entries(ctx, h.Name, 0) {
		switch {
		case errors.Is(err, gateway.ErrNotFound), errors.Is(err, gateway.ErrConflict): // it has been removed
			return expires, nil
		case err != nil && !IsDamage(err):
			return expires, err
		case err != nil || e.Added.Before(undated): // it is lost, or a restore has put it out of its place
		case !e.Expires.IsZero():
			return e.Expires, nil
		default:
			undated = e.Added
		}
	}
	return expires, nil
}

// Inherit gives the collection the InheritedExpiry of seen, unless it has changed since.
func (s *State) Inherit(seen Head, expires time.Time) {
	if s.Head.Owner == seen.Owner && s.Head.First == seen.First && s.Head.Expires.IsZero() {
		s.Head.Expires = expires
	}
}
