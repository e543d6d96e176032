package jetstream

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"iter"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/store/internal/record"
)

// The feed is the stream itself, and a change's Sequence is that of its message.

// originHeader has the Mark that a restored object or entry had before.
const originHeader, originLayout = "Tarn-Origin", "%x.%x"

// feedOf tells a stream from any other of its name.
func feedOf(created time.Time) uint32 {
	return max(1, crc32.ChecksumIEEE(created.UTC().AppendFormat(nil, time.RFC3339Nano)))
}

func (s *Objects) markOf(m *message) gateway.Mark {
	return gateway.Mark{Feed: s.feed, Sequence: m.Sequence}
}

func setOrigin(m *nats.Msg, origin gateway.Mark) {
	if origin.Feed != 0 {
		m.Header.Set(originHeader, fmt.Sprintf(originLayout, origin.Feed, origin.Sequence))
	}
}

func originOf(m *message) (origin gateway.Mark) {
	if _, err := fmt.Sscanf(m.Header.Get(originHeader), originLayout, &origin.Feed, &origin.Sequence); err != nil {
		return gateway.Mark{}
	}
	return origin
}

// Feed implements [gateway.Store]. It asks the leader for one message at a time.
func (s *Objects) Feed(ctx context.Context, prefix string, after gateway.FeedCursor) iter.Seq2[gateway.Change, error] {
	return func(yield func(gateway.Change, error) bool) {
		end, err := s.lastMark(ctx)
		if err != nil {
			yield(gateway.Change{Cursor: after}, err)
			return
		}
		r := &feedReader{store: s, prefix: prefix, cursor: record.Resume(after, end), heads: map[string]head{}, reached: map[string]uint64{}}
		filters := []string{s.subjects.headsUnder(prefix), s.subjects.entriesUnder(prefix), s.subjects.damages()}
		for m, err := range s.between(ctx, r.cursor.At.Sequence, end.Sequence, filters...) {
			var found []record.Found[gateway.Change]
			if err == nil {
				found, err = r.read(ctx, m)
			}
			if err != nil {
				yield(gateway.Change{Cursor: r.cursor}, err)
				return
			}
			if len(found) > 0 && !record.YieldFound(found, nil, yield) {
				return
			}
			r.cursor.At.Sequence = m.Sequence
		}
		// What follows the newest change, such as a health check, could be lost with no witness to
		// it. A reader that had gone past it would miss the changes that then took its sequences.
		r.cursor.At.Sequence = max(r.cursor.At.Sequence, min(end.Sequence, s.witness.seen().sequence))
		yield(gateway.Change{Kind: gateway.CaughtUp, Cursor: r.cursor}, nil)
	}
}

// A feedReader is one call of Feed.
type feedReader struct {
	store   *Objects
	prefix  string
	cursor  gateway.FeedCursor
	heads   map[string]head   // of the collections that it has met, by name
	reached map[string]uint64 // the cursor of the latest entry that it has met in each
}

// read returns what the reader is to have of a message, after any entries that are lost before it.
func (r *feedReader) read(ctx context.Context, m *message) (found []record.Found[gateway.Change], _ error) {
	change, follows, err := r.changeOf(ctx, m)
	if err != nil && !record.IsDamage(err) {
		return nil, err
	}
	if !strings.HasPrefix(change.Name, r.prefix) || record.Seen(r.cursor, originOf(m)) {
		return nil, nil
	}
	// A loss gets the sequence just before m, which is that of an ID or a usage. A reader
	// that starts from there has been told.
	loss := gateway.Change{Name: change.Name, Cursor: r.cursor}
	loss.Cursor.At.Sequence = m.Sequence - 1
	if follows != 0 && follows != r.reached[change.Name] && r.cursor.At.Sequence < loss.Cursor.At.Sequence {
		if err := r.store.checkEntry(ctx, change.Name, follows); record.IsDamage(err) {
			found = append(found, record.Found[gateway.Change]{Item: loss, Damage: err})
		} else if err != nil {
			return nil, err
		}
	}
	if change.Kind == gateway.EntryAdded {
		r.reached[change.Name] = change.Entry.Cursor
	}
	change.Cursor = r.cursor
	change.Cursor.At.Sequence = m.Sequence
	if err != nil || change.Kind != gateway.CaughtUp {
		found = append(found, record.Found[gateway.Change]{Item: change, Damage: err})
	}
	return found, nil
}

