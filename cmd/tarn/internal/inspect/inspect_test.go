package inspect

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/schemes"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/edhoc/cred/pki"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/tier"
	"github.com/tarn/tarn/internal/test/vectors"
	"github.com/tarn/tarn/sig"
	"github.com/tarn/tarn/store"
)

func shown(t *testing.T, data []byte) string {
	t.Helper()
	sections, err := Reader(bytes.NewReader(data), -1, Hint{})
	var out strings.Builder
	if err := errors.Join(err, Write(&out, sections)); err != nil {
		t.Fatalf("%v, after\n%s", err, &out)
	}
	return out.String()
}

// leaks reports whether text has six bytes running of a secret, in any usual form.
func leaks(text string, secret []byte) bool {
	for i := 0; i+6 <= len(secret); i++ {
		part := secret[i : i+6]
		if strings.Contains(strings.ToLower(text), hex.EncodeToString(part)) || strings.Contains(text, base64.StdEncoding.EncodeToString(part)) {
			return true
		}
	}
	return false
}

type exportable interface{ Secret() []byte }

func TestHandshakeKeysShowNoSecret(t *testing.T) {
	for _, p := range edhoc.Profiles() {
		var key *cred.Key
		var secret []byte
		if p.UsesPSK() {
			key, _, _ = p.GeneratePSK("a\x1b[2J", "b", nil)
			secret = key.PSK().Secret
		} else if key = must.Get(p.GenerateKey(edhoc.Initiator, "a\x1b[2J", nil)); key.Private().KEM != nil {
			secret = key.Private().KEM.(exportable).Secret()
		} else {
			secret = key.Private().Signing.(exportable).Secret()
		}
		text := shown(t, must.Get(key.MarshalPEM()))
		if leaks(text, secret) || strings.Contains(text, "\x1b") || !strings.Contains(text, "SECRET") || !strings.Contains(text, p.String()) {
			t.Errorf("%v:\n%s", p, text)
		}
		if !leaks(text, key.Credential().Kid()) {
			t.Errorf("%v: the search does not even find the kid", p)
		}
	}
}

func TestABareKeyIsNamedAndNotShown(t *testing.T) {
	for _, start := range []string{"\xc0\xff", "\x03\x02"} { // The second begins as a message_1 does.
		key := append([]byte(start), bytes.Repeat([]byte{0x9c}, 30)...)
		for _, data := range [][]byte{key, hex.AppendEncode(nil, key)} {
			sections, err := Reader(bytes.NewReader(data), -1, Hint{})
			if sections != nil {
				t.Errorf("%x is shown as %v", key, sections)
			}
			must.Fail(t, err, "32 bare bytes")
		}
	}
	if sections, _ := Reader(strings.NewReader("0302"+strings.Repeat("9c", 30)), -1, Hint{Message: 1}); sections == nil {
		t.Error("it is not shown as a message on request")
	}
}

func TestCertificatesAndTheirKeys(t *testing.T) {
	key := must.Get(sig.MLDSA44().ParsePrivateKey([]byte("thirty-two bytes that are secret")))
	ca := must.Get(pki.NewRoot("root", key, time.Unix(0, 0), time.Unix(1e9, 0)))
	text := shown(t, must.Get(ca.MarshalPEM()))
	if !regexp.MustCompile(`(?s)^private key \(SECRET.*\nCA certificate.*"root".*ML-DSA-44.*expired +2001`).MatchString(text) || leaks(text, key.(exportable).Secret()) {
		t.Error(text)
	}
	text = shown(t, must.Get(os.ReadFile("../../../../edhoc/cred/keyfile/testdata/root.crt")))
	if !strings.HasPrefix(text, "certificate") || !strings.Contains(text, "only a peer's") {
		t.Error(text)
	}
}

