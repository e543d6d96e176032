package cred

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tarn/tarn/internal/cbor"
	"github.com/tarn/tarn/internal/crypto/small"
	"github.com/tarn/tarn/internal/crypto/wallclock"
)

// A Set trusts a list of credentials and, optionally, the certificates that
// some anchors issued. Its lookups take constant time. The zero Set trusts nobody.
type Set struct {
	// Now is the clock for validity periods; nil means time.Now. Set it before first use.
	Now func() time.Time

	current atomic.Pointer[index]
}

// An index never changes once it is in a Set.
type index struct {
	all          []*Credential
	byDigest     map[Fingerprint]*Credential
	byKid        map[string][]*Credential
	byName       map[string][]*Credential
	byHost       map[string][]*Credential
	byThumbprint map[int64]func() map[string][]*Credential // built on first use
	anchors      Anchors
	anchorsID    *anchorsID
	distrusted   map[Fingerprint]bool
	advice       func(chain [][]byte) string
}

// An anchorsID stands for some anchors by its address, and does not keep them in memory.
type anchorsID struct{ _ byte }

// A DuplicateKidError reports two KEM keys with one kid. The KEM methods must
// pick the peer's key before any MAC can confirm it, so they cannot try both.
type DuplicateKidError struct{ First, Second *Credential }

func (e *DuplicateKidError) Error() string {
	return fmt.Sprintf("%v and %v both have the kid %x, which KEM keys cannot share", e.First, e.Second, e.First.kid)
}

// NewSet returns a Set that trusts the given credentials. Repeats count once.
func NewSet(trusted ...*Credential) (*Set, error) {
	x := &index{
		byDigest: map[Fingerprint]*Credential{}, byKid: map[string][]*Credential{}, byName: map[string][]*Credential{},
		byHost: map[string][]*Credential{}, byThumbprint: map[int64]func() map[string][]*Credential{},
	}
	for _, c := range trusted {
		if err := x.add(c); err != nil {
			return nil, err
		}
	}
	for alg, thumbprint := range thumbprints {
		x.byThumbprint[alg] = sync.OnceValue(func() map[string][]*Credential {
			m := map[string][]*Credential{}
			for _, c := range x.all {
				if c.chain != nil {
					t := string(thumbprint(c.chain[0]))
					m[t] = append(m[t], c)
				}
			}
			return m
		})
	}
	s := &Set{}
	s.current.Store(x)
	return s, nil
}

func (x *index) add(c *Credential) error {
	if sharing := x.byKid[string(c.kid)]; c.kid != nil && !slices.ContainsFunc(sharing, c.Equal) {
		if i := slices.IndexFunc(sharing, isKEM); i >= 0 && isKEM(c) {
			return &DuplicateKidError{sharing[i], c}
		}
		x.byKid[string(c.kid)] = append(sharing, c)
	}
	if x.byDigest[c.digest] != nil {
		return nil
	}
	x.all, x.byDigest[c.digest] = append(x.all, c), c
	for _, name := range c.names {
		x.byName[name] = append(x.byName[name], c)
	}
	for _, host := range c.hosts {
		x.byHost[host] = append(x.byHost[host], c)
	}
	return nil
}

// named returns the credentials for which HasName is true.
func (x *index) named(name string) []*Credential {
	found := slices.DeleteFunc(slices.Clone(x.byName[name]), func(c *Credential) bool { return !c.HasName(name) })
	if small.Build { // It reads no certificate.
		return found
	}
	for _, host := range hostsMatching(name) {
		for _, c := range x.byHost[host] {
			if !slices.Contains(found, c) {
				found = append(found, c)
			}
		}
	}
	return found
}

func isKEM(c *Credential) bool { return c.key.kem != nil && !c.key.kem.Info().DiffieHellman }

// With returns a Set that also trusts c, and prefers it to the others of its name.
func (s *Set) With(c *Credential) (*Set, error) {
	old := s.index()
	t, err := NewSet(append([]*Credential{c}, old.all...)...)
	if err != nil {
		return nil, err
	}
	x := t.index() // Nobody else has it yet.
	x.anchors, x.anchorsID, x.distrusted, x.advice = old.anchors, old.anchorsID, old.distrusted, old.advice
	return s.with(x), nil
}

