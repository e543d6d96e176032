package packed

import (
	"bytes"
	"slices"

	"github.com/tarn/tarn/store/internal/record"
)

// A commit frees each page that it rewrites, with as many further ones as its header claims.
// Besides the pages that lead to a changed block, those are the neighbours that bbolt joins to
// a page that has become small. Once it has joined two branches, their children are neighbours
// too. So a drain checks them all first, lest it free a page that something else is using.

// A step is a branch, and the child of it that a path goes on to.
type step struct {
	branch node
	index  int
}

var errStrayLink = record.Damaged("a link leads to another page than it should")

func (m mapped) end(path []step) node {
	last := path[len(path)-1]
	return m.page(last.branch.child(last.index))
}

// beside returns the path to the next page at the same depth, or nil if there is none.
// direction is 1 or -1.
func (m mapped) beside(path []step, direction int) []step {
	if len(path) == 0 {
		return nil
	}
	above, last := slices.Clip(path[:len(path)-1]), path[len(path)-1]
	last.index += direction
	if last.index >= 0 && last.index < last.branch.count() {
		return append(above, last)
	}
	if above = m.beside(above, direction); above == nil {
		return nil
	}
	next := step{branch: m.end(above)}
	if direction < 0 {
		next.index = next.branch.count() - 1
	}
	return append(above, next)
}

// checkAround checks the page that path leads to, and those that may be joined to it.
//
// A leaf is joined once. A branch is joined again with each child that it loses, for as long as
// it takes less than half a page. It cannot get past as many children as would fill a whole one.
func (m mapped) checkAround(path []step) error {
	own, last := m.end(path), path[len(path)-1]
	link := [2]uint64{last.branch.id(), last.branch.child(last.index)}
	if m.checked[link] {
		return nil
	}
	if err := m.checkLink(path, own.isBranch()); err != nil {
		return err
	}
	for _, direction := range []int{-1, 1} {
		passed := uint64(0)
		for next := m.beside(path, direction); next != nil; next = m.beside(next, direction) {
			if err := m.checkLink(next, own.isBranch()); err != nil {
				return err
			}
			if passed += uint64(m.end(next).count()); !own.isBranch() || passed*elementSize >= m.pageSize { //nolint:gosec // not negative
				break
			}
		}
	}
	m.checked[link] = true
	return nil
}

// checkLink checks that path leads to a branch or a leaf that belongs there.
func (m mapped) checkLink(path []step, wantBranch bool) error {
	last, n := path[len(path)-1], m.end(path)
	switch {
	case slices.ContainsFunc(path, func(s step) bool { return &s.branch[0] == &n[0] }):
		return errLoop
	case n.id() != last.branch.child(last.index) || n.isBranch() != wantBranch || !bytes.Equal(n.key(0), last.branch.key(last.index)):
		return errStrayLink
	case m.isFree(n.id()): // an earlier copy of the right page
		return errStrayLink
	case !m.extentIsRight(n):
		return errExtent
	}
	return nil
}

func (m mapped) isFree(id uint64) bool {
	info, _ := m.writer.Page(int(id)) //nolint:gosec // it lies within the mapping
	return info == nil || info.Type == "free"
}
