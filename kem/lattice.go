package kem

import (
	"bytes"
	"crypto/rand"
	"crypto/subtle"
	"fmt"
	"io"

	circl "github.com/cloudflare/circl/kem"
	"github.com/cloudflare/circl/kem/mlkem/mlkem1024"
	"github.com/cloudflare/circl/kem/mlkem/mlkem512"
	"github.com/cloudflare/circl/kem/mlkem/mlkem768"
	"github.com/cloudflare/circl/kem/xwing"

	"github.com/tarn/tarn/internal/crypto/redact"
	"github.com/tarn/tarn/internal/crypto/wipe"
)

// MLKEM512 returns ML-KEM-512 (FIPS 203). COSE has assigned no number to any
// post-quantum KEM, so their IDs are this project's, from the range for private use.
func MLKEM512() Scheme { return mlkem512Scheme }

// MLKEM768 returns ML-KEM-768 (FIPS 203).
func MLKEM768() Scheme { return mlkem768Scheme }

// MLKEM1024 returns ML-KEM-1024 (FIPS 203).
func MLKEM1024() Scheme { return mlkem1024Scheme }

// XWing returns X-Wing, a draft that holds as long as either ML-KEM-768 or X25519 does.
func XWing() Scheme { return xwingScheme }

const xwingID = -65540

// These hold functions, not their results: a call here would run at start-up, and
// so link its parameter set into every program.
var (
	mlkem512Scheme  = &lattice{"ML-KEM-512", -65537, mlkem512.Scheme}
	mlkem768Scheme  = &lattice{"ML-KEM-768", -65538, mlkem768.Scheme}
	mlkem1024Scheme = &lattice{"ML-KEM-1024", -65539, mlkem1024.Scheme}
	xwingScheme     = &lattice{"X-Wing", xwingID, xwing.Scheme}
)

type lattice struct {
	name string
	id   int
	kem  func() circl.Scheme
}

func (s *lattice) Info() Info {
	return Info{
		Name: s.name, ID: s.id, PostQuantum: true,
		PublicKeySize: s.kem().PublicKeySize(), CiphertextSize: s.kem().CiphertextSize(),
	}
}

func (s *lattice) GenerateKey(rand io.Reader) (PrivateKey, error) {
	return fromSeed(s, rand, s.kem().SeedSize())
}

func (s *lattice) ParsePrivateKey(secret []byte) (_ PrivateKey, err error) {
	k := &latticePrivate{secret: bytes.Clone(secret), public: latticePublic{scheme: s}}
	switch len(secret) {
	case s.kem().SeedSize():
		k.public.key, k.key = s.kem().DeriveKeyPair(secret)
	case s.kem().PrivateKeySize():
		k.key, err = s.kem().UnmarshalBinaryPrivateKey(secret)
		if err != nil {
			return nil, fmt.Errorf("kem: %s private key is damaged", s.name)
		}
		k.public.key = k.key.Public()
	default:
		return nil, sizeError(s, "private key", len(secret), s.kem().SeedSize())
	}
	k.public.encoded, err = k.public.key.MarshalBinary()
	if err != nil {
		return nil, fmt.Errorf("kem: %s: %w", s.name, err)
	}
	if len(secret) != s.kem().SeedSize() && !k.consistent() {
		return nil, fmt.Errorf("kem: %s private key is damaged", s.name)
	}
	return k, nil
}

// consistent reports whether the parts of an expanded key belong together. If
// not, it would give wrong secrets and never an error (FIPS 203, Section 7.1).
func (k *latticePrivate) consistent() bool {
	sent, ciphertext, err := k.public.Encapsulate(rand.Reader)
	if err != nil {
		return false
	}
	received, err := k.Decapsulate(ciphertext)
	return err == nil && subtle.ConstantTimeCompare(sent, received) == 1
}

func (s *lattice) ParsePublicKey(public []byte) (PublicKey, error) {
	if len(public) != s.kem().PublicKeySize() {
		return nil, sizeError(s, "public key", len(public), s.kem().PublicKeySize())
	}
	key, err := s.kem().UnmarshalBinaryPublicKey(public)
	if err != nil {
		return nil, fmt.Errorf("kem: %s public key fails the modulus check of FIPS 203", s.name)
	}
	return &latticePublic{s, key, bytes.Clone(public)}, nil
}

type latticePublic struct {
	scheme  *lattice
	key     circl.PublicKey
	encoded []byte
}

func (k *latticePublic) Scheme() Scheme { return k.scheme }
func (k *latticePublic) Bytes() []byte  { return k.encoded }

func (k *latticePublic) Encapsulate(rand io.Reader) (secret, ciphertext []byte, err error) {
	seed, err := draw(rand, k.scheme.kem().EncapsulationSeedSize())
	if err != nil {
		return nil, nil, err
	}
	defer clear(seed)
	ciphertext, secret, err = k.scheme.kem().EncapsulateDeterministically(k.key, seed)
	return secret, ciphertext, err
}

type latticePrivate struct {
	redact.PrivateKey
	key    circl.PrivateKey
	secret []byte
	public latticePublic
}

func (k *latticePrivate) Public() PublicKey { return &k.public }
func (k *latticePrivate) Secret() []byte    { return bytes.Clone(k.secret) }

func (k *latticePrivate) Erase() {
	if k.public.scheme.id == xwingID {
		wipe.Fields(k.key, "seed", "m.sk", "m.z", "x")
	} else {
		wipe.Fields(k.key, "sk", "z")
	}
	clear(k.secret)
	k.key, k.secret = nil, nil
}

func (k *latticePrivate) Decapsulate(ciphertext []byte) ([]byte, error) {
	if k.key == nil {
		return nil, errErased
	}
	s := k.public.scheme
	if len(ciphertext) != s.kem().CiphertextSize() {
		return nil, sizeError(s, "ciphertext", len(ciphertext), s.kem().CiphertextSize())
	}
	return s.kem().Decapsulate(k.key, ciphertext)
}
