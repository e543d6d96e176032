package endpoint

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/edhoc/cred/keyfile"
	"github.com/tarn/tarn/internal/crypto/wallclock"
)

// ErrNoTrust reports a key that cannot be used without trusted credentials.
var ErrNoTrust = Invalid("--trust is required")

// An IdentityError reports that keys or trusted credentials cannot be loaded.
type IdentityError struct {
	Paths []string // Settings.Keys or Settings.Trust
	Err   error
}

func (e *IdentityError) Error() string { return e.Err.Error() }
func (e *IdentityError) Unwrap() error { return e.Err }

// An Identity is an endpoint's keys and trust, loaded.
type Identity struct {
	// EDHOC is nil if there are no keys.
	EDHOC *edhoc.Endpoint
	// Trust is in use by EDHOC. Replace its content to reload it.
	Trust *cred.Set
	// Keys are those of EDHOC.
	Keys []*cred.Key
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
	config.Keys, err = s.loadKeys()
	if err != nil {
		return id, err
	}
	config.Profiles, err = s.profiles(config.Keys)
	if err != nil {
		return id, err
	}
	id.Keys = config.Keys
	id.PreShared = !slices.ContainsFunc(config.Keys, func(k *cred.Key) bool { return k.PSK() == nil })
	if len(s.Trust) == 0 && !id.PreShared {
		return id, ErrNoTrust
	}
	id.Trust, err = keyfile.LoadTrust(s.Trust...)
	if err != nil {
		return id, &IdentityError{s.Trust, err}
	}
	config.Trust = id.Trust
	id.EDHOC, err = edhoc.NewEndpoint(config)
	if err != nil {
		return id, fmt.Errorf("%s: %w", strings.Join(s.Keys, ", "), err)
	}
	id.Warnings = slices.Concat(s.idleWarnings(), expiryWarnings(config.Keys, wallclock.Now()), id.trustWarnings())
	return id, nil
}

func (s Settings) loadKeys() ([]*cred.Key, error) {
	keys, err := keyfile.LoadKeys(s.Keys...)
	if err != nil {
		return nil, &IdentityError{s.Keys, err}
	}
	if s.Send == "" {
		return keys, nil
	}
	kind, err := cred.ParseKind(s.Send)
	if err != nil {
		return nil, &SettingError{err}
	}
	for i, key := range keys {
		if keys[i], err = key.WithKind(kind); err != nil {
			return nil, fmt.Errorf("--send: %w", err)
		}
	}
	return keys, nil
}
