package packed

import (
	"maps"
	"slices"

	"go.etcd.io/bbolt"

	"github.com/tarn/tarn/internal/cbor"
)

const (
	metaBucket = "meta"
	formatKey  = "format"
	stateKey   = "state"
)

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
