package authority

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/policy"
)

var (
	// ErrUnknownHolder reports a name or credential that the authority has no
	// record of.
	ErrUnknownHolder = errors.New("no such holder")

	// ErrRevoked reports a holder who gets no more keys.
	ErrRevoked = errors.New("the holder is revoked")

	// ErrNoAttributes reports a holder who has nothing to be issued a key for.
	ErrNoAttributes = errors.New("the holder only seals, or all of its attributes were deleted")

	// ErrNameTaken reports a name that is recorded for something else.
	ErrNameTaken = errors.New("the name is taken")
)

const maxNameLength = 255

// A Status says how a holder's latest key stands.
type Status uint8

// The states of a holder.
const (
	StatusEnrolled Status = iota // no key has been issued yet
	StatusCurrent                // the key opens all that it should
	StatusOutdated               // the key needs refreshing
	StatusRevoked
)

// String returns the status as a listing shows it.
func (s Status) String() string {
	switch s {
	case StatusEnrolled:
		return "enrolled"
	case StatusCurrent:
		return "current"
	case StatusOutdated:
		return "must refresh"
	}
	return "revoked"
}

// A Holder is the authority's record of one key's owner.
type Holder struct {
	Name    string
	Status  Status
	Address abe.Address // what its keys are issued for, in today's names; zero for a sealer
	Since   uint32      // the first epoch that its keys open
	Epoch   uint32      // when its latest key was issued
	// Peer identifies who may fetch the key, and is empty if nobody may. See
	// [Authority.Enrol].
	Peer string
	// Seals is a revision whose secrets, or later ones, its device seals with. It is zero
	// unless the device is known to seal.
	Seals uint64
	// Behind is set for a sealer that is not known to have the current secrets, so that
	// revoked keys may open what it seals.
	Behind bool

	admitted uint64 // the revision in which it was recorded, or last replaced
	due      uint64 // a key from before this revision lacks something
	// heldMore is set if its keys, from Since on, may hold attributes that Address
	// does not show. It is stored only where a holder's keys pool.
	heldMore bool
}

// hasKey reports whether the holder has a key that is not revoked.
func (h *Holder) hasKey() bool { return h.Status == StatusCurrent || h.Status == StatusOutdated }

func (h *Holder) mustRefresh() bool { return h.Status == StatusOutdated && h.Address.Kind() != 0 }

// behind is [Holder.Behind] for an authority whose secrets date from the revision rotated.
func (h *Holder) behind(rotated uint64) bool {
	switch {
	case h.Status == StatusRevoked || h.Peer == "":
		return false
	case h.Seals == 0: // it may have been given a file when it was enrolled
		return h.Address.Kind() == 0 && h.admitted < rotated
	}
	return h.Seals < rotated
}

func (h *Holder) grant() abe.Grant {
	return abe.Grant{Holder: h.Name, Address: h.Address, Since: h.Since}
}

// A Request asks for a holder to be recorded.
type Request struct {
	Name    string // compared and recorded in Unicode normal form C
	Address abe.Address
	// FromNow keeps the holder's keys from opening anything sealed so far. That
	// takes a rotation, after which the other holders must refresh.
	FromNow bool
	// Replace lets Name be one that is revoked, or recorded for another address.
	// The key that it had is revoked, and its device, which may be what was lost, is
	// no longer enrolled. Where a holder's keys pool ([abe.Description.Pools]), one
	// that gives up an attribute opens nothing sealed before. Nor does one that gains
	// an attribute, if its earlier keys may hold one that the record no longer shows.
	//
	// If there is nothing to replace, the error wraps [ErrUnknownHolder].
	Replace bool
}

// Issue records a holder and returns the file of its key. Repeating a request
// issues the key again.
func (a *Authority) Issue(req Request) (key []byte, report Report, err error) {
	return a.issueFor(func(s *state) (*Holder, error) { return s.recordReader(req, a.Scheme()) })
}

// Refresh issues a holder's key again, for its recorded address. The new key opens
// what the old one did, unless that has been pruned, and what is sealed now.
func (a *Authority) Refresh(name string) (key []byte, report Report, err error) {
	return a.issueFor(func(s *state) (*Holder, error) { return s.holder(name) })
}

// RefreshOutdated refreshes every holder who must, as one change, and passes each
// key to deliver. If that fails, all of them stay marked as outdated.
func (a *Authority) RefreshOutdated(deliver func(name string, key []byte) error) (Report, error) {
	return a.update(func(s *state) error {
		for _, h := range s.sorted() {
			if !h.mustRefresh() {
				continue
			}
			key, err := s.issue(h)
			if err != nil {
				return fmt.Errorf("%q: %w", h.Name, err)
			}
			if err := deliver(h.Name, key); err != nil {
				return err
			}
		}
		return nil
	})
}

