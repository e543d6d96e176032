// Package fabeo offers both forms of FABEO (Riepel and Wee, CCS 2022) as an
// [abe.Scheme]: small objects and fast sealing, over open-ended attributes.
//
// It rests on pairings and is not post-quantum. Its proof is in the generic
// group and random oracle models. Anyone who has an object can read its policy or
// attributes, and policies have no negation.
//
// An encapsulation takes 276 bytes, the policy and 48 for each leaf. Under [KeyPolicy] it
// takes 180 bytes, the attributes' names and 48 for each. From epoch 16 on it has 48 more.
//
// The equations have been compared with github.com/DoreenRiepel/FABEO, which does not
// handle a repeated attribute. Here each use has a randomiser of its own, so each
// further use of the most repeated one costs 96 bytes and up to one pairing.
//
// Revocation is by validity period: an object names the epoch that it was sealed
// in, and a key the epochs that it is valid for. Master keys implement
// [abe.Rotator], [abe.Editor] and [abe.Recoverer].
package fabeo

import (
	"crypto/rand"
	"fmt"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/internal/bls"
	"github.com/tarn/tarn/abe/internal/fo"
	"github.com/tarn/tarn/abe/internal/label"
	"github.com/tarn/tarn/abe/policy"
	"github.com/tarn/tarn/internal/cbor"
	"github.com/tarn/tarn/internal/crypto/redact"
)

// Scheme returns ciphertext-policy FABEO: an object has a policy, and a key has
// attributes.
func Scheme() abe.Scheme { return scheme{ciphertextPolicy{}} }

// KeyPolicy returns key-policy FABEO: an object has attributes, and a key has a
// policy.
//
// A key's policy cannot name a value of an ordered dimension. Under the meaning that
// every other scheme gives it, a key for Secret would open TopSecret.
func KeyPolicy() abe.Scheme { return scheme{keyPolicy{}} }

// A form is what differs between the two: which of the halves in halves.go an
// object gets, and which a key.
type form interface {
	Describe() abe.Description
	// address prepares to seal, in the current epoch.
	address(*label.Space, abe.Address) (address, error)
	readAddress(r *cbor.Reader, epoch uint32) address
	// issue makes a key that is valid in the given periods.
	issue(m *masterKey, to abe.Address, periods []policy.Attribute) (keyPoints, error)
	readKeyPoints(*cbor.Reader) keyPoints
}

type scheme struct{ form }

func (s scheme) Setup(config abe.Config) (abe.MasterKey, error) {
	if err := s.Describe().Check(config); err != nil {
		return nil, err
	}
	return newMasterKey(s.form, bls.Draw(rand.Reader), label.NewSpace(config.Structure)), nil
}

func (s scheme) ParseKey(kind abe.Kind, info abe.Info, body []byte) (abe.Key, error) {
	r := cbor.NewReader(body)
	switch kind {
	case abe.KindMasterKey:
		alpha, space := bls.Read(r, bls.ParseScalar), label.ReadMaster(r, info.Epoch)
		if err := r.Close(); err != nil {
			return nil, err
		}
		return newMasterKey(s.form, alpha, space), nil
	case abe.KindPublicKey:
		y, space := bls.Read(r, bls.ParseGT), label.ReadPublic(r, info.Epoch)
		if err := r.Close(); err != nil {
			return nil, err
		}
		return &publicKey{newAuthority(s.form, y), y, space}, nil
	default:
		key := &userKey{authority{s.form, fo.ReadDigest(r)}, info.Epoch, s.readKeyPoints(r)}
		if err := r.Close(); err != nil {
			return nil, err
		}
		return key, nil
	}
}

// An authority is what all keys of one setup have in common.
type authority struct {
	form   form
	digest fo.Digest
}

func newAuthority(f form, y *bls.GT) authority {
	return authority{f, fo.NewDigest(f.Describe().ID, bls.CompressGT(y))}
}

func (a authority) info(epoch uint32) abe.Info { return a.digest.Info(a.form.Describe().ID, epoch) }

type publicKey struct {
	authority
	y     *bls.GT // e(g1, g2)^α
	space label.Space
}

func (k *publicKey) Info() abe.Info { return k.info(k.space.Epochs.Current) }

