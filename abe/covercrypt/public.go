package covercrypt

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/covercrypt/internal/core"
	"github.com/tarn/tarn/abe/covercrypt/internal/rights"
	"github.com/tarn/tarn/abe/covercrypt/internal/wire"
	"github.com/tarn/tarn/abe/policy"
)

// params is what a master key and its public keys have in common.
type params struct {
	layout
	tracers *core.Tracers
	kem     core.KEM
	// classic is the imported attributes that do not ask for ML-KEM.
	classic rights.Set
	// postQuantum promises that every encapsulation is hybrid.
	postQuantum bool
	epoch       uint32
}

func (p *params) info() abe.Info {
	return abe.Info{Scheme: abe.Covercrypt, Authority: authorityID(p.tracers), PostQuantum: p.postQuantum, Epoch: p.epoch}
}

// kemOf returns the KEM for a new secret of the right. The reference makes a
// right hybrid if one of its attributes is, which leaves the empty right, and so
// the policy *, always classic. Here the empty right follows its authority.
func (p *params) kemOf(right rights.Right) core.KEM {
	return p.kem.If(right == "" || !p.classic.Includes(right.Set()))
}

// A PublicKey holds the public keys of all of an authority's rights, or of a
// slice of them. It implements [abe.PublicKey], and is safe for concurrent use.
// It gets faster over its first few uses, as it builds tables.
type PublicKey struct {
	params
	rights []wire.PublicRight // in ascending order
	slice  bool
}

// Info describes the key. If it says post-quantum, so is everything sealed.
func (k *PublicKey) Info() abe.Info { return k.info() }

// Rights returns the number of rights that the key can seal to.
func (k *PublicKey) Rights() int { return len(k.rights) }

// Encapsulate returns a fresh secret for the keys that satisfy to.Policy. The
// result shows how many clauses the policy has, but not what they are.
func (k *PublicKey) Encapsulate(to abe.Address) (abe.Encapsulation, error) {
	if err := to.Require(abe.ByPolicy); err != nil {
		return abe.Encapsulation{}, err
	}
	targets, err := k.lookup(to.Policy)
	if err != nil {
		return abe.Encapsulation{}, err
	}
	return k.encapsulate(core.Format15, targets)
}

// lookup returns the public key of each clause of p.
func (k *PublicKey) lookup(p policy.Policy) (found []wire.PublicRight, err error) {
	defer func() {
		if err != nil && k.slice {
			err = fmt.Errorf("%w (this public key is a slice, made for certain policies; the authority can export another)", err)
		}
	}()
	clauses, err := k.clauses(p)
	if err != nil {
		return nil, err
	}
	targets, err := k.targets(clauses)
	if err != nil {
		return nil, err
	}
	for _, right := range targets {
		i, ok := slices.BinarySearchFunc(k.rights, right, func(r wire.PublicRight, right rights.Right) int {
			return cmp.Compare(r.Right, right)
		})
		if !ok {
			return nil, fmt.Errorf("no public key for the clause %v", k.policyOf(right))
		}
		found = append(found, k.rights[i])
	}
	return found, nil
}

// encapsulate is hybrid if every target is. One classic target would give the
// secret away to a quantum attacker, whatever protects the others.
func (k *PublicKey) encapsulate(f core.Format, targets []wire.PublicRight) (abe.Encapsulation, error) {
	kem := k.kem
	keys := make([]*core.Public, len(targets))
	for i, target := range targets {
		keys[i] = target.Key
		if target.Key.KEM() != core.Classic {
			continue
		}
		if k.postQuantum {
			return abe.Encapsulation{}, fmt.Errorf("the clause %v has no ML-KEM key, so the result would not be post-quantum; "+
				"add a hybrid attribute to it, or allow classic sealing when importing the key", k.policyOf(target.Right))
		}
		kem = core.Classic
	}
	secret, e, err := k.tracers.Encapsulate(f, kem, keys)
	if err != nil {
		return abe.Encapsulation{}, err
	}
	return abe.Encapsulation{Secret: secret, Ciphertext: wire.AppendEncapsulation(nil, e), PostQuantum: kem != core.Classic}, nil
}
