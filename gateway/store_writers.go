package gateway

import (
	"encoding/binary"
	"iter"
)

// Writers say who wrote what is under a name that has changed hands. Each is the
// cursor of the last entry in a run that one peer wrote, in 8 bytes, big-endian, and
// then that peer's [Owner]. The lowest comes first. A plain object has the cursor 0.
type Writers string

const (
	writerSize = 8 + len(Owner{})

	// maxWriters keeps a name's record small. Beyond it, the oldest run counts as part of the next.
	maxWriters = 256
)

// With returns w and one more run, above the others, that ends at last.
func (w Writers) With(last uint64, writer Owner) Writers {
	if len(w) >= writerSize && string(w[len(w)-len(writer):]) == string(writer[:]) {
		w = w[:len(w)-writerSize]
	}
	if len(w) >= maxWriters*writerSize {
		w = w[writerSize:]
	}
	return Writers(append(binary.BigEndian.AppendUint64([]byte(w), last), writer[:]...))
}

// All yields the last cursor and the writer of each run.
func (w Writers) All() iter.Seq2[uint64, Owner] {
	return func(yield func(last uint64, writer Owner) bool) {
		for rest := []byte(w); len(rest) >= writerSize; rest = rest[writerSize:] {
			if !yield(binary.BigEndian.Uint64(rest), Owner(rest[8:writerSize])) {
				return
			}
		}
	}
}

// WriterOf returns who wrote a collection's entry or, for the cursor 0, a plain object.
// That is the Owner, unless the name has been transferred since.
func (o Object) WriterOf(cursor uint64) Owner {
	for last, writer := range o.Writers.All() {
		if cursor <= last {
			return writer
		}
	}
	return o.Owner
}
