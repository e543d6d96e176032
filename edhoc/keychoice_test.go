package edhoc

import (
	"bytes"
	"testing"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/cbor"
	"github.com/tarn/tarn/internal/test/must"
)

// changingKeys returns a pair whose gateway has a new key with that kid beside its old one.
func changingKeys(profile string, kid byte) (p *pair, old, next *cred.Key) {
	p = newPair(profile)
	old, next = p[Responder].Keys[0], must.Get(p[Responder].Profiles[0].GenerateKey(Responder, "gateway", []byte{kid}))
	p[Responder].Keys, p[Responder].OldKeys = []*cred.Key{next}, []*cred.Key{old}
	return p, old, next
}

// persist follows Retry to the last attempt.
func (r *run) persist() (last *run, attempts int) {
	for attempts = 1; ; attempts++ {
		next := r.finish().retry()
		if next == nil || attempts > 2*maxKeyChoices {
			return r, attempts
		}
		r = next
	}
}

func TestAServerWithTwoKeysServesWhoeverKnowsEither(t *testing.T) {
	for _, profile := range []string{"classic", "classic-sig", "pq-kem", "pq-ikr"} {
		for _, kid := range []byte{3, 2} { // The old key's is 2.
			p, old, next := changingKeys(profile, kid)
			for what, c := range map[string]struct {
				knows []*cred.Key
				gets  *cred.Key
			}{"old": {[]*cred.Key{old}, old}, "new": {[]*cred.Key{next}, next}, "both": {[]*cred.Key{next, old}, next}} {
				if what == "both" && kid == 2 && profile[0] == 'p' {
					continue // KEM keys in one set cannot share a kid.
				}
				p[Initiator].Trust = trusting(c.knows...)
				r, attempts := p.start().persist()
				initiator, responder := must.Get(r.side[Initiator].Session()), must.Get(r.side[Responder].Session())
				if !initiator.Peer().Equal(c.gets.Credential()) || !responder.Local().Equal(c.gets.Credential()) || attempts > 2 || attempts > 1 && what != "new" {
					t.Errorf("%s, kid %d: who knows the %s key gets %.8s in %d attempts", profile, kid, what, initiator.Peer().Fingerprint(), attempts)
				}
			}
		}
	}
}

func TestARequestForAKeyDoesNotNameIt(t *testing.T) {
	p, _, next := changingKeys("classic", 3)
	plain := p.start().until(1).messages[0]
	p[Initiator].Trust = trusting(next)
	r, _ := p.start().persist()
	if item := r.messages[0][len(plain):]; !bytes.Equal(item, []byte{0x19, 0xfd, 0xfd, 0x41, 0}) {
		t.Errorf("message_1 gains %x", item)
	}
}

func TestAClientThatKnowsNeitherKeyGivesUp(t *testing.T) {
	p, _, _ := changingKeys("pq-kem", 3)
	p[Initiator].Trust = trusting(keysFor("other", "pq-kem")...)
	r, attempts := p.start().persist()
	if attempts != 2 || !Refused(r.err[Initiator]) || r.side[Responder].Alternative() != nil {
		t.Errorf("after %d attempts: %v", attempts, r.err[Initiator])
	}
}

func TestAClientThatCannotAskGetsTheOtherKeyNextTime(t *testing.T) {
	p, _, next := changingKeys("classic", 3)
	for refusal, flips := range map[string]bool{"\x03\xf5": true, string(ErrorMessage(DiagnosticOtherKey)): false} {
		server := p.start().until(2).side[Responder]
		_, _ = server.Next([]byte(refusal))
		if got := server.Alternative(); (got == next.Credential()) != flips {
			t.Errorf("after %x the server turns to %v", refusal, got)
		}
	}
	p[Initiator].Trust = trusting(next)
	r := p.start()
	r.side[Responder].Prefer(next.Credential())
	r.sessions(t)
}

func TestAPlaceOrACountOutOfRangeIsIgnored(t *testing.T) {
	p, old, _ := changingKeys("classic", 3)
	r := p.start().until(2)
	server, client := r.side[Responder], r.side[Initiator]
	server.message = 1
	server.receiveKeyRequest([]byte{2})
	if !server.Local().Equal(old.Credential()) {
		t.Error("a place that is not there has changed the key")
	}
	for _, said := range [][]byte{{maxKeyChoices + 1, 0}, {2, 2}} {
		client.choice = keyChoice{}
		must.Succeed(t, client.noteKeyChoices(cbor.AppendBytes(cbor.AppendInt(nil, labelKeyChoice), said)))
		if client.choice.count != 0 {
			t.Errorf("the client believes in key %d of %d", said[1], said[0])
		}
	}
}

func TestARequestForAKeyThatComesTooLateIsIgnored(t *testing.T) {
	p, old, _ := changingKeys("classic", 3)
	p[Initiator].SendEAD = func(c EADContext) ([]EAD, error) {
		if c.Message != 3 {
			return nil, nil
		}
		return []EAD{{Label: labelKeyChoice, Value: []byte{0}}}, nil
	}
	if session := must.Get(p.start().finish().side[Responder].Session()); !session.Local().Equal(old.Credential()) {
		t.Error("the session is put down to a key that the server did not use")
	}
}
