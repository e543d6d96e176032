package authority

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/policy"
)

// A Summary says how an authority stands.
type Summary struct {
	abe.Info
	// Detail is what the master key says of itself, if it is a [fmt.Stringer]:
	// its parameters, say.
	Detail string
	// Dir is the authority's folder.
	Dir string
	// Revision counts the changes to the public key.
	Revision uint64
	// Fingerprint is that of public.key, and zero if there is none.
	Fingerprint abe.Fingerprint
	// MustRefresh names the holders whose keys no longer open all that they should.
	MustRefresh []string
	// Behind names the sealers that are not known to have the current secrets.
	Behind []string
}

// A Report says what a change leaves to be done.
type Report struct {
	Summary
	// PublicChanged says that there is a new revision of the public key, or that
	// the latest was missing from the folder, as after a crash, and has been written.
	PublicChanged bool
	// Rotated says that secrets were replaced, which makes every earlier public key stale.
	Rotated bool
	// Edited says that there is a new revision in which no secret was replaced.
	Edited bool
	// NoPublic wraps [abe.ErrTooLarge] if that kept the change from writing
	// public.key.
	NoPublic error
	// Restored says that the change ended [ErrRestored]: it first rotated all
	// secrets, and passed every epoch and revision that it had seen.
	Restored bool
	// Revoked names the holders whom a restored authority has revoked because a newer
	// key says that they were revoked or replaced after the backup.
	Revoked []string
}

// A Snapshot is all that an authority knows, other than its secrets.
type Snapshot struct {
	Summary
	// Structure is nil if the attributes are open, or the scheme keeps none.
	Structure *policy.Structure
	// Holders are sorted by name.
	Holders []Holder
	// Blocked wraps [ErrRestored] if the authority waits for its operator. The
	// other fields are then those of the backup.
	Blocked error
	// PublicStale says that public.key is not the one made from the master key, as
	// after a crash or during a change. The next change replaces it.
	PublicStale bool
}

// Snapshot describes the authority as it is now.
func (a *Authority) Snapshot() (Snapshot, error) {
	s, err := a.loadLatest()
	if err != nil && !errors.Is(err, ErrRestored) {
		return Snapshot{}, err
	}
	if _, err := s.readReceipts(a.dir); err != nil {
		return Snapshot{}, err
	}
	snapshot := Snapshot{Summary: s.summary(a.dir), Structure: s.structure(), Blocked: err}
	if stored := storedFingerprint(filepath.Join(a.dir, PublicFile)); err == nil && stored != (abe.Fingerprint{}) {
		snapshot.PublicStale = stored != s.published
	}
	for _, h := range s.sorted() {
		h.Behind = h.behind(s.rotated)
		snapshot.Holders = append(snapshot.Holders, *h)
	}
	return snapshot, nil
}

func (s *state) summary(dir string) Summary {
	summary := s.briefSummary(dir)
	for _, h := range s.holders {
		if h.mustRefresh() {
			summary.MustRefresh = append(summary.MustRefresh, h.Name)
		}
		if h.behind(s.rotated) {
			summary.Behind = append(summary.Behind, h.Name)
		}
	}
	slices.Sort(summary.MustRefresh)
	slices.Sort(summary.Behind)
	return summary
}

// briefSummary names no holder.
func (s *state) briefSummary(dir string) Summary {
	summary := Summary{Info: s.master.Info(), Dir: dir, Revision: s.revision, Fingerprint: s.published}
	if key, ok := s.master.(fmt.Stringer); ok {
		summary.Detail = key.String()
	}
	return summary
}
