package authority

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/covercrypt"
	"github.com/tarn/tarn/abe/cpabe"
	"github.com/tarn/tarn/abe/fabeo"
	"github.com/tarn/tarn/abe/policy"
	"github.com/tarn/tarn/abe/rw15"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/tier"
)

// backUp returns what puts the whole folder back as it is now.
func (f fixture) backUp() (restore func()) {
	saved := f.t.TempDir()
	must.Succeed(f.t, os.CopyFS(saved, os.DirFS(f.dir)))
	return func() {
		must.Succeed(f.t, errors.Join(os.RemoveAll(f.dir), os.Mkdir(f.dir, 0o700), os.CopyFS(f.dir, os.DirFS(saved))))
	}
}

func (f fixture) enrol(name, attributes string) {
	req := Request{Name: name}
	if attributes != "" {
		req = request(name, attributes)
	}
	must.Get(f.Enrol(Enrolment{Peer: name, Request: req, Sealer: attributes == ""}))
}

// stamp returns that of the current public key.
func (f fixture) stamp() string { return must.Get(abe.InspectKey(f.read(PublicFile))).Stamp }

func (f fixture) wantStopped(want bool, err error) {
	f.t.Helper()
	if want != errors.Is(err, ErrRestored) || !want && err != nil {
		f.t.Fatalf("got %v; should have stopped: %v", err, want)
	}
}

func forSchemesThatRevoke(t *testing.T, test func(fixture)) {
	t.Helper()
	for _, scheme := range []abe.Scheme{covercrypt.Scheme(), fabeo.Scheme(), cpabe.Scheme(), rw15.Scheme()} {
		t.Run(scheme.Describe().ID.String(), func(t *testing.T) {
			if scheme.Describe().ID != abe.Covercrypt {
				tier.Slow(t)
			}
			if scheme.Describe().ID == abe.TKN20 {
				tier.OnlyLong(t, "its pairings take seconds")
			}
			dir := t.TempDir()
			must.Get(Create(dir, scheme, abe.Config{Structure: structure}))
			test(fixture{must.Get(Open(dir, scheme)), t})
		})
	}
}

func TestANewerKeyStopsARestoredAuthorityUntilItRecovers(t *testing.T) {
	forSchemesThatRevoke(t, func(f fixture) {
		f.enrol("ann", "Role::Medic")
		f.enrol("eve", "Role::Medic")
		restore, old := f.backUp(), f.seal("Role::Medic")
		eve := f.key(f.IssueTo("eve"))
		lost := must.Get(f.Revoke("eve"))
		stamp := f.stamp()
		restore()

		f.wantStopped(true, f.Witness(stamp))
		another := must.Get(Open(f.dir, f.scheme))
		f.wantStopped(true, third(another.IssueTo("eve")))
		f.wantStopped(true, second(another.Rotate())) // as a schedule might
		report := must.Get(another.Recover(Recovery{}))
		if !slices.Equal(report.Revoked, []string{"eve"}) || report.Epoch <= lost.Epoch || report.Revision <= lost.Revision {
			f.t.Errorf("after %+v came %+v", lost, report)
		}
		f.wantStopped(false, f.Witness(stamp))
		if _, _, err := f.IssueTo("eve"); !errors.Is(err, ErrRevoked) {
			f.t.Errorf("eve: %v", err)
		}
		ann, object := f.key(f.IssueTo("ann")), f.seal("Role::Medic")
		f.wantOpens(false, eve, object)
		f.wantOpens(true, ann, object)
		f.wantOpens(true, ann, old)
	})
}

// The revoked holder's key is newer than the backup, but says nothing of its own revocation.
func TestTheRevokedHolderMayComeFirst(t *testing.T) {
	forSchemesThatRevoke(t, func(f fixture) {
		f.enrol("eve", "Role::Medic")
		restore := f.backUp()
		must.Get(f.Rotate())
		evesStamp := f.stamp()
		lost := must.Get(f.Revoke("eve"))
		sealersStamp, sealedSince := f.stamp(), f.seal("Role::Medic")
		restore()

		f.wantStopped(true, f.Witness(evesStamp))
		if first := must.Get(f.Recover(Recovery{})); first.Epoch <= lost.Epoch {
			f.t.Errorf("epoch %d is entered twice", first.Epoch)
		}
		eve := f.key(f.IssueTo("eve"))
		f.wantOpens(false, eve, sealedSince)

		f.wantStopped(true, f.Witness(sealersStamp))
		must.Get(f.Recover(Recovery{}))
		f.wantOpens(false, eve, f.seal("Role::Medic"))
		if _, _, err := f.IssueTo("eve"); !errors.Is(err, ErrRevoked) {
			f.t.Errorf("eve: %v", err)
		}
	})
}

