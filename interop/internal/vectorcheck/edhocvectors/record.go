package edhocvectors

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/cbor"
	"github.com/tarn/tarn/interop/internal/parties"
	"github.com/tarn/tarn/interop/internal/vectorcheck"
	"github.com/tarn/tarn/kem"
)

// A Plan says which handshake to record.
type Plan struct {
	Profile edhoc.Profile
	Kinds   [2]cred.Kind
	// Extras adds what is optional: longer identifiers, EAD in every message, a
	// preferred suite that the responder lacks, and message_4.
	Extras bool
	// Longest, unless it is zero, is the size above which an intermediate value
	// is given by its digest.
	Longest int
}

// String names the case.
func (p Plan) String() string {
	name := fmt.Sprintf("%v-%v-%v", p.Profile, p.Kinds[0], p.Kinds[1])
	if p.Extras {
		name += "-extras"
	}
	return name
}

// Record draws keys and randomness from crypto/rand, and runs the handshake.
func Record(plan Plan) (*Vector, error) {
	v, err := newVector(plan)
	if err != nil {
		return nil, err
	}
	players, err := v.begin()
	if err != nil {
		return nil, err
	}
	initiator := players[edhoc.Initiator]
	initiator.UnsafeProbe(nil, func(name string, value []byte) { v.note(name, value, plan.Longest) })
	var message []byte
	for n, slot := range []*vectorcheck.Hex{&v.Message1, &v.Message2, &v.Message3, &v.Message4, &v.Message5} {
		if message, err = players[n%2].Next(message); err != nil {
			return nil, err
		}
		*slot = message
		if message == nil {
			break
		}
	}
	session, err := initiator.Session()
	if err != nil {
		return nil, err
	}
	// The name changes with the contents, so a report of it means these bytes.
	v.Name = fmt.Sprintf("%v-%x", plan, v.PRKOut[:2])
	return v, v.recordExports(session)
}

func (v *Vector) note(name string, value []byte, longest int) {
	named := func(other namedValue) bool { return other.name == name }
	switch {
	case slices.ContainsFunc(v.Intermediate, named) || slices.ContainsFunc(v.Digests, named):
		// A keystream in several parts is given by the first.
	case isInput(name):
		// The vector has it already.
	case name == "prk_out":
		v.PRKOut = value
	case longest > 0 && len(value) > longest:
		digest := sha256.Sum256(value)
		v.Digests = append(v.Digests, namedValue{name, digest[:]})
	default:
		v.Intermediate = append(v.Intermediate, namedValue{name, value})
	}
}

// isInput reports whether a name that a handshake shows is that of a message or an
// input, as opposed to an intermediate value.
func isInput(name string) bool {
	return slices.ContainsFunc([]string{"message_", "error", "ead_", "id_cred_", "cred_", "psk"}, func(prefix string) bool {
		return strings.HasPrefix(name, prefix)
	})
}

func (v *Vector) recordExports(s *edhoc.Session) (err error) {
	v.Exporter, err = s.Export(32768, nil, 40)
	if err != nil {
		return err
	}
	before, err := s.OSCORE()
	if err != nil {
		return err
	}
	context := vectorcheck.Draw(16)
	if err := s.KeyUpdate(context); err != nil {
		return err
	}
	after, err := s.OSCORE()
	v.oscoreValues = oscoreValues{before.MasterSecret, before.MasterSalt}
	v.KeyUpdate = &keyUpdate{context, oscoreValues{after.MasterSecret, after.MasterSalt}}
	return err
}

