package covercrypt

import (
	"cmp"
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha3"
	"errors"
	"fmt"
	"slices"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/covercrypt/internal/core"
	"github.com/tarn/tarn/abe/covercrypt/internal/wire"
	"github.com/tarn/tarn/abe/policy"
)

// A Layer is what follows the encapsulation in one of Cosmian's ciphertexts. Data
// is held whole, under one AES-256-GCM tag.
type Layer int

// The layers.
const (
	// LayerBare is an encapsulation alone. It has no data, and yields its secret.
	LayerBare Layer = iota + 1
	// LayerHeader is the library's encrypted header. Its data is optional metadata,
	// and it yields a secret for the caller's own use. The format lets anyone
	// remove the metadata, and without metadata it ignores associated data.
	LayerHeader
	// LayerPKE is the library's public-key encryption, which takes no associated data.
	// The library gives its two parts no framing; here the body follows the
	// encapsulation.
	LayerPKE
	// LayerKMS is a ciphertext of Cosmian KMS.
	LayerKMS
)

// A CosmianMessage is the content of a ciphertext in some [Layer].
type CosmianMessage struct {
	Data        []byte
	Secret      []byte `json:"-"` // for LayerBare and LayerHeader only
	Format      CosmianFormat
	PostQuantum bool
}

// String describes m without its data or its secret.
func (m CosmianMessage) String() string {
	return fmt.Sprintf("%v, %s", m.Format, abe.Info{PostQuantum: m.PostQuantum}.Protection())
}

// GoString is String, so that %#v shows no secret either.
func (m CosmianMessage) GoString() string { return m.String() }

// The labels from which the layers derive their keys.
const (
	labelMetadata = "\x00"
	labelSecret   = "\x01"
	labelPKE      = "Covercrypt AE key"
	labelKMS      = "Covercrypt AEAD key"
)

const nonceSize, tagSize = 12, 16

// Encrypt returns a ciphertext of data for the keys that satisfy p, and the
// message that they will find in it. It refuses associated data that the layer
// would not authenticate, and what the reference refuses: a clause that names a
// dimension twice, and in format 16 a mix of classic and hybrid clauses.
func (f CosmianFormat) Encrypt(layer Layer, k *PublicKey, p policy.Policy, data, associated []byte) ([]byte, CosmianMessage, error) {
	if err := cmp.Or(f.check(), layer.check(associated)); err != nil {
		return nil, CosmianMessage{}, err
	}
	if layer == LayerBare && len(data) > 0 {
		return nil, CosmianMessage{}, errors.New("a bare encapsulation holds no data")
	}
	if layer == LayerHeader && len(data) == 0 && len(associated) > 0 {
		return nil, CosmianMessage{}, errors.New("a header without metadata would not authenticate its associated data")
	}
	e, err := f.encapsulate(k, p)
	if err != nil {
		return nil, CosmianMessage{}, err
	}
	m := CosmianMessage{Data: data, Format: f, PostQuantum: e.PostQuantum}
	if layer == LayerBare {
		m.Secret = e.Secret
		return e.Ciphertext, m, nil
	}
	defer clear(e.Secret)
	aead, err := layer.cipher(e.Secret)
	if err != nil {
		return nil, CosmianMessage{}, err
	}
	body := aead.Seal(nil, nil, data, associated)
	switch {
	case layer == LayerHeader:
		m.Secret = deriveKey(e.Secret, labelSecret)
		if len(data) == 0 {
			body = nil
		}
		return wire.AppendMetadata(e.Ciphertext, body), m, nil
	case layer == LayerPKE && f == Cosmian16: // the tag comes before the text
		end := len(body) - tagSize
		return slices.Concat(e.Ciphertext, body[:nonceSize], body[end:], body[nonceSize:end]), m, nil
	}
	return append(e.Ciphertext, body...), m, nil
}

