//go:build unix

package keyfetch

import (
	"io/fs"
	"syscall"
)

// mayNameSource reports whether the source's owner could as well have replaced the key.
func mayNameSource(source, key fs.FileInfo) bool {
	owner := source.Sys().(*syscall.Stat_t).Uid
	return owner == 0 || owner == key.Sys().(*syscall.Stat_t).Uid
}
