package abe

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tarn/tarn/internal/cbor"
)

// A KeyFile is a key with what its authority wrote beside it. All but Key may be
// left zero.
type KeyFile struct {
	Key Key
	Notes
	// Records belongs to the authority. In a master key's file it is the authority's
	// state, so that one write changes both. In any other it is the [KeySummary.Stamp].
	Records []byte
}

// Notes are the parts of a key file that are the same for every scheme.
type Notes struct {
	// Holder and Scope tell people whose key it is and what it was made for. They
	// grant nothing. Escape them before printing.
	Holder, Scope string
	// Revision counts the changes to the authority's public key. Of two public
	// keys from one authority, the one with the lower revision is stale.
	Revision uint64
	// Expires is when a public key stops sealing. It is stored in whole seconds.
	Expires time.Time
}

// CheckExpiry returns an error that wraps [ErrStale] if Expires has passed.
func (n Notes) CheckExpiry() error {
	if n.Expires.IsZero() || time.Now().Before(n.Expires) {
		return nil
	}
	return fmt.Errorf("%w: it expired at %s", ErrStale, n.Expires.Format(time.RFC3339))
}

// A KeySummary is all that a key file shows without revealing a secret.
type KeySummary struct {
	Kind Kind
	Info
	Notes
	Fingerprint Fingerprint
	// Stamp, if not empty, proves to the authority which revision made a public or user
	// key. It is binary, and no secret.
	Stamp string
	// Digest is the SHA-256 of the scheme's own encoding of a public key that has a stamp.
	Digest [sha256.Size]byte
}

// A Fingerprint is the SHA-256 digest that ends a key file and covers the rest.
// It shows damage by itself; to show forgery, compare it with a copy that came
// from the authority by another path.
type Fingerprint [sha256.Size]byte

// String returns f in hexadecimal.
func (f Fingerprint) String() string { return hex.EncodeToString(f[:]) }

const (
	fingerprintItem = 2 + sha256.Size
	lastSecond      = 253402300799 // of the year 9999
)

// fingerprintOf checks that a key file is whole, and returns its fingerprint.
func fingerprintOf(file []byte) (Fingerprint, error) {
	content := file[:max(0, len(file)-fingerprintItem)]
	sum := sha256.Sum256(content)
	if !bytes.Equal(file[len(content):], cbor.AppendBytes(nil, sum[:])) {
		return Fingerprint{}, fmt.Errorf("%w: the key does not match its fingerprint; copy it again, as a binary file", ErrDamaged)
	}
	return sum, nil
}

// Kind returns which of the three kinds of key f holds.
func (f *KeyFile) Kind() Kind {
	switch f.Key.(type) {
	case MasterKey:
		return KindMasterKey
	case UserKey:
		return KindUserKey
	case PublicKey:
		return KindPublicKey
	}
	return 0
}

// MarshalKey returns the file for a key without notes. A key that [ParsePublicKey]
// read with an expiry keeps its notes, and so still expires.
func MarshalKey(key Key) ([]byte, error) {
	f := KeyFile{Key: key}
	if e, ok := key.(expiringKey); ok {
		f.Notes = e.notes
	}
	return f.MarshalBinary()
}

// MarshalBinary returns the bytes of the file.
func (f *KeyFile) MarshalBinary() ([]byte, error) {
	kind := f.Kind()
	if kind == 0 {
		return nil, fmt.Errorf("%T is not a master, public or user key", f.Key)
	}
	body, err := f.Key.MarshalBinary()
	if err != nil {
		return nil, err
	}
	var expires uint64
	if !f.Expires.IsZero() {
		expires = uint64(min(max(f.Expires.Unix(), 1), lastSecond))
	}
	b := preamble{kind, firstVersion, f.Key.Info()}.encode()
	b = cbor.AppendBytes(cbor.AppendBytes(b, []byte(f.Holder)), []byte(f.Scope))
	b = cbor.AppendUint(cbor.AppendUint(b, f.Revision), expires)
	b = cbor.AppendBytes(cbor.AppendBytes(b, f.Records), body)
	sum := sha256.Sum256(b)
	return cbor.AppendBytes(b, sum[:]), nil
}

// InspectKey checks that a key file of any kind and scheme is whole, and
// describes it.
func InspectKey(data []byte) (KeySummary, error) {
	summary, records, body, err := splitKeyFile(data, keyKinds)
	if summary.Kind != KindMasterKey {
		summary.Stamp = string(records)
	}
	if summary.Kind == KindPublicKey && summary.Stamp != "" {
		summary.Digest = sha256.Sum256(body)
	}
	return summary, err
}

