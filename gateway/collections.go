package gateway

import (
	"context"
	"errors"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/internal/cbor"
)

// errLostPlace refuses a cursor that could hide entries from its reader.
var errLostPlace = errors.New("the cursor is not from the collection as it is now; read it again from its oldest entry")

func (h *Objects) readEntry(c *call, id string) (*coap.Response, error) {
	e, err := h.Store.Entry(c.Context(), c.name, id)
	if series, ok := parseHeaderID(id); ok && errors.Is(err, ErrNotFound) {
		var o Object
		if o, err = describe(c.Context(), h.Store, c.name); err == nil {
			e, err = headerKeeper{store: h.Store, name: c.name, owner: o.Owner}.readCopy(c.Context(), series)
		}
	}
	if err != nil {
		return nil, err
	}
	return tagged(e.Format.served(c.Request), e.Data), nil
}

// describe returns what is under a name, without its body.
func describe(ctx context.Context, store Store, name string) (Object, error) {
	o, body, err := store.Get(ctx, name)
	if err != nil {
		return o, err
	}
	return o, body.Close()
}

// readPage serves the bare page that a reader of the first release asks for.
func (h *Objects) readPage(c *call) (*coap.Response, error) {
	from, err := placeOf(c)
	if err != nil {
		return nil, err
	}
	var page []byte
	count := 0
	more, err := h.eachEntry(c, from.Cursor, func(e Entry) bool {
		page, count = appendEntry(page, e), count+1
		return !pageIsFull(count, len(page))
	})
	if err != nil {
		return nil, err
	}
	if more && !pageIsFull(count, len(page)) {
		page = cbor.AppendNull(page)
	}
	return tagged(formatEntries, page), nil
}

// eachEntry passes the entries after a cursor to add, until that returns false. It
// reports whether there may be more.
func (h *Objects) eachEntry(c *call, after uint64, add func(Entry) bool) (more bool, _ error) {
	if err := h.checkPlace(c, after); err != nil {
		return false, err
	}
	added := false
	for e, err := range h.Store.Entries(c.Context(), c.name, after) {
		switch damaged := errors.Is(err, ErrDamaged); {
		case damaged && added: // the reader gets these, and then asks for the next
			return true, nil
		case damaged && e.Cursor != 0:
			return false, lostEntry{err, e.Cursor}
		case err != nil:
			return false, err
		case !add(e):
			return true, nil
		}
		added = true
	}
	return false, nil
}

// checkPlace refuses a cursor that could hide entries from its reader. Unless the
// collection holds the entry that was read last, nothing shows that the reader has
// seen those before it: it may have read another store, or another collection of the
// same name.
func (h *Objects) checkPlace(c *call, cursor uint64) error {
	if cursor == 0 {
		return nil
	}
	o, err := describe(c.Context(), h.Store, c.name)
	if err != nil || !o.IsCollection() || cursor < o.First {
		return err
	}
	check, checks := c.QueryValue(queryCheck)
	switch {
	case !checks && (cursor <= o.Last || o.Restored):
		// A reader of the first release stops at a refusal, so it gets one only if
		// it would miss the next entry. After a restore, that entry leaps ahead.
		return nil
	case cursor > o.Last || o.Next(cursor-1) != cursor:
		return errLostPlace
	case check == "":
		return nil
	}
	e, err := firstEntry(c.Context(), h.Store, c.name, cursor-1)
	switch {
	case errors.Is(err, ErrDamaged), errors.Is(err, ErrNotFound):
		return nil // an entry that has been read must not block those after it
	case err == nil && (Place{cursor, check}).contradicts(e.Place()):
		return errLostPlace
	}
	return err
}
