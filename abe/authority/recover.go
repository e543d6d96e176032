package authority

import (
	"cmp"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/tarn/tarn/abe"
)

// ErrIncomplete reports that more holders were revoked or replaced after the backup than
// a stamp has room for, so that a recovery needs [Recovery.Complete].
var ErrIncomplete = fmt.Errorf("the keys that were shown name only the last %d holders who were revoked or replaced after the backup", stampedWithdrawals)

// drawMargin returns how many epochs and revisions a recovery leaves unused. It is at least
// 256, as the first device to come need not hold the newest key that was forgotten. It is
// random, or two recoveries of one backup would arrive in the same epoch, and a key that the
// first gave out would open what is sealed after the second.
func drawMargin() uint32 {
	const least, spread = 256, 1 << 20
	var random [4]byte
	rand.Read(random[:])
	return least + binary.BigEndian.Uint32(random[:])%spread
}

// A Recovery is what the operator knows of the time that a backup has forgotten.
type Recovery struct {
	// Revoke names holders who were revoked or replaced then. It is needed for those of
	// whom no key that the authority has been shown knows.
	Revoke []string
	// Complete says that Revoke leaves nobody out.
	Complete bool
}

// Recover makes a restored authority safe, whether or not it has noticed the restore. It
// revokes the holders whom any key that it was shown says were revoked or replaced, moves
// well past the epoch and revision of all those keys, and replaces every secret. If a key
// that it is shown later tells it more, the authority stops again with [ErrRestored].
func (a *Authority) Recover(r Recovery) (Report, error) {
	return a.afterRestore(func(s *state, found signs) ([]string, error) {
		revoked, err := s.overtake(found, drawMargin(), r.Complete)
		if err != nil {
			return nil, err
		}
		for _, name := range r.Revoke {
			if h, err := s.holder(name); err == nil {
				s.noteForgottenKey(h)
			}
		}
		return revoked, s.revokeNamed(r.Revoke)
	})
}

// repair is update for the changes that an authority accepts when only public.key is newer.
// That is the newest key of all, so there is no need of a margin.
func (a *Authority) repair(change func(*state) error) (Report, error) {
	return a.afterRestore(func(s *state, found signs) (revoked []string, err error) {
		switch {
		case len(found.shown) > 0:
			return nil, s.errShown(a.dir, found.shown)
		case found.public != nil:
			revoked, err = s.overtake(found, 0, false)
		}
		if err != nil {
			return nil, err
		}
		return revoked, change(s)
	})
}

// afterRestore is transact for a change that deals with the signs of a restore.
func (a *Authority) afterRestore(change func(*state, signs) (revoked []string, _ error)) (Report, error) {
	var found signs
	var revoked []string
	report, err := a.transact(func(s *state) (err error) {
		if found, err = s.findSigns(a.dir); err == nil {
			revoked, err = change(s, found)
		}
		return err
	})
	if err != nil {
		return Report{}, err
	}
	discard(found.files)
	report.Revoked = revoked
	return report, nil
}

// overtake moves a restored state past all that it forgot, and returns whom it has revoked.
// Keys were given out that it has no record of, so it replaces every secret; and a scheme
// with validity periods must not enter an epoch that some revoked key was valid in.
func (s *state) overtake(found signs, margin uint32, complete bool) ([]string, error) {
	stamps, reached := found.shown, s.epoch()
	if public := found.public; public != nil {
		s.revision = public.Revision
		if st, ok := s.verify(public.Stamp); ok {
			stamps = append(stamps, st)
		} else {
			reached = max(reached, public.Epoch)
		}
	}
	latest := reached
	for _, st := range stamps {
		s.revision, latest = max(s.revision, st.revision), max(latest, st.epoch)
		// Another recovery's margin lies before its epochs, and is too long for a key to span.
		if st.recovered == s.recovered {
			reached = max(reached, st.epoch)
		}
	}
	s.restored, s.revision = true, s.revision+uint64(margin)
	s.publicChanged()
	s.recovered = s.revision
	if complete {
		s.vouched = s.revision
	}
	for _, h := range s.holders {
		h.heldMore = true
	}
	if err := s.leaveEpoch(reached, latest-reached+margin); err != nil {
		return nil, err
	}
	s.recoveredEpoch = s.epoch()
	return s.heed(stamps)
}

// leaveEpoch replaces every secret, in an epoch that is more than margin past the given one.
func (s *state) leaveEpoch(epoch, margin uint32) error {
	switch master := s.master.(type) {
	case abe.Restorable:
		if err := master.Skip(epoch, margin); err != nil {
			return err
		}
	case abe.Rotator:
		for s.epoch() < epoch {
			if err := master.Rotate(); err != nil {
				return err
			}
		}
	default:
		return nil
	}
	return s.rotate("rotate its secrets")
}

// heed revokes the holders whose withdrawals the stamps tell of. It keeps those withdrawals,
// so that its own stamps pass them on should it be restored again.
func (s *state) heed(stamps []stamp) (revoked []string, _ error) {
	// An earlier stamp may have the withdrawals that a later one has no room for.
	slices.SortFunc(stamps, func(a, b stamp) int { return cmp.Compare(a.revision, b.revision) })
	for _, st := range stamps {
		if !s.isComplete(st) {
			return nil, ErrIncomplete
		}
		for _, h := range s.unheeded(st) {
			h.Status, revoked = StatusRevoked, append(revoked, h.Name)
			s.noteForgottenKey(h)
		}
		for _, w := range st.withdrawals {
			if !slices.Contains(s.withdrawals, w) {
				s.withdrawals = append(s.withdrawals, w)
			}
		}
	}
	slices.Sort(revoked)
	return slices.Compact(revoked), nil
}

// noteForgottenKey is for a holder who may have had a key for other attributes than its record
// shows. Should it be admitted again, its keys must not pool with that one.
func (s *state) noteForgottenKey(h *Holder) { h.Since = max(h.Since, s.firstUnforgottenEpoch()) }
