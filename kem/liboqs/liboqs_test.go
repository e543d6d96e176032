//go:build liboqs

package liboqs

import (
	"bytes"
	"strings"
	"testing"

	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/kem"
)

func TestEveryInstalledScheme(t *testing.T) {
	if len(Schemes()) == 0 {
		t.Fatal("the installed liboqs has none of the algorithms")
	}
	for _, s := range Schemes() {
		t.Run(s.Info().Name, func(t *testing.T) {
			key := must.Get(s.GenerateKey(nil))
			secret, ciphertext, err := must.Get(s.ParsePublicKey(key.Public().Bytes())).Encapsulate(nil)
			must.Succeed(t, err)
			if !bytes.Equal(must.Get(key.Decapsulate(ciphertext)), secret) {
				t.Error("the secrets differ")
			}
			checkStorage(t, key, ciphertext, secret)

			_, err = s.ParsePublicKey(nil)
			must.Fail(t, err, "has 0 bytes")
			_, err = key.Decapsulate(ciphertext[1:])
			must.Fail(t, err, "bytes, not")
			ciphertext[0] ^= 1
			if other, _ := key.Decapsulate(ciphertext); bytes.Equal(other, secret) {
				t.Error("a damaged ciphertext gives the secret")
			}
			kem.Erase(key)
			_, err = key.Decapsulate(ciphertext)
			must.Fail(t, err, "erased")
		})
	}
}

func checkStorage(t *testing.T, key kem.PrivateKey, ciphertext, secret []byte) {
	t.Helper()
	s := key.Public().Scheme()
	exportable, ok := key.(kem.ExportableKey)
	if ok == strings.HasPrefix(s.Info().Name, "BIKE") {
		t.Fatalf("exportable: %v", ok)
	}
	if !ok {
		_, err := s.ParsePrivateKey(nil)
		must.Fail(t, err, "must not be stored")
		return
	}
	stored := exportable.Secret()
	if !bytes.Equal(must.Get(must.Get(s.ParsePrivateKey(stored)).Decapsulate(ciphertext)), secret) {
		t.Error("the stored key is another")
	}
	_, err := s.ParsePrivateKey(stored[1:])
	must.Fail(t, err, "bytes, not")
	copy(stored, must.Get(s.GenerateKey(nil)).Public().Bytes())
	_, err = s.ParsePrivateKey(stored)
	must.Fail(t, err, "do not belong together")
}
