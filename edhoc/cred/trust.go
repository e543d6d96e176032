package cred

import (
	"errors"
	"fmt"
	"time"
)

var (
	// ErrUntrusted is wrapped by every refusal of a peer's credential.
	ErrUntrusted = errors.New("peer not trusted")
	// ErrUnknown is the ErrUntrusted of a reference to a credential that we do not have.
	ErrUnknown = fmt.Errorf("%w: unknown credential", ErrUntrusted)
	// ErrClockUnset is wrapped beside ErrUntrusted where a credential seems not yet valid
	// because our own clock shows a date long past.
	ErrClockUnset = errors.New("the clock of this device is not set")
	// ErrAmbiguous reports an initiator that was not told which peer to expect.
	ErrAmbiguous = errors.New("the trusted credentials do not say which peer to expect")
)

// Trust decides whom to accept. [Set] is the usual one. Implement it to look
// peers up elsewhere, or to learn them on first use. It is used concurrently.
type Trust interface {
	// Lookup returns the trusted credentials that id may mean: one or more, or an
	// error that wraps ErrUntrusted. Any other error is taken for a fault of our own.
	Lookup(id ID) ([]*Credential, error)
	// Check returns nil if c, once returned by Lookup, is still trusted. A server
	// calls it for every request, so it should be cheap.
	Check(c *Credential) error
	// Expect returns the credentials known in advance for the peer of that name,
	// which may be none. For the empty name it returns those of the only trusted
	// peer, or an error that wraps ErrAmbiguous.
	Expect(name string) ([]*Credential, error)
}

// Anchors validates certificate chains. Package pki has the implementation.
type Anchors interface {
	// Verify returns the leaf of a chain that is valid at now, or an error that wraps ErrUntrusted.
	Verify(chain [][]byte, now time.Time) (*Credential, error)
	// Reverify is Verify for a chain that was once validated to the given Certificate.Anchor.
	// It need not check the signatures again.
	Reverify(chain [][]byte, anchor Fingerprint, now time.Time) (*Credential, error)
}
