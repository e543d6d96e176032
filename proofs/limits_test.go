package proofs

import (
	"errors"
	"testing"

	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/test/must"
)

// These tests repeat with package edhoc what ProVerif finds in the unchanged models.

func TestAnInitiatorOfIKRIsDoneBeforeItKnowsWhomItIsTakenFor(t *testing.T) {
	profile := must.Get(edhoc.ParseProfile("pq-ikr"))
	sensor, gateway := newKey(profile, "sensor", 1), newKey(profile, "gateway", 2)
	copied := must.Get(cred.NewCCS("mallory", []byte{1}, sensor.Credential().PublicKey()))
	sides := start(trusting(sensor, gateway.Credential()), trusting(gateway, copied))

	message2 := must.Get(sides[edhoc.Responder].Next(must.Get(sides[edhoc.Initiator].Next(nil))))
	message3 := must.Get(sides[edhoc.Initiator].Next(message2))
	if must.Get(sides[edhoc.Initiator].Session()).Confirmed() {
		t.Error("the session is confirmed")
	}
	if _, err := sides[edhoc.Responder].Next(message3); !errors.Is(err, edhoc.ErrAuthentication) {
		t.Errorf("the responder answers message_3 with %v", err)
	}
}

func TestAnInitiatorOfKEMShowsItsIdentityOnlyIfItAcceptsAnyPeer(t *testing.T) {
	profile := must.Get(edhoc.ParseProfile("pq-kem"))
	alice, bob, gateway := newKey(profile, "alice", 1), newKey(profile, "bob", 2), newKey(profile, "gateway", 3)
	posing := trusting(newKey(profile, "not alice", 1), gateway.Credential())
	goesOn := func(key *cred.Key, anyPeer bool) bool {
		config := trusting(key, alice.Credential(), bob.Credential(), gateway.Credential())
		config.AnyPeer = anyPeer
		if !anyPeer {
			config.Peer = "gateway"
		}
		sides := start(config, posing)
		message2 := must.Get(sides[edhoc.Responder].Next(must.Get(sides[edhoc.Initiator].Next(nil))))
		_, err := sides[edhoc.Initiator].Next(message2)
		return err == nil
	}
	if goesOn(alice, true) || !goesOn(bob, true) {
		t.Error("a claim to be alice does not tell her from bob")
	}
	if goesOn(alice, false) || goesOn(bob, false) {
		t.Error("an initiator that expects the gateway goes on with alice")
	}
}

// The models have no error messages, so this is shown of the code alone.
func TestARefusalDoesNotShowWhomElseAnInitiatorTrusts(t *testing.T) {
	profile := must.Get(edhoc.ParseProfile("pq-kem"))
	alice, bob, gateway := newKey(profile, "alice", 1), newKey(profile, "bob", 2), newKey(profile, "gateway", 3)
	posing := trusting(newKey(profile, "not alice", 1), gateway.Credential())
	refusal := func(key, also *cred.Key, distrusted ...cred.Fingerprint) string {
		config := trusting(key)
		config.Trust = must.Get(cred.NewSet(also.Credential(), gateway.Credential())).Distrusting(distrusted)
		config.Peer = "gateway"
		sides := start(config, posing)
		message2 := must.Get(sides[edhoc.Responder].Next(must.Get(sides[edhoc.Initiator].Next(nil))))
		out, err := sides[edhoc.Initiator].Next(message2)
		if !errors.Is(err, cred.ErrUntrusted) {
			t.Errorf("a claim to be alice gives %v", err)
		}
		return string(out)
	}
	herself, friend, stranger := refusal(alice, alice), refusal(bob, alice), refusal(bob, bob)
	if herself != stranger || friend != stranger {
		t.Errorf("alice answers %q, one who trusts her %q, and one who does not %q", herself, friend, stranger)
	}
	if former := refusal(bob, alice, alice.Credential().Fingerprint()); former != stranger {
		t.Errorf("one who no longer trusts alice answers %q, and one who never did %q", former, stranger)
	}
}
