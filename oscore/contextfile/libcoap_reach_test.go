package contextfile

import (
	"testing"

	"github.com/tarn/tarn/internal/test/must"
)

func TestFilesThatLibcoapReadsOnlyInPart(t *testing.T) {
	must.Fail(t, Check("testdata/libcoap-no-final-newline.conf"), "line 4", "master_salt", "no line break")
	must.Fail(t, Check("testdata/libcoap-indented-comment.conf"), "line 5", "stops at line 4", "indented comment")
	must.Fail(t, Check("testdata/libcoap-complex-recipient.conf"), "line 3", "complex_recipient", "not supported")

	const start, salt = "master_secret,hex,5ec2e7005ec2e7005ec2e7005ec2e700\nsender_id,hex,01\nrecipient_id,hex,02\n", "master_salt,hex,0a\n"
	for rest, want := range map[string]string{
		" \n" + salt:                       "blank but for spaces",
		"master_salt,hex,0x0a\n":           "more than hexadecimal",
		"master_salt,hex,0a \n":            "more than hexadecimal",
		"master_salt,hex, \"0a\"\n":        "more than hexadecimal",
		"master_salt,HEX,0a\n":             "lower case",
		"rfc8613_b_1_2,bool,True\n" + salt: "stops at line 4",
		"# salt\r" + salt:                  "carriage return",
		"id_context,hex,0a":                "this id_context",
		"aead_alg,integer,11":              "this aead_alg",
		"hkdf_alg,integer,-11":             "this hkdf_alg",
		"rfc8613_b_2,bool,true":            "this rfc8613_b_2",

		// What libcoap misses here changes no key.
		salt + "  # the end\nreplay_window,integer,9\n": "",
		"aead_alg,integer,10":                           "",
		"id_context,hex,\"\"":                           "",
		"master_salt,hex,\"0a\" # salt\r\n":             "",
	} {
		inFolder(t, map[string]string{"conf": start + rest})
		if want != "" {
			wantOpenError(t, "conf", want)
		} else if err := Check("conf"); err != nil {
			t.Errorf("%q: %v", rest, err)
		}
	}
}

func FuzzLibcoapReach(f *testing.F) {
	f.Add(conf)
	f.Fuzz(func(t *testing.T, text string) {
		if reached, _ := readAsLibcoap([]byte(text)); checkLibcoapAgrees([]byte(text), reached) != nil {
			t.Error("libcoap disagrees with itself")
		}
	})
}
