package gateway

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"strings"

	"github.com/tarn/tarn/coap"
)

// DefaultMaxObject is the default of [Feed.MaxObject], and a gateway's own default limit.
const DefaultMaxObject = 64 << 20

// ErrTooLarge is the [Item.Err] of an object that is over [Feed.MaxObject].
var ErrTooLarge = errors.New("the object is over the reader's limit")

// A Feed is a reader's end of a collection, of an object, or of all names under a prefix. It
// yields what is stored as it is. Most programs want package feed, which opens it and
// keeps the place.
type Feed struct {
	Client *coap.Client
	// Name is the path after /objects/, not percent-encoded. One that is empty or ends in
	// a slash stands for all names that start with it and that the peer may read.
	Name string
	// MaxObject is the size of the largest object to fetch, since an item is held in memory.
	MaxObject int64
}

// IsPrefix reports whether f is of many names.
func (f Feed) IsPrefix() bool { return isListing(f.Name) }

// Pages yields in order what was written after a place, and ends at the newest or with an
// error. Of an object it yields only the current version.
//
// If the store is not the one that the place is from, as after a restore or a rollback,
// the sequence starts again rather than hide anything, and says so in [Page.Moved].
func (f Feed) Pages(ctx context.Context, from Place) iter.Seq2[Page, error] {
	return func(yield func(Page, error) bool) {
		r := &feedReader{Feed: f, place: from, yield: yield}
		err := r.catchUp(ctx)
		if errors.Is(err, errLostPlace) {
			r.startAgain()
			err = r.catchUp(ctx)
		}
		r.finish(err)
	}
}

// Follow is like Pages, but goes on to yield what is written later. It waits for a name that
// is still free, and waits out any outage as the client's [coap.Patience] says. It never
// waits for a page to fill. It ends only with an error, which may be that of ctx.
func (f Feed) Follow(ctx context.Context, from Place) iter.Seq2[Page, error] {
	return func(yield func(Page, error) bool) {
		r := &feedReader{Feed: f, place: from, yield: yield, patient: true}
		r.finish(r.follow(ctx))
	}
}

var errStopped = errors.New("the caller has stopped")

// A feedReader is one loop over a feed.
type feedReader struct {
	Feed
	place   Place
	yield   func(Page, error) bool
	patient bool
	moved   bool // the reader has started again, and the caller is yet to be told
	// firstRelease is set while the gateway shows that it has only the bare pages of a collection.
	firstRelease bool
}

func (r *feedReader) startAgain() { r.place, r.moved = Place{}, true }

func (r *feedReader) finish(err error) {
	if hasCode(err, coap.BadRequest) && r.IsPrefix() {
		err = fmt.Errorf("%w; a gateway of the first release has no feed of a prefix", err)
	}
	if err != nil && !errors.Is(err, errStopped) {
		r.yield(Page{}, err)
	}
}

// follow fetches from its place whenever it hears of a change. It relies on no
// notification but the latest, so those that are lost or merged cost nothing.
func (r *feedReader) follow(ctx context.Context) error {
	query := QueryWait
	if r.IsPrefix() {
		query = queryFeed
	}
	req, err := coap.NewRequest(ctx, coap.GET, TargetOf(r.Name)+"?"+query, nil)
	if err != nil {
		return err
	}
	for resp, err := range r.Client.Observe(req) {
		if err == nil {
			err = r.notified(ctx, resp)
		}
		if err != nil {
			return err
		}
	}
	return errors.New("the gateway ended the observation")
}

func (r *feedReader) notified(ctx context.Context, resp *coap.Response) error {
	if err := resp.Err(); err != nil || KindOf(resp) == KindAbsent {
		return err
	}
	var last uint64
	if KindOf(resp) == KindCollection && !r.IsPrefix() {
		last = decodeLast(resp.Body)
	}
	// Just after a failover a store may give stale answers. A page that ends before
	// last, or a refusal of the place, therefore counts only after several tries.
	for behind, lost := 0, 0; ; {
		switch err := r.catchUp(ctx); {
		case errors.Is(err, errLostPlace):
			if lost++; lost == unavailableTries {
				r.startAgain()
				lost = 0
				continue
			}
		case err == nil || hasCode(err, coap.NotFound): // the name may be gone for good
			if behind++; r.place.Cursor >= last || behind == unavailableTries {
				return nil
			}
		default:
			return err
		}
		if err := pause(ctx, staleFor); err != nil {
			return err
		}
	}
}

