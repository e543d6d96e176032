package packed

import (
	"bytes"
	"slices"
)

// A power cut can garble the meta page that is being written, and so can any other damage
// once its write has been acknowledged. bbolt then goes by the other meta page, which may be
// one transaction behind. That transaction's pages were synced first, and are still among the
// free ones. If it was a drain, nothing is lost. If it was a commit, it is found there.

// findCommit returns the name and sealed data of a transaction's commit, if that lies in pages
// which Walk has not reached. It fails if it cannot tell which data is the commit's.
func (w *Walker) findCommit(transaction uint64) (stored Record, ok bool) {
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
		found := []byte{}
		free.bucket(elements[i], func(e Element) { found = append(found, e.Value...) })
		if stored.Value != nil && !bytes.Equal(stored.Value, found) { // one of them failed, and its number was used again
			return Record{}, false
		}
		stored = Record{string(elements[i].Key), found}
	}
	return stored, true
}

// recoverLast sets last to the commit, if any, whose meta page is garbled.
func (s *surveyor) recoverLast(w *Walker) {
	stored, ok := w.findCommit(w.meta.transaction + 1)
	if stored.Value != nil {
		_, s.last, ok = readCommit(stored)
	}
	if !ok {
		s.fault("a meta page is damaged, and so is the last write")
	}
}
