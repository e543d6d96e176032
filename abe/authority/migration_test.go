package authority

import (
	"os"
	"slices"
	"testing"

	"github.com/tarn/tarn/abe/covercrypt"
	"github.com/tarn/tarn/internal/test/must"
)

// In the first release's folder eve is revoked. Its backup is from before that.
func TestStampsTellOfTheFirstReleasesRevocations(t *testing.T) {
	dir := t.TempDir()
	must.Succeed(t, os.CopyFS(dir, os.DirFS("../schemes/testdata/folders/covercrypt")))
	f := fixture{must.Get(Open(dir, covercrypt.Scheme())), t}
	backup := must.Get(f.load())
	must.Get(f.Rotate())
	stamp := f.stamp()

	backup.holders["eve"].Status, backup.history = StatusCurrent, history{}
	backup.revision--
	backup.stored = [32]byte{}
	must.Get(backup.store(dir))
	f.wantStopped(true, f.Witness(stamp))
	if revoked := must.Get(f.Recover(Recovery{})).Revoked; !slices.Equal(revoked, []string{"eve"}) {
		t.Errorf("revoked again: %q", revoked)
	}
}