// The first recovery misses a revocation, and the operator starts again from the backup.
func TestTwoRecoveriesOfOneBackupShareNoEpoch(t *testing.T) {
	forSchemesThatRevoke(t, func(f fixture) {
		f.enrol("ann", "Role::Medic")
		f.enrol("eve", "Role::Medic")
		restore := f.backUp()
		must.Get(f.Recover(Recovery{}))
		eve, stamp := f.key(f.IssueTo("eve")), f.stamp()
		restore()
		must.Get(f.Recover(Recovery{Revoke: []string{"eve"}}))
		f.wantOpens(false, eve, f.seal("Role::Medic"))

		// No key grows by the epochs that the forgotten recovery left unused.
		restore()
		size := len(must.Get(f.key(f.IssueTo("ann")).MarshalBinary()))
		f.wantStopped(true, f.Witness(stamp))
		must.Get(f.Recover(Recovery{}))
		ann := f.key(f.IssueTo("ann"))
		f.wantOpens(true, ann, f.seal("Role::Medic"))
		if now := len(must.Get(ann.MarshalBinary())); now > 2*size {
			f.t.Errorf("a key of %d bytes has grown to %d", size, now)
		}
	})
}

func TestAKeyFromBeyondARecoverysMarginStopsTheAuthorityAgain(t *testing.T) {
	s := &state{history: history{recovered: 300, recoveredEpoch: 280}}
	for _, c := range []struct {
		revision uint64
		epoch    uint32
		want     bool
	}{{299, 279, true}, {300, 279, false}, {299, 280, false}} {
		if got := s.accountsFor(stamp{revisionID: revisionID{revision: c.revision}, epoch: c.epoch}); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestAReceiptFromAForgottenRevisionConfirmsNothing(t *testing.T) {
	f := newFixture(t)
	f.enrol("sensor", "")
	master, public := f.read(MasterFile), f.read(PublicFile)
	must.Get(f.IsCurrent("sensor", abe.KindPublicKey, must.Get(f.Rotate()).Revision))
	f.write(MasterFile, master)
	f.write(PublicFile, public)
	if behind := must.Get(f.Rotate()).Behind; len(behind) != 1 {
		t.Errorf("behind: %q", behind)
	}
}

func TestAForkIsNoticedAtAnyRevision(t *testing.T) {
	f := newFixture(t)
	restore := f.backUp()
	must.Get(f.Rotate())
	stamp := f.stamp()
	for rotations := range 3 {
		restore()
		for range rotations {
			must.Get(f.Rotate())
		}
		f.wantStopped(true, f.Witness(stamp))
	}
}

func TestOnlyTheAuthoritysOwnStampStopsIt(t *testing.T) {
	f, other := newFixture(t), newFixture(t)
	f.enrol("ann", "Role::Medic")
	genuine := f.stamp()
	must.Get(f.Rotate())
	must.Get(other.Rotate())
	shown := []string{"", genuine, genuine[1:], f.stamp(), other.stamp()}
	for i := range genuine {
		altered := []byte(genuine)
		altered[i] ^= 4
		shown = append(shown, string(altered))
	}
	for _, stamp := range shown {
		f.wantStopped(false, f.Witness(stamp))
	}
	if must.Get(f.IsCurrent("ann", abe.KindPublicKey, 1<<40)) {
		t.Error("a revision that was made up is current")
	}
	f.key(f.IssueTo("ann"))
}

func TestPuttingTheLatestBackEndsTheStop(t *testing.T) {
	f := newFixture(t)
	restore := f.backUp()
	must.Get(f.Rotate())
	stamp, latest := f.stamp(), f.read(MasterFile)
	restore()
	f.wantStopped(true, f.Witness(stamp))
	f.write(MasterFile, latest)
	f.wantStopped(false, second(f.Public(Export{})))
}

func TestWhatTheOperatorRepeatedDoesNotStopTheAuthorityAgain(t *testing.T) {
	f := newFixture(t)
	f.enrol("ann", "Role::Medic")
	f.enrol("eve", "Role::Medic")
	restore := f.backUp()
	replaceAnn := Enrolment{Peer: "new device", Request: Request{Name: "ann", Replace: true}}
	must.Get(f.Revoke("eve"))
	must.Get(f.Enrol(replaceAnn))
	stamp := f.stamp()
	restore()

	must.Get(f.Recover(Recovery{Revoke: []string{"eve"}}))
	must.Get(f.Enrol(replaceAnn))
	f.wantStopped(false, f.Witness(stamp))
	f.key(f.IssueTo("new device"))
}

func TestMoreRevocationsThanAStampHoldsMustBeNamed(t *testing.T) {
	f := newFixture(t)
	var names []string
	var list []Enrolment
	for i := range stampedWithdrawals + 1 {
		names = append(names, fmt.Sprint("reader ", i))
		list = append(list, Enrolment{Peer: names[i], Request: request(names[i], "Role::Medic")})
	}
	must.Get(f.EnrolAll(list))
	restore := f.backUp()
	must.Get(f.Revoke(names...))
	stamp := f.stamp()
	restore()

	f.wantStopped(true, f.Witness(stamp))
	if _, err := f.Recover(Recovery{}); !errors.Is(err, ErrIncomplete) {
		t.Fatalf("got %v", err)
	}
	must.Get(f.Recover(Recovery{Revoke: names[:1], Complete: true}))
	f.wantStopped(false, f.Witness(stamp))
	for _, h := range must.Get(f.Snapshot()).Holders {
		if h.Status != StatusRevoked {
			t.Errorf("%s is %v", h.Name, h.Status)
		}
	}
}

func TestNoKeyPoolsWithAForgottenOne(t *testing.T) {
	tier.Slow(t)
	f := newPoolingFixture(t)
	f.issue("ann", "Role::Medic")
	restore := f.backUp()
	forgotten := []abe.UserKey{f.replaceAnn("Role::Pilot"), f.issue("bob", "Role::Pilot")}
	both, stamp := f.seal("Role::Medic && Role::Pilot"), f.stamp()
	restore()

	f.wantStopped(true, f.Witness(stamp))
	must.Get(f.Recover(Recovery{}))
	for i, key := range []abe.UserKey{f.replaceAnn("Role::Medic"), f.issue("bob", "Role::Medic")} {
		if _, err := abe.OpenBytes(both, forgotten[i], key); !errors.Is(err, abe.ErrAccess) {
			t.Errorf("holder %d: the two keys together: %v", i, err)
		}
		f.wantOpens(true, key, f.seal("Role::Medic"))
	}
}

func TestAChangeThatAltersNoSecretMakesNoKeyStale(t *testing.T) {
	f := newFixture(t)
	f.enrol("sensor", "")
	f.enrol("ann", "Role::Medic")
	file := f.read(PublicFile)
	key := must.Get(abe.InspectKey(file))
	must.Get(f.AddAttribute(policy.Attribute{Dimension: "Role", Value: "Cook"}, Rank{}))
	must.Get(f.RenameAttribute(policy.Attribute{Dimension: "Role", Value: "Pilot"}, "Driver"))
	must.Get(f.Prune(0))
	must.Succeed(t, f.CheckPublic(key))
	if !must.Get(f.IsCurrent("sensor", abe.KindPublicKey, key.Revision)) || !must.Get(f.IsCurrent("ann", abe.KindUserKey, key.Revision)) {
		t.Error("a key is stale")
	}

	forged := must.Get(abe.ParseKeyFile(file, f.scheme))
	forged.Key = must.Get(abe.ParsePublicKey(f.read(PublicFile), f.scheme))
	if err := f.CheckPublic(must.Get(abe.InspectKey(must.Get(forged.MarshalBinary())))); !errors.Is(err, abe.ErrDamaged) {
		t.Errorf("another key under the same stamp: %v", err)
	}
	must.Get(f.Rotate())
	if err := f.CheckPublic(key); !errors.Is(err, abe.ErrStale) || must.Get(f.IsCurrent("ann", abe.KindUserKey, key.Revision)) {
		t.Errorf("after a rotation: %v", err)
	}
}

func FuzzStamp(f *testing.F) {
	f.Add(string(stamp{withdrawals: make([]withdrawal, 2)}.encode()) + "\x50sixteen byte MAC")
	f.Fuzz(func(t *testing.T, data string) {
		if st, _, ok := parseStamp(data); ok && string(st.encode()) != data[:len(data)-1-macSize] {
			t.Error("a stamp has two encodings")
		}
	})
}
