package gateway

import (
	"context"
	"fmt"
	"iter"

	"github.com/tarn/tarn/coap"
)

// Entries is [Collection.EntriesFrom] for a reader that has only a cursor, which is
// 0 for all entries.
func (c *Collection) Entries(ctx context.Context, after uint64) iter.Seq2[Entry, error] {
	return c.EntriesFrom(ctx, Place{Cursor: after})
}

// Follow is [Collection.FollowFrom] for a reader that has only a cursor.
func (c *Collection) Follow(ctx context.Context, after uint64) iter.Seq2[Entry, error] {
	return c.FollowFrom(ctx, Place{Cursor: after})
}

// EntriesFrom yields in order the entries after a place, and ends at the newest or
// with an error. To go on later, keep the [Entry.Place] of the last.
//
// Cursors rise by one. A larger step shows that entries may have expired, been
// deleted or been lost in a restore. If the entry that was read last is gone but older
// ones are there, as after a restore or a rollback, the sequence starts again from the
// oldest rather than hide any. The cursor then falls, and entries may come a second time.
func (c *Collection) EntriesFrom(ctx context.Context, from Place) iter.Seq2[Entry, error] {
	return c.entriesOf(Feed{Client: c.Client, Name: c.Name}.Pages(ctx, from))
}

// FollowFrom is like EntriesFrom, but goes on to yield each entry that is added
// later, and waits as [Feed.Follow] does.
func (c *Collection) FollowFrom(ctx context.Context, from Place) iter.Seq2[Entry, error] {
	return c.entriesOf(Feed{Client: c.Client, Name: c.Name}.Follow(ctx, from))
}

func (c *Collection) entriesOf(pages iter.Seq2[Page, error]) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		for page, err := range pages {
			if err != nil {
				yield(Entry{}, err)
				return
			}
			for _, i := range page.Items {
				if i.ID == "" || i.Name != c.Name {
					yield(Entry{}, fmt.Errorf("%q is not a collection", c.Name))
					return
				}
				if !yield(Entry{Cursor: i.Place.Cursor, ID: i.ID, Data: i.Data, Format: i.Format, Writer: i.Writer, Added: i.Time}, nil) {
					return
				}
			}
		}
	}
}

// barePage fetches the entries after a place from a gateway of the first release.
func (c *Collection) barePage(ctx context.Context, after Place) (Page, error) {
	data, err := c.do(ctx, coap.GET, fmt.Sprintf("%s=%d", queryAfter, after.Cursor), nil)
	if err != nil {
		return Page{}, err
	}
	entries, more, err := decodePage(data, after.Cursor)
	page := Page{Place: after, more: more}
	for _, e := range entries {
		page.Place = e.Place()
		page.Items = append(page.Items, Item{Name: c.Name, Place: page.Place, ID: e.ID, Data: e.Data})
	}
	return page, err
}

// checkPlace does what such a gateway cannot. It fetches the last entry again.
func (c *Collection) checkPlace(ctx context.Context, p Place) error {
	if p.Cursor == 0 {
		return nil
	}
	page, err := c.barePage(ctx, Place{Cursor: p.Cursor - 1})
	if err == nil && (len(page.Items) == 0 || p.contradicts(page.Items[0].Place)) {
		return errLostPlace
	}
	return err
}
