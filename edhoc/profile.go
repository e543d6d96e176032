package edhoc

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/crypto/small"
	"github.com/tarn/tarn/internal/text/ascii"
)

// A Profile is a method with a cipher suite.
type Profile struct {
	Method Method
	Suite  Suite
}

// DefaultProfile is the name of the profile to use when in doubt.
const DefaultProfile = "pq-kem"

// profileNames is ordered so that the first to fit a key is that key's default.
var profileNames = []struct{ name, method, suite string }{
	{"classic", "dh", "2"},
	{"classic-sig", "sig", "0"},
	{"pq-kem", "kem", "mlkem512"},
	{"pq-sig", "sig", "mlkem512"},
	{"hybrid", "kem", "xwing"},
	{"cnsa", "sig", "mlkem1024"},
	{"pq-ikr", "ikr", "mlkem512"},
	{"pq-psk", "psk", "mlkem512"},
	{"pq-falcon", "sig", "falcon512"},
}

// Profiles returns the profiles that have names of their own.
func Profiles() []Profile {
	var all []Profile
	for _, named := range profileNames {
		if p, err := ParseProfile(named.name); err == nil {
			all = append(all, p)
		}
	}
	return all
}

// ParseProfile reads the name of a profile, such as "pq-kem", or METHOD/SUITE
// with the parts as ParseMethod and ParseSuite read them. It links every
// built-in algorithm.
func ParseProfile(text string) (Profile, error) { return NewProfile(text, cred.AllSchemes()) }

// NewProfile is ParseProfile for a program that links only the known schemes. They
// must include the suite's KEM, and its signature algorithm if the method signs.
func NewProfile(text string, known cred.Schemes) (Profile, error) {
	method, suite, ok := strings.Cut(text, "/")
	var names []string
	for _, named := range profileNames {
		names = append(names, named.name)
		if named.name == ascii.Lower(strings.TrimSpace(text)) {
			method, suite, ok = named.method, named.suite, true
		}
	}
	if !ok {
		return Profile{}, fmt.Errorf("edhoc: unknown profile %q; there are %s, and METHOD/SUITE", text, strings.Join(names, ", "))
	}
	if method == "" || suite == "" {
		return Profile{}, fmt.Errorf("edhoc: the profile %q lacks its method or its suite", text)
	}
	return Profile{}.with(method, suite, known)
}

// ChangeProfile returns p with another method or suite, as ParseMethod and
// ParseSuite read them. An empty string keeps that part as it is. It links every
// built-in algorithm, which as a method it would do in any program that TinyGo builds.
func ChangeProfile(p Profile, method, suite string) (Profile, error) {
	return p.with(method, suite, cred.AllSchemes())
}

func (p Profile) with(method, suite string, known cred.Schemes) (_ Profile, err error) {
	if method != "" {
		p.Method, err = ParseMethod(method)
	}
	// Two suites can share a number, so our own number names no other.
	if suite != "" && err == nil && (p.Suite.KEM == nil || suite != strconv.FormatInt(p.Suite.ID, 10)) {
		p.Suite, err = parseSuite(suite, known)
	}
	if err == nil {
		err = p.Validate()
	}
	if err != nil {
		return Profile{}, err
	}
	return p, nil
}

// ProfileOf returns the profile that a key remembers. For a key from elsewhere
// it is the first that fits, with static Diffie-Hellman preferred to signatures.
func ProfileOf(key *cred.Key) (Profile, error) { return profileOf(key, cred.AllSchemes()) }

func profileOf(key *cred.Key, known cred.Schemes) (Profile, error) {
	if key.Profile() != "" {
		return NewProfile(key.Profile(), known)
	}
	var candidates []string
	for _, named := range profileNames {
		candidates = append(candidates, named.name)
	}
	for _, method := range []string{"dh", "sig", "kem", "psk"} {
		for _, suite := range suiteTable {
			candidates = append(candidates, method+"/"+suite.name)
		}
	}
	for _, name := range candidates {
		if p, err := NewProfile(name, known); err == nil && p.fits(key, Initiator) {
			return p, nil
		}
	}
	if !small.Build && key.Private().Signing != nil {
		return Profile{}, fmt.Errorf("edhoc: no built-in cipher suite uses the key %v; give it a profile such as sig/ML-KEM-768+%s+A256GCM+SHA-384",
			key, key.Private().Signing.Public().Scheme().Info().Name)
	}
	return Profile{}, fmt.Errorf("edhoc: no built-in cipher suite uses the key %v with the schemes at hand", key)
}

// String returns the profile's name, or else METHOD/SUITE. It holds no
// unassigned number, so it stays right when a deployment renumbers.
func (p Profile) String() string {
	for _, named := range profileNames {
		if named.method == p.Method.Name && named.suite == p.Suite.Name {
			return named.name
		}
	}
	return p.Method.Name + "/" + p.Suite.Name
}

// Experimental reports whether the profile rests on this project's own protocol
// (method ikr) or its own implementation of a primitive (Falcon).
func (p Profile) Experimental() bool {
	return p.Method.isIKR() || p.signs() && p.Suite.Signature.Info().ID == algFalcon512
}

func (p Profile) signs() bool {
	return p.Method.initiator == bySignature || p.Method.responder == bySignature
}

// Validate reports why the method and the suite cannot be used together, if so.
// Profiles from Profiles, ParseProfile, NewProfile and ChangeProfile have passed it; the other methods
// need one that does.
func (p Profile) Validate() error {
	if p.Method.flow == nil {
		return errors.New("edhoc: a profile's method must come from Methods or ParseMethod")
	}
	if err := p.Suite.validate(); err != nil {
		return fmt.Errorf("edhoc: cipher suite %s: %w", p.Suite.Name, err)
	}
	exchange := p.Suite.KEM.Info()
	var problem string
	switch {
	case p.signs() && p.Suite.Signature == nil:
		problem = "a signature algorithm"
	case (p.Method.initiator == byStaticDH || p.Method.responder == byStaticDH) && !exchange.DiffieHellman:
		problem = "Diffie-Hellman, not " + exchange.Name
	case p.Method.initiator == byKEM && exchange.DiffieHellman:
		// The method rests on a KEM that is secure against chosen ciphertexts.
		problem = "a KEM, not " + exchange.Name
	default:
		return nil
	}
	return fmt.Errorf("edhoc: method %s cannot use cipher suite %s: it needs %s",
		numbered(p.Method.Name, p.Method.ID), numbered(p.Suite.Name, p.Suite.ID), problem)
}

// fits reports whether key can play a role under the profile.
func (p Profile) fits(key *cred.Key, role Role) bool {
	if (key.PSK() != nil) != (p.Method.proofOf(role) == byPSK) {
		return false
	}
	switch p.Method.proofOf(role) {
	case byPSK:
		return key.PSK().Hash == p.Suite.Hash // draft-ietf-lake-edhoc-psk, Section 9.5
	case bySignature:
		return key.Private().Signing != nil && p.FitsCredential(key.Credential(), role)
	}
	return key.Private().KEM != nil && p.FitsCredential(key.Credential(), role)
}

// FitsCredential reports whether the holder of c can play a role under the profile.
// Under method psk, which uses no public key, it reports true.
func (p Profile) FitsCredential(c *cred.Credential, role Role) bool {
	switch p.Method.proofOf(role) {
	case byPSK:
		return true
	case bySignature:
		return c.SigningKey(p.Suite.Signature) != nil
	}
	return c.KEMKey(p.Suite.KEM) != nil
}
