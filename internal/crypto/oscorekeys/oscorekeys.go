// Package oscorekeys computes what OSCORE feeds its AEAD: keys, nonces and
// additional data (RFC 8613, Sections 3.2.1, 5.2 and 5.4). It stands apart from
// package oscore so that test vectors can be checked value by value without
// that package exporting a key.
package oscorekeys

import (
	"bytes"
	"crypto"
	"crypto/hkdf"
	"crypto/hmac"
	_ "crypto/sha256" // for crypto.Hash.New
	_ "crypto/sha512"
	"errors"
	"fmt"

	"github.com/tarn/tarn/internal/cbor"
	"github.com/tarn/tarn/internal/crypto/aead"
)

const (
	// MaxNonceSize is the longest nonce of any AEAD.
	MaxNonceSize = 13
	// MaxAADSize is the longest result of AppendAAD.
	MaxAADSize = 32

	paddedPartialIVSize = 5
	// nonceOverhead is the part of a nonce that an ID cannot have: the ID's
	// length and the padded Partial IV.
	nonceOverhead = 1 + paddedPartialIVSize
)

// Inputs are the parameters that determine a context's keys.
type Inputs struct {
	AEAD                     *aead.Algorithm
	Hash                     crypto.Hash
	MasterSecret, MasterSalt []byte
	IDContext                []byte // nil when absent
	SenderID, RecipientID    []byte
}

// Keys are the derived parameters of a context.
type Keys struct {
	Sender, Recipient, CommonIV []byte
}

// Derive checks the inputs and runs the key schedule.
func (in *Inputs) Derive() (Keys, error) {
	if err := in.check(); err != nil {
		return Keys{}, err
	}
	prk, err := hkdf.Extract(in.Hash.New, in.MasterSecret, in.MasterSalt)
	if err != nil {
		return Keys{}, err
	}
	defer clear(prk)
	// No value is longer than a hash, so HKDF-Expand is its first block, T(1) (RFC 5869,
	// Section 2.3). crypto/hkdf would key a new HMAC for each.
	mac := hmac.New(in.Hash.New, prk)
	block := prk // The HMAC has its own copy.
	expand := func(id []byte, label string, size int) []byte {
		mac.Reset()
		mac.Write(append(in.Info(id, label, size), 1))
		return bytes.Clone(mac.Sum(block[:0])[:size])
	}
	return Keys{
		Sender:    expand(in.SenderID, "Key", in.AEAD.KeySize),
		Recipient: expand(in.RecipientID, "Key", in.AEAD.KeySize),
		CommonIV:  expand(nil, "IV", in.AEAD.NonceSize),
	}, nil
}

func (in *Inputs) check() error {
	maxID := in.AEAD.NonceSize - nonceOverhead
	switch {
	case in.Hash != crypto.SHA256 && in.Hash != crypto.SHA384 && in.Hash != crypto.SHA512:
		return fmt.Errorf("HKDF with %v is not supported", in.Hash)
	case len(in.MasterSecret) == 0:
		return errors.New("the Master Secret is empty")
	case len(in.SenderID) > maxID:
		return fmt.Errorf("the Sender ID has %d bytes, and %v allows %d", len(in.SenderID), in.AEAD.Name, maxID)
	case len(in.RecipientID) > maxID:
		return fmt.Errorf("the Recipient ID has %d bytes, and %v allows %d", len(in.RecipientID), in.AEAD.Name, maxID)
	case bytes.Equal(in.SenderID, in.RecipientID):
		// Both directions would have one key and the same nonces.
		return errors.New("the Sender ID and the Recipient ID are the same")
	}
	return nil
}

// Info returns the HKDF info for one derived parameter.
func (in *Inputs) Info(id []byte, label string, size int) []byte {
	b := cbor.AppendArray(make([]byte, 0, 24+len(in.IDContext)), 5)
	b = cbor.AppendBytes(b, id)
	if in.IDContext == nil {
		b = cbor.AppendNull(b)
	} else {
		b = cbor.AppendBytes(b, in.IDContext)
	}
	b = cbor.AppendInt(b, int64(in.AEAD.ID))
	b = cbor.AppendText(b, label)
	return cbor.AppendInt(b, int64(size))
}

// AppendNonce appends the nonce for a Partial IV that the endpoint with the
// given Sender ID chose.
func AppendNonce(b, commonIV, id, partialIV []byte) []byte {
	b = append(b, commonIV...)
	nonce := b[len(b)-len(commonIV):]
	nonce[0] ^= byte(len(id))
	xorAtEnd(nonce[:len(nonce)-paddedPartialIVSize], id)
	xorAtEnd(nonce, partialIV)
	return b
}

func xorAtEnd(dst, src []byte) {
	dst = dst[len(dst)-len(src):]
	for i, b := range src {
		dst[i] ^= b
	}
}

// AppendAAD appends the additional data of a request and of its responses:
//
//	["Encrypt0", h'', << [1, [alg], request_kid, request_piv, h''] >>]
//
// It is made for every message, so the CBOR is spelt out. No string in it reaches
// 24 bytes, and so each has a head of one byte.
func AppendAAD(b []byte, alg *aead.Algorithm, requestKID, requestPartialIV []byte) []byte {
	const array, text, byteString, version = 0x80, 0x60, 0x40, 1
	b = append(b, array|3, text|8, 'E', 'n', 'c', 'r', 'y', 'p', 't', '0', byteString, byteString)
	start := len(b)
	b = cbor.AppendHead(append(b, array|5, version, array|1), cbor.Uint, uint64(alg.ID))
	b = append(append(b, byteString|byte(len(requestKID))), requestKID...)
	b = append(append(b, byteString|byte(len(requestPartialIV))), requestPartialIV...)
	b = append(b, byteString) // no option is of Class I
	b[start-1] |= byte(len(b) - start)
	return b
}
