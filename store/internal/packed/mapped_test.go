package packed

import (
	"bytes"
	"errors"
	"fmt"
	"os"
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
