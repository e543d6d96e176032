// Package quota provides the table in which a server keeps whatever its peers
// can make it remember. A table is capped in entries and in bytes, in total and
// for each owner, and forgets what has not been used for a while.
package quota

import (
	"sync"
	"time"
)

// Caps bound a set of entries. A zero field is no bound.
type Caps struct{ Count, Bytes int }

func (c Caps) exceeded(count, bytes int) bool {
	return c.Count > 0 && count > c.Count || c.Bytes > 0 && bytes > c.Bytes
}

// A Reason says why a table dropped an entry.
type Reason int

// The reasons for dropping an entry.
const (
	Replaced  Reason = iota // another value was put under its key
	Expired                 // unused for the table's TTL
	OverOwner               // the oldest of an owner that passed its caps
	OverTotal               // the oldest of a table that passed its caps
	Cleared
)

// Overhead is about what a table spends on an entry, for callers to add to the
// size of their values.
const Overhead = 256

// MessageOverhead is Overhead for an entry that holds a CoAP message, besides its encoding.
const MessageOverhead = Overhead + 192

// A Table maps keys to values. All operations but Values, Expire and Clear take
// amortised constant time. Set the exported fields before use; after that a
// Table is safe for concurrent use.
type Table[K, V comparable] struct {
	Total, PerOwner Caps
	// TTL is how long an entry lasts after it was put or got. Zero is forever.
	TTL time.Duration
	// RefuseWhenFull makes Put fail at the total caps, rather than drop the
	// entries of other owners. An owner always makes room among its own.
	RefuseWhenFull bool
	// Dropped, if set, is told of each entry that leaves other than by Take or
	// Remove. It is called with the table unlocked.
	Dropped func(K, V, Reason)

	mu     sync.Mutex // guards the rest
	slab   slab[K, V]
	byKey  map[K]ref
	owners map[string]*list
	all    list
	began  time.Time
}

type drop[K, V comparable] struct {
	key    K
	value  V
	reason Reason
}

// Put stores a value, or changes the size of one already there, and drops the
// least recently used entries until the caps hold. If it reports false, the
// value did not fit and the table holds nothing under the key.
func (t *Table[K, V]) Put(key K, owner string, value V, size int) bool {
	t.mu.Lock()
	dropped, ok := t.put(key, owner, value, size, make([]drop[K, V], 0, 2))
	t.mu.Unlock()
	t.report(dropped...)
	return ok
}

func (t *Table[K, V]) put(key K, owner string, value V, size int, dropped []drop[K, V]) ([]drop[K, V], bool) {
	if t.byKey == nil {
		t.byKey, t.owners, t.began = map[K]ref{}, map[string]*list{}, time.Now()
	}
	if r := t.byKey[key]; r != none {
		if old := t.remove(r, Replaced); old.value != value {
			dropped = append(dropped, old)
		}
	}
	if t.Total.exceeded(1, size) || t.PerOwner.exceeded(1, size) {
		return dropped, false
	}
	l := t.owners[owner]
	for l != nil && t.PerOwner.exceeded(l.count+1, l.bytes+size) {
		dropped = append(dropped, t.remove(l.oldest, OverOwner))
	}
	for t.Total.exceeded(t.all.count+1, t.all.bytes+size) {
		if t.RefuseWhenFull {
			return dropped, false
		}
		dropped = append(dropped, t.remove(t.all.oldest, OverTotal))
	}

	if l == nil || l.count == 0 { // An empty list has left the map.
		l = &list{name: owner}
		t.owners[owner] = l
	}
	r := t.slab.add(entry[K, V]{key: key, value: value, size: size, used: t.now(), owner: l})
	t.byKey[key] = r
	t.slab.push(&t.all, r, ofTable)
	t.slab.push(l, r, ofOwner)
	return dropped, true
}

// Resize changes the size of the entry under a key, if there is one, without counting
// as a use of it. The least recently used entries are dropped until the caps hold, and
// it may be among them. With RefuseWhenFull it is the one that goes at the total caps.
func (t *Table[K, V]) Resize(key K, size int) {
	t.mu.Lock()
	dropped := t.resize(key, size)
	t.mu.Unlock()
	t.report(dropped...)
}

