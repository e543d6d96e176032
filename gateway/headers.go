package gateway

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/tarn/tarn/abe"
)

// A reading opens only with the header of its series, so a gateway stores a reading
// only if it will keep that header for as long. The header is an entry too, but it is
// older than its readings, and so expires first. For that case the gateway keeps a
// copy: a plain object of the same owner, under a name that no request can have.

// headersPrefix starts the name of every copy. ServeCoAP refuses any name with a dot segment.
const headersPrefix = "./headers/"

// errNoHeader refuses a reading. Its writer posts the header, and tries again.
var errNoHeader = errors.New("the collection lacks the header of this reading's series")

// readingID returns the ID of a reading's entry, or false if data is too short for one.
func readingID(data []byte) (id string, series abe.SeriesID, ok bool) {
	series, number, ok := abe.IdentifyReading(data)
	return fmt.Sprintf("%v.%d", series, number), series, ok
}

// series returns the series of which e is a reading, going by its ID and Data.
func (e Entry) series() (_ abe.SeriesID, isReading bool) {
	if id, series, ok := readingID(e.Data); ok && id == e.ID {
		return series, true
	}
	return abe.SeriesID{}, false
}

// parseHeaderID returns the series whose header would have that ID.
func parseHeaderID(id string) (series abe.SeriesID, ok bool) {
	b, _ := hex.DecodeString(id) // what is not hexadecimal fails the comparison
	copy(series[:], b)
	return series, series.String() == id
}

// isHeaderOf reports whether data is the series' header, undamaged.
func isHeaderOf(series abe.SeriesID, data []byte) bool {
	id, ok := abe.IdentifyHeader(data)
	return ok && id == series
}

// A headerKeeper looks after the headers of one collection.
type headerKeeper struct {
	store Store
	name  string
	owner Owner
	quota Quota
	// sweeping lets a copy take the last room, since the collection is not trimmed without it.
	sweeping bool
}

// prefix starts the name of each of the collection's copies.
func (k headerKeeper) prefix() string {
	sum := sha256.Sum256(append(k.owner[:], k.name...))
	return fmt.Sprintf("%s%x/", headersPrefix, sum[:16])
}

// addReadings appends readings of one series that expire together. It returns errNoHeader
// rather than append one without its header, which a reader would pass over for good.
func (k headerKeeper) addReadings(ctx context.Context, series abe.SeriesID, readings []Entry) (receipts []Receipt, _ error) {
	for range 2 { // a sweep may remove the collection between the two steps, and leave the copy
		rest := readings[len(receipts):]
		follows, err := k.prepare(ctx, series, rest[0])
		if err != nil {
			return receipts, err
		}
		for i := range rest {
			rest[i].Follows = follows
		}
		taken, err := k.store.Append(ctx, k.name, k.owner, rest, k.quota)
		if receipts = append(receipts, taken...); !errors.Is(err, ErrNotFound) {
			return receipts, err
		}
	}
	return receipts, errNoHeader
}

// prepare makes a series' header last as long as reading, unless the collection is
// deleted. It returns a cursor of the collection, by which Append can tell that.
func (k headerKeeper) prepare(ctx context.Context, series abe.SeriesID, reading Entry) (cursor uint64, err error) {
	if reading.Expires.IsZero() { // the usual case, in the fewest reads
		if header, err := k.readEntry(ctx, series); err == nil && header.Expires.IsZero() {
			return header.Cursor, nil
		}
	}
	o, err := describe(ctx, k.store, k.name)
	switch {
	case errors.Is(err, ErrNotFound):
		return k.startFromCopy(ctx, series, reading)
	case err != nil:
		return 0, err
	case o.Owner != k.owner:
		return 0, ErrNotOwner
	}
	if err := k.keep(ctx, series, reading); !errors.Is(err, errNoHeader) {
		return o.Last, err
	}
	return k.startFromCopy(ctx, series, reading)
}

// startFromCopy makes a header an entry again, after all the collection's entries have
// expired or when its copy is condemned. It returns the header's cursor.
func (k headerKeeper) startFromCopy(ctx context.Context, series abe.SeriesID, reading Entry) (uint64, error) {
	copied, err := k.readCopy(ctx, series)
	if errors.Is(err, ErrNotFound) {
		return 0, errNoHeader
	} else if err != nil {
		return 0, err
	}
	header := Entry{Cursor: reading.Cursor, ID: series.String(), Data: copied.Data, Added: reading.Added, Expires: reading.Expires}
	receipts, err := k.store.Append(ctx, k.name, k.owner, []Entry{header}, k.quota)
	if err != nil {
		return 0, err
	}
	return receipts[0].Cursor, k.keep(ctx, series, reading)
}

// keep writes a copy of a series' header, if the header would expire before reading.
func (k headerKeeper) keep(ctx context.Context, series abe.SeriesID, reading Entry) error {
	held, header, err := k.openCopy(ctx, series)
	if errors.Is(err, ErrNotFound) || err == nil && held.Version == condemned {
		header, err = k.readEntry(ctx, series)
		if header.Expires.IsZero() { // it goes with the first later entry that has an expiry
			header.Expires = time.Time{}.Add(time.Millisecond)
		}
	}
	switch {
	case errors.Is(err, ErrNotFound):
		return errNoHeader
	case err != nil:
		return err
	case header.Expires.IsZero(), !reading.Expires.IsZero() && !header.Expires.Before(reading.Expires):
		return nil
	}
	o := Object{Name: k.prefix() + series.String(), Owner: k.owner, Modified: reading.Added}
	rand.Read(o.Version[:])
	if !reading.Expires.IsZero() {
		// The copy lasts a tenth longer than it must, so that few readings rewrite it.
		o.Expires = reading.Expires.Add(reading.Expires.Sub(reading.Added) / 10)
	}
	_, err = k.store.Put(ctx, o, bytes.NewReader(header.Data), PutOptions{Quota: k.quota, Restored: k.sweeping})
	return err
}

