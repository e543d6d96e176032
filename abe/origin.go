package abe

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/tarn/tarn/internal/cbor"
	"github.com/tarn/tarn/sig"
)

// ErrSignature reports an object that does not meet an [Origin].
var ErrSignature = errors.New("the object is not signed as required")

const maxBoundName = 4096

// A Binding is what a signature says of an object beside its content. Without
// one, whoever stores a signer's objects can pass off any of them as any other.
type Binding struct {
	// Name is where the object belongs. For a gateway it is the object's path,
	// percent-encoded as gateway.TargetOf does it: "/objects/firmware". For an
	// entry it is the collection's path and a slash. Anyone can read it.
	Name string
	// Time is when it was signed, by the signer's clock. It is stored in milliseconds.
	Time time.Time
	// Version is the signer's number for the content, such as a firmware's, or 0 for none.
	// Unlike the time it stays the same when old content is signed again.
	Version uint64
}

// IsZero reports whether b binds nothing.
func (b Binding) IsZero() bool { return b.Name == "" && b.Time.IsZero() && b.Version == 0 }

// String returns a phrase for people that is safe to print.
func (b Binding) String() string {
	if b.IsZero() {
		return "with no name or time, so it could stand in for any other such object"
	}
	if b.Version != 0 {
		return fmt.Sprintf("as version %d, for %q at %s", b.Version, b.Name, formatTime(b.Time))
	}
	return fmt.Sprintf("for %q at %s", b.Name, formatTime(b.Time))
}

func formatTime(t time.Time) string { return t.UTC().Format(time.RFC3339Nano) }

func (b Binding) check() error {
	if b.Name == "" || len(b.Name) > maxBoundName {
		return fmt.Errorf("a signature binds a name of 1 to %d bytes", maxBoundName)
	}
	if seconds := b.Time.Unix(); seconds < 0 || seconds > lastSecond {
		return fmt.Errorf("a signature binds a time in the years 1970 to 9999, not %s", formatTime(b.Time))
	}
	return nil
}

func (b Binding) append(header []byte) []byte {
	header = cbor.AppendUint(cbor.AppendBytes(header, []byte(b.Name)), uint64(b.Time.UnixMilli()))
	return cbor.AppendUint(header, b.Version)
}

func (r *itemReader) binding() Binding {
	b := Binding{
		Name:    string(r.bytes(maxBoundName)),
		Time:    time.UnixMilli(int64(r.head(cbor.Uint, math.MaxInt64))).UTC(),
		Version: r.head(cbor.Uint, math.MaxUint64),
	}
	r.check(b.check())
	return b
}

// An Origin is what a reader requires of an object's signature.
type Origin struct {
	// Signers are the keys of which one must have signed.
	Signers []sig.PublicKey
	// Name is what the reader asked for. An object with a binding must have this name.
	Name string
	// AnyName waives that check, for a reader who asked for no name.
	AnyName bool
	// Since, if set, refuses an object that was signed earlier. A reader who passes
	// the time of the last object it took cannot be sent back to an older one.
	//
	// It also refuses an object without a binding, which otherwise passes under any
	// name. To refuse only those, set it to time.Unix(0, 0).
	Since time.Time
	// MinVersion refuses an object with a lower [Binding.Version], or with none. A device
	// passes that of the image that it has.
	MinVersion uint64
}

// A Signature describes one that has been verified.
type Signature struct {
	// Signer is an index into [Origin.Signers].
	Signer int
	Binding
}

// admit compares o with what h claims, which the caller has yet to verify.
func (o Origin) admit(h *Header) (Signature, error) {
	if h.Kind != KindSignedObject && h.Kind != KindSignedClear {
		return Signature{}, fmt.Errorf("%w: it has no signature", ErrSignature)
	}
	signer := slices.IndexFunc(o.Signers, func(key sig.PublicKey) bool { return idOf(key) == h.signer })
	if signer < 0 {
		return Signature{}, fmt.Errorf("%w: it names a key that is no trusted signer's", ErrSignature)
	}
	if err := o.admitBinding(h.Binding); err != nil {
		return Signature{}, fmt.Errorf("%w: %w", ErrSignature, err)
	}
	return Signature{signer, h.Binding}, nil
}

func (o Origin) admitBinding(b Binding) error {
	switch {
	case b.IsZero() && o.Since.IsZero() && o.MinVersion == 0:
		return nil
	case b.IsZero():
		return errors.New("its signature binds no name and no time")
	case b.Name != o.Name && !o.AnyName:
		return fmt.Errorf("it was signed for %q, not for %q", b.Name, o.Name)
	case b.Time.Before(o.Since.Truncate(time.Millisecond)):
		return fmt.Errorf("it was signed at %s, before %s", formatTime(b.Time), formatTime(o.Since))
	case b.Version < o.MinVersion && b.Version == 0:
		return errors.New("its signature has no version")
	case b.Version < o.MinVersion:
		return fmt.Errorf("it is version %d, which is older than %d", b.Version, o.MinVersion)
	}
	return nil
}
