package inout

import (
	"io/fs"
	"os"
	"runtime"
)

// Restrict gives a file that the shell has opened no more permissions than it would
// have if --out had named it. Call it before writing a secret.
func (o Output) Restrict() error {
	if !o.IsStream() || runtime.GOOS == "windows" { // which has no modes
		return nil
	}
	stat, chmod := os.Stdout.Stat, os.Stdout.Chmod
	if !IsStandard(o.Path) {
		stat = func() (fs.FileInfo, error) { return os.Stat(o.Path) }
		chmod = func(mode fs.FileMode) error { return os.Chmod(o.Path, mode) }
	}
	info, err := stat()
	if err != nil || !info.Mode().IsRegular() {
		return nil //nolint:nilerr // the write reports what is wrong
	}
	return chmod(info.Mode().Perm() & o.Perm)
}
