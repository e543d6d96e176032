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

func TestAMasterKeyGoesOnlyToTheOwnerOfTheFileThatWasRead(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can give files away")
	}
	f := newFixture(t)
	master := filepath.Join(f.dir, MasterFile)
	must.Get(f.update(func(s *state) error {
		s.publicChanged()
		must.Succeed(t, os.Remove(master))
		must.Succeed(t, os.WriteFile(master, nil, 0o600))
		return os.Chown(master, 1234, 1234)
	}))
	if owner := must.Get(os.Stat(master)).Sys().(*syscall.Stat_t).Uid; owner != 0 {
		t.Errorf("root's master key now belongs to user %d", owner)
	}
}
