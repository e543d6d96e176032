package jetstream

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/tarn/tarn/store/internal/record"
)

// A chore is a note in the stream of messages that nothing refers to any more.
// It is stored with the change that made them so, and then whoever finds it can
// purge them, even if that gateway has died. No read depends on a chore being
// done.
//
// An upload starts with a pending chore for its own chunks. Committing the
// object and giving the upload up both replace that very message, so only one
// of the two can happen.
type chore struct {
	message *message // nil if there is nothing to do
	filters []string
	before  uint64 // the first sequence to spare, or 0 for the chore's own
}

const (
	beforeHeader  = "Tarn-Before"
	pendingHeader = "Tarn-Pending"

	// uploadPatience is how long an upload may go without a chunk before it is
	// taken for that of a gateway that died. A slow link needs days for one.
	uploadPatience = 7 * 24 * time.Hour
)

// next returns the message that makes the chore due.
func (c chore) next() *nats.Msg {
	m := replacing(c.message, []byte(strings.Join(c.filters, " ")))
	m.Header.Set(beforeHeader, strconv.FormatUint(c.before, 10))
	return m
}

// finish does a chore that is due, and removes its note.
func (s *Objects) finish(ctx context.Context, c chore) error {
	if c.message == nil {
		return nil
	}
	defer s.gauge.forget()
	for _, filter := range c.filters {
		if err := s.purge(ctx, filter, cmp.Or(c.before, c.message.Sequence)); err != nil {
			return err
		}
	}
	return s.purge(ctx, c.message.Subject, c.message.Sequence+1)
}

// abandon gives up an upload, unless it was committed after all.
func (s *Objects) abandon(ctx context.Context, c chore) error {
	var sequence uint64
	err := s.retry(ctx, func(ctx context.Context) (err error) {
		if sequence, err = s.publish(ctx, c.next()); errors.Is(err, errRace) {
			return nil
		}
		return s.whenFull(ctx, err, true)
	})
	if sequence == 0 {
		return err
	}
	c.message = &message{Subject: c.message.Subject, Sequence: sequence}
	return s.finish(ctx, c)
}

func (s *Objects) purge(ctx context.Context, filter string, before uint64) error {
	return s.retry(ctx, func(ctx context.Context) error {
		return s.stream.Purge(ctx, natsjs.WithPurgeSubject(filter), natsjs.WithPurgeSequence(before))
	})
}

// catchUp does the chores that their gateways left undone.
func (s *Objects) catchUp(ctx context.Context, now time.Time) error {
	subjects, err := s.matching(ctx, s.subjects.chores())
	for _, subject := range subjects {
		err = errors.Join(err, s.resume(ctx, subject, now))
	}
	return err
}

func (s *Objects) resume(ctx context.Context, subject string, now time.Time) error {
	m, err := s.fetch(ctx, subject)
	if err != nil || m.Sequence == 0 {
		return err
	}
	c := chore{message: m, filters: strings.Fields(string(m.Data))}
	if m.Header.Get(pendingHeader) == "" {
		c.before, err = strconv.ParseUint(m.Header.Get(beforeHeader), 10, 64)
		if err != nil {
			return record.Unavailable(err)
		}
		return s.finish(ctx, c)
	}
	chunk, err := s.fetch(ctx, string(m.Data))
	if err != nil || now.Sub(m.Time) < uploadPatience || now.Sub(chunk.Time) < uploadPatience {
		return err
	}
	return s.abandon(ctx, c)
}

// fetch is last with retries.
func (s *Objects) fetch(ctx context.Context, subject string) (m *message, err error) {
	err = s.retry(ctx, func(ctx context.Context) (err error) {
		m, err = s.last(ctx, subject)
		return err
	})
	return m, err
}
