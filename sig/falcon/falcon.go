// Package falcon implements Falcon v1.2, the third-round submission to NIST, as
// a [sig.Scheme] with the padded signature format. Its signatures are about a
// quarter the size of ML-DSA's.
//
// It is experimental and unaudited. It is not FN-DSA (FIPS 206), which is
// expected to hash and encode differently. encoding.go holds all that is particular
// to v1.2. PQClean, through katzenpost/falcon v0.1.0, accepts these keys and signatures
// at both sizes, and this package accepts its. That check needs cgo, and is not a test.
//
// Each signature has a fresh salt, and is verified before it is returned. Keep
// [sig.Deterministic] for test vectors: two signatures of one salted message that
// differ by rounding can reveal the key.
//
// Key generation is not constant-time. Loading a key and signing have no branch
// or address that depends on a secret, but use the processor's floating point,
// whose timing may. Verification uses only public values.
package falcon

import (
	"bytes"
	"crypto/sha3"
	"errors"
	"fmt"
	"io"
	"math"
	"sync"

	"github.com/tarn/tarn/internal/crypto/entropy"
	"github.com/tarn/tarn/internal/crypto/ntru"
	"github.com/tarn/tarn/internal/crypto/ntru/gauss"
	"github.com/tarn/tarn/internal/crypto/ntru/zq"
	"github.com/tarn/tarn/internal/crypto/redact"
	"github.com/tarn/tarn/sig"
)

// Falcon512 returns the parameter set of NIST level 1. COSE has no numbers for
// Falcon v1.2, so its ID, -65541, is from the private-use range.
func Falcon512() sig.Scheme { return falcon512 }

// Falcon1024 returns the parameter set of NIST level 5, whose ID is -65542.
func Falcon1024() sig.Scheme { return falcon1024 }

var (
	falcon512 = &scheme{
		name: "Falcon-512", id: -65541, logN: 9, tables: &lazyRing{},
		sigma: 165.7366171829776, minWidth: 1.2778336969128337, bound: 34034726,
		smallBits: 6, signatureSize: 666,
	}
	falcon1024 = &scheme{
		name: "Falcon-1024", id: -65542, logN: 10, tables: &lazyRing{},
		sigma: 168.38857144654395, minWidth: 1.298280334344292, bound: 70265242,
		smallBits: 5, signatureSize: 1280,
	}
)

const (
	q        = 12289
	seedSize = 48
)

type scheme struct {
	name            string
	id              int
	logN            byte
	sigma, minWidth float64
	bound           float64 // on the squared norm of a signature
	smallBits       int     // of a stored coefficient of f and g
	signatureSize   int
	tables          *lazyRing
}

// A lazyRing is computed on first use. Unlike sync.OnceValue it needs no call at
// start-up, which would link Falcon into programs that never use it.
type lazyRing struct {
	once sync.Once
	ring *zq.Ring
}

func (s *scheme) ring() *zq.Ring {
	s.tables.once.Do(func() { s.tables.ring = zq.NewRing(s.n(), q) })
	return s.tables.ring
}

func (s *scheme) n() int { return 1 << s.logN }

func (s *scheme) Info() sig.Info {
	return sig.Info{Name: s.name, ID: s.id, PostQuantum: true, PublicKeySize: s.publicKeySize(), SignatureSize: s.signatureSize}
}

// GenerateKey reads a seed from rand. One seed gives one key on all platforms.
func (s *scheme) GenerateKey(rand io.Reader) (sig.PrivateKey, error) {
	seed := make([]byte, seedSize)
	defer clear(seed)
	if _, err := io.ReadFull(rand, seed); err != nil {
		return nil, fmt.Errorf("falcon: reading randomness: %w", err)
	}
	sampler := gauss.NewSampler(s.stream("key", seed))
	for {
		basis := ntru.Generate(sampler, s.ring(), 1.17*math.Sqrt(q/float64(2*s.n())))
		if s.encodable(basis) {
			return s.ParsePrivateKey(s.encodePrivateKey(basis))
		}
	}
}

