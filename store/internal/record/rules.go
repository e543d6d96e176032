package record

import (
	"bytes"
	"cmp"
	"fmt"
	"io"

	"github.com/tarn/tarn/gateway"
)

var (
	errIsCollection = fmt.Errorf("%w: the name is a collection, which takes posts only", gateway.ErrConflict)
	errIsObject     = fmt.Errorf("%w: the name is an object, not a collection", gateway.ErrConflict)
	errIDReused     = fmt.Errorf("%w: the collection holds other data under that ID", gateway.ErrConflict)
)

// ErrLostEntries reports a collection without some entry that its Head counts.
var ErrLostEntries = Unavailable(Damaged("the collection has lost entries"))

// A State is the Head under one name with the Usage of the peer that is
// changing it. Its methods are the rules of gateway.Store; each leaves the
// State as it was if it returns an error.
type State struct {
	Head  Head
	Usage Usage
	// Retired is at least the highest cursor of any collection that the store has removed or given up.
	Retired uint64
	Price   Price
	Room    Room
}

// Put makes next the Head.
func (s *State) Put(next Head, options gateway.PutOptions) error {
	if options.IfAbsent && s.Head.Exists() {
		return gateway.ErrConflict
	}
	if err := s.checkWriter(next.Name, next.Owner); err != nil {
		return err
	}
	if s.Head.IsCollection() {
		return errIsCollection
	}
	next.First, next.Last, next.Gaps, next.Restored, next.Mark = 0, 0, "", false, gateway.Mark{}
	if !options.Restored {
		next.Writers = ""
	}
	return s.become(next, options.Quota, options.Restored)
}

// Admit returns body, failing as soon as Put would refuse the size that o
// announces or the size read so far. It spares the store an upload that cannot
// succeed; the store still calls Put at the end.
func (s State) Admit(o gateway.Object, body io.Reader, options gateway.PutOptions) io.Reader {
	return &admitted{body: body, state: s, next: Head{Object: o}, options: options}
}

type admitted struct {
	body    io.Reader
	read    int64
	state   State
	next    Head
	options gateway.PutOptions
}

func (a *admitted) Read(p []byte) (int, error) {
	a.next.Size = max(a.next.Size, a.read)
	trial := a.state
	if err := trial.Put(a.next, a.options); err != nil {
		return 0, err
	}
	n, err := a.body.Read(p)
	a.read += int64(n)
	return n, err
}

// An Appended is the outcome of [State.Append].
type Appended struct {
	Receipts []gateway.Receipt
	Added    []gateway.Entry // for the store to write, with their cursors
	Refusal  error           // of the entry after those with Receipts
}

// Append adds entries to the collection, up to the first that it must refuse. It calls
// find for each index in turn, to get the stored entry of the same ID or nil. Those may
// be far larger than entries, so a store does not read them all beforehand. The error
// is find's, and spoils the State.
func (s *State) Append(name string, owner gateway.Owner, entries []gateway.Entry, quota gateway.Quota,
	find func(i int) (*gateway.Entry, error),
) (a Appended, err error) {
	added := make(map[string]*gateway.Entry, len(entries))
	for i, e := range entries {
		stored, err := find(i)
		if err != nil {
			return Appended{}, err
		}
		earlier := cmp.Or(stored, added[e.ID])
		a.Refusal = s.appendOne(name, owner, &e, earlier, quota)
		if a.Refusal != nil {
			break
		}
		a.Receipts = append(a.Receipts, gateway.Receipt{Cursor: e.Cursor, Added: earlier == nil})
		if earlier == nil {
			a.Added, added[e.ID] = append(a.Added, e), &e
		}
	}
	return a, nil //nolint:nilerr // a holds the refusal
}

// appendOne adds e and sets its cursor. If there is an earlier entry with its ID,
// nothing changes.
func (s *State) appendOne(name string, owner gateway.Owner, e, earlier *gateway.Entry, quota gateway.Quota) error {
	if err := cmp.Or(s.checkWriter(name, owner), checkEntry(e)); err != nil {
		return err
	}
	if s.Head.Exists() && !s.Head.IsCollection() {
		return errIsObject
	}
	if e.Follows != 0 && (e.Follows < s.Head.First || e.Follows > s.Head.Last) {
		return gateway.ErrNotFound
	}
	if earlier != nil {
		if !bytes.Equal(earlier.Data, e.Data) {
			return errIDReused
		}
		e.Cursor = earlier.Cursor
		return nil
	}
	cursor, next := s.nextCursor(e), s.Head
	if !next.Exists() {
		next.Object = gateway.Object{Name: name, Owner: owner, First: cursor, Expires: e.Expires}
	}
	// An entry that a restore puts out of its place is older than those before it.
	later := !e.Added.Before(next.Modified) && (!e.Restored || cursor <= e.Cursor)
	if next.Expires.IsZero() && later { // a retention has been set since
		next.Expires = e.Expires
	}
	if !e.Restored || e.Writer == (gateway.Owner{}) {
		e.Writer = owner
	}
	next.credit(cursor, e.Writer)
	if err := next.extend(cursor, e.Restored); err != nil {
		return err
	}
	next.Modified, next.Restored = e.Added, e.Restored && cursor <= e.Cursor
	next.Size += int64(len(e.Data))
	e.Cursor = cursor
	return s.become(next, quota, e.Restored)
}

// Delete frees the name.
func (s *State) Delete(owner gateway.Owner) error {
	if err := s.checkHolder(owner); err != nil {
		return err
	}
	s.shrink(Head{})
	return nil
}

// CheckCollection returns nil if h is a collection.
func (h Head) CheckCollection() error {
	switch {
	case !h.Exists():
		return gateway.ErrNotFound
	case !h.IsCollection():
		return errIsObject
	}
	return nil
}

// ValidName reports whether anything can be stored under name.
func ValidName(name string) bool { return name != "" && len(name) <= gateway.MaxNameSize }

func (s *State) checkWriter(name string, owner gateway.Owner) error {
	switch {
	case !ValidName(name):
		return fmt.Errorf("a name has 1 to %d bytes, not %d", gateway.MaxNameSize, len(name))
	case s.Head.Exists() && s.Head.Owner != owner:
		return gateway.ErrNotOwner
	}
	return nil
}

func (s *State) checkHolder(owner gateway.Owner) error {
	switch {
	case !s.Head.Exists():
		return gateway.ErrNotFound
	case s.Head.Owner != owner:
		return gateway.ErrNotOwner
	}
	return nil
}

func checkEntry(e *gateway.Entry) error {
	switch {
	case len(e.ID) == 0 || len(e.ID) > gateway.MaxIDSize:
		return fmt.Errorf("an entry's ID has 1 to %d bytes, not %d", gateway.MaxIDSize, len(e.ID))
	case len(e.Data) > gateway.MaxEntrySize:
		return fmt.Errorf("an entry has at most %d bytes, not %d", gateway.MaxEntrySize, len(e.Data))
	case e.Cursor == 0 || e.Cursor > 1<<63: // counting on must never reach zero
		return fmt.Errorf("an entry's cursor is from 1 to 2^63, not %d", e.Cursor)
	}
	return nil
}
