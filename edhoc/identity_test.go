package edhoc

import (
	"bytes"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha512"
	"crypto/subtle"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/edhoc/cred/pki"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/kem"
	"github.com/tarn/tarn/sig"
)

// mustRefuse checks that one side refuses the other, that both call it a refusal, and that neither has keys.
func (r *run) mustRefuse(t *testing.T, by Role, want string) {
	t.Helper()
	must.Fail(t, r.finish().err[by], want)
	for role, h := range r.side {
		if h.Done() || h.message > 0 && !Refused(r.err[role]) {
			t.Errorf("%v: the %v ends with %v", h.endpoint.profiles, h.role, r.err[role])
		}
	}
}

func TestAnUnknownPeerGetsErrorCode3(t *testing.T) {
	for _, profile := range []string{"classic", "classic-sig", "pq-kem", "pq-ikr"} {
		for _, by := range []Role{Initiator, Responder} {
			if profile == "pq-ikr" && by == Initiator {
				continue // it never looks the responder up
			}
			p := newPair(profile)
			p[by].Trust = trusting(keysFor("other", profile)...)
			r := p.start()
			if r.mustRefuse(t, by, "unknown credential, kid h'0"); !bytes.Equal(r.last(), []byte{3, 0xf5}) {
				t.Errorf("%s: the %v answers %x", profile, by, r.last())
			}
			if by == Initiator && len(r.messages) != 3 {
				t.Errorf("%s: the initiator revealed itself to a stranger", profile)
			}
			if _, ok := r.side[by].PeerConnID(); !ok {
				t.Errorf("%s: the %v cannot address its error", profile, by)
			}
		}
	}
}

func TestAnImpostorWithTheRightKidIsRefused(t *testing.T) {
	for _, profile := range everyMethod {
		for _, impostor := range []Role{Initiator, Responder} {
			p := newPair(profile).both(withMessage4)
			p[impostor].Keys = newPair(profile)[impostor].Keys
			r := p.start().finish()
			if !errors.Is(errors.Join(r.err[:]...), ErrAuthentication) || !Refused(r.err[0]) || !Refused(r.err[1]) || r.side[0].Done() || r.side[1].Done() {
				t.Errorf("%s with a false %v: %v", profile, impostor, r.err)
			}
		}
	}
}

// The sender of each MAC has the right keys for the AEAD around it, but computes it over another credential.
func TestTheMACsOfTheKEMMethodsAreChecked(t *testing.T) {
	for _, profile := range []string{"pq-kem", "pq-ikr"} {
		for _, liar := range []Role{Initiator, Responder} {
			r := newPair(profile).start()
			h := r.side[liar]
			h.UnsafeProbe(nil, func(name string, _ []byte) {
				if name == "th_"+map[string]string{"pq-kem": "4", "pq-ikr": "2"}[profile] { // the last hash before MAC_2
					h.own().credential = keysFor("other", profile)[0].Credential()
				}
			})
			must.Fail(t, r.finish().err[liar.other()], "not made with the key of")
		}
	}
}

func TestMethod5ChecksTheRepeatedConnectionIdentifier(t *testing.T) {
	r := newPair("pq-kem").start().until(2)
	r.side[Initiator].own().connID = ConnID(6)
	must.Fail(t, r.finish().err[Responder], "C_I differs")
}

func TestTheInitiatorAlwaysKnowsWhomItExpects(t *testing.T) {
	sensor, gateway, neighbour := keysFor("sensor", "pq-kem"), keysFor("gateway", "pq-kem"), keysFor("neighbour", "pq-kem")
	p := pairOf(sensor, neighbour)
	p[Initiator].Trust = trusting(sensor[0], gateway[0], neighbour[0])
	p.start().mustRefuse(t, Initiator, `expected "gateway", but it is "neighbour"`)

	p[Initiator].Peer, p[Responder].Keys = "sensor", sensor
	p.start().mustRefuse(t, Initiator, "own identity")

	p[Initiator].Peer = "typo"
	p.start().mustRefuse(t, Initiator, `no trusted credential has the name "typo"`)

	p[Initiator].Peer = ""
	if r := p.start().finish(); !errors.Is(r.err[Initiator], cred.ErrAmbiguous) || len(r.messages) > 0 {
		t.Errorf("with several trusted peers and no name: %v", r.err[Initiator])
	}

	anyPeer := *p
	anyPeer[Initiator].AnyPeer, anyPeer[Responder].Keys = true, neighbour
	anyPeer.start().sessions(t)

	trust := trusting(gateway...)
	p[Initiator].Trust, p[Responder].Keys = trust, neighbour
	r := p.start().until(2)
	if trust.Replace(trusting(gateway[0], neighbour[0])); !errors.Is(r.finish().err[Initiator], cred.ErrAmbiguous) {
		t.Errorf("after trust grew during the handshake: %v", r.err[Initiator])
	}
}

