//go:build liboqs

package liboqs

// #cgo pkg-config: liboqs
// #include <stdlib.h>
// #include <oqs/oqs.h>
import "C"

import (
	"bytes"
	"crypto/subtle"
	"fmt"
	"io"
	"slices"
	"sync"
	"unsafe"

	"github.com/tarn/tarn/internal/crypto/redact"
	"github.com/tarn/tarn/kem"
)

// firstID is the COSE number, for private use, of the first of Names. The rest count down.
const firstID = -65560

// Schemes returns those of Names that the installed liboqs has.
func Schemes() []kem.Scheme { return slices.Clone(installed()) }

var installed = sync.OnceValue(func() (all []kem.Scheme) {
	C.OQS_init()
	for i, name := range Names() {
		cName := C.CString(name)
		algorithm := C.OQS_KEM_new(cName) // It lasts as long as the program.
		C.free(unsafe.Pointer(cName))
		if algorithm != nil {
			all = append(all, &scheme{algorithm, kem.Info{
				Name: name, ID: firstID - i, PostQuantum: true,
				PublicKeySize: int(algorithm.length_public_key), CiphertextSize: int(algorithm.length_ciphertext),
			}})
		}
	}
	return all
})

// pointer hands a slice to liboqs, which takes its length on trust.
func pointer(b []byte) *C.uint8_t { return (*C.uint8_t)(&b[0]) }

type scheme struct {
	c    *C.OQS_KEM
	info kem.Info
}

func (s *scheme) Info() kem.Info { return s.info }

func (s *scheme) checkSize(what string, b []byte, want C.size_t) error {
	if len(b) != int(want) {
		return fmt.Errorf("liboqs: %s %s has %d bytes, not %d", s.info.Name, what, len(b), want)
	}
	return nil
}

func (s *scheme) GenerateKey(io.Reader) (kem.PrivateKey, error) {
	k := &privateKey{public: publicKey{s, make([]byte, s.c.length_public_key)}, secret: make([]byte, s.c.length_secret_key)}
	if C.OQS_KEM_keypair(s.c, pointer(k.public.encoded), pointer(k.secret)) != C.OQS_SUCCESS {
		return nil, fmt.Errorf("liboqs: %s could not make a key", s.info.Name)
	}
	if !s.c.ind_cca {
		return k, nil
	}
	return lastingKey{k}, nil
}

func (s *scheme) ParsePrivateKey(secret []byte) (kem.PrivateKey, error) {
	if !s.c.ind_cca {
		return nil, fmt.Errorf("liboqs: a key of %s must not be stored, as it may not resist chosen ciphertexts", s.info.Name)
	}
	if err := s.checkSize("private key", secret, s.c.length_public_key+s.c.length_secret_key); err != nil {
		return nil, err
	}
	n := s.info.PublicKeySize
	k := &privateKey{public: publicKey{s, bytes.Clone(secret[:n])}, secret: bytes.Clone(secret[n:])}
	sent, ciphertext, err := k.public.Encapsulate(nil)
	if err != nil {
		return nil, err
	}
	if received, err := k.Decapsulate(ciphertext); err != nil || subtle.ConstantTimeCompare(sent, received) != 1 {
		return nil, fmt.Errorf("liboqs: %s private key is damaged: its parts do not belong together", s.info.Name)
	}
	return lastingKey{k}, nil
}

func (s *scheme) ParsePublicKey(public []byte) (kem.PublicKey, error) {
	if err := s.checkSize("public key", public, s.c.length_public_key); err != nil {
		return nil, err
	}
	return &publicKey{s, bytes.Clone(public)}, nil
}

type publicKey struct {
	scheme  *scheme
	encoded []byte
}

func (k *publicKey) Scheme() kem.Scheme { return k.scheme }
func (k *publicKey) Bytes() []byte      { return k.encoded }

func (k *publicKey) Encapsulate(io.Reader) (secret, ciphertext []byte, err error) {
	s := k.scheme
	secret, ciphertext = make([]byte, s.c.length_shared_secret), make([]byte, s.c.length_ciphertext)
	if C.OQS_KEM_encaps(s.c, pointer(ciphertext), pointer(secret), pointer(k.encoded)) != C.OQS_SUCCESS {
		return nil, nil, fmt.Errorf("liboqs: %s could not encapsulate", s.info.Name)
	}
	return secret, ciphertext, nil
}

type privateKey struct {
	redact.PrivateKey
	public publicKey
	secret []byte
}

func (k *privateKey) Public() kem.PublicKey { return &k.public }

func (k *privateKey) Erase() {
	clear(k.secret)
	k.secret = nil
}

func (k *privateKey) Decapsulate(ciphertext []byte) ([]byte, error) {
	s := k.public.scheme
	if k.secret == nil {
		return nil, fmt.Errorf("liboqs: the %s private key is erased", s.info.Name)
	}
	if err := s.checkSize("ciphertext", ciphertext, s.c.length_ciphertext); err != nil {
		return nil, err
	}
	secret := make([]byte, s.c.length_shared_secret)
	if C.OQS_KEM_decaps(s.c, pointer(secret), pointer(ciphertext), pointer(k.secret)) != C.OQS_SUCCESS {
		clear(secret)
		return nil, fmt.Errorf("liboqs: %s refuses the ciphertext", s.info.Name)
	}
	return secret, nil
}

// A lastingKey is one that may be stored.
type lastingKey struct{ *privateKey }

func (k lastingKey) Secret() []byte {
	if k.secret == nil {
		return nil
	}
	return slices.Concat(k.public.encoded, k.secret)
}
