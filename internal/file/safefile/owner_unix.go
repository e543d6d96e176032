//go:build unix

package safefile

import (
	"io/fs"
	"os"
	"syscall"
)

// copyOwner gives a file the user and the group of another.
func copyOwner(f *os.File, from fs.FileInfo) error {
	stat := from.Sys().(*syscall.Stat_t)
	return f.Chown(int(stat.Uid), int(stat.Gid))
}
