package packed

import (
	"bytes"
	"maps"
	"slices"
)

// A power cut can garble the meta page that is being written, and so can any other damage
// once its write has been acknowledged. bbolt then goes by the other meta page, which may be
// one transaction behind. That transaction's pages were synced first, and are still among the
// free ones. If it was a drain, nothing is lost. If it was a commit, it is found there.

// findCommit returns the changes of a transaction, if its commit lies in pages which Walk has
// not reached, and otherwise nil. It fails if that is damaged, or if copies of it disagree.
func (w *Walker) findCommit(transaction uint64) (all changes, ok bool) {
	name := commit{transaction: transaction}.name()
	for id := uint64(2); id < uint64(w.size/w.meta.pageSize); id++ { //nolint:gosec // not negative
		if w.visited[id] {
			continue
		}
		// The commit may have grown the file, and a free page may claim any other.
		free := &Walker{file: w.file, size: w.size, meta: w.meta, visited: map[uint64]bool{}}
		free.meta.pages = uint64(w.size / w.meta.pageSize) //nolint:gosec // likewise
		page, offset := free.claim(id)
		if page == nil || native.Uint16(page[8:]) != leafPage {
			continue
		}
		elements, _ := parseElements(page, offset, int(native.Uint16(page[10:])), false)
		i := slices.IndexFunc(elements, func(e Element) bool { return bytes.HasPrefix(e.Key, name) })
		if i < 0 {
			continue
		}
		stored := Record{Key: string(elements[i].Key)}
		free.bucket(elements[i], func(e Element) { stored.Value = append(stored.Value, e.Value...) })
		// A recovery that was cut short leaves the same changes in another encoding. Other
		// changes are those of a transaction that failed, and whose number was used again.
		_, found, sound := readCommit(stored)
		if !sound || all != nil && !maps.EqualFunc(all, found, sameChange) {
			return nil, false
		}
		all = found
	}
	return all, true
}

// sameChange tells a deletion from an empty value.
func sameChange(a, b []byte) bool { return (a == nil) == (b == nil) && bytes.Equal(a, b) }

// recoverLast sets last to the commit, if any, whose meta page is garbled.
func (s *surveyor) recoverLast(w *Walker) {
	var ok bool
	if s.last, ok = w.findCommit(w.meta.transaction + 1); !ok {
		s.fault("a meta page is damaged, and so is the last write")
	}
}