func TestEveryCredentialWithAKidIsTried(t *testing.T) {
	for _, profile := range []string{"classic", "classic-sig"} {
		p := newPair(profile)
		decoy := must.Get(must.Get(ParseProfile(profile)).GenerateKey(Initiator, "decoy", []byte{1}))
		otherSuite := must.Get(must.Get(ParseProfile("pq-sig")).GenerateKey(Initiator, "other", []byte{1}))
		p[Responder].Trust = trusting(otherSuite, decoy, p[Initiator].Keys[0])
		if _, s := p.start().sessions(t); s.Peer().Name() != "sensor" {
			t.Errorf("%s: the peer is %v", profile, s.Peer())
		}
		p[Responder].Trust = trusting(otherSuite)
		p.start().mustRefuse(t, Responder, "does not fit profile")
	}
}

// everyone stands for a Trust of an application's own, which returns several KEM keys for one kid.
type everyone struct{ *cred.Set }

func (e everyone) Lookup(cred.ID) ([]*cred.Credential, error) { return e.Credentials(), nil }

func TestAKEMMethodNeverGuessesBetweenKeys(t *testing.T) {
	p := newPair("pq-kem")
	p[Responder].Trust = everyone{trusting(p[Initiator].Keys[0], keysFor("other", "pq-kem")[0])}
	p.start().mustRefuse(t, Responder, "cannot try both")
}

// A brokenTrust cannot reach its database.
type brokenTrust struct {
	*cred.Set
	err error
}

func (b brokenTrust) Lookup(cred.ID) ([]*cred.Credential, error) { return nil, b.err }

func TestAFaultOfTrustIsOurOwn(t *testing.T) {
	for _, fault := range []error{errors.New("database down"), fmt.Errorf("upstream: %w", &SuiteError{Supported: []int64{2}})} {
		p := newPair("dh/0")
		p[Responder].Trust = brokenTrust{err: fault}
		r := p.start().finish()
		if err := r.err[Responder]; !errors.Is(err, ErrInternal) || !errors.Is(err, fault) || !bytes.Equal(r.last(), ErrorMessage(ErrInternal.Error())) {
			t.Errorf("got %v, and sent %q", err, r.last())
		}
	}
}

func TestAFaultOfTrustIsNotCalledAnUnknownResponder(t *testing.T) {
	p := newPair("dh/0")
	p[Initiator].Peer = p[Responder].Keys[0].Credential().Name()
	p[Initiator].Trust = brokenTrust{trusting(p[Responder].Keys[0]), errors.New("database down")}
	if r := p.start().finish(); !bytes.Equal(r.last(), ErrorMessage(DiagnosticInternal)) {
		t.Errorf("got %v, and sent %q", r.err[Initiator], r.last())
	}
}

func newCA(s sig.Scheme) *pki.Authority {
	return must.Get(pki.NewRoot("root", must.Get(s.GenerateKey(rand.Reader)), time.Now().Add(-time.Hour), time.Now().Add(time.Hour)))
}

func trustingCA(ca *pki.Authority) *cred.Set {
	return new(cred.Set).WithAnchors(must.Get(pki.NewAnchors(ca.Certificate())))
}

func issue(ca *pki.Authority, name string, key cred.PublicKey, isCA bool) [][]byte {
	return must.Get(ca.Issue(pki.Subject{Name: name, Key: key, CA: isCA, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour)}))
}

func certify(ca *pki.Authority, key *cred.Key) *cred.Key {
	chain := issue(ca, key.Credential().Name(), key.Private().Public(), false)
	return must.Get(cred.NewKey(must.Get(pki.Parse(chain...)), key.Private()))
}

func TestEveryKindOfCredentialOnEitherSide(t *testing.T) {
	ca := newCA(sig.MLDSA44())
	kinds := []cred.Kind{cred.KID, cred.KCCS, cred.X5T, cred.X5Chain}
	for _, profile := range []string{"classic", "classic-sig", "pq-kem"} {
		for i := range len(kinds) * len(kinds) {
			p := newPair(profile).both(withMessage4)
			p[Initiator].Peer = "gateway"
			for role, kind := range []cred.Kind{kinds[i/4], kinds[i%4]} {
				key := p[role].Keys[0]
				if kind == cred.X5T || kind == cred.X5Chain {
					key = certify(ca, key)
				}
				p[role].Keys[0], p[1-role].Trust = must.Get(key.WithKind(kind)), trusting(key)
				if kind == cred.X5Chain {
					p[1-role].Trust = trustingCA(ca)
				}
			}
			if s, _ := p.start().sessions(t); s.Peer().Name() != "gateway" {
				t.Errorf("%s: the peer is %v", profile, s.Peer())
			}
		}
	}
}

func TestACredentialSentByValueIsNotTrustedForThat(t *testing.T) {
	p := newPair("pq-kem")
	stranger := keysFor("sensor", "pq-kem")[0]
	p[Initiator].Keys[0] = must.Get(stranger.WithKind(cred.KCCS))
	p.start().mustRefuse(t, Responder, "sent as kccs is not among")
	p[Initiator].Keys[0] = certify(newCA(sig.MLDSA44()), stranger)
	p.start().mustRefuse(t, Responder, "sent as x5chain is not among")
	p[Responder].Trust = trustingCA(newCA(sig.MLDSA44()))
	p.start().mustRefuse(t, Responder, "signature is wrong")
}

