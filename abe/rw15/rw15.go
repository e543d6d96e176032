// Package rw15 offers the multi-authority ciphertext-policy scheme of Rouselakis
// and Waters (FC 2015) as an [abe.Scheme].
//
// Each authority runs its own setup, with a structure that lists its own
// dimensions, and need not know of the others. A sealer gives [abe.Seal] the
// public key of each authority that the policy names. A reader gives [abe.Open]
// the keys that those authorities issued to one [abe.Grant.Holder]. Keys issued
// to different names do not work together, so the authorities must agree on who
// has which name.
//
// It rests on pairings and is not post-quantum. Its proof is of static security,
// from a q-type assumption in the random oracle model. Anyone who has an object
// can read its policy, and policies have no negation.
//
// The proof is for a symmetric pairing. The elements are split between G1 and G2 as in
// the Charm library, with whose equations these have been compared.
//
// An authority without a structure can only be used alone. The policy * admits any key
// from any of the authorities sealed under. An authority can issue its attributes to any
// name, so with a holder's help it opens what their attributes satisfy together.
//
// An encapsulation takes 37 bytes, the policy, 481 for each leaf and 343 for each
// authority. It carries their public values because opening seals again, and the reader
// may not know them all. A key takes 150 bytes for each attribute, and for *, in each epoch.
//
// Each authority has its own epochs, and its master key implements [abe.Rotator]
// and [abe.Editor].
package rw15

import (
	"crypto/rand"
	"errors"
	"fmt"
	"sync"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/internal/bls"
	"github.com/tarn/tarn/abe/internal/fo"
	"github.com/tarn/tarn/abe/internal/idname"
	"github.com/tarn/tarn/abe/internal/label"
	"github.com/tarn/tarn/abe/internal/period"
	"github.com/tarn/tarn/abe/policy"
	"github.com/tarn/tarn/internal/cbor"
	"github.com/tarn/tarn/internal/crypto/redact"
)

// Scheme returns RW15. Its public keys implement [abe.PublicKeyJoiner], and its user
// keys [abe.UserKeyJoiner]. A joined key cannot be stored: keep its parts.
func Scheme() abe.Scheme { return scheme{} }

type scheme struct{}

func (scheme) Describe() abe.Description {
	return abe.Description{
		ID:        abe.RW15,
		Summary:   "ciphertext-policy across independent authorities; not post-quantum",
		SealsTo:   abe.ByPolicy,
		IssuesFor: abe.ByAttributes,
		Order:     true,
		Pools:     true,
	}
}

func (s scheme) Setup(config abe.Config) (abe.MasterKey, error) {
	if err := s.Describe().Check(config); err != nil {
		return nil, err
	}
	return newMasterKey(bls.Draw(rand.Reader), bls.Draw(rand.Reader), label.NewSpace(config.Structure)), nil
}

func (scheme) ParseKey(kind abe.Kind, info abe.Info, body []byte) (abe.Key, error) {
	r := cbor.NewReader(body)
	var key abe.Key
	switch kind {
	case abe.KindMasterKey:
		alpha, y, space := bls.Read(r, bls.ParseScalar), bls.Read(r, bls.ParseScalar), label.ReadMaster(r, info.Epoch)
		if r.Err() == nil {
			key = newMasterKey(alpha, y, space)
		}
	case abe.KindPublicKey:
		key = publicKey{{readParameters(r), label.ReadPublic(r, info.Epoch)}}
	default:
		key = userKey{readIssuedKey(r, info.Epoch)}
	}
	if err := r.Close(); err != nil {
		return nil, err
	}
	return key, nil
}

var errJoined = errors.New("a key joined from several cannot be stored; keep its parts")

// generatorT returns e(g1, g2).
var generatorT = sync.OnceValue(func() *bls.GT { return bls.Pair(bls.Generator1(), bls.Generator2()) })

// parameters are one authority's public values.
type parameters struct {
	alphaT  *bls.GT // e(g1, g2)^α
	yg1     *bls.G1
	encoded []byte
	digest  fo.Digest
}

func newParameters(alphaT *bls.GT, yg1 *bls.G1) *parameters {
	encoded := bls.Append(cbor.AppendBytes(nil, bls.CompressGT(alphaT)), yg1)
	return &parameters{alphaT, yg1, encoded, fo.NewDigest(abe.RW15, encoded)}
}

