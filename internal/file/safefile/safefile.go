// Package safefile writes files that appear whole and on disk, or not at all.
//
// Nor does a process that dies leave their content under another name. A file has no
// name while it is written, where the system allows that, and gets a pending one just
// before it is put in place. The next process that writes in the folder removes any
// pending file whose writer is gone.
package safefile

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
)

// Permissions for new files, before the umask.
const (
	Secret fs.FileMode = 0o600
	Public fs.FileMode = 0o644
)

func isSecret(perm fs.FileMode) bool { return perm&0o077 == 0 }

// A File is on its way to a destination. Write to it, then call Replace or Link;
// defer Discard.
type File struct {
	*os.File
	path    string
	pending string // its name between being written and being put in place
	form    form
	// copied is the pending file of an unlinked one, for a Discard during the copy.
	copied atomic.Pointer[os.File]
}

// A form is how a File exists while it is written.
type form int

const (
	linkable form = iota // without a name, until it is given one
	unlinked             // without a name for good, so it is copied to one
	visible              // under its pending name
)

// Create starts a file that is to become path.
func Create(path string, perm fs.FileMode) (*File, error) {
	dir := filepath.Dir(path)
	removePendingOnce(dir)
	f := &File{path: path, pending: pendingName(dir)}
	var err error
	f.File, err = createLinkable(path, perm)
	if err == nil {
		return f, nil
	}
	// An unlinked file has to be copied into place. Only a secret is worth that cost.
	if isSecret(perm) {
		f.form = unlinked
		f.File, err = createUnlinked(dir, perm)
	} else {
		f.form = visible
		f.File, err = createPending(f.pending, perm)
	}
	if err != nil {
		return nil, named("create", path, err)
	}
	return f, nil
}

// Replace puts the file in place, over any that is there.
func (f *File) Replace() error { return f.commit(rename) }

// SetAside is Replace for a file that must not pass for the one intended. It adds
// suffix to the destination, and returns the result.
func (f *File) SetAside(suffix string) (path string, err error) {
	f.path += suffix
	return f.path, f.Replace()
}

// Link puts the file in place unless one is there, when it fails with fs.ErrExist.
func (f *File) Link() error { return f.commit(link) }

// Discard removes what is pending. It is harmless after Replace or Link, and may be
// called while another goroutine uses the file.
func (f *File) Discard() {
	_ = f.Close()
	if copied := f.copied.Load(); copied != nil {
		_ = copied.Close()
	}
	_ = os.Remove(f.pending)
}

func (f *File) commit(move func(from, to string) error) error {
	err := f.putInPlace(move)
	f.Discard() // before the folder is synced, or a power cut could keep the pending name
	if err != nil {
		return named("write", f.path, err)
	}
	return SyncDir(filepath.Dir(f.path))
}

func (f *File) putInPlace(move func(from, to string) error) error {
	if f.form == linkable {
		if err := f.Sync(); err != nil {
			return err
		}
		if giveName(f.File, f.pending) == nil { // a security policy may forbid links
			if err := move(f.pending, f.path); err != nil {
				return err
			}
			return f.Sync() // its count of links has changed
		}
	}
	file := f.File
	if f.form != visible {
		var err error
		if file, err = f.copyToPending(); err != nil {
			return err
		}
	}
	if err := file.Sync(); err != nil {
		return err
	}
	return movePending(file, f.path, move)
}

func (f *File) copyToPending() (*os.File, error) {
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	copied, err := createPending(f.pending, Secret)
	if err != nil {
		return nil, err
	}
	f.copied.Store(copied)
	_ = copyOwner(copied, info)          // which differs only after Rewrite or OwnAs
	_ = copied.Chmod(info.Mode().Perm()) // some file systems have no permissions
	if _, err := f.Seek(0, io.SeekStart); err != nil {
		return nil, err
	}
	_, err = io.Copy(copied, f.File)
	return copied, err
}

func link(from, to string) error {
	if err := os.Link(from, to); err == nil || errors.Is(err, fs.ErrExist) {
		return err
	}
	// FAT, as on a device's memory card, has no links: claim the name, then rename.
	claim, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, Secret)
	if err != nil {
		return err
	}
	if err := errors.Join(claim.Close(), rename(from, to)); err != nil {
		return errors.Join(err, os.Remove(to))
	}
	return nil
}

// named reports err against the file that the user knows, not the pending one.
func named(op, path string, err error) error {
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		err = e.Err
	} else if e, ok := errors.AsType[*os.LinkError](err); ok {
		err = e.Err
	}
	return &fs.PathError{Op: op, Path: path, Err: err}
}

// Write stores data at path, over any file that is there.
func Write(path string, data []byte, perm fs.FileMode) error {
	return write(path, data, perm, (*File).Replace)
}

// WriteNew stores data at path, and fails with fs.ErrExist if a file is there.
func WriteNew(path string, data []byte, perm fs.FileMode) error {
	return write(path, data, perm, (*File).Link)
}

func write(path string, data []byte, perm fs.FileMode, commit func(*File) error) error {
	f, err := Create(path, perm)
	if err != nil {
		return err
	}
	defer f.Discard()
	if _, err := f.Write(data); err != nil {
		return named("write", path, err)
	}
	return commit(f)
}

// Move puts a file that is on disk and closed at another path, over any file that is there.
func Move(from, to string) error {
	if err := rename(from, to); err != nil {
		return named("write", to, err)
	}
	return SyncDir(filepath.Dir(to))
}

// SyncDir makes the names in a folder durable. On Windows not every folder
// allows that, and one that does not is no error.
func SyncDir(dir string) error {
	d, err := os.OpenFile(dir, syncDirFlags, 0)
	if err == nil {
		err = errors.Join(d.Sync(), d.Close())
	}
	if isAny(err, unsyncableErrors) {
		return nil
	}
	return err
}
