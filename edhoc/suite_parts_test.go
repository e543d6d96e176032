package edhoc

import (
	"testing"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/test/must"
)

func TestASuiteIsDescribedByItsParts(t *testing.T) {
	const long = "ml-kem-768+ml-dsa-65+a256gcm+sha-384"
	for text, want := range map[string]suiteEntry{
		"ML-KEM-768+ML-DSA-65+A256GCM+SHA-384":                 {long, -21, 3, -43, 16, -65538, -49, 3, -43},
		"sha384 + a256gcm+mldsa65+mac16+MLKEM768+SHA-384 = 40": {long, 40, 3, -43, 16, -65538, -49, 3, -43},
		"x-wing+es256+chacha20/poly1305+shake256+a128gcm+mac8": {
			"x-wing+es256+chacha20/poly1305+shake256+mac8+a128gcm", -21, 24, -45, 8, -65540, -7, 1, -16,
		},
		"P-256+ES256+AES-CCM-16-64-128+SHA-256":          {"2", 2, 10, -16, 8, 1, -7, 10, -16},
		"P-256+ES256+AES-CCM-16-64-128+SHA-256=9":        {"p-256+es256+aes-ccm-16-64-128+sha-256", 9, 10, -16, 8, 1, -7, 10, -16},
		"ML-KEM-512+ML-DSA-44+AES-CCM-16-64-128+SHA-256": {"pq-edhoc", 12, 10, -16, 8, -65537, -48, 10, -16},
		"pq-edhoc=-22": {"pq-edhoc", -22, 10, -16, 8, -65537, -48, 10, -16},
	} {
		if s := must.Get(ParseSuite(text)); s.entry(s.Name, s.ID) != want {
			t.Errorf("%q is %v, want %v", text, s.entry(s.Name, s.ID), want)
		}
	}
	for text, why := range map[string]string{
		"es256+a128gcm+sha256":              "lacks a key exchange",
		"x25519+a128gcm+sha256":             "lacks a signature",
		"x25519+es256+sha256":               "lacks an AEAD",
		"x25519+es256+a128gcm":              "lacks a hash",
		"x25519+p256+es256+a128gcm+sha256":  `"p256" is one too many`,
		"x25519+es256+a128gcm+sha1":         `unknown part "sha1"`,
		"x25519+es256+a128gcm+sha256+mac4":  "shorter than 8",
		"x25519+es256+a256gcm+sha256=seven": "not a number",
	} {
		_, err := ParseSuite(text)
		must.Fail(t, err, why)
	}
}

func TestAKeyRemembersADescribedSuite(t *testing.T) {
	p := newPair("kem/mlkem768+es256+chacha20/poly1305+sha512")
	want := p[Initiator].Profiles[0].String()
	p.both(func(c *Config) {
		c.Keys[0], c.Profiles = must.Get(cred.ParseKey(must.Get(c.Keys[0].MarshalPEM()))), nil
	})
	if s, _ := p.start().sessions(t); s.Profile().String() != want || must.Get(s.OSCORE()).AEAD != algChaCha {
		t.Errorf("the session has profile %v, want %s", s.Profile(), want)
	}
}

func FuzzParseSuite(f *testing.F) {
	f.Add("x-wing+es256+chacha20/poly1305+shake256+a128gcm+mac8=7")
	f.Fuzz(func(t *testing.T, text string) {
		s, err := ParseSuite(text)
		if err != nil {
			return
		}
		if again, err := ParseSuite(s.Name); err != nil || !again.sameAlgorithms(s) {
			t.Errorf("%q has the name %q, which means %v (%v)", text, s.Name, again, err)
		}
	})
}
