package authority

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/covercrypt"
	"github.com/tarn/tarn/abe/ibe"
	"github.com/tarn/tarn/abe/policy"
	"github.com/tarn/tarn/internal/test/must"
)

func fleet(n int) []Enrolment {
	list := make([]Enrolment, n)
	for i := range list {
		name := fmt.Sprint("device ", i)
		list[i] = Enrolment{Peer: name, Request: request(name, "Role::*, Level::Low")}
	}
	return list
}

func TestFetchesTakeNoLockAndLeaveTheMasterKeyAlone(t *testing.T) {
	f, devices := newFixture(t), fleet(8)
	must.Get(f.EnrolAll(devices))
	must.Get(f.AddAttribute(policy.Attribute{Dimension: "Role", Value: "Cook"}, Rank{}))
	before, unlock := f.read(MasterFile), must.Get(lock(f.dir))
	keys := make([]abe.UserKey, len(devices))
	var wg sync.WaitGroup
	for i, device := range devices {
		wg.Go(func() { keys[i] = f.key(f.IssueTo(device.Peer)) })
	}
	wg.Wait()
	unlock()
	if !bytes.Equal(f.read(MasterFile), before) {
		t.Error("master.key was written")
	}
	if shared := f.latest.master; !bytes.Equal(must.Get(shared.MarshalBinary()), must.Get(must.Get(f.MasterKey()).MarshalBinary())) {
		t.Error("the shared master key was changed")
	}
	for i, h := range must.Get(f.Snapshot()).Holders {
		if name := must.Get(f.Trace(keys[i])); h.Status != StatusCurrent || name != h.Name {
			t.Errorf("%s is %v, and its key is traced to %q", h.Name, h.Status, name)
		}
	}
	if report := must.Get(f.Rotate()); len(report.MustRefresh) != len(devices) {
		t.Errorf("must refresh: %q", report.MustRefresh)
	}
	if left := must.Get(os.ReadDir(filepath.Join(f.dir, receiptsFolder))); len(left) > 0 {
		t.Errorf("a change left %d receipts", len(left))
	}
}

func TestAReceiptThatARotationOvertookLeavesItsHolderOutdated(t *testing.T) {
	f := newFixture(t)
	f.enrol("ann", "Role::Medic")
	s, h, err := f.serving("ann")
	must.Succeed(t, err)
	must.Get(f.Rotate())
	must.Get(f.noteIssued(s, h))
	if got := must.Get(f.Snapshot()).MustRefresh; len(got) != 1 {
		t.Errorf("must refresh: %q", got)
	}
}

func TestAKeyThatCannotBeRevokedIsOnRecordOrNotGiven(t *testing.T) {
	dir := t.TempDir()
	must.Get(Create(dir, ibe.Scheme(), abe.Config{}))
	f := fixture{must.Get(Open(dir, ibe.Scheme())), t}
	for _, name := range []string{"ann", "eve"} {
		must.Get(f.Enrol(Enrolment{Peer: name, Request: Request{Name: name, Address: abe.Address{Identity: name}}}))
	}
	f.key(f.IssueTo("ann"))
	if _, err := f.Revoke("ann"); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("revoking a key that was fetched: %v", err)
	}
	s, h, err := f.serving("eve")
	must.Succeed(t, err)
	must.Get(f.Revoke("eve"))
	if must.Get(f.noteIssued(s, h)) {
		t.Error("a fetch that a revocation overtook went ahead")
	}
}

func TestASealerIsBehindUntilItShowsTheNewKey(t *testing.T) {
	f := newFixture(t)
	f.enrol("north", "")
	f.enrol("south", "")
	f.enrol("eve", "Role::Medic")
	report := must.Get(f.Revoke("eve"))
	if !slices.Equal(report.Behind, []string{"north", "south"}) {
		t.Errorf("behind: %q", report.Behind)
	}
	must.Get(f.IsCurrent("north", abe.KindPublicKey, report.Revision))
	must.Get(f.IsCurrent("south", abe.KindPublicKey, report.Revision-1))
	must.Get(f.PublicTo("south")) // which may never arrive
	if behind := must.Get(f.Snapshot()).Behind; !slices.Equal(behind, []string{"south"}) {
		t.Errorf("then behind: %q", behind)
	}
}