// WithAnchors returns a Set that also trusts whoever holds a valid certificate under the anchors.
func (s *Set) WithAnchors(anchors Anchors) *Set {
	x := *s.index()
	x.anchors, x.anchorsID = anchors, new(anchorsID)
	return s.with(&x)
}

// Anchors returns what WithAnchors was given, or nil.
func (s *Set) Anchors() Anchors { return s.index().anchors }

// Distrusting returns a Set that refuses the keys with these fingerprints, whatever
// credential they come in, in place of any that s refuses.
func (s *Set) Distrusting(keys []Fingerprint) *Set {
	x := *s.index()
	x.distrusted = map[Fingerprint]bool{}
	for _, f := range keys {
		x.distrusted[f] = true
	}
	return s.with(&x)
}

// Distrusts reports whether the key with that fingerprint is refused. An endpoint also
// asks this of the peer of a pre-shared key, which needs no other trust.
func (s *Set) Distrusts(f Fingerprint) bool { return s.index().distrusted[f] }

func distrusted(c *Credential) error { return fmt.Errorf("%w: %v is distrusted", ErrUntrusted, c) }

// WithAdvice returns a Set that adds the text of advice, unless it is empty, to each
// refusal that another anchor might have avoided. advice is called concurrently, with
// a peer's unverified chain, or with nil if Expect finds nobody of a name.
func (s *Set) WithAdvice(advice func(chain [][]byte) string) *Set {
	x := *s.index()
	x.advice = advice
	return s.with(&x)
}

func (s *Set) with(x *index) *Set {
	t := &Set{Now: s.Now}
	t.current.Store(x)
	return t
}

func (x *index) advised(err error, chain [][]byte) error {
	if err == nil || x.advice == nil {
		return err
	}
	if advice := x.advice(chain); advice != "" {
		return fmt.Errorf("%w; %s", err, advice)
	}
	return err
}

// Replace makes s trust what other does, in one step, while s is in use.
func (s *Set) Replace(other *Set) { s.current.Store(other.index()) }

// Credentials returns the credentials that are trusted one by one.
func (s *Set) Credentials() []*Credential {
	x := s.index()
	return slices.DeleteFunc(slices.Clone(x.all), func(c *Credential) bool { return x.distrusted[c.fingerprint] })
}

// Empty reports whether the Set trusts nobody.
func (s *Set) Empty() bool {
	x := s.index()
	return len(x.all) == 0 && x.anchors == nil
}

func (s *Set) index() *index {
	if x := s.current.Load(); x != nil {
		return x
	}
	return &index{}
}

func (s *Set) now() time.Time {
	if s.Now != nil {
		return s.Now()
	}
	return wallclock.Now()
}

// Lookup implements Trust. A credential sent by value must be in the set or
// lead to an anchor: being presented earns it nothing (RFC 9528, Section 9.8).
func (s *Set) Lookup(id ID) ([]*Credential, error) {
	x := s.index()
	var found []*Credential
	switch id.kind {
	case KID:
		found = x.byKid[string(id.value)]
	case X5T:
		if byThumbprint := x.byThumbprint[id.hash]; byThumbprint != nil {
			found = byThumbprint()[string(id.value)]
		}
	case KCCS, X5Chain:
		c, err := x.byValue(id, s.now())
		if err != nil {
			return nil, err
		}
		found = []*Credential{c}
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("%w, %v", ErrUnknown, id)
	}
	return s.valid(found)
}

func (x *index) byValue(id ID, now time.Time) (*Credential, error) {
	raw := id.value
	if id.kind == X5Chain {
		raw = cbor.AppendBytes(nil, id.chain[0])
	}
	if c := x.byDigest[sha256.Sum256(raw)]; c != nil {
		return c, nil
	}
	if id.kind == X5Chain && x.anchors != nil {
		c, err := x.anchors.Verify(id.chain, now)
		if err == nil && c.acceptedBy != nil {
			c.acceptedBy.Store(x.anchorsID)
		}
		return c, x.advised(err, id.chain)
	}
	if id.kind == X5Chain {
		err := fmt.Errorf("%w: the certificate that it sent as %v is not among the trusted ones, and no CA is trusted", ErrUntrusted, id)
		return nil, x.advised(err, id.chain)
	}
	return nil, fmt.Errorf("%w: the credential that it sent as %v is not among the trusted ones", ErrUntrusted, id)
}

