package packed

import (
	"encoding/binary"
	"maps"
	"slices"

	"go.etcd.io/bbolt"

	"github.com/tarn/tarn/internal/cbor"
)

const (
	// journalSize is when the journal is drained. Its commits then still lie under one
	// branch page, so that each writes that, a leaf and bbolt's meta page.
	journalSize = 96 << 10
	// commitOverhead is what bbolt takes for a commit's bucket.
	commitOverhead = 80
	// deletionWeight bounds the time of a drain, as a deletion takes few bytes and as long as any change.
	deletionWeight = 48
	// commitPiece keeps a large commit from needing free pages that are side by side.
	commitPiece = 960

	metaBucket   = "meta"
	formatKey    = "format"
	stateKey     = "state"
	commitPrefix = "~" // after every other bucket
)

// A journal is the commits whose changes may not be in the blocks yet.
type journal struct {
	changes changes
	commits uint64
	size    int
	frees   bool // some of the changes are deletions
}

func (j *journal) add(c changes, size int) {
	if len(j.changes) == 0 {
		j.changes = c
	} else {
		maps.Copy(j.changes, c)
	}
	for _, value := range c {
		if value == nil {
			size, j.frees = size+deletionWeight, true
		}
	}
	j.commits++
	j.size += size + commitOverhead
}

func transactionID(tx *bbolt.Tx) uint64 { return uint64(tx.ID()) } //nolint:gosec // not negative

func commitName(transaction uint64) []byte {
	return binary.BigEndian.AppendUint64([]byte(commitPrefix), transaction)
}

// writeCommit stores encoded changes in a bucket that is named after the transaction.
// bbolt keeps a small bucket within its parent's page.
func writeCommit(tx *bbolt.Tx, data []byte) error {
	tx.Cursor().Bucket().FillPercent = 1
	name := commitName(transactionID(tx))
	bucket, err := tx.CreateBucket(name)
	if err != nil {
		return err
	}
	bucket.FillPercent = 1
	var i uint32
	for piece := range slices.Chunk(seal(data, string(name), ""), commitPiece) {
		if err := bucket.Put(binary.BigEndian.AppendUint32(nil, i), piece); err != nil {
			return err
		}
		i++
	}
	return nil
}

// readCommit reverses writeCommit, given the pieces joined.
func readCommit(name string, data []byte) (id uint64, c changes, ok bool) {
	end := len(data) - sumSize
	if len(name) != len(commitPrefix)+8 || end < 0 || binary.BigEndian.Uint32(data[end:]) != checksum(data[:end], name, "") {
		return 0, nil, false
	}
	records, ok := readRecords(data[:end], "")
	c = make(changes, len(records))
	for _, r := range records {
		c[r.Key] = r.Value
	}
	return binary.BigEndian.Uint64([]byte(name[len(commitPrefix):])), c, ok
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

// A state is written by every transaction that is not a commit of the journal. It ties
// the whole file to bbolt's meta page, which has a checksum of its own. Without it a
// damaged pointer could lead to an earlier copy of a page, whose blocks are all sound.
type state struct {
	transaction uint64
	commits     uint64          // in the journal at that time
	sum         uint32          // of the checksums of all blocks
	tops        map[byte]string // the highest key that each table has ever had in a block
}

// put stores a block, which must not replace one that sum still counts, and adds it to sums.
func (s *state) put(bucket *bbolt.Bucket, b *block, sums currentSums) error {
	data := b.encode()
	s.sum += storedSum(data)
	sums[storedSum(data)]++
	if len(b.records) > 0 {
		s.tops[b.lo[0]] = max(s.tops[b.lo[0]], b.records[len(b.records)-1].Key)
	}
	return bucket.Put([]byte(b.lo), data)
}

func (s *state) write(tx *bbolt.Tx) error {
	s.transaction = transactionID(tx)
	data := cbor.AppendUint(cbor.AppendUint(cbor.AppendUint(nil, s.transaction), s.commits), uint64(s.sum))
	data = cbor.AppendArray(data, len(s.tops))
	for _, top := range slices.Sorted(maps.Values(s.tops)) {
		data = cbor.AppendBytes(data, []byte(top))
	}
	return tx.Bucket([]byte(metaBucket)).Put([]byte(stateKey), seal(data, stateKey, ""))
}

func readState(data []byte) (s state, ok bool) {
	content, ok := unseal(data, stateKey, "")
	if !ok {
		return s, false
	}
	r := cbor.NewReader(content)
	s = state{transaction: r.Uint(), commits: r.Uint(), sum: uint32(r.Uint()), tops: map[byte]string{}} //nolint:gosec // as written
	for range r.Array() {
		if top := r.Bytes(); len(top) > 0 {
			s.tops[top[0]] = string(top)
		}
	}
	return s, r.Close() == nil
}
