package jetstream

import (
	"context"
	"errors"
	"sync"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"
)

// A leader that is cut off from the majority goes on answering reads for some seconds, from
// a state that another leader has since changed. So before a read the store has the leader
// commit something, which it cannot without the majority. That is a purge of a subject that
// is never used: it is agreed like a write, but needs no room in the stream.

// A freshness lets the reads that wait at one time share a purge.
type freshness struct {
	turn *semaphore.Weighted // held during a purge

	mu        sync.Mutex // guards the rest
	begun     uint64     // purges so far
	confirmed uint64     // the number of the latest that succeeded
}

// confirmLeader returns nil once the leader has had a majority since the call began.
func (s *Objects) confirmLeader(ctx context.Context) error {
	if s.config.Replicas == 1 {
		return nil
	}
	f := &s.freshness
	f.mu.Lock()
	before := f.begun
	f.mu.Unlock()
	return s.retry(ctx, func(ctx context.Context) error {
		if err := f.turn.Acquire(ctx, 1); err != nil {
			return err
		}
		defer f.turn.Release(1)
		f.mu.Lock()
		done := f.confirmed > before
		if !done {
			f.begun++
		}
		f.mu.Unlock()
		if done {
			return nil
		}
		if err := s.stream.Purge(ctx, natsjs.WithPurgeSubject(s.subjects.unused())); err != nil {
			return err
		}
		f.mu.Lock()
		defer f.mu.Unlock()
		f.confirmed = f.begun
		return nil
	})
}

// errUnconfirmed stops a change whose outcome would rest on reads alone.
var errUnconfirmed = errors.New("the leader has not been confirmed")

// confirming calls try, and after errUnconfirmed again with a leader that is confirmed. A
// change that commits needs no more, so most cost nothing extra.
func (s *Objects) confirming(ctx context.Context, try func(confirmed bool) error) error {
	if err := try(s.config.Replicas == 1); !errors.Is(err, errUnconfirmed) {
		return err
	}
	if err := s.confirmLeader(ctx); err != nil {
		return err
	}
	return try(true)
}
