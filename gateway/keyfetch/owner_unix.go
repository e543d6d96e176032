//go:build unix

package keyfetch

import (
	"io/fs"
	"os"
	"syscall"
)

// mayNameSource reports whether the source's owner could as well have replaced the key.
func mayNameSource(source, key fs.FileInfo) bool {
	owner := source.Sys().(*syscall.Stat_t).Uid
	return owner == 0 || owner == key.Sys().(*syscall.Stat_t).Uid
}

// anotherUsers reports whether a file, or the link to it at path, is neither ours nor root's.
func anotherUsers(path string, file fs.FileInfo) bool {
	foreign := func(info fs.FileInfo) bool {
		owner := info.Sys().(*syscall.Stat_t).Uid
		return owner != 0 && int(owner) != os.Geteuid()
	}
	link, err := os.Lstat(path)
	return err != nil || foreign(link) || foreign(file)
}
