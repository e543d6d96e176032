package keyfile

import (
	"bytes"
	"crypto/ed25519"
	"crypto/elliptic"
	"encoding/asn1"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/edhoc/cred/pki"
	"github.com/tarn/tarn/internal/cbor"
	"github.com/tarn/tarn/internal/test/must"
)

func foreign(name string) string { return testdata("foreign/" + name) }

func TestEveryPKCS8FormOfOpenSSL(t *testing.T) {
	for _, names := range [][]string{
		{"ML-DSA-44-bare-seed.pem", "ML-DSA-44-bare-priv.pem", "ML-DSA-44-oqskeypair.pem"},
		{"ML-KEM-512-seed-priv.der", "ML-KEM-512-bare-seed.der", "ML-KEM-512-bare-priv.der", "ML-KEM-512-oqskeypair.der"},
		{"ML-DSA-44-seed-priv.der"}, {"ML-DSA-65-priv-only.der"}, {"ML-DSA-87-priv-only.der"}, {"hybrid-point.pem"},
	} {
		want := must.Get(LoadKey(foreign(names[0]))).Credential()
		for _, name := range names[1:] {
			if !must.Get(LoadKey(foreign(name))).Credential().Equal(want) {
				t.Errorf("%s is not the key of %s", name, names[0])
			}
		}
	}
}

func flipped(data []byte, fromEnd int) []byte {
	data = bytes.Clone(data)
	data[len(data)-fromEnd] ^= 1
	return data
}

func TestKeysWhosePartsDisagree(t *testing.T) {
	p256 := must.Get(LoadKey(testdata("p256.pem"))).Private()
	point, coseKey := p256.Public().Bytes(), must.Get(p256.COSEKey())
	negated := bytes.Clone(point)
	new(big.Int).Sub(elliptic.P256().Params().P, new(big.Int).SetBytes(point[33:])).FillBytes(negated[33:])
	coseKey[0] += 2
	coseKey = cbor.AppendBytes(append(cbor.AppendBytes(append(coseKey, 0x21), point[1:33]), 0x22), negated[33:])

	withPublic := func(name string, public []byte) []byte { // version 2 of PKCS#8
		var fields []asn1.RawValue
		must.Get(asn1.Unmarshal(der(name), &fields))
		fields[0] = asn1.RawValue{Tag: asn1.TagInteger, Bytes: []byte{1}}
		return must.Get(asn1.Marshal(append(fields, asn1.RawValue{Class: asn1.ClassContextSpecific, Tag: 1, Bytes: append([]byte{0}, public...)})))
	}
	_, afterParameters := pem.Decode(sample("p256.pem"))
	sec1, _ := pem.Decode(afterParameters)
	files := map[string][]byte{
		"t0":                      sample("foreign/ML-DSA-44-inconsistent.der"),
		"K beside a seed":         flipped(sample("foreign/ML-DSA-44-seed-priv.der"), 2560-32),
		"z beside a seed":         flipped(sample("foreign/ML-KEM-512-seed-priv.der"), 1),
		"s of ML-KEM":             flipped(sample("foreign/ML-KEM-512-bare-priv.der"), 1632),
		"the pair of ML-DSA":      flipped(der("foreign/ML-DSA-44-oqskeypair.pem"), 1),
		"the pair of ML-KEM":      flipped(sample("foreign/ML-KEM-512-oqskeypair.der"), 1),
		"the point in SEC 1":      bytes.Replace(sec1.Bytes, point, negated, 1),
		"y in a private COSE_Key": coseKey,
	}
	for _, name := range []string{"ed25519.pem", "ed448.pem", "x25519.pem", "x448.pem"} {
		public := must.Get(LoadKey(testdata(name))).Private().Public().Bytes()
		must.Get(Parse(withPublic(name, public)))
		files[name] = withPublic(name, flipped(public, 2))
	}
	disagree := regexp.MustCompile("do not belong together|are of different keys|ML-KEM-512 private key is damaged|its public part")
	for name, data := range files {
		if _, err := Parse(data); err == nil || !disagree.MatchString(err.Error()) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	ccs := bytes.Replace(must.Get(cred.NewCCS("a", nil, p256.Public())).Bytes(), point[33:], negated[33:], 1)
	_, err := LoadKey(testdata("p256.pem"), saved(t, ccs))
	must.Fail(t, err, "y-coordinate")
}

func TestCertificatesFromElsewhere(t *testing.T) {
	if got := must.Get(LoadTrust(foreign("critical-san.crt"))).Credentials(); len(got) != 1 || got[0].Name() != "critical-san" {
		t.Errorf("a certificate with only a hardware module's name gives %v", got)
	}
	joined := sample("foreign/joined-chain.der")
	chain := must.Get(Parse(joined)).Certificates
	if len(chain) != 2 || !bytes.Equal(slices.Concat(chain...), joined) {
		t.Errorf("joined DER gives %d certificates", len(chain))
	}
	source := "static const char ca[] =\n"
	for line := range strings.Lines(string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: chain[0]}))) {
		source += strconv.Quote(line) + " \\\n"
	}
	if got := must.Get(Parse([]byte(source + ";"))).Certificates; !bytes.Equal(got[0], chain[0]) {
		t.Error("PEM in a C string is another certificate")
	}
	_, err := Parse(joined[:len(joined)-1])
	must.Fail(t, err, "cut short")
}

