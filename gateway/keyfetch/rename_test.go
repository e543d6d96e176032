package keyfetch

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/authority"
	"github.com/tarn/tarn/abe/policy"
	"github.com/tarn/tarn/abe/rw15"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/tier"
)

func role(name string) policy.Attribute { return policy.Attribute{Dimension: "Role", Value: name} }

func to(text string) abe.Address { return abe.Address{Policy: policy.MustParse(text)} }

func (s *site) issue(name, attributes string) abe.UserKey {
	key, _, err := s.Issue(authority.Request{Name: name, Address: abe.Address{Attributes: policy.MustParseSet(attributes)}})
	return must.Get(abe.ParseUserKey(must.Get(key, err), schemes...))
}

// restarted returns a keeper of the files as they are.
func (s *site) restarted() *Keeper {
	k := &Keeper{Paths: []string{s.path("public")}, Schemes: schemes, Logf: s.Logf}
	s.Cleanup(k.Close)
	return k
}

func (s *site) wantOpens(want bool, k *Keeper, to abe.Address, key abe.UserKey) {
	s.Helper()
	object := must.Get(abe.SealBytes(nil, to, must.Get(k.PublicKeys())...))
	if _, err := abe.OpenBytes(object, key); want && err != nil || !want && !errors.Is(err, abe.ErrAccess) {
		s.Errorf("opening: %v; want success: %v", err, want)
	}
}

// forWholeKeyAndSlice gives the sealer a key for its address, and eve one for medics.
func forWholeKeyAndSlice(t *testing.T, to abe.Address, test func(s *site, k *Keeper, eve abe.UserKey)) {
	t.Helper()
	for _, scope := range [][]policy.Policy{nil, {to.Policy}} {
		s := newSite(t)
		s.write("public", must.Get(s.PublicTo(s.peer, scope...)))
		k := s.keeper("public")
		k.Series(t.Context(), to)
		test(s, k, s.issue("eve", "Role::Medic"))
	}
}

func TestARevocationReachesASealerWhoseAttributeWasRenamed(t *testing.T) {
	forWholeKeyAndSlice(t, medics, func(s *site, k *Keeper, eve abe.UserKey) {
		sharing := s.restarted()
		sharing.Series(t.Context(), medics)
		must.Get(s.RenameAttribute(role("Medic"), "Doctor"))
		must.Get(s.RenameAttribute(role("Pilot"), "Medic")) // the name passes to other readers
		must.Get(s.Revoke("eve"))
		k.Check(t.Context())
		s.wantLoggedOnce("now sealed to Role::Doctor")
		sharing.Check(t.Context())
		for _, k := range []*Keeper{k, sharing, s.restarted()} {
			s.wantOpens(false, k, medics, eve)
			s.wantOpens(false, k, medics, s.issue("pilot", "Role::Medic"))
			s.wantOpens(true, k, medics, s.issue("ann", "Role::Doctor"))
			s.wantOpens(true, k, to("Role::Doctor"), s.issue("ann", "Role::Doctor"))
		}
		if behind := must.Get(s.Snapshot()).Behind; len(behind) > 0 {
			t.Errorf("behind: %q", behind)
		}

		must.Get(s.RenameAttribute(role("Doctor"), "Surgeon"))
		must.Get(s.Rotate())
		s.restarted().Check(t.Context())
		s.wantOpens(true, s.restarted(), medics, s.issue("ann", "Role::Surgeon"))
	})
}

func TestASealerLeavesOutWhatWasDisabledOrDeleted(t *testing.T) {
	either := to("Role::Medic || Role::Pilot")
	forWholeKeyAndSlice(t, either, func(s *site, k *Keeper, eve abe.UserKey) {
		must.Get(s.DisableAttribute(role("Pilot")))
		must.Get(s.Revoke("eve"))
		k.Check(t.Context())
		s.wantOpens(false, k, either, eve)
		s.wantOpens(true, k, either, s.issue("ann", "Role::Medic"))

		// Under the old key it would now seal for the revoked alone.
		must.Get(s.DeleteAttribute(role("Medic")))
		must.Get(s.Revoke("ann"))
		if _, err := k.Series(t.Context(), either).Seal(nil); !errors.Is(err, errRetired) {
			t.Errorf("with nobody left to seal to: %v", err)
		}
	})
}

func TestARunningSealerOutlivesAFetchForAnotherPolicy(t *testing.T) {
	s := newSite(t)
	k := s.keeper("public")
	series := k.Series(t.Context(), medics)
	rotated := must.Get(s.Rotate())
	forPilots := must.Get(s.PublicTo(s.peer, policy.MustParse("Role::Pilot")))
	s.write("public", forPilots)
	if k.Check(t.Context()); must.Get(series.Seal(nil)).Epoch != rotated.Epoch {
		t.Error("the sealer is behind")
	}
	if string(s.read("public")) != string(forPilots) {
		t.Error("the other policy's key was overwritten")
	}
}

func TestRenamesHoldAmongSeveralAuthorities(t *testing.T) {
	tier.Slow(t)
	k := &Keeper{Schemes: []abe.Scheme{rw15.Scheme()}}
	var parts []abe.UserKey
	for _, dimension := range []string{"Site", "Role", "Team"} {
		dir, old := t.TempDir(), policy.Attribute{Dimension: dimension, Value: "Old"}
		structure := must.Get(policy.NewStructure(policy.Dimension{Name: dimension, Values: []policy.Value{{Name: old.Value}}}))
		must.Get(authority.Create(dir, rw15.Scheme(), abe.Config{Structure: structure}))
		a, path := must.Get(authority.Open(dir, rw15.Scheme())), filepath.Join(dir, "fetched")
		key, _, err := a.Issue(authority.Request{Name: "ann", Address: abe.Address{Attributes: policy.NewSet(old)}})
		parts = append(parts, must.Get(abe.ParseUserKey(must.Get(key, err), k.Schemes...)))
		if len(k.Paths) > 0 {
			source := must.Get(parseSource(must.Get(os.ReadFile("testdata/v1.source")), dir))
			source.renames = authority.Renames{{Revision: must.Get(a.RenameAttribute(old, "New")).Revision, From: old, To: "New"}}
			must.Succeed(t, source.Remember(path))
		}
		must.Succeed(t, os.WriteFile(path, must.Get(a.Public(authority.Export{})), 0o600))
		k.Paths = append(k.Paths, path)
	}
	object := must.Get(abe.SealBytes(nil, to("Site::Old && Role::Old && Team::Old"), must.Get(k.PublicKeys())...))
	must.Get(abe.OpenBytes(object, parts...))
}
