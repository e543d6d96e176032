// Package core is the key encapsulation at the heart of Covercrypt. It knows
// tracers, identifiers and the key pair of a right, but not what a right means.
//
// With B the generator, an authority has a scalar s and tracers P_k = t_k·B. A
// right has a scalar x, published as H = s·x·B, and if it is hybrid an ML-KEM
// key pair. A user has the x of some rights and an identifier β with
// Σ β_k·t_k = s. A sealer sends c_k = r·P_k and masks a seed with r·H, which the
// user finds again as x·Σ β_k·c_k.
package core

import (
	"crypto/sha3"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/cloudflare/circl/kem"
	"github.com/cloudflare/circl/kem/mlkem/mlkem512"
	"github.com/cloudflare/circl/kem/mlkem/mlkem768"

	"github.com/tarn/tarn/abe/covercrypt/internal/group"
	"github.com/tarn/tarn/internal/crypto/small"
)

// A KEM is the post-quantum half of a right, named by its ML-KEM parameter set.
type KEM uint16

// The KEMs. A classic right has none.
const (
	Classic  KEM = 0
	MLKEM512 KEM = 512
	MLKEM768 KEM = 768
)

func (k KEM) scheme() kem.Scheme {
	if k == MLKEM768 {
		if small.Build {
			panic(small.Lacks("ML-KEM-768")) // Parsing a key refuses it first.
		}
		return mlkem768.Scheme()
	}
	return mlkem512.Scheme()
}

// If returns k if hybrid is true, and otherwise Classic.
func (k KEM) If(hybrid bool) KEM {
	if hybrid {
		return k
	}
	return Classic
}

// Sizes returns the lengths of an encapsulation key, an expanded decapsulation
// key and a ciphertext. All are zero for Classic.
func (k KEM) Sizes() (ek, dk, ciphertext int) {
	if k == Classic {
		return 0, 0, 0
	}
	s := k.scheme()
	return s.PublicKeySize(), s.PrivateKeySize(), s.CiphertextSize()
}

// SeedSize is the length of a seed.
const SeedSize = 32

// A Secret is one revision of a right's private key. It is either a seed or,
// as other implementations store it, x followed by the expanded ML-KEM key.
// It is safe for concurrent use.
type Secret struct {
	kem   KEM
	seed  bool
	data  []byte
	ready atomic.Pointer[expanded]
}

type expanded struct {
	x  *group.Scalar
	dk kem.PrivateKey // nil if the right is classic, or only x was asked for
}

// DeriveSecret returns the secret that an epoch's seed gives to a right.
func DeriveSecret(k KEM, epochSeed *[SeedSize]byte, right string) *Secret {
	seed := make([]byte, SeedSize)
	derive(seed, "tarn covercrypt v1 right", epochSeed[:], []byte(right))
	return SeedSecret(k, seed)
}

// SeedSecret returns the secret that a seed of SeedSize bytes expands to.
func SeedSecret(k KEM, seed []byte) *Secret {
	return &Secret{kem: k, seed: true, data: seed}
}

// StoredSecret returns the secret whose expanded form is data, which it keeps.
// Only the length is checked until the first use, or Check.
func StoredSecret(k KEM, data []byte) (*Secret, error) {
	if _, dk, _ := k.Sizes(); len(data) != group.Size+dk {
		return nil, fmt.Errorf("secret has %d bytes, want %d", len(data), group.Size+dk)
	}
	return &Secret{kem: k, data: data}, nil
}

// derive fills out with SHAKE256(label ‖ seed ‖ context). No label is a prefix
// of another and seeds have one length, so the input reads only one way.
func derive(out []byte, label string, seed, context []byte) {
	h := sha3.NewSHAKE256()
	h.Write([]byte(label))
	h.Write(seed)
	h.Write(context)
	h.Read(out)
}

// KEM returns the secret's KEM.
func (s *Secret) KEM() KEM { return s.kem }

// Compact returns the secret as it is held, and whether that is a seed.
func (s *Secret) Compact() (data []byte, seed bool) { return s.data, s.seed }

// Classic returns the secret without its ML-KEM half.
func (s *Secret) Classic() *Secret {
	if s.seed {
		return SeedSecret(Classic, s.data)
	}
	return &Secret{data: s.data[:group.Size]}
}

