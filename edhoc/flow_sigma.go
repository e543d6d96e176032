package edhoc

import (
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/cbor"
	"github.com/tarn/tarn/kem"
)

// sigmaFlow is methods 0 to 3 (RFC 9528, Section 5), in which each side proves
// itself with a signature or a static Diffie-Hellman key.
var sigmaFlow = flow{
	messages: []step{
		message1,
		{(*Handshake).writeSigma2, (*Handshake).readSigma2},
		{(*Handshake).writeSigma3, (*Handshake).readSigma3},
	},
	message4:      message4,
	exporterLabel: 10,
}

// A sigmaHalf names what differs between the two sides' proofs.
type sigmaHalf struct {
	secret, prk string
	salt, mac   derivation
}

var sigmaHalves = [...]sigmaHalf{
	Responder: {"g_rx", "prk_3e2m", salt3e2m, mac2},
	Initiator: {"g_iy", "prk_4e3m", salt4e3m, mac3},
}

func (h *Handshake) writeSigma2() ([]byte, error) {
	gy, err := h.startMessage2()
	if err != nil {
		return nil, err
	}
	plaintext, err := h.writeIdentity(AppendConnID(nil, h.own().connID))
	if err != nil {
		return nil, err
	}
	msg := h.sealMessage2(gy, plaintext)
	h.rekey()
	h.advance("th_3", h.thItem, plaintext, h.credentialOf(Responder))
	return msg, nil
}

func (h *Handshake) readSigma2(msg []byte) error {
	plaintext, err := h.openMessage2(msg)
	if err != nil {
		return err
	}
	r := cbor.NewReader(plaintext)
	h.peer().connID = readConnID(r)
	if err := h.readIdentity(r); err != nil {
		return err
	}
	h.advance("th_3", h.thItem, plaintext, h.credentialOf(Responder))
	return nil
}

func (h *Handshake) writeSigma3() ([]byte, error) {
	plaintext, err := h.writeIdentity(nil)
	if err != nil {
		return nil, err
	}
	ciphertext, err := h.seal(encryption3, plaintext)
	if err != nil {
		return nil, err
	}
	h.rekey()
	h.advance("th_4", h.thItem, plaintext, h.credentialOf(Initiator))
	h.conclude(prkOut)
	return byteString(ciphertext), nil
}

func (h *Handshake) readSigma3(msg []byte) error {
	plaintext, err := h.openMessage(encryption3, msg)
	if err != nil {
		return err
	}
	if err := h.readIdentity(cbor.NewReader(plaintext)); err != nil {
		return err
	}
	h.advance("th_4", h.thItem, plaintext, h.credentialOf(Initiator))
	h.conclude(prkOut)
	return nil
}

// writeIdentity appends (ID_CRED_x, Signature_or_MAC_x, ? EAD_x). It leaves the
// current key in place, since that must still protect the message.
func (h *Handshake) writeIdentity(b []byte) ([]byte, error) {
	half := sigmaHalves[h.role]
	ead, err := h.sendEAD()
	if err != nil {
		return nil, err
	}
	if h.offer.Method.proofOf(h.role) == byStaticDH {
		if err := h.mixStatic(half, h.key.Private().KEM, h.peerEphemeral); err != nil {
			return nil, internal(err)
		}
	}
	c := h.claimOf(h.role, half.mac, h.role == Responder, ead)
	proof, err := h.prove(h.newest(), c)
	if err != nil {
		return nil, err
	}
	h.observe("sig_or_mac_", c.number(), proof)
	return append(cbor.AppendBytes(appendIDCred(b, h.own().id), proof), ead...), nil
}

// readIdentity authenticates the peer, and moves to the next pseudorandom key.
// A kid need not be unique, so each credential that has it is tried (RFC 9528, Section 3.5.3).
func (h *Handshake) readIdentity(r *cbor.Reader) error {
	h.peer().id = readIDCred(r)
	proof := h.readProof(r)
	ead, err := readLastEAD(r)
	if err != nil {
		return err
	}
	candidates, err := h.lookupPeer(ead)
	for _, candidate := range candidates {
		if err = h.tryIdentity(candidate, proof, ead); err == nil {
			h.eraseEphemeral()
			h.rekey()
			return h.receiveEAD(ead)
		}
	}
	return err
}

func (h *Handshake) tryIdentity(candidate *cred.Credential, proof, ead []byte) error {
	role := h.role.other()
	half := sigmaHalves[role]
	h.observePeer(candidate)
	if h.offer.Method.proofOf(role) == byStaticDH {
		if err := h.mixStatic(half, h.ephemeral, candidate.KEMKey(h.offer.Suite.KEM)); err != nil {
			return malformed(err)
		}
	}
	c := h.claimOf(role, half.mac, role == Responder, ead)
	c.credential = candidate
	h.observe("sig_or_mac_", c.number(), proof)
	return h.verify(h.newest(), c, proof)
}

// mixStatic mixes in G_RX or G_IY, of which one key is static and the other ephemeral.
func (h *Handshake) mixStatic(half sigmaHalf, own kem.PrivateKey, peer kem.PublicKey) error {
	secret, err := kem.Agree(own, peer)
	if err == nil {
		h.observe(half.secret, "", secret)
		h.mix(half.prk, half.salt, secret)
	}
	return err
}
