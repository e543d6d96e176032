//go:build tarn_small

package aead

import (
	"crypto/cipher"

	"github.com/tarn/tarn/internal/crypto/small"
)

// A test of small.Build would not do: TinyGo links the methods of a type that even dead code returns.
func newChaCha([]byte) (cipher.AEAD, error) { return nil, small.Lacks("ChaCha20/Poly1305") }
