package abe

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"
)

// Seal writes the header of a new object to dst, and returns a Writer for its
// content. The caller must Close the Writer to finish the object.
//
// It takes one public key, or one for each authority that the address names in a
// scheme with several.
func Seal(dst io.Writer, to Address, keys ...PublicKey) (*Writer, error) {
	h := &Header{Kind: KindObject}
	aead, err := h.seal(to, keys)
	if err != nil {
		return nil, err
	}
	return newWriter(dst, h, aead)
}

// Open reads an object's header from src, and returns a Reader of its content.
// It tries each key, and joins keys that are parts of one. If none opens the
// object, the error wraps [ErrAccess].
//
// It opens a signed object without checking who signed it; see [OpenSigned].
func Open(src io.Reader, keys ...UserKey) (*Reader, error) {
	h, err := readObjectHeader(src)
	if err != nil {
		return nil, err
	}
	aead, err := h.open(keys)
	if err != nil {
		return nil, err
	}
	return newReader(src, h, aead), nil
}

func readObjectHeader(src io.Reader) (*Header, error) {
	h, err := ReadHeader(src)
	if err == nil && (h.Kind == KindSeries || h.Kind == KindSignedClear) {
		return nil, wrongKind(h.encoded, KindObject.String())
	}
	return h, err
}

// SealBytes is [Seal] for content in memory.
func SealBytes(content []byte, to Address, keys ...PublicKey) ([]byte, error) {
	var object bytes.Buffer
	w, err := Seal(&object, to, keys...)
	if err != nil {
		return nil, err
	}
	object.Grow(int(w.header.ObjectSize(int64(len(content)))) - object.Len())
	if _, err := w.Write(content); err != nil {
		return nil, err
	}
	if err := w.Close(); err != nil {
		return nil, err
	}
	return object.Bytes(), nil
}

// OpenBytes is [Open] for an object in memory. It returns all of the content or
// none.
func OpenBytes(object []byte, keys ...UserKey) ([]byte, error) {
	src := bytes.NewReader(object)
	r, err := Open(src, keys...)
	if err != nil {
		return nil, err
	}
	content := bytes.NewBuffer(make([]byte, 0, src.Len()))
	if _, err := r.WriteTo(content); err != nil {
		return nil, err
	}
	return content.Bytes(), nil
}

// seal completes h with a fresh encapsulation, and returns the content's cipher.
func (h *Header) seal(to Address, keys []PublicKey) (cipher.AEAD, error) {
	key, err := joinPublicKeys(keys)
	if err != nil {
		return nil, err
	}
	e, err := key.Encapsulate(to)
	if err != nil {
		return nil, err
	}
	defer clear(e.Secret)
	h.Info, h.ciphertext = key.Info(), e.Ciphertext
	if h.PostQuantum && !e.PostQuantum {
		return nil, fmt.Errorf("the public key is post-quantum, but an object sealed to %v would not be", to)
	}
	if len(e.Ciphertext) > maxCiphertext {
		return nil, fmt.Errorf("the encapsulation takes %d bytes, over the limit of %d", len(e.Ciphertext), maxCiphertext)
	}
	h.PostQuantum = e.PostQuantum
	h.encode()
	return h.cipher(e.Secret)
}

func joinPublicKeys(keys []PublicKey) (PublicKey, error) {
	if len(keys) == 0 {
		return nil, errors.New("sealing needs a public key")
	}
	if len(keys) == 1 {
		return keys[0], nil
	}
	keys = slices.Clone(keys)
	scheme := keys[0].Info().Scheme
	for i, key := range keys {
		if other := key.Info().Scheme; other != scheme {
			return nil, fmt.Errorf("an object has one scheme, but the public keys are for %v and %v", scheme, other)
		}
		if e, ok := key.(expiringKey); ok {
			if err := e.notes.CheckExpiry(); err != nil {
				return nil, err
			}
			keys[i] = e.PublicKey
		}
	}
	joiner, ok := keys[0].(PublicKeyJoiner)
	if !ok {
		return nil, fmt.Errorf("%v seals under one public key, and was given %d", scheme, len(keys))
	}
	return joiner.Join(keys[1:]...)
}

// open returns the content's cipher, from the first key that opens h.
func (h *Header) open(keys []UserKey) (cipher.AEAD, error) {
	keys, err := h.candidates(keys)
	if err != nil {
		return nil, err
	}
	oldest := h.Epoch
	for _, key := range keys {
		var secret []byte
		if secret, err = key.Decapsulate(h.ciphertext); err == nil {
			defer clear(secret)
			return h.cipher(secret)
		}
		if !errors.Is(err, ErrAccess) {
			return nil, fmt.Errorf("%w: encapsulation: %w", ErrDamaged, err)
		}
		if _, joins := key.(UserKeyJoiner); !joins { // only its scheme knows each authority's epoch
			oldest = min(oldest, key.Info().Epoch)
		}
	}
	if oldest < h.Epoch {
		return nil, fmt.Errorf("%w (the object is from epoch %d and the key from epoch %d, so %w)", err, h.Epoch, oldest, ErrLaterEpoch)
	}
	return nil, err
}

// candidates returns those of keys that could open h, of which there is at least
// one unless there is an error.
func (h *Header) candidates(keys []UserKey) ([]UserKey, error) {
	if len(keys) == 0 {
		return nil, errors.New("opening needs a user key")
	}
	same := slices.DeleteFunc(slices.Clone(keys), func(k UserKey) bool { return k.Info().Scheme != h.Scheme })
	if len(same) == 0 {
		return nil, fmt.Errorf("%w: the object was sealed with %v, and the key is for %v", ErrAccess, h.Scheme, keys[0].Info().Scheme)
	}
	if joiner, ok := same[0].(UserKeyJoiner); ok {
		joined, err := joiner.Join(same[1:]...)
		return []UserKey{joined}, err
	}
	other := same[0].Info().Authority
	same = slices.DeleteFunc(same, func(k UserKey) bool { return k.Info().Authority != h.Authority })
	if len(same) == 0 {
		return nil, fmt.Errorf("%w: the object is from authority %v, and the key from %v", ErrAccess, h.Authority, other)
	}
	return same, nil
}

// cipher derives the content's key from the secret and the whole header, so
// that no chunk opens under a header that was changed.
func (h *Header) cipher(secret []byte) (cipher.AEAD, error) {
	const keySize = 32
	if len(secret) < keySize {
		return nil, fmt.Errorf("%w: the encapsulated secret has only %d bytes", ErrDamaged, len(secret))
	}
	digest := sha256.Sum256(h.encoded)
	key, err := hkdf.Key(sha256.New, secret, digest[:], "tarn sealed content", keySize)
	if err != nil {
		return nil, err
	}
	defer clear(key)
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCM(block)
}
