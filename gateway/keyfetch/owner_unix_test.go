//go:build unix

package keyfetch

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/tarn/tarn/abe/authority"
	"github.com/tarn/tarn/internal/test/must"
)

func TestKeysThatRootBringsUpToDateStayWithTheirService(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can give files away")
	}
	const service = 1234
	s := newSite(t)
	sealer, reader := s.keeper("public"), s.keeper("user")
	for _, name := range []string{"public", "public" + SourceSuffix, "user", "user" + SourceSuffix} {
		must.Succeed(t, os.Chown(s.path(name), service, service))
	}
	must.Get(s.Recover(authority.Recovery{})) // after which a reader keeps its old key too
	sealer.Check(t.Context())
	reader.Check(t.Context())
	must.Succeed(t, amendSource(s.path("public"), func(*Source) {}))

	files := append(must.Get(filepath.Glob(s.path("public*"))), must.Get(filepath.Glob(s.path("user*")))...)
	if len(files) != 5 {
		t.Errorf("there are %q", files)
	}
	for _, path := range files {
		if owner := must.Get(os.Stat(path)).Sys().(*syscall.Stat_t).Uid; owner != service {
			t.Errorf("%s now belongs to user %d", filepath.Base(path), owner)
		}
	}
}