// newVector returns a vector that has all of its inputs.
func newVector(plan Plan) (*Vector, error) {
	p, kidSize := plan.Profile, 1
	v := &Vector{Profile: p.String(), Method: p.Method.ID, Suite: p.Suite.ID, SuitesI: []int64{p.Suite.ID}, Algorithms: algorithmsOf(p.Suite)}
	v.Initiator.ConnectionID, v.Responder.ConnectionID = vectorcheck.Hex{0x0a}, vectorcheck.Hex{0x25}
	if plan.Extras {
		const preferred = 24
		kidSize, v.SuitesI = 8, []int64{preferred, p.Suite.ID}
		v.Initiator.ConnectionID, v.Responder.ConnectionID = vectorcheck.Hex{0x18}, vectorcheck.Draw(4)
		v.Message4 = vectorcheck.Hex{} // which asks for one
	}
	for i, ead := range []*vectorcheck.Hex{&v.EAD1, &v.EAD2, &v.EAD3, &v.EAD4, &v.EAD5}[:max(4, p.Method.Messages())] {
		*ead = vectorcheck.Hex{}
		if plan.Extras {
			*ead = sampleEAD(i + 1)
		}
	}
	pair, err := parties.New(p, plan.Kinds, kidSize)
	if err != nil {
		return nil, err
	}
	for _, role := range roles {
		if err := errors.Join(v.party(role).describe(pair, role), v.party(role).draw(p, role)); err != nil {
			return nil, err
		}
	}
	return v, nil
}

// sampleEAD returns padding, an item with a value, and a critical one without.
func sampleEAD(n int) []byte {
	const private = 65536
	b := cbor.AppendBytes(cbor.AppendInt(nil, 0), vectorcheck.Draw(n))
	b = cbor.AppendBytes(cbor.AppendInt(b, private), vectorcheck.Draw(4))
	return cbor.AppendInt(b, -private-1)
}

func (p *party) describe(pair *parties.Pair, role edhoc.Role) (err error) {
	key := pair.Keys[role]
	p.IDCredType, p.IDCred, p.Cred = key.ID().Kind().String(), key.ID().Bytes(), key.Credential().Bytes()
	knownInAdvance := pair.Profile.Method.Name == "ikr" && role == edhoc.Responder
	if key.ID().Kind() == cred.X5Chain && !knownInAdvance {
		p.TrustAnchor = pair.Anchor
	}
	switch private := key.Private(); {
	case key.PSK() != nil:
		p.Auth, p.PrivateKey = "psk", key.PSK().Secret
	case parties.Signs(pair.Profile.Method, role):
		p.Auth, p.Algorithm, p.PublicKey = "signature", pair.Profile.Suite.Signature.Info().Name, private.Signing.Public().Bytes()
		p.PrivateKey, err = secretOf(private.Signing)
	default:
		p.Auth, p.Algorithm, p.PublicKey = "kem", pair.Profile.Suite.KEM.Info().Name, fullBytes(private.KEM.Public())
		if pair.Profile.Suite.KEM.Info().DiffieHellman {
			p.Auth = "static-dh"
		}
		p.PrivateKey, err = secretOf(private.KEM)
	}
	return err
}

func secretOf[K any](key K) ([]byte, error) {
	if exportable, ok := any(key).(interface{ Secret() []byte }); ok {
		return exportable.Secret(), nil
	}
	return nil, errors.New("the private key cannot be exported")
}

// draw fixes the randomness that a role is going to use.
func (p *party) draw(profile edhoc.Profile, role edhoc.Role) error {
	scheme := profile.Suite.KEM
	key, err := scheme.GenerateKey(rand.Reader)
	if err != nil {
		return err
	}
	if role == edhoc.Initiator || scheme.Info().DiffieHellman {
		p.EphemeralPublicKey = key.Public().Bytes()
		p.EphemeralPrivateKey, err = secretOf(key)
	} else {
		p.EphemeralRandomness, err = drawEncapsulation(key.Public())
	}
	if err == nil && p.Auth == "kem" {
		p.StaticRandomness, err = drawEncapsulation(key.Public())
	}
	return err
}

// drawEncapsulation returns as many random bytes as the key's scheme takes.
func drawEncapsulation(key kem.PublicKey) ([]byte, error) {
	var drawn bytes.Buffer
	_, _, err := key.Encapsulate(io.TeeReader(rand.Reader, &drawn))
	return drawn.Bytes(), err
}
