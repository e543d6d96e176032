// Package sealedvectors records and replays Tarn's sealed objects.
//
// Sealing is randomised, and each scheme draws in its own way. So a replay opens
// the recorded bytes and compares each value on the way, then seals afresh under
// the recorded public key and opens that.
package sealedvectors

import (
	"bytes"
	"cmp"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/policy"
	"github.com/tarn/tarn/abe/schemes"
	"github.com/tarn/tarn/interop/internal/vectorcheck"
	"github.com/tarn/tarn/sig"
)

// Replay runs every case in a JSON file, which is UTF-8 without a byte-order
// mark. The error is vectorcheck.ErrLayout if the file holds no sealed objects.
func Replay(data []byte) ([]vectorcheck.Result, error) {
	return vectorcheck.Cases(data, "sealed_to", (*Vector).check)
}

// A Vector is one authority's keys, and what was sealed under them.
type Vector struct {
	Name       string          `json:"name"`
	Scheme     string          `json:"scheme"`
	SealedTo   address         `json:"sealed_to"`
	PublicKey  vectorcheck.Hex `json:"public_key"`
	UserKey    vectorcheck.Hex `json:"user_key"`
	RefusedKey vectorcheck.Hex `json:"refused_key"`

	Content    vectorcheck.Hex `json:"content"`
	Object     vectorcheck.Hex `json:"object"`
	Secret     vectorcheck.Hex `json:"secret"`
	HeaderHash vectorcheck.Hex `json:"header_sha256"`
	ContentKey vectorcheck.Hex `json:"content_key"`

	Signed *signed `json:"signed,omitzero"`
	Series *series `json:"series,omitzero"`
}

type address struct {
	Policy     string `json:"policy,omitzero"`
	Attributes string `json:"attributes,omitzero"`
	Identity   string `json:"identity,omitzero"`
}

func (a address) parse() (to abe.Address, err error) {
	switch {
	case a.Policy != "":
		to.Policy, err = policy.Parse(a.Policy)
	case a.Attributes != "":
		to.Attributes, err = policy.ParseSet(a.Attributes)
	default:
		to.Identity = a.Identity
	}
	return to, err
}

// signed is the content once more, in an object with a signature.
type signed struct {
	Signer vectorcheck.Hex `json:"ed25519_public_key"`
	Object vectorcheck.Hex `json:"object"`
}

// series is the content once more, as each of some readings.
type series struct {
	Header   vectorcheck.Hex   `json:"header"`
	Readings []vectorcheck.Hex `json:"readings"`
}

func (v *Vector) check() error {
	if v.Scheme == "" { // or a misspelt member would pass for a skip
		return errors.New("scheme: missing from the file")
	}
	scheme, err := schemes.ByName(v.Scheme)
	if err != nil {
		return fmt.Errorf("%w: %w", vectorcheck.ErrSkipped, err)
	}
	key, err := abe.ParseUserKey(v.UserKey, scheme)
	if err != nil {
		return fmt.Errorf("user_key: %w", err)
	}
	got := Vector{Object: v.Object}
	if err := got.open(key); err != nil {
		return fmt.Errorf("object: %w", err)
	}
	if err := cmp.Or(
		vectorcheck.Same("secret", got.Secret, v.Secret),
		vectorcheck.Same("header_sha256", got.HeaderHash, v.HeaderHash),
		vectorcheck.Same("content_key", got.ContentKey, v.ContentKey),
		vectorcheck.Same("content", got.Content, v.Content),
		v.checkRefusal(scheme),
		v.checkSealing(scheme, key),
	); err != nil {
		return err
	}
	return cmp.Or(v.checkSigned(key), v.checkSeries(key))
}

// open fills in all that follows from the object and a key. Package abe shows no
// content key, so that is derived here and must open the first chunk.
func (v *Vector) open(key abe.UserKey) (err error) {
	v.Content, err = abe.OpenBytes(v.Object, key)
	if err != nil {
		return err
	}
	h, err := abe.ReadHeader(bytes.NewReader(v.Object))
	if err != nil {
		return err
	}
	v.Secret, err = key.Decapsulate(h.Encapsulation())
	if err != nil {
		return err
	}
	digest := sha256.Sum256(v.Object[:len(h.Bytes())])
	v.HeaderHash = digest[:]
	v.ContentKey, err = hkdf.Key(sha256.New, v.Secret, v.HeaderHash, "tarn sealed content", 32)
	if err != nil {
		return err
	}
	block, err := aes.NewCipher(v.ContentKey)
	if err != nil {
		return err
	}
	gcm, err := cipher.NewGCM(block)
	if err != nil {
		return err
	}
	const sealedChunk = 64<<10 + 16
	chunk, nonce := v.Object[len(h.Bytes()):], []byte{11: 1}
	if len(chunk) > sealedChunk {
		chunk, nonce[11] = chunk[:sealedChunk], 0
	}
	_, err = gcm.Open(nil, nonce, chunk, nil)
	return err
}

func (v *Vector) checkRefusal(scheme abe.Scheme) error {
	key, err := abe.ParseUserKey(v.RefusedKey, scheme)
	if err != nil {
		return fmt.Errorf("refused_key: %w", err)
	}
	if _, err := abe.OpenBytes(v.Object, key); !errors.Is(err, abe.ErrAccess) {
		return fmt.Errorf("refused_key: %w", cmp.Or(err, errors.New("it opens the object")))
	}
	return nil
}

func (v *Vector) checkSealing(scheme abe.Scheme, key abe.UserKey) error {
	public, err := abe.ParsePublicKey(v.PublicKey, scheme)
	if err != nil {
		return fmt.Errorf("public_key: %w", err)
	}
	to, err := v.SealedTo.parse()
	if err != nil {
		return fmt.Errorf("sealed_to: %w", err)
	}
	object, err := abe.SealBytes(v.Content, to, public)
	if err == nil {
		_, err = abe.OpenBytes(object, key)
	}
	if err != nil {
		return fmt.Errorf("sealed_to: sealing afresh: %w", err)
	}
	return nil
}

func (v *Vector) checkSigned(key abe.UserKey) error {
	if v.Signed == nil {
		return nil
	}
	signer, err := sig.Ed25519().ParsePublicKey(v.Signed.Signer)
	if err != nil {
		return fmt.Errorf("signed.ed25519_public_key: %w", err)
	}
	if _, err := abe.Verify(bytes.NewReader(v.Signed.Object), abe.Origin{Signers: []sig.PublicKey{signer}, AnyName: true}); err != nil {
		return fmt.Errorf("signed.object: %w", err)
	}
	content, err := abe.OpenBytes(v.Signed.Object, key)
	if err != nil {
		return fmt.Errorf("signed.object: %w", err)
	}
	return vectorcheck.Same("content of signed.object", content, v.Content)
}

func (v *Vector) checkSeries(key abe.UserKey) error {
	if v.Series == nil {
		return nil
	}
	reader := abe.SeriesReader{Keys: []abe.UserKey{key}}
	if err := reader.AddHeader(v.Series.Header); err != nil {
		return fmt.Errorf("series.header: %w", err)
	}
	for i, sealed := range v.Series.Readings {
		reading, err := reader.Open(sealed)
		if err != nil {
			return fmt.Errorf("series.readings[%d]: %w", i, err)
		}
		if err := vectorcheck.Same(fmt.Sprintf("content of series.readings[%d]", i), reading.Data, v.Content); err != nil {
			return err
		}
	}
	return nil
}
