package keyfile

import (
	"bytes"
	"crypto/rand"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/cbor"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/kem"
)

func testdata(name string) string { return filepath.Join("testdata", name) }
func sample(name string) []byte   { return must.Get(os.ReadFile(testdata(name))) }

func der(name string) []byte {
	block, _ := pem.Decode(sample(name))
	return block.Bytes
}

// folder returns a new folder with the given files.
func folder(t *testing.T, files map[string][]byte) string {
	t.Helper()
	dir := t.TempDir()
	for name, data := range files {
		if err := os.WriteFile(filepath.Join(dir, name), data, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func saved(t *testing.T, data []byte) string {
	t.Helper()
	return filepath.Join(folder(t, map[string][]byte{"file": data}), "file")
}

func nativeKey(name string, kid []byte) *cred.Key {
	private := cred.PrivateKey{KEM: must.Get(kem.MLKEM512().GenerateKey(rand.Reader))}
	return must.Get(cred.NewKey(must.Get(cred.NewCCS(name, kid, private.Public())), private))
}

func TestAnOpenSSLKeyAndItsPublicKeyAgreeOnACredential(t *testing.T) {
	for _, name := range []string{"ed25519", "ed448", "x25519", "x448", "p256", "p384", "mldsa44", "mlkem512"} {
		key := must.Get(LoadKey(testdata(name + ".pem")))
		peer := must.Get(must.Get(LoadTrust(testdata(name + ".pub"))).Lookup(key.ID()))[0]
		if !peer.Equal(key.Credential()) || peer.Name() != name {
			t.Errorf("%s: %v is not %v", name, peer, key)
		}
	}
}

func TestAnOpenSSLCertificateJoinsItsKeyAndLeadsToItsCA(t *testing.T) {
	trust := must.Get(LoadTrust(CAPrefix + testdata("root.crt")))
	for _, paths := range [][]string{
		{testdata("mlkem512.pem"), testdata("gateway.crt")},
		{saved(t, der("gateway.crt")), saved(t, der("mlkem512.pem"))},
		{saved(t, slices.Concat(sample("gateway.crt"), sample("root.crt"), sample("mlkem512.pem")))},
	} {
		peer := must.Get(trust.Lookup(must.Get(LoadKey(paths...)).ID()))[0]
		if peer.Name() != "gateway" || !peer.HasName("gateway.example") || !peer.PostQuantum() || trust.Check(peer) != nil {
			t.Errorf("the peer is %v", peer)
		}
	}
	if _, err := trust.Expect(""); !errors.Is(err, cred.ErrAmbiguous) {
		t.Errorf("a CA names a peer: %v", err)
	}
	ca := must.Get(LoadAuthority(testdata("mldsa44.pem"), testdata("root.crt")))
	if !bytes.Equal(ca.Certificate(), der("root.crt")) {
		t.Error("the CA has another certificate")
	}
}

func TestTheCAThatFollowsALeafIsNoAnchor(t *testing.T) {
	trust := must.Get(LoadTrust(saved(t, slices.Concat(sample("gateway.crt"), sample("root.crt")))))
	if peers, err := trust.Expect(""); err != nil || peers[0].Name() != "gateway" {
		t.Errorf("the file trusts %v (%v)", peers, err)
	}
}

func TestAiocoapFiles(t *testing.T) {
	private := must.Get(LoadKey(testdata("p256.pem"))).Private()
	coseKey := cbor.AppendBytes([]byte{0xa3, 1, 2, 0x20, 1, 0x23}, private.KEM.(kem.ExportableKey).Secret())
	ccs := must.Get(cred.NewCCS("device", []byte{10}, private.Public())).Bytes()
	key := must.Get(LoadKey(saved(t, coseKey), saved(t, append([]byte{0xa1, 14}, ccs...))))
	if !bytes.Equal(key.Credential().Bytes(), ccs) || key.ID().String() != "kid h'0a'" {
		t.Errorf("loaded %v, sent as %v", key, key.ID())
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	key := nativeKey("sensor", nil)
	ccs := key.Credential().Bytes()
	fingerprint := func(data []byte) cred.Fingerprint {
		c, err := Parse(data)
		if err != nil {
			t.Fatalf("%.60q: %v", data, err)
		}
		if c.Keys != nil {
			return c.Keys[0].Credential().Fingerprint()
		}
		return c.Credentials[0].Fingerprint()
	}
	bareKey := ccs[bytes.Index(ccs, []byte{8, 0xa1, 1})+3:]
	for _, clean := range []string{
		string(must.Get(key.MarshalPEM())), string(must.Get(key.Credential().MarshalPEM())),
		hex.EncodeToString(ccs), strings.ToUpper(hex.EncodeToString(bareKey)) + "\n",
	} {
		utf16le := []byte{0xff, 0xfe}
		for _, u := range utf16.Encode([]rune(clean)) {
			utf16le = append(utf16le, byte(u), byte(u>>8))
		}
		for _, text := range []string{
			clean, string(utf16le), strings.TrimSpace(clean),
			"\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"), "\n  " + strings.ReplaceAll(clean, "\n", " \n\n\t"),
		} {
			if fingerprint([]byte(text)) != key.Credential().Fingerprint() {
				t.Errorf("%.60q is another key", text)
			}
		}
	}
}

func TestWrongFilesAreNamedWithTheCause(t *testing.T) {
	armoured := func(kind string) []byte { return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: []byte{1}}) }
	for want, data := range map[string][]byte{
		"is empty":                 []byte(" \n"),
		"not an EDHOC key":         {0xff, 0xd8, 0xff, 0xe0},
		"odd number":               []byte("a1081"),
		"damaged or cut short":     sample("root.crt")[:200],
		"is encrypted":             armoured("ENCRYPTED PRIVATE KEY"),
		"an OpenSSH key":           armoured("OPENSSH PRIVATE KEY"),
		"OpenSSH":                  []byte("ssh-ed25519 AAAA a@b\n"),
		"PKCS#12":                  {0x30, 5, 2, 1, 3, 0x30, 0},
		"RSA key":                  armoured("RSA PRIVATE KEY"),
		`"CERTIFICATE REQUEST"`:    armoured("CERTIFICATE REQUEST"),
		"certificate 1 is damaged": armoured("CERTIFICATE"),
		"larger than the limit":    make([]byte, maxFileSize+1),
	} {
		path := saved(t, data)
		_, err := LoadKeys(path)
		must.Fail(t, err, path, want)
		_, err = LoadTrust(path)
		must.Fail(t, err, path, want)
	}
	_, err := LoadTrust(testdata("x25519.pem"))
	must.Fail(t, err, "x25519.pem: it holds a secret key")
	_, err = LoadKeys(testdata("x25519.pem"), testdata("gateway.crt"))
	must.Fail(t, err, "gateway.crt: it is the public credential", "belongs to none")
	_, err = LoadKeys("../testdata/v1/ca.key")
	must.Fail(t, err, "ca.key: it is a CA's")
	_, err = LoadTrust("")
	must.Fail(t, err, "path of a key or credential is empty")
	_, err = LoadAuthority(testdata("root.crt"))
	must.Fail(t, err, "not the CA's private key")
	_, err = LoadKey(testdata("x25519.pem"), testdata("x448.pem"))
	must.Fail(t, err, "there are 2 keys")
	_, err = LoadKeys(t.TempDir())
	must.Fail(t, err, "no secret key")
	_, err = LoadAuthority(testdata("ed25519.pem"), testdata("root.crt"))
	must.Fail(t, err, "private key is not that of")
	_, err = LoadAuthority(testdata("mldsa44.pem"))
	must.Fail(t, err, "not a CA")
}

func TestFolders(t *testing.T) {
	a, b := nativeKey("a", []byte{1}), nativeKey("b", []byte{1})
	dir := folder(t, map[string][]byte{
		"a.key": must.Get(a.MarshalPEM()), "A.CRED": must.Get(a.Credential().MarshalPEM()), "private.pem": sample("x25519.pem"),
		"notes.txt": []byte("notes"), "._A.cred": {0}, "a.cred~": {0},
	})
	if trusted := must.Get(LoadTrust(dir, filepath.Join(dir, "A.CRED"))).Credentials(); len(trusted) != 1 || !trusted[0].Equal(must.Get(LoadKey(dir)).Credential()) {
		t.Errorf("the folder trusts %v", trusted)
	}
	twin := saved(t, must.Get(b.Credential().MarshalPEM()))
	_, err := LoadTrust(dir, twin)
	must.Fail(t, err, "A.CRED", twin, "both have the kid 01")
	if !must.Get(LoadTrust(t.TempDir())).Empty() {
		t.Error("an empty folder trusts somebody")
	}
}

func FuzzParse(f *testing.F) {
	for _, name := range []string{"ed448.pem", "p384.pem", "mlkem512.pem", "gateway.crt"} {
		f.Add(sample(name))
		f.Add(der(name))
	}
	for _, name := range []string{"p256.pub", "foreign/device.diag", "foreign/joined-chain.der", "foreign/compressed.crt", "foreign/ML-KEM-512-oqskeypair.der"} {
		f.Add(sample(name))
	}
	f.Add(nativeKey("a", nil).Credential().Bytes())
	f.Fuzz(func(t *testing.T, data []byte) {
		c, err := Parse(data)
		if err != nil {
			return
		}
		if !c.secret() && len(c.Credentials)+len(c.Certificates) == 0 {
			t.Error("no error, and no contents")
		}
		_ = (&trusted{source: map[*cred.Credential]string{}}).addFile(file{Contents: c})
	})
}
