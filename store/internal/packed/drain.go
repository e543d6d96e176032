package packed

import (
	"maps"
	"slices"
	"strings"

	"go.etcd.io/bbolt"
)

const (
	// maxDrain bounds the bytes of one transaction, and so the free pages that it leaves.
	maxDrain = 8 << 20
	// maxDrainRecords is how many changes to one block are made before the room is looked at again.
	maxDrainRecords = 256
)

// drain moves the journal's changes into the blocks, in as many transactions as the
// spare room requires. Only the last empties the journal, so readers see no change,
// and after a crash it is all done again.
func (db *DB) drain() error {
	db.journal.tail = nil // no commit may span a transaction of the drain
	for pending, first := db.journal.all(), true; first || len(pending) > 0; first = false {
		d := &drainer{db: db, state: db.state, pending: pending, added: currentSums{}, removed: currentSums{}}
		d.state.tops = maps.Clone(d.state.tops)
		if err := db.transact(d.run); err != nil {
			return err
		}
		pending = d.pending
		db.mu.Lock()
		db.state = d.state
		db.sums.add(d.removed)
		if len(pending) == 0 {
			db.journal = journal{changes: changes{}}
		}
		db.mu.Unlock()
	}
	return nil
}

// A drainer is one transaction of a drain. It reads the blocks as they were before it.
type drainer struct {
	db      *DB
	tx      *bbolt.Tx
	old     boltBlocks
	state   state
	pending []Record
	held    *block // changed and not yet written, as the next may be joined to it
	written int64

	added, removed currentSums // the counts of those removed are negative
}

func (d *drainer) run(tx *bbolt.Tx) error {
	d.tx = tx
	if err := d.db.viewBlocks(d.rewrite); err != nil {
		return err
	}
	// A reader may see the new blocks from the moment of the commit, and the old ones until then.
	d.db.mu.Lock()
	d.db.sums.add(d.added)
	d.db.mu.Unlock()
	d.state.commits = d.db.journal.commits
	if len(d.pending) == 0 {
		d.state.commits = 0
		if err := deleteCommits(tx); err != nil {
			return err
		}
	}
	return d.state.write(tx)
}

// rewrite changes blocks until it has used half the spare room. Each page that it touches
// is written anew, and so may be the neighbour that bbolt joins to it.
func (d *drainer) rewrite(old boltBlocks) error {
	d.old = old
	d.old.file.writer, d.old.file.checked = d.tx, map[[2]uint64]bool{}
	budget := min(d.db.spare(old.tx)/2, maxDrain)
	for len(d.pending) > 0 {
		if err := d.rewriteNext(); err != nil {
			return err
		}
		stats := d.tx.Stats()
		if stats.GetNodeCount()*d.db.pageSize+d.written > budget {
			break
		}
	}
	return d.release()
}

func (d *drainer) rewriteNext() error {
	continued := d.held.covers(d.pending[0].Key)
	b, err := d.take(d.pending[0].Key, false)
	if err != nil {
		return err
	}
	all, _ := slices.BinarySearchFunc(d.pending, b.hi, compareKey)
	n, before := min(all, maxDrainRecords), len(b.records)
	b.records, d.pending = merge(b.records, d.pending[:n]), d.pending[n:]
	switch shrunk := len(b.records) < before && b.size() < blockSize/4; {
	case n < all:
		return d.holdFrom(b, d.pending[0].Key)
	case shrunk && !continued && len(b.lo) > 1:
		return d.joinToPrevious(b)
	}
	return d.hold(b)
}

// take removes a block from the file, or takes back the one that is held.
func (d *drainer) take(key string, before bool) (*block, error) {
	if b := d.held; b != nil && (before && b.hi == key || !before && b.covers(key)) {
		d.held = nil
		return b, nil
	}
	b, sum, err := d.old.load(key, before)
	if err != nil {
		return nil, err
	}
	d.state.sum -= sum
	d.removed[sum]--
	return b, d.bucket(key).Delete([]byte(b.lo))
}

// joinToPrevious is how blocks go away, unless only one of the two is marked as lost.
func (d *drainer) joinToPrevious(b *block) error {
	previous, err := d.take(b.lo, true)
	if err != nil {
		return err
	}
	if b.lostBelow > b.lo && previous.lostBelow < b.lo {
		if err := d.hold(previous); err != nil {
			return err
		}
		return d.hold(b)
	}
	return d.hold(&block{previous.lo, b.hi, slices.Concat(previous.records, b.records), joinLost(previous, b)})
}

func joinLost(first, second *block) string {
	if second.lostBelow > second.lo {
		return second.lostBelow
	}
	return min(first.lostBelow, first.hi)
}

// hold writes the block that is held, and holds b instead.
func (d *drainer) hold(b *block) error {
	err := d.release()
	d.held = b
	return err
}

// holdFrom writes the parts of b that come before the one with key, and holds the rest.
func (d *drainer) holdFrom(b *block, key string) error {
	for _, part := range b.split(d.ascending(key)) {
		if part.covers(key) {
			_, b = b.cut(part.lo)
			break
		}
		if err := d.hold(part); err != nil {
			return err
		}
	}
	return d.hold(b)
}

func (d *drainer) release() error {
	b := d.held
	if b == nil {
		return nil
	}
	d.held = nil
	d.written += 2 * int64(b.size()) // a page may be only half full
	for _, part := range b.split(d.ascending(b.lo)) {
		if err := d.state.put(d.bucket(b.lo), part, d.added); err != nil {
			return err
		}
	}
	return nil
}

func (d *drainer) ascending(key string) bool { return strings.Contains(d.db.config.Ascending, key[:1]) }

func (d *drainer) bucket(key string) *bbolt.Bucket {
	bucket := d.tx.Bucket([]byte(key[:1]))
	if d.ascending(key) {
		bucket.FillPercent = 1
	}
	return bucket
}
