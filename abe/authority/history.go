package authority

import (
	"crypto/rand"
	"math"
	"slices"

	"github.com/tarn/tarn/internal/cbor"
)

// history is what an authority remembers of its revisions, to judge a device's key by.
type history struct {
	rotated     uint64       // the latest revision that replaced a secret
	revisions   []revisionID // oldest first; those of the first release have none
	withdrawals []withdrawal // oldest first
	renames     Renames

	// recovered and recoveredEpoch are where the latest recovery from a restore arrived.
	recovered      uint64
	recoveredEpoch uint32
	// vouched is the latest recovery in which the operator named every forgotten withdrawal.
	vouched uint64
}

// A revisionID is random. It tells a revision from the one that a restored authority makes
// with the same number.
type revisionID struct {
	revision uint64
	id       [8]byte
}

// A withdrawal says that a holder was revoked or replaced.
type withdrawal struct {
	revision uint64
	holder   holderTag
}

func (s *state) beginRevision() {
	if s.stampKey != nil {
		next := revisionID{revision: s.revision}
		rand.Read(next.id[:])
		s.revisions = append(s.revisions, next)
	}
}

func (s *state) noteWithdrawal(h *Holder) {
	if s.stampKey == nil {
		return
	}
	w := withdrawal{s.revision, s.tagOf(h.Name)}
	if !s.changed { // revoking a sealer makes no revision, and waits for the next
		w.revision++
	}
	s.withdrawals = append(s.withdrawals, w)
}

// remembers reports whether the stamp is from one of the revisions that led to s.
func (s *state) remembers(st stamp) bool { return slices.Contains(s.revisions, st.revisionID) }

// accountsFor reports whether a stamp gives s no reason to stop: s remembers its revision,
// or has recovered past it and learns nothing from it.
func (s *state) accountsFor(st stamp) bool {
	return s.remembers(st) ||
		st.revision < s.recovered && st.epoch < s.recoveredEpoch && s.isComplete(st) && len(s.unheeded(st)) == 0
}

// isComplete reports whether the stamp's withdrawals reach back to those that s knows.
func (s *state) isComplete(st stamp) bool {
	return len(st.withdrawals) < stampedWithdrawals || st.revision < s.vouched || slices.Contains(s.withdrawals, st.withdrawals[0])
}

// unheeded returns the holders who are still admitted on terms that the stamp says have ended.
func (s *state) unheeded(st stamp) (holders []*Holder) {
	for _, w := range st.withdrawals {
		if h := s.tagged()[w.holder]; h != nil && h.Status != StatusRevoked && h.admitted < w.revision {
			holders = append(holders, h)
		}
	}
	return holders
}

// firstUnforgottenEpoch returns the epoch from which a new holder's keys may be valid.
// Where keys pool, a forgotten key may bear the same name.
func (s *state) firstUnforgottenEpoch() uint32 {
	if s.pools {
		return s.recoveredEpoch
	}
	return 0
}

func (h *history) appendHistory(b []byte) []byte {
	b = cbor.AppendArray(cbor.AppendUint(b, h.rotated), len(h.revisions))
	for _, r := range h.revisions {
		b = cbor.AppendBytes(cbor.AppendUint(cbor.AppendArray(b, 2), r.revision), r.id[:])
	}
	b = appendWithdrawals(b, h.withdrawals)
	b = cbor.AppendUint(cbor.AppendUint(cbor.AppendUint(b, h.recovered), uint64(h.recoveredEpoch)), h.vouched)
	return h.renames.append(b)
}

func readHistory(r *cbor.Reader) history {
	h := history{rotated: r.Uint()}
	for n := r.Array(); n > 0 && r.Err() == nil; n-- {
		r.FixedArray(2)
		h.revisions = append(h.revisions, readRevisionID(r))
	}
	h.withdrawals = readWithdrawals(r)
	h.recovered, h.recoveredEpoch, h.vouched = r.Uint(), readUpTo(r, math.MaxUint32), r.Uint()
	h.renames = readRenames(r)
	return h
}

func readRevisionID(r *cbor.Reader) revisionID {
	return revisionID{r.Uint(), [8]byte(r.FixedBytes(8))}
}

func appendWithdrawals(b []byte, list []withdrawal) []byte {
	b = cbor.AppendArray(b, len(list))
	for _, w := range list {
		b = cbor.AppendBytes(cbor.AppendUint(cbor.AppendArray(b, 2), w.revision), w.holder[:])
	}
	return b
}

func readWithdrawals(r *cbor.Reader) (list []withdrawal) {
	for n := r.Array(); n > 0 && r.Err() == nil; n-- {
		r.FixedArray(2)
		list = append(list, withdrawal{r.Uint(), holderTag(r.FixedBytes(len(holderTag{})))})
	}
	return list
}