// catchUp yields the pages from the reader's place to the newest.
func (r *feedReader) catchUp(ctx context.Context) error {
	for more := true; more; {
		var page Page
		fetch := func() (err error) {
			page, err = r.fetch(ctx)
			return err
		}
		var err error
		if r.patient {
			err = r.Client.Retry(ctx, fetch)
		} else {
			err = fetch()
		}
		if err != nil {
			return err
		}
		page.Moved = page.Moved || r.moved
		r.place, r.moved, more = page.Place, false, page.more
		if !r.yield(page, nil) {
			return errStopped
		}
	}
	r.firstRelease = false // it may be upgraded before the next notification
	return nil
}

// fetch returns the next page. If its large object has been replaced, the store has that name
// at a later place. A writer that replaces it without pause must not hold up other names.
func (r *feedReader) fetch(ctx context.Context) (Page, error) {
	var missed Version
	for try := 1; ; try++ {
		page, err := r.request(ctx)
		if err != nil {
			return Page{}, err
		}
		err = r.download(ctx, page)
		if !errors.Is(err, coap.ErrChanged) {
			return page, err
		}
		last := len(page.Items) - 1
		switch {
		case last > 0:
			return Page{Items: page.Items[:last], Place: page.Items[last-1].Place, Moved: page.Moved, more: true}, nil
		case try < unavailableTries:
			missed = page.Items[last].Version
		case r.IsPrefix() && page.Items[last].Version != missed: // nothing else is new, and its next version will be
			return Page{Place: r.place}, nil
		default:
			return Page{}, err
		}
	}
}

func (r *feedReader) request(ctx context.Context) (Page, error) {
	collection := &Collection{Client: r.Client, Name: r.Name}
	if r.firstRelease {
		return collection.barePage(ctx, r.place)
	}
	if !validCheck(r.place.Check) {
		return Page{}, errBadPlace
	}
	query := fmt.Sprintf("%s&%s=%d&%s=%s", queryFeed, queryAfter, r.place.Cursor, queryCheck, r.place.Check)
	data, err := collection.do(ctx, coap.GET, query, nil)
	switch {
	case hasCode(err, coap.BadRequest) && !r.IsPrefix():
		if err := collection.checkPlace(ctx, r.place); err != nil {
			return Page{}, err
		}
		r.firstRelease = true
		return r.request(ctx)
	case hasCode(err, coap.PreconditionFailed):
		return Page{}, errLostPlace
	case err != nil:
		return Page{}, err
	}
	page, err := decodeFeedPage(data, r.place.Cursor)
	if err != nil {
		return Page{}, err
	}
	// A signature binds a name, so a gateway must not answer with another than was asked for.
	for _, item := range page.Items {
		if !r.covers(item.Name) && (item.Err == nil || item.Name != "") {
			return Page{}, fmt.Errorf("malformed page: %q was not asked for", item.Name)
		}
	}
	return page, nil
}

func (f Feed) covers(name string) bool {
	return !isListing(name) && !hasDotSegment(name) && (name == f.Name || f.IsPrefix() && strings.HasPrefix(name, f.Name))
}

// download fetches the object that ends a page, if it was too large to be in it. If that
// has been replaced meanwhile, the error is a [coap.ErrChanged].
func (f Feed) download(ctx context.Context, page Page) error {
	if len(page.Items) == 0 || page.Items[len(page.Items)-1].apart == 0 {
		return nil
	}
	item := &page.Items[len(page.Items)-1]
	if limit := cmp.Or(f.MaxObject, DefaultMaxObject); item.apart > limit {
		item.Err = fmt.Errorf("%w: it has %d bytes, and the limit is %d", ErrTooLarge, item.apart, limit)
		return nil
	}
	switch data, err := f.readVersion(ctx, item); {
	case hasCode(err, coap.NotFound), hasCode(err, coap.Forbidden):
		return fmt.Errorf("%q: %w", item.Name, coap.ErrChanged)
	case hasCode(err, coap.InternalServerError):
		item.Err = ErrDamaged
	case err != nil:
		return fmt.Errorf("%q: %w", item.Name, err)
	default:
		item.Data = data
	}
	return nil
}

func (f Feed) readVersion(ctx context.Context, item *Item) ([]byte, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	resp, err := f.Client.Get(ctx, TargetOf(item.Name))
	if err != nil {
		return nil, err
	}
	if err := resp.Err(); err != nil {
		return nil, err
	}
	if etag, _ := resp.Options.Get(coap.ETag); !bytes.Equal(etag, item.Version[:]) {
		return nil, coap.ErrChanged
	}
	data, err := io.ReadAll(io.LimitReader(resp.Body, item.apart+1))
	if err == nil && int64(len(data)) != item.apart {
		err = errors.New("it does not have the size that the gateway announced")
	}
	return data, err
}
