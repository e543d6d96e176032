package abe

import (
	"bytes"
	"cmp"
	"crypto/cipher"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
)

// Content is cut into chunks, each sealed with AES-256-GCM under a nonce that
// holds its number and whether it is the last (the STREAM construction of Hoang,
// Reyhanitabar, Rogaway and Vizár). Only an empty object has an empty chunk.
const (
	chunkSize       = 64 << 10
	tagSize         = 16
	sealedChunkSize = chunkSize + tagSize
)

var errClosed = errors.New("the sealed object is already closed")

// ObjectSize returns the size of an object with this header and n bytes of
// content.
func (h *Header) ObjectSize(n int64) int64 {
	if h.Kind == KindSignedClear {
		return int64(len(h.encoded)+h.trailerLen) + n
	}
	chunks := max(1, (n+chunkSize-1)/chunkSize)
	return int64(len(h.encoded)+h.trailerLen) + n + chunks*tagSize
}

// A nonce is three zero bytes, a 64-bit counter and a position.
type nonce [12]byte

type position byte

const (
	inner position = iota
	last
	trailer // of a signed object
)

func (n *nonce) set(counter uint64, p position) []byte {
	binary.BigEndian.PutUint64(n[3:], counter)
	n[11] = byte(p)
	return n[:]
}

// A Writer seals the content written to it, in constant memory. Its first error
// is final. It is not safe for concurrent use.
type Writer struct {
	dst     io.Writer
	header  *Header
	aead    cipher.AEAD
	nonce   nonce
	chunks  uint64
	pending []byte   // held back until it is known whether more follows
	signing *signing // nil unless the object is signed
	err     error
}

func newWriter(dst io.Writer, h *Header, aead cipher.AEAD) (*Writer, error) {
	if _, err := dst.Write(h.encoded); err != nil {
		return nil, err
	}
	return &Writer{dst: dst, header: h, aead: aead}, nil
}

// Header returns the object's header.
func (w *Writer) Header() *Header { return w.header }

// Write adds p to the content.
func (w *Writer) Write(p []byte) (n int, err error) {
	for w.err == nil && n < len(p) {
		rest := p[n:]
		switch {
		case len(w.pending) == chunkSize:
			w.flush(w.pending, inner)
		case len(w.pending) == 0 && len(rest) > chunkSize:
			w.flush(rest[:chunkSize], inner) // straight from p, to save a copy
			n += chunkSize
		default:
			rest = rest[:min(len(rest), chunkSize-len(w.pending))]
			w.pending = append(slices.Grow(w.pending, len(rest)+tagSize), rest...)
			n += len(rest)
		}
	}
	return n, w.err
}

// ReadFrom adds all of src to the content. If src fails, so does Close: an
// object is never finished with part of its content missing.
func (w *Writer) ReadFrom(src io.Reader) (n int64, err error) {
	w.pending = slices.Grow(w.pending, sealedChunkSize-len(w.pending))
	for w.err == nil {
		// One byte past the chunk shows that it is not the last.
		held := len(w.pending)
		got, err := fill(src, w.pending[held:chunkSize+1])
		n, w.err = n+int64(got), err
		if err != nil || held+got <= chunkSize {
			w.pending = w.pending[:held+got]
			break
		}
		next := w.pending[:chunkSize+1][chunkSize]
		w.flush(w.pending[:chunkSize], inner)
		w.pending = append(w.pending, next)
	}
	return n, w.err
}

func (w *Writer) flush(chunk []byte, p position) {
	sealed := w.aead.Seal(w.pending[:0], w.nonce.set(w.chunks, p), chunk, nil)
	w.chunks++
	w.pending = sealed[:0]
	_, w.err = w.dst.Write(sealed)
}

// Close finishes the object, which says that the content is whole: do not defer
// it, or call it after the content's source has failed. It does not close the
// destination.
func (w *Writer) Close() error {
	if w.err != nil {
		return w.err
	}
	w.flush(w.pending, last)
	if w.err == nil && w.signing != nil {
		w.err = w.writeTrailer()
	}
	if w.err != nil {
		return w.err
	}
	w.err = errClosed
	return nil
}

// A Reader returns an object's content, in constant memory. It releases no byte
// before that byte's chunk is authenticated, but the content is known to be
// whole only at io.EOF: an object that was altered or cut short gives
// [ErrDamaged] at that point instead.
type Reader struct {
	src    io.Reader
	body   *bodyReader // src, if the object is signed
	header *Header
	aead   cipher.AEAD
	nonce  nonce
	chunks uint64
	sealed []byte // a chunk, and one byte more to show that it is not the last
	unread []byte // opened in place, within sealed
	done   bool   // no chunk follows; err says why, unless the object is whole
	err    error
}

func newReader(src io.Reader, h *Header, aead cipher.AEAD) *Reader {
	size := sealedChunkSize
	if inMemory, ok := src.(*bytes.Reader); ok { // a small object needs no big buffer
		size = min(size, inMemory.Len())
	}
	r := &Reader{src: src, header: h, aead: aead, sealed: make([]byte, size+1)}
	if h.Kind == KindSignedObject {
		r.body = newBodyReader(src, h.trailerLen)
		r.src = r.body
	}
	return r
}

// Header returns the object's header.
func (r *Reader) Header() *Header { return r.header }

// Read implements [io.Reader].
func (r *Reader) Read(p []byte) (int, error) {
	if len(r.unread) == 0 && !r.done && len(p) > 0 {
		if len(p) < chunkSize {
			r.unread = r.next(r.sealed)
		} else if n := len(r.next(p)); n > 0 { // straight into p, to save a copy
			return n, nil
		}
	}
	if len(r.unread) == 0 && r.done {
		return 0, cmp.Or(r.err, io.EOF)
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

// WriteTo writes the rest of the content to dst.
func (r *Reader) WriteTo(dst io.Writer) (n int64, err error) {
	for {
		if len(r.unread) > 0 {
			wrote, err := dst.Write(r.unread)
			n, r.unread = n+int64(wrote), r.unread[wrote:]
			if err != nil {
				return n, err
			}
		}
		if r.done {
			return n, r.err
		}
		r.unread = r.next(r.sealed)
	}
}

// next opens one chunk into buf, and returns its content or nothing.
func (r *Reader) next(buf []byte) []byte {
	r.done = true
	held := 0
	if r.chunks > 0 {
		r.sealed[0], held = r.sealed[sealedChunkSize], 1
	}
	got, err := fill(r.src, r.sealed[held:])
	if err != nil {
		r.err = err
		return nil
	}
	chunk, p := r.sealed[:min(held+got, sealedChunkSize)], inner
	if held+got <= sealedChunkSize {
		p = last
	}
	wellFormed := r.chunks == 0 || len(chunk) > tagSize
	content, err := r.aead.Open(buf[:0], r.nonce.set(r.chunks, p), chunk, nil)
	if err != nil || !wellFormed || p == last && r.body != nil && !r.isIntact(r.body.trailer) {
		r.err = fmt.Errorf("%w: the object fails its check after %d bytes of content; it may be cut short", ErrDamaged, r.chunks*chunkSize)
		return nil
	}
	r.done = p == last
	r.chunks++
	return content
}
