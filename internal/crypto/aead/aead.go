// Package aead provides the COSE content encryption algorithms (RFC 9053,
// Section 4) that EDHOC and OSCORE name by number.
package aead

import (
	"crypto/aes"
	"crypto/cipher"
	"fmt"
	"math"
)

// Mode is a family of algorithms.
type Mode int

// The families.
const (
	CCM Mode = iota
	GCM
	ChaCha20Poly1305
)

// An Algorithm describes one AEAD. Sizes are in bytes.
type Algorithm struct {
	ID                          int // in the COSE Algorithms registry
	Name                        string
	Mode                        Mode
	KeySize, NonceSize, TagSize int
}

var algorithms = []*Algorithm{
	{1, "A128GCM", GCM, 16, 12, 16},
	{2, "A192GCM", GCM, 24, 12, 16},
	{3, "A256GCM", GCM, 32, 12, 16},
	{10, "AES-CCM-16-64-128", CCM, 16, 13, 8},
	{11, "AES-CCM-16-64-256", CCM, 32, 13, 8},
	{12, "AES-CCM-64-64-128", CCM, 16, 7, 8},
	{13, "AES-CCM-64-64-256", CCM, 32, 7, 8},
	{24, "ChaCha20/Poly1305", ChaCha20Poly1305, 32, 12, 16},
	{30, "AES-CCM-16-128-128", CCM, 16, 13, 16},
	{31, "AES-CCM-16-128-256", CCM, 32, 13, 16},
	{32, "AES-CCM-64-128-128", CCM, 16, 7, 16},
	{33, "AES-CCM-64-128-256", CCM, 32, 7, 16},
}

// All returns the algorithms, which the caller must not change.
func All() []*Algorithm { return algorithms }

// ByID returns the algorithm with a COSE number, or nil.
func ByID(id int) *Algorithm {
	for _, a := range algorithms {
		if a.ID == id {
			return a
		}
	}
	return nil
}

// ByName returns the algorithm with a COSE name, or nil.
func ByName(name string) *Algorithm {
	for _, a := range algorithms {
		if a.Name == name {
			return a
		}
	}
	return nil
}

// MaxPlaintext returns the longest plaintext that can be sealed. Seal panics
// beyond it, so callers check first.
func (a *Algorithm) MaxPlaintext() int {
	if a.Mode == CCM && a.NonceSize == 13 {
		return math.MaxUint16 // two bytes are left for the length
	}
	return math.MaxInt32 - a.TagSize
}

// New returns the algorithm under key.
func (a *Algorithm) New(key []byte) (cipher.AEAD, error) {
	if len(key) != a.KeySize {
		return nil, fmt.Errorf("%s takes a key of %d bytes, not %d", a.Name, a.KeySize, len(key))
	}
	if a.Mode == ChaCha20Poly1305 {
		return newChaCha(key)
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	if a.Mode == GCM {
		return cipher.NewGCM(block)
	}
	return &ccm{block, a}, nil
}
