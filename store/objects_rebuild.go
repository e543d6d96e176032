package store

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"math"
	"math/rand/v2"
	"os"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/file/safefile"
	"github.com/tarn/tarn/store/internal/packed"
	"github.com/tarn/tarn/store/internal/record"
)

// objects.db is made whole under another name, and the old one is not changed. Once the new
// one is synced it is renamed to say so, and then it takes the old one's place.
func (f folder) unfinished() string { return f.database() + ".new" }
func (f folder) finished() string   { return f.database() + ".ready" }

// build makes a finished database with what fill writes to it.
func (f folder) build(fill func(*Objects) error) error {
	db, err := packed.Create(f.unfinished(), f.config())
	if err == nil {
		s := f.newObjects(db)
		s.feed = 1 + rand.Uint32N(math.MaxUint32) //nolint:gosec // not a secret
		err = db.Update(func(tx *packed.Tx) error {
			counters{last: gateway.Mark{Feed: s.feed}}.write(tx)
			return nil
		})
		if err == nil {
			err = fill(s)
		}
		err = errors.Join(err, db.Close())
	}
	if err != nil {
		_ = os.Remove(f.unfinished()) // or the next start will
		return err
	}
	if err := os.Rename(f.unfinished(), f.finished()); err != nil {
		return err
	}
	return safefile.SyncDir(f.dir)
}

func (f folder) putInPlace() error {
	if err := os.Rename(f.finished(), f.database()); err != nil {
		return err
	}
	return safefile.SyncDir(f.dir)
}

// finishRebuild clears up after a crash. While the old file is there it alone counts, as
// the first release may have written to it since.
func (f folder) finishRebuild() error {
	err := os.Remove(f.unfinished())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if _, err = os.Lstat(f.database()); errors.Is(err, fs.ErrNotExist) {
		err = f.putInPlace()
	} else {
		err = os.Remove(f.finished())
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// A source is a database of either format that is to be rebuilt.
type source interface {
	// heads yields an error, with the name if it is known, for what cannot be read.
	heads() iter.Seq2[head, error]
	// content returns a small body, or the checksums of a large one if the source has them.
	content(h head) ([]byte, error)
	entry(h head, cursor uint64) (gateway.Entry, error)
}

// roomToRebuild returns at least what a copy of a source takes while it is made.
func roomToRebuild(from source) int64 {
	const reserveAndJournal = 5 << 20
	var records int64
	for h := range from.heads() {
		if h.HasBody() {
			h.Size = h.Size / chunkSize * 4 // its checksums
		}
		records += price.Of(h.Head).Cost()
	}
	return records + records/3 + reserveAndJournal
}

// A rebuild copies a source into a new store. Large bodies stay where they are.
type rebuild struct {
	from source
	to   *Objects
	// leap is set if entries may have been lost at the end of any collection, so that
	// their cursors must not be given out again.
	leap      bool
	retired   uint64
	omissions []gateway.Omission
	bodies    map[record.BodyID]bool // those that the new store refers to
}

func (r *rebuild) run(ctx context.Context) error {
	r.bodies = map[record.BodyID]bool{}
	for h, err := range r.from.heads() {
		if err == nil {
			err = r.copyName(ctx, h)
		}
		if record.IsDamage(err) {
			r.omissions, err = append(r.omissions, gateway.Omission{Name: h.Name, Cause: err.Error()}), nil
			r.retired = max(r.retired, h.Last) // all of its entries may be lost
		}
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
	}
	if len(r.omissions) > 0 {
		r.retired = record.RetiredAfterLoss(r.retired)
	}
	return r.to.db.Update(func(tx *packed.Tx) error {
		c, err := readCounters(tx)
		c.retired = r.retired
		c.write(tx)
		return err
	})
}

func (r *rebuild) copyName(ctx context.Context, h head) error {
	switch {
	case h.removed():
		return r.copyRemoval(h)
	case h.IsCollection():
		return r.copyCollection(ctx, h)
	case h.Exists():
		return r.copyObject(h)
	}
	return nil
}

// copyRemoval is for a reader of the feed that has yet to learn of it.
func (r *rebuild) copyRemoval(h head) error {
	return r.to.change(h.removal.Name, h.removal.Owner, func(c *change) error {
		c.next = head{number: c.addToFeed(nameItem(h.removal.Name)), origin: h.Mark, removal: h.removal}
		return nil
	})
}

func (r *rebuild) copyObject(h head) error {
	content, err := r.from.content(h)
	if err != nil {
		return err
	}
	if h.HasBody() {
		sums, err := r.to.bodies.sums(h.Head)
		if err != nil {
			return err
		}
		if len(content) > 0 && !bytes.Equal(sums, content) {
			return record.Damaged("its body %s fails its checksum", r.to.bodies.path(h.Body))
		}
		content, r.bodies[h.Body] = sums, true
	} else if _, err := h.InlineBody(content); err != nil {
		return err
	}
	return r.to.change(h.Name, h.Owner, func(c *change) error { return c.put(h.Head, content, gateway.PutOptions{Restored: true}) })
}

// maxLostInARow ends the search for a readable entry, since damage to a head of the first
// format can make it count 2^63 that it never had.
const maxLostInARow = 1 << 20

// copyCollection keeps every cursor as a restore does, since readers hold them.
func (r *rebuild) copyCollection(ctx context.Context, h head) error {
	const batchBytes, entryBytes = 1 << 20, 128
	var batch []gateway.Entry
	var lost int // since the last entry that could be read
	var damage error
	count, size := uint64(0), 0
	for cursor := uint64(0); cursor < h.Last && lost < maxLostInARow; {
		cursor = h.Next(cursor)
		e, err := r.from.entry(h, cursor)
		if err != nil {
			damage, lost = cmp.Or(damage, err), lost+1
			continue
		}
		e.Restored = true
		batch, size, count, lost = append(batch, e), size+entryBytes+len(e.Data), count+1, 0
		if size >= batchBytes {
			if err := cmp.Or(r.append(h, batch, true), ctx.Err()); err != nil {
				return err
			}
			batch, size = nil, 0
		}
	}
	if err := r.append(h, batch, r.leap || h.Restored || lost > 0); err != nil {
		return err
	}
	if damage != nil {
		return fmt.Errorf("%d of its %d entries: %w", h.Count()-count, h.Count(), damage)
	}
	return nil
}

// append copies entries as they are. The State gets one at a time, since it would take the
// second of two with the same ID for a repetition, and damage can have let both in.
func (r *rebuild) append(h head, batch []gateway.Entry, leap bool) error {
	return r.to.change(h.Name, h.Owner, func(c *change) error {
		for _, e := range batch {
			appended, _ := c.Append(h.Name, h.Owner, []gateway.Entry{e}, gateway.Quota{}, func(int) (*gateway.Entry, error) { return nil, nil })
			if appended.Refusal != nil {
				return record.Damaged("an entry is not valid: %w", appended.Refusal)
			}
			c.add(appended.Added[0])
		}
		if c.Head.Exists() {
			c.Head.Restored, c.Head.Version = leap, h.Version
		}
		return nil
	})
}
