package authority

import (
	"slices"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/policy"
	"github.com/tarn/tarn/internal/cbor"
)

// A Rename says what has become of an attribute's name. A sealer needs that to keep its
// policy's meaning under a later public key.
type Rename struct {
	// Revision is that of the first public key to show the change.
	Revision uint64
	From     policy.Attribute
	// To is the value's new name, or empty if it was disabled or deleted.
	To string
}

// Renames are in order of revision.
type Renames []Rename

func (s *state) noteRename(from policy.Attribute, to string) Rename {
	r := Rename{s.revision, from, to}
	s.renames = append(s.renames, r)
	return r
}

// RenamesTo returns the renames after a revision, for an enrolled peer. It fails as
// [Authority.Enrolled] does.
func (a *Authority) RenamesTo(peer string, after uint64) (Renames, error) {
	s, _, err := a.serving(peer)
	if err != nil {
		return nil, err
	}
	return s.renames.Between(after, s.revision), nil
}

// Between returns a copy of the renames after one revision, up to and including another.
func (list Renames) Between(after, last uint64) Renames {
	return slices.DeleteFunc(slices.Clone(list), func(r Rename) bool { return r.Revision <= after || r.Revision > last })
}

// Apply returns an address for sealing in the names that follow the renames. Whatever needs
// a disabled or deleted attribute is left out, so the result admits nobody new, and is zero
// if nothing is left.
func (list Renames) Apply(to abe.Address) abe.Address {
	for _, r := range list {
		to = replaceIn(to, r.From, r.heirs(), r.leaf)
	}
	return to
}

func (r Rename) heirs() []policy.Attribute {
	if r.To == "" {
		return nil
	}
	return []policy.Attribute{{Dimension: r.From.Dimension, Value: r.To}}
}

// leaf returns what takes the place of a policy's leaf that names r.From.
func (r Rename) leaf(old policy.Policy) policy.Policy {
	switch heirs := r.heirs(); {
	case heirs == nil:
		return policy.Policy{}
	case old.Op() == policy.OpLacks:
		return policy.Lacks(heirs[0])
	default:
		return policy.Holds(heirs[0])
	}
}

// MarshalBinary returns the list as CBOR.
func (list Renames) MarshalBinary() ([]byte, error) { return list.append(nil), nil }

// UnmarshalBinary undoes MarshalBinary.
func (list *Renames) UnmarshalBinary(data []byte) error {
	r := cbor.NewReader(data)
	*list = readRenames(r)
	return r.Close()
}

func (list Renames) append(b []byte) []byte {
	b = cbor.AppendArray(b, len(list))
	for _, r := range list {
		b = cbor.AppendUint(cbor.AppendArray(b, 4), r.Revision)
		b = cbor.AppendText(cbor.AppendText(cbor.AppendText(b, r.From.Dimension), r.From.Value), r.To)
	}
	return b
}

func readRenames(r *cbor.Reader) (list Renames) {
	for n := r.Array(); n > 0 && r.Err() == nil; n-- {
		r.FixedArray(4)
		list = append(list, Rename{r.Uint(), policy.Attribute{Dimension: r.Text(), Value: r.Text()}, r.Text()})
	}
	return list
}
