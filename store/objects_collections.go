package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/store/internal/packed"
	"github.com/tarn/tarn/store/internal/record"
)

// Append implements [gateway.Store].
func (s *Objects) Append(ctx context.Context, name string, owner gateway.Owner, entries []gateway.Entry, quota gateway.Quota) ([]gateway.Receipt, error) {
	for {
		receipts, err := s.append(name, owner, entries, quota)
		if !errors.Is(err, errIndexLost) {
			return receipts, err
		}
		if err := s.findLostIDs(ctx, name); err != nil {
			return nil, err
		}
	}
}

func (s *Objects) append(name string, owner gateway.Owner, entries []gateway.Entry, quota gateway.Quota) ([]gateway.Receipt, error) {
	var appended record.Appended
	err := s.change(name, owner, func(c *change) (err error) {
		appended, err = c.Append(name, owner, entries, quota, func(i int) (*gateway.Entry, error) {
			return s.findEntry(c, entries[i].ID)
		})
		for _, e := range appended.Added {
			c.add(e)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return appended.Receipts, appended.Refusal
}

// Entries implements [gateway.Store].
func (s *Objects) Entries(ctx context.Context, name string, after uint64) iter.Seq2[gateway.Entry, error] {
	return func(yield func(gateway.Entry, error) bool) {
		for after := after; ; {
			var page []record.Found[gateway.Entry]
			err := s.viewCollection(name, func(tx *packed.Tx, h head) error {
				page = readEntries(tx, h, after, s.feed)
				return nil
			})
			if !record.YieldFound(page, errors.Join(err, ctx.Err()), yield) {
				return
			}
			after = page[len(page)-1].Item.Cursor
		}
	}
}

// Entry implements [gateway.Store].
func (s *Objects) Entry(_ context.Context, name, id string) (gateway.Entry, error) {
	var e *gateway.Entry
	err := s.viewCollection(name, func(tx *packed.Tx, h head) (err error) {
		e, err = readEntryByID(tx, h, id)
		return err
	})
	if e == nil {
		return gateway.Entry{}, cmp.Or(err, gateway.ErrNotFound)
	}
	e.Mark.Feed = s.feed
	return *e, nil
}

// viewCollection calls read if name is a collection.
func (s *Objects) viewCollection(name string, read func(*packed.Tx, head) error) error {
	var h head
	if err := s.view(func(tx *packed.Tx) (err error) {
		if h, err = readHead(tx, name); err != nil || !h.IsCollection() {
			return err
		}
		return read(tx, h)
	}); err != nil {
		return err
	}
	return h.CheckCollection()
}

// readEntries returns one page of the entries with a cursor above after. The head says
// which there are, so none can be missed.
func readEntries(tx *packed.Tx, h head, after uint64, feed uint32) (page []record.Found[gateway.Entry]) {
	for size := 0; after < h.Last && len(page) < pageSize && size < pageBytes; {
		after = h.Next(after)
		e, err := readEntry(tx, h, after)
		if err == nil {
			e.Mark.Feed = feed
		}
		page, size = append(page, record.Found[gateway.Entry]{Item: e.Entry, Damage: record.Unavailable(err)}), size+len(e.Data)
	}
	return page
}

// readEntry returns an entry that the head counts. With an error it has only its Cursor.
func readEntry(tx *packed.Tx, h head, cursor uint64) (e entry, err error) {
	data, err := readPieces(tx, itemKey(h.number, cursor))
	if err == nil {
		e, err = decodeEntry(data)
	}
	if err != nil {
		return entry{Entry: gateway.Entry{Cursor: cursor}}, fmt.Errorf("entry %d: %w", cursor, err)
	}
	e.Cursor, e.Writer = cursor, h.WriterOf(cursor)
	return e, nil
}
