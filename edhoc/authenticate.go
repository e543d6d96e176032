package edhoc

import (
	"crypto/subtle"
	"fmt"
	"slices"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/cbor"
)

// A claim is the part of a plaintext by which one side says who it is.
type claim struct {
	mac derivation
	// connID is the item that opens the MAC's context, or nil.
	connID     []byte
	id         cred.ID
	credential *cred.Credential
	ead        []byte
}

func (h *Handshake) claimOf(role Role, mac derivation, withConnID bool, ead []byte) claim {
	p := h.parties[role]
	c := claim{mac: mac, id: p.id, credential: p.credential, ead: ead}
	if withConnID {
		c.connID = AppendConnID(nil, p.connID)
	}
	return c
}

// mac computes MAC_2 or MAC_3 (RFC 9528, Sections 5.3.2 and 5.4.2).
func (h *Handshake) mac(k *prk, c claim, length int) []byte {
	context := [][]byte{c.connID, c.id.Bytes(), h.thItem, c.credential.Bytes(), c.ead}
	if h.observed() {
		h.observe("context_", c.number(), slices.Concat(context...))
	}
	return h.derive(make([]byte, length), k, c.mac, context...)
}

// number is the "2" or "3" of the MAC's name.
func (c claim) number() string { return c.mac.name[len(c.mac.name)-1:] }

// proofSize is the length of the Signature_or_MAC that a role sends.
func (h *Handshake) proofSize(role Role) int {
	if h.offer.Method.proofOf(role) == bySignature {
		return h.offer.Suite.Signature.Info().SignatureSize
	}
	return h.offer.Suite.MACLength
}

// readProof reads the peer's Signature_or_MAC.
func (h *Handshake) readProof(r *cbor.Reader) []byte {
	return r.FixedBytes(h.proofSize(h.role.other()))
}

// prove returns our Signature_or_MAC.
func (h *Handshake) prove(k *prk, c claim) ([]byte, error) {
	if h.offer.Method.proofOf(h.role) != bySignature {
		return h.mac(k, c, h.offer.Suite.MACLength), nil
	}
	signature, err := h.key.Private().Signing.Sign(h.toBeSigned(k, c))
	if err != nil {
		return nil, internal(err)
	}
	if want := h.offer.Suite.Signature.Info(); len(signature) != want.SignatureSize {
		return nil, internal(fmt.Errorf("the key gave a signature of %d bytes, and %s has %d", len(signature), want.Name, want.SignatureSize))
	}
	return signature, nil
}

// verify checks the peer's Signature_or_MAC, and on success records who the peer is.
func (h *Handshake) verify(k *prk, c claim, proof []byte) error {
	var ok bool
	if h.offer.Method.proofOf(h.role.other()) == bySignature {
		ok = c.credential.SigningKey(h.offer.Suite.Signature).Verify(h.toBeSigned(k, c), proof)
	} else {
		ok = subtle.ConstantTimeCompare(proof, h.mac(k, c, h.offer.Suite.MACLength)) == 1
	}
	if !ok {
		return fmt.Errorf("%w: it was altered, or not made with the key of %v", ErrAuthentication, c.credential)
	}
	h.peer().credential, h.authenticated = c.credential, true
	return nil
}

// toBeSigned returns the Sig_structure of the COSE_Sign1 whose signature is sent
// (RFC 9528, Section 5.3.2, and RFC 9052, Section 4.4).
func (h *Handshake) toBeSigned(k *prk, c claim) []byte {
	b := cbor.AppendText(cbor.AppendArray(nil, 4), "Signature1")
	b = cbor.AppendBytes(b, c.id.Bytes())
	b = cbor.AppendBytes(b, slices.Concat(h.thItem, c.credential.Bytes(), c.ead))
	b = cbor.AppendBytes(b, h.mac(k, c, h.offer.hash.size))
	h.observe("to_be_signed_", c.number(), b)
	return b
}
