package abe

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"unicode/utf8"

	"github.com/tarn/tarn/internal/cbor"
)

// A Kind says what a file holds.
type Kind uint8

// The kinds of file.
const (
	KindObject Kind = iota + 1
	KindSignedObject
	KindSeries
	KindPublicKey
	KindUserKey
	KindMasterKey
	KindSignedClear // content that is signed and not sealed
)

// String names k for use in a sentence.
func (k Kind) String() string {
	names := [...]string{"sealed object", "signed sealed object", "series", "public key", "user key", "master key", "signed file in the clear"}
	if k < KindObject || int(k) > len(names) {
		return fmt.Sprintf("file of unknown kind %d", uint8(k))
	}
	return names[k-1]
}

// Every file is a CBOR sequence that starts with magic and a preamble.
const magic = "\x62tn" // the CBOR text string "tn"

type preamble struct {
	kind    Kind
	version uint64
	info    Info
}

const (
	firstVersion = 1
	boundVersion = 2 // of a signed object that has a Binding
)

func (k Kind) latestVersion() uint64 {
	if k == KindSignedObject {
		return boundVersion
	}
	return firstVersion
}

// KindOf returns the kind of the file that starts with prefix, of which it needs
// four bytes, and false if that is no file of this package.
func KindOf(prefix []byte) (Kind, bool) {
	if len(prefix) <= len(magic) || string(prefix[:len(magic)]) != magic {
		return 0, false
	}
	if kind := Kind(prefix[len(magic)]); KindObject <= kind && kind <= KindSignedClear {
		return kind, true
	}
	return 0, false
}

// wrongKind explains that the data starting with prefix is not what was wanted.
func wrongKind(prefix []byte, want string) error {
	if kind, ok := KindOf(prefix); ok {
		return fmt.Errorf("this is a %v, not a %s", kind, want)
	}
	prefix = prefix[:min(len(prefix), 64)]
	switch {
	case len(prefix) == 0:
		return fmt.Errorf("this is empty, not a %s", want)
	case bytes.HasPrefix(prefix, []byte("----")):
		return fmt.Errorf("this is a PEM file, such as a handshake key or credential, not a %s", want)
	case bytes.HasPrefix(prefix, []byte("age-")):
		return fmt.Errorf("this looks like an age or DistributedIBE file, not a %s", want)
	case bytes.HasPrefix(prefix, []byte("\xff\xfe")), bytes.HasPrefix(prefix, []byte("\xfe\xff")), bytes.HasPrefix(prefix, []byte("\xef\xbb\xbf")):
		return fmt.Errorf("this was saved as text, but a %s is binary and must be copied unchanged", want)
	case utf8.Valid(prefix) && !bytes.ContainsFunc(prefix, func(r rune) bool { return r < '\t' }):
		return fmt.Errorf("this is text, not a %s", want)
	}
	return fmt.Errorf("this is not a %s", want)
}

func (p preamble) encode() []byte {
	b := cbor.AppendUint([]byte(magic), uint64(p.kind))
	b = cbor.AppendUint(b, p.version)
	b = cbor.AppendUint(b, uint64(p.info.Scheme))
	b = cbor.AppendBool(b, p.info.PostQuantum)
	b = cbor.AppendBytes(b, p.info.Authority[:])
	return cbor.AppendUint(b, uint64(p.info.Epoch))
}

// preamble reads the start of a file. want describes the kinds accepted.
func (r *itemReader) preamble(want string, kinds ...Kind) (preamble, error) {
	r.take(len(magic) + 1)
	if r.err != nil && !errors.Is(r.err, ErrDamaged) {
		return preamble{}, r.err
	}
	kind, _ := KindOf(r.read)
	if !slices.Contains(kinds, kind) {
		return preamble{}, wrongKind(r.read, want)
	}
	version := r.head(cbor.Uint, math.MaxUint64)
	if r.err == nil && (version < firstVersion || version > kind.latestVersion()) {
		return preamble{}, fmt.Errorf("this %v has format version %d, and this program reads up to version %d", kind, version, kind.latestVersion())
	}
	if kind == KindSignedClear { // which has no scheme
		return preamble{kind: kind, version: version}, r.err
	}
	var info Info
	info.Scheme = SchemeID(r.head(cbor.Uint, math.MaxUint8))
	flag := cbor.NewReader(r.take(1))
	info.PostQuantum = flag.Bool()
	r.check(flag.Err())
	r.fixedBytes(info.Authority[:])
	info.Epoch = uint32(r.head(cbor.Uint, math.MaxUint32))
	return preamble{kind, version, info}, r.err
}