// ParsePrivateKey reads the specification's encoding of f, g and F.
func (s *scheme) ParsePrivateKey(secret []byte) (sig.PrivateKey, error) {
	basis, err := s.decodePrivateKey(secret)
	if err != nil {
		return nil, fmt.Errorf("falcon: %s private key %w", s.name, err)
	}
	trapdoor, err := ntru.NewTrapdoor(basis, ntru.Params{Q: q, Sigma: s.sigma, MinWidth: s.minWidth})
	if err != nil {
		return nil, fmt.Errorf("falcon: %s private key is damaged: %w", s.name, err)
	}
	h, _ := basis.Public(s.ring()) // decoding has divided by f already
	return &privateKey{public: s.newPublicKey(h), trapdoor: trapdoor, secret: bytes.Clone(secret), hedged: true}, nil
}

func (s *scheme) ParsePublicKey(public []byte) (sig.PublicKey, error) {
	h, err := s.decodePublicKey(public)
	if err != nil {
		return nil, fmt.Errorf("falcon: %s public key %w", s.name, err)
	}
	return s.newPublicKey(h), nil
}

// stream returns pseudorandom bytes for one purpose. Only the last of the inputs
// may vary in length.
func (s *scheme) stream(purpose string, inputs ...[]byte) *sha3.SHAKE {
	stream := sha3.NewCSHAKE256(nil, []byte("tarn "+s.name+" "+purpose))
	for _, input := range inputs {
		stream.Write(input)
	}
	return stream
}

type publicKey struct {
	scheme  *scheme
	encoded []byte
	h       zq.Values
}

func (s *scheme) newPublicKey(h []int64) *publicKey {
	return &publicKey{s, s.encodePublicKey(h), s.ring().Evaluate(h)}
}

func (k *publicKey) Scheme() sig.Scheme { return k.scheme }
func (k *publicKey) Bytes() []byte      { return k.encoded }

func (k *publicKey) Verify(message, signature []byte) bool {
	salt, s2, ok := k.scheme.decodeSignature(signature)
	return ok && k.complete(k.scheme.hashToPoint(salt, message), s2).SquaredNorm() <= k.scheme.bound
}

// complete returns the shortest (s1, s2) with s1 + s2·h = c mod q.
func (k *publicKey) complete(c, s2 []int64) ntru.Vector {
	ring := k.scheme.ring()
	return ntru.Vector{ring.SubFrom(ring.Interpolate(ring.Mul(ring.Evaluate(s2), k.h)), c), s2}
}

type privateKey struct {
	redact.PrivateKey
	public   *publicKey
	trapdoor ntru.Trapdoor
	secret   []byte
	hedged   bool
}

func (k *privateKey) Public() sig.PublicKey { return k.public }
func (k *privateKey) Secret() []byte        { return bytes.Clone(k.secret) }

// Deterministic is for test vectors only. Should two versions of this package
// ever round differently, their signatures of one message could reveal the key
// (ePrint 2024/1709).
func (k *privateKey) Deterministic() sig.PrivateKey {
	return &privateKey{public: k.public, trapdoor: k.trapdoor, secret: k.secret}
}

// maxAttempts is far beyond need: about one attempt in a thousand fails.
const maxAttempts = 32

func (k *privateKey) Sign(message []byte) ([]byte, error) {
	s := k.public.scheme
	var fresh [32]byte
	if k.hedged {
		entropy.Fill(fresh[:])
	}
	stream := s.stream("signature", k.secret, fresh[:], message)
	sampler := gauss.NewSampler(stream)
	for range maxAttempts {
		// A new salt for each attempt, so that no point is ever answered twice.
		salt := make([]byte, saltSize)
		stream.Read(salt)
		c := s.hashToPoint(salt, message)
		s2 := k.trapdoor.Preimage(sampler, c)[1]
		// Measure it as a verifier will, which also holds back a faulty signature.
		if k.public.complete(c, s2).SquaredNorm() > s.bound {
			continue
		}
		if signature, ok := s.encodeSignature(salt, s2); ok {
			return signature, nil
		}
	}
	return nil, errors.New("falcon: signing keeps failing: the key in memory is damaged")
}
