package abe

import (
	"bytes"
	"io"
	"slices"

	"github.com/tarn/tarn/internal/cbor"
)

const maxCiphertext = 1 << 20

// A Header is the start of a sealed object or series. Nothing in it is authentic
// until a key has opened data under it.
type Header struct {
	Info
	Kind Kind
	// Binding is what a signed object claims. [Verify] and [OpenSigned] check it.
	Binding Binding

	signer     signerID // of a signed object
	trailerLen int      // of a signed object
	ciphertext []byte
	encoded    []byte
}

// Bytes returns the header as it is stored.
func (h *Header) Bytes() []byte { return bytes.Clone(h.encoded) }

// Encapsulation returns the scheme's own ciphertext.
func (h *Header) Encapsulation() []byte { return bytes.Clone(h.ciphertext) }

func (h *Header) encode() {
	p := preamble{h.Kind, firstVersion, h.Info}
	if !h.Binding.IsZero() {
		p.version = boundVersion
	}
	b := p.encode()
	if h.Kind == KindSignedObject {
		b = cbor.AppendUint(cbor.AppendBytes(b, h.signer[:]), uint64(h.trailerLen))
	}
	if p.version == boundVersion {
		b = h.Binding.append(b)
	}
	h.encoded = slices.Clip(cbor.AppendBytes(b, h.ciphertext))
}

// ReadHeader reads the header of a sealed object, a series or a signed file, and no byte more.
func ReadHeader(src io.Reader) (*Header, error) {
	r := &itemReader{src: src}
	p, err := r.preamble(KindObject.String(), KindObject, KindSignedObject, KindSeries, KindSignedClear)
	if err != nil {
		return nil, err
	}
	h := &Header{Info: p.info, Kind: p.kind}
	if p.kind == KindSignedObject || p.kind == KindSignedClear {
		r.fixedBytes(h.signer[:])
		h.trailerLen = int(r.head(cbor.Uint, maxTrailer))
	}
	if p.version == boundVersion || p.kind == KindSignedClear {
		h.Binding = r.binding()
	}
	if p.kind != KindSignedClear {
		h.ciphertext = r.bytes(maxCiphertext)
	}
	if r.err != nil {
		return nil, r.err
	}
	h.encoded = r.read
	return h, nil
}
