package store

import (
	"context"
	"errors"
	"time"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/store/internal/packed"
	"github.com/tarn/tarn/store/internal/record"
)

// Expire implements [gateway.Store]. It also clears old removals from the feed, so run it
// now and then even if nothing is to expire.
func (s *Objects) Expire(ctx context.Context, now time.Time) error {
	s.lostIDs.Clear()
	live := func(yield func(record.Head, error) bool) {
		var removed []head
		for h, err := range s.heads(ctx, "") {
			if h.removed() && now.Sub(h.removal.Modified) > gateway.RemovalPatience {
				removed = append(removed, h)
			}
			if len(removed) == pageSize {
				err, removed = s.forget(removed), nil
			}
			if err == nil && h.IsCollection() && h.Expires.IsZero() {
				h.Expires, err = s.inheritExpiry(ctx, h)
			}
			if !yield(h.Head, err) {
				return
			}
		}
		yield(record.Head{}, s.forget(removed))
	}
	err := record.Sweep(ctx, s, live, now, func(h record.Head) (again bool, err error) {
		err = s.change(h.Name, h.Owner, func(c *change) error {
			err := c.expire(h.Owner, now)
			again = record.Due(c.Head.Expires, now)
			return err
		})
		return again, err
	})
	return errors.Join(err, s.emptyTrash(ctx))
}

// inheritExpiry stores and returns the result of [record.InheritedExpiry].
func (s *Objects) inheritExpiry(ctx context.Context, h head) (expires time.Time, err error) {
	var newest entry
	err = s.view(func(tx *packed.Tx) error {
		newest, _ = readEntry(tx, h, h.Last) // it may be lost, or have just been removed
		return nil
	})
	if err == nil && !newest.Expires.IsZero() {
		expires, err = record.InheritedExpiry(ctx, s, h.Head)
	}
	if err != nil || expires.IsZero() {
		return expires, err
	}
	return expires, s.change(h.Name, h.Owner, func(c *change) error {
		c.Inherit(h.Head, expires)
		return nil
	})
}

func (c *change) expire(owner gateway.Owner, now time.Time) error {
	var oldest []gateway.Entry
	for after := uint64(0); after < c.old.Last && len(oldest) < 2; {
		for _, found := range readEntries(c.tx, c.old, after, 0) {
			if after = found.Item.Cursor; found.Damage == nil {
				oldest = append(oldest, found.Item)
			}
		}
	}
	if _, err := c.Expire(owner, oldest, now); err != nil {
		return err
	}
	if c.Head.IsCollection() {
		number := c.old.number
		for r, err := range c.tx.Scan(itemKey(number, c.old.First), itemKey(number, c.Head.First)) {
			if err == nil {
				deleteEntry(c.tx, r)
			}
		}
	}
	return nil
}

// deleteEntry deletes one piece of an entry, and with the first its ID and its item in the feed.
func deleteEntry(tx *packed.Tx, r packed.Record) {
	tx.Delete(r.Key)
	if len(r.Key) != len(itemKey(0, 0)) {
		return
	}
	if e, err := decodeFirstPiece(r.Value); err == nil {
		tx.Delete(idKey(numberIn(r.Key), e.ID))
		tx.Delete(numberKey(feedTable, e.Mark.Sequence))
	}
}

// forget deletes what is left of removed names, unless they are in use again.
func (s *Objects) forget(removed []head) error {
	return record.Unavailable(s.db.Update(func(tx *packed.Tx) error {
		tx.UseReserve()
		for _, h := range removed {
			if now, _ := readHead(tx, h.removal.Name); now == h {
				tx.Delete(nameKey(h.removal.Name))
				tx.Delete(numberKey(feedTable, h.number))
				s.accounts.move(h, head{})
				tx.OnFailure(func() { s.accounts.move(head{}, h) })
			}
		}
		return nil
	}))
}
