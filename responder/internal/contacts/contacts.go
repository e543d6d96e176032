// Package contacts remembers when each peer was last heard from, and with which credentials.
package contacts

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/edhoc/cred/pki"
)

const (
	// MaxPeers bounds a Table. When it is full, the tenth that has been silent longest goes.
	MaxPeers = 100_000
	// maxName and maxChain bound what a peer's credential supplies.
	maxName, maxChain = 256, 1024
	// maxSkew is how far ahead of ours the clock of another gateway may be.
	maxSkew = time.Hour
)

// A Contact is the latest that is known of a peer.
type Contact struct {
	ID   string    // as in [coap.Peer]
	Last time.Time // to the second
	Details
}

// Details change only with a new session.
type Details struct {
	Name, Profile string
	Local         cred.Fingerprint // our own key
	Expires       time.Time        // of the peer's credential; zero for never
	Chain         pki.Outline      // empty unless that is a certificate
}

func clip(s string) string { return s[:min(len(s), maxName)] }

func expiryOf(p *coap.Peer) time.Time {
	if p.Credential == nil {
		return time.Time{}
	}
	return p.Credential.NotAfter()
}

func detailsOf(p *coap.Peer) *Details {
	d := &Details{Name: clip(p.Name), Profile: p.Profile, Local: p.Local, Expires: expiryOf(p)}
	if p.Credential != nil {
		chain := pki.OutlineOf(p.Credential)
		d.Chain = chain[:min(len(chain), maxChain)]
	}
	return d
}

func (d *Details) describe(p *coap.Peer) bool {
	return d.Name == clip(p.Name) && d.Profile == p.Profile && d.Local == p.Local && d.Expires.Equal(expiryOf(p))
}

// A Table holds a Contact for each peer. The zero Table is empty, and safe for concurrent use.
type Table struct {
	slots sync.Map // a *slot by ID
	// touched is set by any contact, and news by one with a new peer or new Details.
	touched, news atomic.Bool

	mu    sync.Mutex // is held to add or remove a slot, and guards the rest
	count int
	limit int // 0 for MaxPeers
}

type slot struct {
	last    atomic.Int64 // seconds since 1970
	details atomic.Pointer[Details]
}

// Touch notes a message from a peer. Unless the peer or its Details are new, it
// neither locks nor allocates, and writes to shared memory once a second at most.
func (t *Table) Touch(p *coap.Peer, now time.Time) {
	s := t.find(p.ID)
	if s == nil || !s.details.Load().describe(p) {
		t.set(p.ID, now, detailsOf(p))
		t.news.Store(true)
		t.touched.Store(true)
	} else if s.last.Load() != now.Unix() {
		s.last.Store(now.Unix())
		if !t.touched.Load() {
			t.touched.Store(true)
		}
	}
}

func (t *Table) find(id string) *slot {
	found, _ := t.slots.Load(id)
	s, _ := found.(*slot)
	return s
}

func (t *Table) set(id string, last time.Time, d *Details) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.store(id, last, d)
}

// store is called with mu held.
func (t *Table) store(id string, last time.Time, d *Details) {
	s := t.find(id)
	if s == nil {
		t.makeRoom()
		s = new(slot)
		t.count++
	}
	s.last.Store(last.Unix())
	s.details.Store(d)
	t.slots.Store(id, s)
}

func (t *Table) makeRoom() {
	if t.count < cmp.Or(t.limit, MaxPeers) {
		return
	}
	all := t.All()
	slices.SortFunc(all, func(a, b Contact) int { return a.Last.Compare(b.Last) })
	for _, c := range all[:1+len(all)/10] {
		t.slots.Delete(c.ID)
		t.count--
	}
}

// All returns the contacts in the order of their IDs.
func (t *Table) All() (all []Contact) {
	for id, value := range t.slots.Range {
		s := value.(*slot)
		all = append(all, Contact{ID: id.(string), Last: time.Unix(s.last.Load(), 0).UTC(), Details: *s.details.Load()})
	}
	slices.SortFunc(all, func(a, b Contact) int { return cmp.Compare(a.ID, b.ID) })
	return all
}

// merge takes each contact that is later than the table's. One from the future, which
// a wrong clock has dated, replaces nothing, or it would stay the latest until then.
func (t *Table) merge(contacts []Contact, now time.Time) {
	for _, c := range contacts {
		t.mu.Lock()
		if s := t.find(c.ID); s == nil || c.Last.Unix() > s.last.Load() && c.Last.Before(now.Add(maxSkew)) {
			t.store(c.ID, c.Last, &c.Details)
		}
		t.mu.Unlock()
	}
}

func (t *Table) size() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.count
}
