package packed

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/test/must"
)

// A link is where the file holds the number of a page, with that of the branch which it is in.
type link struct {
	offset int64
	branch uint64
}

// linksOf returns the first two and the last of each branch at the top of a bucket.
func linksOf(db *DB) (links []link) {
	must.Do(db.bolt.View(func(tx *bbolt.Tx) error {
		file := db.mapped(tx)
		roots := []uint64{file.root}
		must.Do(tx.ForEach(func(_ []byte, b *bbolt.Bucket) error {
			roots = append(roots, uint64(b.Root()))
			return nil
		}))
		for _, id := range roots {
			if n := file.page(id); id != 0 && n.isBranch() {
				for _, i := range []int{0, 1, n.count() - 1} {
					links = append(links, link{int64(id)*db.pageSize + int64(pageHeaderSize+i*elementSize+8), id})
				}
			}
		}
		return nil
	}))
	return links
}

func TestLinkThatBecomesALoopIsDamage(t *testing.T) {
	keys, want := make([]string, os.Getpagesize()/64), map[string][]byte{}
	for i := range keys {
		keys[i] = fmt.Sprintf("b%04d", i)
		want[keys[i]] = bytes.Repeat([]byte{byte(i)}, 400)
	}
	fill := func(tx *Tx) error {
		for key, value := range want {
			tx.Put(key, value)
		}
		return nil
	}
	for i := range 9 { // of the root, the table and a large commit
		db, _ := create(t, testConfig)
		must.Succeed(t, errors.Join(db.Update(fill), db.drain(), db.Update(fill)))
		// These commits are kept apart, so that they outgrow the root page.
		for j := range len(keys) / 4 {
			db.journal.tail = nil
			must.Succeed(t, put(db, make([]byte, 400), fmt.Sprint("a", j)))
		}
		l := linksOf(db)[i]
		must.Get(db.file.WriteAt(native.AppendUint64(nil, l.branch), l.offset))

		var failures []error
		for _, key := range keys {
			failures = append(failures, db.View(func(tx *Tx) error {
				_, err := tx.block(key)
				return err
			}))
		}
		failures = append(failures, db.Update(func(tx *Tx) error {
			for _, key := range keys {
				tx.Delete(key)
			}
			return nil
		}), db.drain())
		if err := errors.Join(failures...); !errors.Is(err, gateway.ErrDamaged) || !errors.Is(err, errLoop) {
			t.Errorf("link %d: got %v", i, err)
		}
	}
}

func TestPageThatClaimsItsNeighbourIsNotFreed(t *testing.T) {
	size := os.Getpagesize()
	// Neither this value, nor a state with this key as a table's top, lies in the root page.
	value, top := make([]byte, size/2), "b9"+strings.Repeat("9", size/4)
	for name, page := range map[string]func(*DB, *bbolt.Tx) uint64{
		"the root":  func(db *DB, tx *bbolt.Tx) uint64 { return db.mapped(tx).root },
		"the state": func(_ *DB, tx *bbolt.Tx) uint64 { return uint64(tx.Bucket([]byte(metaBucket)).Root()) },
		"a commit":  func(db *DB, tx *bbolt.Tx) uint64 { return uint64(tx.Bucket(db.journal.tail[0].name()).Root()) },
		"a table":   func(_ *DB, tx *bbolt.Tx) uint64 { return uint64(tx.Bucket([]byte("b")).Root()) },
		"a neighbour": func(db *DB, tx *bbolt.Tx) uint64 {
			return db.mapped(tx).page(uint64(tx.Bucket([]byte("b")).Root())).child(1)
		},
	} {
		db, path := create(t, testConfig)
		must.Succeed(t, errors.Join(put(db, value, "b1", "b2", "b3", "b4", "b5", "b6", top), db.drain(), put(db, value, "b1")))
		tx := must.Get(db.bolt.Begin(false))
		id := page(db, tx)
		further := 1 + native.Uint32(db.mapped(tx).page(id)[12:])
		must.Succeed(t, tx.Rollback())
		must.Get(db.file.WriteAt(native.AppendUint32(nil, further), int64(id)*db.pageSize+12))
		if err := db.drain(); !errors.Is(err, errExtent) {
			t.Errorf("%s: the drain gives %v", name, err)
		}
		if s := must.Get(survey(path, testConfig, nil)); len(s.faults) == 0 {
			t.Errorf("%s: the survey finds nothing", name)
		}
	}
}

