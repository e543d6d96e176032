package authority

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/internal/file/safefile"
	"github.com/tarn/tarn/internal/file/wholefile"
)

// ErrRestored reports an authority that has met a key from a revision that it does not
// know, as after restoring a backup: the public.key beside it, or a key that a device has
// shown. Its secrets may be in revoked hands, and its record lacks the latest revocations.
// So it gives out nothing and accepts no change until [Authority.Recover].
//
// If public.key is the only such key, [Authority.Revoke] and [Authority.Rotate] end that
// state too.
var ErrRestored = errors.New("the authority was restored from a backup")

// signsFolder has a file for each stamp that a device has shown, and that the master key
// could not account for.
const signsFolder = "restored"

// signs are what shows that a master key is not the latest.
type signs struct {
	public *abe.KeySummary // public.key, if it is newer
	shown  []stamp
	files  []string // all of signsFolder, including what is accounted for by now
}

func (s *state) findSigns(dir string) (found signs, err error) {
	found.public, err = s.newerPublic(dir)
	if err != nil {
		return signs{}, err
	}
	found.files, err = listFolder(filepath.Join(dir, signsFolder))
	if err != nil {
		return signs{}, err
	}
	for _, path := range found.files {
		data, err := wholefile.Read(path, MaxStamp)
		if errors.Is(err, fs.ErrNotExist) { // a recovery has just removed it
			continue
		} else if err != nil {
			return signs{}, err
		}
		st, ok := s.verify(string(data))
		if !ok {
			return signs{}, fmt.Errorf("cannot tell whether the master key is the latest: %s is damaged; remove it, and recover", path)
		}
		if !s.accountsFor(st) {
			found.shown = append(found.shown, st)
		}
	}
	return found, nil
}

func (s *state) checkNotRestored(dir string) error {
	found, err := s.findSigns(dir)
	switch {
	case err != nil:
		return err
	case len(found.shown) > 0:
		return s.errShown(dir, found.shown)
	case found.public != nil:
		return fmt.Errorf("%s: %w: the master key is older than its public key", dir, ErrRestored)
	}
	return nil
}

func (s *state) errShown(dir string, shown []stamp) error {
	newest := slices.MaxFunc(shown, func(a, b stamp) int { return cmp.Compare(a.revision, b.revision) })
	return fmt.Errorf("%s: %w: a device has shown a key of revision %d, which the master key, at revision %d, does not account for",
		dir, ErrRestored, newest.revision, s.revision)
}

// Witness takes the [abe.KeySummary.Stamp] of a key that a device holds. If that proves a
// revision that the authority has forgotten, the authority stops, in every process that
// uses the folder, and the error wraps [ErrRestored]. Only the master key can make a stamp,
// so it does not matter who shows one, and anything else is ignored.
func (a *Authority) Witness(stamped string) error {
	s, err := a.read()
	if err != nil {
		return err
	}
	st, ok := s.verify(stamped)
	if !ok || s.accountsFor(st) {
		return nil
	}
	// All stamps of one revision tell the same, so a holder cannot fill the disk.
	path := filepath.Join(a.dir, signsFolder, fmt.Sprintf("%d-%x", st.revision, st.id))
	if _, err := os.Stat(path); err != nil {
		if err := makeFolder(filepath.Dir(path)); err != nil {
			return err
		}
		if err := safefile.Write(path, []byte(stamped), safefile.Secret); err != nil {
			return err
		}
	}
	return s.errShown(a.dir, []stamp{st})
}

// loadLatest is load for a caller that must not act on a restored backup. With
// [ErrRestored] it also returns the backup's state.
func (a *Authority) loadLatest() (*state, error) { return a.unlessRestored(a.load) }

func (a *Authority) unlessRestored(load func() (*state, error)) (*state, error) {
	for {
		s, err := load()
		if err != nil {
			return nil, err
		}
		err = s.checkNotRestored(a.dir)
		// Without the lock, a change may have come between the two reads. It replaced
		// master.key first.
		if err == nil || a.isStored(s) {
			return s, err
		}
	}
}

// isStored reports whether master.key is still the file that s was loaded from.
func (a *Authority) isStored(s *state) bool {
	return storedFingerprint(filepath.Join(a.dir, MasterFile)) == s.stored
}

// newerPublic describes public.key, or what stands in for it, if this authority
// made it after the state that has just been loaded. A crash can leave both.
func (s *state) newerPublic(dir string) (newest *abe.KeySummary, _ error) {
	revision := s.revision
	for _, name := range []string{revisionFile, PublicFile} {
		if name == PublicFile && s.hasPublic() && s.isPublished(dir) {
			continue // it may be large
		}
		public, err := s.witness(filepath.Join(dir, name))
		if err != nil {
			return nil, fmt.Errorf("cannot tell whether the master key is the latest: %w", err)
		}
		if public.Revision > revision {
			newest, revision = &public, public.Revision
		}
	}
	return newest, nil
}

// witness describes the public key at path. The result is zero if the file is
// missing or another authority's, and so says nothing. A damaged one is an error:
// no crash leaves one, and it may have been the newer.
func (s *state) witness(path string) (abe.KeySummary, error) {
	data, err := ReadKeyFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return abe.KeySummary{}, nil
	} else if err != nil {
		return abe.KeySummary{}, err
	}
	public, err := abe.InspectKey(data)
	switch {
	case err != nil:
		return abe.KeySummary{}, fmt.Errorf("%s: %w; put a good copy there, or remove it and, after a restore, recover", path, err)
	case public.Authority != s.master.Info().Authority:
		return abe.KeySummary{}, nil
	}
	return public, nil
}

func (s *state) hasPublic() bool { return s.published != abe.Fingerprint{} }

// isPublished reports whether dir has the public.key that was made from s, or the
// file that stands in for it.
func (s *state) isPublished(dir string) bool {
	if storedFingerprint(filepath.Join(dir, PublicFile)) != s.published {
		return false
	}
	if s.hasPublic() {
		return true
	}
	standIn, _ := s.witness(filepath.Join(dir, revisionFile)) // if unreadable, it is made again
	return standIn.Kind != 0 && standIn.Revision == s.revision
}

// storedFingerprint returns what the key file at path claims as its fingerprint,
// or zero if it cannot be read. It reads only that, as the file may be large.
func storedFingerprint(path string) (fingerprint abe.Fingerprint) {
	f, err := os.Open(path)
	if err != nil {
		return abe.Fingerprint{}
	}
	defer f.Close() //nolint:errcheck // only read
	info, err := f.Stat()
	if err == nil {
		_, err = f.ReadAt(fingerprint[:], info.Size()-int64(len(fingerprint)))
	}
	if err != nil {
		return abe.Fingerprint{}
	}
	return fingerprint
}
