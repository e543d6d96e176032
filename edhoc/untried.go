package edhoc

import (
	"errors"
	"slices"

	"github.com/tarn/tarn/edhoc/cred"
)

// Untried explains a handshake that failed because message_1 was refused. It returns
// the built-in profiles that one of our keys fits, that the peer may accept, and that
// this handshake did not offer or allow. They rest on what an unauthenticated peer
// said, and may be weaker than those in use, so they are advice for a person.
func (h *Handshake) Untried() (untried []Profile) {
	for _, p := range h.peerMayAccept() {
		if p.Protection() >= h.endpoint.config.Require && !h.tried(p) && h.peerFits(p) {
			untried = append(untried, p)
		}
	}
	return untried
}

// peerMayAccept returns the profiles that a key fits and that agree with what the peer has said.
func (h *Handshake) peerMayAccept() []Profile {
	if h.role == Responder {
		if h.offer != nil || !h.asked.known {
			return nil
		}
		return h.fitting(func(p Profile) bool { return p.Method.ID == h.asked.method && p.Suite.ID == h.asked.suite })
	}
	refusal, ok := errors.AsType[*PeerError](h.err)
	switch {
	case !ok || h.message != 2 || Refused(h.err):
		return nil
	case refusal.Suites != nil:
		return h.fitting(func(p Profile) bool { return slices.Contains(refusal.Suites.Supported, p.Suite.ID) })
	}
	// EDHOC has no error code for a wrong method, and each stack has its own text.
	return h.fitting(func(p Profile) bool { return p.Suite.ID == h.offer.Suite.ID })
}

// fitting returns the wanted profiles under which one of our keys can play our role.
func (h *Handshake) fitting(wanted func(Profile) bool) (found []Profile) {
	keys := h.endpoint.config.Keys
	for _, method := range Methods() {
		for _, e := range suiteTable {
			if !wanted(Profile{method, Suite{ID: e.id}}) {
				continue
			}
			for _, key := range keys {
				if p := (Profile{method, e.suite(key.Schemes())}); p.Validate() == nil && p.fits(key, h.role) {
					found = append(found, p)
					break
				}
			}
		}
	}
	return found
}

func (h *Handshake) tried(p Profile) bool {
	offers := h.endpoint.offers[Responder]
	if h.role == Initiator {
		offers = h.endpoint.initiatorOffers
	}
	return slices.ContainsFunc(offers, func(o *offer) bool { return o.Method == p.Method && o.Suite.ID == p.Suite.ID })
}

// peerFits is false if an initiator holds the responder's credentials, and none fits p.
func (h *Handshake) peerFits(p Profile) bool {
	if h.role == Responder {
		return true
	}
	known, _ := h.endpoint.config.Trust.Expect(h.endpoint.config.Peer)
	return len(known) == 0 || slices.ContainsFunc(known, func(c *cred.Credential) bool { return p.FitsCredential(c, Responder) })
}
