// Package proofs holds ProVerif models of the EDHOC methods kem and ikr. It has only
// tests, which run the models and hold them to package edhoc. See docs/proofs.md.
//
// method_kem.pvl and method_ikr.pvl have the two roles of each method, in the order of
// the Go code. primitives.pvl has the cryptography, weak.pvl and hiding.pvl the two KEMs,
// and parties.pvl the named parties. Each .pv file says what it asks, and its first line
// is the command that runs it. With -v -artifacts, the tests keep each model as it was
// run, with ProVerif's output and any attack.
//
// Before it is confirmed, an initiator of kem already agrees with one run of the
// responder on both credentials and the key. One of ikr knows only that the responder
// answered this very message_1. If the responder has another credential under the
// initiator's kid, it refuses message_3 and derives no key.
//
// TestTheModelsComputeWhatTheCodeDoes holds the key schedules together, but does not show
// that the code makes the models' checks. The tests of package edhoc do that. The code
// makes a few more: it refuses its own identity and a credential that does not fit the
// profile, and under ikr an ID_CRED_R that is not that of CRED_R. The models have no
// error messages, so only those tests show that an initiator which expects one responder
// answers every other credential with error code 3, whether or not it trusts that one.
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
