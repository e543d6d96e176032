package edhoc

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/cbor"
	"github.com/tarn/tarn/internal/crypto/aead"
)

// An Endpoint is a checked Config, from which handshakes start. It changes only
// through Replace, and is safe for concurrent use.
type Endpoint struct {
	// successor holds the endpoint that has taken this one's place, if any. Every
	// exported method starts from current.
	successor *atomic.Pointer[Endpoint]

	config   Config
	profiles []Profile
	offers   [2][]*offer // by role, in order of preference
	// initiatorOffers are those of the most preferred method, in their fixed order.
	initiatorOffers []*offer
	profileNames    map[string]bool
	own             map[cred.Fingerprint]bool
	old             map[cred.Fingerprint]bool
	pskByKid        map[string][]*cred.Key
	pskPeers        map[cred.Fingerprint]bool
}

// An offer is a profile with its algorithms looked up and the keys that fit it in one role.
type offer struct {
	Profile
	aead *aead.Algorithm
	hash *hashAlgorithm
	keys []*cred.Key
	// presented says that a server picks its key, and choices are those that a client may
	// ask for; see keychoice.go.
	presented bool
	choices   []*cred.Key
	// ciphertextHead makes a CBOR item of G_Y or any other ciphertext of the suite's KEM.
	ciphertextHead []byte
}

func newOffer(p Profile, keys []*cred.Key) *offer {
	head := cbor.AppendHead(nil, cbor.Bytes, uint64(p.Suite.KEM.Info().CiphertextSize))
	return &offer{p, aead.ByID(p.Suite.AEAD), hashes[p.Suite.Hash], keys, presentsKey(p), keyChoices(p, keys), head}
}

// NewEndpoint checks that every profile has a key and every key a profile, and
// that no number stands for two things.
func NewEndpoint(config Config) (*Endpoint, error) {
	config.Keys = slices.Concat(config.Keys, config.OldKeys)
	if config.MaxMessageSize < 0 || slices.Contains(config.Keys, nil) {
		return nil, errors.New("edhoc: a Config cannot have a negative MaxMessageSize or a nil key")
	}
	config.MaxMessageSize = cmp.Or(config.MaxMessageSize, DefaultMaxMessageSize)
	e := &Endpoint{
		successor: new(atomic.Pointer[Endpoint]), config: config,
		profileNames: map[string]bool{}, own: map[cred.Fingerprint]bool{}, old: map[cred.Fingerprint]bool{},
		pskByKid: map[string][]*cred.Key{}, pskPeers: map[cred.Fingerprint]bool{},
	}
	if config.Trust == nil {
		e.config.Trust = &cred.Set{}
	}
	for _, key := range config.OldKeys {
		e.old[key.Credential().Fingerprint()] = true
	}
	profiles := config.Profiles
	for _, key := range config.Keys {
		if err := e.addKey(key, config.Trust != nil); err != nil {
			return nil, err
		}
		if len(config.Profiles) == 0 {
			p, err := profileOf(key, key.Schemes())
			if err != nil {
				return nil, fmt.Errorf("%w; set Config.Profiles", err)
			}
			profiles = append(profiles, p)
		}
	}
	if len(profiles) == 0 {
		return nil, errors.New("edhoc: an endpoint needs a key")
	}
	for _, p := range profiles {
		if err := e.addProfile(p); err != nil {
			return nil, err
		}
	}
	for _, key := range config.Keys {
		if !slices.ContainsFunc(e.profiles, func(p Profile) bool { return p.fits(key, Initiator) || p.fits(key, Responder) }) {
			return nil, &KeyError{key, fmt.Sprintf("fits none of the profiles %v", e.profiles)}
		}
	}
	for _, o := range e.offers[Initiator] {
		if o.Method == e.offers[Initiator][0].Method {
			e.initiatorOffers = append(e.initiatorOffers, o)
		}
	}
	return e, nil
}

// A KeyError reports which of a Config's keys cannot be used.
type KeyError struct {
	Key     *cred.Key
	Problem string
}

func (e *KeyError) Error() string { return fmt.Sprintf("edhoc: the key %v %s", e.Key, e.Problem) }

