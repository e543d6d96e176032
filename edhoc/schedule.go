package edhoc

import (
	"cmp"
	"crypto/cipher"
	"crypto/subtle"
	"fmt"
	"slices"

	"github.com/tarn/tarn/internal/cbor"
)

// A derivation is one use of EDHOC_KDF: its label, and its name in traces.
type derivation struct {
	label int64
	name  string
}

// An encryption is the pair of derivations that protects one message.
type encryption struct {
	key, iv derivation
	suffix  string // of the names of its plaintext, ciphertext and associated data
}

// The derivations of RFC 9528, Section 4.1.2, which the drafts keep.
var (
	keystream2  = derivation{0, "keystream_2"}
	salt3e2m    = derivation{1, "salt_3e2m"}
	mac2        = derivation{2, "mac_2"}
	encryption3 = encryption{derivation{3, "k_3"}, derivation{4, "iv_3"}, "3"}
	salt4e3m    = derivation{5, "salt_4e3m"}
	mac3        = derivation{6, "mac_3"}
	prkOut      = derivation{7, "prk_out"}
	encryption4 = encryption{derivation{8, "k_4"}, derivation{9, "iv_4"}, "4"}
)

// advance sets the transcript hash to the hash of parts.
func (h *Handshake) advance(name string, parts ...[]byte) {
	if h.observed() {
		h.observe(name, "_input", slices.Concat(parts...))
	}
	size := h.offer.hash.size
	head := cbor.AppendHead(h.transcript[:0], cbor.Bytes, uint64(size))
	h.thItem = head[:len(head)+size]
	h.th = h.thItem[len(head):]
	h.offer.hash.sum(h.th, parts...)
	h.observe(name, "", h.th)
}

// derive fills out by EDHOC_KDF, and returns it.
func (h *Handshake) derive(out []byte, k *prk, d derivation, context ...[]byte) []byte {
	k.kdf(out, d.label, context...)
	if h.observed() {
		head, tail := kdfFrame(nil, d.label, context, len(out))
		h.observe(d.name, "_info", slices.Concat(head, slices.Concat(context...), tail))
		h.observe(d.name, "", out)
	}
	return out
}

// extract makes h.next of a shared secret, which it wipes.
func (h *Handshake) extract(name string, salt, secret []byte) {
	var room [maxHashSize]byte
	defer clear(room[:])
	key := room[:h.offer.hash.size]
	h.next.wipe() // that of a candidate which failed
	h.next = h.offer.hash.newPRK(salt)
	h.next.extract(key, secret)
	h.next.setKey(key)
	clear(secret)
	h.observe(name, "", key)
}

// mix makes h.next of the current key and a shared secret.
func (h *Handshake) mix(name string, salt derivation, secret []byte) {
	var room [maxHashSize]byte
	defer clear(room[:])
	h.extract(name, h.derive(room[:h.offer.hash.size], h.prk, salt, h.th), secret)
}

// newest returns the key that is current after the next rekey.
func (h *Handshake) newest() *prk { return cmp.Or(h.next, h.prk) }

// rekey moves on to the next pseudorandom key, if a secret has been mixed in.
func (h *Handshake) rekey() {
	if h.next != nil {
		h.prk.wipe()
		h.prk, h.next = h.next, nil
	}
}

// mask encrypts or decrypts with a keystream. Past the limit of HKDF it goes on
// in parts, under ever lower labels (RFC 9528, Appendix G).
func (h *Handshake) mask(keystream derivation, text []byte) []byte {
	out := make([]byte, len(text))
	for part := range slices.Chunk(out, h.offer.hash.maxOutput()) {
		h.derive(part, h.prk, keystream, h.th)
		keystream.label--
	}
	subtle.XORBytes(out, out, text)
	return out
}

// cipher keys the AEAD of a COSE_Encrypt0, and builds its Enc_structure (RFC 9052, Section 5.3).
func (h *Handshake) cipher(k *prk, e encryption, external []byte) (c cipher.AEAD, iv, aad []byte, err error) {
	keySize, ivSize := h.offer.aead.KeySize, h.offer.aead.NonceSize
	room := make([]byte, keySize+ivSize, keySize+ivSize+16+len(external))
	key := h.derive(room[:keySize], k, e.key, h.th)
	defer clear(key)
	iv = h.derive(room[keySize:], k, e.iv, h.th)
	aad = cbor.AppendText(cbor.AppendArray(room[len(room):], 3), "Encrypt0")
	aad = cbor.AppendBytes(cbor.AppendBytes(aad, nil), external)
	h.observe("a_", e.suffix, aad)
	c, err = h.offer.aead.New(key)
	return c, iv, aad, err
}

// seal encrypts under the current key and transcript hash.
func (h *Handshake) seal(e encryption, plaintext []byte) ([]byte, error) {
	return h.sealWith(h.prk, e, h.th, plaintext)
}

func (h *Handshake) sealWith(k *prk, e encryption, external, plaintext []byte) ([]byte, error) {
	if limit := h.offer.aead.MaxPlaintext(); len(plaintext) > limit {
		return nil, fmt.Errorf("%w: a plaintext of %d bytes passes the %d that %s can seal", ErrInternal, len(plaintext), limit, h.offer.aead.Name)
	}
	c, iv, aad, err := h.cipher(k, e, external)
	if err != nil {
		return nil, internal(err)
	}
	ciphertext := c.Seal(nil, iv, plaintext, aad)
	h.observe("plaintext_", e.suffix, plaintext)
	h.observe("ciphertext_", e.suffix, ciphertext)
	return ciphertext, nil
}

// open is the inverse of seal.
func (h *Handshake) open(e encryption, ciphertext []byte) ([]byte, error) {
	return h.openWith(h.prk, e, h.th, ciphertext)
}

func (h *Handshake) openWith(k *prk, e encryption, external, ciphertext []byte) ([]byte, error) {
	c, iv, aad, err := h.cipher(k, e, external)
	if err != nil {
		return nil, internal(err)
	}
	plaintext, err := c.Open(nil, iv, ciphertext, aad)
	if err != nil {
		h.observe("ciphertext_", e.suffix, ciphertext)
		return nil, fmt.Errorf("%w: it does not decrypt", ErrAuthentication)
	}
	h.observe("plaintext_", e.suffix, plaintext)
	h.observe("ciphertext_", e.suffix, ciphertext)
	return plaintext, nil
}

// conclude derives PRK_out from the last pseudorandom key and transcript hash.
func (h *Handshake) conclude(out derivation) {
	h.prkOut = h.derive(make([]byte, h.offer.hash.size), h.prk, out, h.th)
}
