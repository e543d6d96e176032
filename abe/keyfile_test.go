package abe

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tarn/tarn/internal/cbor"
	"github.com/tarn/tarn/internal/test/must"
)

func marshal(tb testing.TB, key Key, notes Notes) []byte {
	tb.Helper()
	data, err := (&KeyFile{Key: key, Notes: notes}).MarshalBinary()
	if err != nil {
		tb.Fatal(err)
	}
	return data
}

func TestKeyFilesKeepTheirNotes(t *testing.T) {
	notes := Notes{"alice", "Role::Medic", 7, time.Unix(1<<33, 0).UTC()}
	data := marshal(t, alice, notes)
	if f, err := ParseKeyFile(data, toy{}); err != nil || f.Key != Key(alice) || f.Notes != notes {
		t.Errorf("parsed %+v, %v", f, err)
	}
	want := KeySummary{Kind: KindUserKey, Info: toyInfo, Notes: notes, Fingerprint: Fingerprint(data[len(data)-32:])}
	if got, err := InspectKey(data); err != nil || got != want {
		t.Errorf("inspected %+v, %v", got, err)
	}
}

func TestAnAlteredKeyIsRefused(t *testing.T) {
	data := marshal(t, public, Notes{Revision: 3})
	for i := range data {
		changed := slices.Clone(data)
		changed[i] ^= 1
		for _, bad := range [][]byte{changed, data[:i], append(slices.Clone(data), byte(i))} {
			if _, err := ParsePublicKey(bad, toy{}); err == nil {
				t.Errorf("accepted %x", bad)
			}
		}
	}
}

func TestASwappedFileIsNamed(t *testing.T) {
	user := marshal(t, alice, Notes{})
	future := marshal(t, public, Notes{})
	future[len(magic)+1]++
	for want, data := range map[string][]byte{
		"this is a user key, not a public key": user,
		"this is a sealed object, not":         sealed(t, nil),
		"this is empty":                        nil,
		"this is a PEM file":                   []byte("-----BEGIN"),
		"this is text":                         []byte(`{"dimensions": []}`),
		"saved as text":                        []byte("\xff\xfeb\x00t\x00n\x00"),
		"an age or DistributedIBE file":        []byte("age-encryption.org/v1\n"),
		"format version 2":                     future,
	} {
		_, err := ParsePublicKey(data, toy{})
		must.Fail(t, err, want)
	}
	_, err := OpenBytes(user, alice)
	must.Fail(t, err, "this is a user key, not a sealed object")
	_, err = ParseUserKey(user)
	must.Fail(t, err, "for ibe, which this program does not accept")
}

func TestAPublicKeyStopsSealingWhenItExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		key, err := ParsePublicKey(marshal(t, public, Notes{Expires: time.Now().Add(time.Hour)}), toy{})
		if err != nil {
			t.Fatal(err)
		}
		if _, err := SealBytes(nil, toAlice, key); err != nil {
			t.Errorf("before expiry: %v", err)
		}
		again, err := ParsePublicKey(must.Get(MarshalKey(key)), toy{})
		if err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Hour)
		for _, keys := range [][]PublicKey{{key}, {public, key}, {again}} {
			if _, err := SealBytes(nil, toAlice, keys...); !errors.Is(err, ErrStale) {
				t.Errorf("after expiry, with %d keys: %v", len(keys), err)
			}
		}
	})
}

func FuzzKeyFile(f *testing.F) {
	seed := marshal(f, alice, Notes{"alice", "Role::Medic", 7, time.Unix(1<<33, 0)})
	f.Add(seed[:len(seed)-fingerprintItem])
	f.Fuzz(func(t *testing.T, content []byte) {
		sum := sha256.Sum256(content) // or the fuzzer would never get past the fingerprint
		data := cbor.AppendBytes(slices.Clone(content), sum[:])
		file, err := ParseKeyFile(data, toy{})
		if err != nil {
			return
		}
		if again, err := file.MarshalBinary(); err != nil || !bytes.Equal(again, data) {
			t.Errorf("%x is written back as %x, %v", data, again, err)
		}
	})
}
