//go:build unix

package safefile

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/tarn/tarn/internal/test/must"
)

func TestARewrittenFileKeepsItsOwnerAndMode(t *testing.T) {
	path := filepath.Join(t.TempDir(), "gateway.key")
	must.Succeed(t, Write(path, []byte("old"), Secret))
	if os.Geteuid() == 0 { // as under sudo, for the file of a service
		must.Succeed(t, os.Chown(path, 1234, 5678))
	}
	must.Succeed(t, os.Chmod(path, 0o640))
	defer syscall.Umask(syscall.Umask(0o077))
	describe := func() (uint32, uint32, fs.FileMode) {
		info := must.Get(os.Stat(path))
		stat := info.Sys().(*syscall.Stat_t)
		return stat.Uid, stat.Gid, info.Mode()
	}
	user, group, mode := describe()
	must.Succeed(t, Rewrite(path, []byte("new")))
	if u, g, m := describe(); u != user || g != group || m != mode {
		t.Errorf("%d:%d %v became %d:%d %v", user, group, mode, u, g, m)
	}
}