// changeOf returns only a name for the head of a collection, whose entries stand for it.
// follows is the cursor of the entry that must have come before the message, or 0.
func (r *feedReader) changeOf(ctx context.Context, m *message) (_ gateway.Change, follows uint64, err error) {
	s := r.store
	if name, ok := s.subjects.damagedName(m.Subject); ok {
		if m.Header.Get(ownerHeader) != "" {
			s.witness.note(sighting{m.Sequence - 1, m.Subject})
		}
		_, err := s.fetchHead(ctx, name) // another replica may lead by now
		return gateway.Change{Name: name}, 0, err
	}
	if name, ok := s.subjects.collectionOf(m.Subject); ok {
		return r.entryOf(ctx, name, m)
	}
	name := s.subjects.nameOf(m.Subject)
	switch h, err := headOf(m); {
	case err != nil:
		return gateway.Change{Name: name}, 0, settle(err)
	case h.IsCollection():
		return gateway.Change{Name: name}, h.Last, nil
	case !h.Exists():
		return gateway.Change{Kind: gateway.NameRemoved, Name: name, Writer: ownerOf(m), Time: m.Time}, 0, nil
	default:
		return record.Written(s.describe(head{h, m})), 0, nil
	}
}

// entryOf returns no change for an entry that its collection's head does not count. That
// is one still to be purged, or part of a batch that a crash or a lone server's lack of room cut short.
func (r *feedReader) entryOf(ctx context.Context, name string, m *message) (_ gateway.Change, follows uint64, err error) {
	e, err := r.store.entryOf(m)
	h, known := r.heads[name]
	if err == nil && !known {
		h, err = r.store.fetchHead(ctx, name)
	}
	if err != nil {
		return gateway.Change{Name: name}, 0, settle(err)
	}
	r.heads[name] = h
	switch {
	case !h.Counts(e.Cursor):
		return gateway.Change{Name: name}, 0, nil
	case e.Cursor > h.First:
		follows = cursorBefore(h.Object, e.Cursor)
	}
	return record.Added(name, e), follows, nil
}

func (s *Objects) lastMark(ctx context.Context) (gateway.Mark, error) {
	if err := s.confirmLeader(ctx); err != nil {
		return gateway.Mark{}, err
	}
	end := gateway.Mark{Feed: s.feed}
	err := s.retry(ctx, func(ctx context.Context) error {
		info, err := s.info(ctx, "", 0)
		end.Sequence = info.State.LastSeq
		return err
	})
	return end, err
}

// between yields in order the messages above one sequence, up to another, that match any filter.
func (s *Objects) between(ctx context.Context, after, last uint64, filters ...string) iter.Seq2[*message, error] {
	return func(yield func(*message, error) bool) {
		next := make([]*message, len(filters))
		for after := after; after < last; {
			first := &message{Sequence: last + 1}
			for i, filter := range filters {
				if next[i] == nil || next[i].Sequence <= after {
					var err error
					next[i], err = s.nextMessage(ctx, filter, after, last)
					if err != nil {
						yield(nil, err)
						return
					}
				}
				if next[i].Sequence < first.Sequence {
					first = next[i]
				}
			}
			if after = first.Sequence; after <= last && !yield(first, nil) {
				return
			}
		}
	}
}

// nextMessage returns one with a sequence above last if there is none.
func (s *Objects) nextMessage(ctx context.Context, filter string, after, last uint64) (m *message, err error) {
	err = s.retry(ctx, func(ctx context.Context) (err error) {
		m, err = s.get(ctx, query{From: after + 1, Next: filter})
		if errors.Is(err, natsjs.ErrMsgNotFound) {
			m, err = &message{Sequence: last + 1}, nil
		}
		return err
	})
	return m, err
}
