package keyfetch

import (
	"fmt"
	"slices"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred"
)

// Pin identifies a credential by its key, so that a renewed certificate has the same.
func Pin(c *cred.Credential) string {
	if c.Symmetric() {
		return c.Fingerprint().String()
	}
	return c.PublicKey().Fingerprint().String()
}

// pinnedTrust narrows a device's trust to one key. A folder of credentials, or a CA, may come
// to vouch for another of the same name.
type pinnedTrust struct {
	cred.Trust
	pin string
}

var errOtherAuthority = fmt.Errorf("%w: the key was fetched from an authority with another credential; to change to this one, fetch it again", cred.ErrUntrusted)

func (t pinnedTrust) Lookup(id cred.ID) ([]*cred.Credential, error) {
	return t.narrow(t.Trust.Lookup(id))
}

func (t pinnedTrust) Expect(name string) ([]*cred.Credential, error) {
	return t.narrow(t.Trust.Expect(name))
}

func (t pinnedTrust) narrow(trusted []*cred.Credential, err error) ([]*cred.Credential, error) {
	pinned := slices.DeleteFunc(slices.Clone(trusted), func(c *cred.Credential) bool { return Pin(c) != t.pin })
	if len(pinned) == 0 && len(trusted) > 0 {
		return nil, errOtherAuthority
	}
	return pinned, err
}

// client returns a client that makes sessions with the pinned authority or nobody. It has
// sent nothing yet.
func (s *Source) client() (*coap.Client, error) {
	identity, err := s.Settings.Load(0)
	if err != nil {
		return nil, err
	}
	config := edhoc.Config{
		Keys: identity.EDHOC.Keys(), Profiles: identity.EDHOC.Profiles(), Trust: pinnedTrust{identity.Trust, s.Authority},
		Peer: s.Settings.Peer, Message4: s.Settings.Message4,
	}
	if s.Settings.PostQuantumOnly {
		config.Require = edhoc.PostQuantum
	}
	handshakes, err := edhoc.NewEndpoint(config)
	if err != nil {
		return nil, err
	}
	return &coap.Client{
		Servers: s.Servers, Proxy: s.Proxy, EDHOC: handshakes, Reverse: s.Settings.Reverse, Transmission: s.Settings.Transmission(),
	}, nil
}
