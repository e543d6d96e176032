package edhoc

import (
	"crypto/rand"
	"fmt"

	"github.com/tarn/tarn/edhoc/cred"
)

// GenerateKey makes a key, with a CCS credential for name, that can play a role
// under the profile. Only methods 1 and 2 give the two roles different keys.
// A nil kid is derived from the key.
func (p Profile) GenerateKey(role Role, name string, kid []byte) (*cred.Key, error) {
	err := p.Validate()
	if err != nil {
		return nil, err
	}
	var private cred.PrivateKey
	switch p.Method.proofOf(role) {
	case byPSK:
		return nil, fmt.Errorf("edhoc: profile %v shares one key between two named parties", p)
	case bySignature:
		private.Signing, err = p.Suite.Signature.GenerateKey(rand.Reader)
	default:
		private.KEM, err = p.Suite.KEM.GenerateKey(rand.Reader)
	}
	if err != nil {
		return nil, err
	}
	c, err := p.Suite.schemes().NewCCS(name, kid, private.Public())
	if err != nil {
		return nil, err
	}
	key, err := cred.NewKey(c, private)
	if err != nil {
		return nil, err
	}
	return p.assign(key), nil
}

// assign makes p the profile of a key, with the schemes that it takes to build p again.
func (p Profile) assign(key *cred.Key) *cred.Key {
	return key.WithProfile(p.String()).WithSchemes(p.Suite.schemes())
}

// UsesPSK reports whether keys for the profile come from GeneratePSK.
func (p Profile) UsesPSK() bool { return p.Method.initiator == byPSK }

// GeneratePSK makes a secret that two parties share, and returns the key of
// each. A nil kid is drawn at random.
func (p Profile) GeneratePSK(name, peerName string, kid []byte) (own, peer *cred.Key, err error) {
	if !p.UsesPSK() {
		return nil, nil, fmt.Errorf("edhoc: profile %v does not use pre-shared keys", p)
	}
	random := make([]byte, 32+8)
	defer clear(random)
	if _, err := rand.Read(random); err != nil {
		return nil, nil, err
	}
	if kid == nil {
		kid = random[32:]
	}
	var credentials [2]*cred.Credential
	for i, name := range []string{name, peerName} {
		credentials[i], err = p.Suite.schemes().NewSymmetricCCS(name, kid)
		if err != nil {
			return nil, nil, err
		}
	}
	var keys [2]*cred.Key
	for i, c := range credentials {
		psk := cred.PSK{Secret: random[:32], Kid: kid, Hash: p.Suite.Hash, Peer: credentials[1-i]}
		keys[i], err = cred.NewPSK(c, psk)
		if err != nil {
			return nil, nil, err
		}
	}
	return p.assign(keys[0]), p.assign(keys[1]), nil
}
