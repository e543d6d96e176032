package edhoc

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/cbor"
)

// An EAD is an item of External Authorization Data (RFC 9528, Section 3.8).
type EAD struct {
	// Label is negative if the item is critical, and 0 for padding.
	Label int64
	// Value is nil if absent, which on the wire differs from empty.
	Value []byte
}

// EADContext says where items are being sent or were received.
type EADContext struct {
	// Handshake tells concurrent handshakes apart. Do not call its Next.
	// Abort fails it as soon as the callback returns.
	Handshake *Handshake
	// Message counts from 1.
	Message int
	// Peer is nil unless the other side is authenticated by now. While it is nil,
	// anyone may have written a received item, and a sent one may reach an
	// attacker: authorise nothing and reveal nothing.
	Peer *cred.Credential
}

func (h *Handshake) eadContext() EADContext {
	c := EADContext{Handshake: h, Message: h.message}
	if h.authenticated {
		c.Peer = h.peer().credential
	}
	return c
}

// afterCallback takes an Abort by a callback for its error. The step cannot go on,
// since its secrets are overwritten.
func (h *Handshake) afterCallback(err error) error { return cmp.Or(err, h.err) }

// sendEAD returns the encoded items for the message that is being written.
func (h *Handshake) sendEAD() (ead []byte, _ error) {
	ead = h.keyChoiceItem()
	if h.endpoint.config.SendEAD == nil {
		return ead, nil
	}
	items, err := h.endpoint.config.SendEAD(h.eadContext())
	if err = h.afterCallback(err); err != nil {
		return nil, internal(err)
	}
	for _, item := range items {
		if ead = cbor.AppendInt(ead, item.Label); item.Value != nil {
			ead = cbor.AppendBytes(ead, item.Value)
		}
	}
	h.observeNumbered("ead_", ead)
	return ead, nil
}

// readEAD checks that the rest of r is EAD items, and returns their encoding.
func readEAD(r *cbor.Reader) []byte {
	ead := r.Rest()
	for r.Peek() != cbor.End {
		readEADItem(r)
	}
	return ead
}

func readEADItem(r *cbor.Reader) EAD {
	item := EAD{Label: r.Int()}
	if r.Peek() == cbor.Bytes {
		item.Value = r.Bytes()
	}
	return item
}

// eadItems decodes what readEAD returned. It leaves out padding (RFC 9528, Section
// 3.8.1), and copies the values, which have yet to enter the transcript.
func eadItems(ead []byte) iter.Seq[EAD] {
	return func(yield func(EAD) bool) {
		for r := cbor.NewReader(ead); r.Peek() != cbor.End; {
			if item := readEADItem(r); item.Label != 0 && !yield(EAD{item.Label, bytes.Clone(item.Value)}) {
				return
			}
		}
	}
}

// preview shows the peer's claim to the application, before anything vouches for it.
func (h *Handshake) preview(ead []byte) error {
	if h.endpoint.config.Preview == nil {
		return nil
	}
	err := h.afterCallback(h.endpoint.config.Preview(h.eadContext(), h.peer().id, slices.Collect(eadItems(ead))))
	if err != nil && !errors.Is(err, cred.ErrUntrusted) {
		return fmt.Errorf("%w: %w", cred.ErrUntrusted, err)
	}
	return err
}

// receiveEAD hands the items of a message that has passed its checks to the application.
func (h *Handshake) receiveEAD(ead []byte) (err error) {
	if len(ead) > 0 {
		h.observeNumbered("ead_", ead)
	}
	for item := range eadItems(ead) {
		if item.Label == labelKeyChoice {
			h.receiveKeyRequest(item.Value)
			continue
		}
		known := false
		if receive := h.endpoint.config.ReceiveEAD; receive != nil {
			known, err = receive(h.eadContext(), item)
			if err = h.afterCallback(err); err != nil {
				return fmt.Errorf("%w: item %d: %w", ErrEAD, item.Label, err)
			}
		}
		if item.Label < 0 && !known {
			return fmt.Errorf("%w: critical item %d is not known", ErrEAD, item.Label)
		}
	}
	return nil
}
