package pki

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"math/big"
	"slices"
)

// A revocation list names serial numbers, but whoever revokes a device may have only its
// first certificate, while the device has since had it renewed. So the serial number of a
// renewal says which certificate it goes back to, and no CA needs to keep records:
//
//	"tarn" || family (8 bytes) || 8 random bytes
//
// That is the 20 octets which RFC 5280, Section 4.1.2.2, allows.
const (
	renewalMark = "tarn"
	renewalSize = 20
)

// A family stands for a certificate and all its renewals.
type family [8]byte

func familyOf(serial *big.Int) family {
	b := serial.Bytes()
	if len(b) == renewalSize && bytes.HasPrefix(b, []byte(renewalMark)) {
		return family(b[len(renewalMark):])
	}
	digest := sha256.Sum256(b)
	return family(digest[:])
}

func renewedSerial(old *big.Int) *big.Int {
	f := familyOf(old)
	var random [renewalSize - len(renewalMark) - len(f)]byte
	_, _ = rand.Read(random[:]) // It never fails.
	return new(big.Int).SetBytes(slices.Concat([]byte(renewalMark), f[:], random[:]))
}
