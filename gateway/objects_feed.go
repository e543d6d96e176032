package gateway

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/tarn/tarn/coap"
)

// A peer that may read little must not make one request search the whole store. A page
// ends at either bound, even if it is empty, and its place lies past what was searched.
const (
	pageChanges = 4096            // that the store yields
	pageTime    = 2 * time.Second // for those that the store itself passes over
)

var errBadPlace = errors.New("a cursor is a whole number, and its check is the text that came with it")

// placeOf returns the place that a request asks to go on from.
func placeOf(c *call) (Place, error) {
	after, _ := c.QueryValue(queryAfter)
	check, _ := c.QueryValue(queryCheck)
	cursor, err := strconv.ParseUint(after, 10, 64)
	if err != nil || !validCheck(check) {
		return Place{}, errBadPlace
	}
	return Place{Cursor: cursor, Check: check}, nil
}

// feed serves the changes under a prefix. Without a cursor it serves nothing, and is
// there to be observed: a notification tells the reader to ask from its own place.
func (h *Objects) feed(c *call) (*coap.Response, error) {
	readable := c.rules.readable(c.Peer, c.name)
	if len(readable) == 0 {
		return coap.Errorf(coap.Forbidden, "no rule lets this peer read a name under that prefix"), nil
	}
	scope := commonPrefix(readable[0], readable[len(readable)-1]) // they are in order
	if _, paged := c.QueryValue(queryAfter); !paged {
		resp := content(formatEntries, nil)
		if c.Observe {
			resp.Changed = h.watch(c.Context(), scope[:strings.LastIndexByte(scope, '/')+1])
		}
		return resp, nil
	}
	from, err := placeOf(c)
	if err != nil {
		return nil, err
	}
	return h.feedPage(c, scope, from)
}

func commonPrefix(a, b string) string {
	n := 0
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return a[:n]
}

// feedPage answers with the items after a place. All that the peer may read start with scope.
func (h *Objects) feedPage(c *call, scope string, from Place) (*coap.Response, error) {
	start, stamp, err := parseFeedPlace(from)
	if err == nil && from.Cursor != 0 && from.Check == "" { // a bare cursor is taken to be from this store
		_, start.At.Feed, err = h.changeAt(c.Context(), Mark{})
	}
	if err != nil {
		return nil, err
	}
	s := &search{start: start}
	if err := h.search(c, scope, s); err != nil {
		return nil, err
	}

	// A store whose files were put back may use its marks again, as when its clock is wrong too.
	if !s.moved && stamp != "" {
		current, _, err := h.changeAt(c.Context(), start.At)
		if err == nil && !current.IsZero() && stampOf(current) != stamp {
			s = &search{moved: true}
			err = h.search(c, scope, s)
		}
		if err != nil {
			return nil, err
		}
	}

	page := Page{Place: from, Moved: s.moved, more: !s.caughtUp}
	if s.reached != start || s.moved {
		if s.changed.IsZero() {
			s.changed, _, err = h.changeAt(c.Context(), s.reached.At)
			if err != nil {
				return nil, err
			}
		}
		page.Place = s.reached.place(s.changed)
	}
	return tagged(formatEntries, s.page.finish(page)), nil
}

// A search is the part of a store's feed that one request covers.
type search struct {
	start, reached FeedCursor
	changed        time.Time // of the change at reached, if the search met it
	moved          bool      // the store did not go on from start
	caughtUp       bool
	page           pageWriter
}

func (h *Objects) search(c *call, scope string, s *search) error {
	ctx, cancel := context.WithTimeout(c.Context(), pageTime)
	defer cancel()
	met := 0
	for change, err := range h.Store.Feed(ctx, scope, s.start) {
		failed := err != nil && !errors.Is(err, ErrDamaged)
		advanced := change.Cursor != s.start && change.Cursor.At.Sequence != 0
		if failed && (ctx.Err() == nil || !advanced) {
			return err
		}
		if s.start.At.Sequence != 0 && !change.Cursor.continues(s.start) {
			s.moved = true
		}
		if change.Cursor != s.reached {
			s.reached, s.changed = change.Cursor, change.Time
		}
		s.caughtUp = err == nil && change.Kind == CaughtUp
		if failed || s.caughtUp {
			break
		}
		if err := h.addChange(c, &s.page, change, err); err != nil {
			return err
		}
		if met++; s.page.isFull() || met == pageChanges {
			break
		}
	}
	return nil
}

