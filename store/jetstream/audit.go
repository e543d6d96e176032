package jetstream

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/store/internal/record"
)

// Audit looks for damage that [gateway.Check] does not meet. Each owner's usage must be that
// of its names, which shows an object that a server has dropped without a trace. The store
// may be in use. The error is a [gateway.ErrDamaged] if the stream has lost its latest writes.
func (s *Objects) Audit(ctx context.Context) (found []gateway.Omission, err error) {
	if err := s.checkWhole(ctx); err != nil {
		return nil, err
	}
	if _, err = s.fetchRetired(ctx); record.IsDamage(err) {
		found = append(found, gateway.Omission{Cause: err.Error()})
	} else if err != nil {
		return nil, err
	}
	miscounts, err := s.miscounts(ctx)
	if err != nil {
		return nil, err
	}
	for _, m := range miscounts {
		found = append(found, m.omission())
	}
	ids, err := s.unreadableIDs(ctx)
	for _, id := range ids {
		found = append(found, id.Omission)
	}
	return found, err
}

// An unreadableID is one whose message cannot be read.
type unreadableID struct {
	gateway.Omission
	old *message // what a repair replaces
}

func (s *Objects) unreadableIDs(ctx context.Context) (found []unreadableID, _ error) {
	for h, err := range s.heads(ctx, "") {
		var subjects []string
		if err == nil && h.IsCollection() {
			subjects, err = s.matching(ctx, s.subjects.ids(h.Name))
		}
		if err != nil && !record.IsDamage(err) {
			return nil, err
		}
		for page := range slices.Chunk(subjects, pageSize) {
			ids, err := inParallel(len(page), func(i int) (id unreadableID, err error) {
				err = s.retry(ctx, func(ctx context.Context) (err error) {
					id.old, err = s.lastOrDamage(ctx, page[i])
					if err == nil && id.old.Sequence != 0 {
						_, err = cursorIn(id.old)
					}
					return err
				})
				if record.IsDamage(err) {
					id.Omission, err = gateway.Omission{Name: h.Name, Cause: err.Error()}, nil
				}
				return id, err
			})
			if err != nil {
				return nil, err
			}
			found = append(found, slices.DeleteFunc(ids, func(id unreadableID) bool { return id.Name == "" })...)
		}
	}
	return found, nil
}

func (s *Objects) fetchRetired(ctx context.Context) (m *message, err error) {
	err = s.retry(ctx, func(ctx context.Context) (err error) {
		_, m, err = s.readRetired(ctx)
		return err
	})
	return m, err
}

// An account is an owner's usage as it is stored, and as its names add up.
type account struct {
	owner           gateway.Owner
	message         *message // of the usage
	stored, counted record.Usage
	damage          error
}

func (a account) balances() bool {
	return a.damage == nil && a.stored.Items == a.counted.Items && a.stored.Bytes == a.counted.Bytes
}

func (a account) omission() gateway.Omission {
	if a.damage != nil {
		return gateway.Omission{Cause: a.damage.Error()}
	}
	return gateway.Omission{Cause: fmt.Sprintf("the owner %v has stored %d items of %d bytes, and the stream holds %d of %d bytes",
		a.owner, a.stored.Items, a.stored.Bytes, a.counted.Items, a.counted.Bytes)}
}

// auditRounds bounds the attempts to find an owner at rest.
const auditRounds = 8

// miscounts returns the accounts that do not balance. It reads the heads in the stream's order,
// and then again those that have changed. Every change replaces its owner's usage, so the count
// is exact for an owner whose usage was the same before and after a round.
func (s *Objects) miscounts(ctx context.Context) (found []account, _ error) {
	subjects, err := s.matching(ctx, s.subjects.usages())
	if err != nil {
		return nil, err
	}
	l := ledger{heads: map[string]record.Head{}}
	if err := s.readOn(ctx, &l); err != nil {
		return nil, err
	}
	owners := l.totals()
	for _, subject := range subjects {
		owners[s.subjects.ownerIn(subject)] = record.Usage{}
	}
	unsettled := slices.Collect(maps.Keys(owners))
	earlier := map[gateway.Owner]*message{}
	for round := 0; round < auditRounds && len(unsettled) > 0; round++ {
		if err := s.readOn(ctx, &l); err != nil {
			return nil, err
		}
		totals, again := l.totals(), []gateway.Owner(nil)
		for _, owner := range unsettled {
			a := account{owner: owner, counted: totals[owner]}
			a.damage = s.retry(ctx, func(ctx context.Context) (err error) {
				a.stored, a.message, err = s.readUsage(ctx, owner)
				return err
			})
			switch before := earlier[owner]; {
			case a.damage != nil && !record.IsDamage(a.damage):
				return nil, a.damage
			case a.balances():
			case before != nil && before.Sequence == a.message.Sequence:
				found = append(found, a)
			default:
				earlier[owner], again = a.message, append(again, owner)
			}
		}
		unsettled = again
	}
	return found, nil
}

// A ledger has the heads that can be read, by name, up to a sequence of the stream.
type ledger struct {
	heads map[string]record.Head
	read  uint64
}

// readOn brings a ledger up to the end of the stream.
func (s *Objects) readOn(ctx context.Context, l *ledger) error {
	end, err := s.lastMark(ctx)
	if err != nil {
		return err
	}
	for m, err := range s.between(ctx, l.read, end.Sequence, s.subjects.headsUnder("")) {
		if err != nil {
			return err
		}
		h, err := headOf(m)
		if err != nil {
			h = record.Head{}
		}
		l.heads[s.subjects.nameOf(m.Subject)] = h
	}
	l.read = end.Sequence
	return nil
}

func (l ledger) totals() map[gateway.Owner]record.Usage {
	totals := map[gateway.Owner]record.Usage{}
	for _, h := range l.heads {
		if h.Exists() {
			totals[h.Owner] = totals[h.Owner].Plus(price.Of(h))
		}
	}
	return totals
}
