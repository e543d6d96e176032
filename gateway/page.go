package gateway

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/tarn/tarn/internal/cbor"
)

// An Item is an entry of a collection or a version of an object, as a reader gets it.
// A gateway of the first release tells no Time, Writer or Format.
type Item struct {
	Name string
	// Place is that of a reader that has dealt with this item.
	Place   Place
	ID      string  // of an entry, and empty for an object
	Version Version // of an object
	Time    time.Time
	Writer  Owner
	Format  Format
	Data    []byte
	// Err is why there is no Data: [ErrDamaged], for which even the Name may be
	// unknown, or [ErrTooLarge].
	Err error

	apart int64 // the size of an object that is too large for a page, and is fetched apart
}

// IsReading reports whether the item is an entry that was posted as a reading of a series.
func (i Item) IsReading() bool {
	_, ok := Entry{ID: i.ID, Data: i.Data}.series()
	return ok
}

// A Page is the items that arrive together, which may be none.
type Page struct {
	Items []Item
	// Place is that of a reader that has dealt with them all. Under a prefix it may
	// lie beyond the last, past the changes to other names.
	Place Place
	// Moved reports that the reader's place was not from the store as it is now, as after a
	// restore. Earlier cursors then mean nothing, and items may come a second time.
	Moved bool

	more bool
}

const pageVersion = 1

// What an item of a page holds. docs/formats.md has the format.
const (
	holdsEntry = iota
	holdsObject
	holdsSize
	holdsNothing
)

// A pageWriter builds a page.
type pageWriter struct {
	items []byte
	count int
	last  Item
}

// isFull is also true after an object that is fetched apart, so that a reader holds only one.
func (w *pageWriter) isFull() bool { return pageIsFull(w.count, len(w.items)) || w.last.apart > 0 }

func (w *pageWriter) add(i Item) {
	b := appendPlace(cbor.AppendArray(w.items, 9), i.Place)
	if w.count > 0 && i.Name == w.last.Name && i.Writer == w.last.Writer {
		b = cbor.AppendNull(cbor.AppendNull(b))
	} else {
		b = cbor.AppendBytes(cbor.AppendBytes(b, []byte(i.Name)), i.Writer[:])
	}
	b = cbor.AppendTime(b, i.Time)
	if i.Format.Stated {
		b = cbor.AppendUint(b, uint64(i.Format.Number))
	} else {
		b = cbor.AppendNull(b)
	}
	switch {
	case i.Err != nil:
		b = cbor.AppendNull(cbor.AppendNull(cbor.AppendUint(b, holdsNothing)))
	case i.ID != "":
		b = cbor.AppendBytes(cbor.AppendBytes(cbor.AppendUint(b, holdsEntry), []byte(i.ID)), i.Data)
	case i.apart > 0:
		b = cbor.AppendInt(cbor.AppendBytes(cbor.AppendUint(b, holdsSize), i.Version[:]), i.apart)
	default:
		b = cbor.AppendBytes(cbor.AppendBytes(cbor.AppendUint(b, holdsObject), i.Version[:]), i.Data)
	}
	w.items, w.count, w.last = b, w.count+1, i
}

// finish returns the encoding of p, with the items that were added in place of its own.
func (w *pageWriter) finish(p Page) []byte {
	b := appendPlace(cbor.AppendUint(nil, pageVersion), p.Place)
	return append(cbor.AppendBool(cbor.AppendBool(b, p.Moved), p.more), w.items...)
}

func appendPlace(b []byte, p Place) []byte {
	return cbor.AppendText(cbor.AppendUint(b, p.Cursor), p.Check)
}

func readPlace(r *cbor.Reader) Place {
	p := Place{Cursor: r.Uint(), Check: r.Text()}
	if !validCheck(p.Check) {
		r.Fail(errors.New("a check is too long, or not plain text"))
	}
	return p
}

// decodeFeedPage returns a page whose cursors rise, from above after unless it has Moved.
func decodeFeedPage(data []byte, after uint64) (Page, error) {
	r := cbor.NewReader(data)
	if version := r.Uint(); version != pageVersion {
		r.Fail(fmt.Errorf("it has version %d, and this Tarn reads version %d", version, pageVersion))
	}
	p := Page{Place: readPlace(r), Moved: r.Bool(), more: r.Bool()}
	if p.Moved {
		after = 0
	}
	if p.more && p.Place.Cursor <= after {
		r.Fail(errors.New("it promises more, and does not move on"))
	}
	var last Item
	for r.Err() == nil && len(r.Rest()) > 0 {
		if len(p.Items) == pageEntries || last.apart > 0 {
			r.Fail(errors.New("it goes on after it is full"))
		}
		last = readItem(r, last)
		if last.Place.Cursor <= after || last.Place.Cursor > p.Place.Cursor {
			r.Fail(errors.New("its cursors are out of order"))
		}
		p.Items, after = append(p.Items, last), last.Place.Cursor
	}
	if err := r.Close(); err != nil {
		return Page{}, fmt.Errorf("malformed page: %w", err)
	}
	return p, nil
}

func readItem(r *cbor.Reader, previous Item) Item {
	r.FixedArray(9)
	i := Item{Place: readPlace(r), Name: previous.Name, Writer: previous.Writer}
	if r.Null() {
		readNull(r)
	} else {
		i.Name, i.Writer = string(r.Bytes()), Owner(r.FixedBytes(len(i.Writer)))
	}
	i.Time = r.Time()
	if !r.Null() {
		number := r.Uint()
		if number > math.MaxUint16 {
			r.Fail(fmt.Errorf("%d is no Content-Format", number))
		}
		i.Format = Format{Number: uint16(number), Stated: true}
	}
	valid := len(i.Name) <= MaxNameSize
	switch r.Uint() {
	case holdsEntry:
		i.ID, i.Data = string(r.Bytes()), r.Bytes()
		valid = valid && validID(i.ID)
	case holdsObject:
		i.Version, i.Data = Version(r.FixedBytes(len(i.Version))), r.Bytes()
	case holdsSize:
		i.Version, i.apart = Version(r.FixedBytes(len(i.Version))), r.Int()
		valid = valid && i.apart > 0
	case holdsNothing:
		readNull(r)
		readNull(r)
		i.Err = ErrDamaged
	default:
		valid = false
	}
	if !valid {
		r.Fail(errors.New("an item's name, id, size or kind is not valid"))
	}
	return i
}

func readNull(r *cbor.Reader) {
	if !r.Null() {
		r.Fail(errors.New("a null is missing"))
	}
}
