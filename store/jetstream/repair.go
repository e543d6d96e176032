package jetstream

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/store/internal/record"
)

// Repair frees each name whose own record cannot be read, so that no Delete could, and
// mends what [Objects.Audit] finds. It returns what it gave up, which may be the latest
// writes if a server has lost them. The store may be in use.
func (s *Objects) Repair(ctx context.Context) (lost []gateway.Omission, err error) {
	lost, err = s.goOnWithout(ctx)
	if err != nil {
		return nil, err
	}
	old, err := s.fetchRetired(ctx)
	if record.IsDamage(err) {
		lost = append(lost, gateway.Omission{Cause: err.Error()})
		err = s.rewrite(ctx, retiredMessage(old, gateway.Owner{}, record.RetiredAfterLoss(0)))
	}
	if err != nil {
		return lost, err
	}
	// A name that is freed may have been a collection's, and a miscount may be all that shows of lost entries.
	leap := sync.OnceValue(func() error { return s.leapCursors(ctx) })
	for h, damage := range s.heads(ctx, "") {
		if damage == nil {
			continue
		} else if !record.IsDamage(damage) {
			return lost, damage
		}
		if err := leap(); err != nil {
			return lost, err
		}
		if err := s.free(ctx, h.Name); err != nil {
			return lost, err
		}
		lost = append(lost, gateway.Omission{Name: h.Name, Cause: damage.Error()})
	}
	miscounts, err := s.miscounts(ctx)
	for _, a := range miscounts {
		if err := leap(); err != nil {
			return lost, err
		}
		err = errors.Join(err, s.rewrite(ctx, usageMessage(a.message, a.owner, a.counted)))
		lost = append(lost, a.omission())
	}
	return lost, errors.Join(err, s.mendIDs(ctx))
}

// mendIDs gives up nothing, since each entry has its ID too.
func (s *Objects) mendIDs(ctx context.Context) error {
	ids, err := s.unreadableIDs(ctx)
	for _, id := range ids {
		var cursor uint64 // no entry has 0
		for e, err := range s.Entries(ctx, id.Name, 0) {
			if err != nil && !record.IsDamage(err) {
				return err
			}
			if s.subjects.id(id.Name, e.ID) == strings.TrimSuffix(id.old.Subject, spareSuffix) {
				cursor = e.Cursor
			}
		}
		// The first message is not purged, as a post that found none would not look at the spare.
		err = errors.Join(err, s.retry(ctx, func(ctx context.Context) error {
			_, err := s.publish(ctx, replacing(id.old, strconv.AppendUint(nil, cursor, 10)))
			return err
		}))
	}
	return err
}

func (s *Objects) free(ctx context.Context, name string) error {
	var old *message
	damage := s.retry(ctx, func(ctx context.Context) error {
		h, err := s.readHead(ctx, name)
		old = h.message
		return err
	})
	if !record.IsDamage(damage) {
		return damage
	}
	removal := replacing(old, nil)
	removal.Header.Set(kindHeader, "deleted")
	return s.rewrite(ctx, removal, s.subjects.entries(name), s.subjects.ids(name), s.subjects.damage(name))
}

// errRepairRace is final, since what was to be written may be out of date.
var errRepairRace = errors.New("a record was written during its repair; repair the store again")

// rewrite stores a message, and purges what the filters match below it. If it is a spare, the
// message that it stands for is purged too, for the sake of replicas that can read that.
func (s *Objects) rewrite(ctx context.Context, m *nats.Msg, filters ...string) error {
	if subject, isSpare := strings.CutSuffix(m.Subject, spareSuffix); isSpare {
		filters = append(filters, subject)
	}
	c := chore{filters: filters}
	err := s.retry(ctx, func(ctx context.Context) (err error) {
		c.message = &message{Subject: s.subjects.chore(record.NewBodyID())}
		batch := []*nats.Msg{m}
		if m.Header.Get(kindHeader) == "deleted" {
			batch = s.vouchedFor(m)
		}
		c.message.Sequence, err = s.commit(ctx, append(batch, c.next()))
		if errors.Is(err, errRace) {
			return refuse(errRepairRace)
		}
		return s.whenFull(ctx, err, true)
	})
	if err != nil {
		return err
	}
	return s.finish(ctx, c)
}
