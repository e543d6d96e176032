package responder

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tarn/tarn/edhoc/cred/pki"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/sig"
)

func TestARestartDoesNotGoBackToAnOlderRevocationList(t *testing.T) {
	site, now := newSite(t, 1), time.Now()
	start, end := now.Add(-time.Hour), now.AddDate(1, 0, 0)
	ca := must.Get(pki.NewRoot("fleet", must.Get(sig.Ed25519().GenerateKey(rand.Reader)), start, end))
	stolen := must.Get(ca.Issue(pki.Subject{Name: "pump", Key: site.devices[0].Private().Public(), NotBefore: start, NotAfter: end}))
	older := must.Get(ca.Revoke(nil, nil, start, end))
	newer := must.Get(ca.Revoke(nil, [][][]byte{stolen}, now, end))
	write := func(path string, data []byte) string {
		must.Succeed(t, os.WriteFile(path, data, 0o600))
		return path
	}
	c := site.config()
	c.Trust = []string{write(filepath.Join(site.dir, "fleet.cred"), pki.EncodePEM(ca.Certificate()))}
	list := write(filepath.Join(site.dir, "fleet.crl"), older)
	c.Distrust = []string{list}
	restart := func(revoked bool, warning string) {
		t.Helper()
		warnings := must.Get(Check(c)).Warnings
		if warning != "" && !slices.ContainsFunc(warnings, func(w string) bool { return strings.Contains(w, warning) }) {
			t.Errorf("the warnings are %q", warnings)
		}
		r := site.start(c)
		if _, err := r.identity.Anchors().Verify(stolen, now); (err != nil) != revoked {
			t.Errorf("the stolen certificate: %v", err)
		}
		must.Succeed(t, r.Close())
	}

	r := site.start(c)
	write(list, newer)
	must.Succeed(t, r.Reload())
	write(list, older)
	must.Fail(t, r.Reload(), "older than the one in force")
	must.Succeed(t, r.Close())
	restart(true, "stays in force")
	restart(true, "stays in force")

	write(must.Get(c.keptCRLs())[0], []byte("damaged"))
	restart(false, "cannot tell")

	write(list, newer)
	restart(true, "")
	write(list, older)
	flipped := slices.Clone(newer)
	flipped[len(flipped)-1] ^= 1 // It still parses.
	write(must.Get(c.keptCRLs())[0], flipped)
	restart(false, "cannot tell")

	write(list, newer)
	restart(true, "")
	write(list, older)
	restart(true, "stays in force")

	c.Distrust = nil // A list that is taken away is meant to go.
	restart(false, "")
	if left := must.Get(c.keptCRLs()); left != nil {
		t.Errorf("%q are left", left)
	}
}

func TestOnlyItsOwnCopiesAreRemovedFromTheStateFolder(t *testing.T) {
	c := Config{Storage: Storage{State: t.TempDir()}}
	theirs := filepath.Join(c.State, crlsFolder, "fleet.crl")
	must.Succeed(t, os.Mkdir(filepath.Dir(theirs), 0o700))
	must.Succeed(t, os.WriteFile(theirs, []byte("the operator's"), 0o600))
	must.Succeed(t, c.storeCRLs(nil))
	if _, err := os.Stat(theirs); err != nil {
		t.Error(err)
	}
}
