package printed

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tarn/tarn/internal/test/must"
)

// The files in testdata are what the tools that name them print for the same bytes.
func TestDumpsOfRealTools(t *testing.T) {
	want := "\xa2\x02cdev |a.b| 12 ab\xff" + strings.Repeat("\x00", 64) + "\x97\x94\xfccafe"
	paths := must.Get(filepath.Glob("testdata/*.txt"))
	if len(paths) == 0 {
		t.Fatal("no samples")
	}
	for _, path := range paths {
		if got, err := Bytes(string(must.Get(os.ReadFile(path)))); string(got) != want {
			t.Errorf("%s: got %x, %v", path, got, err)
		}
	}
}

var sameBytes = []string{
	"9704fc41",
	"97 04  # a comment with h'00' in it\nFC41 # and {1: 2}",
	"#include <stdint.h>\n/* {1: h'00'} ----- */\nstatic const uint8_t key[4] = {\n\t0x97, 0x4, // it's two\n\t0xFCu, 65,\n};\nconst size_t key_len = sizeof(key);",
	"#define KEY { 0x97, 0x04, \\\n 0xfc, 0x41 }",
	"uint8_t key[] = { (uint8_t)0x97, 4, 252, 0x41 };",
	`const char *key = "\x97\x04" "\xfc\x41";`,
	`\x97\x04\xfc\x41`,
	"0x97, 0x4, 0xfc, 0x41,",
	"pub const KEY: [u8; 4] = [0x97u8, 4, 0xfc_u8, 65 as u8];",
	"let key: &[u8] = &[151, 4, 252, 65];",
	`const KEY: &[u8] = &hex!("9704 fc41");`,
	`b"\x97\x04\xfcA"`,
	`key = b'\x97\x04\xfcA'`,
	`bytes.fromhex('9704fc41')`,
	"byte[] key = new byte[] { (byte) 0x97, (byte) 0x04, -4, 65 };",
	"byte[] key = Utils.hexToBytes(\"970\"\n  + \"4fc41\");",
	"key := [4]byte{0x97, 0x04, 0xfc, 0x41}",
	"[-105, 4, -4, 65]",
	"[151 4 252 65]",
	"[2026-01-02T10:00:00Z INFO  node] message_1: [97, 04, fc, 41]",
	"INFO key [97, 4, fc, 41]",
	"PRK_2e (4 bytes): 97 04 fc 41",
	"key=9704fc41",
	"key len=04\n97 04 fc 41",
	"#ifndef KEY_H\n#define KEY_H\nuint8_t k[] = {0x97, 4, 252, 65};\n#endif",
	"message_1 (CBOR Sequence) (4 bytes)\n97 04\nfc 41",
	"msg1 (size 4):\n\t97 04 FC 41 ",
	"priv:\n    97:04:\n    fc:41",
	"\x1b[0;32mI (312) edhoc: 97 04\u00a0fc 41\x1b[0m",
	"[00:00:01.000,000] <inf> main: key\n      97 04 fc 41     |...A",
	"0000   97 04 fc 41",
	"0000   97 04 fc 41       ···A",
	"\t0x0000:  9704 fc41",
	"0000 - 97 04-fc 41   ...A",
	"Payload (4 bytes):\n0000  97 04 fc 41   ...A",
}

func TestSourcesAndLogs(t *testing.T) {
	for _, text := range sameBytes {
		if got, err := Bytes(text); hex.EncodeToString(got) != "9704fc41" || err != nil {
			t.Errorf("%q: got %x, %v", text, got, err)
		}
	}
}

func TestWhatLooksLikeAnotherForm(t *testing.T) {
	for text, want := range map[string]string{
		"0000 1111 2222":                      "000011112222",
		"uint8_t a[] = {10, 20};":             "0a14",
		"00000000: 6162                 ab":   "6162",
		"0000  33 31 31":                      "333131",
		"3, 2, h'ab', -24":                    "030241ab37",
		"INFO server identity: {8: {1: h''}}": "a108a10140",
		"kccs: |\n  {2: \"a\"}":               "a1026161",
	} {
		if got, err := Bytes(text); hex.EncodeToString(got) != want || err != nil {
			t.Errorf("%q: got %x, %v", text, got, err)
		}
	}
}

func TestNothingIsGuessed(t *testing.T) {
	for text, want := range map[string]string{
		"k[] = {0x57,\n#ifdef A\n1,\n#else\n2,\n#endif\n};": "macro",
		"msg_len=10\n57 58":                    "10 bytes, but has 2",
		"length: 10 57 58":                     "10 bytes, but has 2",
		"EAD1: 57 58":                          "a label, an offset or bytes",
		"0010  57 58\n0012  59 60":             "a label, an offset or bytes",
		`k = "\x57" "cafe";`:                   "not hexadecimal",
		"b'5758596a'":                          "the b before",
		"[10, 20, 57]":                         "decimal or hexadecimal",
		"uint8_t k[] = {010, 57};":             "octal",
		"uint8_t k[] = {0x57, 0x100};":         "number 2 of the array is not a byte",
		"byte[] k = {57, -129};":               "not a byte",
		"uint8_t k[32] = {0x57, 2};":           "32 bytes, but has 2",
		"k (3 bytes): 57 58":                   "3 bytes, but has 2",
		"a[] = {0x57, 2}; b[] = {3, 4};":       "2 arrays",
		"x: 57 58\ny: 59 60":                   "several of its lines",
		"key: 5g 57 58\n59 60":                 "not hexadecimal",
		"x=5758596061626364 y=65":              "several values",
		"5g:57:58:59":                          "not hexadecimal",
		"0000000 0497 57fc\n0000004":           "hexdump -C",
		"00000000: 57636261          abcW":     "not bytes in order",
		"0000  57 58\n0010  59":                "offset in line 2",
		"0000  57 58\n*":                       "hides its length",
		"0000  57 58\n*\nffffffffffff":         "offset in line 3",
		"0000  57 58\n\nReassembled (2 bytes)": "line 3",
		"{1: h'57...58'}":                      "abridged",
		"uint8_t k[] = {0x57, SECOND, 3};":     "macro",
		strings.Repeat("57, -1", maxSize/4):    "1 MiB",
	} {
		got, err := Bytes(text)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "57") {
			t.Errorf("%.50q: got %x and %v, want an error with %q and none of the text", text, got, err, want)
		}
	}
}

func FuzzBytes(f *testing.F) {
	for _, text := range sameBytes {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		_, _ = Bytes(text)
		_ = QuotedPEM(text)
		if len(text) < 2 || len(text) > 1000 {
			return
		}
		for _, printed := range []string{hex.Dump([]byte(text)), fmt.Sprintf("%#v", []byte(text))} {
			if got, err := Bytes(printed); !bytes.Equal(got, []byte(text)) {
				t.Errorf("%q: got %x, %v", printed, got, err)
			}
		}
	})
}
