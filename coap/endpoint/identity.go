package endpoint

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/edhoc/cred/keyfile"
	"github.com/tarn/tarn/edhoc/cred/pki"
	"github.com/tarn/tarn/internal/crypto/wallclock"
)

// ErrNoTrust reports a key that cannot be used without trusted credentials.
var ErrNoTrust = Invalid("--trust is required")

// An IdentityError reports that keys or trusted credentials cannot be loaded.
type IdentityError struct {
	Paths []string // those of the settings that were being read
	Err   error
}

func (e *IdentityError) Error() string { return e.Err.Error() }
func (e *IdentityError) Unwrap() error { return e.Err }

// An Identity is an endpoint's keys and trust, loaded.
type Identity struct {
	// EDHOC is nil if there are no keys.
	EDHOC *edhoc.Endpoint
	// Trust is what EDHOC trusts.
	Trust *cred.Set
	// PreShared says that each key names its own peer.
	PreShared bool
	// Warnings are for the user to read before anything is sent.
	Warnings []string
}

// Load reads the keys and the trusted credentials. A maxMessageSize of zero is
// the default.
func (s Settings) Load(maxMessageSize int) (id Identity, err error) {
	if err := s.Validate(); err != nil || len(s.Keys) == 0 {
		return Identity{Trust: new(cred.Set), Warnings: s.idleWarnings()}, err
	}
	config := edhoc.Config{Peer: s.Peer, AnyPeer: s.AnyPeer, Message4: s.Message4, MaxMessageSize: maxMessageSize}
	if s.PostQuantumOnly {
		config.Require = edhoc.PostQuantum
	}
	if s.Grease {
		config = edhoc.WithGrease(config)
	}
	config.Keys, config.OldKeys, err = s.loadOwn()
	if err != nil {
		return id, err
	}
	keys := slices.Concat(config.Keys, config.OldKeys)
	config.Profiles, err = s.profiles(keys)
	if err != nil {
		return id, err
	}
	id.PreShared = !slices.ContainsFunc(keys, func(k *cred.Key) bool { return k.PSK() == nil })
	if len(s.Trust) == 0 && !id.PreShared {
		return id, ErrNoTrust
	}
	id.Trust, err = keyfile.LoadTrustExcept(s.Trust, s.Distrust)
	if err != nil {
		return id, &IdentityError{slices.Concat(s.Trust, s.Distrust), err}
	}
	config.Trust = id.Trust
	id.EDHOC, err = edhoc.NewEndpoint(config)
	if err != nil {
		return id, fmt.Errorf("%s: %w", strings.Join(s.Keys, ", "), err)
	}
	id.Warnings = slices.Concat(s.idleWarnings(), expiryWarnings(keys, wallclock.Now()), id.trustWarnings())
	return id, nil
}

// Anchors returns the trusted CAs, which may be none.
func (id Identity) Anchors() *pki.Anchors {
	if anchors, ok := id.Trust.Anchors().(*pki.Anchors); ok {
		return anchors
	}
	return new(pki.Anchors)
}

// CheckSuccessor returns what would keep Replace from taking next.
func (id Identity) CheckSuccessor(next Identity) error {
	if (id.EDHOC == nil) != (next.EDHOC == nil) {
		return errors.New("a change between having keys and having none takes a restart")
	}
	if next.EDHOC == nil {
		return nil
	}
	for _, p := range next.EDHOC.Profiles() {
		if (edhoc.OSCOREParams{Hash: p.Suite.AppHash}).HKDF() == 0 {
			return fmt.Errorf("profile %v cannot key OSCORE, which has no HKDF for its application hash", p)
		}
	}
	return id.Anchors().CheckSuccessor(next.Anchors())
}

// Replace gives EDHOC and Trust the keys and the trust of next, while they are in use.
// It refuses a revocation list that is older than the one in force.
func (id Identity) Replace(next Identity) error {
	if err := id.CheckSuccessor(next); err != nil || id.EDHOC == nil {
		return err
	}
	id.EDHOC.Replace(next.EDHOC)
	id.Trust.Replace(next.Trust)
	return nil
}

func (s Settings) loadOwn() (keys, old []*cred.Key, err error) {
	keys, err = s.loadKeys(s.Keys)
	if err != nil || len(s.OldKeys) == 0 {
		return keys, nil, err
	}
	old, err = s.loadKeys(s.OldKeys)
	if err != nil {
		return nil, nil, err
	}
	for _, key := range old {
		if slices.ContainsFunc(keys, func(k *cred.Key) bool { return k.Credential().Equal(key.Credential()) }) {
			return nil, nil, fmt.Errorf("%v is given both as a key and as an old key", key)
		}
	}
	return keys, old, nil
}

func (s Settings) loadKeys(paths []string) ([]*cred.Key, error) {
	keys, err := keyfile.LoadKeys(paths...)
	if err != nil {
		return nil, &IdentityError{paths, err}
	}
	if s.Send == "" {
		return keys, nil
	}
	kind, err := cred.ParseKind(s.Send)
	if err != nil {
		return nil, &SettingError{err}
	}
	for i, key := range keys {
		keys[i], err = key.WithKind(kind)
		if err != nil {
			return nil, fmt.Errorf("--send: %w", err)
		}
	}
	return keys, nil
}
