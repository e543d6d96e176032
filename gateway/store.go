package gateway

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"iter"
	"time"

	"github.com/tarn/tarn/coap"
)

// Limits that every Store can rely on.
const (
	MaxNameSize  = 512       // bytes in an object's name
	MaxIDSize    = 32        // bytes in an entry's ID
	MaxEntrySize = 512 << 10 // bytes in an entry's data
)

// NotesPrefix starts the names under which a program may keep notes of its own in a
// Store. No peer can ask for them, and a backup leaves them out.
const NotesPrefix = "./notes/"

// Errors that a Store returns. Test for them with errors.Is.
var (
	ErrNotFound    = errors.New("no such object")
	ErrNotOwner    = errors.New(`the name belongs to another peer; if that is this device's old key, "tarn admin transfer" hands it over`)
	ErrQuota       = errors.New("quota exceeded")
	ErrConflict    = errors.New("already in use")
	ErrUnavailable = errors.New("the store is unavailable")
	// ErrDamaged comes with ErrUnavailable if the store can tell that the fault is
	// in what is stored. Unlike an outage it will not pass, and says nothing about
	// the rest.
	ErrDamaged = errors.New("the store is damaged")
	// ErrFull comes with ErrUnavailable if there is no room for a write, or if its owner
	// would then keep more than nine times the room that is left for all.
	ErrFull = errors.New("the store is full")
)

// A Store keeps objects and collections, which share one space of names. A
// name is any string of 1 to MaxNameSize bytes. Packages store and
// store/jetstream provide one each, and store/storetest tests another against
// this contract.
//
// A Store is safe for concurrent use. Each change is atomic, checks ownership
// and quota in the same step, and is on disk before it returns nil. Times are
// kept to the millisecond. A read returns what was written, or says that it cannot.
// A store that is full still reads, deletes and expires.
//
// A free name is an ErrNotFound, a change to another owner's an ErrNotOwner, and
// one that would grow past the quota an ErrQuota. The text of those errors and
// of ErrConflict is shown to the peer. Any failure of the store itself is an
// ErrUnavailable, after which a change may have been made all the same.
type Store interface {
	// Put stores body under o.Name and returns whether the name was free. It
	// records o's Owner, Version, Format, Modified and Expires. It counts the size
	// itself, and uses o.Size only to refuse early. If reading body fails,
	// nothing changes and the error is returned. The name of a collection is an
	// ErrConflict.
	Put(ctx context.Context, o Object, body io.Reader, options PutOptions) (created bool, err error)

	// Get describes an object and opens its body, which the caller closes and
	// reads only while ctx lasts. A collection has an empty body. If the object
	// is replaced meanwhile, reads give the old bytes or an error, never a
	// mixture. If only the body cannot be opened, the Object comes with the
	// error, so that the caller can still delete it.
	Get(ctx context.Context, name string) (Object, Body, error)

	// Delete removes an object or a whole collection, if owner holds it.
	Delete(ctx context.Context, name string, owner Owner) error

	// Transfer makes to the owner of a name that from holds, and moves what the name
	// counts for from one's usage to the other's, whatever the quota. All else stays,
	// and so does the writer of what is there. The feed may yield an object once more,
	// with the same Version. A program calls [Objects.Transfer], which also moves
	// the headers of a collection's series.
	Transfer(ctx context.Context, name string, from, to Owner) error

	// List yields the objects and collections whose names start with prefix,
	// in no set order. One that changes meanwhile is yielded at most once.
	// It goes on after an ErrDamaged, as far as it can. That error comes with the
	// Name that it stands for, or with none if it stands for names unknown.
	List(ctx context.Context, prefix string) iter.Seq2[Object, error]

	// Append adds entries to a collection in order, in as few durable writes as it
	// can. The first entry creates the collection and makes owner its only writer.
	// Each entry is a change of its own: Append stops at the first that it cannot
	// take, and returns that entry's error with a Receipt for each before it.
	//
	// A cursor that a reader may hold is never given to another entry. An entry's
	// Cursor, from 1 to 2^63, is the caller's clock. A new collection starts there,
	// or above the last cursor of every collection that the store has removed if
	// that is higher, and later entries count on. A Restored entry keeps its Cursor
	// if that is above the collection's last. The next that does not leaves a gap
	// for those that the backup lacked: up to the clock, or of at least 2^32 if
	// the clock is behind. A store may bound the [Gaps] of a collection, and report
	// the entries that a backup lacks beyond those as [ErrDamaged].
	//
	// If the collection holds an entry's ID already, even from the same call, that
	// entry is not added: it gets the other's cursor if the data is the same, whatever its
	// Format, and is an ErrConflict if not. The name of a plain object is an ErrConflict
	// too. Append checks [Entry.Follows] in the same step.
	Append(ctx context.Context, name string, owner Owner, entries []Entry, quota Quota) ([]Receipt, error)

	// Entries yields in order a collection's entries with a cursor above after.
	// For it and for Entry, the name of a plain object is an ErrConflict. An
	// ErrDamaged that comes with a Cursor stands for that entry, and the rest follow.
	Entries(ctx context.Context, name string, after uint64) iter.Seq2[Entry, error]

	// Entry returns the entry of a collection that has the given ID.
	Entry(ctx context.Context, name, id string) (Entry, error)

	// Feed yields the changes after a cursor to the names that start with prefix, in the
	// order in which they were made, and then a [CaughtUp]. It leaves out a change that
	// is no longer the state of anything: an object that was replaced, an entry that was
	// removed, or the removal of a name that is in use again or was [RemovalPatience] ago.
	// An ErrDamaged stands for changes that are lost. It comes with the Cursor that is past
	// them, and with their Name if that is known, and the rest follow. If ctx ends, the
	// error comes with the Cursor that the search has reached.
	Feed(ctx context.Context, prefix string, after FeedCursor) iter.Seq2[Change, error]

	// Watch calls changed after each change to name, until stop is called. A name that
	// is empty or ends in a slash also stands for all that start with it.
	// Several changes may share one call, and a call may have no change behind
	// it. The function must not block.
	Watch(name string, changed func()) (stop func())

	// Expire removes the objects whose time is up at now. It trims collections
	// from their oldest entry to the first that has time left, and removes
	// those that become empty, calling [KeepHeaders] first. Entries that have no
	// expiry go with the first later one that has. A name that is damaged is reported,
	// and does not keep the others from being done. Expire believes now, so a program
	// that sets a retention calls [Objects.Expire] instead.
	Expire(ctx context.Context, now time.Time) error
}

