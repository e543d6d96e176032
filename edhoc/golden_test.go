package edhoc

import (
	"bytes"
	"os"
	"testing"
	"time"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/edhoc/cred/keyfile"
	"github.com/tarn/tarn/edhoc/cred/pki"
	"github.com/tarn/tarn/internal/test/must"
)

const golden = "cred/testdata/v1/"

// goldenKey also checks that the key is still written as it was.
func goldenKey(t *testing.T, name string) *cred.Key {
	t.Helper()
	key := must.Get(keyfile.LoadKey(golden + name + ".key"))
	if !bytes.Equal(must.Get(key.MarshalPEM()), must.Get(os.ReadFile(golden+name+".key"))) {
		t.Errorf("%s.key is not written back as it was", name)
	}
	return key
}

func goldenTrust(name string) *cred.Set {
	trust := must.Get(keyfile.LoadTrust(golden + name + ".cred"))
	trust.Now = func() time.Time { return time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC) }
	return trust
}

func TestVersion1KeysShakeHands(t *testing.T) {
	files := map[string]string{
		"x25519": "dh/0", "x448": "dh/25", "p384": "dh/24", "es256": "sig/2", "es384": "sig/24", "ed448": "sig/25",
		"mlkem1024": "kem/mlkem1024", "mldsa65": "sig/xwing", "ccs": "pq-kem",
		"pq-edhoc": "sig/pq-edhoc", "described": "kem/ml-kem-768+es256+a128gcm+sha-256+mac8",
	}
	for _, name := range []string{"classic", "classic-sig", "pq-kem", "pq-sig", "hybrid", "cnsa", "pq-ikr", "pq-falcon"} {
		files[name] = name
	}
	for name, profile := range files {
		key, p := goldenKey(t, name), newPair(profile)
		p[Responder].Keys, p[Responder].Profiles, p[Initiator].Trust = []*cred.Key{key}, nil, goldenTrust(name)
		s, _ := p.start().sessions(t)
		if s.Peer().Name() != name || s.Profile().String() != profile {
			t.Errorf("%s: got a %v", name, s)
		}
		// Objects are owned by fingerprints, so those are a stored format too. These kids were cut from them.
		if f := s.Peer().Fingerprint(); name != "ccs" && !bytes.Equal(f[:8], key.Credential().Kid()) {
			t.Errorf("%s: the fingerprint has changed", name)
		}
	}
}

func TestVersion1CertificatesShakeHands(t *testing.T) {
	p := newPair("pq-kem")
	p[Responder].Keys, p[Initiator].Peer = []*cred.Key{goldenKey(t, "issued")}, "issued"
	for trust, want := range map[string]Protection{"ca": PostQuantumSecrecy, "site": PostQuantum, "issued": PostQuantum} {
		p[Initiator].Trust = goldenTrust(trust)
		if s, _ := p.start().sessions(t); s.Protection() != want {
			t.Errorf("under %s.cred the session is %v", trust, s.Protection())
		}
	}
	for _, name := range []string{"ca", "site"} {
		ca, p := must.Get(keyfile.LoadAuthority(golden+name+".key")), newPair("pq-kem")
		trust := goldenTrust("ca")
		chain := must.Get(ca.Issue(pki.Subject{
			Name: "sensor", Key: p[Initiator].Keys[0].Private().Public(), NotBefore: trust.Now(), NotAfter: trust.Now().Add(time.Hour),
		}))
		p[Initiator].Keys[0], p[Responder].Trust = must.Get(cred.NewKey(must.Get(pki.Parse(chain...)), p[Initiator].Keys[0].Private())), trust
		p.start().sessions(t)
	}
}

func TestVersion1SharedKeysShakeHands(t *testing.T) {
	side := func(key string, trust cred.Trust) Config {
		return Config{Keys: []*cred.Key{goldenKey(t, key)}, Trust: trust, Message4: true}
	}
	if i, r := (&pair{side("pq-psk", nil), side("gateway-pq-psk", nil)}).start().sessions(t); i.Peer().Name() != "gateway" || r.Peer().Name() != "pq-psk" {
		t.Errorf("the peers are %v and %v", i.Peer(), r.Peer())
	}
	// The tickets are from a session of pq-kem.key with issued.key, under the classical ca.cred.
	p := &pair{side("ticket-initiator", goldenTrust("ca")), side("ticket-responder", goldenTrust("pq-kem"))}
	if i, r := p.start().sessions(t); i.Peer().Name() != "issued" || i.Protection() != PostQuantumSecrecy || r.Protection() != PostQuantum {
		t.Errorf("the initiator has a %v, %v; the responder's is %v", i, i.Protection(), r.Protection())
	}
}