// ParseKeyFile reads a key of any kind that belongs to one of the schemes. The
// result holds the scheme's own key, which knows nothing of [Notes.Expires]: to
// seal, use [ParsePublicKey].
func ParseKeyFile(data []byte, schemes ...Scheme) (*KeyFile, error) {
	return parseKeyFile(data, schemes, keyKinds...)
}

// ParsePublicKey reads a public key that belongs to one of the schemes. If the
// file has an expiry, the key refuses to seal after it, with [ErrStale]; such a key
// wraps the scheme's own, so assert no other type on it.
//
// Whoever can replace the file chooses who reads; see [Fingerprint].
func ParsePublicKey(data []byte, schemes ...Scheme) (PublicKey, error) {
	f, err := parseKeyFile(data, schemes, KindPublicKey)
	if err != nil {
		return nil, err
	}
	if f.Expires.IsZero() {
		return f.Key.(PublicKey), nil
	}
	return expiringKey{f.Key.(PublicKey), f.Notes}, nil
}

// ParseUserKey reads a user key that belongs to one of the schemes.
func ParseUserKey(data []byte, schemes ...Scheme) (UserKey, error) {
	f, err := parseKeyFile(data, schemes, KindUserKey)
	if err != nil {
		return nil, err
	}
	return f.Key.(UserKey), nil
}

var keyKinds = []Kind{KindPublicKey, KindUserKey, KindMasterKey}

func splitKeyFile(data []byte, kinds []Kind) (s KeySummary, records, body []byte, err error) {
	want := "key for sealed objects"
	if len(kinds) == 1 {
		want = kinds[0].String()
	}
	if kind, _ := KindOf(data); !slices.Contains(kinds, kind) {
		return KeySummary{}, nil, nil, wrongKind(data, want)
	}
	start := &itemReader{src: bytes.NewReader(data)}
	p, err := start.preamble(want, kinds...)
	if err != nil {
		return KeySummary{}, nil, nil, err
	}
	s.Kind, s.Info = p.kind, p.info
	s.Fingerprint, err = fingerprintOf(data)
	if err != nil {
		return KeySummary{}, nil, nil, err
	}
	r := cbor.NewReader(data[len(start.read):])
	s.Notes = Notes{Holder: string(r.Bytes()), Scope: string(r.Bytes()), Revision: r.Uint()}
	if expires := r.Uint(); expires > lastSecond {
		r.Fail(errors.New("the expiry is out of range"))
	} else if expires != 0 {
		s.Expires = time.Unix(int64(expires), 0).UTC()
	}
	records, body = r.Bytes(), r.Bytes()
	r.FixedBytes(sha256.Size)
	if err := r.Close(); err != nil {
		return KeySummary{}, nil, nil, fmt.Errorf("%w: %v: %w", ErrDamaged, s.Kind, err)
	}
	return s, records, body, nil
}

func parseKeyFile(data []byte, schemes []Scheme, kinds ...Kind) (*KeyFile, error) {
	s, records, body, err := splitKeyFile(data, kinds)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(schemes, func(scheme Scheme) bool { return scheme.Describe().ID == s.Scheme })
	if i < 0 {
		return nil, fmt.Errorf("this %v is for %v, which this program does not accept", s.Kind, s.Scheme)
	}
	f := &KeyFile{Notes: s.Notes, Records: bytes.Clone(records)}
	f.Key, err = schemes[i].ParseKey(s.Kind, s.Info, bytes.Clone(body))
	if err != nil {
		return nil, fmt.Errorf("%w: %v %v: %w", ErrDamaged, s.Scheme, s.Kind, err)
	}
	if f.Kind() != s.Kind || f.Key.Info() != s.Info {
		return nil, fmt.Errorf("%w: the %v is not the one that its header describes", ErrDamaged, s.Kind)
	}
	return f, nil
}

// An expiringKey is a public key read from a file with an expiry.
type expiringKey struct {
	PublicKey
	notes Notes
}

func (k expiringKey) Encapsulate(to Address) (Encapsulation, error) {
	if err := k.notes.CheckExpiry(); err != nil {
		return Encapsulation{}, err
	}
	return k.PublicKey.Encapsulate(to)
}
