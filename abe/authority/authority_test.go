package authority

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/covercrypt"
	"github.com/tarn/tarn/abe/policy"
	"github.com/tarn/tarn/internal/file/safefile"
	"github.com/tarn/tarn/internal/test/must"
)

var structure = must.Get(policy.ParseStructure([]byte(`{"dimensions": [
	{"name": "Role", "values": ["Medic", "Pilot"]},
	{"name": "Level", "ordered": true, "values": ["Low", "Mid", "High"]}]}`)))

// A fixture is an authority in a temporary folder, by default for Covercrypt.
type fixture struct {
	*Authority
	t *testing.T
}

func newFixture(t *testing.T) fixture {
	t.Helper()
	dir := t.TempDir()
	must.Get(Create(dir, covercrypt.Scheme(), abe.Config{Structure: structure}))
	return fixture{must.Get(Open(dir, covercrypt.Scheme())), t}
}

func request(name, attributes string) Request {
	return Request{Name: name, Address: abe.Address{Attributes: policy.MustParseSet(attributes)}}
}

func (f fixture) key(file []byte, _ Report, err error) abe.UserKey {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
	return must.Get(abe.ParseUserKey(file, f.scheme))
}

func (f fixture) issue(name, attributes string) abe.UserKey {
	f.t.Helper()
	return f.key(f.Issue(request(name, attributes)))
}

func (f fixture) read(name string) []byte { return must.Get(os.ReadFile(filepath.Join(f.dir, name))) }

func (f fixture) write(name string, data []byte) {
	f.t.Helper()
	if err := os.WriteFile(filepath.Join(f.dir, name), data, 0o600); err != nil {
		f.t.Fatal(err)
	}
}

func (f fixture) seal(text string) []byte {
	public := must.Get(abe.ParsePublicKey(f.read(PublicFile), f.scheme))
	return must.Get(abe.SealBytes([]byte(text), abe.Address{Policy: policy.MustParse(text)}, public))
}

func (f fixture) wantOpens(want bool, key abe.UserKey, object []byte) {
	f.t.Helper()
	if _, err := abe.OpenBytes(object, key); want && err != nil || !want && !errors.Is(err, abe.ErrAccess) {
		f.t.Errorf("opening: %v; want success: %v", err, want)
	}
}

func TestAnAuthorityIsNeverOverwritten(t *testing.T) {
	f := newFixture(t)
	before := f.read(MasterFile)
	if _, err := Create(f.dir, covercrypt.Scheme(), abe.Config{Structure: structure}); !errors.Is(err, fs.ErrExist) {
		t.Errorf("got %v", err)
	}
	if !bytes.Equal(f.read(MasterFile), before) {
		t.Error("the master key changed")
	}
}

func TestAFolderThatOthersCanWriteIsRefused(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("folders have no mode bits")
	}
	used, empty := newFixture(t).dir, t.TempDir()
	must.Succeed(t, errors.Join(os.Chmod(used, 0o777), os.Chmod(empty, 0o777)))
	must.Fail(t, second(Open(used, covercrypt.Scheme())), "other users")
	must.Fail(t, second(Create(empty, covercrypt.Scheme(), abe.Config{Structure: structure})), "other users")
}

func TestAFailedSetupLeavesNoFolder(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "authority")
	for _, config := range []abe.Config{{}, {Structure: structure, Options: map[string]string{"clasic": "true"}}} {
		if _, err := Create(dir, covercrypt.Scheme(), config); err == nil {
			t.Errorf("accepted %v", config)
		}
	}
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the folder is there: %v", err)
	}
}

func TestAFailedChangeStoresNothing(t *testing.T) {
	f := newFixture(t)
	f.issue("ann", "Role::Medic")
	master, public := f.read(MasterFile), f.read(PublicFile)
	misspelt := request("ann", "Role::Pliot")
	misspelt.Replace = true // which rotates before the issue fails
	for _, req := range []Request{misspelt, request("ann", "Role::Pilot"), request("", "Role::Pilot"), request("ann ", "Role::Medic"), {Name: "bob"}} {
		if _, _, err := f.Issue(req); err == nil {
			t.Errorf("accepted %+v", req)
		}
	}
	if !bytes.Equal(f.read(MasterFile), master) || !bytes.Equal(f.read(PublicFile), public) {
		t.Error("the authority changed")
	}
}

