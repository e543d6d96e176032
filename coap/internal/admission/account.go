package admission

import (
	"sync"
	"time"

	"github.com/tarn/tarn/coap/internal/proof"
	"github.com/tarn/tarn/coap/internal/quota"
)

// An account says how much an address may be sent (RFC 9175, Section 2.4).
type account struct {
	mu        sync.Mutex // guards the rest
	proven    bool
	credit    int    // the bytes that it may still be sent, unless proven
	borrowed  loan   // what it has been sent beyond that
	handshake string // the identifier of its latest one
}

// accountMemory includes the key.
const accountMemory = quota.Overhead + 160

// receive credits the account for a request, and returns its state.
func (a *account) receive(size int) (proven bool, handshake string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.credit = min(a.credit+proof.Amplification*size, 1<<24)
	return a.proven, a.handshake
}

// spend reports whether size bytes may be sent, and if so counts them.
func (a *account) spend(size int) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.proven && size > a.credit {
		return false
	}
	a.credit = max(a.credit-size, 0)
	return true
}

// covers reports whether spend would allow size bytes.
func (a *account) covers(size int) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.proven || size <= a.credit
}

// borrow is spend for more than the credit. lend is asked for the difference.
func (a *account) borrow(size int, lend func(shortfall int) bool) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	shortfall := max(size-a.credit, 0)
	if !lend(shortfall) {
		return false
	}
	if a.borrowed.size == 0 {
		a.borrowed.since = time.Now()
	}
	a.borrowed.size += shortfall
	a.credit -= size - shortfall
	return true
}

// prove lifts the limit, and returns what had been borrowed.
func (a *account) prove() loan {
	a.mu.Lock()
	defer a.mu.Unlock()
	borrowed := a.borrowed
	a.proven, a.borrowed = true, loan{}
	return borrowed
}

func (a *account) opened(handshake string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.handshake = handshake
}

func (a *account) isProven() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.proven
}
