package edhoc

import (
	"bytes"
	"errors"

	"github.com/tarn/tarn/internal/cbor"
)

// kemFlow is method 5 of draft-ietf-lake-authkem-edhoc-01. A KEM key can prove
// itself only after the peer has encapsulated to it, so each side first names
// its credential and then, a round later, sends its MAC. docs/formats.md lists how
// the draft's contradictions are settled.
var kemFlow = flow{
	messages: []step{
		message1,
		{(*Handshake).writeKEM2, (*Handshake).readKEM2},
		{(*Handshake).writeKEM3, (*Handshake).readKEM3},
		{(*Handshake).writeKEM4, (*Handshake).readKEM4},
		{(*Handshake).writeKEM5, (*Handshake).readKEM5},
	},
	exporterLabel: 10,
}

// encryption5 is new in -01. Version -00 used K_4 and IV_4 twice.
var encryption5 = encryption{derivation{11, "k_5"}, derivation{12, "iv_5"}, "5"}

func (h *Handshake) writeKEM2() ([]byte, error) {
	gy, err := h.startMessage2()
	if err != nil {
		return nil, err
	}
	h.plaintext, err = h.writeIntroduction()
	if err != nil {
		return nil, err
	}
	return h.sealMessage2(gy, h.plaintext), nil
}

func (h *Handshake) readKEM2(msg []byte) (err error) {
	h.plaintext, err = h.openMessage2(msg)
	if err != nil {
		return err
	}
	h.eraseEphemeral()
	r := cbor.NewReader(h.plaintext)
	h.peer().connID = readConnID(r)
	// Trust is checked now, since message_3 reveals us to the holder of this key.
	return h.readIntroduction(r)
}

func (h *Handshake) writeKEM3() ([]byte, error) {
	secret, ctR, err := h.encapsulateToPeer()
	if err != nil {
		return nil, err
	}
	h.derivePRK3e2m(ctR, secret)
	h.plaintext, err = h.writeIntroduction()
	if err != nil {
		return nil, err
	}
	ciphertext, err := h.seal(encryption3, h.plaintext)
	return byteString(ctR, ciphertext), err
}

func (h *Handshake) readKEM3(msg []byte) error {
	ctR, secret, ciphertext, err := h.decapsulateMessage(msg)
	if err != nil {
		return err
	}
	h.derivePRK3e2m(ctR, secret)
	h.plaintext, err = h.open(encryption3, ciphertext)
	if err != nil {
		return err
	}
	r := cbor.NewReader(h.plaintext)
	if !bytes.Equal(readConnID(r), h.peer().connID) {
		r.Fail(errors.New("C_I differs from that of message_1"))
	}
	return h.readIntroduction(r)
}

func (h *Handshake) writeKEM4() ([]byte, error) {
	secret, ctI, err := h.encapsulateToPeer()
	if err != nil {
		return nil, err
	}
	h.derivePRK4e3m(ctI, secret)
	plaintext, err := h.writeMAC(mac2, true) // under PRK_3e2m
	if err != nil {
		return nil, err
	}
	h.rekey()
	ciphertext, err := h.seal(encryption4, plaintext)
	h.advance("th_5", h.thItem, plaintext)
	return byteString(ctI, ciphertext), err
}

func (h *Handshake) readKEM4(msg []byte) error {
	ctI, secret, ciphertext, err := h.decapsulateMessage(msg)
	if err != nil {
		return err
	}
	h.derivePRK4e3m(ctI, secret)
	plaintext, err := h.openWith(h.next, encryption4, h.th, ciphertext)
	if err != nil {
		return err
	}
	if err := h.readMAC(cbor.NewReader(plaintext), mac2, true); err != nil {
		return err
	}
	h.rekey()
	h.advance("th_5", h.thItem, plaintext)
	return nil
}

func (h *Handshake) writeKEM5() ([]byte, error) {
	plaintext, err := h.writeMAC(mac3, true)
	if err != nil {
		return nil, err
	}
	ciphertext, err := h.seal(encryption5, plaintext)
	h.conclude(prkOut)
	return byteString(ciphertext), err
}

func (h *Handshake) readKEM5(msg []byte) error {
	plaintext, err := h.openMessage(encryption5, msg)
	if err != nil {
		return err
	}
	h.conclude(prkOut)
	return h.readMAC(cbor.NewReader(plaintext), mac3, true)
}

func (h *Handshake) derivePRK3e2m(ctR, secret []byte) {
	h.observe("ss_r", "", secret)
	h.advance("th_3", h.thItem, h.plaintext, h.credentialOf(Responder), h.offer.ciphertextHead, ctR)
	h.mix("prk_3e2m", salt3e2m, secret)
	h.rekey()
}

// derivePRK4e3m leaves PRK_3e2m current, since MAC_2 still needs it.
func (h *Handshake) derivePRK4e3m(ctI, secret []byte) {
	h.observe("ss_i", "", secret)
	h.advance("th_4", h.thItem, h.plaintext, h.credentialOf(Initiator), h.offer.ciphertextHead, ctI)
	h.plaintext = nil
	h.mix("prk_4e3m", salt4e3m, secret)
}
