package edhoc

import (
	"crypto/hmac"
	"crypto/sha256"
	"crypto/sha3"
	"crypto/sha512"
	"hash"
	"math"

	"github.com/tarn/tarn/internal/cbor"
	"github.com/tarn/tarn/internal/crypto/kmac"
	"github.com/tarn/tarn/internal/crypto/wipe"
)

// A hashAlgorithm gives EDHOC its hash, EDHOC_Extract and EDHOC_Expand
// (RFC 9528, Section 4.1): HKDF for SHA-2, and KMAC256 for SHAKE256.
type hashAlgorithm struct {
	size int
	sha2 func() hash.Hash // nil for SHAKE256
}

var hashes = map[int]*hashAlgorithm{
	algSHA256:   {sha256.Size, sha256.New},
	algSHA384:   {sha512.Size384, sha512.New384},
	algSHA512:   {sha512.Size, sha512.New},
	algSHAKE256: {64, nil},
}

// maxHashSize is that of SHA-512 and SHAKE256.
const maxHashSize = 64

// emptySHAKE is copied, because under TinyGo a new one takes twice the heap.
var emptySHAKE = *sha3.NewSHAKE256()

// sum fills digest, which may be one of the parts, with the hash of their concatenation.
func (a *hashAlgorithm) sum(digest []byte, parts ...[]byte) {
	if a.sha2 == nil {
		h := emptySHAKE
		for _, p := range parts {
			h.Write(p)
		}
		h.Read(digest)
		return
	}
	h := a.sha2()
	for _, p := range parts {
		h.Write(p)
	}
	h.Sum(digest[:0])
}

// maxOutput is the most that one EDHOC_KDF call can give.
func (a *hashAlgorithm) maxOutput() int {
	if a.sha2 == nil {
		return math.MaxInt32
	}
	return 255 * a.size
}

// A prk is a pseudorandom key, absorbed once for the several values that are
// derived from it. It is not safe for concurrent use.
type prk struct {
	hash *hashAlgorithm
	hmac hash.Hash
	// pads are hmac's copies of the key, which its first Reset drops as they are.
	pads [2][]byte
	kmac kmac.MAC
	// spare is where kdf copies kmac to. TinyGo would put a local copy on the heap at each call.
	spare kmac.MAC
	// What goes through a hash.Hash must be on the heap, so a prk brings its own room.
	block [maxHashSize]byte
	frame [32]byte
}

func (a *hashAlgorithm) newPRK(key []byte) *prk {
	k := &prk{hash: a}
	k.setKey(key)
	return k
}

// setKey takes a key of at most maxHashSize bytes, and overwrites the one before.
func (k *prk) setKey(key []byte) {
	if k.hash.sha2 == nil {
		k.kmac.Start(key, "")
		return
	}
	k.wipeHMAC()
	k.hmac = hmac.New(k.hash.sha2, k.block[:copy(k.block[:], key)])
	k.pads = [2][]byte{wipe.Bytes(k.hmac, "ipad"), wipe.Bytes(k.hmac, "opad")}
	clear(k.block[:])
}

// extract is EDHOC_Extract, with k as the salt. It fills out, which has the size of the hash.
func (k *prk) extract(out, secret []byte) {
	if k.hmac == nil {
		k.kmac.Write(secret)
		k.kmac.Sum(out)
		return
	}
	k.hmac.Write(secret)
	copy(out, k.hmac.Sum(k.block[:0]))
}

// kdf is EDHOC_KDF on the concatenation of context. It fills out, which must
// not be longer than maxOutput.
func (k *prk) kdf(out []byte, label int64, context ...[]byte) {
	head, tail := kdfFrame(k.frame[:0], label, context, len(out))
	if k.hmac == nil {
		m := &k.spare
		*m = k.kmac
		m.Write(head)
		for _, part := range context {
			m.Write(part)
		}
		m.Write(tail)
		m.Sum(out)
		return
	}
	// HKDF-Expand (RFC 5869, Section 2.3), which crypto/hkdf would key anew each call.
	tail = append(tail, 0)
	for block := k.block[:0]; len(out) > 0; out = out[copy(out, block):] {
		tail[len(tail)-1]++
		k.hmac.Reset()
		k.hmac.Write(block)
		k.hmac.Write(head)
		for _, part := range context {
			k.hmac.Write(part)
		}
		k.hmac.Write(tail)
		block = k.hmac.Sum(k.block[:0])
	}
	clear(k.block[:])
}

// derived is kdf into a new slice.
func (k *prk) derived(label int64, context []byte, length int) []byte {
	out := make([]byte, length)
	k.kdf(out, label, context)
	return out
}

// kdfFrame appends to b what stands before and after the context in EDHOC_KDF's info.
func kdfFrame(b []byte, label int64, context [][]byte, length int) (head, tail []byte) {
	head = cbor.AppendHead(cbor.AppendInt(b, label), cbor.Bytes, uint64(totalSize(context)))
	return head, cbor.AppendUint(head[len(head):], uint64(length))
}

func (k *prk) wipe() {
	if k != nil {
		k.wipeHMAC()
		*k = prk{}
	}
}

func (k *prk) wipeHMAC() {
	if k.hmac != nil {
		wipe.Fields(k.hmac, "ipad", "opad", "inner", "outer")
		clear(k.pads[0])
		clear(k.pads[1])
	}
}
