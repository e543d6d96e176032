package authority

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/policy"
	"github.com/tarn/tarn/internal/file/safefile"
	"github.com/tarn/tarn/internal/file/wholefile"
)

// state is the content of master.key.
type state struct {
	master    abe.MasterKey
	stampKey  []byte // nil if the scheme has no stamps
	revision  uint64
	published abe.Fingerprint // of the public.key made from this state; zero if none was
	history
	holders map[string]*Holder // by name
	peers   map[string]*Holder // those who are enrolled, by peer
	pools   bool               // as in [abe.Description]

	loaded       fs.FileInfo     // nil for a new authority
	stored       abe.Fingerprint // of the file that was loaded
	unregistered bool            // an [abe.Registrar] may not know all that enrolled holders will fetch
	changed      bool            // the public key differs from the one last published
	restored     bool            // it came from a backup, and has just been moved past what it forgot
	rotation     *rotation       // what the change under way has yet to rotate

	// These are worked out when first needed, for a state that no longer changes.
	wholePublic func() ([]byte, error)
	tagged      func() map[holderTag]*Holder
}

func newState(master abe.MasterKey) (*state, error) {
	stampKey, err := stampKeyOf(master)
	if err != nil {
		return nil, err
	}
	s := &state{master: master, stampKey: stampKey, holders: map[string]*Holder{}, peers: map[string]*Holder{}}
	s.wholePublic = sync.OnceValues(func() ([]byte, error) { return s.export(Export{}) })
	s.tagged = sync.OnceValue(s.holdersByTag)
	return s, nil
}

// sorted returns the holders in order of name.
func (s *state) sorted() []*Holder {
	return slices.SortedFunc(maps.Values(s.holders), func(a, b *Holder) int { return strings.Compare(a.Name, b.Name) })
}

// fingerprintOf returns the fingerprint that ends a key file.
func fingerprintOf(file []byte) abe.Fingerprint {
	return abe.Fingerprint(file[len(file)-len(abe.Fingerprint{}):])
}

func load(dir string, schemes ...abe.Scheme) (*state, error) {
	path := filepath.Join(dir, MasterFile)
	data, info, err := wholefile.ReadWithInfo(path, MaxKeyFile, startsAsKey)
	if err != nil {
		return nil, err
	}
	f, err := abe.ParseKeyFile(data, schemes...)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	master, ok := f.Key.(abe.MasterKey)
	if !ok {
		return nil, fmt.Errorf("%s: this is a %v, not a master key", path, f.Kind())
	}
	s, err := newState(master)
	if err != nil {
		return nil, err
	}
	s.revision, s.loaded, s.stored = f.Revision, info, fingerprintOf(data)
	s.pools = s.schemeAmong(schemes).Describe().Pools
	if err := s.decodeRecords(f.Records); err != nil {
		return nil, fmt.Errorf("%s: record of holders: %w", path, err)
	}
	return s, nil
}

// schemeAmong returns the scheme that parsed the master key.
func (s *state) schemeAmong(schemes []abe.Scheme) abe.Scheme {
	i := slices.IndexFunc(schemes, func(scheme abe.Scheme) bool { return scheme.Describe().ID == s.master.Info().Scheme })
	return schemes[i]
}

func (s *state) publicChanged() {
	if !s.changed {
		s.changed = true
		s.revision++
		s.beginRevision()
	}
}

// store commits s by replacing master.key. The new public.key is written before
// that and put in place after; if a crash comes between, the next store finds
// the two at odds and makes it again.
func (s *state) store(dir string) (Report, error) {
	if err := s.finishRotation(); err != nil {
		return Report{}, err
	}
	if err := s.registerEnrolled(); err != nil {
		return Report{}, err
	}
	path, unused := filepath.Join(dir, PublicFile), filepath.Join(dir, revisionFile)
	publish := func() error { return nil }
	var tooLarge error
	stale := s.changed || !s.isPublished(dir)
	if stale {
		public, err := s.export(Export{})
		if errors.Is(err, abe.ErrTooLarge) {
			tooLarge, path, unused = err, unused, path
			public, err = s.export(Export{Policies: []policy.Policy{policy.Anyone()}})
		}
		if err != nil {
			return Report{}, err
		}
		pending, err := safefile.Create(path, safefile.Public)
		if err != nil {
			return Report{}, err
		}
		defer pending.Discard()
		pending.OwnAs(s.loaded)
		if _, err := pending.Write(public); err != nil {
			return Report{}, err
		}
		s.published = abe.Fingerprint{}
		if tooLarge == nil {
			s.published = fingerprintOf(public)
		}
		publish = func() error {
			if err := pending.Replace(); err != nil {
				return err
			}
			return removeIfThere(unused)
		}
	}
	data, err := (&abe.KeyFile{Key: s.master, Notes: abe.Notes{Revision: s.revision}, Records: s.encodeRecords()}).MarshalBinary()
	if err != nil {
		return Report{}, err
	}
	if fingerprintOf(data) != s.stored {
		// It keeps its owner, or a change under sudo would lock out the responder.
		if err := safefile.WriteFor(s.loaded, filepath.Join(dir, MasterFile), data, safefile.Secret); err != nil {
			return Report{}, err
		}
	}
	if err := publish(); err != nil {
		return Report{}, fmt.Errorf("the change is made, but the public key is stale: %w", err)
	}
	report := Report{Summary: s.summary(dir), PublicChanged: stale, NoPublic: tooLarge, Restored: s.restored}
	if s.changed && s.revision > 1 {
		report.Rotated, report.Edited = s.rotated == s.revision, s.rotated < s.revision
	}
	return report, nil
}

func removeIfThere(path string) error {
	if err := os.Remove(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return safefile.SyncDir(filepath.Dir(path))
}
