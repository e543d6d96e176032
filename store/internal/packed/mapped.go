package packed

import (
	"slices"
	"sort"
	"strings"
	"unsafe"

	"go.etcd.io/bbolt"

	"github.com/tarn/tarn/store/internal/record"
)

// A pointer can be damaged after the file was surveyed. If it then leads back up its tree,
// bbolt follows it until the stack overflows, which ends the process. So lookups are made here,
// and bbolt is sent only along paths that have just been found to end.

// mapped is the file in bbolt's memory, for the life of one transaction. Its methods panic
// where damage leads outside the file, so they are called under reportDamage.
type mapped struct {
	data     []byte
	pageSize uint64
	root     uint64
	// writer is nil except in a drain, which frees the pages that it looks up and their neighbours.
	// checked has the links, from one page to another, around which those are sound.
	writer  *bbolt.Tx
	checked map[[2]uint64]bool
}

var errLoop = record.Damaged("the links between its pages form a loop")

func (db *DB) mapped(tx *bbolt.Tx) mapped {
	start := (*byte)(unsafe.Add(nil, db.bolt.Info().Data))                                                                        //nolint:gosec // not Go's memory, and tx keeps it in place
	return mapped{data: unsafe.Slice(start, tx.Size()), pageSize: uint64(db.pageSize), root: uint64(tx.Cursor().Bucket().Root())} //nolint:gosec // likewise
}

// A node is a page and all that follows it, or a bucket's page within its parent's.
type node []byte

func (m mapped) page(id uint64) node { return m.data[id*m.pageSize:] }

// bucket returns the top of a bucket's tree, given its value.
func (m mapped) bucket(value []byte) node {
	if root := native.Uint64(value); root != 0 {
		return m.page(root)
	}
	return value[bucketHeaderSize:]
}

func (n node) isBranch() bool       { return native.Uint16(n[8:]) == branchPage }
func (n node) id() uint64           { return native.Uint64(n) }
func (n node) isInline() bool       { return n.id() == 0 }
func (n node) count() int           { return int(native.Uint16(n[10:])) }
func (n node) element(i int) []byte { return n[pageHeaderSize+i*elementSize:] }
func (n node) child(i int) uint64   { return native.Uint64(n.element(i)[8:]) }

func (n node) key(i int) []byte {
	e := n.element(i)
	if n.isBranch() {
		return e[native.Uint32(e):][:native.Uint32(e[4:])]
	}
	return e[native.Uint32(e[4:]):][:native.Uint32(e[8:])]
}

func (n node) value(i int) []byte {
	e := n.element(i)
	return slices.Clip(e[native.Uint32(e[4:]):][native.Uint32(e[8:]):][:native.Uint32(e[12:])])
}

var errExtent = record.Damaged("the header of a page claims further pages that it does not need")

// extentIsRight is false for errExtent. bbolt would free those pages with n, whatever they hold.
func (m mapped) extentIsRight(n node) bool {
	further, last := uint64(native.Uint32(n[12:])), n.count()-1
	if further == 0 || n.isInline() {
		return true
	} else if last < 0 {
		return false
	}
	end := cap(n) - cap(n.key(last)) + len(n.key(last))
	if !n.isBranch() {
		end += len(n.value(last))
	}
	return uint64(end) > further*m.pageSize //nolint:gosec // not negative
}

// usualDepth is enough for the paths of all but the largest files.
const usualDepth = 4

// floor returns the last element under n whose key is at most key, or with before is below it.
// next is the key that follows. Either is nil if there is none.
func (m mapped) floor(n node, key string, before bool) (e Element, next []byte, _ error) {
	if m.writer != nil && !m.extentIsRight(n) {
		return Element{}, nil, errExtent
	}
	for path := make([]step, 0, usualDepth); len(path) < maxDepth; n = m.end(path) {
		above := sort.Search(n.count(), func(i int) bool { return string(n.key(i)) > key || before && string(n.key(i)) == key })
		if above < n.count() {
			next = n.key(above)
		}
		if above == 0 {
			return Element{}, next, nil
		}
		if !n.isBranch() {
			return Element{Key: n.key(above - 1), Value: n.value(above - 1)}, next, nil
		}
		path = append(path, step{n, above - 1})
		if m.writer != nil {
			if err := m.checkAround(path); err != nil {
				return Element{}, nil, err
			}
		}
	}
	return Element{}, nil, errLoop
}

// findBlock is floor within the table of key.
func (m mapped) findBlock(key string, before bool) (e Element, next []byte, _ error) {
	table, _, err := m.floor(m.page(m.root), key[:1], false)
	if err != nil {
		return Element{}, nil, err
	}
	if string(table.Key) != key[:1] {
		return Element{}, nil, record.Damaged("a table is missing")
	}
	return m.floor(m.bucket(table.Value), key, before)
}

// checkJournal checks the links under n, which is part of the root bucket, since a
// transaction may delete any commit and so free the pages that it leads to.
func (m mapped) checkJournal(n node, depth int) (err error) {
	if depth == maxDepth {
		return errLoop
	}
	if !m.extentIsRight(n) {
		return errExtent
	}
	for i := 0; i < n.count() && err == nil; i++ {
		switch {
		case n.isBranch():
			err = m.checkJournal(m.page(n.child(i)), depth+1)
		case strings.HasPrefix(string(n.key(i)), commitPrefix):
			err = m.checkCommitBucket(n.value(i), depth+1)
		case string(n.key(i)) == metaBucket && !m.extentIsRight(m.bucket(n.value(i))):
			err = errExtent
		}
	}
	return err
}

var errForeignPage = record.Damaged("a commit in the journal leads to a page that is not its own")

// checkCommitBucket passes any inline leaf. That frees no page, and a drain gets rid of its damage.
func (m mapped) checkCommitBucket(value []byte, depth int) error {
	switch n := m.bucket(value); {
	case native.Uint64(value) != 0:
		return m.checkCommit(n, depth)
	case n.isBranch():
		return errForeignPage
	}
	return nil
}

// checkCommit is checkJournal for a page of a commit. Its keys are small numbers, where
// those of every other page start with a letter.
func (m mapped) checkCommit(n node, depth int) (err error) {
	if depth == maxDepth {
		return errLoop
	}
	if n.count() == 0 || n.key(0)[0] != 0 {
		return errForeignPage
	}
	if !m.extentIsRight(n) {
		return errExtent
	}
	for i := 0; n.isBranch() && i < n.count() && err == nil; i++ {
		err = m.checkCommit(m.page(n.child(i)), depth+1)
	}
	return err
}