// encapsulate applies the reference's rules, which are stricter than ours.
func (f CosmianFormat) encapsulate(k *PublicKey, p policy.Policy) (abe.Encapsulation, error) {
	targets, err := k.lookup(p)
	if err != nil {
		return abe.Encapsulation{}, err
	}
	clauses, err := k.clauses(p)
	if err != nil {
		return abe.Encapsulation{}, err
	}
	for _, clause := range clauses {
		if err := refuseRepeats(clause); err != nil {
			return abe.Encapsulation{}, err
		}
	}
	targets = classicIfEmpty(targets)
	if f == Cosmian16 && slices.ContainsFunc(targets, func(r wire.PublicRight) bool { return r.Key.KEM() != targets[0].Key.KEM() }) {
		return abe.Encapsulation{}, fmt.Errorf("%v cannot mix classic and hybrid clauses", f)
	}
	return k.encapsulate(core.Format(f), targets)
}

// DecryptCosmian opens a ciphertext in either of Cosmian's formats. The error wraps
// [abe.ErrAccess] if k does not open its encapsulation, and [abe.ErrDamaged] if
// the rest is not authentic.
func DecryptCosmian(layer Layer, k *UserKey, ciphertext, associated []byte) (CosmianMessage, error) {
	if err := layer.check(associated); err != nil {
		return CosmianMessage{}, err
	}
	m, err15 := Cosmian15.decrypt(layer, k, ciphertext, associated)
	if err15 == nil || errors.Is(err15, abe.ErrDamaged) {
		return m, err15
	}
	// A ciphertext that ends in data can parse in both formats by chance.
	m, err16 := Cosmian16.decrypt(layer, k, ciphertext, associated)
	switch {
	case err16 == nil || errors.Is(err16, abe.ErrDamaged) || errors.Is(err16, abe.ErrAccess):
		return m, err16
	case errors.Is(err15, abe.ErrAccess):
		return CosmianMessage{}, err15
	}
	return CosmianMessage{}, fmt.Errorf("not a whole ciphertext of this layer in %v (%w) or in %v (%w)", Cosmian15, err15, Cosmian16, err16)
}

func (f CosmianFormat) decrypt(layer Layer, k *UserKey, ciphertext, associated []byte) (CosmianMessage, error) {
	var e *core.Encapsulation
	var body []byte
	err := parseWith(core.Format(f), k.kem, func(c wire.Codec) (err error) {
		switch layer {
		case LayerBare:
			e, err = c.ParseEncapsulation(ciphertext)
		case LayerHeader:
			e, body, err = c.ParseHeader(ciphertext)
		default:
			e, body, err = c.CutEncapsulation(ciphertext)
		}
		return err
	})
	if err != nil {
		return CosmianMessage{}, err
	}
	secret, err := k.decapsulate(e)
	if err != nil {
		return CosmianMessage{}, err
	}
	m := CosmianMessage{Format: f, PostQuantum: e.KEM != core.Classic}
	if layer == LayerBare {
		m.Secret = secret
		return m, nil
	}
	defer clear(secret)

	switch {
	case layer == LayerHeader:
		m.Secret = deriveKey(secret, labelSecret)
		if len(body) == 0 {
			return m, nil
		}
	case layer == LayerPKE && f == Cosmian16 && len(body) >= nonceSize+tagSize:
		body = slices.Concat(body[:nonceSize], body[nonceSize+tagSize:], body[nonceSize:nonceSize+tagSize])
	}
	aead, err := layer.cipher(secret)
	if err != nil {
		return CosmianMessage{}, err
	}
	m.Data, err = aead.Open(nil, nil, body, associated)
	if err != nil {
		return CosmianMessage{}, fmt.Errorf("%w: the key opens the encapsulation but the data fails its check; "+
			"it may be of another layer, or need other associated data", abe.ErrDamaged)
	}
	return m, nil
}

func (l Layer) check(associated []byte) error {
	switch {
	case l < LayerBare || l > LayerKMS:
		return fmt.Errorf("layer %d is unknown", l)
	case (l == LayerBare || l == LayerPKE) && len(associated) > 0:
		return errors.New("only a header or a KMS ciphertext takes associated data")
	}
	return nil
}

// cipher returns an AEAD whose output is a random nonce, the text and the tag.
func (l Layer) cipher(secret []byte) (cipher.AEAD, error) {
	label := [...]string{LayerHeader: labelMetadata, LayerPKE: labelPKE, LayerKMS: labelKMS}[l]
	block, err := aes.NewCipher(deriveKey(secret, label))
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

func deriveKey(secret []byte, label string) []byte {
	return sha3.SumSHAKE256(slices.Concat(secret, []byte(label)), 32)
}
