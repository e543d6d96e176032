package inout

import (
	"os"
	"runtime"

	"github.com/tarn/tarn/internal/file/safefile"
)

// RestrictStandardOutput makes a file that the shell opened as standard output
// private, as it would be if --out had named it. Call it before writing a secret.
func RestrictStandardOutput() error {
	info, err := os.Stdout.Stat()
	if err != nil || !info.Mode().IsRegular() || runtime.GOOS == "windows" { // which has no modes
		return nil //nolint:nilerr // the write reports what is wrong
	}
	return FileError("protect", "standard output", os.Stdout.Chmod(info.Mode().Perm()&safefile.Secret))
}
