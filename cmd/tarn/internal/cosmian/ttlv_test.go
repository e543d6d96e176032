package cosmian

import (
	"bytes"
	"os"
	"strings"
	"testing"

	"github.com/tarn/tarn/abe/covercrypt"
	"github.com/tarn/tarn/internal/test/must"
)

func exported() string { return string(must.Get(os.ReadFile("testdata/cosmian-ttlv.json"))) }

func TestAKeyAsTheKMSExportsIt(t *testing.T) {
	file := exported()
	want := must.Get(Decode([]byte(file)))
	if _, _, err := ParseKey[*covercrypt.PublicKey](want, covercrypt.ImportOptions{AllowClassic: true}); err != nil {
		t.Fatal(err)
	}
	nested := strings.NewReplacer(`"type": "ByteString",`, `"value": [{"tag": "ByteString",`, `0101"`, `0101"}]`).Replace(file)
	for _, text := range []string{
		"\ufeff" + strings.ReplaceAll(file, "\n", "\r\n"), nested,
		`{"tag": "GetResponse", "value": [{"tag": "Name", "value": "clé"}, ` + file + `]}`,
	} {
		if got, err := Decode([]byte(text)); !bytes.Equal(got, want) || CheckKey([]byte(text)[:100]) != nil {
			t.Errorf("%.40q: %v", text, err)
		}
	}
	if StartsSecretKey([]byte(file)) || !StartsSecretKey([]byte(strings.Replace(file, "CoverCryptPublic", "CoverCryptSecret", 1))) {
		t.Error("only a secret key is to be kept from being overwritten")
	}
}

func TestOtherJSONIsNamed(t *testing.T) {
	file := exported()
	for want, text := range map[string]string{
		"cut short":        file[:300],
		"--key-format raw": `{"PublicKey": {"KeyBlock": {}}}`,
		"2 keys":           "[" + file + "," + file + "]",
		"--unwrap":         strings.Replace(file, "KeyFormatType", "KeyWrappingData", 1),
		`"PKCS8"`:          strings.Replace(file, "CoverCryptPublicKey", "PKCS8", 1),
		"is missing":       strings.Replace(file, "KeyMaterial", "Attributes", 1),
		"not hexadecimal":  strings.Replace(file, "02BA", "02XA", 1),
	} {
		_, err := Decode([]byte(text))
		must.Fail(t, err, want)
	}
}

func FuzzKeyMaterial(f *testing.F) {
	f.Add([]byte(exported()))
	f.Fuzz(func(t *testing.T, text []byte) {
		if key, err := keyMaterial(text); err == nil && len(key) == 0 {
			t.Error("no error, and no key")
		}
	})
}
