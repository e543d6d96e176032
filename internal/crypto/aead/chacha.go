//go:build !tarn_small

package aead

import (
	"crypto/cipher"

	"golang.org/x/crypto/chacha20poly1305"
)

func newChaCha(key []byte) (cipher.AEAD, error) { return chacha20poly1305.New(key) }