func TestAReaderThatAlsoSealsIsBehindUntilItShowsTheNewKey(t *testing.T) {
	f := newFixture(t)
	for _, name := range []string{"fetches", "only reads", "shows a copy"} {
		f.enrol(name, "Role::Medic")
	}
	must.Get(f.PublicTo("fetches"))
	rotated := must.Get(f.Rotate())
	f.enrol("late", "")
	for _, name := range []string{"shows a copy", "late"} {
		must.Get(f.IsCurrent(name, abe.KindPublicKey, rotated.Revision-1))
	}
	if behind := must.Get(f.Snapshot()).Behind; fmt.Sprint(behind) != "[fetches late shows a copy]" {
		t.Errorf("behind: %q", behind)
	}
	for _, name := range []string{"fetches", "shows a copy", "late"} {
		must.Get(f.IsCurrent(name, abe.KindPublicKey, rotated.Revision))
	}
	if behind := must.Get(f.Snapshot()).Behind; len(behind) > 0 {
		t.Errorf("still behind: %q", behind)
	}
}

func TestAListIsEnrolledWholeOrNotAtAll(t *testing.T) {
	f, devices := newFixture(t), fleet(3)
	devices[2].Address = request("", "Role::Pliot").Address
	_, err := f.EnrolAll(devices)
	if failed, ok := errors.AsType[*EnrolmentError](err); !ok || failed.Index != 2 || len(must.Get(f.Snapshot()).Holders) > 0 {
		t.Errorf("got %v", err)
	}
	old, devices := f.seal("Level::Low"), fleet(3)
	for i := range devices {
		devices[i].FromNow = true
	}
	if report := must.Get(f.EnrolAll(devices)); report.Epoch != 1 {
		t.Errorf("the list rotated %d times", report.Epoch)
	}
	key := f.key(f.IssueTo(devices[0].Peer))
	f.wantOpens(false, key, old)
	f.wantOpens(true, key, f.seal("Level::Low"))
}

func TestEachSeriesIsResealedToItsOwnPolicy(t *testing.T) {
	f := newFixture(t)
	eve := f.issue("eve", "Role::*")
	var file []byte
	for _, role := range []string{"Role::Medic", "Role::Pilot"} {
		public := must.Get(abe.ParsePublicKey(f.read(PublicFile), f.scheme))
		series := abe.Series{To: abe.Address{Policy: policy.MustParse(role)}, Keys: func() ([]abe.PublicKey, error) { return []abe.PublicKey{public}, nil }}
		for range 2 {
			file = must.Get(series.Seal([]byte(role))).AppendRecord(file)
		}
	}
	must.Get(f.Revoke("eve"))
	var resealed bytes.Buffer
	if done := must.Get(f.ResealReadings(&resealed, bytes.NewReader(file[:len(file)-1]), abe.Address{})); done.Series != 2 || done.Readings != 3 || done.Torn != 1 {
		t.Errorf("%+v", done)
	}
	for key, want := range map[abe.UserKey]string{eve: "", f.issue("ann", "Role::Medic"): "Role::MedicRole::Medic", f.issue("bob", "Role::Pilot"): "Role::Pilot"} {
		var got string
		for reading := range (&abe.SeriesReader{Keys: []abe.UserKey{key}}).OpenRecords(bytes.NewReader(resealed.Bytes())) {
			got += string(reading.Data)
		}
		if got != want {
			t.Errorf("opened %q, not %q", got, want)
		}
	}
	file[len(file)-1] ^= 1
	must.Fail(t, second(f.ResealReadings(&resealed, bytes.NewReader(file), abe.Address{})), "fails its check")
}

// BenchmarkFetch is a device's check and fetch after a rotation, each by another device.
// Reloading after the rotation, which happens once, is reported apart.
func BenchmarkFetch(b *testing.B) {
	for _, holders := range []int{500, 50_000} {
		b.Run(fmt.Sprint(holders), func(b *testing.B) {
			dir, devices := b.TempDir(), fleet(holders)
			must.Get(Create(dir, covercrypt.Scheme(), abe.Config{Structure: structure}))
			a := must.Get(Open(dir, covercrypt.Scheme()))
			start := time.Now()
			must.Get(a.EnrolAll(devices))
			enrolling := time.Since(start)
			stamp := must.Get(abe.InspectKey(must.Get(a.Public(Export{})))).Stamp
			start = time.Now()
			must.Get(a.Rotate())
			rotating := time.Since(start)
			must.Get(a.read())
			reloading := time.Since(start) - rotating
			for i := 0; b.Loop(); i++ {
				peer := devices[i%holders].Peer
				must.Do(a.Witness(stamp))
				must.Get(a.IsCurrent(peer, abe.KindUserKey, 1))
				must.Do(third(a.IssueTo(peer)))
			}
			b.ReportMetric(enrolling.Seconds()*1000, "ms/enrol-all")
			b.ReportMetric(rotating.Seconds()*1000, "ms/rotate")
			b.ReportMetric(reloading.Seconds()*1000, "ms/reload")
		})
	}
}
