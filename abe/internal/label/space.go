package label

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/internal/period"
	"github.com/tarn/tarn/abe/policy"
	"github.com/tarn/tarn/internal/cbor"
)

// A Space is an authority's attributes and epochs. A master key that embeds one
// is an [abe.Editor] and an [abe.Rotator].
//
// One secret serves all attributes, so a value's ID alone decides who opens its
// objects. Values added after the setup therefore get random IDs. With a counter, an
// authority that was restored from a backup would give out the same IDs again.
type Space struct {
	Epochs    period.Range
	structure *policy.Structure
	retired   []uint32 // the random IDs of deleted values, which are never drawn again
}

// NewSpace returns the space of a new authority. A nil structure is open.
func NewSpace(s *policy.Structure) Space { return Space{structure: s.WithRandomIDs(nil)} }

// Structure implements [abe.Editor].
func (s *Space) Structure() *policy.Structure { return s.structure }

// SetStructure implements [abe.Editor].
func (s *Space) SetStructure(next *policy.Structure) error {
	if s.structure == nil || next == nil {
		return errors.New("this scheme's authority has a structure from its setup, or never")
	}
	for _, v := range missingFrom(s.structure, next) {
		if !v.IsRandom() || slices.Contains(s.retired, v.ID) {
			return fmt.Errorf("%q may have the id of another attribute, so the structure was not derived from the authority's", v.Name)
		}
	}
	for _, v := range missingFrom(next, s.structure) {
		if v.IsRandom() {
			s.retired = append(s.retired, v.ID)
		}
	}
	s.structure = next.WithRandomIDs(s.retired)
	return nil
}

// missingFrom returns the values of other whose IDs s lacks.
func missingFrom(s, other *policy.Structure) (missing []policy.Value) {
	ids := s.IDs()
	for _, d := range other.Dimensions() {
		for _, v := range d.Values {
			if _, found := slices.BinarySearch(ids, v.ID); !found {
				missing = append(missing, v)
			}
		}
	}
	return missing
}

// Rotate implements [abe.Rotator]. It ends every key's validity, whatever the
// scope.
func (s *Space) Rotate(...abe.Address) error { return s.Epochs.Rotate() }

// Skip is a part of [abe.Restorable].
func (s *Space) Skip(reached, unseen uint32) error { return s.Epochs.Skip(reached, unseen) }

// Prune implements [abe.Rotator]. It only stops issuing for earlier epochs: one
// secret serves them all.
func (s *Space) Prune(epoch uint32) error { return s.Epochs.Prune(epoch) }

// AppendPublic appends what a sealer needs of s, but for the current epoch.
func (s *Space) AppendPublic(b []byte) []byte { return append(b, s.structure.Encode()...) }

// The versions of a history. Version 1 is the oldest epoch alone. The earliest one that
// can hold the history is written.
const (
	historyWithRetired = 2
	historyWithGaps    = 3
)

// AppendMaster appends all of s but the current epoch.
func (s *Space) AppendMaster(b []byte) []byte {
	b = s.AppendPublic(b)
	version := historyWithRetired
	if len(s.Epochs.Gaps) > 0 {
		version = historyWithGaps
	} else if len(s.retired) == 0 {
		return cbor.AppendUint(b, uint64(s.Epochs.Oldest))
	}
	b = cbor.AppendUint(cbor.AppendArray(b, version+1), uint64(version))
	b = cbor.AppendArray(cbor.AppendUint(b, uint64(s.Epochs.Oldest)), len(s.retired))
	for _, id := range s.retired {
		b = cbor.AppendUint(b, uint64(id))
	}
	if version == historyWithGaps {
		b = cbor.AppendArray(b, len(s.Epochs.Gaps))
		for _, gap := range s.Epochs.Gaps {
			b = cbor.AppendUint(cbor.AppendUint(cbor.AppendArray(b, 2), uint64(gap.First)), uint64(gap.Last))
		}
	}
	return b
}

// ReadPublic undoes [Space.AppendPublic].
func ReadPublic(r *cbor.Reader, epoch uint32) Space {
	structure, err := policy.DecodeStructure(r.Raw())
	if err != nil {
		r.Fail(err)
	}
	return Space{Epochs: period.Range{Current: epoch}, structure: structure}
}

// ReadMaster undoes [Space.AppendMaster].
func ReadMaster(r *cbor.Reader, epoch uint32) Space {
	s := ReadPublic(r, epoch)
	s.readHistory(r)
	if s.Epochs.Oldest > epoch {
		r.Fail(fmt.Errorf("epoch %d has not begun", s.Epochs.Oldest))
	}
	s.structure = s.structure.WithRandomIDs(s.retired)
	return s
}

func (s *Space) readHistory(r *cbor.Reader) {
	if r.Peek() != cbor.Array {
		s.Epochs.Oldest = ReadEpoch(r)
		return
	}
	items, version := r.Array(), r.Uint()
	if version < historyWithRetired || version > historyWithGaps || uint64(items) != version+1 {
		r.Fail(fmt.Errorf("the history has version %d in %d items, and this program reads up to version %d", version, items, historyWithGaps))
	}
	s.Epochs.Oldest = ReadEpoch(r)
	for n := r.Array(); n > 0 && r.Err() == nil; n-- {
		id := r.Uint()
		if id > math.MaxUint32 {
			r.Fail(errors.New("a retired id is out of range"))
		}
		s.retired = append(s.retired, uint32(id))
	}
	if version == historyWithGaps {
		s.readGaps(r)
	}
}

func (s *Space) readGaps(r *cbor.Reader) {
	var last uint32
	for n := r.Array(); n > 0 && r.Err() == nil; n-- {
		r.FixedArray(2)
		gap := period.Gap{First: ReadEpoch(r), Last: ReadEpoch(r)}
		if gap.First <= last || gap.Last < gap.First || gap.Last > s.Epochs.Current {
			r.Fail(errors.New("the skipped epochs are out of order"))
		}
		s.Epochs.Gaps, last = append(s.Epochs.Gaps, gap), gap.Last
	}
}
