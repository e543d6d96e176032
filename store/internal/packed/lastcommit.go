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
		return s, writeMeta(file, w.meta)
	}
	return nil, errLastCommit
}

func writeMeta(file *os.File, m meta) error {
	if err := file.Sync(); err != nil { // the commit's pages may be in the system's cache only
		return err
	}
	if _, err := file.WriteAt(m.encode(), m.offset()); err != nil {
		return err
	}
	return file.Sync()
}

var errMeta = record.Damaged("a meta page has been damaged")

// keepMeta writes the latest meta page again if it has changed while the file was open. Otherwise
// bbolt would build on the one before, and nothing might show that a write was lost.
func (db *DB) keepMeta() error {
	if m, ok := readMeta(db.file, db.latest.offset()); db.failure != nil || ok && m == db.latest {
		return db.failure
	}
	w := &Walker{file: db.file, size: db.fileSize(), meta: db.latest, visited: map[uint64]bool{}}
	if s, err := surveyFrom(w, db.config, nil); err != nil || len(s.faults) > 0 {
		// It may be another file by now, which is not ours to change.
		return db.stop(record.Damaged("a meta page has been damaged, and more, so the store must be opened again"))
	}
	return writeMeta(db.file, db.latest)
}

// hasMeta reports whether either meta page is sound. Without one, bbolt panics while it holds a lock.
func (db *DB) hasMeta() bool {
	if _, ok := readMeta(db.file, 0); ok {
		return true
	}
	_, ok := readMeta(db.file, db.pageSize)
	return ok
}
