package tier

import (
	"os"
	"os/exec"
	"testing"
)

// PeersRequired reports whether TARN_REQUIRE_PEERS is set, as it is where CI has installed them.
func PeersRequired() bool { return os.Getenv("TARN_REQUIRE_PEERS") != "" }

// Program returns the path of another project's program. Without the program it
// skips the test, or fails it if peers are required.
func Program(tb testing.TB, name, debianPackage string) string {
	tb.Helper()
	// Debian keeps servers in a folder that is only on root's path.
	for _, candidate := range []string{name, "/usr/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	report := tb.Skipf
	if PeersRequired() {
		report = tb.Fatalf
	}
	report("%s is not installed; Debian has it in the package %s", name, debianPackage)
	return ""
}
