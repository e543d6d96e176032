package packed

import (
	"iter"
	"slices"
	"strings"

	"github.com/tarn/tarn/store/internal/record"
)

// changes holds new values by key, and nil for a deletion.
type changes map[string][]byte

// all returns the changes in order.
func (c changes) all() []Record {
	records := make([]Record, 0, len(c))
	for key, value := range c {
		records = append(records, Record{key, value})
	}
	slices.SortFunc(records, func(a, b Record) int { return strings.Compare(a.Key, b.Key) })
	return records
}

// A Tx is a view of the records at one moment, for one goroutine. The values that it
// returns must not be changed, and stay valid after it ends.
type Tx struct {
	find   func(key string) (*block, error)
	room   func() int64
	recent map[byte]*block // the block that was read last, by table
	layers []changes       // what is newer than the blocks, the newest first

	// The rest is for Update.
	size       int
	mayReserve bool
	undo       []func()
}

// errLost stands for a read in a range that has failed its checksum.
var errLost = record.Damaged("a block of records has failed its checksum")

func (tx *Tx) block(key string) (b *block, err error) {
	if b := tx.recent[key[0]]; b.covers(key) {
		return b, nil
	}
	if b, err = tx.find(key); err != nil {
		return nil, err
	}
	if tx.recent == nil {
		tx.recent = map[byte]*block{}
	}
	tx.recent[key[0]] = b
	return b, nil
}

// Get returns the value of a key, or nil if it is certain that there is none.
func (tx *Tx) Get(key string) ([]byte, error) {
	for _, layer := range tx.layers {
		if value, ok := layer[key]; ok {
			return value, nil
		}
	}
	b, err := tx.block(key)
	if err != nil {
		return nil, err
	}
	if i, found := slices.BinarySearchFunc(b.records, key, compareKey); found {
		return b.records[i].Value, nil
	}
	if key < b.lostBelow {
		return nil, errLost
	}
	return nil, nil
}

// Scan yields in order the records of one table with keys from one up to another.
// Where records may be lost it yields an error, after those of that range that are left,
// with the key at which the range ends. It does not see changes that are made meanwhile.
func (tx *Tx) Scan(from, to string) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		newer := changes{}
		for _, layer := range slices.Backward(tx.layers) {
			for key, value := range layer {
				if from <= key && key < to {
					newer[key] = value
				}
			}
		}
		pending := newer.all()
		for at := from; at < to; {
			b, err := tx.block(at)
			if err != nil {
				yield(Record{Key: to}, err)
				return
			}
			end := min(b.hi, to)
			if at < b.lostBelow {
				end, err = min(end, b.lostBelow), errLost
			}
			_, b = b.cut(at)
			b, _ = b.cut(end)
			n, _ := slices.BinarySearchFunc(pending, end, compareKey)
			for _, r := range merge(b.records, pending[:n]) {
				if !yield(r, nil) {
					return
				}
			}
			if err != nil && !yield(Record{Key: end}, err) {
				return
			}
			at, pending = end, pending[n:]
		}
	}
}

// Room returns the bytes that are left for new records, in the file and on its disk.
func (tx *Tx) Room() int64 { return tx.room() }

// Put sets the value of a key, and keeps value. It is for a Tx of Update.
func (tx *Tx) Put(key string, value []byte) {
	if value == nil {
		value = []byte{}
	}
	tx.layers[0][key] = value
	tx.size += len(key) + len(value)
}

// Delete removes a key, if it is there. It is for a Tx of Update.
func (tx *Tx) Delete(key string) { tx.layers[0][key] = nil }

// UseReserve lets the change go ahead on a full disk. It is for one that frees room.
func (tx *Tx) UseReserve() { tx.mayReserve = true }

// OnFailure has undo called if the change is not committed, before any later one begins.
func (tx *Tx) OnFailure(undo func()) { tx.undo = append(tx.undo, undo) }

func (tx *Tx) fail() {
	for _, undo := range slices.Backward(tx.undo) {
		undo()
	}
	tx.undo = nil
}

// Above returns the lowest key above all that start with prefix.
func Above(prefix string) string {
	end := []byte(prefix)
	for end[len(end)-1] == 0xff { // a table's name is lower
		end = end[:len(end)-1]
	}
	end[len(end)-1]++
	return string(end)
}
