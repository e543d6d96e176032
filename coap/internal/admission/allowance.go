package admission

import (
	"hash/maphash"
	"sync"
	"time"

	"github.com/tarn/tarn/coap/internal/messaging"
)

// An allowance is what handshakes may send to unproven addresses beyond their credit.
// Many stacks cannot answer Echo during a handshake, and without it no message_2 that
// carries a certificate would reach them.
//
// The allowance for an address and the total each refill evenly over allowancePeriod.
// So forged requests gain a fixed number of bytes a minute, however many there are.
type allowance struct {
	perHost, total int
	seed           maphash.Seed
	began          time.Time

	mu  sync.Mutex // guards the rest
	all bucket
	// hosts has no entry that a flood could displace, and so reset. Hosts that
	// collide share a bucket, which only makes their limit stricter.
	hosts [4096]bucket
}

const (
	allowancePeriod = time.Minute
	// ipv6Site is the prefix that a provider commonly gives one subscriber. All of
	// its addresses lie behind one link, which is what a flood would fill.
	ipv6Site = 56
)

// A bucket is the time, counted from allowance.began, at which it is full again.
type bucket = time.Duration

func (a *allowance) setUp(perHost, total int) {
	a.perHost, a.total, a.seed, a.began = perHost, total, maphash.MakeSeed(), time.Now()
}

// bucketOf ignores the port and the socket, both of which a forger can choose.
func (a *allowance) bucketOf(r messaging.Remote) *bucket {
	return &a.hosts[maphash.String(a.seed, r.Site(ipv6Site))%uint64(len(a.hosts))]
}

// refillTime returns how long a bucket of the given capacity takes to regain size bytes.
func refillTime(size, capacity int) time.Duration {
	return allowancePeriod * time.Duration(size) / time.Duration(capacity)
}

// take reports whether size bytes may be sent to an address, and if so counts them.
func (a *allowance) take(to messaging.Remote, size int) bool {
	if size > min(a.perHost, a.total) {
		return false
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	now, own := time.Since(a.began), a.bucketOf(to)
	ownFull := max(*own, now) + refillTime(size, a.perHost)
	allFull := max(a.all, now) + refillTime(size, a.total)
	if max(ownFull, allFull) > now+allowancePeriod {
		return false
	}
	*own, a.all = ownFull, allFull
	return true
}

// giveBack undoes take for an address that has since been proven. An honest peer
// therefore costs the allowance only what refills during its round trip.
func (a *allowance) giveBack(to messaging.Remote, l loan) {
	if l.size == 0 {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	// What has refilled in the meantime may have gone to a forger, and is not given twice.
	waited := time.Since(l.since)
	*a.bucketOf(to) -= max(refillTime(l.size, a.perHost)-waited, 0)
	a.all -= max(refillTime(l.size, a.total)-waited, 0)
}

// A loan is what an account has taken from the allowance, and when it began to.
type loan struct {
	size  int
	since time.Time
}
