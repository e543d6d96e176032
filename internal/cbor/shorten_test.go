package cbor

import (
	"bytes"
	"encoding/hex"
	"math"
	"reflect"
	"testing"

	general "github.com/fxamacker/cbor/v2"
)

var shortened = map[string]string{
	"1b0000000000000001":       "01",
	"3800":                     "20",
	"5f4101580102ff":           "420102",
	"7fff":                     "60",
	"bf18019f0102ff780161f5ff": "a2018201026161f5",
	"d801fa3f800000":           "c1fa3f800000",
	"9900018100":               "818100",
	"d9d9f781d9d9f700":         "8100",
	"c6d9d9f700":               "c600",
	// These are not well formed.
	"": "", "ff": "", "0000": "", "1f": "", "1c": "", "f810": "", "9f00": "", "bf00ff": "", "5f6161ff": "", "5f5fffff": "",
	"5bffffffffffffffff00": "", "bbffffffffffffffff00": "", "c1": "", "8181818181818181818181818181818100": "",
}

func TestShorten(t *testing.T) {
	for in, want := range shortened {
		item, _ := hex.DecodeString(in)
		if got, err := Shorten(item); hex.EncodeToString(got) != want || (err != nil) != (want == "") {
			t.Errorf("%s gives %x, %v", in, got, err)
		}
	}
}

// Nothing may be lost or changed, by the judgement of a general decoder.
func FuzzShorten(f *testing.F) {
	for in := range shortened {
		item, _ := hex.DecodeString(in)
		f.Add(item)
	}
	f.Fuzz(func(t *testing.T, item []byte) {
		short, err := Shorten(item)
		if wellFormed := general.Wellformed(item) == nil; err == nil && !wellFormed || err != nil && wellFormed && len(item) <= maxDepth {
			t.Fatalf("got %v for an item of which well formed is %v", err, wellFormed)
		}
		if err != nil {
			return
		}
		if r := NewReader(short); r.Raw() == nil || r.Close() != nil {
			t.Fatalf("a Reader refuses %x: %v", short, r.Err())
		}
		if bytes.Contains(item, []byte{selfDescribed >> 8, selfDescribed & 0xff}) {
			return // The general decoder keeps this tag where it is inside another.
		}
		var before, again, after any
		if general.Unmarshal(item, &before) != nil || general.Unmarshal(item, &again) != nil || !reflect.DeepEqual(before, again) {
			return // not valid, or it holds a NaN
		}
		if err := general.Unmarshal(short, &after); err != nil || !reflect.DeepEqual(before, after) {
			t.Fatalf("%v became %v, %v", before, after, err)
		}
	})
}

func TestNumberReadsEveryHalfFloat(t *testing.T) {
	for bits := range 1 << 16 {
		item := []byte{0xf9, byte(bits >> 8), byte(bits)}
		var want float64
		if err := general.Unmarshal(item, &want); err != nil {
			t.Fatal(err)
		}
		if got := NewReader(item).Number(); got != want && (!math.IsNaN(got) || !math.IsNaN(want)) {
			t.Fatalf("%x is %v, not %v", item, got, want)
		}
	}
}
