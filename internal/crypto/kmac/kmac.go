// Package kmac implements the fixed-length KMAC256 of NIST SP 800-185,
// Section 4, over the standard library's cSHAKE256.
package kmac

import (
	"crypto/sha3"
	"encoding/binary"
	"math/bits"
)

// rate is the block size of cSHAKE256.
const rate = 136

// A MAC is a KMAC256 computation in progress. Assigning one copies it, which
// lets a key be absorbed once and used many times. The zero value needs [MAC.Start].
type MAC struct {
	state sha3.SHAKE
	keyed bool
}

// plain has absorbed the empty customisation string, at one permutation.
var plain = *sha3.NewCSHAKE256([]byte("KMAC"), nil)

// Start begins a MAC under key with a customisation string, which may be empty. It works
// in place, since returning a MAC would leave behind a copy from which the key follows.
func (m *MAC) Start(key []byte, customisation string) {
	m.state, m.keyed = plain, true
	if customisation != "" {
		m.state = *sha3.NewCSHAKE256([]byte("KMAC"), []byte(customisation))
	}
	var buf [rate]byte
	head := leftEncode(leftEncode(buf[:0], rate), 8*uint64(len(key)))
	m.Write(head)
	m.Write(key)
	clear(head)
	m.Write(buf[:(rate-(len(head)+len(key))%rate)%rate])
}

// Write adds p to the message.
func (m *MAC) Write(p []byte) {
	if !m.keyed { // It would go on as a plain hash.
		panic("kmac: used without a key")
	}
	m.state.Write(p)
}

// Sum fills out with the MAC, whose value depends on len(out). It ends the computation,
// and overwrites the state: Keccak can be run backwards from there to the key.
func (m *MAC) Sum(out []byte) {
	var buf [10]byte
	left := leftEncode(buf[:0], 8*uint64(len(out)))
	m.Write(append(left[1:], left[0])) // right_encode
	m.state.Read(out)
	*m = MAC{}
}

func leftEncode(b []byte, n uint64) []byte {
	size := max(1, (bits.Len64(n)+7)/8)
	var digits [8]byte
	binary.BigEndian.PutUint64(digits[:], n)
	return append(append(b, byte(size)), digits[8-size:]...)
}
