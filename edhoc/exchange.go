package edhoc

import (
	"bytes"
	"fmt"

	"github.com/tarn/tarn/internal/cbor"
	"github.com/tarn/tarn/kem"
)

// The steps that the methods share: the ephemeral exchange, and message_4.

var (
	message1 = step{(*Handshake).writeMessage1, (*Handshake).readMessage1}
	message4 = confirmation(encryption4)
)

// writeHeader makes the ephemeral key, and returns message_1 as far as C_I.
func (h *Handshake) writeHeader() (b []byte, err error) {
	h.ephemeral, err = h.offer.Suite.KEM.GenerateKey(h.rand)
	if err != nil {
		return nil, internal(err)
	}
	gx := h.ephemeral.Public().Bytes()
	b = appendSuites(cbor.AppendInt(make([]byte, 0, len(gx)+16), h.offer.Method.ID), h.suitesI())
	return AppendConnID(cbor.AppendBytes(b, gx), h.own().connID), nil
}

// readHeader reads what writeHeader wrote, and validates the ephemeral key.
func (h *Handshake) readHeader(r *cbor.Reader) {
	r.Int()
	readSuites(r)
	gx := r.Bytes()
	h.peer().connID = readConnID(r)
	scheme := h.offer.Suite.KEM
	if want := scheme.Info().PublicKeySize; len(gx) != want {
		r.Fail(fmt.Errorf("the ephemeral key has %d bytes, and %s needs %d", len(gx), scheme.Info().Name, want))
		return
	}
	var err error
	h.peerEphemeral, err = scheme.ParsePublicKey(gx)
	if err != nil {
		r.Fail(err)
	}
}

func (h *Handshake) writeMessage1() ([]byte, error) {
	msg, err := h.writeHeader()
	if err != nil {
		return nil, err
	}
	ead, err := h.sendEAD()
	if err != nil {
		return nil, err
	}
	msg = append(msg, ead...)
	h.advance("h_message_1", msg)
	return msg, nil
}

func (h *Handshake) readMessage1(msg []byte) error {
	r := cbor.NewReader(msg)
	h.readHeader(r)
	ead := readEAD(r)
	if err := r.Close(); err != nil {
		return malformed(err)
	}
	h.advance("h_message_1", msg)
	return h.receiveEAD(ead)
}

// answerEphemeral is the responder's half of the ephemeral exchange. It returns
// G_Y, which under a KEM is a ciphertext, and G_XY; then it picks C_R.
func (h *Handshake) answerEphemeral() (gy, secret []byte, err error) {
	if h.offer.Method.initiator == byStaticDH {
		// Y is needed again for G_IY, so it cannot vanish inside an encapsulation.
		h.ephemeral, err = h.offer.Suite.KEM.GenerateKey(h.rand)
		if err != nil {
			return nil, nil, internal(err)
		}
		gy = h.ephemeral.Public().Bytes()
		secret, err = kem.Agree(h.ephemeral, h.peerEphemeral)
	} else {
		secret, gy, err = h.peerEphemeral.Encapsulate(h.rand)
	}
	if err != nil {
		return nil, nil, malformed(err) // a point of low order shows only now
	}
	h.observe("g_xy", "", secret)
	if err := h.chooseConnID(); err != nil {
		clear(secret)
		return nil, nil, err
	}
	return gy, secret, nil
}

func (h *Handshake) chooseConnID() error {
	ci, cr := h.peer().connID, ConnID(0)
	if h.pickConnID != nil {
		cr = h.pickConnID(bytes.Clone(ci))
	} else if bytes.Equal(ci, cr) {
		cr = ConnID(1)
	}
	// Equal identifiers would give OSCORE one key for both directions (RFC 9528, Section 3.3.3).
	if bytes.Equal(ci, cr) || len(cr) > maxConnID {
		return internal(fmt.Errorf("C_R must differ from C_I and have at most %d bytes", maxConnID))
	}
	h.own().connID = append([]byte{}, cr...)
	return nil
}

