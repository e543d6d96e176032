// Package sizes counts bytes: those of EDHOC handshakes, of the datagrams that
// carry them, of DTLS and TLS beside them, and of sealed objects.
//
// Every figure comes from running the real thing in memory, except those of
// Compute. A call gives the same figures every time. Package link turns
// datagrams into frames and time.
package sizes

import (
	"cmp"
	"fmt"

	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/interop/dissect"
	"github.com/tarn/tarn/interop/internal/parties"
)

// MaxKidSize is the longest kid of a Setup.
const MaxKidSize = 64

// A Setup is everything that decides the size of an EDHOC handshake. It has
// connection identifiers of one byte, names of nine and no EAD.
type Setup struct {
	Profile edhoc.Profile
	// Name is what to call the handshake; by default, what its profile is called.
	Name string
	// Credential is how both sides present themselves; by default, by cred.KID.
	Credential cred.Kind
	// KidSize defaults to one byte.
	KidSize int
	// Message4 adds the optional last message of a three-message method.
	Message4 bool
}

func (s Setup) kind() cred.Kind { return cmp.Or(s.Credential, cred.KID) }
func (s Setup) kidSize() int    { return cmp.Or(s.KidSize, 1) }

// Kinds returns how each side presents itself, indexed by edhoc.Role.
func (s Setup) Kinds() [2]cred.Kind { return [2]cred.Kind{s.kind(), s.kind()} }

// Signs reports whether either side authenticates with a signature.
func (s Setup) Signs() bool {
	return parties.Signs(s.Profile.Method, edhoc.Initiator) || parties.Signs(s.Profile.Method, edhoc.Responder)
}

func (s Setup) validate() error {
	if s.KidSize < 0 || s.KidSize > MaxKidSize {
		return fmt.Errorf("a kid has 1 to %d bytes, not %d", MaxKidSize, s.KidSize)
	}
	return s.Profile.Validate()
}

func (s Setup) pair() (*parties.Pair, error) {
	if err := s.validate(); err != nil {
		return nil, err
	}
	return parties.New(s.Profile, s.Kinds(), s.kidSize())
}

// A Handshake is the size of one handshake, without any transport's headers.
type Handshake struct {
	Name     string
	Protocol string // such as "EDHOC" or "DTLS 1.3"
	// KeyExchange and Authentication name algorithms, and Credential the way in
	// which each side presents its key.
	KeyExchange, Authentication, Credential string
	Protection                              edhoc.Protection
	// Messages alternate between the sides, starting with the initiator. For DTLS
	// and TLS each is a flight.
	Messages []Message
}

// A Message is one message of a handshake.
type Message struct {
	Size int
	// Fields add up to Size. Only Measure sets them.
	Fields []Field
}

// A Field is part of a message, under the name that its specification uses. An
// encrypted part is counted by the fields of its plaintext, and its tag.
type Field struct {
	Name string
	Size int
}

// Total returns the bytes of all the messages.
func (h Handshake) Total() (n int) {
	for _, m := range h.Messages {
		n += m.Size
	}
	return n
}

// Measure runs a handshake and counts its bytes.
func Measure(s Setup) (Handshake, error) {
	pair, err := s.pair()
	if err != nil {
		return Handshake{}, err
	}
	h := s.describe()
	t, err := pair.Run(s.Message4)
	if err != nil {
		return Handshake{}, fmt.Errorf("%s by %s: %w", h.Name, h.Credential, err)
	}
	for i, data := range t.Messages {
		fields, err := dissect.EDHOC(s.Profile, i+1, data, t.Plaintexts[i])
		if err != nil {
			return Handshake{}, fmt.Errorf("message_%d: %w", i+1, err)
		}
		m := Message{Size: len(data)}
		for _, f := range fields {
			m.Fields = append(m.Fields, Field{f.Name, f.Size})
		}
		h.Messages = append(h.Messages, m)
	}
	return h, nil
}

func (s Setup) describe() Handshake {
	p := s.Profile
	h := Handshake{
		Name: cmp.Or(s.Name, p.String()), Protocol: "EDHOC", KeyExchange: p.Suite.KEM.Info().Name,
		Credential: s.kind().String(), Protection: p.Protection(),
	}
	// A chain is only as strong as its CA, which signs with the suite's algorithm.
	if ca := p.Suite.Signature; s.kind() == cred.X5Chain && ca != nil && !ca.Info().PostQuantum {
		h.Protection = min(h.Protection, edhoc.PostQuantumSecrecy)
	}
	proof := func(role edhoc.Role) string {
		if parties.Signs(p.Method, role) {
			return p.Suite.Signature.Info().Name
		}
		return h.KeyExchange
	}
	switch i, r := proof(edhoc.Initiator), proof(edhoc.Responder); {
	case p.UsesPSK():
		h.Authentication = sharedKey
	case i == r:
		h.Authentication = i
	default:
		h.Authentication = i + " and " + r
	}
	return h
}

const sharedKey = "shared key"
