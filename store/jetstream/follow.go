package jetstream

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
)

// stallInterval is how long a consumer may stand still behind the stream.
const stallInterval = 2 * time.Second

// A follower tells a store's watchers of every change, whoever makes it.
type follower struct {
	store    *Objects
	told     atomic.Uint64 // the sequence of the latest head that was passed on
	consumer natsjs.ConsumeContext

	mu sync.Mutex // guards unconfirmed
	// unconfirmed has the sequence of each head that was passed on without the
	// leader being seen to have it, by name.
	unconfirmed map[string]uint64
}

// follow starts a follower at the end of the stream. It runs until Close.
func (s *Objects) follow(ctx context.Context) error {
	f := &follower{store: s}
	f.told.Store(s.stream.CachedInfo().State.LastSeq)
	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	if err := s.retryEvery(ctx, attemptTimeout, func(ctx context.Context) error { return f.consume(ctx, life) }); err != nil {
		stop()
		return err
	}
	s.stop = stop
	go f.supervise(life)
	return nil
}

// consume makes a consumer of the heads after f.told, in place of any other.
func (f *follower) consume(ctx, life context.Context) error {
	consumer, err := f.store.stream.OrderedConsumer(ctx, natsjs.OrderedConsumerConfig{
		FilterSubjects: []string{f.store.subjects.headsUnder("")},
		DeliverPolicy:  natsjs.DeliverByStartSequencePolicy,
		OptStartSeq:    f.told.Load() + 1,
		HeadersOnly:    true,
	})
	if err != nil {
		return err
	}
	next, err := consumer.Consume(func(m natsjs.Msg) {
		if meta, err := m.Metadata(); err == nil { // or it is not from the stream
			f.store.witness.noteHead(m.Subject(), meta.Sequence.Stream, m.Headers())
			f.tell(life, m.Subject(), meta.Sequence.Stream)
		}
	}, natsjs.PullHeartbeat(time.Second))
	if err != nil {
		return err
	}
	if f.consumer != nil {
		f.consumer.Stop()
	}
	f.consumer = next
	return nil
}

// tell calls the watchers of a head once the leader, from which they will read,
// has it. The consumer may be on a replica that applied it sooner.
func (f *follower) tell(ctx context.Context, subject string, sequence uint64) {
	defer f.told.Store(sequence)
	s, name := f.store, f.store.subjects.nameOf(subject)
	if s.watchers.Watched(name) {
		err := s.retry(ctx, func(ctx context.Context) error {
			head, err := s.last(ctx, subject)
			if err == nil && head.Sequence < sequence {
				return errors.New("the leader is behind")
			}
			return err
		})
		if s.watchers.Notify(name); err == nil {
			return
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.unconfirmed == nil {
		f.unconfirmed = map[string]uint64{}
	}
	f.unconfirmed[name] = max(f.unconfirmed[name], sequence)
}

// confirm calls the watchers of the unconfirmed heads that the leader has by now.
// One that came just after tell may have read the state before, and would
// otherwise hear nothing until the name changed again. An observer is without
// a watcher for a moment at each notification.
func (f *follower) confirm(leader uint64) {
	var names []string
	f.mu.Lock()
	for name, sequence := range f.unconfirmed {
		if sequence <= leader {
			names = append(names, name)
			delete(f.unconfirmed, name)
		}
	}
	f.mu.Unlock()
	for _, name := range names {
		f.store.watchers.Notify(name)
	}
}

// supervise replaces a consumer that stays behind the stream. One that is lost
// resumes by itself, but one that sends only heartbeats looks healthy. It also keeps the witness.
func (f *follower) supervise(life context.Context) {
	defer func() { f.consumer.Stop() }()
	for {
		told, seen := f.told.Load(), f.store.witness.seen()
		latest, err := f.store.fetch(life, f.store.subjects.headsUnder(""))
		if err == nil {
			f.confirm(latest.Sequence)
			f.store.witness.noteHead(latest.Subject, latest.Sequence, latest.Header)
		}
		if err == nil && latest.Sequence < seen.sequence {
			f.store.witness.doubt()
		}
		_ = f.store.saveWitness() // or the next round will, and Expire and Close report it
		select {
		case <-time.After(stallInterval):
		case <-life.Done():
			return
		}
		if err == nil && latest.Sequence > told && f.told.Load() == told {
			ctx, cancel := context.WithTimeout(life, attemptTimeout)
			_ = f.consume(ctx, life) // or the next round will
			cancel()
		}
	}
}
