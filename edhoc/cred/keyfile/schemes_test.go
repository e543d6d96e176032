package keyfile

import (
	"bytes"
	"crypto/rand"
	"encoding/pem"
	"io"
	"strings"
	"testing"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/edhoc/cred/pki"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/sig"
)

// ownScheme is Ed25519 under a number that Tarn does not know.
type ownScheme struct{}

type ownPublic struct{ sig.PublicKey }

type ownPrivate struct{ sig.ExportableKey }

func (ownPublic) Scheme() sig.Scheme       { return ownScheme{} }
func (k ownPrivate) Public() sig.PublicKey { return ownPublic{k.ExportableKey.Public()} }

func (ownScheme) Info() sig.Info {
	return sig.Info{Name: "Own", ID: -70000, PublicKeySize: 32, SignatureSize: 64}
}

func (ownScheme) GenerateKey(rand io.Reader) (sig.PrivateKey, error) {
	return own(sig.Ed25519().GenerateKey(rand))
}

func (ownScheme) ParsePrivateKey(secret []byte) (sig.PrivateKey, error) {
	return own(sig.Ed25519().ParsePrivateKey(secret))
}

func (ownScheme) ParsePublicKey(public []byte) (sig.PublicKey, error) {
	key, err := sig.Ed25519().ParsePublicKey(public)
	return ownPublic{key}, err
}

func own(key sig.PrivateKey, err error) (sig.PrivateKey, error) {
	if err != nil {
		return nil, err
	}
	return ownPrivate{key.(sig.ExportableKey)}, nil
}

func TestAKeyOfAnApplicationsSchemeLoadsAgain(t *testing.T) {
	private := cred.PrivateKey{Signing: must.Get(ownScheme{}.GenerateKey(rand.Reader))}
	c := must.Get(cred.NewCCS("sensor", nil, private.Public()))
	file := saved(t, must.Get(must.Get(cred.NewKey(c, private)).MarshalPEM()))
	public := must.Get(Read(saved(t, must.Get(c.MarshalPEM())))).Credentials[0].SigningKey(ownScheme{})

	for _, paths := range [][]string{{file}, {saved(t, must.Get(private.Secret())), saved(t, c.Bytes())}} {
		key := must.Get(LoadKeysWith(cred.AllSchemes().With(nil, ownScheme{}), paths...))[0]
		if !public.Verify([]byte("hello"), must.Get(key.Private().Signing.Sign([]byte("hello")))) {
			t.Errorf("%d files give another key", len(paths))
		}
		if key.Schemes().FindSignature(-70000) == nil {
			t.Error("the key has forgotten its scheme")
		}
	}
	if _, err := LoadKeys(file); err == nil || !strings.Contains(err.Error(), "-70000 are not supported") || strings.Contains(err.Error(), "damaged") {
		t.Errorf("without the scheme: %v", err)
	}
}

func TestSLHDSAFilesOfOpenSSL(t *testing.T) {
	key := must.Get(Parse(sample("slhdsa.pem"))).Private[0].Key
	block, _ := pem.Decode(sample("slhdsa.pem"))
	if !bytes.Equal(must.Get(pki.MarshalPrivateKey(key)), block.Bytes) {
		t.Error("the private key is not written as OpenSSL wrote it")
	}
	if got, want := must.Get(sig.Deterministic(key.Signing).Sign([]byte("hello"))), sample("slhdsa.sig"); !bytes.Equal(got, want) {
		t.Error("the deterministic signature is not OpenSSL's")
	}
	block.Bytes[len(block.Bytes)-1] ^= 1
	_, err := Parse(block.Bytes)
	must.Fail(t, err, "do not belong together")
}
