package export

import (
	"bytes"
	"crypto/rand"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/edhoc/cred/keyfile"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/tier"
	"github.com/tarn/tarn/kem"
	"github.com/tarn/tarn/sig"
)

func TestWhatIsExportedReadsBack(t *testing.T) {
	readsBack(t, cred.Schemes{KEMs: []kem.Scheme{kem.P256(), kem.MLKEM512()}, Signatures: []sig.Scheme{sig.Ed25519()}})
}

func TestEveryAlgorithmReadsBack(t *testing.T) {
	tier.Slow(t)
	all := cred.AllSchemes()
	// The small sets of SLH-DSA have the keys of the fast ones, and take up to a second to load each.
	all.Signatures = slices.DeleteFunc(all.Signatures, func(s sig.Scheme) bool { return strings.HasSuffix(s.Info().Name, "s") })
	readsBack(t, all)
}

func readsBack(t *testing.T, schemes cred.Schemes) {
	t.Helper()
	var keys []cred.PrivateKey
	for _, s := range schemes.KEMs {
		keys = append(keys, cred.PrivateKey{KEM: must.Get(s.GenerateKey(rand.Reader))})
	}
	for _, s := range schemes.Signatures {
		keys = append(keys, cred.PrivateKey{Signing: must.Get(s.GenerateKey(rand.Reader))})
	}
	dir := t.TempDir()
	for _, private := range keys {
		c := must.Get(cred.NewCCS("7 */ é\n\"", []byte{1}, private.Public()))
		identity := ofKey(must.Get(cred.NewKey(c, private)))
		for _, format := range []Format{CBOR, Hex, Diag, C, PEM} {
			t.Run(c.Algorithm()+"/"+string(format), func(t *testing.T) {
				write := func(part Part) string {
					path := filepath.Join(dir, parts[part].suffix)
					must.Do(os.WriteFile(path, must.Get(identity.Encode(part, format)), 0o600))
					return path
				}
				if got := must.Get(keyfile.LoadTrust(write(Credential))).Credentials(); len(got) != 1 || !bytes.Equal(got[0].Bytes(), c.Bytes()) {
					t.Errorf("the credential reads as %v", got)
				}
				if format == PEM && slices.Contains([]string{"X-Wing", "Falcon-512", "Falcon-1024"}, c.Algorithm()) {
					_, err := identity.Encode(PrivateKey, format)
					must.Fail(t, err, "X.509 has no identifier")
					return
				}
				if got := must.Get(keyfile.LoadKey(write(PrivateKey), write(Credential))); !got.Credential().Equal(c) {
					t.Errorf("the key reads as %v", got)
				}
				trust, err := keyfile.LoadTrust(write(PublicKey))
				if (format == Hex || format == C) && len(private.Public().Bytes()) <= 64 {
					must.Fail(t, err, "bare bytes") // which could as well be a private key
				} else if got := must.Get(trust, err).Credentials()[0]; got.Fingerprint() != c.Fingerprint() {
					t.Errorf("the public key reads as %v", got)
				}
			})
		}
	}
}
