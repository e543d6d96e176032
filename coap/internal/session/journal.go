package session

import (
	"bytes"
	"crypto/rand"
	"encoding/base32"
	"encoding/binary"
	"fmt"
	"log/slog"
	"maps"
	"sync"
	"time"
)

// A Store is a coap.SessionStore, which has the contract.
type Store interface {
	Load(each func(key string, record []byte)) error
	Save(records map[string][]byte) error
}

// A journal writes to a [Store] in the background and in order. Changes that
// arrive during one write, or soon after it, share the next. A nil journal has no store to flush.
type journal struct {
	store Store
	log   *slog.Logger

	saving sync.Mutex // held during a write

	mu      sync.Mutex // guards the rest
	pending map[string][]byte
	next    *time.Timer // set from when a write is due until it has ended
	rested  time.Time   // when the next may begin
	closed  bool
}

// holders has the journal that each record in use belongs to. Two clients that
// resumed one session would keep replacing each other's keys. Names are unique,
// so one table serves every store.
var holders = struct {
	sync.Mutex
	byName map[string]*journal
}{byName: map[string]*journal{}}

func newJournal(store Store, log *slog.Logger) *journal {
	if store == nil {
		return nil
	}
	return &journal{store: store, log: log, pending: map[string][]byte{}}
}

// newName returns the name of a record. Its random part keeps any other record from
// having it. The time before that puts records in the order in which they come and
// go, so that a write touches few pages of a sorted store.
func newName() string {
	const timeSize, randomSize = 6, 14
	var name [timeSize + randomSize]byte
	binary.BigEndian.PutUint64(name[:], uint64(time.Now().UnixMilli())<<(64-8*timeSize))
	rand.Read(name[timeSize:])
	return base32.HexEncoding.EncodeToString(name[:])
}

// load offers a copy of each record that nobody holds, and holds those that take accepts.
func (j *journal) load(take func(name string, record []byte) bool) error {
	holders.Lock()
	defer holders.Unlock()
	return j.store.Load(func(name string, record []byte) {
		if holders.byName[name] == nil && take(name, bytes.Clone(record)) {
			holders.byName[name] = j
		}
	})
}

// put has a record written soon, or deleted if it is nil.
func (j *journal) put(name string, record []byte) {
	j.stage(name, record)
	j.start()
}

// stage is put for a change that waits for the next write, and so costs no sync of its own.
func (j *journal) stage(name string, record []byte) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if !j.closed {
		j.pending[name] = record
	}
}

// start has what is staged written soon.
func (j *journal) start() {
	if j == nil {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.schedule()
}

// schedule is start for a caller that has the lock.
func (j *journal) schedule() {
	if j.next == nil && !j.closed && len(j.pending) > 0 {
		j.next = time.AfterFunc(time.Until(j.rested), j.write)
	}
}

// After a write the journal rests for a multiple of the time that it took, so that
// a busy server spends a small share of its time on few, large writes. It rests even
// if nothing is pending: on one core, nothing can arrive while a sync holds the thread.
// A crash may lose the newest sessions, at the price of a handshake each, and bring back
// those that have just ended, unless their end was flushed.
const (
	restFactor   = 9
	shortestRest = 100 * time.Millisecond
	longestRest  = time.Second
)

func (j *journal) write() {
	began := time.Now()
	err := j.flush()
	if err != nil {
		j.log.Error("sessions not saved", "error", err)
	}
	rest := min(max(restFactor*time.Since(began), shortestRest), longestRest)

	j.mu.Lock()
	defer j.mu.Unlock()
	j.next, j.rested = nil, time.Now().Add(rest)
	if err == nil { // After a failure, the next change is the next try.
		j.schedule()
	}
}

// flush returns once everything queued before the call is durable.
func (j *journal) flush() error {
	if j == nil {
		return nil
	}
	j.saving.Lock()
	defer j.saving.Unlock()
	j.mu.Lock()
	batch := j.pending
	j.pending = map[string][]byte{}
	j.mu.Unlock()
	if len(batch) == 0 {
		return nil
	}

	holders.Lock()
	for name := range batch {
		holders.byName[name] = j
	}
	holders.Unlock()
	if err := j.store.Save(batch); err != nil {
		// The batch goes back under whatever is newer, for the next write.
		j.mu.Lock()
		defer j.mu.Unlock()
		maps.Copy(batch, j.pending)
		j.pending = batch
		return fmt.Errorf("saving sessions: %w", err)
	}
	holders.Lock()
	defer holders.Unlock()
	for name, record := range batch {
		if record == nil {
			delete(holders.byName, name)
		}
	}
	return nil
}

// close writes what is queued and nothing after that, for the store may be closed
// next, or be taken over.
func (j *journal) close() error {
	if j == nil {
		return nil
	}
	j.mu.Lock()
	j.closed = true
	if j.next != nil {
		j.next.Stop()
	}
	j.mu.Unlock()
	err := j.flush()

	j.saving.Lock()
	defer j.saving.Unlock()
	j.mu.Lock()
	clear(j.pending)
	j.mu.Unlock()
	holders.Lock()
	defer holders.Unlock()
	maps.DeleteFunc(holders.byName, func(_ string, holder *journal) bool { return holder == j })
	return err
}
