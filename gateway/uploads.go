package gateway

import (
	"errors"
	"io"
	"sync"
)

// maxPosting bounds the memory that one peer's unfinished posts hold.
const maxPosting = 8 * MaxEntrySize

// entryCost is about the memory of a decoded entry without its data. In a batch it may
// have taken 4 bytes.
const entryCost = 128

var (
	errIncomplete = errors.New("the upload did not finish")
	errBusy       = errors.New("this peer has too much under way in other uploads")
)

// uploads counts the bytes of each owner's requests under way. A Store charges
// for a body only once it has ended, so a peer that ended none of them could
// hold its quota many times over. The zero value is ready.
type uploads struct {
	mu   sync.Mutex // guards held
	held map[Owner]int64
}

// begin returns the body of c, which fails once the owner's other uploads hold
// more than limit. Zero sets no limit. The caller must call end.
func (t *uploads) begin(c *call, limit int64) *upload {
	return &upload{all: t, owner: c.owner, body: c.Body, limit: limit}
}

// add returns what owner holds after n more bytes.
func (t *uploads) add(owner Owner, n int64) int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.held == nil {
		t.held = map[Owner]int64{}
	}
	held := t.held[owner] + n
	t.held[owner] = held
	if held == 0 {
		delete(t.held, owner)
	}
	return held
}

// An upload is a request's body, with errors that are set apart from the store's.
type upload struct {
	all         *uploads
	owner       Owner
	body        io.Reader
	held, limit int64
}

func (u *upload) Read(p []byte) (int, error) {
	n, err := u.body.Read(p)
	switch busy := u.hold(n); {
	case err != nil && err != io.EOF:
		return n, errIncomplete
	case busy != nil:
		return n, busy
	}
	return n, err
}

// hold counts n more bytes, and fails if the owner's other uploads hold too many.
func (u *upload) hold(n int) error {
	u.held += int64(n)
	if others := u.all.add(u.owner, int64(n)) - u.held; u.limit > 0 && others > u.limit {
		return errBusy
	}
	return nil
}

func (u *upload) end() { u.all.add(u.owner, -u.held) }
