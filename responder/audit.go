package responder

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/store"
)

// Audit reads all of the store, which it reaches as Backup does. It returns a
// [*gateway.IncompleteError] that lists the damage, or a [gateway.ErrDamaged] if there
// is so much that the store does not open.
func (s Storage) Audit(ctx context.Context) (gateway.Tally, error) {
	if err := s.validate(); err != nil {
		return gateway.Tally{}, err
	}
	if s.Objects == "" {
		if o, err := Admin(s.State).call(ctx, "/audit", nil, nil); !errors.Is(err, ErrNotRunning) {
			return o.Tally, err
		}
	}
	return s.with(ctx, mustExist, func(objects gateway.Store) (gateway.Tally, error) { return audit(ctx, objects) })
}

func audit(ctx context.Context, objects gateway.Store) (_ gateway.Tally, err error) {
	var found []gateway.Omission
	if auditor, ok := objects.(interface {
		Audit(context.Context) ([]gateway.Omission, error)
	}); ok {
		// This comes first, as it can say why nothing may be read.
		if found, err = auditor.Audit(ctx); err != nil {
			return gateway.Tally{}, err
		}
	}
	tally, err := gateway.Check(ctx, objects)
	if incomplete, damaged := errors.AsType[*gateway.IncompleteError](err); damaged {
		found, err = append(incomplete.Omissions, found...), nil
	}
	if err == nil && len(found) > 0 {
		err = &gateway.IncompleteError{Omissions: found}
	}
	return tally, err
}

// Repair gives up what is damaged, and returns what that was. A state folder is rebuilt, while
// no responder has it open, and its old files go to the folder aside. In a fleet, Repair frees
// the names that cannot be deleted, counts each owner's usage again, and goes on without writes that
// the stream has lost.
func (s Storage) Repair(ctx context.Context) (aside string, lost []gateway.Omission, err error) {
	if err := s.validate(); err != nil {
		return "", nil, err
	}
	if s.Objects == "" {
		return store.RepairObjects(ctx, s.State)
	}
	objects, err := s.open(ctx, slog.New(slog.DiscardHandler), mustExist)
	if err != nil {
		return "", nil, err
	}
	err = fmt.Errorf("repairing that store: %w", errors.ErrUnsupported)
	if r, ok := objects.(interface {
		Repair(context.Context) ([]gateway.Omission, error)
	}); ok {
		lost, err = r.Repair(ctx)
	}
	return "", lost, errors.Join(err, objects.Close())
}
