package packed

import (
	"bytes"
	"errors"
	"maps"
	"os"
	"slices"

	"github.com/tarn/tarn/internal/file/safefile"
	"github.com/tarn/tarn/store/internal/record"
)

// A power cut can garble the meta page that is being written, and so can any other damage
// once its write has been acknowledged. bbolt then goes by the other meta page, which may be
// one transaction behind. That transaction's pages were synced first, and are still among the
// free ones. If it was a drain, nothing is lost. If it was a commit, it is found there.

// A lastCommit is one whose meta page is garbled.
type lastCommit struct {
	changes changes  // nil if there is no such commit
	roots   []uint64 // the pages that may be its root
}

var errLastCommit = record.Damaged("a meta page is damaged, and so is the last write")

// next returns a Walker of the transaction after w's, which may have grown the file.
func (w *Walker) next(root uint64) *Walker {
	pages := uint64(w.size / w.meta.pageSize) //nolint:gosec // not negative
	m := meta{pageSize: w.meta.pageSize, root: root, freelist: noFreelist, pages: pages, transaction: w.meta.transaction + 1}
	return &Walker{file: w.file, size: w.size, meta: m, visited: map[uint64]bool{}}
}

// findLast looks for the next transaction's commit in the pages that Walk has not reached.
// It fails if that is damaged, or if it cannot tell which data is the commit's.
func (w *Walker) findLast() (last lastCommit, _ error) {
	name := commit{transaction: w.meta.transaction + 1}.name()
	var stored Record
	var leaves []uint64
	parents := map[uint64][]uint64{} // the branches that have a page as their last child
	for id := range w.next(0).meta.pages {
		if w.visited[id] {
			continue
		}
		free := w.next(id) // each on its own, since a free page may claim any other
		page, offset := free.claim(id)
		if page == nil {
			continue
		}
		n := node(page)
		elements, children := parseElements(page, offset, n.count(), n.isBranch())
		switch end := len(elements) - 1; {
		case end < 0:
		case n.isBranch():
			parents[children[end]] = append(parents[children[end]], id)
		default:
			i := slices.IndexFunc(elements, func(e Element) bool { return bytes.HasPrefix(e.Key, name) })
			if i < 0 {
				continue
			}
			found := Record{string(elements[i].Key), []byte{}}
			free.bucket(elements[i], func(e Element) { found.Value = append(found.Value, e.Value...) })
			if leaves != nil && !bytes.Equal(stored.Value, found.Value) { // one of them failed, and its number was used again
				return last, errLastCommit
			}
			stored, leaves = found, append(leaves, id)
		}
	}
	if leaves == nil {
		return last, nil
	}
	_, all, sound := readCommit(stored)
	if !sound {
		return last, errLastCommit
	}
	// The commit is the last key of the root bucket, which is too small to have a third level.
	for _, leaf := range leaves {
		last.roots = slices.Concat(last.roots, parents[leaf], []uint64{leaf})
	}
	last.changes = all
	return last, nil
}

// mendMeta writes the garbled meta page again, for the first of roots that leads to a sound
// file. To commit the changes anew instead could overwrite their only copy.
func mendMeta(path string, config Config, roots []uint64) (_ *surveyor, err error) {
	file, err := safefile.OpenFile(path, os.O_RDWR, safefile.Secret)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	earlier, err := NewWalker(file)
	if err != nil {
		return nil, err
	}
	for _, root := range roots {
		w := earlier.next(root)
		s, err := surveyFrom(w, config, nil)
		if err != nil || len(s.faults) > 0 {
			continue
		}
		w.meta.pages = max(earlier.meta.pages, 1+slices.Max(slices.Collect(maps.Keys(w.visited))))
		if err := file.Sync(); err != nil { // the commit's pages may be in the system's cache only
			return nil, err
		}
		if _, err := file.WriteAt(w.meta.encode()); err != nil {
			return nil, err
		}
		return s, file.Sync()
	}
	return nil, errLastCommit
}
