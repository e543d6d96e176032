package ibe

import (
	"errors"
	"fmt"
	"io"
	"math"
	"sync"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/ibe/internal/threshold"
	"github.com/tarn/tarn/abe/internal/bls"
	"github.com/tarn/tarn/abe/internal/fo"
	"github.com/tarn/tarn/abe/internal/idname"
	"github.com/tarn/tarn/internal/cbor"
	"github.com/tarn/tarn/internal/crypto/redact"
)

// The tag is not that of BLS signatures, or a signing service on the same secret
// would hand out identity keys.
const identityTag = "TARN-V01-IBE-IDENTITY-with-BLS12381G2_XMD:SHA-256_SSWU_RO_"

// An identity is a name under one authority.
type identity struct {
	authority fo.Digest
	name      string
}

func newIdentity(authority fo.Digest, a abe.Address) (identity, error) {
	if err := a.Require(abe.ByIdentity); err != nil {
		return identity{}, err
	}
	name, err := idname.Normal(a.Identity)
	if err != nil {
		return identity{}, fmt.Errorf("the identity %q %w", a.Identity, err)
	}
	return identity{authority, name}, nil
}

func (id identity) append(b []byte) []byte {
	return cbor.AppendText(cbor.AppendBytes(b, id.authority[:]), id.name)
}

func (id identity) point() *bls.G2 { return bls.Hash[bls.G2](identityTag, id.append(nil)) }

// encryption is Boneh and Franklin's: the one element is s·g1.
func (id identity) encryption() fo.Encryption {
	return fo.Encryption{
		Scheme:   abe.IBE,
		Known:    id.append(nil),
		Elements: func(s *bls.Scalar, _ io.Reader) []byte { return bls.Mul(s, bls.Generator1()).BytesCompressed() },
	}
}

type publicKey struct {
	shares int
	packed []byte // the commitments, end to end
	digest fo.Digest
	master *bls.G1
	// commitments decodes them all on first use. A sealer needs only the first,
	// and each of t partial keys has its own copy of the t.
	commitments func() (threshold.Commitments, error)
}

func newPublicKey(shares int, packed []byte) (k *publicKey, err error) {
	k = &publicKey{shares: shares, packed: packed}
	if t := k.threshold(); t < 1 || t > shares || len(packed) != t*bls.G1Size {
		return nil, errors.New("the commitments do not fit the number of shares")
	}
	k.master, err = bls.ParseG1(packed[:bls.G1Size])
	if err != nil {
		return nil, err
	}
	k.digest = fo.NewDigest(abe.IBE, k.encode())
	k.commitments = sync.OnceValues(func() (threshold.Commitments, error) {
		commitments, err := bls.ParseAll(packed, bls.G1Size, bls.ParseG1)
		if err != nil {
			return nil, fmt.Errorf("the dealer's commitments: %w", err)
		}
		return commitments, nil
	})
	return k, nil
}

// readPublicKey returns an empty key if r fails.
func readPublicKey(r *cbor.Reader) *publicKey {
	shares := r.Uint()
	if shares > threshold.MaxHolders {
		r.Fail(fmt.Errorf("%d shares are over the limit of %d", shares, threshold.MaxHolders))
	}
	k, err := newPublicKey(int(shares), r.Bytes())
	if err != nil {
		r.Fail(err)
		return new(publicKey)
	}
	return k
}

// ownPublicKey sees through a wrapper, such as the one for a key's expiry.
func ownPublicKey(public abe.PublicKey) (*publicKey, error) {
	if k, ok := public.(*publicKey); ok {
		return k, nil
	}
	if id := public.Info().Scheme; id != abe.IBE {
		return nil, fmt.Errorf("the public key is for %v, not ibe", id)
	}
	body, err := public.MarshalBinary()
	if err != nil {
		return nil, err
	}
	r := cbor.NewReader(body)
	return readPublicKey(r), r.Close()
}

func (k *publicKey) readHolder(r *cbor.Reader) int {
	holder := int(min(r.Uint(), math.MaxInt32))
	if err := threshold.CheckHolder(holder, k.shares); err != nil {
		r.Fail(err)
	}
	return holder
}

func (k *publicKey) threshold() int { return len(k.packed) / bls.G1Size }

func (k *publicKey) seat(holder int) Seat {
	return Seat{Holder: holder, Shares: k.shares, Threshold: k.threshold()}
}

func (k *publicKey) encode() []byte {
	return cbor.AppendBytes(cbor.AppendUint(nil, uint64(k.shares)), k.packed)
}

func (k *publicKey) Info() abe.Info { return k.digest.Info(abe.IBE, 0) }

func (k *publicKey) MarshalBinary() ([]byte, error) { return k.encode(), nil }

func (k *publicKey) Encapsulate(to abe.Address) (abe.Encapsulation, error) {
	id, err := newIdentity(k.digest, to)
	if err != nil {
		return abe.Encapsulation{}, err
	}
	return id.encryption().Encapsulate(func(s *bls.Scalar) *bls.GT { return bls.Pair(bls.Mul(s, k.master), id.point()) }), nil
}

// An identityKey is the whole key of one identity.
type identityKey struct {
	id    identity
	point *bls.G2
}

func readIdentityKey(r *cbor.Reader) *identityKey {
	return &identityKey{identity{fo.ReadDigest(r), r.Text()}, bls.Read(r, bls.ParseG2)}
}

func (k *identityKey) Info() abe.Info { return k.id.authority.Info(abe.IBE, 0) }

func (k *identityKey) Format(f fmt.State, _ rune) { redact.As(f, "user key: "+k.Info().String()) }

func (k *identityKey) MarshalBinary() ([]byte, error) {
	return bls.Append(k.id.append(nil), k.point), nil
}

func (k *identityKey) Join(others ...abe.UserKey) (abe.UserKey, error) { return join(k, others) }

func (k *identityKey) Decapsulate(ciphertext []byte) ([]byte, error) {
	_, body, err := fo.ReadBody(cbor.NewReader(ciphertext), ciphertext, bls.G1Size)
	if err != nil {
		return nil, err
	}
	u, err := bls.ParseG1(body[:bls.G1Size])
	if err != nil {
		return nil, err
	}
	secret, err := k.id.encryption().Decapsulate(body, bls.Pair(u, k.point))
	if err != nil { // the object does not say whom it is for, so this cannot be told from damage
		return nil, fmt.Errorf("%w: it was not sealed to %q under authority %v", abe.ErrAccess, k.id.name, k.Info().Authority)
	}
	return secret, nil
}
