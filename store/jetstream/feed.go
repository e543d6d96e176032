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
		cursor, heads := record.Resume(after, end), map[string]head{}
		for m, err := range s.between(ctx, cursor.At.Sequence, end.Sequence, s.subjects.headsUnder(prefix), s.subjects.entriesUnder(prefix)) {
			if err != nil {
				yield(gateway.Change{Cursor: cursor}, err)
				return
			}
			change, err := s.changeOf(m)
			if change.Kind == gateway.EntryAdded {
				change, err = s.ifCounted(ctx, heads, change)
			}
			if err != nil && !record.IsDamage(err) {
				yield(gateway.Change{Cursor: cursor}, err)
				return
			}
			cursor.At.Sequence = m.Sequence
			change.Cursor = cursor
			wanted := strings.HasPrefix(change.Name, prefix) && !record.Seen(cursor, originOf(m))
			if wanted && (err != nil || change.Kind != gateway.CaughtUp) && !yield(change, err) {
				return
			}
		}
		cursor.At = end
		yield(gateway.Change{Kind: gateway.CaughtUp, Cursor: cursor}, nil)
	}
}

// ifCounted returns no change for an entry that its collection's head does not count. That
// is one still to be purged, or part of a batch that a lone server cut short for lack of room.
func (s *Objects) ifCounted(ctx context.Context, heads map[string]head, c gateway.Change) (_ gateway.Change, err error) {
	h, known := heads[c.Name]
	if !known {
		if h, err = s.fetchHead(ctx, c.Name); err != nil {
			return gateway.Change{Name: c.Name}, err
		}
		heads[c.Name] = h
	}
	if c.Entry.Cursor < h.First || c.Entry.Cursor > h.Last {
		return gateway.Change{}, nil
	}
	return c, nil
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

// between yields in order the messages above one sequence, up to another, that match either filter.
func (s *Objects) between(ctx context.Context, after, last uint64, filters ...string) iter.Seq2[*message, error] {
	return func(yield func(*message, error) bool) {
		next := make([]*message, len(filters))
		for after := after; after < last; {
			first := &message{Sequence: last + 1}
			for i, filter := range filters {
				if next[i] == nil || next[i].Sequence <= after {
					var err error
					if next[i], err = s.nextMessage(ctx, filter, after, last); err != nil {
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
		m, err = s.stream.GetMsg(ctx, after+1, natsjs.WithGetMsgSubject(filter))
		if errors.Is(err, natsjs.ErrMsgNotFound) {
			m, err = &message{Sequence: last + 1}, nil
		}
		return err
	})
	return m, err
}

// changeOf returns no change for the head of a collection, whose entries stand for it.
func (s *Objects) changeOf(m *message) (gateway.Change, error) {
	if name, ok := s.subjects.collectionOf(m.Subject); ok {
		e, err := s.entryOf(m)
		if err != nil {
			return gateway.Change{Name: name}, settle(err)
		}
		return record.Added(name, e), nil
	}
	name := s.subjects.nameOf(m.Subject)
	switch h, err := headOf(m); {
	case err != nil || h.IsCollection():
		return gateway.Change{Name: name}, settle(err)
	case !h.Exists():
		return gateway.Change{Kind: gateway.NameRemoved, Name: name, Writer: ownerOf(m), Time: m.Time}, nil
	default:
		return record.Written(s.describe(head{h, m})), nil
	}
}
