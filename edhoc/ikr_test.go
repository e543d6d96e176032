package edhoc

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/mlkem"
	"crypto/sha512"
	"errors"
	"slices"
	"testing"

	"github.com/fxamacker/cbor/v2"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/kem"
	"github.com/tarn/tarn/sig"
)

// No other stack has method ikr, so this works a run out again from the formulas
// in docs/formats.md, with none of the package's own CBOR, KEM, KDF or AEAD.
func TestIKRFollowsItsSpecification(t *testing.T) {
	cat := slices.Concat[[]byte]
	B := func(b []byte) []byte { return must.Get(cbor.Marshal(append([]byte{}, b...))) }
	H := func(parts ...[]byte) []byte { h := sha512.Sum384(cat(parts...)); return h[:] }
	extract := func(salt, ikm []byte) []byte { return must.Get(hkdf.Extract(sha512.New384, ikm, salt)) }
	kdf := func(prk []byte, label int, context []byte, n int) []byte {
		return must.Get(hkdf.Expand(sha512.New384, prk, string(cat(must.Get(cbor.Marshal(label)), B(context), must.Get(cbor.Marshal(n)))), n))
	}
	seal := func(prk []byte, keyLabel int, th, plaintext []byte) []byte {
		gcm := must.Get(cipher.NewGCM(must.Get(aes.NewCipher(kdf(prk, keyLabel, th, 32)))))
		return gcm.Seal(nil, kdf(prk, keyLabel+1, th, 12), plaintext, cat([]byte("\x83\x68Encrypt0\x40"), B(th)))
	}
	ead := func(n byte) []byte { return []byte{7, 0x41, n} }

	p := newPair("ikr/mlkem1024").both(func(c *Config) {
		c.Message4 = true
		c.SendEAD = func(c EADContext) ([]EAD, error) { return []EAD{{7, []byte{byte(c.Message)}}}, nil }
	})
	r, seed := p.start(), bytes.Repeat([]byte{1}, 64+32)
	r.side[Initiator].UnsafeProbe(bytes.NewReader(seed), nil)
	initiator, responder := r.sessions(t)

	static := func(role Role) (*mlkem.DecapsulationKey1024, []byte) {
		key := p[role].Keys[0]
		return must.Get(mlkem.NewDecapsulationKey1024(key.Private().KEM.(kem.ExportableKey).Secret())), key.Credential().Bytes()
	}
	dkE := must.Get(mlkem.NewDecapsulationKey1024(seed[:64]))
	dkI, credI := static(Initiator)
	dkR, credR := static(Responder)
	const size = mlkem.CiphertextSize1024
	cI, cR, kidI, kidR := []byte{5}, []byte{0}, []byte{1}, []byte{2}
	idI, idR := []byte{0xa1, 4, 0x41, 1}, []byte{0xa1, 4, 0x41, 2}

	header := cat([]byte{0x1a, 0, 1, 0, 0, 0x36}, B(dkE.EncapsulationKey().Bytes()), cI)
	ctR, ctE, ctI := r.messages[0][len(header)+3:][:size], r.messages[1][3:][:size], r.messages[1][3+size:][:size]
	th1 := H(header, B(ctR), credR)
	prk1e := extract(th1, must.Get(dkR.Decapsulate(ctR)))
	m1 := cat(header, B(cat(ctR, seal(prk1e, 0, th1, cat(kidI, ead(1))))))

	th2 := H(B(H(m1)), B(ctE), B(ctI))
	prk2m := extract(kdf(prk1e, 2, th2, 48), must.Get(dkE.Decapsulate(ctE)))
	prk3 := extract(kdf(prk2m, 4, th2, 48), must.Get(dkI.Decapsulate(ctI)))
	pt2 := cat(cR, kidR, B(kdf(prk2m, 3, cat(cR, idR, B(th2), credR, ead(2)), 16)), ead(2))
	m2 := B(cat(ctE, ctI, seal(prk3, 5, th2, pt2)))

	th3 := H(B(th2), pt2, credR)
	pt3 := cat(B(kdf(prk3, 7, cat(idI, B(th3), credI, ead(3)), 16)), ead(3))
	m3 := B(seal(prk3, 8, th3, pt3))

	th4 := H(B(th3), pt3, credI)
	m4 := B(seal(prk3, 11, th4, ead(4)))
	exported := kdf(kdf(kdf(prk3, 10, th4, 48), 13, nil, 48), 0, nil, 32)

	for n, want := range [][]byte{m1, m2, m3, m4} {
		if !bytes.Equal(r.messages[n], want) {
			t.Errorf("message_%d is not as specified", n+1)
		}
	}
	for _, s := range []*Session{initiator, responder} {
		if got := must.Get(s.OSCORE()).MasterSecret; !bytes.Equal(got, exported) {
			t.Errorf("%v exports %x, want %x", s.Local(), got, exported)
		}
	}
}

func TestIKROutlastsAChangeOfTheRespondersKey(t *testing.T) {
	gateway := keysFor("gateway", "pq-ikr", "pq-ikr")
	p := pairOf(keysFor("sensor", "pq-ikr"), gateway)
	for _, key := range gateway {
		p[Initiator].Trust = trusting(key)
		if _, s := p.start().sessions(t); !s.Local().Equal(key.Credential()) {
			t.Error("the responder answered with its other key")
		}
	}

	// The initiator trusts both, and the responder has given up the first.
	p[Initiator].Trust, p[Responder].Keys = trusting(gateway...), gateway[1:]
	r := p.start().finish().retry()
	if r == nil {
		t.Fatal("the second key is never tried")
	}
	r.sessions(t)

	p[Responder].Keys = keysFor("gateway", "pq-ikr")
	if p.start().finish().retry().finish().retry() != nil {
		t.Error("there are more tries than keys")
	}
}

func TestIKRNeedsTheRespondersOwnCredential(t *testing.T) {
	p := pairOf(keysFor("sensor", "pq-ikr"), keysFor("gateway", "pq-ikr"))
	r := p.start()
	h := r.side[Responder]
	h.UnsafeProbe(nil, func(string, []byte) { h.own().id = cred.KidID([]byte{9}) })
	r.mustRefuse(t, Initiator, "does not refer to")

	p[Initiator].Trust = trustingCA(newCA(sig.MLDSA44()))
	must.Fail(t, p.start().finish().err[Initiator], "in advance")
}

func TestAMessage1ThatCannotBeSealedIsNotSent(t *testing.T) {
	p := newPair("pq-ikr")
	p[Initiator].SendEAD = sending(1, EAD{Value: make([]byte, 1<<16)})
	if out, err := p.start().side[Initiator].Next(nil); out != nil || !errors.Is(err, ErrInternal) {
		t.Errorf("got %d bytes to send, and %v", len(out), err)
	}
}
