package rw15

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/internal/bls"
	"github.com/tarn/tarn/abe/internal/fo"
	"github.com/tarn/tarn/abe/internal/label"
	"github.com/tarn/tarn/abe/internal/lsss"
	"github.com/tarn/tarn/abe/policy"
)

const maxAuthorities = 64

// A publicKey is one or more authorities, in the order of their digests.
type publicKey []*authority

type authority struct {
	*parameters
	space label.Space
}

func (a *authority) id() abe.AuthorityID { return a.digest.Info(abe.RW15, 0).Authority }

func (a *authority) marshal() []byte { return a.space.AppendPublic(slices.Clone(a.encoded)) }

// Info gives several authorities an id of their own, and their latest epoch.
func (k publicKey) Info() abe.Info {
	if len(k) == 1 {
		return k[0].digest.Info(abe.RW15, k[0].space.Epochs.Current)
	}
	var digests []byte
	var epoch uint32
	for _, a := range k {
		digests, epoch = append(digests, a.digest[:]...), max(epoch, a.space.Epochs.Current)
	}
	return fo.NewDigest(abe.RW15, digests).Info(abe.RW15, epoch)
}

func (k publicKey) MarshalBinary() ([]byte, error) {
	if len(k) > 1 {
		return nil, errJoined
	}
	return k[0].marshal(), nil
}

func (k publicKey) Join(others ...abe.PublicKey) (abe.PublicKey, error) {
	all := slices.Clone(k)
	for _, other := range others {
		authorities, ok := other.(publicKey)
		if !ok {
			return nil, fmt.Errorf("a %v public key cannot be joined with rw15's", other.Info().Scheme)
		}
		all = append(all, authorities...)
	}
	slices.SortFunc(all, func(a, b *authority) int { return bytes.Compare(a.digest[:], b.digest[:]) })
	all = slices.CompactFunc(all, func(a, b *authority) bool {
		return a.space.Epochs.Current == b.space.Epochs.Current && bytes.Equal(a.marshal(), b.marshal())
	})
	if len(all) > maxAuthorities {
		return nil, fmt.Errorf("%d authorities are over the limit of %d", len(all), maxAuthorities)
	}
	for i, a := range all {
		if i > 0 && a.digest == all[i-1].digest {
			return nil, fmt.Errorf("authority %v has two different public keys here; give only its latest", a.id())
		}
		// Were it to take every dimension that no other lists, a misspelling
		// would hand it the object.
		if len(all) > 1 && a.space.Structure() == nil {
			return nil, fmt.Errorf("authority %v was set up without a structure, so nothing says which dimensions are its own", a.id())
		}
	}
	return all, nil
}

func (k publicKey) Encapsulate(to abe.Address) (abe.Encapsulation, error) {
	if err := to.Require(abe.ByPolicy); err != nil {
		return abe.Encapsulation{}, err
	}
	p, owners, err := k.resolve(to.Policy)
	if err != nil {
		return abe.Encapsulation{}, err
	}
	a := &address{policy: p}
	a.program, err = lsss.Compile(p)
	if err != nil {
		return abe.Encapsulation{}, err
	}
	for _, owner := range owners {
		named := namedAuthority{owner.parameters, owner.space.Epochs.Current}
		if !slices.Contains(a.authorities, named) {
			a.authorities = append(a.authorities, named)
		}
		a.owners = append(a.owners, byte(slices.Index(a.authorities, named)))
	}
	return a.encryption(a.append(nil)).Encapsulate(func(s *bls.Scalar) *bls.GT { return bls.Exp(generatorT(), s) }), nil
}

// resolve returns p over labels, with the authority of each of its leaves.
func (k publicKey) resolve(p policy.Policy) (_ policy.Policy, owners []*authority, err error) {
	if p.Op() == policy.OpAnyone {
		return label.AnyOf(slices.Repeat([]policy.Attribute{anyone}, len(k))), k, nil
	}
	p = p.Rewrite(func(leaf policy.Policy) policy.Policy {
		var owner *authority
		if err == nil && len(owners) <= lsss.MaxRows { // past that, compiling refuses the policy
			if owner, err = k.owner(leaf.Attribute().Dimension); err == nil {
				leaf, err = owner.space.ObjectPolicy(leaf)
			}
		}
		for range leaf.Leaves() {
			owners = append(owners, owner)
		}
		return leaf
	})
	return p, owners, err
}

func (k publicKey) owner(dimension string) (*authority, error) {
	var owners []*authority
	var known []string
	for _, a := range k {
		if a.space.Structure() == nil {
			return a, nil // and it is alone
		}
		for _, d := range a.space.Structure().Dimensions() {
			if known = append(known, d.Name); d.Name == dimension {
				owners = append(owners, a)
			}
		}
	}
	switch len(owners) {
	case 1:
		return owners[0], nil
	case 0:
		return nil, unownedError(dimension, known)
	}
	return nil, fmt.Errorf("authorities %v and %v both have the dimension %q, so the policy is ambiguous", owners[0].id(), owners[1].id(), dimension)
}

func unownedError(dimension string, known []string) error {
	const shown = 12
	if slices.Sort(known); len(known) > shown {
		known = append(known[:shown], "...")
	}
	return fmt.Errorf("no public key here has the dimension %q (they have %s); add that of its authority", dimension, strings.Join(known, ", "))
}
