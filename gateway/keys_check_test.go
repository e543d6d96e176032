package gateway

import "testing"

func FuzzKeyCheck(f *testing.F) {
	f.Add(keyCheck{kind: 4, revision: 2, stamp: "stamp"}.encode())
	f.Fuzz(func(t *testing.T, body []byte) {
		if k, err := parseKeyCheck(body); err == nil && string(k.encode()) != string(body) {
			t.Errorf("%x is written back as %x", body, k.encode())
		}
	})
}
