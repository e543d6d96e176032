package aead

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/subtle"
	"encoding/binary"
	"errors"
	"slices"
	"sync"
)

// ccm is the mode of RFC 3610 over the standard library's AES. It allocates nothing
// for a short message, of which a server has two for each request.
type ccm struct {
	block cipher.Block
	alg   *Algorithm
}

// A ccmState is the memory of one operation. Whatever is given to a cipher.Block
// goes to the heap, so it is used again.
type ccmState struct {
	mac       [aes.BlockSize]byte // X_i
	filled    int                 // how much of the next B_i has gone into mac
	counter   [aes.BlockSize]byte // A_i
	keystream [aes.BlockSize]byte // S_i
}

var ccmStates = sync.Pool{New: func() any { return new(ccmState) }}

var errOpen = errors.New("aead: message authentication failed")

func (c *ccm) NonceSize() int { return c.alg.NonceSize }
func (c *ccm) Overhead() int  { return c.alg.TagSize }

func (c *ccm) Seal(dst, nonce, plaintext, additionalData []byte) []byte {
	if len(plaintext) > c.alg.MaxPlaintext() {
		panic("aead: the plaintext is too long for CCM")
	}
	s := c.begin(nonce)
	defer s.release()
	whole, out := extend(dst, len(plaintext)+c.alg.TagSize)
	tag := c.tag(s, plaintext, additionalData)
	c.xorKeyStream(s, out, plaintext)
	copy(out[len(plaintext):], tag)
	return whole
}

func (c *ccm) Open(dst, nonce, ciphertext, additionalData []byte) ([]byte, error) {
	size := len(ciphertext) - c.alg.TagSize
	if size < 0 || size > c.alg.MaxPlaintext() {
		return nil, errOpen
	}
	s := c.begin(nonce)
	defer s.release()
	whole, out := extend(dst, size)
	c.xorKeyStream(s, out, ciphertext[:size])
	if subtle.ConstantTimeCompare(c.tag(s, out, additionalData), ciphertext[size:]) != 1 {
		clear(out)
		return nil, errOpen
	}
	return whole, nil
}

// extend returns b with n more bytes, and those bytes.
func extend(b []byte, n int) (whole, added []byte) {
	whole = slices.Grow(b, n)[:len(b)+n]
	return whole, whole[len(b):]
}

// begin returns a state whose counter is A_0 (Section 2.3).
func (c *ccm) begin(nonce []byte) *ccmState {
	if len(nonce) != c.alg.NonceSize {
		panic("aead: the nonce has the wrong length for CCM")
	}
	s := ccmStates.Get().(*ccmState)
	lengthSize := aes.BlockSize - 1 - c.alg.NonceSize // L
	s.counter[0] = byte(lengthSize - 1)
	copy(s.counter[1:], nonce)
	return s
}

func (s *ccmState) release() {
	*s = ccmState{}
	ccmStates.Put(s)
}

// xorNumber puts n in the last field of a block, where that is zero. n fits the
// field, so the bytes of the nonce before it stay as they are.
func xorNumber(block *[aes.BlockSize]byte, n uint64) {
	binary.BigEndian.PutUint64(block[8:], binary.BigEndian.Uint64(block[8:])^n)
}

// tag returns the encrypted authentication value U (Sections 2.2 and 2.3).
func (c *ccm) tag(s *ccmState, plaintext, additionalData []byte) []byte {
	// B_0 is A_0 with more flags, and the length in place of the counter.
	s.mac = s.counter
	s.mac[0] |= byte(c.alg.TagSize-2) / 2 << 3
	if len(additionalData) > 0 {
		s.mac[0] |= 1 << 6
	}
	xorNumber(&s.mac, uint64(len(plaintext)))
	c.block.Encrypt(s.mac[:], s.mac[:])

	if len(additionalData) > 0 {
		var room [10]byte
		c.absorb(s, appendDataLength(room[:0], uint64(len(additionalData))))
		c.absorb(s, additionalData)
		c.pad(s)
	}
	c.absorb(s, plaintext)
	c.pad(s)

	c.block.Encrypt(s.keystream[:], s.counter[:])
	subtle.XORBytes(s.mac[:], s.mac[:], s.keystream[:])
	return s.mac[:c.alg.TagSize]
}

// appendDataLength appends the encoding of l(a).
func appendDataLength(b []byte, n uint64) []byte {
	switch {
	case n < 1<<16-1<<8:
		return binary.BigEndian.AppendUint16(b, uint16(n))
	case n < 1<<32:
		return binary.BigEndian.AppendUint32(append(b, 0xff, 0xfe), uint32(n))
	}
	return binary.BigEndian.AppendUint64(append(b, 0xff, 0xff), n)
}

// absorb feeds data to the CBC-MAC.
func (c *ccm) absorb(s *ccmState, data []byte) {
	for len(data) > 0 {
		n := subtle.XORBytes(s.mac[s.filled:], s.mac[s.filled:], data)
		data, s.filled = data[n:], s.filled+n
		if s.filled == aes.BlockSize {
			c.pad(s)
		}
	}
}

// pad ends a block that has been begun, with zeros if it is not full.
func (c *ccm) pad(s *ccmState) {
	if s.filled > 0 {
		c.block.Encrypt(s.mac[:], s.mac[:])
		s.filled = 0
	}
}

// longText is the length from which the library's counter mode, which allocates
// but encrypts several blocks at once, is the quicker.
const longText = 256

// xorKeyStream applies S_1, S_2 and so on, and leaves the counter at A_0.
func (c *ccm) xorKeyStream(s *ccmState, dst, src []byte) {
	if len(src) >= longText {
		s.keystream = s.counter
		xorNumber(&s.keystream, 1)
		cipher.NewCTR(c.block, s.keystream[:]).XORKeyStream(dst, src)
		return
	}
	for i := uint64(1); len(src) > 0; i++ {
		s.keystream = s.counter
		xorNumber(&s.keystream, i)
		c.block.Encrypt(s.keystream[:], s.keystream[:])
		n := subtle.XORBytes(dst, src, s.keystream[:])
		dst, src = dst[n:], src[n:]
	}
}
