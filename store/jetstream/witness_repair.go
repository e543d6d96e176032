package jetstream

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"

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
	if err := s.leapCursors(ctx); err != nil {
		return nil, err
	}
	// This comes last, as gateways go on as soon as it is done.
	if err := s.passLostSequences(ctx); err != nil {
		return nil, err
	}
	return []gateway.Omission{{Cause: "the latest writes, which a server has cut off the stream"}}, nil
}

// leapCursors sees to it that no cursor of a lost entry is given out again.
func (s *Objects) leapCursors(ctx context.Context) error {
	if err := s.retryEvery(ctx, attemptTimeout, s.markRepair); err != nil {
		return err
	}
	defer s.witness.doubt() // so that the next request reads the mark
	return s.retryEvery(ctx, attemptTimeout, s.retireLostCursors)
}

// markRepair has every collection that exists leap past its lost cursors.
func (s *Objects) markRepair(ctx context.Context) error {
	return s.touch(ctx, s.subjects.lost(), true)
}

// A repairMark is what a gateway has read of the latest call of markRepair.
type repairMark struct {
	sequence   uint64 // 0 if there has been none
	unreadable bool   // and so it may be anywhere
}

func (s *Objects) readRepair(ctx context.Context) (repairMark, error) {
	if s.config.Name == "" { // Open has yet to find the stream
		return repairMark{}, nil
	}
	switch m, err := s.lastOrDamage(ctx, s.subjects.lost()); {
	case record.IsDamage(settle(err)):
		return repairMark{unreadable: true}, nil
	case err != nil:
		return repairMark{}, err
	default:
		return repairMark{sequence: m.Sequence}, nil
	}
}

// mayHaveLostEntries reports a collection that has not changed since lost writes were given up.
// It goes on as after a restore, past any cursor that a reader may hold.
func (s *Objects) mayHaveLostEntries(h head) bool {
	repair := s.witness.lastRepair()
	return h.IsCollection() && (h.message.Sequence < repair.sequence || repair.unreadable)
}

// heedRepair has a change start again if it was worked out before the latest repair was known.
func (s *Objects) heedRepair(ctx context.Context, c *change) error {
	switch {
	case s.witness.lastRepair().unreadable: // Without a new mark, every post would leap.
		return cmp.Or(s.markRepair(ctx), errMarkedAgain)
	case !c.old.Restored && s.mayHaveLostEntries(c.old):
		return errRace
	}
	return nil
}

// errMarkedAgain is neither final nor a race, so the next attempt starts with a check.
var errMarkedAgain = errors.New("the mark of a repair has been replaced")

// retireLostCursors has a collection that was wholly lost start above the cursors that it had.
func (s *Objects) retireLostCursors(ctx context.Context) error {
	retired, old, err := s.readRetired(ctx)
	if err != nil && !record.IsDamage(settle(err)) {
		return err
	}
	_, err = s.publish(ctx, retiredMessage(old, gateway.Owner{}, record.RetiredAfterLoss(retired)))
	return s.whenFull(ctx, err, true)
}

// passLostSequences uses them up with an empty chore, which no witness heeds. The usage that
// follows then lets all gateways go on at once, however much of the loss each has seen.
func (s *Objects) passLostSequences(ctx context.Context) error {
	const mostInBatch = 100 // these fit in the reserve of a full stream
	var reached uint64
	store := func(count uint64, next func() *nats.Msg) error {
		return s.retryEvery(ctx, attemptTimeout, func(ctx context.Context) (err error) {
			batch := make([]*nats.Msg, count)
			for i := range batch {
				batch[i] = next()
				batch[i].Header.Del(natsjs.ExpectedLastSubjSeqHeader)
			}
			reached, err = s.commit(ctx, batch)
			return s.whenFull(ctx, err, true)
		})
	}
	filler := chore{message: &message{Subject: s.subjects.chore(record.NewBodyID())}}
	goal := s.witness.seen().sequence + 1 // a removal's own is one above that
	for count := uint64(1); reached < goal; count = min(goal-reached, mostInBatch) {
		if err := store(count, filler.next); err != nil {
			return err
		}
	}
	return store(1, s.usageOfNobody)
}

// usageOfNobody returns a message that counts as a change for a witness, and changes nothing.
func (s *Objects) usageOfNobody() *nats.Msg {
	var nobody gateway.Owner
	rand.Read(nobody[:])
	return usageMessage(&message{Subject: s.subjects.usage(nobody)}, nobody, record.Usage{})
}

// vouchedFor returns a batch for a message that readers of the feed pass, and that is no change
// of an owner's. The usage before it lets a witness notice its loss.
func (s *Objects) vouchedFor(m *nats.Msg) []*nats.Msg {
	m.Header.Set(ownerHeader, gateway.Owner{}.String()) // A witness takes any owner as the sign of that usage.
	return []*nats.Msg{s.usageOfNobody(), m}
}
