package safefile

import (
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
)

// A file that is under way has no name where the system allows that, as Linux does with
// O_TMPFILE. It gets a pending name only to be renamed into place. Elsewhere an owner-only
// file is copied to that name at the end, and any other has it from the start.
const pendingPrefix, pendingSuffix = ".tarn-", ".tmp"

func pendingName(dir string) string {
	return filepath.Join(dir, pendingPrefix+rand.Text()+pendingSuffix)
}

// createPending creates a file that RemovePending leaves alone for as long as it is open.
func createPending(name string, perm fs.FileMode) (*os.File, error) {
	for {
		f, err := OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_EXCL, perm)
		if err != nil {
			return nil, err
		}
		hold(f)
		if _, err := os.Lstat(name); !errors.Is(err, fs.ErrNotExist) {
			return f, nil
		}
		_ = f.Close() // another process removed it before it was held
	}
}

// createUnlinked creates a file that ends with its process.
func createUnlinked(dir string, perm fs.FileMode) (*os.File, error) {
	f, err := OpenFile(pendingName(dir), os.O_RDWR|os.O_CREATE|os.O_EXCL|deleteOnClose, perm)
	if err == nil && deleteOnClose == 0 {
		_ = os.Remove(f.Name()) // if that fails, RemovePending finds it
	}
	return f, err
}

// RemovePending removes from dir the pending files of processes that have died. Create
// does so too, but only the first time that a process writes in a folder.
func RemovePending(dir string) error {
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer func() { _ = folder.Close() }() // it was only read
	var failures error
	for {
		names, err := folder.Readdirnames(1024)
		for _, name := range names {
			if !strings.HasPrefix(name, pendingPrefix) || !strings.HasSuffix(name, pendingSuffix) {
				continue
			}
			if err := removeAbandoned(filepath.Join(dir, name)); !errors.Is(err, fs.ErrNotExist) {
				failures = errors.Join(failures, err)
			}
		}
		if errors.Is(err, io.EOF) {
			return failures
		} else if err != nil {
			return err
		}
	}
}

// cleared holds the folders that this process has written in. To list one for every
// file would make writing many of them quadratic.
var cleared sync.Map

func removePendingOnce(dir string) {
	if _, done := cleared.LoadOrStore(dir, true); !done {
		_ = RemovePending(dir) // what is another user's to remove does not stop this write
	}
}