func (e *Endpoint) addKey(key *cred.Key, haveTrust bool) error {
	e.own[key.Credential().Fingerprint()] = true
	psk := key.PSK()
	if psk != nil && psk.Peer.Symmetric() {
		e.pskPeers[psk.Peer.Fingerprint()] = true
	} else if !haveTrust {
		return &KeyError{key, "needs trusted credentials to check peers against"}
	}
	if psk != nil {
		e.pskByKid[string(psk.Kid)] = append(e.pskByKid[string(psk.Kid)], key)
	}
	return nil
}

func (e *Endpoint) addProfile(p Profile) error {
	if err := p.Validate(); err != nil {
		return err
	}
	if p.Protection() < e.config.Require {
		return fmt.Errorf("edhoc: profile %v is not allowed: it is %v", p, p.Protection())
	}
	for _, q := range e.profiles {
		sameSuite, sameMethod := q.Suite.ID == p.Suite.ID, q.Method.ID == p.Method.ID
		switch {
		case sameSuite && !q.Suite.sameAlgorithms(p.Suite):
			return fmt.Errorf("edhoc: cipher suites %s and %s both have the number %d; renumber one", q.Suite.Name, p.Suite.Name, p.Suite.ID)
		case sameMethod && q.Method != p.Method:
			return fmt.Errorf("edhoc: methods %s and %s both have the number %d; renumber one", q.Method.Name, p.Method.Name, p.Method.ID)
		case sameSuite && sameMethod:
			return nil
		}
	}
	usable := false
	for _, role := range []Role{Initiator, Responder} {
		keys := e.keysFor(p, role)
		if len(keys) > 0 || role == Responder && p.UsesPSK() && e.config.LookupPSK != nil {
			e.offers[role] = append(e.offers[role], newOffer(p, keys))
			usable = true
		}
	}
	if !usable {
		return fmt.Errorf("edhoc: profile %v fits none of the keys %v", p, e.config.Keys)
	}
	e.profiles = append(e.profiles, p)
	e.profileNames[p.String()] = true
	return nil
}

// keysFor puts the keys that were made for a profile before those that merely fit it.
func (e *Endpoint) keysFor(p Profile, role Role) []*cred.Key {
	var made, fitting []*cred.Key
	name := p.String()
	for _, key := range e.config.Keys {
		switch {
		case !p.fits(key, role):
		case key.Profile() == name || key.Profile() == "":
			made = append(made, key)
		default:
			fitting = append(fitting, key)
		}
	}
	return append(made, fitting...)
}

// Replace gives e the Config of other, in one step, while e is in use. A handshake
// that has begun ends under the Config that it began with; Check and Owns then
// say whether its session may stand.
func (e *Endpoint) Replace(other *Endpoint) { e.successor.Store(other.current()) }

func (e *Endpoint) current() *Endpoint {
	if next := e.successor.Load(); next != nil {
		return next
	}
	return e
}

// Keys returns Config.Keys, followed by Config.OldKeys.
func (e *Endpoint) Keys() []*cred.Key { return slices.Clone(e.current().config.Keys) }

// Old reports whether a fingerprint is that of one of Config.OldKeys.
func (e *Endpoint) Old(f cred.Fingerprint) bool { return e.current().old[f] }

// Uses reports whether one of the profiles in use has that name.
func (e *Endpoint) Uses(profile string) bool { return e.current().profileNames[profile] }

// Profiles returns the profiles in use, most preferred first.
func (e *Endpoint) Profiles() []Profile { return slices.Clone(e.current().profiles) }

// Schemes returns the algorithms of the profiles in use. A transport reads the
// credentials of its stored sessions with them, and so links no others.
func (e *Endpoint) Schemes() (s cred.Schemes) {
	for _, p := range e.current().profiles {
		s = s.With(p.Suite.KEM, p.Suite.Signature)
	}
	return s
}

// Message4 reports whether three-message methods end with message_4.
func (e *Endpoint) Message4() bool { return e.current().config.Message4 }

// MaxMessageSize returns the limit on a message, so that a transport can stop collecting one.
func (e *Endpoint) MaxMessageSize() int { return e.current().config.MaxMessageSize }
