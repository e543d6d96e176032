package store

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/store/internal/packed"
)

// readEntryByID returns nil if it is certain that a collection has no such entry.
func readEntryByID(tx *packed.Tx, h head, id string) (*gateway.Entry, error) {
	e, damage := findRecent(tx, h, h.recentIDs(), id)
	if e != nil {
		return e, nil
	}
	e, err := findIndexed(tx, h, id)
	if e != nil {
		return e, nil
	}
	return nil, cmp.Or(err, damage)
}

// findIndexed returns nil if the index has no such entry.
func findIndexed(tx *packed.Tx, h head, id string) (*gateway.Entry, error) {
	stored, err := tx.Get(idKey(h.number, id))
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errIndexLost, err)
	}
	place, _ := binary.Uvarint(stored)
	if stored == nil || h.base+place < h.First { // an entry that was lost leaves its ID behind
		return nil, nil
	}
	e, err := readEntry(tx, h, h.base+place)
	if err != nil {
		return nil, err
	}
	return &e.Entry, nil
}

var errIndexLost = errors.New("the index of IDs is damaged")

// lostIDs has the cursors of a collection's entries whose IDs the index has lost.
type lostIDs map[string]uint64

// findEntry is readEntryByID for a post. It returns nil for an entry that is itself damaged,
// since to store it again is better than to lose it, and errIndexLost until findLostIDs has run.
func (s *Objects) findEntry(c *change, id string) (*gateway.Entry, error) {
	h := c.old
	if !h.IsCollection() {
		return nil, nil
	}
	if e, _ := findRecent(c.tx, h, c.recentIDs(), id); e != nil {
		return e, nil
	}
	e, err := findIndexed(c.tx, h, id)
	if !errors.Is(err, errIndexLost) {
		return e, nil
	}
	lost, ok := s.lostIDs.Load(h.number)
	if !ok {
		return nil, errIndexLost
	}
	if cursor := lost.(lostIDs)[id]; cursor >= h.First {
		if e, err := readEntry(c.tx, h, cursor); err == nil {
			return &e.Entry, nil
		}
	}
	return nil, nil
}

// findLostIDs reads a whole collection a page at a time, so that other writers go on.
func (s *Objects) findLostIDs(ctx context.Context, name string) error {
	lost := lostIDs{}
	for after, done := uint64(0), false; !done; {
		err := s.viewCollection(name, func(tx *packed.Tx, h head) error {
			for _, found := range readEntries(tx, h, after, 0) {
				after = found.Item.Cursor
				if _, err := tx.Get(idKey(h.number, found.Item.ID)); err != nil && found.Damage == nil {
					lost[found.Item.ID] = after
				}
			}
			if done = after >= h.Last; done {
				s.lostIDs.Store(h.number, lost)
			}
			return ctx.Err()
		})
		if errors.Is(err, gateway.ErrUnavailable) {
			return err
		}
		done = done || err != nil // it has been removed meanwhile
	}
	return nil
}
