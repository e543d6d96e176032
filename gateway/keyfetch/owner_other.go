//go:build !unix

package keyfetch

import "io/fs"

// mayNameSource leaves it to the folder's access list who can put anything there.
func mayNameSource(_, _ fs.FileInfo) bool { return true }

func anotherUsers(string, fs.FileInfo) bool { return false }