func (t *Table[K, V]) resize(key K, size int) (dropped []drop[K, V]) {
	r := t.byKey[key]
	if r == none {
		return nil
	}
	e := t.slab.at(r)
	l := e.owner
	l.bytes += size - e.size
	t.all.bytes += size - e.size
	e.size = size
	for t.PerOwner.exceeded(l.count, l.bytes) {
		dropped = append(dropped, t.remove(l.oldest, OverOwner))
	}
	for t.Total.exceeded(t.all.count, t.all.bytes) {
		if !t.RefuseWhenFull {
			r = t.all.oldest
		}
		dropped = append(dropped, t.remove(r, OverTotal))
	}
	return dropped
}

func (t *Table[K, V]) now() time.Duration {
	if t.TTL == 0 {
		return 0
	}
	return time.Since(t.began)
}

func (t *Table[K, V]) remove(r ref, reason Reason) drop[K, V] {
	e := t.slab.at(r)
	removed := drop[K, V]{e.key, e.value, reason}
	delete(t.byKey, e.key)
	t.slab.unlink(&t.all, r, ofTable)
	t.slab.unlink(e.owner, r, ofOwner)
	if e.owner.count == 0 {
		delete(t.owners, e.owner.name)
	}
	t.slab.release(r)
	return removed
}

func (t *Table[K, V]) report(dropped ...drop[K, V]) {
	if t.Dropped != nil {
		for _, d := range dropped {
			t.Dropped(d.key, d.value, d.reason)
		}
	}
}

// Get returns the value under a key, and counts as a use of it.
func (t *Table[K, V]) Get(key K) (value V, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := t.byKey[key]
	if r == none {
		return value, false
	}
	e := t.slab.at(r)
	e.used = t.now()
	t.slab.unlink(&t.all, r, ofTable)
	t.slab.push(&t.all, r, ofTable)
	t.slab.unlink(e.owner, r, ofOwner)
	t.slab.push(e.owner, r, ofOwner)
	return e.value, true
}

// Peek returns the value under a key without counting as a use of it.
func (t *Table[K, V]) Peek(key K) (value V, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if r := t.byKey[key]; r != none {
		return t.slab.at(r).value, true
	}
	return value, false
}

// Take removes and returns the value under a key.
func (t *Table[K, V]) Take(key K) (value V, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if r := t.byKey[key]; r != none {
		return t.remove(r, Cleared).value, true
	}
	return value, false
}

// Remove removes a key if it still holds the given value, and reports whether
// it did.
func (t *Table[K, V]) Remove(key K, value V) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := t.byKey[key]
	if r == none || t.slab.at(r).value != value {
		return false
	}
	t.remove(r, Cleared)
	return true
}

// Reassign gives an entry to another owner, if the key still has that value. That
// owner's oldest entries make room for it.
func (t *Table[K, V]) Reassign(key K, value V, owner string) {
	var dropped []drop[K, V]
	t.mu.Lock()
	if r := t.byKey[key]; r != none && t.slab.at(r).value == value {
		dropped, _ = t.put(key, owner, value, t.slab.at(r).size, nil)
	}
	t.mu.Unlock()
	t.report(dropped...)
}

// Len returns the number of entries.
func (t *Table[K, V]) Len() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.all.count
}

// Bytes returns the sum of their sizes.
func (t *Table[K, V]) Bytes() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.all.bytes
}

// Values returns the values, least recently used first.
func (t *Table[K, V]) Values() []V {
	t.mu.Lock()
	defer t.mu.Unlock()
	values := make([]V, 0, t.all.count)
	for r := t.all.oldest; r != none; r = t.slab.at(r).next[ofTable] {
		values = append(values, t.slab.at(r).value)
	}
	return values
}

// Expire drops the entries that have outlived the TTL. Nothing else does, so
// call it regularly.
func (t *Table[K, V]) Expire() {
	if t.TTL != 0 {
		cutoff := time.Now().Add(-t.TTL)
		t.dropWhile(Expired, func(used time.Duration) bool { return used <= cutoff.Sub(t.began) })
	}
}

// Clear drops every entry.
func (t *Table[K, V]) Clear() {
	t.dropWhile(Cleared, func(time.Duration) bool { return true })
}

// dropWhile unlocks after each entry, so that a long sweep holds nobody up.
func (t *Table[K, V]) dropWhile(reason Reason, stale func(used time.Duration) bool) {
	for {
		t.mu.Lock()
		r := t.all.oldest
		if r == none { // Neither the slab nor a map shrinks by itself after a flood.
			t.slab, t.byKey, t.owners = slab[K, V]{}, nil, nil
		}
		if r == none || !stale(t.slab.at(r).used) {
			t.mu.Unlock()
			return
		}
		dropped := t.remove(r, reason)
		t.mu.Unlock()
		t.report(dropped)
	}
}
