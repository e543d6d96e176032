package packed

import (
	"encoding/binary"
	"maps"
	"slices"

	"go.etcd.io/bbolt"

	"github.com/tarn/tarn/store/internal/record"
)

const (
	// journalSize is when the journal is drained. The names of its commits then still fit
	// in bbolt's root page, so that a small one writes only that and the meta page.
	journalSize = 128 << 10
	// deletionWeight bounds the time of a drain, as a deletion takes few bytes and as long as any change.
	deletionWeight = 64
	// commitPiece keeps a large commit from needing free pages that are side by side.
	commitPiece = 960

	commitPrefix = "~" // after every other bucket
)

// A journal is the commits whose changes may not be in the blocks yet.
type journal struct {
	changes changes
	sorted  []Record // the same, or nil; it spares a large commit, as of a restore, a second sort
	commits uint64
	size    int
	frees   bool // some of the changes are deletions
	// tail has the latest commits, which the next transaction may join to its own.
	// Readers do not use it, so it may change without the lock that they hold.
	tail []commit
}

// add notes changes that take size bytes. sorted has them in order, or is nil.
func (j *journal) add(c changes, sorted []Record, size int) {
	if len(j.changes) == 0 {
		j.changes, j.sorted = c, sorted
	} else {
		maps.Copy(j.changes, c)
		j.sorted = nil
	}
	for _, value := range c {
		if value == nil {
			size, j.frees = size+deletionWeight, true
		}
	}
	j.commits++
	j.size += size
}

// all returns the changes in order.
func (j *journal) all() []Record {
	if j.sorted != nil {
		return j.sorted
	}
	return j.changes.all()
}

// A commit has the changes of one transaction, or of several in a row. It is stored in a bucket.
type commit struct {
	transaction uint64 // the last of them
	earlier     uint64 // how many others there are
	records     []byte // encoded, one transaction after another
}

func transactionID(tx *bbolt.Tx) uint64 { return uint64(tx.ID()) } //nolint:gosec // not negative

func (c commit) name() []byte {
	name := binary.BigEndian.AppendUint64([]byte(commitPrefix), c.transaction)
	if c.earlier > 0 {
		name = binary.AppendUvarint(name, c.earlier)
	}
	return name
}

// bucketSize returns what bbolt takes for a commit with size bytes of records.
func bucketSize(size int) int64 {
	const pieceKeySize = 4
	size += sumSize
	pieces := (size + commitPiece - 1) / commitPiece
	return int64(pageHeaderSize + pieces*(elementSize+pieceKeySize) + size)
}

// join puts the last commits of tail before c, and returns how many it has taken.
//
// bbolt keeps a bucket of up to a quarter of a page within the root page, which every
// transaction writes anyway. So small commits gather there. Once they outgrow that, they
// cost a page, which they share with the commit before if both fit.
func (c commit) join(tail []commit, pageSize int64) (joined commit, taken int) {
	inRoot := func(c commit) bool { return bucketSize(len(c.records)) <= pageSize/4 }
	for _, before := range slices.Backward(tail) {
		sharePage := !inRoot(c) && bucketSize(len(before.records)+len(c.records)) <= pageSize
		if !inRoot(before) && !sharePage {
			break
		}
		c.earlier += 1 + before.earlier
		c.records = slices.Concat(before.records, c.records)
		taken++
	}
	return c, taken
}

// write stores c in place of the commits that have been joined to it.
func (c commit) write(tx *bbolt.Tx, replaced []commit) error {
	tx.Cursor().Bucket().FillPercent = 1
	for _, old := range replaced {
		if err := tx.DeleteBucket(old.name()); err != nil {
			return record.Damaged("a commit in the journal: %w", err)
		}
	}
	name := c.name()
	bucket, err := tx.CreateBucket(name)
	if err != nil {
		return err
	}
	bucket.FillPercent = 1
	var i uint32
	for piece := range slices.Chunk(seal(c.records, string(name), ""), commitPiece) {
		if err := bucket.Put(binary.BigEndian.AppendUint32(nil, i), piece); err != nil {
			return err
		}
		i++
	}
	return nil
}

// readCommit reverses write, given the bucket's name and its pieces joined.
func readCommit(stored Record) (c commit, all changes, ok bool) {
	name, end := []byte(stored.Key), len(stored.Value)-sumSize
	if len(name) < len(commitPrefix)+8 || end < 0 || binary.BigEndian.Uint32(stored.Value[end:]) != checksum(stored.Value[:end], stored.Key, "") {
		return c, nil, false
	}
	name = name[len(commitPrefix):]
	c = commit{transaction: binary.BigEndian.Uint64(name), records: stored.Value[:end]}
	c.earlier, _ = binary.Uvarint(name[8:])
	records, ok := readRecords(c.records, "")
	all = make(changes, len(records))
	for _, r := range records {
		all[r.Key] = r.Value
	}
	return c, all, ok
}

func deleteCommits(tx *bbolt.Tx) error {
	var names [][]byte
	c := tx.Cursor()
	for name, _ := c.Seek([]byte(commitPrefix)); name != nil; name, _ = c.Next() {
		names = append(names, slices.Clone(name))
	}
	for _, name := range names {
		if err := tx.DeleteBucket(name); err != nil {
			return err
		}
	}
	return nil
}
