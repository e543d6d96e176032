package gateway

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tarn/tarn/coap"
)

// A Permission is a set of things that a peer may do with a name.
type Permission uint8

// Write and Delete never reach a name that another peer holds.
const (
	Read      Permission = 1 << iota // get, observe and list
	Write                            // put and post
	Delete                           // the peer's own
	DeleteAny                        // whoever holds the name
)

var permissionNames = []string{"read", "write", "delete", "delete-any"}

// String returns the names of the permissions in p.
func (p Permission) String() string {
	var names []string
	for i, name := range permissionNames {
		if p&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return strings.Join(names, ", ")
}

// withImplied adds to p what follows from it: who may delete any name may delete its own.
func (p Permission) withImplied() Permission {
	if p&DeleteAny != 0 {
		return p | Delete
	}
	return p
}

// A Grant lets some peers use the names that start with a prefix.
type Grant struct {
	// Peers holds patterns. Each is the name in a credential, the start of a
	// name followed by "*", or "id:" and a [coap.Peer.ID]. Names are only as
	// reliable as the check made before trusting a credential; an ID is not
	// open to choice. After "name:" comes a whole name, whatever signs it has.
	//
	// A "!" before a pattern takes its peers out of this rule, wherever it
	// stands in the list and whatever the case of their names. It also matches
	// the DNS names and addresses in a certificate.
	Peers []string
	// Prefix is compared with the object's name byte for byte, and is empty for
	// every name. "{name}/" in it stands for the peer's own name and a slash.
	Prefix string
	Allow  Permission
}

// An Allowance says how much each of some peers may keep, and for how long.
type Allowance struct {
	// Peers holds patterns, as in a [Grant].
	Peers []string
	// Quota bounds what each peer keeps.
	Quota Quota
	// Retention is how long after it was written an object or an entry falls
	// due for [Objects.Expire]. Zero keeps it for good.
	Retention time.Duration
}

func (a Allowance) expiresBefore(b Allowance) bool {
	return a.Retention != 0 && (b.Retention == 0 || a.Retention < b.Retention)
}

// Rules say what each peer may do and keep. The zero Rules allow nothing.
type Rules struct {
	// Grants add up, and what none allows is refused.
	Grants []Grant
	// A peer gets the first of the Allowances that matches it, or no limits.
	Allowances []Allowance
}

// DefaultRules returns the rules of a new [Objects]: every peer may read any
// name, and write and delete its own, without quota or retention.
func DefaultRules() Rules {
	return Rules{Grants: []Grant{{Peers: []string{"*"}, Allow: Read | Write | Delete}}}
}

// Validate returns the error that [Objects.SetRules] would. Besides what is
// malformed, that refuses an exclusion that could have no effect, and an allowance
// whose peers would get a shorter retention from another.
func (r Rules) Validate() error {
	_, err := r.index()
	return err
}

// A ruleIndex is Rules in a form that does not change, and in which a decision
// takes no longer for the number of peers named.
type ruleIndex struct {
	grants      []Grant
	allowances  []Allowance
	grantOf     peerIndex
	allowanceOf peerIndex
}

var defaultRules, _ = DefaultRules().index() // they are valid

// ownName is the placeholder in a Grant's Prefix. The slash is part of it, or
// the peer "a" would reach the names of the peer "ab".
const ownName = "{name}/"

func (r Rules) index() (*ruleIndex, error) {
	x := &ruleIndex{grants: slices.Clone(r.Grants), allowances: slices.Clone(r.Allowances)}
	for i, g := range x.grants {
		if err := cmp.Or(g.check(), x.grantOf.add(g.Peers)); err != nil {
			return nil, fmt.Errorf("access rule %d: %w", i+1, err)
		}
	}
	for i, a := range x.allowances {
		if err := cmp.Or(a.check(), x.allowanceOf.add(a.Peers)); err != nil {
			return nil, fmt.Errorf("quota %d: %w", i+1, err)
		}
	}
	return x, cmp.Or(x.checkGrants(), x.checkRetention())
}

func (r *ruleIndex) allows(peer *coap.Peer, want Permission, name string) bool {
	for _, i := range r.grantOf.matching(peer) {
		if prefix, ok := r.grants[i].prefixFor(peer, want); ok && strings.HasPrefix(name, prefix) {
			return true
		}
	}
	return false
}

// readable returns in order the prefixes of the names that start with under and
// that peer may read. No name starts with two of them.
func (r *ruleIndex) readable(peer *coap.Peer, under string) (prefixes []string) {
	if r.allows(peer, Read, under) {
		return []string{under}
	}
	var granted []string
	for _, i := range r.grantOf.matching(peer) {
		if prefix, ok := r.grants[i].prefixFor(peer, Read); ok && strings.HasPrefix(prefix, under) {
			granted = append(granted, prefix)
		}
	}
	slices.Sort(granted)
	for _, prefix := range granted {
		if len(prefixes) == 0 || !strings.HasPrefix(prefix, prefixes[len(prefixes)-1]) {
			prefixes = append(prefixes, prefix)
		}
	}
	return prefixes
}

// prefixFor returns where g gives peer any permission in want, if anywhere.
func (g Grant) prefixFor(peer *coap.Peer, want Permission) (prefix string, ok bool) {
	// A peer called "a/b" would get a part of what belongs to "a".
	if g.Allow.withImplied()&want == 0 || strings.Contains(g.Prefix, ownName) && (peer.Name == "" || strings.Contains(peer.Name, "/")) {
		return "", false
	}
	return strings.ReplaceAll(g.Prefix, ownName, peer.Name+"/"), true
}

func (r *ruleIndex) allowance(peer *coap.Peer) Allowance {
	if matches := r.allowanceOf.matching(peer); len(matches) > 0 {
		return r.allowances[slices.Min(matches)]
	}
	return Allowance{}
}
