package slhdsa

import (
	"bytes"
	"crypto/rand"
	"testing"

	circl "github.com/cloudflare/circl/sign/slhdsa"

	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/sig"
)

func TestSizesAreCIRCLs(t *testing.T) {
	for i, s := range Schemes() {
		info, theirs := s.Info(), must.Get(circl.IDByName(s.Info().Name)).Scheme()
		if info.PublicKeySize != theirs.PublicKeySize() || info.SignatureSize != theirs.SignatureSize() || info.ID != -65543-i {
			t.Errorf("%+v", info)
		}
	}
}

func TestSignatures(t *testing.T) {
	message := []byte("hello")
	key := must.Get(SHA2Fast128.GenerateKey(rand.Reader))
	public := must.Get(SHA2Fast128.ParsePublicKey(key.Public().Bytes()))
	secret := key.(sig.ExportableKey).Secret()
	signature := must.Get(must.Get(SHA2Fast128.ParsePrivateKey(secret)).Sign(message))
	if !public.Verify(message, signature) {
		t.Error("a signature is refused")
	}
	if public.Verify(nil, signature) || public.Verify(message, signature[1:]) || public.Verify(message, append(signature, 0)) {
		t.Error("another message, or a signature of another length, is accepted")
	}
	if bytes.Equal(signature, must.Get(key.Sign(message))) {
		t.Error("signing mixes in no randomness")
	}
	_, err := SHA2Fast128.ParsePrivateKey(secret[1:])
	must.Fail(t, err, "63 bytes, not 64")
	_, err = SHA2Fast128.ParsePublicKey(secret)
	must.Fail(t, err, "64 bytes, not 32")
	secret[0] ^= 1
	_, err = SHA2Fast128.ParsePrivateKey(secret)
	must.Fail(t, err, "do not belong together")
}