func TestEverySchemesFiles(t *testing.T) {
	tier.Slow(t)
	for _, scheme := range schemes.All() {
		name := scheme.Describe().ID.String()
		for file, want := range map[string]string{"master.key": "SECRET", "user.key": "SECRET", "public.key": "public key", "object": "content"} {
			data, err := os.ReadFile(filepath.Join(vectors.Root(t), "abe", "schemes", "testdata", name, file))
			if err != nil {
				t.Fatal(err)
			}
			text := shown(t, data)
			if !strings.Contains(text, want) || !strings.Contains(text, name) {
				t.Errorf("%s %s:\n%s", name, file, text)
			}
			// The authority's id is public, and some keys repeat it.
			public := regexp.MustCompile(`(?m)^  authority .*`).ReplaceAllString(text, "")
			if want == "SECRET" && leaks(public, must.Get(must.Get(abe.ParseKeyFile(data, scheme)).Key.MarshalBinary())) {
				t.Errorf("%s %s shows part of the key:\n%s", name, file, text)
			}
		}
	}
}

// The fields of each recorded message must cover it, under the name it was recorded with.
func TestMessagesOfEveryProfile(t *testing.T) {
	for _, p := range edhoc.Profiles() {
		var file struct {
			Vectors []struct {
				M1 vectors.Hex `json:"message_1"`
				M2 vectors.Hex `json:"message_2"`
				M3 vectors.Hex `json:"message_3"`
			}
		}
		vectors.Recorded(t, "tarn/edhoc-"+p.String()+".json", &file)
		for _, v := range file.Vectors {
			for i, data := range [][]byte{v.M1, v.M2, v.M3} {
				hint := Hint{Profile: &p, Message: i + 1}
				if i == 0 {
					hint = Hint{}
				}
				sections := must.Get(Message(data, hint))
				rest := len(data)
				for _, l := range sections[0].Lines {
					rest -= l.Size
				}
				if rest != 0 || !strings.Contains(sections[0].Title, "profile "+p.String()+" ") {
					t.Errorf("%v, message_%d: %d bytes are left by %v", p, i+1, rest, sections)
				}
			}
		}
	}
}

func TestCombinedRequest(t *testing.T) {
	var file struct{ Values struct{ Request vectors.Hex } }
	vectors.Published(t, "oscore/rfc9668_combined.json", &file)
	if text := shown(t, file.Values.Request); !regexp.MustCompile(`(?s)OSCORE .*kid h'01'.*\n  EDHOC .*\nEDHOC message_3, 19 bytes`).MatchString(text) {
		t.Error(text)
	}
}

func TestDamagedDatabasesCauseNoCrash(t *testing.T) {
	dir := t.TempDir()
	if err := must.Get(store.OpenObjects(dir)).Close(); err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(dir, "objects.db")
	whole, page := must.Get(os.ReadFile(path)), os.Getpagesize()
	for _, data := range [][]byte{whole[:100], whole[:2*page], append(whole[:2*page:2*page], bytes.Repeat([]byte{0xfe}, 6*page)...)} {
		if err := os.WriteFile(path, data, fs.ModePerm); err != nil {
			t.Fatal(err)
		}
		if _, err := Path(path, Hint{}); err == nil {
			t.Errorf("%d damaged bytes gave no error", len(data))
		}
	}
}

func FuzzReader(f *testing.F) {
	for _, seed := range []string{"0302410000", "f5058235370040", "0282031818", "0a43010203", "4402100001020304930900" + "25c0ff4101ff", "62746e030101f550"} {
		f.Add(must.Get(hex.DecodeString(seed)), uint8(0))
	}
	profiles := edhoc.Profiles()
	f.Fuzz(func(t *testing.T, data []byte, choice uint8) {
		hint := Hint{Message: int(choice % 6), CoAP: choice%7 == 1}
		if choice >= 128 {
			hint.Profile = &profiles[int(choice)%len(profiles)]
		}
		sections, err := Reader(bytes.NewReader(data), -1, hint)
		var out strings.Builder
		if Write(&out, sections) != nil || err == nil && out.Len() == 0 || strings.Contains(out.String(), "\x1b") {
			t.Errorf("got %q", &out)
		}
	})
}
