package sealing

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/edhoc/cred"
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
// them, one to a line.
func (o Opener) File(dst io.Writer, src io.Reader) (description string, err error) {
	start, src, err := PeekStart(src)
	if err != nil {
		return "", err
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
	if description = r.Header().String(); r.Header().Kind == abe.KindSignedObject {
		description += "; it is signed, but without --signer nobody checked by whom"
	}
	_, err = r.WriteTo(dst)
	return description, err
}

func (o Opener) signed(dst io.Writer, src io.Reader) (description string, err error) {
	from := abe.Origin{Name: o.Name, AnyName: o.Name == "", Since: o.Since}
	if o.MinVersion != nil {
		from.MinVersion = *o.MinVersion
	}
	for _, s := range o.Signers {
		from.Signers = append(from.Signers, s.Key)
	}
	hold := new(spool)
	defer func() { err = errors.Join(err, hold.Close()) }()
	content, sealing, signature, err := o.check(bufio.NewReader(src), hold, from)
	if err != nil {
		return "", err
	}
	_, err = io.Copy(dst, content)
	if err == nil && o.MinVersion != nil {
		*o.MinVersion = signature.Version
	}
	signer := o.Signers[signature.Signer]
	algorithm := signer.Key.Scheme().Info()
	protection := abe.Info{PostQuantum: algorithm.PostQuantum}.Protection()
	return fmt.Sprintf("%s; signed by %s (%s, %s) %v", sealing, signer.Name, algorithm.Name, protection, signature.Binding), err
}

// check returns the content of what is signed, sealed or not, and says which it is.
func (o Opener) check(src *bufio.Reader, hold io.ReadWriter, from abe.Origin) (content io.Reader, sealing string, _ abe.Signature, _ error) {
	start, err := src.Peek(4)
	if err != nil && err != io.EOF {
		return nil, "", abe.Signature{}, err
	}
	if kind, _ := abe.KindOf(start); kind == abe.KindSignedClear || len(o.Keys) == 0 {
		content, signature, err := abe.ReadSigned(src, hold, from)
		return content, "not sealed", signature, err
	}
	r, signature, err := abe.OpenSigned(src, hold, from, o.Keys...)
	if err != nil {
		return nil, "", signature, err
	}
	return r, r.Header().Info.String(), signature, nil
}
