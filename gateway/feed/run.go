package feed

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/gateway"
)

// A run is one loop of a Reader. It goes through a page, and queues a step for each item.
// Only when the sink has taken a step's reading does that step change the cursor.
type run struct {
	reader *Reader
	cursor *cursor
	feed   gateway.Feed
	sink   Sink
	live   bool
	opener *opener

	steps    []step
	readings []Reading
	queued   int    // readings so far, for Count
	previous uint64 // the cursor as it will be after the steps

	asked      map[bool]bool // what the KeySource has been asked for this page
	forgetting bool          // the user has been told that the backlog is full
}

// A step is a change to the cursor, which is due once so many readings have been taken.
type step struct {
	after int
	apply func()
}

// These end a pass over the feed, and do not reach the caller.
var (
	errEnough  = errors.New("the count has been reached")
	errRewound = errors.New("the place has been moved back")
)

func (r *Reader) run(ctx context.Context, to Sink, live bool) error {
	if r.Client == nil || len(r.Origin.Signers) == 0 && (!r.Origin.Since.IsZero() || r.Origin.MinVersion != 0) {
		return errors.New("a reader needs a Client, and Signers if its Origin requires anything")
	}
	if _, err := r.Cursor(); err != nil {
		return err
	}
	n := &run{
		reader: r, cursor: r.cursor, sink: to, live: live, asked: map[bool]bool{},
		feed: gateway.Feed{Client: r.Client, Name: r.Name, MaxObject: r.MaxObject},
	}
	n.opener = &opener{origin: r.Origin, versions: map[string]uint64{}, fetch: n.fetchHeader, cursor: r.cursor}
	if r.Keys != nil {
		if _, err := n.askForKeys(ctx, false); err != nil {
			return err
		}
	}
	for {
		switch err := n.pass(ctx); {
		case errors.Is(err, errEnough):
			return nil
		case !errors.Is(err, errRewound):
			return err
		}
	}
}

// pass takes the backlog, and then the feed from the cursor on.
func (n *run) pass(ctx context.Context) error {
	if err := n.retryBacklog(ctx); err != nil {
		return err
	}
	pages := n.feed.Pages
	if n.live {
		pages = n.feed.Follow
	}
	for page, err := range pages(ctx, n.cursor.place) {
		if err != nil {
			return err
		}
		if err := n.settle(ctx, n.takePage(ctx, page)); err != nil {
			return err
		}
	}
	return nil
}

func (n *run) takePage(ctx context.Context, page gateway.Page) error {
	clear(n.asked)
	if page.Moved {
		if err := n.startAgain(page); err != nil {
			return err
		}
	}
	// The old keys may open all that is still to come, and new ones the backlog.
	if len(n.cursor.backlog.spans) > 0 {
		if _, err := n.refreshKeys(ctx, n.cursor.backlog.behind != 0); err != nil {
			return err
		}
	}
	n.previous = n.cursor.place.Cursor
	for _, item := range page.Items {
		if err := n.take(ctx, item); err != nil {
			return err
		}
		n.then(func() { n.cursor.place = item.Place })
		n.previous = item.Place.Cursor
		if n.hasEnough() {
			return errEnough
		}
	}
	n.then(func() { n.cursor.place = page.Place })
	return nil
}

// startAgain drops what the cursor holds of a store that is no longer there.
func (n *run) startAgain(page gateway.Page) error {
	c := n.cursor
	hadBacklog := len(c.backlog.spans) > 0
	c.backlog = backlog{}
	if n.feed.IsPrefix() {
		n.reader.warnf("the store is not the one that was read up to cursor %d, as after a restore, so some readings may come twice", c.place.Cursor)
		if hadBacklog { // the store leaves out all that lay before the old place, opened or not
			c.place = gateway.Place{}
			return errRewound
		}
		return nil
	}
	n.reader.warnf("the collection is not the one that was read up to cursor %d, as after a restore; "+
		"starting again from its oldest entry, so some may come twice", c.place.Cursor)
	c.place = gateway.Place{}
	if len(page.Items) > 0 {
		c.place.Cursor = page.Items[0].Place.Cursor - 1
	}
	return nil
}

