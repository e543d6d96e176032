package edhoc

import (
	"crypto/subtle"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/crypto/redact"
	"github.com/tarn/tarn/internal/crypto/small"
)

// A Ticket is the key of [Session.Resumption] with all that binds it to its origin,
// so that an endpoint can resume under method psk without being configured for it.
// It works only under the cipher suite of its profile, and while the endpoint has
// that profile and that key of its own, and trusts the peer.
//
// Each side derives its own copy, and none is sent. The holder decides for how long
// and how often it may be used.
type Ticket struct {
	Secret []byte `json:"-"` // as a logger may encode it
	Kid    []byte
	// The rest describes the full handshake, however many resumptions ago it was.
	Profile    string
	Protection Protection
	Local      cred.Fingerprint
	Peer       *cred.Credential
}

// ticketSecrets guards the bytes of every ticket's Secret, which a handshake may read while
// they are erased. With a lock in the Ticket, Format could not be a method of its value.
var ticketSecrets sync.RWMutex

// Erase overwrites the secret, after which no handshake takes the ticket or a copy that
// shares its bytes. It is safe to call while handshakes are using it.
func (t *Ticket) Erase() {
	ticketSecrets.Lock()
	defer ticketSecrets.Unlock()
	clear(t.Secret)
}

// Format keeps the secret out of logs.
func (t Ticket) Format(f fmt.State, _ rune) { redact.As(f, fmt.Sprintf("ticket for %v", t.Peer)) }

// Ticket returns the ticket that resumes this session. Do not store or use it before
// the session is confirmed.
func (s *Session) Ticket() (*Ticket, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.prkOut == nil {
		return nil, errErased
	}
	t := &Ticket{Profile: s.offer.String(), Protection: s.protection, Local: s.own.credential.Fingerprint(), Peer: s.peer.credential}
	t.Secret, t.Kid = s.resumptionSecret()
	if s.resumed != nil {
		t.Profile = s.resumed.Profile
	}
	return t, nil
}

// Resumed returns the ticket from which the session was made, or nil.
func (s *Session) Resumed() *Ticket { return s.resumed }

// Resume is Initiate for a handshake under method psk, with the ticket as its key.
// As always under that method, only its next message authenticates the responder.
func (e *Endpoint) Resume(connID []byte, t *Ticket) (*Handshake, error) {
	e = e.current()
	suite, key, err := e.redeem(t)
	if err != nil {
		return nil, err
	}
	resuming := *e
	resuming.successor = new(atomic.Pointer[Endpoint])
	resuming.initiatorOffers = []*offer{newOffer(e.resumptionProfile(suite), []*cred.Key{key})}
	h := resuming.Initiate(connID)
	h.tickets = map[*cred.Key]*Ticket{key: t}
	return h, nil
}

// AcceptTickets lets a responder, before its first Next, be resumed with one of the
// tickets that lookup has for a kid. It returns h.
//
// If the endpoint has profiles with method psk, only tickets of their suites work:
// another suite would change what the holders of its pre-shared keys negotiate.
func (h *Handshake) AcceptTickets(lookup func(kid []byte) []*Ticket) *Handshake {
	h.lookupTickets = lookup
	return h
}

// resumptionProfile returns the profile under which the sessions of a suite are resumed.
func (e *Endpoint) resumptionProfile(suite Suite) Profile {
	if i := slices.IndexFunc(e.profiles, Profile.UsesPSK); i >= 0 {
		return Profile{e.profiles[i].Method, suite} // It may have been renumbered.
	}
	return Profile{pskMethod(), suite}
}

// resumptionOffers returns what a responder offers for a method that none of its profiles has.
func (h *Handshake) resumptionOffers(method int64) (offers []*offer) {
	if small.Build || h.lookupTickets == nil { // A small build lacks method psk.
		return nil
	}
	for _, origin := range h.endpoint.profiles {
		if p := h.endpoint.resumptionProfile(origin.Suite); p.Method.ID == method {
			offers = append(offers, newOffer(p, nil))
		}
	}
	return offers
}

// redeem returns the cipher suite and the key that a ticket stands for. The peer is
// checked later, as for any pre-shared key.
func (e *Endpoint) redeem(t *Ticket) (Suite, *cred.Key, error) {
	origin := slices.IndexFunc(e.profiles, func(p Profile) bool { return p.String() == t.Profile })
	own := slices.IndexFunc(e.config.Keys, func(k *cred.Key) bool { return k.Credential().Fingerprint() == t.Local })
	if origin < 0 || own < 0 {
		return Suite{}, nil, errors.New("edhoc: the ticket's profile or key is no longer in use")
	}
	suite := e.profiles[origin].Suite
	ticketSecrets.RLock()
	defer ticketSecrets.RUnlock()
	if subtle.ConstantTimeCompare(t.Secret, make([]byte, len(t.Secret))) == 1 {
		return Suite{}, nil, errors.New("edhoc: the ticket has been erased")
	}
	key, err := cred.NewPSK(e.config.Keys[own].Credential(), cred.PSK{
		Secret: t.Secret, Kid: t.Kid, Hash: suite.Hash, Peer: t.Peer, Classical: t.Protection != PostQuantum,
	})
	return suite, key, err
}

// ticketKeys returns the keys of a responder's tickets that have the kid and the selected suite.
func (h *Handshake) ticketKeys(kid []byte) (keys []*cred.Key) {
	if h.lookupTickets == nil {
		return nil
	}
	h.tickets = map[*cred.Key]*Ticket{}
	for _, t := range h.lookupTickets(kid) {
		suite, key, err := h.endpoint.redeem(t)
		if err != nil {
			continue
		}
		h.tickets[key] = t
		if suite.ID == h.offer.Suite.ID {
			keys = append(keys, key)
		}
	}
	return keys
}
