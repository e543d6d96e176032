package keyfetch

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/coap/endpoint"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/gateway/renewal"
)

// connect gives f a client that makes sessions with its authority or nobody. It sends nothing.
//
// If the trust is one file with one credential, that is the authority's, and it follows the
// authority's change of key as any client's does. Any wider trust is narrowed to the key that
// was remembered.
func (f *file) connect() error {
	s := f.source
	identity, err := s.Settings.Load(0)
	if err != nil {
		return err
	}
	client := &coap.Client{
		Servers: s.Servers, Proxy: s.Proxy, EDHOC: identity.EDHOC, Reverse: s.Settings.Reverse, Transmission: s.Settings.Transmission(),
	}
	stop := func() {}
	if sole := soleCredential(s.Settings, identity); sole != nil {
		f.noteCredential(sole)
		stop = f.followCredentials(client, identity)
	} else {
		client.EDHOC, err = s.pinned(identity)
		if err != nil {
			return err
		}
	}
	f.client, f.stop = client, stop
	return nil
}

func (f *file) disconnect() {
	if f.client != nil {
		f.stop()
		_ = f.client.Close() // it stores nothing
		f.client = nil
	}
}

func soleCredential(s endpoint.Settings, identity endpoint.Identity) *cred.Credential {
	trusted := identity.Trust.Credentials()
	if len(s.Trust) != 1 || len(trusted) != 1 || identity.Trust.Anchors() != nil {
		return nil
	}
	if info, err := os.Stat(s.Trust[0]); err != nil || info.IsDir() {
		return nil
	}
	return trusted[0]
}

// noteCredential says so if the authority's credential has another key than was remembered.
func (f *file) noteCredential(c *cred.Credential) {
	now := c.Fingerprint().String()
	if now == f.source.Authority {
		return
	}
	f.keeper.logf("the authority of %s has a new credential in %s: %.16s, where it was %.16s", f.path, f.source.Settings.Trust[0], now, f.source.Authority)
	f.source.Authority = now
	_ = amendSource(f.path, func(s *Source) { s.Authority = now }) // or the next run says it again
}

// followCredentials returns what stops it, which waits one timeout for a change that is under way.
func (f *file) followCredentials(client *coap.Client, identity endpoint.Identity) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	finish := (&renewal.Keeper{
		Client: client, Settings: f.source.Settings, Identity: identity,
		Changed: func(what string) { f.keeper.logf("%s", what) },
		Failed:  func(err error) { f.keeper.logf("warning: %v", err) },
	}).Start(ctx)
	return func() {
		defer cancel()
		defer time.AfterFunc(f.timeout(), cancel).Stop()
		finish()
	}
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
	pinned := slices.DeleteFunc(slices.Clone(trusted), func(c *cred.Credential) bool { return c.Fingerprint().String() != t.pin })
	if len(pinned) == 0 && len(trusted) > 0 {
		return nil, errOtherAuthority
	}
	return pinned, err
}

func (s *Source) pinned(identity endpoint.Identity) (*edhoc.Endpoint, error) {
	config := edhoc.Config{
		Keys: identity.EDHOC.Keys(), Profiles: identity.EDHOC.Profiles(), Trust: pinnedTrust{identity.Trust, s.Authority},
		Peer: s.Settings.Peer, Message4: s.Settings.Message4,
	}
	if s.Settings.PostQuantumOnly {
		config.Require = edhoc.PostQuantum
	}
	return edhoc.NewEndpoint(config)
}
