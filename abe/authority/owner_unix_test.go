//go:build unix

package authority

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/tarn/tarn/internal/test/must"
)

func TestAChangeByRootLeavesTheFolderToItsService(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can give files away")
	}
	const service = 1234
	f := newFixture(t)
	for _, name := range []string{MasterFile, PublicFile} {
		must.Succeed(t, os.Chown(filepath.Join(f.dir, name), service, service))
	}
	must.Get(f.Rotate())
	for _, name := range []string{MasterFile, PublicFile} {
		if owner := must.Get(os.Stat(filepath.Join(f.dir, name))).Sys().(*syscall.Stat_t).Uid; owner != service {
			t.Errorf("%s now belongs to user %d", name, owner)
		}
	}
}
