// Package parties makes two sides that trust each other, for any profile and
// kind of credential, and lets them run a handshake in memory.
//
// Nothing that it makes varies in length from one run to the next.
package parties

import (
	"bytes"
	"crypto/rand"
	"crypto/x509"
	"fmt"
	"strings"
	"time"

	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/edhoc/cred/pki"
	"github.com/tarn/tarn/sig"
)

// Names are those of the initiator and the responder.
var Names = [2]string{"i.example", "r.example"}

// The validity period of every certificate.
var (
	NotBefore = time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)
	NotAfter  = time.Date(2099, 1, 1, 0, 0, 0, 0, time.UTC)
)

// A Pair is indexed by edhoc.Role.
type Pair struct {
	Profile edhoc.Profile
	Keys    [2]*cred.Key
	// Anchor is the CA's certificate, if either side has one of its own.
	Anchor []byte
}

// A KindError reports a kind of credential that a profile's keys cannot have.
type KindError struct {
	Profile edhoc.Profile
	Kind    cred.Kind
	Err     error
}

func (e *KindError) Error() string {
	return fmt.Sprintf("profile %v cannot use %v: %v", e.Profile, e.Kind, e.Err)
}

// New makes both sides' keys. A certificate comes straight from a root CA that
// signs with the suite's algorithm.
func New(p edhoc.Profile, kinds [2]cred.Kind, kidSize int) (_ *Pair, err error) {
	pair := &Pair{Profile: p}
	kid := func(role edhoc.Role) []byte { return bytes.Repeat([]byte{1 + byte(role)}, kidSize) }
	if p.UsesPSK() {
		if kind := max(kinds[0], kinds[1]); kind != cred.KID {
			return nil, &KindError{p, kind, fmt.Errorf("a pre-shared key goes by its %v", cred.KID)}
		}
		pair.Keys[0], pair.Keys[1], err = p.GeneratePSK(Names[0], Names[1], kid(edhoc.Initiator))
		return pair, err
	}
	var ca *pki.Authority
	for i, kind := range kinds {
		role := edhoc.Role(i)
		key, err := p.GenerateKey(role, Names[role], kid(role))
		if err != nil {
			return nil, err
		}
		if kind == cred.X5T || kind == cred.X5Chain {
			if ca == nil {
				ca, err = newCA(p.Suite.Signature)
			}
			if err == nil {
				pair.Anchor = ca.Certificate()
				key, err = certify(ca, key)
			}
		}
		if err == nil {
			pair.Keys[role], err = key.WithKind(kind)
		}
		if err != nil {
			return nil, &KindError{p, kind, err}
		}
	}
	return pair, nil
}

func newCA(scheme sig.Scheme) (*pki.Authority, error) {
	if scheme == nil {
		scheme = sig.MLDSA44()
	}
	key, err := scheme.GenerateKey(rand.Reader)
	if err != nil {
		return nil, err
	}
	return pki.NewRoot("ca.example", sig.Deterministic(key), NotBefore, NotAfter)
}

func certify(ca *pki.Authority, key *cred.Key) (*cred.Key, error) {
	subject := pki.Subject{Name: key.Credential().Name(), Key: key.Private().Public(), NotBefore: NotBefore, NotAfter: NotAfter}
	for {
		chain, err := ca.Issue(subject)
		if err != nil {
			return nil, err
		}
		parsed, err := x509.ParseCertificate(chain[0])
		if err != nil {
			return nil, err
		}
		if !usualLength(parsed) {
			continue
		}
		c, err := pki.Parse(chain...)
		if err != nil {
			return nil, err
		}
		return cred.NewKey(c, key.Private())
	}
}

// usualLength reports whether the integers in a certificate, which DER writes in
// as few bytes as it can, have their most common length.
func usualLength(c *x509.Certificate) bool {
	const serialBits = 120
	ecdsa := map[x509.SignatureAlgorithm]int{x509.ECDSAWithSHA256: 71, x509.ECDSAWithSHA384: 103}
	length, varies := ecdsa[c.SignatureAlgorithm]
	return c.SerialNumber.BitLen() >= serialBits && (!varies || len(c.Signature) == length)
}

// Endpoint returns one side, which trusts the other's credential.
func (p *Pair) Endpoint(role edhoc.Role, message4 bool) (*edhoc.Endpoint, error) {
	if p.Profile.UsesPSK() {
		return p.endpoint(role, message4, nil)
	}
	trust, err := cred.NewSet(p.Keys[1-role].Credential())
	if err != nil {
		return nil, err
	}
	return p.endpoint(role, message4, trust)
}

// ValidatingEndpoint is Endpoint, but if the other side sends its chain it trusts
// only the CA, and so validates that chain in every handshake.
func (p *Pair) ValidatingEndpoint(role edhoc.Role, message4 bool) (*edhoc.Endpoint, error) {
	if p.Keys[1-role].ID().Kind() != cred.X5Chain {
		return p.Endpoint(role, message4)
	}
	anchors, err := pki.NewAnchors(p.Anchor)
	if err != nil {
		return nil, err
	}
	nobody, err := cred.NewSet()
	if err != nil {
		return nil, err
	}
	return p.endpoint(role, message4, nobody.WithAnchors(anchors))
}

func (p *Pair) endpoint(role edhoc.Role, message4 bool, trust *cred.Set) (*edhoc.Endpoint, error) {
	config := edhoc.Config{Keys: []*cred.Key{p.Keys[role]}, Profiles: []edhoc.Profile{p.Profile}, Message4: message4}
	if trust != nil {
		config.Trust, config.Peer = trust, p.Keys[1-role].Credential().Name()
	}
	return edhoc.NewEndpoint(config)
}

// A Transcript is what passed in a handshake. Both lists start at message_1.
type Transcript struct{ Messages, Plaintexts [][]byte }

// Run runs one handshake, with connection identifiers of one byte.
func (p *Pair) Run(message4 bool) (*Transcript, error) {
	initiator, err := p.Endpoint(edhoc.Initiator, message4)
	if err != nil {
		return nil, err
	}
	responder, err := p.Endpoint(edhoc.Responder, message4)
	if err != nil {
		return nil, err
	}
	sides := [2]*edhoc.Handshake{initiator.Initiate(edhoc.ConnID(0)), responder.Respond(nil)}
	var plaintext []byte // the outermost of a message is the last to be shown
	for _, h := range sides {
		h.UnsafeProbe(nil, func(name string, value []byte) {
			if strings.HasPrefix(name, "plaintext_") {
				plaintext = value
			}
		})
	}
	t := new(Transcript)
	var message []byte
	for turn := 0; ; turn++ {
		if message, err = sides[turn%2].Next(message); err != nil || message == nil {
			return t, err
		}
		t.Messages, t.Plaintexts = append(t.Messages, message), append(t.Plaintexts, plaintext)
	}
}

// Signs reports whether a role authenticates with a signature (RFC 9528, Section 3.2).
func Signs(m edhoc.Method, role edhoc.Role) bool {
	return m.Name == "sig" || m.Name == [2]string{"sig-dh", "dh-sig"}[role]
}
