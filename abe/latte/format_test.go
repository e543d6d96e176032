package latte

import (
	"bytes"
	"os"
	"slices"
	"testing"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/internal/crypto/lattecore"
	"github.com/tarn/tarn/internal/crypto/ntru"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/tier"
)

func parse(kind abe.Kind, body []byte) (abe.Key, error) {
	return Scheme().ParseKey(kind, abe.Info{}, body)
}

func golden(tb testing.TB, name string) []byte {
	tb.Helper()
	data, err := os.ReadFile("testdata/" + name)
	if err != nil {
		tb.Fatal(err)
	}
	return data
}

func goldenKey(tb testing.TB, name string) abe.Key {
	tb.Helper()
	return must.Get(abe.ParseKeyFile(golden(tb, name), Scheme())).Key
}

// Package schemes has the golden files of a flat authority.
func TestAStoredSiteStillIssuesTheSameKey(t *testing.T) {
	tier.Slow(t)
	site, key := goldenKey(t, "site.key").(abe.MasterKey), goldenKey(t, "device.key").(abe.UserKey)
	if !bytes.Equal(must.Get(issue(site, "north/pump").MarshalBinary()), must.Get(key.MarshalBinary())) {
		t.Error("it issues a second key for one identity")
	}
	if got, err := abe.OpenBytes(golden(t, "object"), key); string(got) != "close at noon\n" {
		t.Errorf("opened %q, %v", got, err)
	}
}

func TestKeysAreReadBack(t *testing.T) {
	tier.Slow(t)
	for _, k := range issuers() {
		t.Run(label(k), func(t *testing.T) {
			for kind, key := range map[abe.Kind]abe.Key{abe.KindMasterKey: k, abe.KindPublicKey: k.public, abe.KindUserKey: issue(k, child(k, "é&3"))} {
				body := must.Get(key.MarshalBinary())
				if again := must.Get(parse(kind, body)); again.Info() != k.Info() || !bytes.Equal(must.Get(again.MarshalBinary()), body) {
					t.Errorf("the %v differs", kind)
				}
				for _, other := range [][]byte{nil, body[:len(body)-1], append(body, 0)} {
					if key, err := parse(kind, other); key != nil || err == nil {
						t.Errorf("a %v of %d bytes is accepted", kind, len(other))
					}
				}
			}
		})
	}
}

func TestInconsistentKeysAreRefused(t *testing.T) {
	tier.Slow(t)
	flat, site := root(lattecore.Latte1), north(lattecore.Latte3)
	master := func(original *masterKey, change func(*masterKey)) error {
		k := original.clone()
		change(k)
		_, err := parse(abe.KindMasterKey, must.Get(k.MarshalBinary()))
		return err
	}
	must.Fail(t, master(flat, func(k *masterKey) { k.path = path{"north"} }), "no level below")
	must.Fail(t, master(site, func(k *masterKey) { k.path = path{"north", "pump"} }), "no level below")
	must.Fail(t, master(site, func(k *masterKey) { k.path = path{"south"} }), "does not belong to its public key")
	must.Fail(t, master(flat, func(k *masterKey) { k.basis = ntru.Basis{k.basis[0], k.basis[0]} }), "NTRU equation")
	must.Fail(t, master(flat, func(k *masterKey) {
		k.basis = ntru.Basis{k.basis[1], {ntru.Negate(k.basis[0][0]), ntru.Negate(k.basis[0][1])}}
	}), "too long")

	key := *issue(flat, "pump")
	key.identity = path{"valve"}
	_, err := parse(abe.KindUserKey, must.Get(key.MarshalBinary()))
	must.Fail(t, err, "does not belong to its identity")

	key = *issue(flat, "caf\u00e9")
	key.identity = path{"cafe\u0301"}
	_, err = parse(abe.KindUserKey, must.Get(key.MarshalBinary()))
	must.Fail(t, err, "NFC")

	public := must.Get(flat.public.MarshalBinary())
	for _, set := range []byte{0, 5} {
		_, err = parse(abe.KindPublicKey, slices.Concat(public[:1], []byte{set}, public[2:]))
		must.Fail(t, err, "unknown parameter set")
	}
	_, err = parse(abe.KindPublicKey, append(public[:len(public)-3], 0xff, 0xff, 0xff))
	must.Fail(t, err, "not below the modulus")
}

func fuzzKey(f *testing.F, kind abe.Kind, seeds ...abe.Key) {
	f.Helper()
	for _, key := range seeds {
		f.Add(must.Get(key.MarshalBinary()))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		key, err := parse(kind, body)
		if err != nil {
			return
		}
		if !bytes.Equal(must.Get(key.MarshalBinary()), body) {
			t.Error("a key has two encodings")
		}
		switch key := key.(type) {
		case *masterKey:
			_, _ = key.Issue(abe.Grant{Address: abe.Address{Identity: child(key, "pump")}}) // a site's name may leave no room
		case *publicKey:
			must.Get(key.Encapsulate(abe.Address{Identity: "pump"}))
		case *userKey:
			must.Get(key.Decapsulate(must.Get(key.public.Encapsulate(abe.Address{Identity: key.identity.String()})).Ciphertext))
		}
	})
}

func FuzzMasterKey(f *testing.F) {
	tier.Slow(f)
	fuzzKey(f, abe.KindMasterKey, root(lattecore.Latte1), goldenKey(f, "site.key"))
}

func FuzzPublicKey(f *testing.F) {
	fuzzKey(f, abe.KindPublicKey, root(lattecore.Latte1).public, goldenKey(f, "device.key").(*userKey).public)
}

func FuzzUserKey(f *testing.F) {
	fuzzKey(f, abe.KindUserKey, issue(root(lattecore.Latte1), "pump"), goldenKey(f, "device.key"))
}

func FuzzEncapsulation(f *testing.F) {
	key := goldenKey(f, "device.key").(abe.UserKey)
	genuine := must.Get(abe.ReadHeader(bytes.NewReader(golden(f, "object")))).Encapsulation()
	f.Add(genuine)
	f.Fuzz(func(t *testing.T, ciphertext []byte) {
		if _, err := key.Decapsulate(ciphertext); (err == nil) != bytes.Equal(ciphertext, genuine) {
			t.Errorf("got %v", err)
		}
	})
}