// readEntry returns the entry that holds a header. Other data under its ID is an ErrNotFound.
func (k headerKeeper) readEntry(ctx context.Context, series abe.SeriesID) (Entry, error) {
	e, err := k.store.Entry(ctx, k.name, series.String())
	if err == nil && !isHeaderOf(series, e.Data) {
		return Entry{}, ErrNotFound
	}
	return e, err
}

// readCopy is readEntry for a header's copy. It sets only Data and Expires.
func (k headerKeeper) readCopy(ctx context.Context, series abe.SeriesID) (Entry, error) {
	_, header, err := k.openCopy(ctx, series)
	return header, err
}

func (k headerKeeper) openCopy(ctx context.Context, series abe.SeriesID) (Object, Entry, error) {
	o, body, err := k.store.Get(ctx, k.prefix()+series.String())
	if err != nil {
		return o, Entry{}, err
	}
	data, err := io.ReadAll(io.NewSectionReader(body, 0, o.Size))
	if err = errors.Join(err, body.Close()); err == nil && !isHeaderOf(series, data) {
		return o, Entry{}, ErrNotFound
	}
	return o, Entry{Data: data, Expires: o.Expires}, err
}

// deleteCopies follows the deletion of the collection. If it came first, a failure between
// the two would leave readings that nobody can open. The copies stay if the collection
// is begun again meanwhile, since its new readings may rely on them.
func (k headerKeeper) deleteCopies(ctx context.Context) error {
	for o, err := range k.store.List(ctx, k.prefix()) {
		if err == nil {
			err = k.deleteCopy(ctx, o)
		}
		if err != nil && !errors.Is(err, ErrNotFound) && !errors.Is(err, ErrDamaged) {
			return err
		}
	}
	return nil
}

// condemned is the Version of a copy that a DELETE may be about to remove. It still serves
// readers, but no reading is taken on its strength alone. One that is taken meanwhile has the
// header among the entries, of which [KeepHeaders] makes a new copy in time.
var condemned Version

// deleteCopy condemns a copy before it looks at the collection for the last time, so no
// reading is left without its header wherever it is interrupted.
func (k headerKeeper) deleteCopy(ctx context.Context, o Object) error {
	if gone, err := k.isGone(ctx); !gone {
		return err
	}
	series, _ := parseHeaderID(strings.TrimPrefix(o.Name, k.prefix()))
	header, err := k.readCopy(ctx, series)
	if errors.Is(err, ErrNotFound) || errors.Is(err, ErrDamaged) { // so no reading relies on it
		return k.store.Delete(ctx, o.Name, k.owner)
	} else if err != nil {
		return err
	}
	// A reading may have been taken just now. Its expiry is not known here, so the copy gets none.
	o.Version, o.Expires = condemned, time.Time{}
	if _, err := k.store.Put(ctx, o, bytes.NewReader(header.Data), PutOptions{}); err != nil {
		return err
	}
	if gone, err := k.isGone(ctx); !gone {
		return err
	}
	return k.store.Delete(ctx, o.Name, k.owner)
}

// isGone reports that the owner has no collection under the name.
func (k headerKeeper) isGone(ctx context.Context) (bool, error) {
	o, err := describe(ctx, k.store, k.name)
	if errors.Is(err, ErrNotFound) {
		return true, nil
	}
	return err == nil && (o.Owner != k.owner || !o.IsCollection()), err
}

// KeepHeaders is for a [Store] to call before it trims the collection o at now.
// [Objects] makes a series' header last as long as each reading that it takes. This
// does the same for readings that came another way, as from an earlier Tarn.
func KeepHeaders(ctx context.Context, store Store, o Object, now time.Time) error {
	if !o.IsCollection() {
		return nil
	}
	k := headerKeeper{store: store, name: o.Name, owner: o.Owner, sweeping: true}
	undated := !o.Expires.IsZero() && !o.Expires.After(now) // the entries so far have no expiry, and go too
	for e, err := range store.Entries(ctx, o.Name, 0) {
		undated = undated && e.Expires.IsZero()
		if err == nil && !undated && e.outlasts(now) {
			break
		}
		if series, ok := parseHeaderID(e.ID); ok && isHeaderOf(series, e.Data) {
			if _, err = k.readCopy(ctx, series); undated || errors.Is(err, ErrNotFound) {
				err = k.keepForNewest(ctx, series, o.Last, now)
			}
		}
		// A collection that is gone needs no headers. Damage is left for Expire to report.
		if err != nil && !errors.Is(err, ErrNotFound) && !errors.Is(err, ErrConflict) && !errors.Is(err, ErrDamaged) {
			return err
		}
	}
	return nil
}

// keepForNewest keeps a header for as long as the collection's newest entry. That may
// be longer than needed, but avoids a search for the series' last reading.
func (k headerKeeper) keepForNewest(ctx context.Context, series abe.SeriesID, last uint64, now time.Time) error {
	newest, err := firstEntry(ctx, k.store, k.name, last-1)
	if err != nil || !newest.outlasts(now) {
		return err
	}
	if err := k.keep(ctx, series, newest); !errors.Is(err, errNoHeader) {
		return err
	}
	return nil // another gateway's sweep came first
}

func (e Entry) outlasts(t time.Time) bool { return e.Expires.IsZero() || e.Expires.After(t) }

// firstEntry returns a collection's first entry above after.
func firstEntry(ctx context.Context, store Store, name string, after uint64) (Entry, error) {
	for e, err := range store.Entries(ctx, name, after) {
		return e, err
	}
	return Entry{}, ErrNotFound
}
