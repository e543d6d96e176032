package edhoc

import (
	"errors"
	"fmt"
	"slices"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/cbor"
)

// ikrFlow is KEM authentication in three messages, for an initiator that knows
// the responder's key in advance. The idea is that of
// draft-pocero-authkem-ikr-edhoc; the bytes are this project's own, experimental,
// and specified in docs/formats.md. docs/edhoc.md has the weaknesses of the first message.
var ikrFlow = flow{
	messages: []step{
		{(*Handshake).writeIKR1, (*Handshake).readIKR1},
		{(*Handshake).writeIKR2, (*Handshake).readIKR2},
		{(*Handshake).writeIKR3, (*Handshake).readIKR3},
	},
	message4:      confirmation(encryption{derivation{11, "k_4"}, derivation{12, "iv_4"}, "4"}),
	exporterLabel: 13,
}

var (
	ikrEncryption1 = encryption{derivation{0, "k_1"}, derivation{1, "iv_1"}, "1"}
	ikrSalt2m      = derivation{2, "salt_2m"}
	ikrMAC2        = derivation{3, "mac_2"}
	ikrSalt3       = derivation{4, "salt_3"}
	ikrEncryption2 = encryption{derivation{5, "k_2"}, derivation{6, "iv_2"}, "2"}
	ikrMAC3        = derivation{7, "mac_3"}
	ikrEncryption3 = encryption{derivation{8, "k_3"}, derivation{9, "iv_3"}, "3"}
	ikrPRKOut      = derivation{10, "prk_out"}
)

func (h *Handshake) writeIKR1() ([]byte, error) {
	known, err := h.knownResponders()
	if err != nil {
		return nil, err
	}
	h.peer().credential = known[min(h.attempt.responder, len(known)-1)]
	h.observePeer(h.peer().credential)
	msg, err := h.writeHeader()
	if err != nil {
		return nil, err
	}
	secret, ctR, err := h.encapsulateToPeer()
	if err != nil {
		return nil, err
	}
	h.derivePRK1e(msg, ctR, secret)
	ead, err := h.sendEAD()
	if err != nil {
		return nil, err
	}
	ciphertext, err := h.seal(ikrEncryption1, append(appendIDCred(nil, h.own().id), ead...))
	msg = append(msg, byteString(ctR, ciphertext)...)
	h.advance("h_message_1", msg)
	return msg, err
}

// knownResponders returns the expected peer's credentials, one or more. A device
// can trust an old and a new key of its gateway at once; Retry goes through them.
func (h *Handshake) knownResponders() ([]*cred.Credential, error) {
	known, err := h.endpoint.config.Trust.Expect(h.endpoint.config.Peer)
	if err != nil {
		return nil, err
	}
	if len(known) == 0 {
		return nil, internal(errors.New("this method needs a valid credential of the responder in advance, not just its CA"))
	}
	return h.acceptable(known)
}

func (h *Handshake) readIKR1(msg []byte) error {
	r := cbor.NewReader(msg)
	if h.readHeader(r); r.Err() != nil {
		return malformed(r.Err())
	}
	header := msg[:len(msg)-len(r.Rest())]
	ctR, ciphertext, err := splitMessage(r.Rest(), h.offer.Suite.KEM.Info().CiphertextSize)
	if err != nil {
		return err
	}
	// The message does not say which of our keys it is for.
	for _, key := range h.offer.keys {
		var secret, plaintext []byte
		if secret, err = decapsulate(key, ctR); err != nil {
			return err
		}
		h.useKey(key)
		h.derivePRK1e(header, ctR, secret)
		if plaintext, err = h.open(ikrEncryption1, ciphertext); err == nil {
			h.advance("h_message_1", msg)
			return h.readIntroduction(cbor.NewReader(plaintext))
		}
	}
	return err
}

func (h *Handshake) derivePRK1e(header, ctR, secret []byte) {
	h.observe("ss_r", "", secret)
	h.advance("th_1", header, h.offer.ciphertextHead, ctR, h.credentialOf(Responder))
	h.extract("prk_1e", h.th, secret)
	h.rekey()
}

func (h *Handshake) writeIKR2() ([]byte, error) {
	ctE, ephemeral, err := h.answerEphemeral()
	if err != nil {
		return nil, err
	}
	defer clear(ephemeral)
	static, ctI, err := h.encapsulateToPeer()
	if err != nil {
		return nil, err
	}
	h.derivePRK3(ctE, ephemeral, ctI, static)
	proof, err := h.writeMAC(ikrMAC2, true) // under PRK_2m
	if err != nil {
		return nil, err
	}
	h.rekey()
	plaintext := slices.Concat(appendIDCred(AppendConnID(nil, h.own().connID), h.own().id), proof)
	ciphertext, err := h.seal(ikrEncryption2, plaintext)
	h.advance("th_3", h.thItem, plaintext, h.credentialOf(Responder))
	return byteString(ctE, ctI, ciphertext), err
}

func (h *Handshake) readIKR2(msg []byte) error {
	size := h.offer.Suite.KEM.Info().CiphertextSize
	exchange, ciphertext, err := splitMessage(msg, 2*size)
	if err != nil {
		return err
	}
	ctE, ctI := exchange[:size], exchange[size:]
	ephemeral, err := h.finishEphemeral(ctE)
	if err != nil {
		return err
	}
	defer clear(ephemeral)
	static, err := decapsulate(h.key, ctI)
	if err != nil {
		return err
	}
	h.derivePRK3(ctE, ephemeral, ctI, static)
	plaintext, err := h.openWith(h.next, ikrEncryption2, h.th, ciphertext)
	if err != nil {
		return err
	}
	r, peer := cbor.NewReader(plaintext), h.peer()
	peer.connID, peer.id = readConnID(r), readIDCred(r)
	h.observeOf(Responder, "id_cred_", peer.id.Bytes())
	if r.Err() == nil && !peer.id.RefersTo(peer.credential) {
		return fmt.Errorf("%w: %v does not refer to %v", cred.ErrUntrusted, peer.id, peer.credential)
	}
	if err := h.readMAC(r, ikrMAC2, true); err != nil {
		return err
	}
	h.rekey()
	h.advance("th_3", h.thItem, plaintext, h.credentialOf(Responder))
	return nil
}

// derivePRK3 leaves PRK_2m current, since MAC_2 still needs it.
func (h *Handshake) derivePRK3(ctE, ephemeral, ctI, static []byte) {
	h.eraseEphemeral()
	h.peerEphemeral = nil
	h.observe("ss_i", "", static)
	h.advance("th_2", h.thItem, h.offer.ciphertextHead, ctE, h.offer.ciphertextHead, ctI)
	h.mix("prk_2m", ikrSalt2m, ephemeral)
	h.rekey()
	h.mix("prk_3", ikrSalt3, static)
}

func (h *Handshake) writeIKR3() ([]byte, error) {
	plaintext, err := h.writeMAC(ikrMAC3, false)
	if err != nil {
		return nil, err
	}
	ciphertext, err := h.seal(ikrEncryption3, plaintext)
	h.advance("th_4", h.thItem, plaintext, h.credentialOf(Initiator))
	h.conclude(ikrPRKOut)
	return byteString(ciphertext), err
}

func (h *Handshake) readIKR3(msg []byte) error {
	plaintext, err := h.openMessage(ikrEncryption3, msg)
	if err != nil {
		return err
	}
	if err := h.readMAC(cbor.NewReader(plaintext), ikrMAC3, false); err != nil {
		return err
	}
	h.advance("th_4", h.thItem, plaintext, h.credentialOf(Initiator))
	h.conclude(ikrPRKOut)
	return nil
}