func TestErrorCode3LeadsToTheNextIdentifier(t *testing.T) {
	ca, p := newCA(sig.Ed25519()), newPair("classic-sig").both(withMessage4)
	key := certify(ca, p[Initiator].Keys[0])
	p[Initiator].Keys, p[Responder].Trust = []*cred.Key{must.Get(key.WithKind(cred.X5T)), key}, trustingCA(ca)
	r := p.start()
	r.mustRefuse(t, Responder, "unknown credential, x5t")
	r.retry().sessions(t)
}

func TestAClassicalCAMakesAuthenticationClassical(t *testing.T) {
	ca, p := newCA(sig.ES256()), newPair("pq-kem")
	p[Initiator].Keys[0], p[Responder].Trust = certify(ca, p[Initiator].Keys[0]), trustingCA(ca)
	if _, s := p.start().sessions(t); s.Protection() != PostQuantumSecrecy {
		t.Errorf("the session is %v", s.Protection())
	}
	p[Responder].Require = PostQuantum
	p.start().mustRefuse(t, Responder, "not post-quantum")
}

func TestALongChainIsMaskedAsInAppendixG(t *testing.T) {
	root, middleKey := newCA(sig.MLDSA87()), must.Get(sig.MLDSA87().GenerateKey(rand.Reader))
	middle := must.Get(pki.NewAuthority(middleKey, issue(root, "middle", cred.PublicKey{Signing: middleKey.Public()}, true)...))
	p := newPair("cnsa")
	p[Responder].Keys[0], p[Initiator].Trust, p[Initiator].Peer = certify(middle, p[Responder].Keys[0]), trustingCA(root), "gateway"
	r, seen := p.start(), map[string][]byte{}
	r.side[Responder].UnsafeProbe(nil, func(name string, value []byte) { seen[name] = value })
	r.sessions(t)

	const part = 255 * 48
	plaintext := seen["plaintext_2"]
	rest := len(plaintext) - part
	if rest < 256 || rest > part {
		t.Fatalf("a plaintext of %d bytes does not make two parts", len(plaintext))
	}
	expand := func(label byte, n int) []byte {
		info := slices.Concat([]byte{label, 0x58, 48}, seen["th_2"], []byte{0x19, byte(n >> 8), byte(n)})
		return must.Get(hkdf.Expand(sha512.New384, seen["prk_2e"], string(info), n))
	}
	want := slices.Concat(expand(0x00, part), expand(0x20, rest)) // the labels 0 and -1
	if subtle.XORBytes(want, want, plaintext); !bytes.HasSuffix(r.messages[1], want) {
		t.Error("message_2 is not masked with OKM(0) and OKM(1)")
	}
}

// Embedding just the interface hides the Secret method, as hardware would.
type (
	sealedSigner       struct{ sig.PrivateKey }
	sealedDecapsulator struct{ kem.PrivateKey }
)

func TestKeysThatCannotBeExported(t *testing.T) {
	for _, profile := range []string{"classic", "sig/2", "pq-sig", "pq-kem", "pq-ikr"} {
		newPair(profile).both(func(c *Config) {
			private := c.Keys[0].Private()
			if private.KEM != nil {
				private.KEM = sealedDecapsulator{private.KEM}
			} else {
				private.Signing = sealedSigner{private.Signing}
			}
			c.Keys[0] = must.Get(cred.NewKey(c.Keys[0].Credential(), private))
			_, err := c.Keys[0].MarshalPEM()
			must.Fail(t, err, "cannot be exported")
		}).start().sessions(t)
	}
}

// A derSigner stands for hardware that gives ECDSA signatures in ASN.1.
type derSigner struct{ sig.PrivateKey }

func (derSigner) Sign([]byte) ([]byte, error) { return make([]byte, 71), nil }

func TestASignerInAnotherFormatIsNamedAsTheCause(t *testing.T) {
	p := newPair("sig/2")
	key := p[Responder].Keys[0]
	p[Responder].Keys[0] = must.Get(cred.NewKey(key.Credential(), cred.PrivateKey{Signing: derSigner{key.Private().Signing}}))
	must.Fail(t, p.start().finish().err[Responder], "71 bytes, and ES256 has 64")
}

func TestACAVouchesForAPeerWhoseOwnCredentialHasExpired(t *testing.T) {
	ca, p := newCA(sig.Ed25519()), newPair("classic-sig")
	key := p[Responder].Keys[0]
	old := must.Get(ca.Issue(pki.Subject{
		Name: "gateway", Key: key.Private().Public(), NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(-time.Minute),
	}))
	p[Initiator].Trust = must.Get(cred.NewSet(must.Get(pki.Parse(old...)))).WithAnchors(must.Get(pki.NewAnchors(ca.Certificate())))
	p[Initiator].Peer, p[Responder].Keys[0] = "gateway", certify(ca, key)
	p.start().sessions(t)

	p[Responder].Keys[0] = must.Get(cred.NewKey(must.Get(pki.Parse(old...)), key.Private()))
	p.start().mustRefuse(t, Initiator, "expired")
}
