package store

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/store/internal/packed"
	"github.com/tarn/tarn/store/internal/record"
)

// The IDs of a collection's entries go into the index a group at a time, once an entry of a later
// group follows. Otherwise every post would rewrite a page of the index as well as one of entries.
// A group is the cursors that give one quotient.
const idGroup = 16

// unknownID stands in the index for the latest entry that was damaged before its ID got there.
// No entry has it.
const unknownID = ""

// A recentID is that of an entry in the latest group.
type recentID struct {
	id     string
	cursor uint64
}

// readRecentIDs returns those of a collection that are not yet in the index, oldest first.
func readRecentIDs(tx *packed.Tx, h head) (recent []recentID) {
	for cursor := max(h.Last-h.Last%idGroup, 1) - 1; cursor < h.Last; {
		cursor = h.Next(cursor)
		id := unknownID
		if first, err := tx.Get(itemKey(h.number, cursor)); err == nil {
			if e, err := decodeFirstPiece(first); err == nil {
				id = e.ID
			}
		}
		recent = append(recent, recentID{id, cursor})
	}
	return recent
}

// addID notes the ID of a new entry, and indexes the group before it if that is complete.
func (c *change) addID(e gateway.Entry) {
	recent := c.recentIDs()
	if len(recent) > 0 && recent[0].cursor/idGroup != e.Cursor/idGroup {
		for _, r := range recent {
			c.tx.Put(idKey(c.next.number, r.id), binary.AppendUvarint(nil, r.cursor-c.next.base))
		}
		recent = recent[:0]
	}
	c.recent = append(recent, recentID{e.ID, e.Cursor})
}

func (c *change) recentIDs() []recentID {
	if c.recent == nil {
		c.recent = readRecentIDs(c.tx, c.old)
	}
	return c.recent
}

// cursorOf returns 0 if no entry is known to have the ID.
func cursorOf(tx *packed.Tx, h head, recent []recentID, id string) (uint64, error) {
	for _, r := range slices.Backward(recent) {
		if r.id == id {
			return r.cursor, nil
		}
	}
	stored, err := tx.Get(idKey(h.number, id))
	if err != nil {
		return 0, fmt.Errorf("%w: %w", errIndexLost, err)
	}
	place, _ := binary.Uvarint(stored)
	if stored == nil || h.base+place < h.First { // an entry that was lost leaves its ID behind
		return 0, nil
	}
	return h.base + place, nil
}

// readEntryByID returns nil if it is certain that a collection has no such entry.
func readEntryByID(tx *packed.Tx, h head, id string) (*gateway.Entry, error) {
	if id == unknownID {
		return nil, nil
	}
	recent := readRecentIDs(tx, h)
	cursor, err := cursorOf(tx, h, recent, id)
	if cursor == 0 && err == nil {
		if cursor, err = cursorOf(tx, h, recent, unknownID); cursor != 0 {
			return nil, record.Damaged("entry %d is damaged, and may have that ID", cursor)
		}
	}
	if cursor == 0 {
		return nil, err
	}
	e, err := readEntry(tx, h, cursor)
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
	cursor, err := cursorOf(c.tx, h, c.recentIDs(), id)
	if err != nil {
		lost, ok := s.lostIDs.Load(h.number)
		if !ok {
			return nil, errIndexLost
		}
		cursor = lost.(lostIDs)[id]
	}
	if cursor >= h.First {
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
