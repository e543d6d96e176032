// Package proofs holds ProVerif models of the EDHOC methods kem and ikr. It has only
// tests, which run the models and hold them to package edhoc. See docs/proofs.md.
package proofs

import (
	"os"

	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/test/must"
)

func read(file string) string { return string(must.Get(os.ReadFile(file))) }

func newKey(profile edhoc.Profile, name string, kid byte) *cred.Key {
	return must.Get(profile.GenerateKey(edhoc.Initiator, name, []byte{kid}))
}

func trusting(key *cred.Key, peers ...*cred.Credential) edhoc.Config {
	return edhoc.Config{Keys: []*cred.Key{key}, Trust: must.Get(cred.NewSet(peers...))}
}

// start returns the two sides of a handshake, by role.
func start(initiator, responder edhoc.Config) [2]*edhoc.Handshake {
	return [2]*edhoc.Handshake{
		must.Get(edhoc.NewEndpoint(initiator)).Initiate(edhoc.ConnID(5)),
		must.Get(edhoc.NewEndpoint(responder)).Respond(nil),
	}
}

// exchange carries messages until a side fails or has nothing to send.
func exchange(sides [2]*edhoc.Handshake) error {
	message, err := sides[edhoc.Initiator].Next(nil)
	for turn := 1; message != nil && err == nil; turn++ {
		message, err = sides[turn%2].Next(message)
	}
	return err
}