// finishEphemeral is the initiator's half of the ephemeral exchange.
func (h *Handshake) finishEphemeral(gy []byte) (secret []byte, err error) {
	if h.offer.Method.initiator != byStaticDH {
		secret, err = h.ephemeral.Decapsulate(gy)
	} else {
		h.peerEphemeral, err = h.offer.Suite.KEM.ParsePublicKey(gy)
		if err == nil {
			secret, err = kem.Agree(h.ephemeral, h.peerEphemeral)
		}
	}
	if err != nil {
		return nil, malformed(err)
	}
	h.observe("g_xy", "", secret)
	return secret, nil
}

// startMessage2 runs the responder's half of the exchange up to PRK_2e, and returns G_Y.
func (h *Handshake) startMessage2() ([]byte, error) {
	gy, secret, err := h.answerEphemeral()
	if err == nil {
		h.derivePRK2e(gy, secret)
	}
	return gy, err
}

func (h *Handshake) derivePRK2e(gy, secret []byte) {
	if h.offer.Method.initiator == byKEM {
		h.advance("th_2", h.thItem, h.offer.ciphertextHead, gy) // the KEM draft swaps the operands
	} else {
		h.advance("th_2", h.offer.ciphertextHead, gy, h.thItem)
	}
	h.extract("prk_2e", h.th, secret)
	h.rekey()
}

// sealMessage2 masks PLAINTEXT_2 and puts G_Y before it.
func (h *Handshake) sealMessage2(gy, plaintext []byte) []byte {
	h.peerEphemeral = nil
	ciphertext := h.mask(keystream2, plaintext)
	h.observe("plaintext_2", "", plaintext)
	h.observe("ciphertext_2", "", ciphertext)
	return byteString(gy, ciphertext)
}

// openMessage2 undoes startMessage2 and sealMessage2. Nothing vouches for the result yet.
func (h *Handshake) openMessage2(msg []byte) (plaintext []byte, err error) {
	gy, ciphertext, err := splitMessage(msg, h.offer.Suite.KEM.Info().CiphertextSize)
	if err != nil {
		return nil, err
	}
	secret, err := h.finishEphemeral(gy)
	if err != nil {
		return nil, err
	}
	h.derivePRK2e(gy, secret)
	plaintext = h.mask(keystream2, ciphertext)
	h.observe("plaintext_2", "", plaintext)
	h.observe("ciphertext_2", "", ciphertext)
	return plaintext, nil
}

// closePlaintext ends the reading of a plaintext. A damaged KEM ciphertext gives
// a wrong key and no error, so garbage is reported just as a wrong MAC is.
func closePlaintext(r *cbor.Reader) error {
	if err := r.Close(); err != nil {
		return fmt.Errorf("%w: it decrypts to something malformed: %w", ErrAuthentication, err)
	}
	return nil
}

// readLastEAD reads the items with which a plaintext ends.
func readLastEAD(r *cbor.Reader) ([]byte, error) {
	ead := readEAD(r)
	return ead, closePlaintext(r)
}

// confirmation is message_4 (RFC 9528, Section 5.5), under the given keys.
func confirmation(e encryption) *step {
	write := func(h *Handshake) ([]byte, error) {
		ead, err := h.sendEAD()
		if err != nil {
			return nil, err
		}
		ciphertext, err := h.seal(e, ead)
		return byteString(ciphertext), err
	}
	read := func(h *Handshake, msg []byte) error {
		plaintext, err := h.openMessage(e, msg)
		if err != nil {
			return err
		}
		ead, err := readLastEAD(cbor.NewReader(plaintext))
		if err != nil {
			return err
		}
		h.authenticated = true // news only with a pre-shared key
		return h.receiveEAD(ead)
	}
	return &step{write, read}
}

// openMessage opens a message that is one AEAD ciphertext.
func (h *Handshake) openMessage(e encryption, msg []byte) ([]byte, error) {
	_, ciphertext, err := splitMessage(msg, 0)
	if err != nil {
		return nil, err
	}
	return h.open(e, ciphertext)
}
