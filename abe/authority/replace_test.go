package authority

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/policy"
	"github.com/tarn/tarn/abe/rw15"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/tier"
)

func (f fixture) replaceAnn(attributes string) abe.UserKey {
	f.t.Helper()
	req := request("ann", attributes)
	req.Replace = true
	return f.key(f.Issue(req))
}

func TestReplacingAKeyShutsOutItsDevice(t *testing.T) {
	for name, was := range map[string]Enrolment{
		"a reader":           {Request: request("ann", "Role::Medic")},
		"another's reader":   {Request: request("ann", "Role::Pilot")},
		"a sealer, till now": {Request: Request{Name: "ann"}, Sealer: true},
	} {
		f := newFixture(t)
		was.Peer = "lost device"
		must.Get(f.Enrol(was))
		f.replaceAnn("Role::Medic")
		if _, _, err := f.IssueTo("lost device"); !errors.Is(err, ErrUnknownHolder) {
			t.Errorf("%s: %v", name, err)
		}
		must.Get(f.Enrol(Enrolment{Peer: "new device", Request: Request{Name: "ann"}}))
		f.wantOpens(true, f.key(f.IssueTo("new device")), f.seal("Role::Medic"))
	}
}

func newPoolingFixture(t *testing.T) fixture {
	t.Helper()
	dir := t.TempDir()
	must.Get(Create(dir, rw15.Scheme(), abe.Config{Structure: structure}))
	return fixture{must.Get(Open(dir, rw15.Scheme())), t}
}

func TestAKeyAndItsReplacementOpenNoMoreTogether(t *testing.T) {
	tier.Slow(t)
	f := newPoolingFixture(t)
	both, high := f.seal("Role::Medic && Role::Pilot"), f.seal("Level::High")

	f.issue("ann", "Role::Medic, Level::Low")
	promoted := f.replaceAnn("Role::Medic, Level::High")
	f.wantOpens(true, promoted, high)
	for range 2 { // the second replacement must not undo the first
		moved := f.replaceAnn("Role::Pilot")
		if _, err := abe.OpenBytes(both, promoted, moved); !errors.Is(err, abe.ErrAccess) {
			t.Errorf("the two keys together: %v", err)
		}
		f.wantOpens(true, moved, f.seal("Role::Pilot"))
	}
}

func TestAReplacementDoesNotPoolWithAnAttributeThatTheRecordLost(t *testing.T) {
	tier.Slow(t)
	for name, issueAndForgetMedic := range map[string]func(fixture) abe.UserKey{
		"deleted": func(f fixture) abe.UserKey {
			old := f.issue("ann", "Role::Medic, Level::Low")
			must.Get(f.DeleteAttribute(policy.Attribute{Dimension: "Role", Value: "Medic"}))
			return old
		},
		"restored": func(f fixture) abe.UserKey {
			f.issue("ann", "Level::Low")
			path := filepath.Join(f.dir, MasterFile)
			backup := must.Get(os.ReadFile(path))
			old := f.replaceAnn("Role::Medic, Level::Low")
			must.Succeed(t, os.WriteFile(path, backup, 0o600))
			must.Get(f.Rotate())
			return old
		},
	} {
		f := newPoolingFixture(t)
		both, low := f.seal("Role::Medic && Level::High"), f.seal("Level::Low")
		old := issueAndForgetMedic(f)
		// This gains nothing, unless the forgotten key had other attributes than the backup shows.
		f.wantOpens(name == "deleted", f.replaceAnn("Level::Low"), low)
		promoted := f.replaceAnn("Level::High")
		if _, err := abe.OpenBytes(both, old, promoted); !errors.Is(err, abe.ErrAccess) {
			t.Errorf("%s: the two keys together: %v", name, err)
		}
		later := f.seal("Level::High")
		f.wantOpens(true, f.replaceAnn("Level::High, Role::Pilot"), later)
	}
}

// The name may be misspelt, or a backup may lack it. Either way the lost key still works.
func TestReplacingNobodyIsRefused(t *testing.T) {
	f := newFixture(t)
	must.Get(f.Enrol(Enrolment{Peer: "lost device", Request: request("ann", "Role::Medic")}))
	misspelt := request("anne", "Role::Medic")
	misspelt.Replace = true
	if _, _, err := f.Issue(misspelt); !errors.Is(err, ErrUnknownHolder) {
		t.Errorf("issuing: %v", err)
	}
	if _, err := f.Enrol(Enrolment{Peer: "new device", Request: misspelt}); !errors.Is(err, ErrUnknownHolder) {
		t.Errorf("enrolling: %v", err)
	}

	// A revoked holder's credential can still pass to a new name.
	must.Get(f.Revoke("ann"))
	must.Get(f.Enrol(Enrolment{Peer: "lost device", Request: misspelt}))
}
