package sealing

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/gateway/feed"
	"github.com/tarn/tarn/sig"
)

// A Signer is a key whose signature a reader accepts.
type Signer struct {
	Name string
	Key  sig.PublicKey
}

// SignersOf returns the credentials of trust that are valid and can sign.
func SignersOf(trust *cred.Set) (signers []Signer) {
	for _, c := range trust.Credentials() {
		if key := c.PublicKey().Signing; key != nil && trust.Check(c) == nil {
			signers = append(signers, Signer{Name: c.String(), Key: key})
		}
	}
	return signers
}

// An Opener opens what a reader is given, and describes it in a line for people:
// what protected it, and who signed it.
type Opener struct {
	// Keys may be none, for what is signed and not sealed.
	Keys []abe.UserKey
	// Signers are those of whom one must have signed. None requires nothing.
	Signers []Signer
	// Name and Since are as in [abe.Origin], but if Name is empty any will do.
	Name  string
	Since time.Time
	// MinVersion, if set, is too. It rises to each version that is taken, so that an
	// observer never goes back.
	MinVersion *uint64
}

// RefuseSeries returns the error for readings of a series, or nil if they may be
// opened.
func (o Opener) RefuseSeries() error {
	if len(o.Signers) == 0 {
		return nil
	}
	return fmt.Errorf("%w: readings of a series are never signed", abe.ErrSignature)
}

// File copies to dst the content of a sealed object, or the readings of a file of
// them or of a fetched collection, one to a line.
func (o Opener) File(dst io.Writer, src io.Reader) (description string, err error) {
	start, src, err := PeekStart(src)
	if err != nil {
		return "", err
	}
	if beginsFetched(start) {
		return o.fetched(dst, src)
	}
	if !abe.BeginsRecords(start) {
		return o.Object(dst, src)
	}
	if err := o.RefuseSeries(); err != nil {
		return "", err
	}
	return o.readings(dst, src)
}

// Object copies the content of a sealed object to dst.
func (o Opener) Object(dst io.Writer, src io.Reader) (description string, err error) {
	if len(o.Signers) > 0 {
		return o.signed(dst, src)
	}
	r, err := abe.Open(src, o.Keys...)
	if err != nil {
		return "", err
	}
	_, err = r.WriteTo(dst)
	return o.Describe(feed.Seal{Info: r.Header().Info, Kind: r.Header().Kind}), err
}

func (o Opener) signed(dst io.Writer, src io.Reader) (description string, err error) {
	hold := new(spool)
	defer func() { err = errors.Join(err, hold.Close()) }()
	content, seal, err := o.check(bufio.NewReader(src), hold, o.Origin())
	if err != nil {
		return "", err
	}
	_, err = io.Copy(dst, content)
	if err == nil && o.MinVersion != nil {
		*o.MinVersion = seal.Signature.Version
	}
	return o.Describe(seal), err
}

// check returns the content of what is signed, sealed or not, and says which it is.
func (o Opener) check(src *bufio.Reader, hold io.ReadWriter, from abe.Origin) (content io.Reader, _ feed.Seal, _ error) {
	start, err := src.Peek(4)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, feed.Seal{}, err
	}
	if kind, _ := abe.KindOf(start); kind == abe.KindSignedClear || len(o.Keys) == 0 {
		content, signature, err := abe.ReadSigned(src, hold, from)
		return content, feed.Seal{Kind: abe.KindSignedClear, Signature: &signature}, err
	}
	r, signature, err := abe.OpenSigned(src, hold, from, o.Keys...)
	if err != nil {
		return nil, feed.Seal{}, err
	}
	return r, feed.Seal{Info: r.Header().Info, Kind: r.Header().Kind, Signature: &signature}, nil
}

// Describe returns the line for something that has opened.
func (o Opener) Describe(seal feed.Seal) string {
	sealing := seal.String()
	switch {
	case seal.Kind == abe.KindSeries:
		return "a series; " + sealing
	case seal.Kind == abe.KindSignedClear:
		sealing = "not sealed"
	case seal.Kind == abe.KindSignedObject && seal.Signature == nil:
		return sealing + "; it is signed, but without --signer nobody checked by whom"
	case seal.Signature == nil:
		return sealing
	}
	signer := o.Signers[seal.Signature.Signer]
	algorithm := signer.Key.Scheme().Info()
	protection := abe.Info{PostQuantum: algorithm.PostQuantum}.Protection()
	return fmt.Sprintf("%s; signed by %s (%s, %s) %v", sealing, signer.Name, algorithm.Name, protection, seal.Signature.Binding)
}

// Origin returns what o requires of a signature.
func (o Opener) Origin() abe.Origin {
	from := abe.Origin{Name: o.Name, AnyName: o.Name == "", Since: o.Since}
	if o.MinVersion != nil {
		from.MinVersion = *o.MinVersion
	}
	for _, s := range o.Signers {
		from.Signers = append(from.Signers, s.Key)
	}
	return from
}
