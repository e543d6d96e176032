package authority

import (
	"fmt"
	"path/filepath"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/policy"
	"github.com/tarn/tarn/internal/file/safefile"
)

// The methods here serve devices, whose peer ids the caller has authenticated. They share
// one copy of the state, so they run concurrently and cost the same however many holders
// there are. Each looks at the folder first, so a change by another process holds at once.

// read returns the shared state, which it loads again if master.key has been replaced.
func (a *Authority) read() (*state, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.isStored(a.latest) {
		s, err := a.load()
		if err != nil {
			return nil, err
		}
		a.latest = s
	}
	return a.latest, nil
}

// serving returns the shared state, and the holder in it that a peer is enrolled as.
func (a *Authority) serving(peer string) (*state, *Holder, error) {
	s, err := a.unlessRestored(a.read)
	if err == nil && s.needsStoring(a.dir) {
		s, err = a.mend()
	}
	if err != nil {
		return nil, nil, err
	}
	switch h := s.peers[peer]; {
	case h == nil:
		return nil, nil, fmt.Errorf("%w: the credential is not enrolled", ErrUnknownHolder)
	case h.Status == StatusRevoked:
		return nil, nil, fmt.Errorf("%q: %w", h.Name, ErrRevoked)
	default:
		return s, h, nil
	}
}

// needsStoring reports whether the records have an earlier version, or a crash has left
// public.key behind.
func (s *state) needsStoring(dir string) bool { return s.unregistered || !s.isPublished(dir) }

// mend stores the authority as it is, once for all the requests that find the need.
func (a *Authority) mend() (*state, error) {
	a.mending.Lock()
	defer a.mending.Unlock()
	s, err := a.unlessRestored(a.read)
	if err != nil || !s.needsStoring(a.dir) {
		return s, err
	}
	if _, err := a.update(func(*state) error { return nil }); err != nil {
		return nil, err
	}
	return a.unlessRestored(a.read)
}

// Enrolled returns the holder that a peer is enrolled as, as the last change recorded it,
// and describes the authority's keys. The error wraps [ErrUnknownHolder], [ErrRevoked] or
// [ErrRestored] if the peer is to get nothing.
func (a *Authority) Enrolled(peer string) (Holder, abe.Info, error) {
	s, h, err := a.serving(peer)
	if err != nil {
		return Holder{}, abe.Info{}, err
	}
	return *h, s.master.Info(), nil
}

// IssueTo issues or refreshes the key of the holder that a peer is enrolled as. It fails
// as [Authority.Enrolled] does, and with [ErrNoAttributes] for a sealer. The report names
// no holders.
func (a *Authority) IssueTo(peer string) (key []byte, report Report, err error) {
	for {
		s, h, err := a.serving(peer)
		if err != nil {
			return nil, Report{}, err
		}
		if key, err = s.userKey(h); err != nil {
			return nil, Report{}, err
		}
		switch noted, err := a.noteIssued(s, h); {
		case err != nil:
			return nil, Report{}, err
		case noted:
			return key, Report{Summary: s.briefSummary(a.dir)}, nil
		}
	}
}

// noteIssued leaves the receipt for a key, or reports false if the key must be made again.
func (a *Authority) noteIssued(s *state, h *Holder) (noted bool, _ error) {
	r := receipt{abe.KindUserKey, s.revision, s.master.Info().Epoch, h.receiptOwner()}
	if h.Status == StatusCurrent {
		return true, nil
	}
	if _, rotates := s.master.(abe.Rotator); rotates {
		return true, r.write(a.dir)
	}
	// A key that cannot be taken back must be on record before a revocation reports success.
	unlock, err := lock(a.dir)
	if err != nil {
		return false, err
	}
	defer unlock()
	if !a.isStored(s) {
		return false, nil
	}
	if err := r.write(a.dir); err != nil {
		return false, err
	}
	return true, safefile.SyncDir(filepath.Join(a.dir, receiptsFolder))
}

// PublicTo is [Authority.Public] for an enrolled peer, and fails as [Authority.Enrolled]
// does. A whole public key can be large, so all callers share it and none may change it.
func (a *Authority) PublicTo(peer string, policies ...policy.Policy) ([]byte, error) {
	s, h, err := a.serving(peer)
	if err == nil && h.Address.Kind() != 0 {
		err = a.noteSealer(s, h)
	}
	switch {
	case err != nil:
		return nil, err
	case len(policies) == 0:
		return s.wholePublic()
	}
	return s.export(Export{Policies: policies})
}

// noteSealer records that a holder seals, with a key that may be as old as the first revision.
func (a *Authority) noteSealer(s *state, h *Holder) error {
	if h.Seals > 0 {
		return nil
	}
	return receipt{abe.KindPublicKey, 1, s.master.Info().Epoch, h.receiptOwner()}.write(a.dir)
}

// IsCurrent reports whether a peer's public or user key of the given revision will still
// do. A public key will until a secret is replaced, and a user key until it lacks something
// that its holder should have. It fails as [Authority.Enrolled] does. Pass the key's stamp
// to [Authority.Witness] first.
//
// A peer that asks about a current public key is no longer [Holder.Behind], and one that has
// only asked about a stale one is.
func (a *Authority) IsCurrent(peer string, kind abe.Kind, revision uint64) (bool, error) {
	s, h, err := a.serving(peer)
	switch {
	case err != nil || revision > s.revision:
		return false, err
	case kind != abe.KindPublicKey:
		return revision >= h.due, nil
	case revision < s.rotated:
		return false, a.noteSealer(s, h)
	case h.Seals > 0 && h.Seals >= s.rotated:
		return true, nil
	}
	return true, receipt{kind, max(s.rotated, 1), s.master.Info().Epoch, h.receiptOwner()}.write(a.dir)
}
