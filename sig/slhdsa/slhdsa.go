// Package slhdsa offers CIRCL's SLH-DSA (FIPS 205) as signature schemes: the pure
// variant with an empty context, as X.509 uses it.
//
// Its security rests on a hash function alone. Signatures take 7,856 to 49,856
// bytes, and the sets whose names end in "s" need about a second to make one.
//
// All schemes and keys of this package are safe for concurrent use.
package slhdsa

import (
	"bytes"
	"crypto/rand"
	"crypto/subtle"
	"fmt"
	"io"

	circl "github.com/cloudflare/circl/sign/slhdsa"

	"github.com/tarn/tarn/internal/crypto/redact"
	"github.com/tarn/tarn/sig"
)

// A ParameterSet is a sig.Scheme. Only the constants below are valid ones.
type ParameterSet int

// The parameter sets of FIPS 205, in the order of their object identifiers. Their
// COSE numbers are this project's, for private use: -65543 down to -65554.
const (
	SHA2Small128 ParameterSet = iota // SLH-DSA-SHA2-128s
	SHA2Fast128                      // SLH-DSA-SHA2-128f
	SHA2Small192
	SHA2Fast192
	SHA2Small256
	SHA2Fast256
	SHAKESmall128
	SHAKEFast128
	SHAKESmall192
	SHAKEFast192
	SHAKESmall256
	SHAKEFast256
)

const firstID = -65543

// parameters has n, the size of a hash, and the size of a signature.
var parameters = [...]struct {
	id           circl.ID
	n, signature int
}{
	{circl.SHA2_128s, 16, 7856}, {circl.SHA2_128f, 16, 17088},
	{circl.SHA2_192s, 24, 16224}, {circl.SHA2_192f, 24, 35664},
	{circl.SHA2_256s, 32, 29792}, {circl.SHA2_256f, 32, 49856},
	{circl.SHAKE_128s, 16, 7856}, {circl.SHAKE_128f, 16, 17088},
	{circl.SHAKE_192s, 24, 16224}, {circl.SHAKE_192f, 24, 35664},
	{circl.SHAKE_256s, 32, 29792}, {circl.SHAKE_256f, 32, 49856},
}

// Schemes returns every parameter set.
func Schemes() []sig.Scheme {
	all := make([]sig.Scheme, len(parameters))
	for i := range all {
		all[i] = ParameterSet(i)
	}
	return all
}

// Info implements sig.Scheme.
func (s ParameterSet) Info() sig.Info {
	p := parameters[s]
	return sig.Info{Name: p.id.String(), ID: firstID - int(s), PostQuantum: true, PublicKeySize: 2 * p.n, SignatureSize: p.signature}
}

// GenerateKey reads SK.seed, SK.prf and PK.seed from rand, in that order, and computes PK.root.
func (s ParameterSet) GenerateKey(rand io.Reader) (sig.PrivateKey, error) {
	public, private, err := circl.GenerateKey(rand, parameters[s].id)
	if err != nil {
		return nil, fmt.Errorf("slhdsa: reading randomness: %w", err)
	}
	secret, err := private.MarshalBinary()
	if err != nil {
		return nil, fmt.Errorf("slhdsa: %w", err)
	}
	encoded := bytes.Clone(secret[len(secret)/2:])
	return &privateKey{key: &private, secret: secret, hedged: true, public: &publicKey{s, public, encoded}}, nil
}

// ParsePrivateKey reads SK.seed, SK.prf, PK.seed and PK.root. It computes the root
// again, since a key with a wrong one would make signatures that never verify.
func (s ParameterSet) ParsePrivateKey(secret []byte) (sig.PrivateKey, error) {
	if want := 4 * parameters[s].n; len(secret) != want {
		return nil, fmt.Errorf("slhdsa: %s private key has %d bytes, not %d", s.Info().Name, len(secret), want)
	}
	key, err := s.GenerateKey(bytes.NewReader(secret))
	if err != nil {
		return nil, err
	}
	if subtle.ConstantTimeCompare(key.Public().Bytes(), secret[len(secret)/2:]) != 1 {
		return nil, fmt.Errorf("slhdsa: %s private key is damaged: its parts do not belong together", s.Info().Name)
	}
	return key, nil
}

// ParsePublicKey reads PK.seed and PK.root.
func (s ParameterSet) ParsePublicKey(public []byte) (sig.PublicKey, error) {
	if want := s.Info().PublicKeySize; len(public) != want {
		return nil, fmt.Errorf("slhdsa: %s public key has %d bytes, not %d", s.Info().Name, len(public), want)
	}
	k := &publicKey{s, circl.PublicKey{ID: parameters[s].id}, bytes.Clone(public)}
	if err := k.key.UnmarshalBinary(public); err != nil {
		return nil, fmt.Errorf("slhdsa: %w", err)
	}
	return k, nil
}

type publicKey struct {
	set     ParameterSet
	key     circl.PublicKey
	encoded []byte
}

func (k *publicKey) Scheme() sig.Scheme { return k.set }
func (k *publicKey) Bytes() []byte      { return k.encoded }

func (k *publicKey) Verify(message, signature []byte) bool {
	return len(signature) == parameters[k.set].signature && circl.Verify(&k.key, circl.NewMessage(message), signature, nil)
}

type privateKey struct {
	redact.PrivateKey
	key    *circl.PrivateKey
	secret []byte
	hedged bool
	public *publicKey
}

func (k *privateKey) Public() sig.PublicKey { return k.public }
func (k *privateKey) Secret() []byte        { return bytes.Clone(k.secret) }

func (k *privateKey) Deterministic() sig.PrivateKey {
	return &privateKey{key: k.key, secret: k.secret, public: k.public}
}

func (k *privateKey) Sign(message []byte) ([]byte, error) {
	if k.hedged {
		return circl.SignRandomized(k.key, rand.Reader, circl.NewMessage(message), nil)
	}
	return circl.SignDeterministic(k.key, circl.NewMessage(message), nil)
}