func (k *publicKey) MarshalBinary() ([]byte, error) {
	return k.space.AppendPublic(cbor.AppendBytes(nil, bls.CompressGT(k.y))), nil
}

func (k *publicKey) Encapsulate(to abe.Address) (abe.Encapsulation, error) {
	if err := to.Require(k.form.Describe().SealsTo); err != nil {
		return abe.Encapsulation{}, err
	}
	address, err := k.form.address(&k.space, to)
	if err != nil {
		return abe.Encapsulation{}, err
	}
	head := address.append(cbor.AppendUint(nil, uint64(k.space.Epochs.Current)))
	return k.encryption(head, address).Encapsulate(func(s *bls.Scalar) *bls.GT { return bls.Exp(k.y, s) }), nil
}

// keyPoints are the group elements of a user key, in one form or the other.
type keyPoints interface {
	append([]byte) []byte
	// value returns e(g1, g2)^αs for an encapsulation of the same form.
	value(*encapsulation) (*bls.GT, error)
}

type userKey struct {
	authority
	epoch  uint32
	points keyPoints
}

func (k *userKey) Info() abe.Info { return k.info(k.epoch) }

func (k *userKey) Format(f fmt.State, _ rune) { redact.As(f, "user key: "+k.Info().String()) }

func (k *userKey) MarshalBinary() ([]byte, error) {
	return k.points.append(cbor.AppendBytes(nil, k.digest[:])), nil
}

func (k *userKey) Decapsulate(ciphertext []byte) ([]byte, error) {
	e, err := k.parse(ciphertext)
	if err != nil {
		return nil, err
	}
	value, err := k.points.value(e)
	if err != nil {
		return nil, err
	}
	return k.encryption(e.head, e.address).Decapsulate(e.body, value)
}

type masterKey struct {
	label.Space
	authority
	alpha *bls.Scalar
	y     *bls.GT
}

func newMasterKey(f form, alpha *bls.Scalar, space label.Space) *masterKey {
	y := bls.Pair(bls.Mul(alpha, bls.Generator1()), bls.Generator2())
	return &masterKey{space, newAuthority(f, y), alpha, y}
}

func (k *masterKey) Info() abe.Info { return k.info(k.Epochs.Current) }

func (k *masterKey) Format(f fmt.State, _ rune) { redact.As(f, "master key: "+k.Info().String()) }

func (k *masterKey) MarshalBinary() ([]byte, error) {
	return k.AppendMaster(cbor.AppendBytes(nil, bls.ScalarBytes(k.alpha))), nil
}

// RootSecret is a part of [abe.Restorable].
func (k *masterKey) RootSecret() ([]byte, error) { return bls.ScalarBytes(k.alpha), nil }

func (k *masterKey) Public() (abe.PublicKey, error) {
	return &publicKey{k.authority, k.y, k.Space}, nil
}

func (k *masterKey) Issue(g abe.Grant) (abe.UserKey, error) {
	if err := g.Require(k.form.Describe().IssuesFor, k.Epochs.Current); err != nil {
		return nil, err
	}
	points, err := k.form.issue(k, g.Address, k.Epochs.Attributes(g.Since))
	if err != nil {
		return nil, err
	}
	return &userKey{k.authority, k.Epochs.Current, points}, nil
}

// Recover needs no user key, since the pairing value is e(α·g1, s·g2).
func (k *masterKey) Recover(ciphertext []byte, _ abe.Address) ([]byte, abe.Address, error) {
	e, err := k.parse(ciphertext)
	if err != nil {
		return nil, abe.Address{}, err
	}
	to := e.address.names(k.Names())
	switch {
	case e.epoch < k.Epochs.Oldest || e.epoch > k.Epochs.Current:
		return nil, abe.Address{}, fmt.Errorf("%w: the authority does not have epoch %d", abe.ErrAccess, e.epoch)
	case to.Kind() == 0:
		return nil, abe.Address{}, fmt.Errorf("%w: the attributes that it needs have been deleted", abe.ErrAccess)
	}
	secret, err := k.encryption(e.head, e.address).Decapsulate(e.body, bls.Pair(bls.Mul(k.alpha, bls.Generator1()), e.sg2))
	if err != nil {
		return nil, abe.Address{}, err
	}
	return secret, to, nil
}
