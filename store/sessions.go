package store

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"go.etcd.io/bbolt"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/store/internal/record"
)

const (
	sessionsFile   = "sessions.db"
	sessionsFormat = "tarn sessions 1"
)

var sessionsBucket = []byte("sessions")

// Sessions is a [coap.SessionStore] in the file sessions.db of a state folder. It
// is safe for concurrent use.
//
// Losing the file costs each peer one handshake. So one that is damaged is renamed
// to sessions.db.damaged and replaced with an empty one, which Load or Save reports.
// The keys of a deleted session may stay in the file until their space is reused.
type Sessions struct {
	path string

	mu     sync.Mutex // guards the rest
	db     *bbolt.DB  // nil if a damaged file could not be replaced yet
	damage error      // that open found, until Load has reported it
	closed bool
	// unmoved is a damaged file that could not be renamed. bbolt may still have it locked.
	unmoved fs.FileInfo
}

var _ coap.SessionStore = (*Sessions)(nil)

// OpenSessions opens the sessions in dir, and creates what is missing.
func OpenSessions(dir string) (*Sessions, error) {
	s := &Sessions{path: filepath.Join(dir, sessionsFile)}
	if err := s.open(); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Sessions) open() (err error) {
	if info, err := os.Stat(s.path); err == nil && os.SameFile(info, s.unmoved) {
		return s.replace()
	}
	s.db, err = openDB(s.path, sessionsFormat, sessionsBucket)
	if err == nil {
		err = s.named(guarded(s.db.View, checkSessions))
	}
	if _, unusable := errors.AsType[unusableError](err); unusable || record.IsDamage(err) {
		s.damage = s.setAsideFor(err)
		return s.replace()
	}
	return err
}

func (s *Sessions) setAsideFor(damage error) error {
	return fmt.Errorf("%w; it is now %s.damaged, and each peer needs a handshake", damage, s.path)
}

// replace puts an empty file in the place of a damaged one.
func (s *Sessions) replace() error {
	if s.db != nil {
		abandon(s.db)
		s.db = nil
	}
	s.unmoved, _ = os.Stat(s.path) // If that fails, so does Rename.
	err := os.Rename(s.path, s.path+".damaged")
	if err != nil {
		return err
	}
	s.unmoved = nil
	s.db, err = openDB(s.path, sessionsFormat, sessionsBucket)
	return err
}

// abandon closes a damaged database, or stops waiting for that. When bbolt panics
// at the start or the end of a transaction, it keeps locks that Close needs.
func abandon(db *bbolt.DB) {
	closed := make(chan error, 1)
	go func() { closed <- db.Close() }()
	select {
	case <-closed: // Nothing more is wanted from the file, so an error does not matter.
	case <-time.After(lockPatience):
	}
}

// transact runs a transaction through View or Update, and replaces the file if that meets damage.
func (s *Sessions) transact(run func(*bbolt.DB, func(*bbolt.Tx) error) error, work func(*bbolt.Bucket) error) error {
	if s.closed {
		return s.named(fs.ErrClosed)
	}
	if s.db == nil {
		if err := s.open(); err != nil {
			return err
		}
	}
	onFile := func(f func(*bbolt.Tx) error) error { return run(s.db, f) }
	err := s.named(guarded(onFile, func(tx *bbolt.Tx) error { return work(tx.Bucket(sessionsBucket)) }))
	if record.IsDamage(err) {
		return errors.Join(s.setAsideFor(err), s.replace())
	}
	return err
}

// Load calls each for every record, which is valid only during the call.
func (s *Sessions) Load(each func(key string, record []byte)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	damage := s.damage
	s.damage = nil
	return errors.Join(damage, s.transact((*bbolt.DB).View, func(bucket *bbolt.Bucket) error {
		return bucket.ForEach(func(key, record []byte) error {
			each(string(key), record)
			return nil
		})
	}))
}

// Save writes the records and deletes the keys whose record is nil, all or none.
// The change is on disk when it returns.
func (s *Sessions) Save(records map[string][]byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.transact((*bbolt.DB).Update, func(bucket *bbolt.Bucket) (err error) {
		// New keys follow one another, so nothing will be put between those on a full page.
		bucket.FillPercent = 1
		// bbolt splits pages only on commit, so any other order is quadratic.
		for _, key := range slices.Sorted(maps.Keys(records)) {
			if record := records[key]; record == nil {
				err = bucket.Delete([]byte(key))
			} else {
				err = bucket.Put([]byte(key), record)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// Close releases the file to other processes.
func (s *Sessions) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	if s.db == nil {
		return nil
	}
	return s.named(s.db.Close())
}

func (s *Sessions) named(err error) error {
	if err != nil {
		return fmt.Errorf("%s: %w", s.path, err)
	}
	return nil
}
