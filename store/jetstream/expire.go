package jetstream

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/store/internal/record"
)

// Expire implements [gateway.Store]. It also clears away what deletions and
// failed gateways have left in the stream, so run it now and then even if
// nothing is to expire. Any number of gateways may run it at once. Its
// error also says if [Config.Witness] cannot be written.
func (s *Objects) Expire(ctx context.Context, now time.Time) error {
	live := func(yield func(record.Head, error) bool) {
		for h, err := range s.heads(ctx, "") {
			if err == nil && h.isOldRemoval(now) {
				err = s.purge(ctx, h.message.Subject, h.message.Sequence+1)
			}
			if err == nil && h.IsCollection() && h.Expires.IsZero() {
				h.Expires, err = s.inheritExpiry(ctx, h.Head)
			}
			if !yield(h.Head, err) {
				return
			}
		}
	}
	return errors.Join(s.saveWitness(), s.catchUp(ctx, now), record.Sweep(ctx, s, live, now, func(h record.Head) (again bool, err error) {
		_, err = s.alter(ctx, h.Name, h.Owner, func(ctx context.Context, c *change) error {
			err := s.expire(ctx, c, h.Owner, now)
			again = record.Due(c.Head.Expires, now)
			return err
		})
		return again, err
	}))
}

// inheritExpiry stores and returns the result of [record.InheritedExpiry].
func (s *Objects) inheritExpiry(ctx context.Context, h record.Head) (expires time.Time, err error) {
	var newest gateway.Entry
	err = s.retry(ctx, func(ctx context.Context) (err error) {
		newest, err = s.readEntry(ctx, h, h.Last)
		return err
	})
	if err == nil && !newest.Expires.IsZero() {
		expires, err = record.InheritedExpiry(ctx, s, h)
	}
	if err != nil || expires.IsZero() {
		return expires, err
	}
	_, err = s.alter(ctx, h.Name, h.Owner, func(_ context.Context, c *change) error {
		c.Inherit(h, expires)
		return nil
	})
	return expires, err
}

// isOldRemoval is false for a spare, without which the name would be damaged again.
func (h head) isOldRemoval(now time.Time) bool {
	m := h.message
	return !h.Exists() && m.Sequence != 0 && now.Sub(m.Time) > gateway.RemovalPatience && !strings.HasSuffix(m.Subject, spareSuffix)
}

func (s *Objects) expire(ctx context.Context, c *change, owner gateway.Owner, now time.Time) error {
	var oldest []gateway.Entry
	for after := uint64(0); after < c.old.Last && len(oldest) < 2; {
		page, err := s.readEntries(ctx, c.old, after)
		if err != nil {
			return err
		}
		for _, found := range page {
			if after = found.Item.Cursor; found.Damage == nil {
				oldest = append(oldest, found.Item)
			}
		}
	}
	dropped, err := c.Expire(owner, oldest, now)
	switch {
	case len(dropped) > 0:
		c.chore.before = dropped[len(dropped)-1].Mark.Sequence + 1
	case c.Head.First != c.old.First && len(oldest) > 0: // only lost entries went
		c.chore.before = oldest[0].Mark.Sequence - 1 // its ID comes just before it
	}
	return refuse(err)
}
