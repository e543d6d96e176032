package keyfetch

import (
	"errors"
	"fmt"
	"slices"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/authority"
	"github.com/tarn/tarn/abe/policy"
)

var errRetired = errors.New("the authority has disabled or deleted what it needs; seal to something else, or fetch the key again if the name is back")

// A renamingKey seals to an address in the names that held when the key was first fetched.
// A sealer is given its policy once, and a name may since have gone, or passed to other readers.
type renamingKey struct {
	abe.PublicKey
	renames authority.Renames
}

func (k renamingKey) Encapsulate(to abe.Address) (abe.Encapsulation, error) {
	now := k.renames.Apply(to)
	if now.Kind() == 0 && to.Kind() != 0 {
		return abe.Encapsulation{}, fmt.Errorf("cannot seal to %v: %w", to, errRetired)
	}
	return k.PublicKey.Encapsulate(now)
}

// Join puts the authorities' renames in one list, since no two of them share a dimension.
func (k renamingKey) Join(others ...abe.PublicKey) (abe.PublicKey, error) {
	joiner, ok := k.PublicKey.(abe.PublicKeyJoiner)
	if !ok {
		return nil, fmt.Errorf("%v seals under one public key, and was given %d", k.Info().Scheme, len(others)+1)
	}
	others = slices.Clone(others)
	for i, other := range others {
		if r, ok := other.(renamingKey); ok {
			others[i] = r.PublicKey
			if r.Info().Authority != k.Info().Authority {
				k.renames = slices.Concat(k.renames, r.renames)
			}
		}
	}
	joined, err := joiner.Join(others...)
	return renamingKey{joined, k.renames}, err
}

// renamedScope returns what is left of a slice's policies. If nothing is, it asks for the
// least that a slice can be, since no policy at all would stand for the whole key.
func renamedScope(policies []policy.Policy, renames authority.Renames) (left []policy.Policy) {
	for _, p := range policies {
		if now := renames.Apply(abe.Address{Policy: p}).Policy; !now.IsZero() {
			left = append(left, now)
		}
	}
	if len(left) == 0 && len(policies) > 0 {
		return []policy.Policy{policy.Anyone()}
	}
	return left
}

// reportRenames tells of those that a sealer's addresses follow from now on.
func (k *Keeper) reportRenames(old, next *key) {
	for _, to := range k.addresses() {
		was, now := old.renames.Apply(to), next.renames.Apply(to)
		if now.Kind() != 0 && now.String() != was.String() {
			k.logf("the authority has changed its attributes, so what is for %v is now sealed to %v", to, now)
		}
	}
}

// A storedRename is an [authority.Rename] as JSON.
type storedRename struct {
	Revision  uint64 `json:"revision"`
	Dimension string `json:"dimension"`
	From      string `json:"from"`
	To        string `json:"to,omitempty"`
}

func storedRenames(renames authority.Renames) (stored []storedRename) {
	for _, r := range renames {
		stored = append(stored, storedRename{r.Revision, r.From.Dimension, r.From.Value, r.To})
	}
	return stored
}

func loadedRenames(stored []storedRename) (renames authority.Renames) {
	for _, r := range stored {
		renames = append(renames, authority.Rename{Revision: r.Revision, From: policy.Attribute{Dimension: r.Dimension, Value: r.From}, To: r.To})
	}
	return renames
}
