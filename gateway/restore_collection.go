package gateway

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/internal/cbor"
	"github.com/tarn/tarn/internal/wire/backupfile"
)

// A batch of a restore ends once it has reached restoreBatch, where each entry counts for
// entryWeight more than its data.
const restoreBatch, entryWeight = 1 << 20, 128

// A collectionRestore appends the entries of one collection, a batch at a time.
type collectionRestore struct {
	headerKeeper
	batch []Entry
	size  int

	turn    sync.Mutex // held while a batch is appended; guards the rest
	checked bool
	first   uint64 // of what the store held when the collection's turn came
}

func (s *restore) entry(ctx context.Context, fields *cbor.Reader) error {
	o := s.readCommon(fields)
	e := Entry{Cursor: fields.Uint(), ID: string(fields.Bytes()), Data: fields.Bytes(), Added: o.Modified, Expires: o.Expires, Mark: o.Mark, Restored: true}
	e.Format, e.Writer = readEnd(fields, o.Owner)
	if fields.Close() != nil {
		return backupfile.ErrDamaged
	}
	if c := s.collection; c == nil || c.name != o.Name || c.owner != o.Owner {
		s.flush(ctx)
		s.collection = &collectionRestore{headerKeeper: headerKeeper{store: s.store, name: o.Name, owner: o.Owner}}
	}
	c := s.collection
	c.batch, c.size = append(c.batch, e), c.size+len(e.Data)+entryWeight
	if c.size >= restoreBatch {
		s.flush(ctx)
	}
	return nil
}

// flush starts to append the entries that have been read.
func (s *restore) flush(ctx context.Context) {
	c := s.collection
	if c == nil || len(c.batch) == 0 {
		return
	}
	if s.copying { // these readings may rewrite that copy
		s.writes.Wait()
		s.copying = false
	}
	c.turn.Lock()
	batch, size := c.batch, c.size
	c.batch, c.size = nil, 0
	if s.failed() != nil { // a later entry must not go before one that is missing
		c.turn.Unlock()
		return
	}
	s.start(size, func() {
		defer c.turn.Unlock()
		tally, err := c.restore(ctx, batch)
		s.report(c.name, tally, err)
	})
}

func (c *collectionRestore) restore(ctx context.Context, batch []Entry) (t Tally, err error) {
	entries, err := c.withoutTrimmed(ctx, batch)
	if err != nil {
		return t, err
	}
	t.Skipped = int64(len(batch) - len(entries))
	latest := map[abe.SeriesID]Entry{} // the reading of each series that expires last
	for len(entries) > 0 {
		receipts, err := c.store.Append(ctx, c.name, c.owner, entries, Quota{})
		for i, r := range receipts {
			noteReading(latest, entries[i])
			if r.Added {
				t.Entries, t.Bytes = t.Entries+1, t.Bytes+int64(len(entries[i].Data))
			} else {
				t.Skipped++
			}
		}
		entries = entries[len(receipts):]
		switch {
		case errors.Is(err, ErrNotOwner):
			t.Skipped, entries = t.Skipped+int64(len(entries)), nil
		case errors.Is(err, ErrConflict):
			t.Skipped, entries = t.Skipped+1, entries[1:]
		case err != nil:
			return t, err
		}
	}
	// The copy of a header that the store holds, or the one in the backup, may be from
	// before these readings. A header that is missing may come later in the backup.
	for series, reading := range latest {
		if err := c.keep(ctx, series, reading); err != nil && !errors.Is(err, errNoHeader) {
			return t, err
		}
	}
	return t, nil
}

func noteReading(latest map[abe.SeriesID]Entry, e Entry) {
	if e.Expires.IsZero() {
		return
	}
	if id, series, ok := readingID(e.Data); ok && id == e.ID && e.Expires.After(latest[series].Expires) {
		latest[series] = e
	}
}

// withoutTrimmed leaves out the entries that have expired from the front of a collection
// that is still there. Their IDs are forgotten, so Append would give them to readers again.
func (c *collectionRestore) withoutTrimmed(ctx context.Context, batch []Entry) ([]Entry, error) {
	if !c.checked {
		o, err := describe(ctx, c.store, c.name)
		if err != nil && !errors.Is(err, ErrNotFound) {
			return nil, err
		}
		c.checked, c.first = true, o.First
	}
	kept, now := batch[:0], time.Now()
	for _, e := range batch {
		if e.Cursor >= c.first || e.outlasts(now) {
			kept = append(kept, e)
		}
	}
	return kept, nil
}
