package edhoc

import "github.com/tarn/tarn/edhoc/cred"

// DefaultMaxMessageSize is the limit on a message when Config sets none.
const DefaultMaxMessageSize = 64 << 10

// Config describes one side of any number of handshakes. Keys and Trust are
// enough for most. Its functions may be called concurrently.
type Config struct {
	// Keys are one's own identities, most preferred first. Where several fit a profile,
	// a responder lets the initiator choose, and an initiator tries them through Retry.
	Keys []*cred.Key
	// OldKeys are identities that those in Keys are replacing. A server presents the
	// first of them to a client that asks for no key, since it may know no other.
	OldKeys []*cred.Key
	// Trust decides which peers are accepted. It may be nil if all keys are
	// pre-shared, since each of those names its own peer.
	Trust cred.Trust
	// Peer, if not empty, is the name that the other side must have, as
	// cred.Credential.HasName matches it. An initiator
	// needs it unless it trusts exactly one credential: otherwise any device of
	// a fleet could pose as the gateway.
	Peer string
	// AnyPeer lifts that need, for an initiator that serves whoever calls, as a
	// server does in CoAP's reverse flow. It must then authorise by Session.Peer.
	// Methods psk and ikr still need one peer, since they pick its key first.
	AnyPeer bool
	// Profiles are the ones to use, most preferred first; by default each key's
	// own. A responder accepts them all. An initiator uses the first one's method,
	// which EDHOC cannot negotiate, and offers the suites that have that method.
	// The default is built from cred.Key.Schemes.
	Profiles []Profile
	// Require is the least protection to accept. A profile below it is refused by
	// NewEndpoint, and a peer whose credential falls below it by the handshake.
	Require Protection
	// Message4 ends a three-message method with message_4, by which the initiator
	// learns that it was accepted. Both sides must agree. Set it unless the
	// responder will send something else under the session's keys.
	Message4 bool
	// GreaseSuites are numbers that an initiator lists first in SUITES_I, and never
	// selects. A responder that supports one refuses the handshake. WithGrease sets them.
	GreaseSuites []int64
	// MaxMessageSize limits messages, both ways; 0 means DefaultMaxMessageSize.
	MaxMessageSize int

	// LookupPSK, if set, gives a responder more pre-shared keys for a kid than
	// those in Keys, such as what Session.Resumption returned. Profiles must then
	// include one with method psk. A key's peer must still be trusted: by Trust,
	// or as the peer of a pre-shared key in Keys.
	LookupPSK func(kid []byte) []*cred.Key

	// SendEAD, if set, returns the items to send in a message.
	SendEAD func(EADContext) ([]EAD, error)
	// ReceiveEAD, if set, is given each item but padding, once its message has
	// passed every other check. An error, or a critical item that it does not
	// report as known, ends the handshake. Not every message can be authenticated
	// when it arrives: an item is the peer's only if EADContext.Peer is set.
	ReceiveEAD func(EADContext, EAD) (known bool, err error)
	// Preview, if set, is shown the peer's ID_CRED and the items beside it before
	// Trust is asked for the credential (RFC 9528, Sections 5.3.3 and 5.4.3). An
	// item that vouches for itself, such as a signed voucher, can thus add to Trust.
	// Nothing is verified yet: anyone may have written all of it. An error refuses
	// the peer; otherwise the items still go to ReceiveEAD. It is not called where
	// no credential is looked up: under method psk, or by an initiator under ikr.
	Preview func(c EADContext, id cred.ID, unverified []EAD) error
}
