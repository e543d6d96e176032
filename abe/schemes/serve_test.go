package schemes

import (
	"bytes"
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/authority"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/tier"
)

// The race detector shows a scheme whose Issue writes to the master key.
func TestAFolderOfTheFirstReleaseServesSeveralDevicesAtOnce(t *testing.T) {
	tier.Slow(t)
	for _, m := range modes()[:len(All())] {
		t.Run(m.name, func(t *testing.T) {
			f := goldenFolder(t, "", m, nil)
			a, public := f.authority(""), f.read(authority.PublicFile)
			var list []authority.Enrolment
			for i := range 3 {
				list = append(list, authority.Enrolment{Peer: fmt.Sprint(i), Request: f.medic(fmt.Sprint("device ", i))})
			}
			must.Get(a.EnrolAll(list))
			var wg sync.WaitGroup
			for _, e := range list {
				wg.Go(func() {
					f.wantOpens(t, true, f.read("object"), issued(a.IssueTo(e.Peer)))
					if !bytes.Equal(must.Get(a.PublicTo(e.Peer)), public) {
						t.Error("the public key has another fingerprint")
					}
				})
			}
			wg.Wait()
		})
	}
}

// The first release gave a Covercrypt holder its identifier at its first fetch.
func TestAHolderWhomTheFirstReleaseEnrolledCanBeTraced(t *testing.T) {
	f := goldenFolder(t, "folders", mode{name: "covercrypt", scheme: abe.Covercrypt}, nil)
	key := must.Get(abe.ParseUserKey(issued(f.authority("").IssueTo("late device")), f.Scheme))
	if name, err := f.authority("").Trace(key); name != "late" {
		t.Errorf("traced to %q, %v", name, err)
	}
}

func TestAGoldenRecoveryStillShutsOutWhatItForgot(t *testing.T) {
	f := goldenFolder(t, "records-v3", mode{name: "fabeo", scheme: abe.FABEO}, func(f folder) {
		a := f.authority("")
		for _, name := range []string{"ann", "eve"} {
			must.Get(a.Enrol(authority.Enrolment{Peer: name, Request: f.medic(name)}))
		}
		restore := f.backUp(authority.MasterFile, authority.PublicFile)
		f.write("backup.key", f.read(authority.MasterFile))
		must.Get(a.Revoke("eve"))
		f.write("seen.pub", f.read(authority.PublicFile))
		must.Get(a.Rotate())
		f.write("unseen", f.seal(f.read(authority.PublicFile)))
		restore()
		must.Fail(t, a.Witness(must.Get(abe.InspectKey(f.read("seen.pub"))).Stamp), "restored")
		must.Get(a.Recover(authority.Recovery{}))
	})
	a, stored := f.authority(""), f.read(authority.MasterFile)
	must.Get(a.Revoke())
	if !bytes.Equal(f.read(authority.MasterFile), stored) {
		t.Error("the records are written back differently")
	}
	seen := must.Get(abe.InspectKey(f.read("seen.pub"))).Stamp
	must.Succeed(t, a.Witness(seen))
	ann := issued(a.IssueTo("ann"))
	f.wantOpens(t, true, f.seal(f.read("seen.pub")), ann)
	f.wantOpens(t, false, f.read("unseen"), ann)

	f.write(authority.MasterFile, f.read("backup.key"))
	if err := a.Witness(seen); !errors.Is(err, authority.ErrRestored) {
		t.Errorf("the backup, shown the stamp: %v", err)
	}
}
