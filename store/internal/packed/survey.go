package packed

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/tarn/tarn/store/internal/record"
)

// A FormatError reports a file that holds something else.
type FormatError struct{ Have, Want string }

func (e *FormatError) Error() string {
	return fmt.Sprintf("its format is %q, where this program reads %q", e.Have, e.Want)
}

// An extent is where a sound block lies in a file.
type extent struct {
	lo, hi string
	offset int64
	size   int
}

// A surveyor reads a whole file, and checks that it is what the last commit left.
type surveyor struct {
	faults  []error // any of them puts every record in doubt
	state   state
	journal journal
	last    lastCommit // after the journal's
	sums    currentSums

	config   Config
	keep     func(extent) // may be nil
	format   string
	hasState bool
	tables   string
	commits  []Record // each bucket's name, and its pieces joined

	// A block is checked when the next key shows where it ends.
	open            extent
	data            []byte
	stored, derived uint32 // sums of the checksums that the blocks have, and should have
}

func survey(path string, config Config, keep func(extent)) (*surveyor, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close() //nolint:errcheck // it is only read
	w, err := NewWalker(file)
	if err != nil {
		return nil, err
	}
	return surveyFrom(w, config, keep)
}

func surveyFrom(w *Walker, config Config, keep func(extent)) (*surveyor, error) {
	s := &surveyor{config: config, keep: keep, journal: journal{changes: changes{}}, sums: currentSums{}}
	w.Walk(s.visit)
	s.endBlock("")
	if s.format != config.Format && !s.hasState && (s.format != "" || len(w.Faults) == 0) {
		return nil, &FormatError{s.format, config.Format}
	}
	s.faults = w.Faults
	if w.padded {
		s.faults = append(s.faults, errExtent)
	}
	s.checkBlocks()
	s.replay(w.meta)
	if w.MetaLost {
		last, err := w.findLast()
		if err != nil {
			s.faults = append(s.faults, err)
		}
		s.last = last
	}
	return s, nil
}

func (s *surveyor) fault(text string) { s.faults = append(s.faults, record.Damaged("%s", text)) }

func (s *surveyor) visit(bucket string, e Element) {
	switch {
	case bucket == metaBucket && string(e.Key) == formatKey:
		s.format = string(e.Value[:min(len(e.Value), 64)])
	case bucket == metaBucket && string(e.Key) == stateKey:
		s.state, s.hasState = readState(e.Value)
	case strings.HasPrefix(bucket, commitPrefix):
		if len(s.commits) == 0 || s.commits[len(s.commits)-1].Key != bucket {
			s.commits = append(s.commits, Record{Key: bucket})
		}
		last := &s.commits[len(s.commits)-1]
		last.Value = append(last.Value, e.Value...)
	case len(bucket) == 1:
		key := string(e.Key)
		if key == bucket {
			s.tables += bucket
			s.endBlock("")
		}
		s.endBlock(key)
		s.open, s.data = extent{lo: key, offset: e.offset, size: len(e.Value)}, append(s.data[:0], e.Value...)
	}
}

// endBlock checks the open block, which ends at next or else with its table.
func (s *surveyor) endBlock(next string) {
	b := s.open
	if b.lo == "" {
		return
	}
	s.open, b.hi = extent{}, next
	if next == "" || next[0] != b.lo[0] {
		b.hi = tableEnd(b.lo)
	}
	s.stored += storedSum(s.data)
	s.sums[storedSum(s.data)]++
	s.derived += checksum(s.data[:max(0, len(s.data)-sumSize)], b.lo, b.hi)
	if s.keep != nil {
		if _, sound := unseal(s.data, b.lo, b.hi); sound {
			s.keep(b)
		}
	}
}

// checkBlocks accepts blocks that fail their checksums, since a read finds those. It is
// enough that one of the two sums shows all blocks to be the latest.
func (s *surveyor) checkBlocks() {
	tables := []byte(s.config.Tables)
	slices.Sort(tables)
	switch {
	case !s.hasState:
		s.fault("the record of the file's state is damaged")
	case s.format != s.config.Format:
		s.faults = append(s.faults, errors.Join(&FormatError{s.format, s.config.Format}, record.Damaged("or that is damaged")))
	case s.tables != string(tables):
		s.fault("a table is missing")
	case s.stored != s.state.sum && s.derived != s.state.sum:
		s.fault("some blocks are missing or out of date")
	}
}

// replay reads the journal, which must account for each transaction since the state.
func (s *surveyor) replay(m meta) {
	var earlier uint64
	latest, whole := s.state.transaction, true
	for _, stored := range s.commits {
		c, all, ok := readCommit(stored)
		switch {
		case !ok:
			whole = false
			continue
		case c.transaction < s.state.transaction:
			earlier++
		case c.transaction == latest+c.earlier+1:
			latest = c.transaction
		default:
			whole = false
		}
		s.journal.add(all, nil, len(c.records))
	}
	// A program that opens the file with bbolt's defaults commits a list of free pages.
	if m.freelist != noFreelist {
		latest++
	}
	if !whole || earlier != s.state.commits || latest != m.transaction {
		s.fault("the journal of the latest writes is damaged")
	}
}

// Salvage calls read with whatever is sound in a file that Open may refuse. It changes
// nothing. If there are faults, some records may be older than the latest.
func Salvage(path string, config Config, read func(tx *Tx, faults []error) error) error {
	var sound []extent
	s, err := survey(path, config, func(e extent) { sound = append(sound, e) })
	if err != nil {
		return err
	}
	slices.SortFunc(sound, func(a, b extent) int { return cmp.Compare(a.lo, b.lo) })
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close() //nolint:errcheck // it is only read
	find := func(key string) (*block, error) {
		next, _ := slices.BinarySearchFunc(sound, key+"\x00", func(e extent, key string) int { return cmp.Compare(e.lo, key) })
		if next == 0 || key >= sound[next-1].hi {
			hi := tableEnd(key)
			if next < len(sound) {
				hi = min(hi, sound[next].lo)
			}
			return &block{lo: key, hi: hi, lostBelow: hi}, nil
		}
		e := sound[next-1]
		data := make([]byte, e.size)
		_, _ = file.ReadAt(data, e.offset) // the checksum decides
		return decodeBlock(e.lo, e.hi, data, e.hi), nil
	}
	return read(&Tx{find: find, layers: []changes{s.last.changes, s.journal.changes}}, s.faults)
}
