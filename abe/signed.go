package abe

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"crypto/sha512"
	"errors"
	"fmt"
	"hash"
	"io"
	"time"

	"github.com/tarn/tarn/internal/cbor"
	"github.com/tarn/tarn/sig"
)

// A signed object ends in a trailer: a COSE_Sign1 (RFC 9052, Section 4.2) whose
// payload is the SHA-384 digest of all that precedes it, and then a tag over that
// message, by which a reader who does not know the signer still notices damage.
//
// The header has the signer and the [Binding], and the content's key depends on
// the header. So neither can be removed or swapped without resealing.
const (
	maxTrailer       = 64 << 10
	signatureContext = "tarn sealed object" // COSE's external data
)

type signerID [16]byte

func idOf(key sig.PublicKey) signerID {
	sum := sha256.Sum256(cbor.AppendBytes(cbor.AppendInt(nil, int64(key.Scheme().Info().ID)), key.Bytes()))
	return signerID(sum[:len(signerID{})])
}

// SealSigned is like [Seal], and the Writer signs the object, with its binding, as
// it closes it. The binding has both a name and a time, or else is zero; a reader
// who sets [Origin.Since] refuses the latter.
func SealSigned(dst io.Writer, signer sig.PrivateKey, binding Binding, to Address, keys ...PublicKey) (*Writer, error) {
	if !binding.IsZero() {
		if err := binding.check(); err != nil {
			return nil, err
		}
		binding.Time = binding.Time.Truncate(time.Millisecond).UTC()
	}
	size, err := signatureSize(signer)
	if err != nil {
		return nil, err
	}
	h := &Header{Kind: KindSignedObject, Binding: binding, signer: idOf(signer.Public()), trailerLen: size + tagSize}
	aead, err := h.seal(to, keys)
	if err != nil {
		return nil, err
	}
	s := &signing{signer, sha512.New384()}
	w, err := newWriter(io.MultiWriter(dst, s.digest), h, aead)
	if err != nil {
		return nil, err
	}
	w.signing = s
	return w, nil
}

// signatureSize returns the length of signer's COSE_Sign1.
func signatureSize(signer sig.PrivateKey) (int, error) {
	algorithm := signer.Public().Scheme().Info()
	size, err := messageSize(algorithm)
	if size+tagSize > maxTrailer {
		return 0, fmt.Errorf("%s signatures are over the limit of %d bytes", algorithm.Name, maxTrailer)
	}
	return size, err
}

type signing struct {
	key    sig.PrivateKey
	digest hash.Hash
}

// sign returns the COSE_Sign1 of what the digest has taken, whose size a header has promised.
func (s *signing) sign(size int) ([]byte, error) {
	encoded, err := signDigest(s.key, s.digest.Sum(nil))
	if err != nil {
		return nil, fmt.Errorf("signing the object: %w", err)
	}
	if len(encoded) != size {
		return nil, errors.New("signing the object: the signature is not of its algorithm's size")
	}
	return encoded, nil
}

func (w *Writer) writeTrailer() error {
	encoded, err := w.signing.sign(w.header.trailerLen - tagSize)
	if err != nil {
		return err
	}
	_, err = w.dst.Write(append(encoded, w.aead.Seal(nil, w.nonce.set(0, trailer), nil, encoded)...))
	return err
}

// splitTrailer returns nothing for a trailer that is too short.
func splitTrailer(b []byte) (message, tag []byte) {
	if len(b) < tagSize {
		return nil, nil
	}
	return b[:len(b)-tagSize], b[len(b)-tagSize:]
}

func (r *Reader) isIntact(stored []byte) bool {
	message, tag := splitTrailer(stored)
	_, err := r.aead.Open(nil, r.nonce.set(0, trailer), tag, message)
	return err == nil
}

// Verify reads a whole object, and checks that it is from the given origin. It needs
// no key that opens the object. The error wraps [ErrSignature] if the object is
// unsigned, signed by another or for another name, or altered in its header or
// content. Only a key that opens it can check its last 16 bytes, or tell an ECDSA
// signature from its twin, so do not take a digest of the whole object as its identity.
func Verify(src io.Reader, from Origin) (Signature, error) {
	h, err := readObjectHeader(src)
	if err != nil {
		return Signature{}, err
	}
	signature, err := from.admit(h)
	if err != nil {
		return Signature{}, err
	}
	if _, err := h.verify(src, from.Signers[signature.Signer]); err != nil {
		return Signature{}, err
	}
	return signature, nil
}

// OpenSigned is like [Open], but first reads all of src and checks it as [Verify]
// does, so the caller gets no byte of an object that is not from the given origin.
//
// Meanwhile it writes the ciphertext to hold, from which the Reader then takes it.
// That is an empty [bytes.Buffer], or any other queue that nobody else can change.
// Reading src twice would let whoever controls it show one object to the check and
// another to the reader.
func OpenSigned(src io.Reader, hold io.ReadWriter, from Origin, keys ...UserKey) (*Reader, Signature, error) {
	h, err := readObjectHeader(src)
	if err != nil {
		return nil, Signature{}, err
	}
	signature, err := from.admit(h)
	if err != nil {
		return nil, Signature{}, err
	}
	aead, err := h.open(keys)
	if err != nil {
		return nil, Signature{}, err
	}
	stored, err := h.verify(io.TeeReader(src, hold), from.Signers[signature.Signer])
	if err != nil {
		return nil, Signature{}, err
	}
	r := newReader(hold, h, aead)
	if !r.isIntact(stored) { // the signature does not cover the tag that follows it
		return nil, Signature{}, fmt.Errorf("%w: the object's trailer fails its check", ErrDamaged)
	}
	return r, signature, nil
}

// verify reads the rest of the object or signed file, and returns its trailer.
func (h *Header) verify(src io.Reader, key sig.PublicKey) ([]byte, error) {
	digest, body := sha512.New384(), newBodyReader(src, h.trailerLen)
	if _, err := io.Copy(digest, io.MultiReader(bytes.NewReader(h.encoded), body)); err != nil {
		return nil, err
	}
	message := body.trailer
	if h.Kind == KindSignedObject {
		message, _ = splitTrailer(message)
	}
	if err := verifyDigest(key, digest.Sum(nil), message); err != nil {
		return nil, err
	}
	return body.trailer, nil
}

// A bodyReader reads a stream but for its last n bytes.
type bodyReader struct {
	src     *bufio.Reader
	n       int
	trailer []byte // those bytes, once Read has returned io.EOF
}

func newBodyReader(src io.Reader, n int) *bodyReader {
	return &bodyReader{src: bufio.NewReaderSize(src, n+chunkSize), n: n}
}

func (r *bodyReader) Read(p []byte) (int, error) {
	ahead, err := r.src.Peek(r.n + max(1, min(len(p), chunkSize)))
	if err != nil && err != io.EOF {
		return 0, err
	}
	if len(ahead) <= r.n {
		r.trailer = ahead
		return 0, io.EOF
	}
	return r.src.Discard(copy(p, ahead[:len(ahead)-r.n]))
}
