package responder

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/internal/test/must"
)

func readText(t *testing.T, dir string, text []byte) (Config, error) {
	t.Helper()
	path := filepath.Join(dir, "f.toml")
	must.Succeed(t, os.WriteFile(path, text, 0o600))
	return ReadConfig(path)
}

func TestShippedConfigurationReadsHoweverItIsSaved(t *testing.T) {
	dir, text := t.TempDir(), string(must.Get(os.ReadFile("../examples/fleet/gateway.toml")))
	want := must.Get(readText(t, dir, []byte(text)))
	usable := want
	usable.Connector = unreachable{}
	must.Succeed(t, usable.validate())
	if q := want.Quotas[0]; want.Keys[0] != filepath.Join(dir, "gateway.key") || want.Limits.Body != 8<<20 || !want.PostQuantumOnly ||
		want.BlockSize != 1024 || len(want.Access) != 3 || q.Quota.Items != 100_000 || q.Retention != 720*time.Hour {
		t.Errorf("read %+v", want)
	}
	windows := "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")
	var wide []byte
	for _, unit := range utf16.Encode([]rune(windows)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for _, saved := range [][]byte{[]byte(windows), wide} {
		if got, err := readText(t, dir, saved); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("read %+v, error %v", got, err)
		}
	}
}

func TestFaultsInAFileAreLocated(t *testing.T) {
	const rule = "[[access]]\npeers = ['*']\nprefix = '/objects/'\n"
	for text, want := range map[string]string{
		"\nlisen = []":                               `f.toml:2: unknown key "lisen"`,
		"[limits]\nsesions = 1":                      `f.toml:2: unknown key "limits.sesions"`,
		"[[acess]]":                                  `f.toml:1: unknown key "acess"`,
		"key = 'a.key'":                              `f.toml:1: this key takes a list`,
		"state = ['a']":                              `f.toml:1: this key takes one string`,
		"block-size = '64'":                          `f.toml:1: this key takes a whole number`,
		"reverse = 'yes'":                            `f.toml:1: this key takes true or false`,
		"state = a":                                  `f.toml:1: `,
		"state = 'a'\nstate = 'b'":                   `already defined`,
		"[[quota]]\nretention = 30":                  `"30" is not a duration`,
		"[[quota]]\nretention = '1 mon'":             `f.toml:2: "1 mon" is not a duration`,
		"[[quota]]\nbytes = '5M'":                    `f.toml:2: "5M" is not a size`,
		"[[quota]]\nbytes = 5":                       `it names no peers`,
		"[[quota]]\npeers = ['*']\nbytes = -5":       `negative`,
		rule + "allow = ['reed']":                    `f.toml:4: "reed" is not one of read, write`,
		rule + "allow = [15]":                        `"15" is not one of read, write`,
		rule:                                         `access rule 1: it allows nothing`,
		"[[access]]\nprefix = 'ward/'":               `must start with /objects/`,
		"access = []":                                `would allow nothing`,
		"state =\u00a0'a'":                           `non-breaking space`,
		"[[quota]]\npeers = ['*']\nbytes = 0":        `quota 1: a limit cannot be zero`,
		"[[quota]]\npeers = ['*']\nitems = 0":        `quota 1: a limit cannot be zero`,
		"[[quota]]\npeers = ['*']\nretention = '0d'": `quota 1: a limit cannot be zero`,
		"[[quota]]\npeers = ['a']\n[[Quota]]\npeers = ['b']": `f.toml:3: unknown key "Quota"`,
		"\nquota = [{peers = ['a'], Peers = ['b']}]":         `f.toml:2: unknown key "Peers"`,
		"-----BEGIN TARN SECRET KEY-----":                    `holds a key or a credential`,
		"\n{}":                                               `holds JSON`,
		"ack-timeout = 2":                                    `"2" is not a duration`,
		"ack-timeout = ['2s']":                               `f.toml:1: `,
		"[nats]\ntimeout = 2":                                `"2" is not a duration`,
		"[limits]\nobject-size = '5M'":                       `f.toml:2: "5M" is not a size`,
		"[limits]\nreply-bytes = -1":                         `"-1" is not a size`,
		"[limits]\nsessions = '5kB'":                         `f.toml:2: this key takes a whole number`,
		"[[limits]]\nsessions = 5":                           `f.toml:1: `,
		"limits = 5":                                         `f.toml:1: `,
		"[access]\npeers = ['*']":                            `access`,
		"peer = 'a'":                                         `unknown key "peer"`,
		"connector = 'a'":                                    `unknown key "connector"`,
		"version = 2":                                        `its version is 2`,
	} {
		if _, err := readText(t, t.TempDir(), []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func TestNoPathBecomesADeclaredCAByBeingRebased(t *testing.T) {
	for dir, entry := range map[string]string{".": "./ca:device.crt", "ca:etc": "device.crt"} {
		c := Config{}
		c.Trust = []string{entry, "ca:root.crt"}
		c.rebase(dir)
		if strings.HasPrefix(c.Trust[0], "ca:") || filepath.Clean(c.Trust[0]) != filepath.Join(dir, entry) || c.Trust[1] != "ca:"+filepath.Join(dir, "root.crt") {
			t.Errorf("in %s, %s became %q", dir, entry, c.Trust)
		}
	}
}

// unreachable stands for package fleet, where nothing is to connect.
type unreachable struct{ Connector }

func TestEveryFormOfATableIsRead(t *testing.T) {
	for _, text := range []string{
		"[limits]\nreply-bytes = 2_000\nsessions = 3", "limits = {reply-bytes = '2kB', sessions = 3}", "limits.reply-bytes = '2 kB'\nlimits.sessions = 3",
	} {
		expectEqual(t, must.Get(readText(t, t.TempDir(), []byte(text))).Limits, coap.Limits{ReplyBytes: 2000, Sessions: 3})
	}
}

func TestEveryLimitHasAKeyInTheManual(t *testing.T) {
	manual := string(must.Get(os.ReadFile("../docs/configuration.md")))
	for field := range reflect.TypeFor[coap.Limits]().Fields() {
		if key, _, _ := strings.Cut(field.Tag.Get("toml"), "-per-"); key == "" || !strings.Contains(manual, "`"+key+"`") {
			t.Errorf("%s has the key %q, which the manual lacks", field.Name, key)
		}
	}
}