// take queues an item's reading, passes over it, or stops at it.
func (n *run) take(ctx context.Context, item gateway.Item) error {
	if at := item.Place.Cursor; !n.feed.IsPrefix() && item.ID != "" && n.previous != 0 && at != n.previous+1 {
		n.reader.warnf("any entries after cursor %d have expired, been deleted or been lost in a restore, up to %d", n.previous, at)
	}
	if n.reader.Keys == nil && len(n.reader.Origin.Signers) == 0 && item.Err == nil {
		return n.takeAsStored(ctx, item)
	}
	o, err := n.opener.open(ctx, item)
	if err == nil && errors.Is(o.cause, abe.ErrAccess) {
		var changed bool
		if changed, err = n.refreshKeys(ctx, errors.Is(o.cause, abe.ErrLaterEpoch)); changed && err == nil {
			o, err = n.opener.open(ctx, item)
		}
	}
	switch {
	case err != nil:
		return err
	case o.cause != nil:
		return n.passOver(item, o)
	case !o.isHeader:
		n.queueOpened(o)
	}
	if series := o.Seal.Series; series != (abe.SeriesID{}) {
		n.then(func() { n.cursor.expect(series, o.next) })
	}
	return nil
}

// takeAsStored puts a series' header ahead of the first of its readings, so that what one
// run yields can be opened elsewhere.
func (n *run) takeAsStored(ctx context.Context, item gateway.Item) error {
	header, err := n.opener.missingHeader(ctx, item)
	if err != nil {
		return err
	}
	if header != nil {
		n.readings = append(n.readings, readingOf(*header))
	}
	n.queue(readingOf(item))
	return nil
}

func (n *run) passOver(item gateway.Item, o opened) error {
	switch {
	case n.reader.Unopened != nil:
		if err := n.reader.Unopened(o.Reading, o.cause); err != nil {
			return err
		}
	case !o.again:
		n.reader.warnf("passed over %q at cursor %d: %v", item.Name, item.Place.Cursor, o.cause)
	}
	if !errors.Is(o.cause, abe.ErrAccess) {
		return nil
	}
	passed, previous, keys := spanOf(item), n.previous, n.opener.digest
	n.then(func() {
		if errors.Is(o.cause, abe.ErrLaterEpoch) {
			n.cursor.backlog.fallBehind(passed.first)
		}
		n.noteForgetting(n.cursor.backlog.add(passed, previous, keys))
	})
	return nil
}

func (n *run) queueOpened(o opened) {
	if o.missing > 0 {
		n.reader.warnf("series %v of %q lacks readings before number %d: %d", o.Seal.Series, o.Name, o.next-1, o.missing)
	}
	n.queue(o.Reading)
}

func (n *run) queue(r Reading) { n.readings, n.queued = append(n.readings, r), n.queued+1 }

// then queues a change to the cursor, behind the readings so far.
func (n *run) then(apply func()) { n.steps = append(n.steps, step{len(n.readings), apply}) }

func (n *run) hasEnough() bool { return n.reader.Count > 0 && n.queued >= n.reader.Count }

// settle delivers the queue, and moves and saves the cursor as far as that went. It returns
// its own failure, or else stop, which is what ended the queue.
func (n *run) settle(ctx context.Context, stop error) error {
	taken, err := n.deliver(ctx)
	for _, s := range n.steps {
		if s.after <= taken {
			s.apply()
		}
	}
	n.steps, n.readings = nil, nil
	if !n.reader.HoldCursor {
		err = cmp.Or(n.cursor.save(), err)
	}
	return cmp.Or(err, stop)
}

func (n *run) deliver(ctx context.Context) (taken int, _ error) {
	for taken < len(n.readings) {
		more, err := n.offer(ctx, n.readings[taken:])
		taken += more
		if err == nil {
			break
		}
		r := n.readings[taken]
		if !errors.Is(err, ErrRejected) || r.Rejected {
			return taken, &DeliveryError{Name: r.Name, Cursor: r.Cursor, Err: err}
		}
		n.reader.warnf("sending a notice in place of %q at cursor %d: %v", r.Name, r.Cursor, err)
		n.readings[taken] = r.notice()
	}
	return taken, nil
}

// offer returns how many of the readings the sink has taken, and an error unless that is all.
func (n *run) offer(ctx context.Context, readings []Reading) (taken int, _ error) {
	err := n.patiently(ctx, func() error {
		rest := readings[taken:]
		more, err := n.sink.Deliver(ctx, rest)
		if more < 0 || more > len(rest) || (more == len(rest)) != (err == nil) {
			return fmt.Errorf("the sink says that it took %d of %d readings, with the error %q", more, len(rest), fmt.Sprint(err))
		}
		taken += more
		return err
	})
	return taken, err
}

// patiently waits out an outage of try, if this run follows.
func (n *run) patiently(ctx context.Context, try func() error) error {
	if !n.live {
		return try()
	}
	return n.reader.Client.Retry(ctx, try)
}
