package jetstream

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"

	"github.com/tarn/tarn/store/internal/record"
)

// A server that meets a bad message as it starts may cut the stream off there. What is left is
// whole but older, so only someone who has seen more can tell. Every change writes its owner's usage
// and then a head, and only a later change takes those away. So each gateway remembers the
// sequence of the newest that it knows of, and looks for it whenever a server may have restarted.
// If it is gone, the gateway does nothing until a repair, since its next write would hide the loss.

var (
	// errCutOff is no ErrDamaged, which callers would take to be about one record, and go past.
	errCutOff = errors.New("the stream has lost its latest writes; restart its NATS servers once more, and then repair the store")
	// errCutOffDamage is the same for those who ask about the whole store.
	errCutOffDamage = record.Damaged("%v", errCutOff)
)

// A witness is what a gateway remembers of the stream.
type witness struct {
	// checked is the connection on which the last check passed, or 0 if there is cause for doubt.
	checked atomic.Uint64
	turn    *semaphore.Weighted // held during a check, which then serves all that wait for it

	mu     sync.Mutex // guards the rest
	newest sighting
	passed time.Time // when the last check did
	repair repairMark
}

// A sighting is a message that only a later change takes away.
type sighting struct {
	sequence uint64
	// removed is the subject of a removal's head, or of a note of damage. That is soon purged,
	// so the sequence is that of the usage just before it.
	removed string
}

// noteHead takes in a head that has been stored. A removal without an owner is the first
// release's, and is passed over like anything else that a sweep may purge.
func (w *witness) noteHead(subject string, sequence uint64, header nats.Header) {
	switch kind := header.Get(kindHeader); {
	case (kind == "object" || kind == "collection") && header.Get(recordHeader) != "":
		w.note(sighting{sequence: sequence})
	case kind == "deleted" && header.Get(ownerHeader) != "":
		w.note(sighting{sequence - 1, subject})
	}
}

func (w *witness) note(s sighting) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if s.sequence > w.newest.sequence {
		w.newest = s
	}
}

func (w *witness) seen() sighting {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.newest
}

func (w *witness) lastRepair() repairMark {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.repair
}

func (w *witness) doubt() { w.checked.Store(0) }

// quickestRestart is less than any server takes to restart.
const quickestRestart = 20 * time.Millisecond

// checkBeforeWrite is checkWitness for a gateway that may have noticed nothing of a restart,
// as when the stream is on another server than the connection.
func (s *Objects) checkBeforeWrite(ctx context.Context) error {
	w := &s.witness
	w.mu.Lock()
	if time.Since(w.passed) > quickestRestart {
		w.doubt()
	}
	w.mu.Unlock()
	return s.checkWitness(ctx)
}

func (w *witness) pass(connection uint64, repair repairMark) {
	w.mu.Lock()
	defer w.mu.Unlock()
	repair.sequence = max(repair.sequence, w.repair.sequence) // Checks may finish out of order.
	w.passed, w.repair = time.Now(), repair
	w.checked.Store(connection)
}

// witnessed returns try for a stream that has not been cut off.
func (s *Objects) witnessed(try func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		connection := s.connection()
		if err := s.checkWitness(ctx); err != nil {
			return err
		}
		err := try(ctx)
		if _, refused := errors.AsType[final](err); err != nil && !refused && !errors.Is(err, errRace) {
			s.witness.doubt() // the stream's server need not be the one that we are connected to
			return err
		}
		if s.connection() != connection { // The client holds requests back while it reconnects.
			return cmp.Or(refuse(record.Unavailable(settle(s.checkWitness(ctx)))), err)
		}
		return err
	}
}

// connection numbers the connections from 1.
func (s *Objects) connection() uint64 { return s.conn.Stats().Reconnects + 1 }

func (s *Objects) witnessHolds() bool {
	return s.witness.checked.Load() == s.connection() && s.conn.IsConnected()
}

// checkWitness looks for the newest change, unless nothing has happened since it last did.
func (s *Objects) checkWitness(ctx context.Context) error {
	if s.witnessHolds() {
		return nil
	}
	// A check that was sent while there was no leader is never answered, so the wait for it is short.
	wait, cancel := context.WithTimeout(ctx, maxBackoff)
	defer cancel()
	if s.witness.turn.Acquire(wait, 1) == nil {
		defer s.witness.turn.Release(1)
	}
	if s.witnessHolds() {
		return nil
	}
	connection := s.connection()
	s.witness.doubt()
	seen := s.witness.seen()
	found, err := s.reaches(ctx, seen)
	if err == nil && !found {
		// A leader that is only behind has caught up once it has committed something.
		if err = s.stream.Purge(ctx, natsjs.WithPurgeSubject(s.subjects.unused())); err == nil {
			found, err = s.reaches(ctx, seen)
		}
	}
	if err != nil {
		return err
	}
	if !found {
		return final{record.Unavailable(errCutOff)}
	}
	repair, err := s.readRepair(ctx) // Another gateway may have noticed a loss that this one has not.
	if err == nil {
		s.witness.pass(connection, repair)
	}
	return err
}

// reaches reports whether the stream has a change that was seen, or a later one.
func (s *Objects) reaches(ctx context.Context, seen sighting) (bool, error) {
	if seen.sequence == 0 {
		return true, nil
	}
	head, err := s.last(ctx, s.subjects.headsUnder(""))
	if err != nil || head.Sequence >= seen.sequence {
		return err == nil, err
	}
	usage, err := s.last(ctx, s.subjects.usages())
	if err != nil {
		return false, err
	}
	if usage.Sequence != seen.sequence || seen.removed == "" {
		return usage.Sequence > seen.sequence, nil
	}
	// The removal is gone. If it was cut off and not purged, what it removed may be back.
	head, err = s.last(ctx, seen.removed)
	return err == nil && (head.Sequence == 0 || head.Sequence > seen.sequence), err
}

// checkWhole returns errCutOffDamage if the stream has been cut off.
func (s *Objects) checkWhole(ctx context.Context) error {
	s.witness.doubt()
	err := s.retry(ctx, func(context.Context) error { return nil })
	if errors.Is(err, errCutOff) {
		return errCutOffDamage
	}
	return err
}
