package abe

import "github.com/tarn/tarn/abe/policy"

// The interfaces here are optional. Callers find them by type assertion, which lets
// this package and package authority serve a scheme without linking it.

// A Rotator is a master key that can shut out keys already issued.
type Rotator interface {
	MasterKey
	// Rotate adds one to the epoch and replaces at least the secrets that keys
	// issued for the given addresses hold, or all secrets if none is given. Such
	// a key then opens nothing sealed under the new public key.
	Rotate(scope ...Address) error
	// Prune erases the secrets that had been replaced when the given epoch
	// began. Keys issued afterwards open no object that needs them.
	Prune(epoch uint32) error
}

// A Restorable is a master key whose authority can notice that it was restored from a
// backup, and move past all that it forgot.
type Restorable interface {
	Rotator
	// RootSecret returns a secret that no change alters, so that every backup has the
	// same. It is for deriving keys from.
	RootSecret() ([]byte, error)
	// Skip moves on to an epoch that a forgotten state reached, and then past so many more
	// that it may have reached. No key that is issued later opens what was sealed in those,
	// since nothing says who was revoked by then. Call Rotate next.
	Skip(reached, unseen uint32) error
}

// A Registrar is a master key that keeps something for each holder, as Covercrypt does
// to trace keys. Its Issue registers the grant first. An authority registers all its
// holders ahead, so that their fetches need not store the master key again.
type Registrar interface {
	MasterKey
	// Register records what issuing for the grant would, and makes no key. Until the
	// structure changes, Issue then changes nothing for that grant.
	Register(Grant) error
}

// A Slicer is a master key that can export part of its public key. Whoever makes
// keys for sealers needs it, since a whole public key may be [ErrTooLarge].
type Slicer interface {
	MasterKey
	// Slice returns a public key that seals under the given policies, and need
	// not seal under any other.
	Slice(policies ...policy.Policy) (PublicKey, error)
}

// An Editor is a master key whose attributes can change.
type Editor interface {
	MasterKey
	// Structure returns the current structure, or nil if attributes are open.
	Structure() *policy.Structure
	// SetStructure adopts a structure that was derived from the current one by
	// its Add, AddDimension, Rename, Disable and Delete methods. Secrets follow
	// each value's ID. The epoch stays as it is.
	SetStructure(*policy.Structure) error
}

// A Recoverer is a master key that can open its objects without a user key.
type Recoverer interface {
	MasterKey
	// Recover returns an encapsulation's secret and the address it was sealed
	// to, in today's names. A scheme that must search for a hidden address tries
	// hint first, which may be zero.
	Recover(ciphertext []byte, hint Address) (secret []byte, to Address, err error)
}

// A Delegator is a master key that can hand part of its names to another. It is the
// only way to Latte's sites, whose key types are hidden.
type Delegator interface {
	MasterKey
	// Delegate returns a master key that issues keys for the identities below
	// the given one.
	Delegate(identity string) (MasterKey, error)
}

// A Dealer is a scheme whose authority can be split among several holders, which
// [Scheme.Setup], with its one master key, cannot express.
type Dealer interface {
	Scheme
	// Deal is like Setup, but returns one master key for each holder of a share.
	// All have the same public key.
	Deal(Config) ([]MasterKey, error)
}

// A PublicKeyJoiner is a public key that seals together with those of other
// authorities. [Seal] needs it when it is given several keys. Only rw15 has one, and
// this package cannot import a scheme.
type PublicKeyJoiner interface {
	PublicKey
	// Join returns one key that stands for this one and the others, which are of
	// the same scheme.
	Join(others ...PublicKey) (PublicKey, error)
}

// A UserKeyJoiner is a user key that may be one part of several: a share of a
// threshold key, or what one of several authorities issued. [Open] joins the
// parts and does not compare their authority with the object's.
type UserKeyJoiner interface {
	UserKey
	// Join returns one key that stands for this one and the others, which are of
	// the same scheme and may be none.
	Join(others ...UserKey) (UserKey, error)
}
