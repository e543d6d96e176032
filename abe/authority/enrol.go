package authority

import (
	"errors"
	"fmt"

	"github.com/tarn/tarn/abe"
)

// An Enrolment lets a peer fetch keys.
type Enrolment struct {
	// Peer is an id that only the peer can prove, such as its credential's
	// fingerprint. A peer has one holder, and a holder one peer.
	Peer string
	// Request without an address names a holder that is recorded already. With one
	// it records the holder as [Authority.Issue] would, and makes no key.
	Request
	// Sealer records a holder of no attributes, who gets public keys only and can
	// be revoked like any other. It excludes Address and FromNow.
	Sealer bool
}

// Enrol lets a peer fetch public keys, and its holder's key through
// [Authority.IssueTo].
func (a *Authority) Enrol(e Enrolment) (Report, error) {
	report, err := a.EnrolAll([]Enrolment{e})
	if one, ok := errors.AsType[*EnrolmentError](err); ok {
		err = one.Err
	}
	return report, err
}

// An EnrolmentError says which element of a list could not be enrolled.
type EnrolmentError struct {
	Index int // from 0
	Err   error
}

// Error counts the enrolments from 1.
func (e *EnrolmentError) Error() string { return fmt.Sprintf("enrolment %d: %v", e.Index+1, e.Err) }

// Unwrap returns the cause.
func (e *EnrolmentError) Unwrap() error { return e.Err }

// EnrolAll is [Authority.Enrol] for many peers, as one change that rotates at most once.
// If one fails, none is enrolled, and the error is an [*EnrolmentError].
func (a *Authority) EnrolAll(list []Enrolment) (Report, error) {
	return a.update(func(s *state) (err error) {
		holders := make([]*Holder, len(list))
		for i, e := range list {
			holders[i], err = s.enrol(e, a.Scheme())
			if err != nil {
				return &EnrolmentError{i, err}
			}
		}
		s.unregistered = true
		return s.checkIssuable(holders)
	})
}

func (s *state) enrol(e Enrolment, scheme abe.Description) (*Holder, error) {
	switch {
	case e.Peer == "":
		return nil, errors.New("the peer's id is empty")
	case e.Sealer && (e.Address.Kind() != 0 || e.FromNow):
		return nil, errors.New("a sealer gets no key of its own, so it has no address and no first epoch")
	}
	if other := s.peers[e.Peer]; other != nil && other.Status == StatusRevoked && e.Replace {
		// The credential passes from its revoked holder to this name, which may be new.
		s.unenrol(other)
		_, err := s.holder(e.Name)
		e.Replace = err == nil
	}
	h, err := s.recordEnrolled(e, scheme)
	if err != nil {
		return nil, err
	}
	if h.Peer != "" && h.Peer != e.Peer {
		return nil, fmt.Errorf("%w: %q is enrolled with another credential", ErrNameTaken, h.Name)
	}
	if other := s.peers[e.Peer]; other != nil && other != h {
		return nil, fmt.Errorf("the credential belongs to %q (%v); a credential has one holder", other.Name, other.Status)
	}
	h.Peer, s.peers[e.Peer] = e.Peer, h
	return h, nil
}

func (s *state) unenrol(h *Holder) {
	delete(s.peers, h.Peer)
	h.Peer, h.Seals = "", 0
}

func (s *state) recordEnrolled(e Enrolment, scheme abe.Description) (*Holder, error) {
	switch {
	case e.Sealer:
		return s.record(e.Request)
	case e.Address.Kind() != 0:
		return s.recordReader(e.Request, scheme)
	}
	h, err := s.holder(e.Name)
	if err != nil {
		return nil, err
	}
	since := h.Since // moving to another device opens no older object
	e.Address = h.Address
	if _, err := s.record(e.Request); err != nil {
		return nil, err
	}
	h.Since = max(h.Since, since)
	return h, nil
}

// checkIssuable finds a misspelt attribute now, rather than when a device asks for
// its key, by issuing one key for each distinct grant. Where keys pool, the holder's name
// is a part of the key.
func (s *state) checkIssuable(holders []*Holder) error {
	type distinct struct {
		kind          abe.AddressKind
		address, name string
		since         uint32
	}
	tried := map[distinct]bool{}
	for i, h := range holders {
		grant := h.grant()
		grant.Since = min(grant.Since, s.master.Info().Epoch) // any rotation comes later
		d := distinct{kind: h.Address.Kind(), address: addressText(h.Address), since: grant.Since}
		if s.pools {
			d.name = h.Name
		}
		if d.kind == 0 || tried[d] {
			continue
		}
		if _, err := s.master.Issue(grant); err != nil {
			return &EnrolmentError{i, err}
		}
		tried[d] = true
	}
	return nil
}

// registerEnrolled stores now what a device's fetch would add to the master key.
func (s *state) registerEnrolled() error {
	registrar, ok := s.master.(abe.Registrar)
	if !ok || !s.unregistered {
		return nil
	}
	for _, h := range s.peers {
		if h.Status == StatusRevoked || h.Address.Kind() == 0 {
			continue
		}
		if err := registrar.Register(h.grant()); err != nil {
			return fmt.Errorf("%q: %w", h.Name, err)
		}
	}
	return nil
}