// expand makes the secret usable. The ML-KEM half is nearly all of the cost,
// so it is left out unless withKEM is set.
func (s *Secret) expand(withKEM bool) (e *expanded, err error) {
	withKEM = withKEM && s.kem != Classic
	if e = s.ready.Load(); e != nil && (e.dk != nil || !withKEM) {
		return e, nil
	}
	e = new(expanded)
	if s.seed {
		var b [128]byte
		derive(b[:], "tarn covercrypt v1 key pair", s.data, nil)
		e.x = group.Reduce(b[:64])
		if withKEM {
			_, e.dk = s.kem.scheme().DeriveKeyPair(b[64:])
		}
		return e, nil
	}
	e.x, err = group.ParseScalar(s.data[:group.Size])
	if err != nil {
		return nil, fmt.Errorf("damaged secret: %w", err)
	}
	if withKEM {
		e.dk, err = s.kem.scheme().UnmarshalBinaryPrivateKey(s.data[group.Size:])
		if err != nil {
			return nil, errors.New("damaged secret: the ML-KEM key fails its hash check")
		}
	}
	return e, nil
}

// Check reports whether the secret is well formed.
func (s *Secret) Check() error {
	_, err := s.expand(true)
	return err
}

// AppendExpanded appends x and, if the secret is hybrid, the expanded ML-KEM key.
func (s *Secret) AppendExpanded(b []byte) []byte {
	if !s.seed {
		return append(b, s.data...)
	}
	e, _ := s.expand(true) // every seed expands
	b = append(b, e.x.Bytes()...)
	if e.dk != nil {
		dk, _ := e.dk.MarshalBinary() // never fails
		b = append(b, dk...)
	}
	return b
}

// Public returns the public key that matches the secret under the authority's
// scalar.
func (s *Secret) Public(master *group.Scalar) (*Public, error) {
	e, err := s.expand(true)
	if err != nil {
		return nil, err
	}
	h := group.MulGenerator(new(group.Scalar).Multiply(master, e.x))
	var ek []byte
	if e.dk != nil {
		ek, _ = e.dk.Public().MarshalBinary() // never fails
	}
	return &Public{kem: s.kem, data: append(h[:], ek...)}, nil
}

// A Public is a right's public key: H, followed by the ML-KEM key if the right
// is hybrid. It is decoded on first use, and is safe for concurrent use.
type Public struct {
	kem   KEM
	data  []byte
	ready atomic.Pointer[decodedPublic]
}

type decodedPublic struct {
	h  *group.Base
	ek kem.PublicKey
}

// NewPublic returns the public key encoded in data, which it keeps. Only the
// length is checked until the first use, or Check.
func NewPublic(k KEM, data []byte) (*Public, error) {
	if ek, _, _ := k.Sizes(); len(data) != group.Size+ek {
		return nil, fmt.Errorf("public key of a right has %d bytes, want %d", len(data), group.Size+ek)
	}
	return &Public{kem: k, data: data}, nil
}

// KEM returns the public key's KEM.
func (p *Public) KEM() KEM { return p.kem }

// Bytes returns the encoding, which the caller must not change.
func (p *Public) Bytes() []byte { return p.data }

// Classic returns the public key without its ML-KEM half.
func (p *Public) Classic() *Public { return &Public{data: p.data[:group.Size]} }

// Check reports whether the public key is well formed.
func (p *Public) Check() error {
	_, err := p.decode()
	return err
}

func (p *Public) decode() (*decodedPublic, error) {
	h, err := group.ParseBase(group.Encoded(p.data))
	if err != nil {
		return nil, fmt.Errorf("damaged public key: %w", err)
	}
	d := &decodedPublic{h: h}
	if p.kem != Classic {
		d.ek, err = p.kem.scheme().UnmarshalBinaryPublicKey(p.data[group.Size:])
		if err != nil {
			return nil, errors.New("damaged public key: the ML-KEM key fails its modulus check")
		}
	}
	return d, nil
}

func (p *Public) decoded() (d *decodedPublic, err error) {
	if d = p.ready.Load(); d == nil {
		if d, err = p.decode(); err == nil {
			p.ready.Store(d)
		}
	}
	return d, err
}
