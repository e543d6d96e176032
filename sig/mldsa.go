package sig

import (
	"bytes"
	"fmt"
	"io"
	"sync"

	circl "github.com/cloudflare/circl/sign"
	"github.com/cloudflare/circl/sign/mldsa/mldsa44"
	"github.com/cloudflare/circl/sign/mldsa/mldsa65"
	"github.com/cloudflare/circl/sign/mldsa/mldsa87"

	"github.com/tarn/tarn/internal/crypto/redact"
)

// MLDSA44 returns pure ML-DSA-44 (FIPS 204) with an empty context, as COSE and X.509 use it.
func MLDSA44() Scheme { return mldsa44Scheme }

// MLDSA65 is like MLDSA44, for ML-DSA-65.
func MLDSA65() Scheme { return mldsa65Scheme }

// MLDSA87 is like MLDSA44, for ML-DSA-87.
func MLDSA87() Scheme { return mldsa87Scheme }

// These hold functions, not their results: a call here would run at start-up, and
// so link its parameter set into every program.
var (
	mldsa44Scheme = &mldsa{-48, mldsa44.Scheme, func(key circl.PrivateKey, message []byte, hedged bool, signature []byte) error {
		return mldsa44.SignTo(key.(*mldsa44.PrivateKey), message, nil, hedged, signature)
	}}
	mldsa65Scheme = &mldsa{-49, mldsa65.Scheme, func(key circl.PrivateKey, message []byte, hedged bool, signature []byte) error {
		return mldsa65.SignTo(key.(*mldsa65.PrivateKey), message, nil, hedged, signature)
	}}
	mldsa87Scheme = &mldsa{-50, mldsa87.Scheme, func(key circl.PrivateKey, message []byte, hedged bool, signature []byte) error {
		return mldsa87.SignTo(key.(*mldsa87.PrivateKey), message, nil, hedged, signature)
	}}
)

type mldsa struct {
	id  int
	dsa func() circl.Scheme
	// signTo stands beside dsa, whose own Sign is always deterministic.
	signTo func(key circl.PrivateKey, message []byte, hedged bool, signature []byte) error
}

func (s *mldsa) Info() Info {
	return Info{
		Name: s.dsa().Name(), ID: s.id, PostQuantum: true,
		PublicKeySize: s.dsa().PublicKeySize(), SignatureSize: s.dsa().SignatureSize(),
	}
}

func (s *mldsa) GenerateKey(rand io.Reader) (PrivateKey, error) {
	return fromSeed(s, rand, s.dsa().SeedSize())
}

func (s *mldsa) ParsePrivateKey(secret []byte) (_ PrivateKey, err error) {
	k := &mldsaPrivate{secret: bytes.Clone(secret), hedged: true}
	switch len(secret) {
	case s.dsa().SeedSize():
		_, k.key = s.dsa().DeriveKey(secret)
	case s.dsa().PrivateKeySize():
		k.key, err = s.dsa().UnmarshalBinaryPrivateKey(secret)
		if err != nil {
			return nil, fmt.Errorf("sig: %s private key is damaged", s.dsa().Name())
		}
	default:
		return nil, sizeError(s, "private key", len(secret), s.dsa().SeedSize())
	}
	public, err := k.key.Public().(circl.PublicKey).MarshalBinary()
	if err != nil {
		return nil, fmt.Errorf("sig: %s: %w", s.dsa().Name(), err)
	}
	k.public = s.publicKey(public)
	if len(secret) != s.dsa().SeedSize() && !expandedAgrees(secret, public) {
		return nil, fmt.Errorf("sig: %s private key is damaged: its parts do not belong together", s.dsa().Name())
	}
	return k, nil
}

func (s *mldsa) ParsePublicKey(public []byte) (PublicKey, error) {
	if len(public) != s.dsa().PublicKeySize() {
		return nil, sizeError(s, "public key", len(public), s.dsa().PublicKeySize())
	}
	return s.publicKey(bytes.Clone(public)), nil
}

// publicKey puts off expanding the matrix, which takes 15 times the key's
// memory or more, until the key is used: any string of the right length is valid.
func (s *mldsa) publicKey(encoded []byte) *mldsaPublic {
	return &mldsaPublic{s, encoded, sync.OnceValues(func() (circl.PublicKey, error) {
		return s.dsa().UnmarshalBinaryPublicKey(encoded)
	})}
}

type mldsaPublic struct {
	scheme   *mldsa
	encoded  []byte
	expanded func() (circl.PublicKey, error)
}

func (k *mldsaPublic) Scheme() Scheme { return k.scheme }
func (k *mldsaPublic) Bytes() []byte  { return k.encoded }

func (k *mldsaPublic) Verify(message, signature []byte) bool {
	if len(signature) != k.scheme.dsa().SignatureSize() {
		return false
	}
	key, err := k.expanded()
	return err == nil && k.scheme.dsa().Verify(key, message, signature, nil)
}

type mldsaPrivate struct {
	redact.PrivateKey
	key    circl.PrivateKey
	secret []byte
	hedged bool
	public *mldsaPublic
}

func (k *mldsaPrivate) Public() PublicKey { return k.public }
func (k *mldsaPrivate) Secret() []byte    { return bytes.Clone(k.secret) }

func (k *mldsaPrivate) Deterministic() PrivateKey {
	return &mldsaPrivate{key: k.key, secret: k.secret, public: k.public}
}

func (k *mldsaPrivate) Sign(message []byte) ([]byte, error) {
	s := k.public.scheme
	signature := make([]byte, s.dsa().SignatureSize())
	if err := s.signTo(k.key, message, k.hedged, signature); err != nil {
		return nil, fmt.Errorf("sig: %s: %w", s.dsa().Name(), err)
	}
	return signature, nil
}
