package jetstream

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/store/internal/record"
)

// goOnWithout gives up the writes that have been cut off, if any. Readers may hold their cursors
// and their sequences, so neither may be used again.
func (s *Objects) goOnWithout(ctx context.Context) (lost []gateway.Omission, _ error) {
	if err := s.checkWhole(ctx); !errors.Is(err, errCutOffDamage) {
		return nil, err
	}
	for _, step := range []func(context.Context) error{s.markRepair, s.retireLostCursors} {
		if err := s.retryEvery(ctx, attemptTimeout, step); err != nil {
			return nil, err
		}
	}
	// This comes last, as gateways go on as soon as it is done.
	if err := s.passLostSequences(ctx); err != nil {
		return nil, err
	}
	return []gateway.Omission{{Cause: "the latest writes, which a server has cut off the stream"}}, nil
}

// markRepair has every collection that exists leap past its lost cursors.
func (s *Objects) markRepair(ctx context.Context) error {
	return s.touch(ctx, s.subjects.lost(), true)
}

// readRepair returns the sequence of the latest mark, or 0. It replaces one that cannot be read,
// since to leap once more does no harm.
func (s *Objects) readRepair(ctx context.Context) (uint64, error) {
	if s.config.Name == "" { // Open has yet to find the stream
		return 0, nil
	}
	m, err := s.lastOrDamage(ctx, s.subjects.lost())
	if record.IsDamage(settle(err)) {
		if err = s.markRepair(ctx); err == nil {
			m, err = s.lastOrDamage(ctx, s.subjects.lost())
		}
	}
	if err != nil {
		return 0, err
	}
	return m.Sequence, nil
}

// mayHaveLostEntries reports a collection that has not changed since lost writes were given up.
// It goes on as after a restore, past any cursor that a reader may hold.
func (s *Objects) mayHaveLostEntries(h head) bool {
	s.witness.mu.Lock()
	defer s.witness.mu.Unlock()
	return h.IsCollection() && h.message.Sequence < s.witness.repair
}

// retireLostCursors has a collection that was wholly lost start above the cursors that it had.
func (s *Objects) retireLostCursors(ctx context.Context) error {
	retired, old, err := s.readRetired(ctx)
	if err != nil && !record.IsDamage(settle(err)) {
		return err
	}
	now := uint64(max(time.Now().UnixMicro(), 0))
	_, err = s.publish(ctx, retiredMessage(old, gateway.Owner{}, record.Leap(max(retired, now))))
	return s.whenFull(ctx, err, true)
}

// passLostSequences stores an empty usage for an owner that nobody is, as often as that takes.
func (s *Objects) passLostSequences(ctx context.Context) error {
	const mostInBatch = 100 // these fit in the reserve of a full stream
	var nobody gateway.Owner
	rand.Read(nobody[:])
	goal := s.witness.seen().sequence + 1 // a removal's own is one above that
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
			return err
		}
	}
	return nil
}
