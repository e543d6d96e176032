// Package authority runs a key authority in a folder, for any scheme.
//
// The folder holds master.key, which has the secrets and the record of holders,
// and public.key, which is made from it. Every change takes a lock, reads
// master.key afresh and replaces it in one step, so several processes may share
// the folder and a crash leaves either the old authority or the new. A device's
// fetch is no change: it takes no lock, and leaves only a receipt for the next change.
//
// A method that the scheme cannot serve, such as Revoke for identities, fails with
// [errors.ErrUnsupported]. Keys go in and out as the bytes of their files.
package authority

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/internal/file/filelock"
	"github.com/tarn/tarn/internal/file/safefile"
)

// The files of an authority's folder.
const (
	MasterFile = "master.key"
	PublicFile = "public.key"
	// revisionFile stands in for a public.key that would be too large, so that a
	// restored master.key still shows. It is the public key for the policy *.
	revisionFile = "revision"
	lockFile     = ".lock"
)

var keyFiles = []string{MasterFile, PublicFile, revisionFile}

// An Authority is a folder that [Create] made. It holds nothing open, and is
// safe for concurrent use.
type Authority struct {
	dir    string
	scheme abe.Scheme

	mu      sync.Mutex // guards latest
	latest  *state     // master.key as it was last read for a device; never changed
	mending sync.Mutex // held by the request that stores what a crash or an earlier version left
}

// Create sets up an authority in dir, which it makes if need be. It fails with
// [fs.ErrExist] rather than replace one.
//
// It returns one report, unless the scheme is an [abe.Dealer] and deals several
// shares. Then dir gets public.key and, for each share, an authority in share-1,
// share-2 and so on, to be moved to its holder; there is a report for each.
func Create(dir string, scheme abe.Scheme, config abe.Config) ([]Report, error) {
	masters, err := setup(scheme, config)
	if err != nil {
		return nil, err
	}
	if len(masters) == 1 {
		report, err := Adopt(dir, masters[0])
		if err != nil {
			return nil, err
		}
		return []Report{report}, nil
	}
	unlock, err := claim(dir)
	if err != nil {
		return nil, err
	}
	defer unlock()
	reports := make([]Report, len(masters))
	for i, master := range masters {
		reports[i], err = Adopt(filepath.Join(dir, "share-"+strconv.Itoa(i+1)), master)
		if err != nil {
			return nil, err
		}
	}
	public, err := ReadKeyFile(filepath.Join(reports[0].Dir, PublicFile))
	if err != nil {
		return nil, err
	}
	return reports, safefile.WriteNew(filepath.Join(dir, PublicFile), public, safefile.Public)
}

func setup(scheme abe.Scheme, config abe.Config) ([]abe.MasterKey, error) {
	if dealer, ok := scheme.(abe.Dealer); ok {
		return dealer.Deal(config)
	}
	master, err := scheme.Setup(config)
	return []abe.MasterKey{master}, err
}

// Adopt is like [Create] for a master key that exists already, such as one that
// was imported or delegated. The new authority knows of no holder.
func Adopt(dir string, master abe.MasterKey) (Report, error) {
	unlock, err := claim(dir)
	if err != nil {
		return Report{}, err
	}
	defer unlock()
	s, err := newState(master)
	if err != nil {
		return Report{}, err
	}
	s.publicChanged()
	s.rotated = s.revision
	return s.store(dir)
}

// claim makes and locks a folder that holds no authority.
func claim(dir string) (unlock func(), err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	if err := safefile.CheckFolder(dir); err != nil {
		return nil, err
	}
	if unlock, err = lock(dir); err != nil {
		return nil, err
	}
	for _, name := range keyFiles {
		if _, err := os.Lstat(filepath.Join(dir, name)); !errors.Is(err, fs.ErrNotExist) {
			unlock()
			return nil, fmt.Errorf("%s: %w", filepath.Join(dir, name), fs.ErrExist)
		}
	}
	return unlock, nil
}

// lock waits for the folder's lock, and clears away what a killed change left: a
// copy of master.key would keep the secrets that are later pruned.
func lock(dir string) (unlock func(), err error) {
	if unlock, err = filelock.Lock(filepath.Join(dir, lockFile)); err != nil {
		return nil, err
	}
	if err := safefile.RemovePending(dir); err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}

// Open returns the authority in dir, whose scheme must be one of those given.
// If there is none, the error wraps [fs.ErrNotExist]. Like [Create], it refuses a
// folder in which other users can write, since they could swap its keys.
func Open(dir string, schemes ...abe.Scheme) (*Authority, error) {
	if err := safefile.CheckFolder(dir); err != nil {
		return nil, err
	}
	s, err := load(dir, schemes...)
	if err != nil {
		return nil, err
	}
	return &Authority{dir: dir, scheme: s.schemeAmong(schemes), latest: s}, nil
}

// Scheme describes the authority's scheme.
func (a *Authority) Scheme() abe.Description { return a.scheme.Describe() }

// MasterKey returns a copy of the master key as it is now. Changes to the copy
// are not stored, and keys that it issues are not recorded.
func (a *Authority) MasterKey() (abe.MasterKey, error) {
	s, err := a.loadLatest()
	if err != nil {
		return nil, err
	}
	return s.master, nil
}

func (a *Authority) load() (*state, error) { return load(a.dir, a.scheme) }

// update applies change to the authority as it is now, and stores the result. If
// change fails, nothing is stored.
func (a *Authority) update(change func(*state) error) (Report, error) {
	return a.transact(func(s *state) error {
		if err := s.checkNotRestored(a.dir); err != nil {
			return err
		}
		return change(s)
	})
}

// transact is update without the look for signs of a restore.
func (a *Authority) transact(change func(*state) error) (Report, error) {
	unlock, err := lock(a.dir)
	if err != nil {
		return Report{}, err
	}
	defer unlock()
	s, err := a.load()
	if err != nil {
		return Report{}, err
	}
	receipts, err := s.readReceipts(a.dir)
	if err != nil {
		return Report{}, err
	}
	if err := change(s); err != nil {
		return Report{}, err
	}
	report, err := s.store(a.dir)
	if err == nil {
		discard(receipts)
	}
	return report, err
}

// capable returns the master key as a C, or says that its scheme cannot do what.
func capable[C abe.MasterKey](s *state, what string) (C, error) {
	c, ok := s.master.(C)
	if !ok {
		return c, fmt.Errorf("%w: %v cannot %s", errors.ErrUnsupported, s.master.Info().Scheme, what)
	}
	return c, nil
}
