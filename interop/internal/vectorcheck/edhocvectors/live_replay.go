package edhocvectors

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/interop/internal/vectorcheck"
	"github.com/tarn/tarn/kem"
	"github.com/tarn/tarn/sig"
)

// live marks a vector that one side recorded with a real peer. It has neither side's
// private key, so only that side can be played.
type live struct {
	Role    string `json:"role"`
	Reverse bool   `json:"reverse,omitzero"`
	// Randomness is all that the side drew.
	Randomness vectorcheck.Hex `json:"randomness"`
	// KeyOutput is what its private key gave: a signature or a shared secret.
	KeyOutput vectorcheck.Hex `json:"private_key_output"`
	// Failure is empty if the handshake finished.
	Failure string `json:"failure,omitzero"`
}

// checkLive plays the recorded side against the peer's messages. A handshake that failed
// passes if it gets exactly as far again, with the same values.
func (v *Vector) checkLive() error {
	p, err := v.livePlayer()
	if err != nil {
		return err
	}
	for n := int(p.role); n == 0 || v.message(n) != nil; n += 2 {
		var in []byte
		if n > 0 {
			in = v.message(n)
		}
		out, err := p.Next(in)
		want, name := v.message(n+1), fmt.Sprintf("message_%d", n+1)
		refused := v.Live.Failure != "" && want == nil
		switch {
		case p.mismatch != nil:
			return fmt.Errorf("%w, as the %v", p.mismatch, p.role)
		case refused && err == nil:
			return fmt.Errorf("live.failure: the %v accepts message_%d", p.role, n)
		case refused:
			return p.checkAllCameUp()
		case err != nil:
			return fmt.Errorf("%s: the %v did not get that far: %w", name, p.role, err)
		}
		if err := vectorcheck.Same(name, out, want, p.fields(n+1, out)...); err != nil {
			return err
		}
	}
	if v.Live.Failure != "" {
		return p.checkAllCameUp()
	}
	return v.checkResult(p)
}

func (v *Vector) livePlayer() (*player, error) {
	i := slices.IndexFunc(roles[:], func(r edhoc.Role) bool { return r.String() == v.Live.Role })
	if i < 0 {
		return nil, fmt.Errorf("live.role: %q is neither initiator nor responder", v.Live.Role)
	}
	p := &player{role: roles[i], received: map[int][]edhoc.EAD{}}
	profile, err := v.profile()
	if err != nil {
		return nil, err
	}
	var peer recordedPeer
	if other := v.party(1 - p.role); other.Cred != nil {
		id, _ := cred.ParseID(other.IDCred) // There may be none.
		peer.credential, err = other.credential(id)
		if err != nil {
			return nil, fmt.Errorf("%v.cred: %w", 1-p.role, err)
		}
	}
	key, err := v.party(p.role).recordedKey(profile.Suite, v.Live.KeyOutput, peer.credential)
	if err != nil {
		return nil, fmt.Errorf("%v.%w", p.role, err)
	}

	config := v.config(p, profile)
	config.Keys, config.Trust, config.AnyPeer = []*cred.Key{key}, peer, true
	config.GreaseSuites = v.SuitesI[:len(v.SuitesI)-1]
	if v.Live.Failure != "" {
		config.ReceiveEAD = nil // It may have failed for a critical item.
	}
	p.endpoint, err = edhoc.NewEndpoint(config)
	if err != nil {
		return nil, fmt.Errorf("%v: %w", p.role, err)
	}
	p.Handshake = p.endpoint.Initiate(v.Initiator.ConnectionID)
	if p.role == edhoc.Responder {
		p.Handshake = p.endpoint.Respond(func([]byte) []byte { return v.Responder.ConnectionID })
	}
	if v.Live.Reverse {
		p.Reversed()
	}
	v.watch(p, bytes.NewReader(v.Live.Randomness))
	return p, nil
}

// recordedKey returns a key that gives the recorded output in place of computing it.
// Its errors start with the member at fault.
func (p *party) recordedKey(suite edhoc.Suite, output []byte, peer *cred.Credential) (*cred.Key, error) {
	id, err := cred.ParseID(p.IDCred)
	if err != nil {
		return nil, fmt.Errorf("id_cred: %w", err)
	}
	own, err := p.credential(id)
	if err != nil {
		return nil, fmt.Errorf("cred: %w", err)
	}
	var private cred.PrivateKey
	switch {
	case p.Auth == "psk" && peer != nil:
		key, err := cred.NewPSK(own, cred.PSK{Secret: p.PrivateKey, Kid: id.Value(), Hash: suite.Hash, Peer: peer})
		if err != nil {
			return nil, fmt.Errorf("private_key: %w", err)
		}
		return key, nil
	case p.signs() && suite.Signature != nil && own.SigningKey(suite.Signature) != nil:
		private.Signing = &recordedSigner{own.SigningKey(suite.Signature), output}
	case !p.signs() && own.KEMKey(suite.KEM) != nil:
		private.KEM = &recordedKEM{own.KEMKey(suite.KEM), output}
	default:
		return nil, errors.New("cred: it has no key that fits auth and the suite")
	}
	key, err := cred.NewKey(own, private)
	if err == nil {
		key, err = key.WithID(id)
	}
	if err != nil {
		return nil, fmt.Errorf("id_cred: %w", err)
	}
	return key, nil
}

type recordedSigner struct {
	public    sig.PublicKey
	signature []byte
}

func (k *recordedSigner) Public() sig.PublicKey { return k.public }

func (k *recordedSigner) Sign(message []byte) ([]byte, error) {
	if !k.public.Verify(message, k.signature) {
		return nil, errors.New("live.private_key_output is no signature of what is to be signed")
	}
	return k.signature, nil
}

type recordedKEM struct {
	public kem.PublicKey
	secret []byte
}

func (k *recordedKEM) Public() kem.PublicKey { return k.public }

func (k *recordedKEM) Decapsulate([]byte) ([]byte, error) { return bytes.Clone(k.secret), nil }

// A recordedPeer trusts the credential that the recording side did, whatever the date
// is now. It has none if that side did not get so far.
type recordedPeer struct{ credential *cred.Credential }

func (p recordedPeer) Lookup(cred.ID) ([]*cred.Credential, error) {
	if p.credential == nil {
		return nil, cred.ErrUnknown
	}
	return []*cred.Credential{p.credential}, nil
}

func (p recordedPeer) Expect(string) ([]*cred.Credential, error) { return p.Lookup(cred.ID{}) }
func (recordedPeer) Check(*cred.Credential) error                { return nil }
