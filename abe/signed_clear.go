package abe

import (
	"bytes"
	"crypto/sha512"
	"fmt"
	"io"
	"time"

	"github.com/tarn/tarn/internal/cbor"
	"github.com/tarn/tarn/sig"
)

// A signed file in the clear is a header, the content as it is, and the same COSE_Sign1 that
// a signed object has. The digest covers the header and so the kind, which keeps a signature
// of either kind from passing for one of the other.

// Sign returns a reader of content with a signature, and without sealing: anyone can read it,
// and [ReadSigned] needs only the signer's public key. That suits firmware. The binding needs
// a name and a time. The header gives the file's length, by [Header.ObjectSize].
func Sign(content io.Reader, signer sig.PrivateKey, binding Binding) (io.Reader, *Header, error) {
	if err := binding.check(); err != nil {
		return nil, nil, err
	}
	binding.Time = binding.Time.Truncate(time.Millisecond).UTC()
	size, err := signatureSize(signer)
	if err != nil {
		return nil, nil, err
	}
	h := &Header{Kind: KindSignedClear, Binding: binding, signer: idOf(signer.Public()), trailerLen: size}
	b := cbor.AppendUint(cbor.AppendUint([]byte(magic), uint64(h.Kind)), firstVersion)
	h.encoded = binding.append(cbor.AppendUint(cbor.AppendBytes(b, h.signer[:]), uint64(size)))

	s := signing{signer, sha512.New384()}
	signed := io.TeeReader(io.MultiReader(bytes.NewReader(h.encoded), content), s.digest)
	return io.MultiReader(signed, &signatureReader{signing: s, size: size}), h, nil
}

// A signatureReader signs when it is first read, which is after all that it signs.
type signatureReader struct {
	signing
	size   int
	unread *bytes.Reader
}

func (r *signatureReader) Read(p []byte) (int, error) {
	if r.unread == nil {
		message, err := r.sign(r.size)
		if err != nil {
			return 0, err
		}
		r.unread = bytes.NewReader(message)
	}
	return r.unread.Read(p)
}

// ReadSigned reads all of a file that [Sign] made, checks that it is from the given origin,
// and only then returns its content. Meanwhile it writes that to hold, as [OpenSigned] does.
// The error wraps [ErrSignature] if the file is unsigned, altered, or not from that origin.
func ReadSigned(src io.Reader, hold io.ReadWriter, from Origin) (io.Reader, Signature, error) {
	start := make([]byte, len(magic)+1)
	n, err := fill(src, start)
	if err != nil {
		return nil, Signature{}, err
	}
	switch kind, _ := KindOf(start[:n]); kind {
	case KindSignedClear:
	case KindSignedObject:
		return nil, Signature{}, fmt.Errorf("%w: it is sealed too, and no key was given", ErrAccess)
	default:
		return nil, Signature{}, fmt.Errorf("%w: it has no signature", ErrSignature)
	}
	h, err := ReadHeader(io.MultiReader(bytes.NewReader(start), src))
	if err != nil {
		return nil, Signature{}, err
	}
	signature, err := from.admit(h)
	if err != nil {
		return nil, Signature{}, err
	}
	if _, err := h.verify(io.TeeReader(src, hold), from.Signers[signature.Signer]); err != nil {
		return nil, Signature{}, err
	}
	return newBodyReader(hold, h.trailerLen), signature, nil
}
