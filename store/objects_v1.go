package store

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"iter"
	"os"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/store/internal/packed"
	"github.com/tarn/tarn/store/internal/record"
)

const firstFormat = "tarn objects 1"

// migrate replaces a database of the first format, unless any of it would be left out.
func (f folder) migrate() error {
	var needed int64
	err := f.readFirstFormat(func(from source, faults []error) error {
		if len(faults) > 0 {
			return faults[0]
		}
		needed = roomToRebuild(from)
		return f.build(func(to *Objects) error {
			r := &rebuild{from: from, to: to}
			if err := r.run(context.Background()); err != nil || len(r.omissions) == 0 {
				return err
			}
			return record.Damaged("%q: %s", r.omissions[0].Name, r.omissions[0].Cause)
		})
	})
	if errors.Is(err, ErrLocked) {
		return err
	}
	if errors.Is(diskError(err), gateway.ErrFull) {
		err = fmt.Errorf("%w: to convert it, free up to %d MiB more of its disk, or move the folder", gateway.ErrFull, 1+max(0, needed-f.room())>>20)
	}
	if err != nil {
		return fmt.Errorf("it is of the first release, and is left as it was: %w", err)
	}
	return f.putInPlace()
}

// readFirstFormat holds bbolt's lock meanwhile, which is the one that the first release takes.
func (f folder) readFirstFormat(read func(source, []error) error) error {
	db, err := bbolt.Open(f.database(), 0, &bbolt.Options{ReadOnly: true, Timeout: lockPatience})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return fmt.Errorf("state folder %s is %w", f.dir, ErrLocked)
	} else if err != nil {
		return err
	}
	defer db.Close() //nolint:errcheck // it is only read
	file, err := os.Open(f.database())
	if err != nil {
		return err
	}
	defer file.Close() //nolint:errcheck // likewise
	w, err := packed.NewWalker(file)
	if err != nil {
		return err
	}
	if w.MetaLost {
		w.Faults = append(w.Faults, record.Damaged("a meta page is damaged, so the last write may be lost"))
	}
	from := &firstSource{db: db}
	var unaccounted int64 // items that the owners have stored, and that no head counts
	w.Walk(func(bucket string, e packed.Element) {
		switch {
		case e.Value == nil:
		case bucket == "heads":
			found := decodeFirstHead(string(e.Key), e.Value)
			from.found, unaccounted = append(from.found, found), unaccounted-price.Of(found.Item).Items
		case bucket == "usage":
			usage, _ := record.DecodeUsage(e.Value) // the new format has no need of it
			unaccounted += usage.Items
		}
	})
	// Without checksums, only this shows a head that has gone or that counts too few entries.
	if unaccounted > 0 {
		w.Faults = append(w.Faults, record.Damaged("no name accounts for %d of the items that were stored", unaccounted))
	}
	return read(from, w.Faults)
}

func decodeFirstHead(name string, data []byte) record.Found[record.Head] {
	h, err := record.DecodeHead(data)
	if err == nil && (h.Name != name || h.First > h.Last) {
		err = record.Damaged("its record is not valid, and has the name %q", h.Name)
	}
	if err != nil {
		h = record.Named(name)
	}
	return record.Found[record.Head]{Item: h, Damage: err}
}

// A firstSource reads the buckets of the first format, which has no checksums.
type firstSource struct {
	db    *bbolt.DB
	found []record.Found[record.Head]
}

func (s *firstSource) heads() iter.Seq2[head, error] {
	return func(yield func(head, error) bool) {
		record.YieldFound(s.found, nil, func(h record.Head, err error) bool { return yield(head{Head: h}, err) })
	}
}

func (s *firstSource) content(h head) (content []byte, err error) {
	if h.HasBody() {
		return nil, nil
	}
	err = guarded(s.db.View, func(tx *bbolt.Tx) error {
		data := tx.Bucket([]byte("inline")).Get([]byte(h.Name))
		content = bytes.Clone(data[:min(len(data), maxInline+1)])
		return nil
	})
	return content, err
}

func firstEntryKey(name string, cursor uint64) []byte {
	sum := sha256.Sum256([]byte(name))
	return []byte(numberKey(string(sum[:]), cursor))
}

func (s *firstSource) entry(h head, cursor uint64) (e gateway.Entry, err error) {
	err = guarded(s.db.View, func(tx *bbolt.Tx) (err error) {
		e, err = record.DecodeEntry(tx.Bucket([]byte("entries")).Get(firstEntryKey(h.Name, cursor)))
		return err
	})
	if err == nil && e.Cursor != cursor {
		err = record.Damaged("the entry with the cursor %d is stored under another", e.Cursor)
	}
	return e, err
}
