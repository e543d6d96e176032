package authority

import (
	"errors"
	"fmt"
	"slices"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/policy"
)

// AddDimension adds a dimension. Keys already issued hold nothing of it.
func (a *Authority) AddDimension(name string, ordered bool, values ...string) (Report, error) {
	return a.edit(func(s *state) (*policy.Structure, error) {
		if scheme := a.Scheme(); ordered && !scheme.Order {
			return nil, fmt.Errorf("%w: %v cannot use an ordered dimension", errors.ErrUnsupported, scheme.ID)
		}
		s.outdate(func(h *Holder) bool { return h.Address.Kind() == abe.ByPolicy })
		return s.structure().AddDimension(name, ordered, values...)
	})
}

// A Rank places a new value in an ordered dimension, which decides who holds it.
// Exactly one field is set there, and none in a dimension without order.
type Rank struct {
	Above  string // the value directly below the new one
	Lowest bool
}

// ErrRank reports a [Rank] that does not fit its dimension.
var ErrRank = errors.New("the rank does not fit the dimension")

// in returns the value of d that a new one follows, or "" if it comes first.
func (r Rank) in(d policy.Dimension) (string, error) {
	switch placed := r != (Rank{}); {
	case r.Above != "" && r.Lowest:
		return "", fmt.Errorf("%w: a value cannot be both lowest and above another", ErrRank)
	case len(d.Values) == 0:
	case d.Ordered && !placed:
		return "", fmt.Errorf("%w: %q is ordered, so a new value needs a place", ErrRank, d.Name)
	case !d.Ordered && placed:
		return "", fmt.Errorf("%w: %q is not ordered", ErrRank, d.Name)
	case !d.Ordered:
		return d.Values[len(d.Values)-1].Name, nil
	}
	return r.Above, nil
}

// AddAttribute adds a value to a dimension. Holders of a higher value or of the
// whole dimension gain it when they refresh.
func (a *Authority) AddAttribute(attribute policy.Attribute, rank Rank) (Report, error) {
	return a.edit(func(s *state) (*policy.Structure, error) {
		added := policy.NewSet(attribute).Attributes()[0]
		d := dimensionOf(s.structure(), added)
		above, err := rank.in(d)
		if err != nil {
			return nil, err
		}
		next, err := s.structure().Add(added, above)
		if err != nil {
			return nil, err
		}
		s.outdate(func(h *Holder) bool {
			held, _ := next.Expand(h.Address.Attributes) // the records name only what exists
			return h.Address.Kind() == abe.ByPolicy || held.Contains(added) || a.Scheme().Negation && listsLacks(held, d)
		})
		return next, nil
	})
}

// listsLacks reports whether a key satisfies negations in d by listing the values
// that it lacks, and so must learn of a new one.
func listsLacks(held policy.Set, d policy.Dimension) bool {
	values := held.Values(d.Name)
	if len(values) != 1 {
		return len(values) > 1
	}
	return d.Ordered || slices.ContainsFunc(d.Values, func(v policy.Value) bool { return v.Name == values[0] && v.IsRandom() })
}

// RenameAttribute gives a value another name. Every key and object keeps working.
func (a *Authority) RenameAttribute(attribute policy.Attribute, name string) (Report, error) {
	return a.edit(func(s *state) (*policy.Structure, error) {
		r := s.noteRename(attribute, name)
		s.replaceAttribute(attribute, r.heirs(), r.leaf)
		return s.structure().Rename(attribute, name)
	})
}

// DisableAttribute stops new objects being sealed to an attribute, for good. Keys
// for it still open the old ones.
func (a *Authority) DisableAttribute(attribute policy.Attribute) (Report, error) {
	return a.edit(func(s *state) (*policy.Structure, error) {
		s.noteRename(attribute, "")
		return s.structure().Disable(attribute)
	})
}

// DeleteAttribute removes an attribute from the structure and from every holder's
// record, so that adding the name again grants it to nobody. A holder of an ordered
// value keeps those below it. Keys issued or refreshed afterwards do not open what
// was sealed to the attribute.
func (a *Authority) DeleteAttribute(attribute policy.Attribute) (Report, error) {
	return a.edit(func(s *state) (*policy.Structure, error) {
		next, err := s.structure().Delete(attribute)
		if err != nil {
			return nil, err
		}
		deleted, _ := s.structure().Lookup(attribute) // Delete found it
		d := dimensionOf(s.structure(), policy.NewSet(attribute).Attributes()[0])
		var heirs []policy.Attribute
		if rank := slices.Index(d.Values, deleted); d.Ordered && rank > 0 {
			heirs = append(heirs, policy.Attribute{Dimension: d.Name, Value: d.Values[rank-1].Name})
		}
		for _, h := range s.holders {
			h.heldMore = h.heldMore || s.includes(h.Address.Attributes, policy.NewSet(attribute))
		}
		s.replaceAttribute(attribute, heirs, s.noteRename(attribute, "").leaf)
		return next, nil
	})
}

// edit adopts the structure that change returns.
func (a *Authority) edit(change func(*state) (*policy.Structure, error)) (Report, error) {
	return a.update(func(s *state) error {
		editor, err := capable[abe.Editor](s, "change its attributes")
		if err != nil {
			return err
		}
		s.publicChanged()
		next, err := change(s)
		if err != nil {
			return err
		}
		s.unregistered = true // a holder of a whole dimension gains its new values
		return editor.SetStructure(next)
	})
}

func (s *state) structure() *policy.Structure {
	if editor, ok := s.master.(abe.Editor); ok {
		return editor.Structure()
	}
	return nil
}

// dimensionOf returns the dimension of a, which is empty if the structure lacks it.
func dimensionOf(s *policy.Structure, a policy.Attribute) policy.Dimension {
	for _, d := range s.Dimensions() {
		if d.Name == a.Dimension {
			return d
		}
	}
	return policy.Dimension{}
}

// replaceAttribute rewrites every record that names old.
func (s *state) replaceAttribute(old policy.Attribute, inSets []policy.Attribute, inPolicies func(leaf policy.Policy) policy.Policy) {
	for _, h := range s.holders {
		h.Address = replaceIn(h.Address, old, inSets, inPolicies)
	}
}

func replaceIn(a abe.Address, old policy.Attribute, inSets []policy.Attribute, inPolicies func(leaf policy.Policy) policy.Policy) abe.Address {
	isOld := policy.NewSet(old).Contains
	if held := a.Attributes.Attributes(); slices.ContainsFunc(held, isOld) {
		a.Attributes = policy.NewSet(append(slices.DeleteFunc(held, isOld), inSets...)...)
	}
	a.Policy = a.Policy.Rewrite(func(leaf policy.Policy) policy.Policy {
		if isOld(leaf.Attribute()) {
			return inPolicies(leaf)
		}
		return leaf
	})
	return a
}

// outdate marks the keys of the matching holders as needing a refresh.
func (s *state) outdate(match func(*Holder) bool) {
	for _, h := range s.holders {
		if h.Status == StatusRevoked || !match(h) {
			continue
		}
		h.due = s.revision // whatever its status: its device may be fetching a key just now
		if h.Status == StatusCurrent {
			h.Status = StatusOutdated
		}
	}
}
