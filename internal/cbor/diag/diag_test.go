package diag

import (
	"bytes"
	"encoding/hex"
	"strings"
	"testing"

	library "github.com/fxamacker/cbor/v2"

	"github.com/tarn/tarn/internal/test/must"
)

var encodings = map[string]string{
	`0, 23, 24, 256, 65536, 18446744073709551615`: "001718181901001a000100001bffffffffffffffff",
	`-1, -25, -65537, -0, 010, 0x10, 0o10, 0b10`:  "2038183a00010000000a100802",
	`1.5, 100000.0, 1.1, 1.5_2, 1(1.0e3)`:         "f93e00fa47c35000fb3ff199999999999afa3fc00000c1f963d0",
	`[true, false, null, undefined,]`:             "84f5f4f6f7",
	`{8: 1, 2: 2}`:                                "a208010202",
	`1_0, 1_i, h'01'_1, [_0 1], {_ 1: 2}`:         "18010159000101980101bf0102ff",
	`"a\"\u00e9\ud83d\ude00/#", 'a\'"'`:           "6a6122c3a9f09f98802f2343612722",
	"h'01 /one/ 0\n2 # two\n AB'":                 "430102ab",
	`b64'+/8=', b64'-_8', b32'AE', h32'04'`:       "42fbff42fbff41014101",
	`<<1, "a">>, <<>>, 24(<<{1: <<2>>}>>)`:        "4301616140d81844a1014102",
	`h'01' + h'02', "a" + "b"`:                    "420102626162",

	"# a credential\n{ /sub/ 2: \"\", /* cnf / key */ 8 : {} // last\n}": "a2026008a0",
}

func TestParse(t *testing.T) {
	for text, want := range encodings {
		if got, err := Parse(text); hex.EncodeToString(got) != want {
			t.Errorf("%s: got %x, %v; want %s", text, got, err, want)
		}
	}
}

func TestErrorsGiveTheLineAndTheCause(t *testing.T) {
	for text, want := range map[string]string{
		"{1: 2,\n3 4}":           `line 2 of the diagnostic notation: ":" is expected`,
		"{1: 2":                  `ends where "}"`,
		"{1: 2} {}":              "a comma or the end",
		"h'01' h'02'":            "a comma or the end",
		"h'012'":                 "incomplete byte",
		"h'01":                   "not closed",
		"e'alg'":                 "diag2cbor",
		"(_ h'01')":              "chunks",
		`"a" + h'01'`:            "joined",
		`"\q"`:                   "unknown escape",
		"256_0":                  "does not fit",
		"1.1_1":                  "does not fit",
		"18446744073709551616":   "64 bits",
		strings.Repeat("<<", 99): "nested",
	} {
		_, err := Parse(text)
		must.Fail(t, err, want)
	}
}

func TestFormatRefusesWhatWouldReadAsOtherBytes(t *testing.T) {
	if text, err := Format([]byte{0xa1, 4, 0x41, 7}); text != "{4: h'07'}" {
		t.Errorf("got %q, %v", text, err)
	}
	_, err := Format([]byte{0xa1, 0x18, 4, 0x41, 7})
	must.Fail(t, err, "shortest form")
}

// FuzzParse has the library write down what was parsed, which must then parse as the same items.
func FuzzParse(f *testing.F) {
	for text := range encodings {
		f.Add(text)
	}
	mode := must.Get(library.DiagOptions{CBORSequence: true, MaxNestedLevels: 2 * maxDepth}.DiagMode())
	f.Fuzz(func(t *testing.T, text string) {
		data, err := Parse(text)
		if err != nil || len(data) == 0 {
			return
		}
		written, err := mode.Diagnose(data)
		if err != nil {
			if !strings.Contains(text, "(") && !strings.Contains(text, "+") { // the library checks tags, and joined text
				t.Errorf("%x is not CBOR: %v", data, err)
			}
			return
		}
		if again, err := Parse(written); !strings.ContainsAny(text, "_(") && !bytes.Equal(again, data) {
			t.Errorf("%x is written %s, which reads as %x, %v", data, written, again, err)
		}
	})
}