// PutOptions are the conditions of a Put. The zero value sets none.
type PutOptions struct {
	// Quota bounds what the object's owner keeps.
	Quota Quota
	// IfAbsent makes it an ErrConflict if the name is in use, by any owner, when
	// the body has been read.
	IfAbsent bool
	// Restored says that the object, its Mark and its Writers come from a backup. It may
	// take the last room.
	Restored bool
}

// An Owner is the fingerprint of the credential that holds a name, or SHA-256
// of the [coap.Peer.ID] of a peer that has none. Unlike a credential's name,
// another peer cannot claim it.
type Owner [sha256.Size]byte

func ownerOf(peer *coap.Peer) Owner { return OwnerOf(peer.ID) }

// OwnerOf returns the Owner of the peer with a [coap.Peer.ID].
func OwnerOf(id string) Owner {
	if fingerprint, err := hex.DecodeString(id); err == nil && len(fingerprint) == sha256.Size {
		return Owner(fingerprint)
	}
	return sha256.Sum256([]byte(id))
}

// String returns the fingerprint in hexadecimal.
func (o Owner) String() string { return hex.EncodeToString(o[:]) }

// A Version tells one state of an object from every other. It is the ETag.
type Version [8]byte

// A Format is the CoAP Content-Format (RFC 7252, Section 12.3) that a writer gave its
// data. The zero Format is none, which differs from the number 0, text/plain.
type Format struct {
	Number uint16
	Stated bool
}

// An Object describes what is stored under a name.
type Object struct {
	Name     string
	Owner    Owner
	Version  Version // zero for a collection
	Format   Format  // zero for a collection, whose entries each have their own
	Size     int64   // of the body, or of all entries' data
	Modified time.Time
	Expires  time.Time // of the object or its oldest entry; zero for never
	Mark     Mark      // of the Put in the store's feed; zero for a collection

	// First and Last are the cursors of a collection's oldest and newest
	// entries. Both are zero for a plain object.
	First, Last uint64
	// Gaps are the cursors between those two that no entry has.
	Gaps Gaps
	// Writers is empty unless the name has been transferred. See [Object.WriterOf].
	Writers Writers
	// Restored reports that the newest entry came from a backup. Readers may have
	// seen later ones, which are lost.
	Restored bool
}

// IsCollection reports whether o holds entries rather than a body.
func (o Object) IsCollection() bool { return o.Last != 0 }

// A Body is the content of an object.
type Body interface {
	io.ReaderAt
	io.Closer
}

// An Entry is one item of a collection.
type Entry struct {
	Cursor  uint64 // one more than that of the entry before, except across [Gaps]
	ID      string // chosen by the writer, 1 to MaxIDSize bytes
	Data    []byte
	Format  Format
	Writer  Owner // who posted it; Append takes that to be the owner, unless it is Restored and has one
	Added   time.Time
	Expires time.Time // zero for never
	Mark    Mark      // of the entry in the store's feed
	// Restored tells Append that the entry, its Cursor and its Mark come from a backup.
	Restored bool
	// Follows, unless it is 0, makes Append an ErrNotFound if the collection no
	// longer reaches back to that cursor, as when it was deleted meanwhile.
	Follows uint64
}

// A Receipt says that a collection holds an entry.
type Receipt struct {
	Cursor uint64
	Added  bool // false if it was there already
}

// A Quota bounds what one owner may keep. A zero field sets no bound. A change
// that does not grow is always allowed.
type Quota struct {
	Bytes int64 // in bodies and entries, and what the store takes for each beyond that
	Items int64 // objects and entries together
}