// valid returns those in their validity period that are not distrusted, or why the last of them is not.
func (s *Set) valid(found []*Credential) (valid []*Credential, err error) {
	now := s.now()
	for _, c := range found {
		if s.Distrusts(c.fingerprint) {
			err = distrusted(c)
		} else if err = c.ValidAt(now); err == nil {
			valid = append(valid, c)
		}
	}
	if len(valid) > 0 {
		return valid, nil
	}
	return nil, err
}

// Check implements Trust. A certificate stays trusted while the anchor that it led to
// does, and would accept its chain today. That is asked once for each change of the anchors.
func (s *Set) Check(c *Credential) error {
	x := s.index()
	if x.distrusted[c.fingerprint] {
		return distrusted(c)
	}
	if !c.notBefore.IsZero() || !c.notAfter.IsZero() { // spares most requests a look at the clock
		if err := c.ValidAt(s.now()); err != nil {
			return err
		}
	}
	if !x.lists(c) && !s.anchored(x, c) {
		return fmt.Errorf("%w: %v is not among the trusted credentials", ErrUntrusted, c)
	}
	return nil
}

// anchored reports whether c leads to one of the anchors, and still with the name and the
// limits that it has. A CA that was added above its own may have narrowed them, and a
// session of format version 1 lacks them.
func (s *Set) anchored(x *index, c *Credential) bool {
	if x.anchors == nil || c.acceptedBy == nil {
		return false
	}
	if c.acceptedBy.Load() == x.anchorsID {
		return true
	}
	today, err := x.anchors.Reverify(c.chain, c.anchor, s.now())
	if err != nil || !sameLimits(c, today) || c.Name() != today.Name() {
		return false
	}
	c.acceptedBy.Store(x.anchorsID)
	return true
}

func sameLimits(c, d *Credential) bool {
	return c.purpose == d.purpose && slices.Equal(c.hosts, d.hosts)
}

// lists reports whether c is trusted for itself, and still with the name and the limits
// that it has. A name can be given from outside, and taken away without changing the bytes.
func (x *index) lists(c *Credential) bool {
	same := func(d *Credential) bool {
		return d == c || d != nil && d.Equal(c) && sameLimits(c, d) && (c.Name() == "" || slices.Contains(d.names, c.Name()))
	}
	return same(x.byDigest[c.digest]) || slices.ContainsFunc(x.byKid[string(c.kid)], same)
}

// Expect implements Trust.
func (s *Set) Expect(name string) ([]*Credential, error) {
	x := s.index()
	named := x.named(name)
	switch {
	case len(named) == 0 && len(x.byName[name]) > 0 && x.anchors == nil:
		return nil, fmt.Errorf("%w: %q is only a common name, and that certificate is for %.64q", ErrUntrusted, name, x.byName[name][0].hosts[0])
	case name != "" && len(named) == 0 && x.anchors == nil:
		return nil, x.advised(fmt.Errorf("%w: no trusted credential has the name %q", ErrUntrusted, name), nil)
	case name != "" && x.anchors != nil:
		known, _ := s.valid(named) // a CA may vouch for the successor of an expired one
		return known, nil
	case name != "":
		return s.valid(named)
	case x.anchors != nil:
		return nil, fmt.Errorf("%w: one is a CA", ErrAmbiguous)
	case !x.onePeer():
		return nil, fmt.Errorf("%w: there are %d", ErrAmbiguous, len(x.all))
	}
	return s.valid(x.all)
}

// onePeer reports whether the credentials are one, or the old and new ones of one name.
func (x *index) onePeer() bool {
	return len(x.all) == 1 || len(x.all) > 1 && len(x.byName[x.all[0].Name()]) == len(x.all)
}