// OpenSSL made these. Every point is compressed, the CA's with an odd y, and every serial number is negative.
func TestCompressedPointsAndNegativeSerialNumbers(t *testing.T) {
	for _, name := range []string{"negative-serial.crt", "compressed.crt", "terse-device.crt"} {
		if got := must.Get(LoadTrust(foreign(name))).Credentials()[0].Chain()[0]; !bytes.Equal(got, der("foreign/"+name)) {
			t.Errorf("%s is not kept as it was issued", name)
		}
	}
	leaf, now := der("foreign/terse-device.crt"), time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	anchors := must.Get(pki.NewAnchors(der("foreign/terse-ca.crt")))
	must.Get(anchors.Verify([][]byte{leaf}, now))
	_, err := anchors.Verify([][]byte{bytes.Replace(leaf, []byte{asn1.TagInteger, 1, 0xfb}, []byte{asn1.TagInteger, 1, 5}, 1)}, now)
	must.Fail(t, err, "verification")

	revoking := must.Get(anchors.WithCRL(must.Get(Read(foreign("terse.crl"))).CRLs[0]))
	_, listed := revoking.Judge(pki.OutlineOf(must.Get(pki.Parse(leaf))))
	if !revoking.Revoked([][]byte{leaf}) || !listed {
		t.Error("a negative serial number escapes its revocation list")
	}
	if serial := must.Get(pki.ParseCertificate(leaf)).SerialNumber; serial.Int64() != -5 {
		t.Errorf("a list that we write would revoke %v, not -5", serial)
	}
}

