package keygen

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred/keyfile"
	"github.com/tarn/tarn/edhoc/cred/pki"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/kem"
)

func TestACertificateIsSaidToEndWithItsCA(t *testing.T) {
	now, day := time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC), 24*time.Hour
	r := Request{Name: "a", Profile: must.Get(edhoc.ParseProfile("classic-sig")), CA: true, ValidFor: 10 * day}
	ca := must.Get(keyfile.Parse(must.Get(r.Generate(now))[0].Data))
	r.CA, r.Issuer = false, must.Get(pki.NewAuthority(ca.Private[0].Key.Signing, ca.Certificates...))
	for validFor, want := range map[time.Duration]string{2 * day: "until 2030-01-03", 20 * day: "until 2030-01-11"} {
		r.ValidFor = validFor
		if got := must.Get(r.Generate(now))[1].Description; !strings.HasSuffix(got, want) {
			t.Errorf("for %v: %s", validFor, got)
		}
	}
}

// oneUseKEM stands for BIKE: its keys cannot be exported.
type oneUseKEM struct{ kem.Scheme }

func (s oneUseKEM) GenerateKey(rand io.Reader) (kem.PrivateKey, error) {
	key, err := s.Scheme.GenerateKey(rand)
	return struct{ kem.PrivateKey }{key}, err
}

func TestAKEMForOneUseGivesNoStaticKey(t *testing.T) {
	r := Request{Name: "a", Profile: must.Get(edhoc.ParseProfile("pq-kem"))}
	r.Profile.Suite.KEM = oneUseKEM{r.Profile.Suite.KEM}
	_, err := r.Generate(time.Now())
	must.Fail(t, err, "use it with --method sig or psk")
	r.Profile.Method = must.Get(edhoc.ParseProfile("pq-sig")).Method
	_, err = r.Generate(time.Now())
	must.Succeed(t, err)
}
