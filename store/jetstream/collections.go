package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strconv"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/store/internal/record"
)

// entriesPerCommit keeps a commit, with two messages for each entry, within the 1,000
// that a server allows an atomic batch by default.
const entriesPerCommit = 480

// Append implements [gateway.Store].
func (s *Objects) Append(ctx context.Context, name string, owner gateway.Owner, entries []gateway.Entry, quota gateway.Quota) (receipts []gateway.Receipt, err error) {
	if len(entries) > 0 && entries[0].Restored {
		defer s.asRestore()()
	}
	for part := range slices.Chunk(entries, entriesPerCommit) {
		taken, err := s.appendAtOnce(ctx, name, owner, part, quota)
		if receipts = append(receipts, taken...); err != nil {
			return receipts, err
		}
	}
	return receipts, nil
}

// appendAtOnce is Append in one commit.
func (s *Objects) appendAtOnce(ctx context.Context, name string, owner gateway.Owner, entries []gateway.Entry, quota gateway.Quota) ([]gateway.Receipt, error) {
	var appended record.Appended
	attempts := 0
	_, err := s.alter(ctx, name, owner, func(ctx context.Context, c *change) (err error) {
		attempts++
		p := &posting{store: s, name: name, careful: attempts > 1, ids: map[string]*message{}}
		if err := s.mayGrow(ctx, c); err != nil {
			return err
		}
		if !c.Head.Exists() || c.Head.Restored {
			c.Retired, _, err = s.readRetired(ctx)
			if err != nil {
				return err
			}
		}
		appended, err = c.Append(name, owner, entries, quota, p.finder(ctx, c.Head, entries))
		if err == nil {
			c.others, err = p.messages(ctx, appended.Added)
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
		if err := s.confirmLeader(ctx); err != nil {
			yield(gateway.Entry{}, err)
			return
		}
		for after, more := after, true; more; {
			var page []record.Found[gateway.Entry]
			err := s.inCollection(ctx, name, func(ctx context.Context, h head) (err error) {
				page, err = s.readEntries(ctx, h, after)
				more = len(page) > 0 && page[len(page)-1].Item.Cursor < h.Last
				return err
			})
			if !record.YieldFound(page, err, yield) {
				return
			}
			after = page[len(page)-1].Item.Cursor
		}
	}
}

// Entry implements [gateway.Store].
func (s *Objects) Entry(ctx context.Context, name, id string) (gateway.Entry, error) {
	if err := s.confirmLeader(ctx); err != nil {
		return gateway.Entry{}, err
	}
	var e *gateway.Entry
	err := s.inCollection(ctx, name, func(ctx context.Context, h head) (err error) {
		m := &message{}
		if validID(id) {
			m, err = s.lastOrDamage(ctx, s.subjects.id(name, id))
		}
		if err == nil {
			e, err = s.readEntryByID(ctx, h.Head, id, m)
		}
		switch {
		case errors.Is(err, record.ErrLostEntries):
			return cmp.Or(s.checkUntrimmed(ctx, h), refuse(err))
		case err == nil && e == nil:
			return refuse(gateway.ErrNotFound)
		}
		return err
	})
	if err != nil {
		return gateway.Entry{}, err
	}
	return *e, nil
}

// inCollection calls read if name is a collection.
func (s *Objects) inCollection(ctx context.Context, name string, read func(context.Context, head) error) error {
	return s.retry(ctx, func(ctx context.Context) error {
		h, err := s.readHead(ctx, name)
		if err != nil {
			return err
		}
		if err := h.CheckCollection(); err != nil {
			return refuse(err)
		}
		return read(ctx, h)
	})
}

// readEntries returns one page of the entries with a cursor above after.
func (s *Objects) readEntries(ctx context.Context, h head, after uint64) ([]record.Found[gateway.Entry], error) {
	var cursors []uint64
	for after < h.Last && len(cursors) < pageSize {
		after = h.Next(after)
		cursors = append(cursors, after)
	}
	page, err := inParallel(len(cursors), func(i int) (record.Found[gateway.Entry], error) {
		e, err := s.readEntry(ctx, h.Head, cursors[i])
		if err == nil && e.Cursor == 0 {
			err = fmt.Errorf("entry %d: %w", cursors[i], record.ErrLostEntries)
		}
		if record.IsDamage(settle(err)) {
			return record.Found[gateway.Entry]{Item: gateway.Entry{Cursor: cursors[i]}, Damage: settle(err)}, nil
		}
		return record.Found[gateway.Entry]{Item: e}, err
	})
	if err != nil || !slices.ContainsFunc(page, func(f record.Found[gateway.Entry]) bool { return f.Damage != nil }) {
		return page, err
	}
	if err := s.checkUntrimmed(ctx, h); err != nil {
		return nil, err
	}
	return page, nil
}

// checkUntrimmed returns nil if an entry that h counts and the stream lacks is really lost.
// An entry is purged only after its head has been replaced by one that starts above it.
func (s *Objects) checkUntrimmed(ctx context.Context, h head) error {
	now, err := s.readHead(ctx, h.Name)
	if err == nil && now.First != h.First {
		return errRace
	}
	return err
}

// readEntry returns the zero Entry if there is none.
func (s *Objects) readEntry(ctx context.Context, h record.Head, cursor uint64) (gateway.Entry, error) {
	m, err := s.last(ctx, s.subjects.entry(h.Name, cursor))
	if err != nil || m.Sequence == 0 {
		return gateway.Entry{}, err
	}
	return s.entryOf(m)
}

func (s *Objects) entryOf(m *message) (gateway.Entry, error) {
	e, err := recordOf(m, record.DecodeEntry)
	e.Data, e.Mark = append(e.Data, m.Data...), s.markOf(m)
	e.Format, e.Writer = formatOf(m), ownerOf(m)
	return e, err
}

// cursorIn reads the message of an ID.
func cursorIn(m *message) (uint64, error) {
	cursor, err := strconv.ParseUint(string(m.Data), 10, 64)
	if err != nil {
		return 0, damaged(m, err)
	}
	return cursor, nil
}

func validID(id string) bool { return len(id) > 0 && len(id) <= gateway.MaxIDSize }

// readEntryByID follows the message of an ID, and returns nil if the collection has no such entry.
// An ID that is still to be purged points outside the collection, or at an entry of another ID.
func (s *Objects) readEntryByID(ctx context.Context, h record.Head, id string, m *message) (*gateway.Entry, error) {
	if !h.IsCollection() || m.Sequence == 0 {
		return nil, nil
	}
	cursor, err := cursorIn(m)
	if err != nil {
		return nil, err
	}
	if !h.Counts(cursor) {
		return nil, nil
	}
	e, err := s.readEntry(ctx, h, cursor)
	if err == nil && e.Cursor == 0 {
		return nil, record.ErrLostEntries
	}
	if err != nil || e.ID != id {
		return nil, err
	}
	return &e, nil
}