// issueFor returns a key only once the authority has stored its record.
func (a *Authority) issueFor(find func(*state) (*Holder, error)) (key []byte, report Report, err error) {
	report, err = a.update(func(s *state) error {
		h, err := find(s)
		if err == nil {
			key, err = s.issue(h)
		}
		return err
	})
	if err != nil {
		return nil, Report{}, err
	}
	return key, report, nil
}

func (s *state) holder(name string) (*Holder, error) {
	// The two Unicode spellings of a name are one, as they are to the schemes.
	h, found := s.holders[norm.NFC.String(name)]
	if !found {
		return nil, fmt.Errorf("%q: %w", name, ErrUnknownHolder)
	}
	return h, nil
}

// recordReader is record for a holder who is to get a key.
func (s *state) recordReader(req Request, scheme abe.Description) (*Holder, error) {
	if err := req.Address.Require(scheme.IssuesFor); err != nil {
		return nil, err
	}
	return s.record(req)
}

func (s *state) record(req Request) (*Holder, error) {
	req.Name = norm.NFC.String(req.Name)
	if req.Name == "" || len(req.Name) > maxNameLength || !utf8.ValidString(req.Name) {
		return nil, fmt.Errorf("a holder's name is 1 to %d bytes of UTF-8", maxNameLength)
	}
	if strings.TrimSpace(req.Name) != req.Name { // it would be listed like another, and missed by a revocation
		return nil, fmt.Errorf("the name %q starts or ends with a space", req.Name)
	}
	if _, err := parseAddress(req.Address.Kind(), addressText(req.Address)); err != nil {
		return nil, err
	}
	h, found := s.holders[req.Name]
	if !found && req.Replace { // a success would say that some key has been revoked
		return nil, fmt.Errorf("%q: %w, so no key was replaced", req.Name, ErrUnknownHolder)
	}
	if !found {
		h = &Holder{Name: req.Name, Address: req.Address, Since: s.firstUnforgottenEpoch(), admitted: s.revision, due: s.revision}
		s.holders[h.Name] = h
	}
	same := h.Address.Kind() == req.Address.Kind() && addressText(h.Address) == addressText(req.Address)
	switch {
	case h.Status == StatusRevoked && !req.Replace:
		return nil, fmt.Errorf("%q: %w", h.Name, ErrRevoked)
	case !same && !req.Replace:
		return nil, fmt.Errorf("%w: %q is recorded for %s", ErrNameTaken, h.Name, cmp.Or(h.Address.String(), "no attributes"))
	case req.Replace:
		if err := s.replace(h, req.Address); err != nil {
			return nil, err
		}
	}
	if req.FromNow {
		if err := s.rotate("issue a key from now on", h.reach()); err != nil {
			return nil, err
		}
		h.Since = s.epoch()
	}
	return h, nil
}

// replace revokes what h has, and records it anew for the address.
func (s *state) replace(h *Holder, to abe.Address) error {
	if err := s.withdraw("take back the key that the holder has", h); err != nil {
		return err
	}
	// Raise the revision even if nothing was rotated, so that restoring an earlier
	// backup is noticed. Revoking the holder in that backup would miss its new key.
	s.publicChanged()
	had, gets := h.Address.Attributes, to.Attributes
	switch {
	case !s.pools:
		h.Since = 0
	case !s.includes(gets, had), h.heldMore && !s.includes(had, gets):
		// The old key and the new work together, so they must share no epoch. In one that
		// they shared, they would satisfy a policy that needs an attribute from each.
		h.Since, h.heldMore = s.epoch(), false
	}
	s.unenrol(h)
	h.Status, h.Address, h.admitted, h.due = StatusEnrolled, to, s.revision, s.revision
	return nil
}

// includes reports whether a key for the attributes a holds all that one for b does.
func (s *state) includes(a, b policy.Set) bool {
	// An unknown attribute is refused when the key is issued.
	a, _ = s.structure().Expand(a)
	b, _ = s.structure().Expand(b)
	return !slices.ContainsFunc(b.Attributes(), func(held policy.Attribute) bool { return !a.Contains(held) })
}

// issue makes h's key, and records that.
func (s *state) issue(h *Holder) ([]byte, error) {
	if err := s.finishRotation(); err != nil {
		return nil, err
	}
	key, err := s.userKey(h)
	if err == nil {
		h.Status, h.Epoch = StatusCurrent, s.master.Info().Epoch
	}
	return key, err
}

func (s *state) userKey(h *Holder) ([]byte, error) {
	switch {
	case h.Status == StatusRevoked:
		return nil, fmt.Errorf("%q: %w", h.Name, ErrRevoked)
	case h.Address.Kind() == 0:
		return nil, fmt.Errorf("%q: %w", h.Name, ErrNoAttributes)
	}
	key, err := s.master.Issue(h.grant())
	if err != nil {
		return nil, err
	}
	return s.keyFile(key, abe.Notes{Holder: h.Name, Scope: h.Address.String(), Revision: s.revision})
}
