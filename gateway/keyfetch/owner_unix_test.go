//go:build unix

package keyfetch

import (
	"bytes"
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
	before := must.Get(os.ReadFile(s.path("user")))
	must.Get(s.Recover(authority.Recovery{}))
	sealer.Check(t.Context())
	reader.Check(t.Context())
	must.Succeed(t, amendSource(s.path("public"), func(*Source) {}))

	// The source is the service's, so it may have named an identity that only root can read.
	if !bytes.Equal(must.Get(os.ReadFile(s.path("user"))), before) {
		t.Error("root has given the service a secret that it fetched")
	}
	if bytes.Equal(must.Get(reader.read(s.path("user"))).data, before) {
		t.Error("root goes on with the old key")
	}
	files := append(must.Get(filepath.Glob(s.path("public*"))), must.Get(filepath.Glob(s.path("user*")))...)
	if len(files) != 4 {
		t.Errorf("there are %q", files)
	}
	for _, path := range files {
		if owner := must.Get(os.Stat(path)).Sys().(*syscall.Stat_t).Uid; owner != service {
			t.Errorf("%s now belongs to user %d", filepath.Base(path), owner)
		}
	}
}

func TestAnotherUsersLinkToRootsFileIsNotRoots(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can give files away")
	}
	link := filepath.Join(t.TempDir(), "user")
	must.Succeed(t, os.WriteFile(link+".root", nil, 0o600))
	must.Succeed(t, os.Symlink(link+".root", link))
	target := must.Get(os.Stat(link))
	if anotherUsers(link, target) {
		t.Error("root's own link is another user's")
	}
	must.Succeed(t, os.Lchown(link, 1234, 1234))
	if !anotherUsers(link, target) {
		t.Error("another user could choose the permissions of root's secret")
	}
}