func TestConcurrentChangesAreAllKept(t *testing.T) {
	f := newFixture(t)
	const n = 8
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() {
			req := request(fmt.Sprint("holder ", i), "Role::Medic")
			req.FromNow = true
			if _, _, err := must.Get(Open(f.dir, covercrypt.Scheme())).Issue(req); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	s := must.Get(f.load())
	if public := must.Get(abe.InspectKey(f.read(PublicFile))); len(s.holders) != n || public.Epoch != n {
		t.Errorf("%d holders and epoch %d after %d changes", len(s.holders), public.Epoch, n)
	}
}

func TestAPublicKeyLeftByACrashIsReplaced(t *testing.T) {
	f := newFixture(t)
	old, stale := f.issue("ann", "Role::Medic"), f.read(PublicFile)
	req := request("ann", "Role::Pilot")
	req.Replace = true
	f.key(f.Issue(req))
	f.write(PublicFile, stale) // as if the second rename had not happened

	_, report, err := f.Issue(request("bob", "Role::Medic"))
	if err != nil || report.Restored {
		t.Fatalf("%+v, %v", report, err)
	}
	f.wantOpens(false, old, f.seal("Role::Medic"))
}

// abandon leaves what a process does that is killed as it puts a file in place.
func abandon(dir, name string) {
	path := filepath.Join(dir, ".tarn-"+name+".tmp")
	must.Do(os.WriteFile(path, nil, safefile.Secret))
	must.Do(os.Chtimes(path, time.Time{}, time.Now().Add(-time.Minute)))
}

func TestWhatAKilledChangeLeftIsRemoved(t *testing.T) {
	f, empty := newFixture(t), t.TempDir()
	for dir, next := range map[string]func(){
		f.dir: func() { must.Get(f.Revoke()) }, // which itself writes nothing
		empty: func() { must.Get(Create(empty, covercrypt.Scheme(), abe.Config{Structure: structure})) },
	} {
		for _, name := range []string{MasterFile, PublicFile, revisionFile} {
			abandon(dir, name)
		}
		underWay := must.Get(safefile.Create(filepath.Join(dir, "ann.abekey"), safefile.Public)) // as the output of the same command may be
		next()
		if err := underWay.Replace(); err != nil {
			t.Errorf("the write under way: %v", err)
		}
		if left := must.Get(filepath.Glob(filepath.Join(dir, "*.tmp"))); len(left) != 0 {
			t.Errorf("left %q", left)
		}
	}
}

func TestRecordsOfALaterVersionAreRefused(t *testing.T) {
	must.Fail(t, new(state).decodeRecords([]byte{recordsVersion + 1}), "format version 4")
}

func FuzzRecords(f *testing.F) {
	empty := func() *state { return must.Get(newState(nil)) }
	seed := empty()
	seed.holders = map[string]*Holder{
		"a": {Name: "a", Status: StatusCurrent, Address: request("", "A::a, B::*").Address, Since: 1, Epoch: 2, Peer: "a1"},
		"b": {Name: "b", Status: StatusRevoked, Address: abe.Address{Policy: policy.MustParse("A::a || B::b")}},
		"c": {Name: "c", Address: abe.Address{Identity: "site/c"}},
	}
	seed.history = history{rotated: 2, revisions: []revisionID{{revision: 2}}, withdrawals: []withdrawal{{revision: 2}}}
	f.Add(seed.encodeRecords())
	f.Fuzz(func(t *testing.T, data []byte) {
		s, again := empty(), empty()
		if s.decodeRecords(data) != nil {
			return
		}
		if err := again.decodeRecords(s.encodeRecords()); err != nil || !bytes.Equal(again.encodeRecords(), s.encodeRecords()) {
			t.Errorf("the records do not read back: %v", err)
		}
	})
}
