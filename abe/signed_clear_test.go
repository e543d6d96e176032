package abe

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/sig"
)

var (
	vendor   = must.Get(sig.Ed25519().ParsePrivateKey(make([]byte, 32)))
	version7 = Binding{Name: firmware.Name, Time: firmware.Time, Version: 7}
)

func signedClear(tb testing.TB, signer sig.PrivateKey, b Binding, content string) []byte {
	tb.Helper()
	r, h, err := Sign(strings.NewReader(content), signer, b)
	must.Succeed(tb, err)
	file := must.Get(io.ReadAll(r))
	if size := h.ObjectSize(int64(len(content))); size != int64(len(file)) {
		tb.Errorf("the header promises %d bytes, and there are %d", size, len(file))
	}
	return file
}

func readClear(file []byte, from Origin) (string, error) {
	from.Signers, from.Name = append(from.Signers, vendor.Public()), firmware.Name
	r, _, err := ReadSigned(bytes.NewReader(file), new(bytes.Buffer), from)
	if err != nil {
		return "", err
	}
	content, err := io.ReadAll(r)
	return string(content), err
}

func TestSignedFileInTheClear(t *testing.T) {
	for _, content := range []string{"", "image", strings.Repeat("x", 2*chunkSize+1)} {
		if got, err := readClear(signedClear(t, vendor, version7, content), Origin{}); err != nil || got != content {
			t.Errorf("%d bytes came back as %d: %v", len(content), len(got), err)
		}
	}
	stored := golden(t, "signed-clear", func() []byte { return signedClear(t, vendor, version7, "image") })
	if made := signedClear(t, vendor, version7, "image"); !bytes.Equal(stored, made) {
		t.Errorf("the format has changed: %x", made)
	}
	_, err := OpenBytes(stored, alice)
	must.Fail(t, err, "in the clear, not a sealed object")
}

func TestSignedFileInTheClearAllowsNoChange(t *testing.T) {
	file := signedClear(t, vendor, version7, "image")
	for i := range file {
		flipped := slices.Clone(file)
		flipped[i] ^= 1
		for _, changed := range [][]byte{flipped, file[:i], slices.Insert(slices.Clone(file), i+1, 0)} {
			if got, err := readClear(changed, Origin{}); err == nil {
				t.Fatalf("a change at byte %d gave %q", i, got)
			}
		}
	}
	other := must.Get(sig.Ed25519().ParsePrivateKey(bytes.Repeat([]byte{1}, 32)))
	for reason, file := range map[string][]byte{
		"no trusted signer's": signedClear(t, other, version7, "image"),
		"not for":             signedClear(t, vendor, Binding{Name: "/objects/other", Time: firmware.Time}, "image"),
		"no signature":        []byte("image"),
	} {
		if _, err := readClear(file, Origin{}); !errors.Is(err, ErrSignature) || !strings.Contains(err.Error(), reason) {
			t.Errorf("got %v, want %q", err, reason)
		}
	}
}

func TestContentThatFailsIsNotSigned(t *testing.T) {
	r, h, err := Sign(iotest.ErrReader(io.ErrUnexpectedEOF), vendor, version7)
	must.Succeed(t, err)
	if got, err := io.ReadAll(r); err == nil || len(got) != len(h.Bytes()) {
		t.Errorf("%d bytes, %v", len(got), err)
	}
	_, _, err = Sign(strings.NewReader(""), vendor, Binding{Time: time.Now()})
	must.Fail(t, err, "binds a name")
}

func TestOlderVersionIsRefusedSealedOrNot(t *testing.T) {
	for _, tc := range []struct {
		Binding
		least   uint64
		refusal string
	}{
		{version7, 0, ""}, {version7, 7, ""}, {version7, 8, "older than 8"}, {firmware, 1, "no version"}, {Binding{}, 1, "no name"},
	} {
		object, _ := signedWith(t, vendor, tc.Binding, []byte("image"))
		_, err := Verify(bytes.NewReader(object), Origin{Signers: []sig.PublicKey{vendor.Public()}, Name: firmware.Name, MinVersion: tc.least})
		errs := []error{err}
		if !tc.IsZero() {
			_, err = readClear(signedClear(t, vendor, tc.Binding, "image"), Origin{MinVersion: tc.least})
			errs = append(errs, err)
		}
		for _, err := range errs {
			if tc.refusal == "" {
				must.Succeed(t, err)
			} else {
				must.Fail(t, err, tc.refusal)
			}
		}
	}
}

func FuzzReadSigned(f *testing.F) {
	file := signedClear(f, vendor, version7, "image")
	f.Add(file)
	f.Fuzz(func(t *testing.T, data []byte) {
		if _, err := readClear(data, Origin{}); err == nil && !bytes.Equal(data, file) {
			t.Errorf("%x passes", data)
		}
	})
}
