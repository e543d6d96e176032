package abe

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/sig"
)

var firmware = Binding{Name: "/objects/firmware", Time: time.Date(2026, 3, 1, 12, 0, 0, 5e6, time.UTC)}

func TestAReaderChecksTheNameAndIsGivenTheTime(t *testing.T) {
	signer := newSigner(t, sig.Ed25519())
	name, later := firmware.Name, firmware.Time.Add(time.Millisecond)
	for title, c := range map[string]struct {
		binding Binding
		from    Origin
		want    error
	}{
		"the name asked for":     {firmware, Origin{Name: name}, nil},
		"another name":           {firmware, Origin{Name: name + "2"}, ErrSignature},
		"the name forgotten":     {firmware, Origin{}, ErrSignature},
		"any name":               {firmware, Origin{AnyName: true}, nil},
		"the last one again":     {firmware, Origin{Name: name, Since: firmware.Time}, nil},
		"within its millisecond": {firmware, Origin{Name: name, Since: firmware.Time.Add(time.Microsecond)}, nil},
		"an older one":           {firmware, Origin{Name: name, Since: later}, ErrSignature},
		"unnamed":                {Binding{}, Origin{Name: name}, nil},
		"unnamed, since ever":    {Binding{}, Origin{Name: name, Since: time.Unix(0, 0)}, ErrSignature},
		"named, since ever":      {firmware, Origin{Name: name, Since: time.Unix(0, 0)}, nil},
		"unnamed as expected":    {Binding{}, Origin{}, nil},
		"of unknown age":         {Binding{}, Origin{AnyName: true, Since: later}, ErrSignature},
	} {
		object, _ := signedWith(t, signer, c.binding, []byte("v2"))
		c.from.Signers = []sig.PublicKey{signer.Public()}
		verified, verifyErr := Verify(bytes.NewReader(object), c.from)
		_, opened, openErr := OpenSigned(bytes.NewReader(object), new(bytes.Buffer), c.from, alice)
		if !errors.Is(verifyErr, c.want) || !errors.Is(openErr, c.want) || errors.Is(openErr, ErrSignature) != (c.want != nil) {
			t.Errorf("%s: got %v and %v, want %v", title, verifyErr, openErr, c.want)
		}
		if c.want == nil && (verified.Binding != c.binding || opened.Binding != c.binding) {
			t.Errorf("%s: signed %v and %v, want %v", title, verified, opened, c.binding)
		}
	}
}

func TestABindingCannotBeStrippedOrChanged(t *testing.T) {
	signer := newSigner(t, sig.Ed25519())
	for _, other := range []Binding{{}, {"/objects/other", firmware.Time, 0}, {firmware.Name, firmware.Time.Add(time.Hour), 0}, version7} {
		object, h := signed(t, signer, []byte("v2"))
		rest := object[len(h.encoded):]
		h.Binding = other
		h.encode()
		changed := slices.Concat(h.encoded, rest)
		if got := must.Get(ReadHeader(bytes.NewReader(changed))).Binding; got != other {
			t.Fatalf("the changed header says %v, so this test shows nothing", got)
		}
		if _, err := Verify(bytes.NewReader(changed), Origin{Signers: []sig.PublicKey{signer.Public()}, AnyName: true}); !errors.Is(err, ErrSignature) {
			t.Errorf("verifying %v: %v", other, err)
		}
		if _, err := OpenBytes(changed, alice); !errors.Is(err, ErrDamaged) {
			t.Errorf("opening %v: %v", other, err)
		}
	}
}

func TestABindingHasBothANameAndATime(t *testing.T) {
	signer := newSigner(t, sig.Ed25519())
	for _, bad := range []Binding{
		{Name: firmware.Name},
		{Time: firmware.Time},
		{strings.Repeat("x", maxBoundName+1), firmware.Time, 0},
		{firmware.Name, time.Unix(lastSecond+1, 0), 0},
		{Version: 7},
	} {
		_, err := SealSigned(io.Discard, signer, bad, toAlice, public)
		must.Fail(t, err, "a signature binds")

		h := &Header{Kind: KindSignedObject, Binding: bad}
		h.encode()
		if _, err := ReadHeader(bytes.NewReader(h.encoded)); !errors.Is(err, ErrDamaged) {
			t.Errorf("reading %.80v: %v", bad, err)
		}
	}
}
