package bench

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha3"
	"crypto/sha512"
	"encoding/binary"
	"errors"
	"hash"
	"strings"

	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/internal/crypto/aead"
	"github.com/tarn/tarn/internal/crypto/kmac"
	"github.com/tarn/tarn/kem"
)

// primitives returns the public-key, hash, KDF and AEAD calls of one handshake
// and nothing else. Their number and sizes come from watching a real one. To be
// a true floor, it absorbs each pseudorandom key once and reuses its buffers.
func (p *peers) primitives() func() {
	var calls []func()
	var signed [][]byte
	s := newSymmetric(p.profile.Suite)
	seen, derived := map[string][]byte{}, ""
	p.handshake(func(name string, value []byte) {
		seen[name] = value
		switch {
		case strings.HasSuffix(name, "_input"):
			calls = append(calls, func() { s.hash(value) })
		case strings.HasSuffix(name, "_info"):
			derived = strings.TrimSuffix(name, "_info")
		case name == derived:
			info := seen[name+"_info"]
			calls, derived = append(calls, func() { s.expand(info, len(value)) }), ""
		case name == "prk_exporter":
			calls = append(calls, s.export)
		case strings.HasPrefix(name, "prk_"):
			calls = append(calls, s.extract)
		case strings.HasPrefix(name, "ciphertext_") && seen["a_"+name[len("ciphertext_"):]] != nil:
			n := name[len("ciphertext_"):]
			aad, plaintext := seen["a_"+n], seen["plaintext_"+n]
			calls = append(calls, func() { s.seal(plaintext, aad) }) // opening costs the same
		case strings.HasPrefix(name, "to_be_signed_"):
			signed = append(signed, value)
		}
	})
	return func() {
		p.publicKeyCalls(signed)
		for _, call := range calls {
			call()
		}
	}
}

// publicKeyCalls is given what was signed or verified: each message twice, the responder's first.
func (p *peers) publicKeyCalls(signed [][]byte) {
	exchange := p.profile.Suite.KEM
	ephemeral := must(exchange.GenerateKey(rand.Reader))
	received := must(exchange.ParsePublicKey(ephemeral.Public().Bytes()))
	encapsulate(received, ephemeral)
	for role, key := range p.keys {
		switch own := key.Private(); {
		case own.Signing != nil:
			// The time of an ML-DSA signature depends on the message, so vary it.
			message := signed[2*(1-role)]
			binary.BigEndian.PutUint64(message, binary.BigEndian.Uint64(message)+1)
			if !own.Signing.Public().Verify(message, must(own.Signing.Sign(message))) {
				check(errors.New("a signature does not verify"))
			}
		case own.KEM == nil:
		case exchange.Info().DiffieHellman:
			must(kem.Agree(own.KEM, received))
			must(kem.Agree(ephemeral, own.KEM.Public()))
		default:
			encapsulate(own.KEM.Public(), own.KEM)
		}
	}
}

func encapsulate(to kem.PublicKey, key kem.PrivateKey) {
	_, ciphertext, err := to.Encapsulate(rand.Reader)
	check(err)
	must(key.Decapsulate(ciphertext))
}

// symmetric makes the hash, KDF and AEAD calls of a suite, on data of no meaning.
type symmetric struct {
	sha2   func() hash.Hash // nil for SHAKE256
	size   int
	aead   *aead.Algorithm
	appKey int
	buffer []byte
	hmac   hash.Hash
	kmac   kmac.MAC
}

func newSymmetric(suite edhoc.Suite) *symmetric {
	s := &symmetric{size: 64, aead: aead.ByID(suite.AEAD), appKey: aead.ByID(suite.AppAEAD).KeySize, buffer: make([]byte, 1<<16)}
	s.sha2 = map[int]func() hash.Hash{-16: sha256.New, -43: sha512.New384, -44: sha512.New}[suite.Hash]
	if s.sha2 != nil {
		s.size = s.sha2().Size()
	}
	return s
}

func (s *symmetric) hash(data []byte) {
	if s.sha2 == nil {
		h := sha3.NewSHAKE256()
		h.Write(data)
		h.Read(s.buffer[:s.size])
		return
	}
	h := s.sha2()
	h.Write(data)
	h.Sum(s.buffer[:0])
}

func (s *symmetric) key() {
	if s.sha2 == nil {
		s.kmac.Start(s.buffer[:s.size], "")
	} else {
		s.hmac = hmac.New(s.sha2, s.buffer[:s.size])
	}
}

// extract also absorbs the key that it made.
func (s *symmetric) extract() {
	s.key()
	s.expand(s.buffer[:32], s.size)
	s.key()
}

func (s *symmetric) expand(info []byte, length int) {
	if s.sha2 == nil {
		m := s.kmac
		m.Write(info)
		m.Sum(s.buffer[:length])
		return
	}
	for done := 0; done < length; done += s.size {
		s.hmac.Reset()
		s.hmac.Write(s.buffer[:min(done, s.size)])
		s.hmac.Write(info)
		s.hmac.Sum(s.buffer[:0])
	}
}

// export goes from PRK_out through PRK_exporter to OSCORE's master secret and salt.
func (s *symmetric) export() {
	info := s.buffer[:4]
	s.key()
	s.expand(info, s.size)
	s.key()
	s.expand(info, s.appKey)
	s.expand(info, 8)
}

func (s *symmetric) seal(plaintext, aad []byte) {
	var nonce [16]byte
	must(s.aead.New(s.buffer[:s.aead.KeySize])).Seal(s.buffer[:0], nonce[:s.aead.NonceSize], plaintext, aad)
}
