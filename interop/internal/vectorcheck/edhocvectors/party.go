package edhocvectors

import (
	"errors"
	"fmt"
	"time"

	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/edhoc/cred/pki"
	"github.com/tarn/tarn/internal/cbor"
	"github.com/tarn/tarn/interop/internal/vectorcheck"
	"github.com/tarn/tarn/kem"
	"github.com/tarn/tarn/sig"
)

// An identity is a party's key, and what its peer needs in order to trust it.
type identity struct {
	key   *cred.Key
	trust *cred.Set
}

// identity loads the party's keys. Its errors start with the member at fault.
func (p *party) identity(suite edhoc.Suite) (*identity, error) {
	private, err := p.privateKey(suite)
	if err != nil {
		return nil, err
	}
	if err := p.checkEphemeralKey(suite); err != nil {
		return nil, err
	}
	id, err := cred.ParseID(p.IDCred)
	if err != nil {
		return nil, fmt.Errorf("id_cred: %w", err)
	}
	credential, err := p.credential(id)
	if err != nil {
		return nil, fmt.Errorf("cred: %w", err)
	}
	key, err := cred.NewKey(credential, private)
	if err != nil {
		return nil, fmt.Errorf("cred: %w", err)
	}
	if key, err = key.WithID(id); err != nil {
		return nil, fmt.Errorf("id_cred: %w", err)
	}
	if p.TrustAnchor == nil {
		trust, err := cred.NewSet(credential)
		return &identity{key, trust}, err
	}
	anchors, err := anchorsFor(p.TrustAnchor, id.Chain())
	if err != nil {
		return nil, fmt.Errorf("trust_anchor: %w", err)
	}
	return &identity{key, new(cred.Set).WithAnchors(anchors)}, nil
}

// anchorsFor declares as CAs the root, and the intermediates that lead to it but
// would pass only as peers, for want of a key usage.
func anchorsFor(root []byte, chain [][]byte) (*pki.Anchors, error) {
	roots := [][]byte{root}
	anchors, err := pki.NewAnchors(root)
	for i := len(chain) - 1; i > 0 && err == nil; i-- {
		if _, refusal := anchors.Verify(chain[i:], time.Now()); refusal == nil {
			roots = append(roots, chain[i])
			anchors, err = pki.NewAnchors(roots...)
		}
	}
	return anchors, err
}

// sharedIdentity is identity for the holder of a pre-shared key.
func (p *party) sharedIdentity(suite edhoc.Suite, peer *party) (*identity, error) {
	if err := p.checkEphemeralKey(suite); err != nil {
		return nil, err
	}
	id, err := cred.ParseID(p.IDCred)
	if err != nil {
		return nil, fmt.Errorf("id_cred: %w", err)
	}
	own, err := cred.ParseCCS(p.Cred)
	if err != nil {
		return nil, fmt.Errorf("cred: %w", err)
	}
	psk := cred.PSK{Secret: p.PrivateKey, Kid: id.Value(), Hash: suite.Hash}
	psk.Peer, err = cred.ParseCCS(peer.Cred)
	if err != nil {
		return nil, fmt.Errorf("cred of the peer: %w", err)
	}
	key, err := cred.NewPSK(own, psk)
	if err != nil {
		return nil, fmt.Errorf("private_key: %w", err)
	}
	return &identity{key, new(cred.Set)}, nil
}

// privateKey reads the key as the suite's type, and checks its public half.
func (p *party) privateKey(suite edhoc.Suite) (key cred.PrivateKey, err error) {
	var public []byte
	if p.signs() && suite.Signature == nil {
		return key, errors.New("auth: the suite has no signature algorithm")
	}
	if p.signs() {
		key.Signing, err = suite.Signature.ParsePrivateKey(p.PrivateKey)
		if err == nil {
			key.Signing, public = sig.Deterministic(key.Signing), key.Signing.Public().Bytes()
		}
	} else {
		key.KEM, err = suite.KEM.ParsePrivateKey(p.PrivateKey)
		if err == nil {
			public = fullBytes(key.KEM.Public())
		}
	}
	if err != nil {
		return key, fmt.Errorf("private_key: %w", err)
	}
	return key, vectorcheck.Same("public_key", public, p.PublicKey)
}

// fullBytes gives a point of a NIST curve with the y-coordinate that EDHOC omits.
func fullBytes(k kem.PublicKey) []byte {
	if point, ok := k.(interface{ Point() []byte }); ok {
		return point.Point()
	}
	return k.Bytes()
}

func (p *party) checkEphemeralKey(suite edhoc.Suite) error {
	if p.EphemeralPrivateKey == nil {
		return nil // a responder that only encapsulates
	}
	key, err := suite.KEM.ParsePrivateKey(p.EphemeralPrivateKey)
	if err != nil {
		return fmt.Errorf("ephemeral_private_key: %w", err)
	}
	return vectorcheck.Same("ephemeral_public_key", key.Public().Bytes(), p.EphemeralPublicKey)
}

func (p *party) credential(id cred.ID) (c *cred.Credential, err error) {
	if r := cbor.NewReader(p.Cred); r.Peek() == cbor.Bytes {
		der := r.Bytes()
		if err := r.Close(); err != nil {
			return nil, err
		}
		c, err = pki.Parse(der)
	} else {
		c, err = cred.ParseCCS(p.Cred)
	}
	if err == nil && id.Kind() == cred.KID {
		c = c.WithKid(id.Value())
	}
	return c, err
}
