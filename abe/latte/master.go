package latte

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/internal/crypto/lattecore"
	"github.com/tarn/tarn/internal/crypto/ntru"
	"github.com/tarn/tarn/internal/crypto/ntru/gauss"
	"github.com/tarn/tarn/internal/crypto/redact"
)

const seedSize = 32

// A masterKey is the root or a site: a short basis of the vectors with
// v[0] + v[1]·A_0 + ... = 0, along the chain of its own path.
//
// Two keys for one identity would differ by a short vector of that lattice. So
// all that a masterKey hands out is drawn from its seed and the identity alone,
// and a change to any step of that drawing needs a new format.
type masterKey struct {
	public   *publicKey
	path     path // empty for the root
	seed     [seedSize]byte
	basis    ntru.Basis
	trapdoor ntru.Trapdoor

	lastSite atomic.Pointer[masterKey] // spares a root a delegation for each device of one site
}

func generateRoot(set *lattecore.Set, seed [seedSize]byte) (*masterKey, error) {
	basis := ntru.Generate(gauss.NewSampler(derive("basis", seed, nil)), set.Ring(), set.Sigma[0])
	h, _ := basis.Public(set.Ring()) // Generate has checked f
	return newMasterKey(newPublicKey(set, h), nil, seed, basis)
}

// newMasterKey checks that basis is a trapdoor for the path under the public key.
func newMasterKey(public *publicKey, at path, seed [seedSize]byte, basis ntru.Basis) (*masterKey, error) {
	ring, chain := public.set.Ring(), public.chain(at)
	for _, row := range basis {
		sum := ring.SubFrom(residue(ring, ring.EvaluateAll(row[1:]), chain), ring.Reduce(ntru.Negate(row[0])))
		if (ntru.Vector{sum}).SquaredNorm() != 0 {
			return nil, errors.New("the basis does not belong to its public key")
		}
	}
	trapdoor, err := ntru.NewTrapdoor(basis, public.set.Sampling(len(at)+1))
	if err != nil {
		return nil, err
	}
	return &masterKey{public: public, path: at, seed: seed, basis: basis, trapdoor: trapdoor}, nil
}

func (k *masterKey) Info() abe.Info                 { return k.public.Info() }
func (k *masterKey) Public() (abe.PublicKey, error) { return k.public, nil }

func (k *masterKey) String() string {
	if len(k.path) > 0 {
		return fmt.Sprintf("site %q: %v", k.path, k.public)
	}
	return k.public.String()
}

func (k *masterKey) Format(f fmt.State, _ rune) { redact.As(f, k.String()) }

func (k *masterKey) Issue(grant abe.Grant) (abe.UserKey, error) {
	if err := grant.Require(abe.ByIdentity, 0); err != nil {
		return nil, err
	}
	to, err := addressPath(k.public.set, grant.Address)
	if err != nil {
		return nil, err
	}
	if len(to) <= len(k.path) || !slices.Equal(to[:len(k.path)], k.path) {
		return nil, fmt.Errorf("this site issues only identities like %q, and %q is not one", k.path.String()+"/device", to)
	}
	parent := k
	if len(to) > len(k.path)+1 {
		if parent, err = k.site(to[:1]); err != nil {
			return nil, err
		}
	}
	t := parent.trapdoor.Preimage(gauss.NewSampler(derive("extract", parent.seed, to)), k.public.hashPath(to))
	key, err := newUserKey(k.public, to, t[1:])
	if err != nil {
		return nil, err
	}
	return key, nil
}

func (k *masterKey) Delegate(identity string) (abe.MasterKey, error) {
	switch {
	case !k.public.set.Hierarchical():
		return nil, fmt.Errorf("%v is flat, and only a hierarchy can delegate: %w", k.public.set, errors.ErrUnsupported)
	case len(k.path) > 0:
		return nil, fmt.Errorf("this is the site %q, and only the root can delegate", k.path)
	}
	to, err := parsePath(k.public.set, identity)
	if err != nil {
		return nil, err
	}
	if len(to) != 1 {
		return nil, fmt.Errorf("%q names a device: delegate to its site, %q", to, to[0])
	}
	return asMaster(k.site(to))
}

// site returns the master key of one of the root's sites.
func (k *masterKey) site(to path) (*masterKey, error) {
	if last := k.lastSite.Load(); last != nil && slices.Equal(last.path, to) {
		return last, nil
	}
	set, stream := k.public.set, derive("delegate", k.seed, to)
	var seed [seedSize]byte
	stream.Read(seed[:])
	basis := ntru.Extend(gauss.NewSampler(stream), k.trapdoor, set.Ring(), set.Sigma[1], k.public.hashPath(to))
	site, err := newMasterKey(k.public, to, seed, basis)
	if err != nil {
		return nil, err
	}
	k.lastSite.Store(site)
	return site, nil
}