func readParameters(r *cbor.Reader) *parameters {
	alphaT, yg1 := bls.Read(r, bls.ParseGT), bls.Read(r, bls.ParseG1)
	if r.Err() != nil {
		return nil
	}
	return newParameters(alphaT, yg1)
}

// An attribute is a label in one epoch of one authority.
//
// The epoch cannot be an attribute of its own, as it is in other schemes. All
// keys issued to one name work together, so a holder could pair the attributes
// of a revoked key with the epoch of its replacement.
type attribute struct {
	authority fo.Digest
	epoch     uint32
	label     policy.Attribute
}

// anyone is the label that every key holds, for the policy *.
var anyone = policy.Attribute{Dimension: period.Dimension, Value: "any"}

const (
	holderTag    = "TARN-V01-RW15-HOLDER-with-BLS12381G2_XMD:SHA-256_SSWU_RO_"
	attributeTag = "TARN-V01-RW15-ATTRIBUTE-with-BLS12381G2_XMD:SHA-256_SSWU_RO_"
)

// hashHolder is the paper's H.
func hashHolder(name string) *bls.G2 { return bls.Hash[bls.G2](holderTag, []byte(name)) }

// hash is the paper's F.
func (a attribute) hash() *bls.G2 {
	return bls.Hash[bls.G2](attributeTag, a.append(cbor.AppendBytes(nil, a.authority[:])))
}

// append leaves out the authority.
func (a attribute) append(b []byte) []byte {
	return label.Append(cbor.AppendUint(b, uint64(a.epoch)), a.label)
}

type masterKey struct {
	label.Space
	alpha, y   *bls.Scalar
	parameters *parameters
}

func newMasterKey(alpha, y *bls.Scalar, space label.Space) *masterKey {
	return &masterKey{space, alpha, y, newParameters(bls.Exp(generatorT(), alpha), bls.Mul(y, bls.Generator1()))}
}

func (k *masterKey) Info() abe.Info { return k.parameters.digest.Info(abe.RW15, k.Epochs.Current) }

func (k *masterKey) Format(f fmt.State, _ rune) { redact.As(f, "master key: "+k.Info().String()) }

func (k *masterKey) MarshalBinary() ([]byte, error) {
	return k.AppendMaster(cbor.AppendBytes(cbor.AppendBytes(nil, bls.ScalarBytes(k.alpha)), bls.ScalarBytes(k.y))), nil
}

// RootSecret is a part of [abe.Restorable].
func (k *masterKey) RootSecret() ([]byte, error) { return bls.ScalarBytes(k.alpha), nil }

func (k *masterKey) Public() (abe.PublicKey, error) { return publicKey{{k.parameters, k.Space}}, nil }

func (k *masterKey) Issue(g abe.Grant) (abe.UserKey, error) {
	if err := g.Require(abe.ByAttributes, k.Epochs.Current); err != nil {
		return nil, err
	}
	labels, err := k.KeyAttributes(g.Address.Attributes)
	if err != nil {
		return nil, err
	}
	holder, err := idname.Normal(g.Holder)
	if err != nil {
		return nil, fmt.Errorf("the holder %q %w", g.Holder, err)
	}
	labels = append(labels, anyone)
	var epochs uint64
	for first, last := range k.Epochs.Spans(g.Since) {
		epochs += last - first + 1
	}
	switch {
	case holder == "":
		return nil, errors.New("an rw15 key needs its holder's global name")
	case epochs*uint64(len(labels)) > label.MaxSet:
		return nil, fmt.Errorf("an rw15 key is limited to %d parts, and this one needs %d in each of %d epochs; issue fewer attributes, or prune old epochs",
			label.MaxSet, len(labels), epochs)
	}

	key := &issuedKey{authority: k.parameters.digest, epoch: k.Epochs.Current, holder: holder}
	root := bls.Sum(bls.Mul(k.alpha, bls.Generator2()), bls.Mul(k.y, hashHolder(key.holder)))
	for first, last := range k.Epochs.Spans(g.Since) {
		for epoch := first; epoch <= last; epoch++ {
			for _, l := range labels {
				a, t := attribute{key.authority, uint32(epoch), l}, bls.Draw(rand.Reader)
				key.parts = append(key.parts, &part{a, bls.Sum(root, bls.Mul(t, a.hash())), bls.Mul(t, bls.Generator1())})
			}
		}
	}
	return userKey{key}, nil
}