func TestASoundFileIsNamedAndNotCalledDamaged(t *testing.T) {
	for want, data := range map[string][]byte{
		"nsCertType":       sample("foreign/critical-nscerttype.crt"),
		"is encrypted":     sample("foreign/encrypted.der"),
		"openssl req":      sample("foreign/request.der"),
		"openssl pkcs7":    sample("foreign/bundle.p7b"),
		"32 bare bytes":    sample("foreign/device-scalar.hex"),
		"base64 -d":        base64.StdEncoding.AppendEncode(nil, der("gateway.crt")),
		"JSON Web Key":     []byte(`{"kty": "EC", "crv": "P-256"}`),
		"aiocoap":          []byte(`{"coap://a/*": {"edhoc-oscore": {"peer_cred": {14: {}}}}}`),
		"Ariel OS":         []byte("- kccs: |\n    {2: \"a\"}\n  scope: allow-all\n"),
		"Java key store":   {0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2},
		"--oscore-context": []byte("master_secret,hex,\"0102\"\nsender_id,hex,\"01\"\n"),
		"only refers":      []byte("{4: h'07'}"),
	} {
		_, err := LoadTrust(saved(t, data))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "damaged") {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestDiagnosticNotationIsTheSameCredential(t *testing.T) {
	want, text := must.Get(Read(foreign("device-ccs.hex"))).Credentials[0], string(sample("foreign/device.diag"))
	for _, form := range []string{"%s", "{14: %s}", "{/kccs/ 14: <<%s>>}", "# dev\n%s", "INFO  CoAP server identity: %s"} {
		if got := must.Get(Parse(fmt.Appendf(nil, form, text))).Credentials[0]; !got.Equal(want) {
			t.Errorf("%s is another credential", form)
		}
	}
}

func TestABareKeyTakesItsAlgorithmFromItsCredential(t *testing.T) {
	ccs := foreign("device-ccs.hex")
	scalar := must.Get(must.Get(LoadKey(foreign("device-scalar.hex"), ccs)).Private().Secret())
	for _, data := range [][]byte{scalar, fmt.Appendf(nil, "00%x", scalar), fmt.Appendf(nil, "h'%x'", scalar), fmt.Appendf(nil, "%#v", scalar)} {
		if key := must.Get(LoadKey(ccs, saved(t, data))); key.String() != `"dev" (P-256)` {
			t.Errorf("loaded %v", key)
		}
	}
	seed := must.Get(must.Get(LoadKey(testdata("ed25519.pem"))).Private().Secret())
	must.Get(LoadKey(saved(t, ed25519.NewKeyFromSeed(seed)), testdata("ed25519.pub")))

	_, err := LoadKey(saved(t, flipped(scalar, 1)), ccs)
	must.Fail(t, err, "not the private key of any credential")
	_, err = LoadKey(foreign("device-scalar.hex"))
	must.Fail(t, err, "together with its credential")
	_, err = LoadKey(foreign("device-scalar.hex"), ccs, saved(t, []byte("{4: h'08'}")))
	must.Fail(t, err, "refers to none")
}

func TestABarePublicKeyBesideItsPrivateKey(t *testing.T) {
	for _, name := range []string{"x25519.pem", "x448.pem", "ed25519.pem", "ed448.pem", "p256.pem"} {
		want := must.Get(LoadKey(testdata(name)))
		bare := want.Private().Public().Bytes()
		if name == "p256.pem" {
			bare = bare[1:33] // x, as lakers has it
		}
		private, public := saved(t, must.Get(want.Private().Secret())), saved(t, bare)
		for _, paths := range [][]string{{private, public}, {public, private}, {public, private, saved(t, want.Credential().Bytes())}, {testdata(name), public}} {
			if got := must.Get(LoadKey(paths...)); !got.Credential().Equal(want.Credential()) {
				t.Errorf("%s: got %v", name, got)
			}
		}
		_, err := LoadKey(private, saved(t, flipped(bare, 2)))
		must.Fail(t, err, "bare bytes")
		_, err = LoadKey(public, saved(t, want.Credential().Bytes()))
		must.Fail(t, err, "its secret key was not given")
	}
}

func TestAFileOfAKnownFormIsNoBarePublicKey(t *testing.T) {
	const mldsa44Size = 1312
	id := cred.KidID(make([]byte, mldsa44Size-5)).Bytes()
	_, err := LoadTrust(saved(t, id))
	if len(id) != mldsa44Size || err == nil {
		t.Errorf("an ID_CRED of %d bytes gives %v", len(id), err)
	}
}

func TestAnIDCredSaysHowAKeyIsPresented(t *testing.T) {
	for _, id := range []cred.ID{cred.KidID([]byte{7}), must.Get(must.Get(pki.Parse(der("gateway.crt"))).ID(cred.X5T))} {
		if got := must.Get(LoadKey(saved(t, id.Bytes()), testdata("mlkem512.pem"), testdata("gateway.crt"))).ID(); !bytes.Equal(got.Bytes(), id.Bytes()) {
			t.Errorf("presented by %v, want %v", got, id)
		}
	}
}
