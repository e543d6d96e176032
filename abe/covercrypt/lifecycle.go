package covercrypt

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/covercrypt/internal/rights"
	"github.com/tarn/tarn/abe/policy"
)

// Rotate begins an epoch, with a fresh random seed, for the rights that keys
// issued for the addresses would hold, or for all rights if none is given. Its
// cost does not depend on how many those are.
func (m *MasterKey) Rotate(scope ...abe.Address) error {
	rotated, err := m.union(scope)
	if err != nil {
		return err
	}
	if err := m.Skip(m.epoch, 1); err != nil {
		return err
	}
	m.history.Begin(m.epoch, rotated, nil)
	return nil
}

// Skip moves the epoch on and changes no secret. The secrets that a forgotten state had in
// those epochs were random, so no key from here opens what they sealed.
func (m *MasterKey) Skip(reached, unseen uint32) error {
	reached = max(reached, m.epoch)
	if reached > math.MaxUint32-unseen {
		return errors.New("the authority has run out of epochs")
	}
	m.epoch = reached + unseen
	return nil
}

// RootSecret returns the master scalar, which no rotation replaces.
func (m *MasterKey) RootSecret() ([]byte, error) { return m.master.S.Bytes(), nil }

// union returns the rights of keys for the addresses, or all if there are none.
func (m *MasterKey) union(addresses []abe.Address) (union rights.Scope, err error) {
	if len(addresses) == 0 {
		return m.space.All(), nil
	}
	for _, a := range addresses {
		scope, err := m.scope(a)
		if err != nil {
			return nil, err
		}
		union = union.With(scope...)
	}
	return union, nil
}

// Prune forgets the secrets that had been replaced when the epoch began, and
// erases each seed that no right uses any more. A seed that some right still
// uses could derive the forgotten secrets again, so to be rid of them for good,
// rotate all rights first.
func (m *MasterKey) Prune(epoch uint32) error { return m.prune(epoch) }

// prune is Prune for only the rights that keys issued for the addresses would
// hold, as in the reference.
func (m *MasterKey) prune(epoch uint32, scope ...abe.Address) error {
	if epoch > m.epoch {
		return fmt.Errorf("epoch %d has not begun; the authority is in epoch %d", epoch, m.epoch)
	}
	pruned, err := m.union(scope)
	if err != nil {
		return err
	}
	m.history.Prune(epoch, pruned, m.space)
	return nil
}

// Structure returns the current structure.
func (m *MasterKey) Structure() *policy.Structure { return m.structure }

// SetStructure adopts an edited structure. The rights of new attributes get a
// fresh seed, those of deleted ones are forgotten, and all others keep their
// secrets.
func (m *MasterKey) SetStructure(s *policy.Structure) error {
	if s == nil {
		return errors.New("covercrypt needs a structure")
	}
	next := newLayout(s)
	for id, now := range next.places {
		if was, existed := m.places[id]; existed && was.Dimension != now.Dimension || !existed && id < m.nextID {
			return fmt.Errorf("%v has the id of another attribute, so the structure was not derived from the authority's", now.Attribute)
		}
	}
	known := m.space.All()[0].Intersect(next.space.All()[0])
	for _, dimension := range next.space {
		if added := slices.DeleteFunc(slices.Clone(dimension), known.Has); len(added) > 0 {
			known = known.Union(added)
			m.history.Begin(m.epoch, rights.Scope{known}, added)
		}
	}
	m.layout, m.nextID = next, max(m.nextID, next.unusedID())
	m.history.Sweep(m.space)
	return nil
}

// Trace returns the holder that a key was issued to, even if its identifier was
// rescaled. Two holders together can make an identifier that belongs to neither.
func (m *MasterKey) Trace(leaked abe.UserKey) (string, error) {
	k, ok := leaked.(*UserKey)
	if !ok {
		return "", fmt.Errorf("a key for %v cannot be traced by a Covercrypt authority", leaked.Info().Scheme)
	}
	if len(m.master.T) < 2 {
		return "", errors.New("the authority has one tracer, so all its keys have the same identifier")
	}
	i := slices.IndexFunc(m.holders, func(h *holder) bool { return h.id.Proportional(k.ring.Identifier) })
	switch {
	case i >= 0 && m.holders[i].name != "":
		return m.holders[i].name, nil
	case i >= 0:
		return "", fmt.Errorf("the key has identifier number %d of the imported master key, which recorded no names", i+1)
	case k.Info().Authority != m.Info().Authority:
		return "", fmt.Errorf("the key is from authority %v, not this one", k.Info().Authority)
	}
	return "", errors.New("the key's identifier matches no holder: two holders may have made it together, or it was issued after this copy of the master key was saved")
}
