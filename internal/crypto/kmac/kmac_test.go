package kmac

import (
	"encoding/hex"
	"reflect"
	"testing"
)

func pattern(n int) []byte {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(i % 251)
	}
	return b
}

// The expected values are those of "openssl mac KMAC256". A key of 131 bytes
// fills its block exactly, so that there is no padding.
func TestMatchesOpenSSL(t *testing.T) {
	for _, c := range []struct {
		key, message        int
		customisation, want string
	}{
		{16, 0, "", "8c655407858c54bd857a51892fc7e184"},
		{64, 300, "", "7413af4a5ead3c58cedaa5394b35b83bb7dbcd3aa7d7e77f0a746e0ae5bfd969"},
		{131, 5, "", "b8c1e295b97f3163198fb24cce"},
		{200, 136, "tarn", "f2fc84464d5cb87b68ac49dfc116a51a10a79c3d872b2503ec97b7e0e351c467f8"},
	} {
		var keyed MAC
		keyed.Start(pattern(c.key), c.customisation)
		for range 2 {
			m, got := keyed, make([]byte, len(c.want)/2)
			m.Write(pattern(c.message))
			m.Sum(got)
			if hex.EncodeToString(got) != c.want {
				t.Errorf("key of %d, message of %d: got %x, want %s", c.key, c.message, got, c.want)
			}
		}
	}
}

func TestSumOverwritesTheState(t *testing.T) {
	var m MAC
	m.Start(pattern(32), "")
	m.Sum(make([]byte, 32))
	if !reflect.ValueOf(m).IsZero() {
		t.Error("the state outlasts the computation")
	}
	defer func() {
		if recover() == nil {
			t.Error("a second Sum gave a MAC without a key")
		}
	}()
	m.Sum(make([]byte, 32))
}
