package authority

import (
	"slices"

	"github.com/tarn/tarn/abe"
)

// Rotate begins a new epoch, with new secrets for what keys issued for the given
// addresses would hold, or for everything if none is given. Holders must refresh.
func (a *Authority) Rotate(scope ...abe.Address) (Report, error) {
	return a.repair(func(s *state) error {
		if s.restored { // which has replaced all that can be
			return nil
		}
		return s.rotate("rotate its secrets", scope...)
	})
}

// Prune forgets the secrets that had been replaced when the given epoch began.
// Keys issued or refreshed afterwards are smaller, and open no object that needs
// those secrets; reseal such objects first.
func (a *Authority) Prune(epoch uint32) (Report, error) {
	return a.update(func(s *state) error {
		rotator, err := capable[abe.Rotator](s, "prune its secrets")
		if err != nil {
			return err
		}
		return rotator.Prune(epoch)
	})
}

// A rotation is the secrets that a change replaces. However many holders it replaces or
// admits from now on, a change rotates once.
type rotation struct {
	master abe.Rotator
	scope  []abe.Address // a zero address stands for all
}

// rotate has the secrets within scope replaced before the next key is made.
func (s *state) rotate(purpose string, scope ...abe.Address) error {
	rotator, err := capable[abe.Rotator](s, purpose)
	if err != nil {
		return err
	}
	if s.rotation == nil {
		s.rotation = &rotation{master: rotator}
		s.publicChanged()
		s.rotated = s.revision
		// Whatever the scope, all keys share the secret behind the policy *.
		s.outdate(func(*Holder) bool { return true })
	}
	if len(scope) == 0 {
		scope = []abe.Address{{}}
	}
	s.rotation.scope = append(s.rotation.scope, scope...)
	return nil
}

// epoch returns the epoch in which the change under way ends.
func (s *state) epoch() uint32 {
	if s.rotation != nil {
		return s.master.Info().Epoch + 1
	}
	return s.master.Info().Epoch
}

func (s *state) finishRotation() error {
	r := s.rotation
	if r == nil {
		return nil
	}
	s.rotation = nil
	if slices.ContainsFunc(r.scope, func(a abe.Address) bool { return a.Kind() == 0 }) {
		return r.master.Rotate()
	}
	return r.master.Rotate(r.scope...)
}
