package safefile

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// Rewrite is Write for a file that exists. Any link that leads to the file stays, and so do
// its permissions and, as far as the process may give files away, its owner. So a service
// can still read what root has rewritten.
func Rewrite(path string, data []byte) error {
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	old, err := os.Stat(target)
	if err != nil {
		return err
	}
	if !old.Mode().IsRegular() {
		return fmt.Errorf("%s is not a file that can be replaced", path)
	}
	return write(target, data, old.Mode().Perm(), func(f *File) error {
		if copyOwner(f.File, old) == nil { // Otherwise the umask still limits who else may read.
			_ = f.Chmod(old.Mode().Perm()) // Some file systems have no permissions.
		}
		return f.Replace()
	})
}

// WriteFor is Write for a file that belongs with model, which may be the file that
// it replaces. See [File.OwnAs].
func WriteFor(model fs.FileInfo, path string, data []byte, perm fs.FileMode) error {
	return write(path, data, perm, func(f *File) error {
		f.OwnAs(model)
		return f.Replace()
	})
}

// OwnAs gives f the owner of model, if that is not nil and the process may give files away.
// For a secret, model must come from the open file that it was read from: by now its path may
// lead to a file of somebody else.
func (f *File) OwnAs(model fs.FileInfo) {
	if model != nil {
		_ = copyOwner(f.File, model)
	}
}
