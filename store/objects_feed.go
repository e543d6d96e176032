package store

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"strings"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/store/internal/packed"
	"github.com/tarn/tarn/store/internal/record"
)

// Feed implements [gateway.Store].
func (s *Objects) Feed(ctx context.Context, prefix string, after gateway.FeedCursor) iter.Seq2[gateway.Change, error] {
	return func(yield func(gateway.Change, error) bool) {
		var c counters
		if err := s.view(func(tx *packed.Tx) (err error) {
			c, err = readCounters(tx)
			return err
		}); err != nil {
			yield(gateway.Change{Cursor: after}, err)
			return
		}
		r := &feedReader{store: s, prefix: prefix, cursor: record.Resume(after, c.last), end: c.last.Sequence}
		for r.cursor.At.Sequence < r.end {
			start := r.cursor
			if err := errors.Join(s.view(r.readPage), ctx.Err()); err != nil {
				yield(gateway.Change{Cursor: start}, err)
				return
			}
			if len(r.page) > 0 && !record.YieldFound(r.page, nil, yield) {
				return
			}
		}
		yield(gateway.Change{Kind: gateway.CaughtUp, Cursor: r.cursor}, nil)
	}
}

// A feedReader is one call of Feed.
type feedReader struct {
	store  *Objects
	prefix string
	cursor gateway.FeedCursor
	end    uint64

	tx          *packed.Tx
	page        []record.Found[gateway.Change]
	collections map[uint64]head // those met in this page, by number
}

func (r *feedReader) readPage(tx *packed.Tx) error {
	r.tx, r.page, r.collections = tx, nil, map[uint64]head{}
	count, size := 0, 0
	for item, err := range tx.Scan(numberKey(feedTable, r.cursor.At.Sequence+1), numberKey(feedTable, r.end+1)) {
		var change gateway.Change
		if err != nil {
			r.cursor.At.Sequence = lastBelow(item.Key)
		} else {
			r.cursor.At.Sequence = numberIn(item.Key)
			change, err = r.read(item.Value)
		}
		if err != nil {
			err = record.Unavailable(fmt.Errorf("changes in the feed: %w", err))
		}
		if err != nil || change.Kind != gateway.CaughtUp {
			change.Cursor = r.cursor
			r.page = append(r.page, record.Found[gateway.Change]{Item: change, Damage: err})
		}
		if count, size = count+1, size+len(change.Entry.Data); count == pageSize || size >= pageBytes {
			return nil
		}
	}
	r.cursor.At.Sequence = r.end
	return nil
}

// lastBelow returns the highest sequence whose key is below end.
func lastBelow(end string) uint64 {
	if sequence := numberIn(end); numberKey(feedTable, sequence) < end {
		return sequence
	}
	return numberIn(end) - 1
}

// read returns the change that an item stands for, or none if the reader is not to have it.
func (r *feedReader) read(item []byte) (gateway.Change, error) {
	number, width := binary.Uvarint(item)
	if number == 0 {
		return r.readName(string(item[width:]))
	}
	h, err := r.collection(number)
	place, _ := binary.Uvarint(item[width:])
	if err != nil || h.number != number || h.base+place < h.First {
		return gateway.Change{}, err
	}
	e, err := readEntry(r.tx, h, h.base+place)
	if err != nil {
		return gateway.Change{Name: h.Name}, err
	}
	if record.Seen(r.cursor, e.origin) {
		return gateway.Change{}, nil
	}
	e.Mark = r.cursor.At
	return record.Added(h.Name, e.Entry), nil
}

func (r *feedReader) readName(name string) (gateway.Change, error) {
	if !strings.HasPrefix(name, r.prefix) {
		return gateway.Change{}, nil
	}
	switch h, err := readHead(r.tx, name); {
	case err != nil:
		return gateway.Change{Name: name}, err
	case h.number != r.cursor.At.Sequence || record.Seen(r.cursor, h.origin):
		return gateway.Change{}, nil
	case h.removed():
		return gateway.Change{Kind: gateway.NameRemoved, Name: name, Writer: h.removal.Owner, Time: h.removal.Modified}, nil
	default:
		return record.Written(r.store.describe(h)), nil
	}
}

// collection returns the zero head for one that has been removed or is outside the prefix.
func (r *feedReader) collection(number uint64) (h head, err error) {
	if h, ok := r.collections[number]; ok {
		return h, nil
	}
	name, err := r.tx.Get(numberKey(labelsTable, number))
	if name != nil && strings.HasPrefix(string(name), r.prefix) {
		h, err = readHead(r.tx, string(name))
	}
	if err == nil {
		r.collections[number] = h
	}
	return h, err
}
