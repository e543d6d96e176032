package jetstream

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/tarn/tarn/gateway"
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

	mu     sync.Mutex // guards newest
	newest uint64
}

// noteHead takes in a head that has been stored. A removal is soon purged, so the usage just
// before it stands in. One without an owner is a repair's, which has no usage.
func (w *witness) noteHead(sequence uint64, header nats.Header) {
	switch {
	case header.Get(kindHeader) != "deleted":
		w.note(sequence)
	case header.Get(ownerHeader) != "":
		w.note(sequence - 1)
	}
}

func (w *witness) note(sequence uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.newest = max(w.newest, sequence)
}

func (w *witness) seen() uint64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.newest
}

func (w *witness) doubt() { w.checked.Store(0) }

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

// checkWitness looks for the newest change, unless nothing has happened since it last did.
func (s *Objects) checkWitness(ctx context.Context) error {
	connection := s.connection()
	if s.witness.checked.Load() == connection && s.conn.IsConnected() {
		return nil
	}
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
	s.witness.checked.Store(connection)
	return nil
}

// reaches reports whether there is a head or a usage at or after a sequence.
func (s *Objects) reaches(ctx context.Context, sequence uint64) (bool, error) {
	if sequence == 0 {
		return true, nil
	}
	for _, filter := range []string{s.subjects.headsUnder(""), s.subjects.usages()} {
		if m, err := s.last(ctx, filter); err != nil || m.Sequence >= sequence {
			return err == nil, err
		}
	}
	return false, nil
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

// goOnWithout gives up the writes that have been cut off, if any. It stores an empty usage for an
// owner that nobody is, as often as it takes to pass their sequences, which readers of the feed may hold.
func (s *Objects) goOnWithout(ctx context.Context) (lost []gateway.Omission, _ error) {
	if err := s.checkWhole(ctx); !errors.Is(err, errCutOffDamage) {
		return nil, err
	}
	const mostInBatch = 500
	var nobody gateway.Owner
	rand.Read(nobody[:])
	// A removal's own sequence is one above what is noted of it.
	goal := s.witness.seen() + 1
	for reached, count := uint64(0), uint64(1); reached < goal; count = min(goal-reached, mostInBatch) {
		if err := s.retryEvery(ctx, attemptTimeout, func(ctx context.Context) (err error) {
			batch := make([]*nats.Msg, count)
			for i := range batch {
				batch[i] = usageMessage(&message{Subject: s.subjects.usage(nobody)}, nobody, record.Usage{})
				batch[i].Header.Del(natsjs.ExpectedLastSubjSeqHeader)
			}
			reached, err = s.commit(ctx, batch)
			return s.whenFull(ctx, err, true)
		}); err != nil {
			return nil, err
		}
	}
	return []gateway.Omission{{Cause: "the latest writes, which a server has cut off the stream"}}, nil
}
