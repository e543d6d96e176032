package edhoc

import (
	"errors"
	"fmt"
	"slices"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/cbor"
)

// An attempt is what an initiator carries from one try to the next.
type attempt struct {
	suite        int // index into initiatorOffers
	key          int // index into the keys that are usable under that offer
	responder    int // index into knownResponders, under method ikr
	renegotiated bool
	request      keyRequest
}

// A selection is the numbers that a message_1 asks for.
type selection struct {
	method, suite int64
	known         bool
}

// suitesI lists the selected suite after all that are preferred to it, so that a
// responder can tell if a forged error made us pass over one (RFC 9528, Section 5.2.2).
func (h *Handshake) suitesI() []int64 {
	suites := slices.Clip(h.endpoint.config.GreaseSuites)
	for _, o := range h.endpoint.initiatorOffers[:h.attempt.suite+1] {
		suites = append(suites, o.Suite.ID)
	}
	return suites
}

// chooseOffer settles the initiator's profile and key, and that it knows whom to expect.
func (h *Handshake) chooseOffer() error {
	offers := h.endpoint.initiatorOffers
	if len(offers) == 0 {
		return internal(fmt.Errorf("under %v these keys can only respond", h.endpoint.profiles))
	}
	if len(h.own().connID) > maxConnID {
		return internal(fmt.Errorf("the connection identifier passes the limit of %d bytes", maxConnID))
	}
	h.offer = offers[h.attempt.suite]
	keys, err := h.initiatorKeys()
	if err != nil {
		return err
	}
	h.useKey(keys[min(h.attempt.key, len(keys)-1)])
	h.presentDefault()
	return nil
}

// initiatorKeys returns the keys, one or more, with which the expected peer can be approached.
func (h *Handshake) initiatorKeys() ([]*cred.Key, error) {
	if h.offer.UsesPSK() {
		return h.initiatorPSKs()
	}
	return h.offer.keys, h.endpoint.CheckExpectation()
}

func (h *Handshake) useKey(key *cred.Key) {
	h.key, h.own().id, h.own().credential = key, key.ID(), key.Credential()
	h.observeKey(key)
}

// Retry returns a new handshake to try after this one failed on the responder's
// error message, or nil if none is worth trying. It follows a wrong-suite error
// once, to the best of our own suites that the responder names, and an unknown
// credential to our next key. Under method ikr, a message_1 that the responder
// cannot open leads to the next of its keys that we trust. It also follows our own
// refusal of a responder that has said it has other keys. A forged error can thus
// lead only to what the Config allows, and the tries are bounded.
func (h *Handshake) Retry() *Handshake {
	next := h.attempt
	if h.nextRequest != nil {
		next.request = *h.nextRequest
		return h.retryWith(next)
	}
	e, ok := errors.AsType[*PeerError](h.err)
	if !ok || h.role != Initiator {
		return nil
	}
	request, otherKey := h.nextKeyRequest(e)
	switch {
	case otherKey:
		next.request = request
	case e.Suites != nil && !next.renegotiated:
		i := slices.IndexFunc(h.endpoint.initiatorOffers, func(o *offer) bool {
			return slices.Contains(e.Suites.Supported, o.Suite.ID)
		})
		if i < 0 || i == next.suite {
			return nil
		}
		next = attempt{suite: i, renegotiated: true}
	case e.Code == CodeUnknownCredential:
		next.key++
		if keys, err := h.initiatorKeys(); err != nil || next.key >= len(keys) {
			return nil
		}
	case h.offer.Method.isIKR() && h.message == 2 && e.Diagnostic == DiagnosticAuthentication:
		next.responder++
		if known, err := h.knownResponders(); err != nil || next.responder >= len(known) {
			return nil
		}
	default:
		return nil
	}
	return h.retryWith(next)
}

func (h *Handshake) retryWith(next attempt) *Handshake {
	retry := h.endpoint.Initiate(h.own().connID)
	retry.attempt, retry.reversed = next, h.reversed
	return retry
}

// acceptOffer settles the responder's profile from METHOD and SUITES_I alone, so
// that an unknown suite gets its own error whatever follows (RFC 9528, Section 5.2.3).
func (h *Handshake) acceptOffer(msg []byte) error {
	r := cbor.NewReader(msg)
	method, offered := r.Int(), readSuites(r)
	if r.Err() != nil {
		return malformed(r.Err())
	}
	h.asked = selection{method, offered[len(offered)-1], true}
	all := h.endpoint.offers[Responder]
	if len(all) == 0 {
		return internal(fmt.Errorf("under %v these keys can only initiate", h.endpoint.profiles))
	}
	offers := slices.DeleteFunc(slices.Clone(all), func(o *offer) bool { return o.Method.ID != method })
	if len(offers) == 0 {
		offers = h.resumptionOffers(method)
	}
	if len(offers) == 0 {
		if _, err := selectSuite(all, offered[len(offered)-1:]); err != nil {
			return err
		}
		return fmt.Errorf("%w: %d", ErrMethod, method)
	}
	selected, err := selectSuite(offers, offered)
	if err != nil {
		return err
	}
	h.offer = selected
	if len(selected.keys) > 0 {
		h.useKey(selected.keys[0])
		h.presentDefault()
	}
	return nil
}

// selectSuite accepts the last suite offered only if it is the first that we
// support. Otherwise the initiator may have been steered away from a better one.
func selectSuite(offers []*offer, offered []int64) (*offer, error) {
	for i, id := range offered {
		if j := slices.IndexFunc(offers, func(o *offer) bool { return o.Suite.ID == id }); j >= 0 {
			if i == len(offered)-1 {
				return offers[j], nil
			}
			break
		}
	}
	e := &SuiteError{Offered: offered}
	for _, o := range offers {
		if !slices.Contains(e.Supported, o.Suite.ID) {
			e.Supported = append(e.Supported, o.Suite.ID)
		}
	}
	return nil, e
}
