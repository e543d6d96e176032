package feed

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/gateway"
)

// askForKeys reports whether the KeySource has other keys than before.
func (n *run) askForKeys(ctx context.Context, behind bool) (changed bool, _ error) {
	keys, err := n.reader.Keys(ctx, behind)
	if err != nil {
		return false, err
	}
	return n.opener.use(keys)
}

// refreshKeys asks for keys, unless it has for this page, and tries the backlog with new ones.
func (n *run) refreshKeys(ctx context.Context, behind bool) (changed bool, _ error) {
	if n.reader.Keys == nil || n.asked[behind] {
		return false, nil
	}
	n.asked[behind] = true
	changed, err := n.askForKeys(ctx, behind)
	if err != nil || !changed {
		return false, err
	}
	if err := n.settle(ctx, nil); err != nil {
		return false, err
	}
	return true, n.retryBacklog(ctx)
}

// retryBacklog delivers what earlier keys did not open and the current ones do.
func (n *run) retryBacklog(ctx context.Context) error {
	b := &n.cursor.backlog
	if n.reader.Keys == nil || len(b.spans) == 0 || b.keys == n.opener.digest {
		return nil
	}
	// The backlog's cursors mean nothing in another store. The feed's next page deals with that.
	if page, err := n.pageAfter(ctx, n.cursor.place); page.Moved || hasCode(err, coap.NotFound) {
		return nil
	} else if err != nil {
		return err
	}
	if b.overflowed {
		n.reader.warnf("the keys have changed, and too much has waited for them to list; going back to cursor %d, so some readings may come twice", b.behind)
		n.cursor.place = gateway.Place{Cursor: b.rewind()}
		return errRewound
	}
	first, last := b.bounds()
	left, trimmed := &leftover{series: map[abe.SeriesID]bool{}}, false
	for place := (gateway.Place{Cursor: first - 1}); place.Cursor < last; {
		page, err := n.pageAfter(ctx, place)
		if hasCode(err, coap.NotFound) { // a follower waits for the collection
			return nil
		} else if err != nil {
			return err
		}
		if page.Place == place {
			break
		}
		if !trimmed && len(page.Items) > 0 {
			b.expire(page.Items[0].Place.Cursor)
			trimmed = true
		}
		if err := n.settle(ctx, n.retryPage(ctx, page, left)); err != nil {
			return err
		}
		place = page.Place
	}
	b.keys, b.behind = n.opener.digest, left.behind
	return n.settle(ctx, nil)
}

func (n *run) pageAfter(ctx context.Context, place gateway.Place) (first gateway.Page, _ error) {
	err := n.patiently(ctx, func() error {
		for page, err := range n.feed.Pages(ctx, place) {
			first = page
			return err
		}
		return nil
	})
	return first, err
}

// A leftover is what has been tried again so far, and still needs other keys.
type leftover struct {
	behind uint64 // the cursor of the first that is from a later epoch, or 0
	series map[abe.SeriesID]bool
}

// retryPage takes items out of the backlog, unless they still need other keys.
func (n *run) retryPage(ctx context.Context, page gateway.Page, left *leftover) error {
	for _, item := range page.Items {
		tried := spanOf(item)
		if n.cursor.backlog.index(tried) < 0 {
			continue
		}
		o, err := n.opener.open(ctx, item)
		switch {
		case err != nil:
			return err
		case errors.Is(o.cause, abe.ErrAccess):
			if errors.Is(o.cause, abe.ErrLaterEpoch) {
				left.behind = cmp.Or(left.behind, tried.first)
			}
			left.series[tried.series] = true
			continue
		case tried.isSeries() && left.series[tried.series]:
			// Any writer can claim a series. To remove its entry would remove the readings before it.
			continue
		case o.cause != nil:
			n.reader.warnf("passed over for good: %q at cursor %d: %v", item.Name, item.Place.Cursor, o.cause)
		case !o.isHeader:
			n.queueOpened(o)
		}
		n.then(func() {
			n.noteForgetting(n.cursor.backlog.remove(tried))
			if o.Seal.Series == n.cursor.series { // and not an older one, which would hide a gap in this
				n.cursor.expect(o.Seal.Series, o.next)
			}
		})
		if n.hasEnough() {
			return errEnough
		}
	}
	return nil
}

func (n *run) noteForgetting(forgot bool) {
	if forgot && !n.forgetting {
		n.forgetting = true
		n.reader.warnf("only the last %d runs of entries that are passed over will be tried with a new key", maxSpans)
	}
}

// fetchHeader returns an [abe.ErrUnknownSeries] for any answer that asking again will not change.
func (n *run) fetchHeader(ctx context.Context, name string, series abe.SeriesID) (header []byte, _ error) {
	collection := &gateway.Collection{Client: n.reader.Client, Name: name}
	err := n.patiently(ctx, func() (err error) {
		header, err = collection.SeriesHeader(ctx, series)
		return err
	})
	// One name that has changed or is damaged must not hold up the others.
	if n.feed.IsPrefix() && (hasCode(err, coap.Conflict) || hasCode(err, coap.Forbidden) || hasCode(err, coap.InternalServerError)) {
		err = fmt.Errorf("%w: %w", abe.ErrUnknownSeries, err)
	}
	return header, err
}

func hasCode(err error, code coap.Code) bool {
	status, ok := errors.AsType[*coap.StatusError](err)
	return ok && status.Code == code
}