// When it has joined two branches, bbolt may join a leaf to its cousin, and a branch to the next but one.
func TestDrainChecksEveryPageThatMayBeJoined(t *testing.T) {
	// Keys of this length make a table of three levels.
	keys := make([]string, 600)
	for i := range keys {
		keys[i] = fmt.Sprintf("b%0*d", os.Getpagesize()/60, i)
	}
	lastLink := func(n node) int64 { return int64(pageHeaderSize + (n.count()-1)*elementSize + 8) }
	for name, c := range map[string]struct {
		damage func(m mapped, top node) (page uint64, offset int64, data []byte)
		want   error
	}{
		"a cousin claims more": {func(m mapped, top node) (uint64, int64, []byte) {
			left := m.page(top.child(1))
			return left.child(left.count() - 1), 12, native.AppendUint32(nil, 9)
		}, errExtent},
		"a branch two places away claims more": {func(_ mapped, top node) (uint64, int64, []byte) {
			return top.child(4), 12, native.AppendUint32(nil, 9)
		}, errExtent},
		"the changed leaf claims more": {func(m mapped, top node) (uint64, int64, []byte) {
			return m.page(top.child(2)).child(0), 12, native.AppendUint32(nil, 9)
		}, errExtent},
		"a neighbour has another's number": {func(m mapped, top node) (uint64, int64, []byte) {
			return top.child(3), 0, native.AppendUint64(nil, top.child(4))
		}, errStrayLink},
		"the link to a branch leads to its first leaf": {func(m mapped, top node) (uint64, int64, []byte) {
			return top.id(), pageHeaderSize + 3*elementSize + 8, native.AppendUint64(nil, m.page(top.child(3)).child(0))
		}, errStrayLink},
		"the link to a branch leads back to the top": {func(_ mapped, top node) (uint64, int64, []byte) {
			return top.id(), pageHeaderSize + 8, native.AppendUint64(nil, top.id())
		}, errLoop},
		"the link to a cousin leads to another leaf": {func(m mapped, top node) (uint64, int64, []byte) {
			left := m.page(top.child(1))
			return top.child(1), lastLink(left), native.AppendUint64(nil, left.child(0))
		}, errStrayLink},
	} {
		db, _ := create(t, testConfig)
		must.Succeed(t, errors.Join(put(db, make([]byte, os.Getpagesize()/6), keys...), db.drain()))
		tx := must.Get(db.bolt.Begin(false))
		m := db.mapped(tx)
		top := m.page(uint64(tx.Bucket([]byte("b")).Root()))
		key := string(top.key(2))
		page, offset, data := c.damage(m, top)
		must.Succeed(t, tx.Rollback())
		must.Get(db.file.WriteAt(data, int64(page)*db.pageSize+offset))
		must.Succeed(t, put(db, nil, key))
		if err := db.drain(); !errors.Is(err, c.want) {
			t.Errorf("%s: the drain gives %v", name, err)
		}
	}
}

func TestDrainDoesNotTakeAnEarlierCopyForANeighbour(t *testing.T) {
	db, _ := create(t, testConfig)
	value := make([]byte, os.Getpagesize()/2)
	must.Succeed(t, errors.Join(put(db, value, "b1", "b2", "b3", "b4", "b5", "b6"), db.drain(), put(db, value, "b1")))

	// A free page is given all that the neighbour has, under its own number.
	tx := must.Get(db.bolt.Begin(true))
	m := db.mapped(tx)
	m.writer = tx
	top, free := m.page(uint64(tx.Bucket([]byte("b")).Root())), uint64(2)
	for !m.isFree(free) {
		free++
	}
	earlier, link := slices.Clone(m.page(top.child(1))[:m.pageSize]), int64(top.id()*m.pageSize)+pageHeaderSize+elementSize+8
	native.PutUint64(earlier, free)
	must.Succeed(t, tx.Rollback())
	must.Get(db.file.WriteAt(earlier, int64(free)*db.pageSize))
	must.Get(db.file.WriteAt(native.AppendUint64(nil, free), link))
	if err := db.drain(); !errors.Is(err, errStrayLink) {
		t.Errorf("the drain gives %v", err)
	}
}

// A drain would refuse that page, after writes had been acknowledged.
func TestPageThatClaimsAFreeNeighbourIsRefusedAtTheStart(t *testing.T) {
	db, path := create(t, testConfig)
	size, latest := os.Getpagesize(), db.latest.offset()
	image := must.Get(os.ReadFile(path))
	m, _ := parseMeta(image[latest+pageHeaderSize:])
	root := bytes.Clone(image[int(m.root)*size:][:size])
	m.root, m.pages = uint64(len(image)/size), uint64(len(image)/size+2)
	native.PutUint64(root, m.root)
	native.PutUint32(root[12:], 1)
	copy(image[m.offset():], m.encode())
	must.Succeed(t, os.WriteFile(path+"2", slices.Concat(image, root, make([]byte, size)), 0o600))
	if faults := must.Get(survey(path+"2", testConfig, nil)).faults; len(faults) != 1 || !errors.Is(faults[0], errExtent) {
		t.Errorf("the survey finds %v", faults)
	}
}
