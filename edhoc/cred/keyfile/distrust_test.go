package keyfile

import (
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/tarn/tarn/edhoc/cred/pki"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/sig"
)

func TestAnEmptiedFileLetsNobodyBackIn(t *testing.T) {
	for _, name := range []string{"fleet.crl", "pump.cred", "pump.KEY"} {
		_, err := LoadTrustExcept(nil, []string{folder(t, map[string][]byte{name: nil})})
		must.Fail(t, err, name)
	}
	must.Get(LoadTrustExcept(nil, []string{folder(t, map[string][]byte{"none.txt": nil, "none": []byte("# yet\n")})}))
}

func TestNothingInAFolderOfTheDistrustedIsPassedOver(t *testing.T) {
	pump := markedCA("pump", "pump", x509.KeyUsageDigitalSignature)
	trust := []string{saved(t, pump)}
	for _, name := range []string{"pump", "pump.cred.stolen"} {
		set := must.Get(LoadTrustExcept(trust, []string{folder(t, map[string][]byte{name: pump, ".lock": {1}})}))
		must.Fail(t, present(set, pump), "not trusted")
	}
	dir := t.TempDir()
	must.Succeed(t, os.Mkdir(filepath.Join(dir, "north"), 0o700))
	_, err := LoadTrustExcept(trust, []string{dir})
	must.Fail(t, err, "north")
}

func TestADistrustedCATakesItsPinnedCertificatesWithIt(t *testing.T) {
	now := time.Now()
	newCA := func() *pki.Authority {
		return must.Get(pki.NewRoot("fleet", must.Get(sig.Ed25519().GenerateKey(rand.Reader)), now, now.Add(time.Hour)))
	}
	ca, namesake := newCA(), newCA()
	pump := must.Get(ca.Issue(pki.Subject{Name: "pump", Key: nativeKey("pump", nil).Private().Public(), NotBefore: now, NotAfter: now.Add(time.Hour)}))
	trust := []string{saved(t, pump[0])}
	must.Fail(t, present(must.Get(LoadTrustExcept(trust, []string{saved(t, ca.Certificate())})), pump...), "not trusted")
	must.Succeed(t, present(must.Get(LoadTrustExcept(trust, []string{saved(t, namesake.Certificate())})), pump...))
}

func TestAListBesideItsCADoesNotShutOutTheFleet(t *testing.T) {
	now := time.Now()
	ca := must.Get(pki.NewRoot("fleet", must.Get(sig.Ed25519().GenerateKey(rand.Reader)), now, now.Add(time.Hour)))
	list := pem.EncodeToMemory(&pem.Block{Type: pki.CRLPEMType, Bytes: must.Get(ca.Revoke(nil, nil, now, now.Add(time.Hour)))})
	shut := folder(t, map[string][]byte{"fleet.pem": append(pki.EncodePEM(ca.Certificate()), list...)})
	_, err := LoadTrustExcept([]string{saved(t, ca.Certificate())}, []string{shut})
	must.Fail(t, err, "its CA would be shut out")
}