// addChange adds a change to a page if it holds something that the peer may read. Damage
// that has hidden its name is shown to every reader, since it may have been for any.
func (h *Objects) addChange(c *call, w *pageWriter, change Change, damage error) error {
	unnamed := damage != nil && change.Name == ""
	if !unnamed && (hasDotSegment(change.Name) || !c.rules.allows(c.Peer, Read, change.Name)) {
		return nil
	}
	item := Item{Name: change.Name, Place: change.Cursor.place(change.Time), Time: change.Time, Writer: change.Writer}
	switch {
	case damage != nil:
	case change.Kind == EntryAdded:
		item.ID, item.Format, item.Data = change.Entry.ID, change.Entry.Format, change.Entry.Data
	case change.Kind == ObjectWritten:
		err := h.fill(c.Context(), &item, change.Object)
		if errors.Is(err, ErrNotFound) { // what replaced it comes later in the feed
			return nil
		} else if err != nil && !errors.Is(err, ErrDamaged) {
			return err
		}
		damage = err
	default:
		return nil
	}
	if damage != nil {
		h.logFailure(c, fmt.Errorf("%q in the feed: %w", change.Name, damage))
		item.Err = ErrDamaged
	}
	w.add(item)
	return nil
}

// fill gives item the content of o, or its size if that is too large for a page. It is
// an ErrNotFound if o has been replaced.
func (h *Objects) fill(ctx context.Context, item *Item, o Object) error {
	item.Version, item.Format = o.Version, o.Format
	if o.Size > pageBytes {
		item.apart = o.Size
		return nil
	}
	current, body, err := h.Store.Get(ctx, o.Name)
	if err != nil {
		return err
	}
	if current.IsCollection() || current.Version != o.Version {
		return errors.Join(ErrNotFound, body.Close())
	}
	item.Data, err = io.ReadAll(io.NewSectionReader(body, 0, o.Size))
	return errors.Join(err, body.Close())
}

// changeAt returns the time of the change that has a mark, or zero if the store has none
// there now. It also returns the store's own feed.
func (h *Objects) changeAt(ctx context.Context, at Mark) (_ time.Time, feed uint32, _ error) {
	before := FeedCursor{At: Mark{Feed: at.Feed, Sequence: max(at.Sequence, 1) - 1}}
	for change, err := range h.Store.Feed(ctx, "", before) {
		if err != nil && !errors.Is(err, ErrDamaged) {
			return time.Time{}, 0, err
		}
		if change.Cursor.At != at {
			change.Time = time.Time{}
		}
		return change.Time, change.Cursor.At.Feed, nil
	}
	return time.Time{}, 0, ErrUnavailable // a feed ends with CaughtUp
}

// namePage is feedPage for one name: the entries of a collection, or an object's version.
func (h *Objects) namePage(c *call) (*coap.Response, error) {
	from, err := placeOf(c)
	if err != nil {
		return nil, err
	}
	var w pageWriter
	page := Page{Place: from}
	page.more, err = h.eachEntry(c, from.Cursor, func(e Entry) bool {
		w.add(Item{Name: c.name, Place: e.Place(), ID: e.ID, Time: e.Added, Writer: e.Writer, Format: e.Format, Data: e.Data})
		return !w.isFull()
	})
	if errors.Is(err, ErrConflict) {
		page.Moved, err = h.addVersion(c, &w, from)
	}
	if err != nil {
		return nil, err
	}
	if w.count > 0 {
		page.Place = w.last.Place
	}
	return tagged(formatEntries, w.finish(page)), nil
}

// addVersion adds the object under a name to a page, unless the reader has had that version.
func (h *Objects) addVersion(c *call, w *pageWriter, from Place) (moved bool, _ error) {
	o, err := describe(c.Context(), h.Store, c.name)
	if err != nil {
		return false, err
	}
	place := Place{Cursor: max(o.Mark.Sequence, 1), Check: hex.EncodeToString(o.Version[:])}
	if from.Check == place.Check || from.Check == "" && from.Cursor >= place.Cursor {
		return false, nil
	}
	item := Item{Name: o.Name, Place: place, Time: o.Modified, Writer: o.WriterOf(0)}
	if err := h.fill(c.Context(), &item, o); errors.Is(err, ErrNotFound) {
		return false, errBusy // it has just been replaced, and the reader asks again
	} else if err != nil {
		return false, err
	}
	w.add(item)
	return place.Cursor <= from.Cursor, nil
}
