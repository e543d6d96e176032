package store

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/cbor"
	"github.com/tarn/tarn/store/internal/packed"
	"github.com/tarn/tarn/store/internal/record"
)

// The tables of objects.db, which docs/formats.md describes. Each object and collection has
// a number: the sequence of the change that made it.
const (
	countersTable = "c" // one record
	entriesTable  = "e" // number, cursor: an entry; number, 0: an object's content
	feedTable     = "f" // sequence: a name, or the number and place of an entry
	idsTable      = "i" // number, ID: the place of an entry, unless its head lists it
	labelsTable   = "l" // number: a collection's name
	namesTable    = "n" // name: a head
	trashTable    = "t" // the number of a collection, or the ID of a body, that is to be removed

	allTables       = countersTable + entriesTable + feedTable + idsTable + labelsTable + namesTable + trashTable
	ascendingTables = entriesTable + feedTable + labelsTable
)

func numberKey(prefix string, n uint64) string {
	return string(binary.BigEndian.AppendUint64([]byte(prefix), n))
}

// numberIn reverses numberKey for a table, and ignores the rest of the key.
func numberIn(key string) uint64 { return binary.BigEndian.Uint64([]byte(key[1:9])) }

func nameKey(name string) string            { return namesTable + name }
func itemKey(number, cursor uint64) string  { return numberKey(numberKey(entriesTable, number), cursor) }
func idKey(number uint64, id string) string { return numberKey(idsTable, number) + id }
func bodyTrashKey(id record.BodyID) string  { return trashTable + string(id[:]) }

// counters are what belongs to no name.
type counters struct {
	last    gateway.Mark // of the latest change
	retired uint64
}

func readCounters(tx *packed.Tx) (c counters, err error) {
	data, err := tx.Get(countersTable)
	if err != nil {
		return c, err
	}
	r := cbor.NewReader(data)
	return counters{readMark(r), r.Uint()}, unreadable(r)
}

func (c counters) write(tx *packed.Tx) {
	tx.Put(countersTable, cbor.AppendUint(appendMark(nil, c.last), c.retired))
}

func appendMark(b []byte, m gateway.Mark) []byte {
	return cbor.AppendUint(cbor.AppendUint(b, uint64(m.Feed)), m.Sequence)
}

func readMark(r *cbor.Reader) gateway.Mark {
	return gateway.Mark{Feed: uint32(r.Uint()), Sequence: r.Uint()} //nolint:gosec // as it was written
}

func unreadable(r *cbor.Reader) error {
	if err := r.Close(); err != nil {
		return record.Damaged("unreadable record: %w", err)
	}
	return nil
}

// A head is what is stored under a name.
type head struct {
	record.Head // zero if the name is free
	number      uint64
	base        uint64       // a collection's very first cursor; an entry's place is its cursor less this
	origin      gateway.Mark // of an object that was restored
	unindexed   string       // the entries whose IDs are not in the index, from encodeRecentIDs
	// removal has the Name, the Owner and as Modified the time, while a name that has been
	// removed is still in the feed.
	removal gateway.Object
}

func (h head) removed() bool { return h.removal.Name != "" }

func (h head) encode() []byte {
	stored := h.Head
	if h.removed() {
		stored = record.Head{Object: h.removal}
	}
	stored.Name = "" // the key has it
	b := cbor.AppendUint(cbor.AppendUint(cbor.AppendBool(nil, h.removed()), h.number), h.base)
	b = cbor.AppendBytes(appendMark(b, h.origin), stored.Encode())
	if stored.Format.Stated {
		b = cbor.AppendUint(b, uint64(stored.Format.Number))
	}
	if stored.Writers != "" {
		b = cbor.AppendBytes(b, []byte(stored.Writers))
	}
	if h.unindexed != "" {
		b = cbor.AppendBytes(cbor.AppendArray(b, 1), []byte(h.unindexed))
	}
	return b
}

func decodeHead(stored packed.Record) (h head, err error) {
	name, r := stored.Key[len(namesTable):], cbor.NewReader(stored.Value)
	removed := r.Bool()
	h.number, h.base, h.origin = r.Uint(), r.Uint(), readMark(r)
	h.Head, err = record.DecodeHead(r.Bytes())
	if r.Peek() == cbor.Uint {
		h.Format = gateway.Format{Number: uint16(r.Uint()), Stated: true} //nolint:gosec // as it was written
	}
	if r.Peek() == cbor.Bytes {
		h.Writers = gateway.Writers(r.Bytes())
	}
	if r.Peek() == cbor.Array && r.Array() == 1 {
		h.unindexed = string(r.Bytes())
	}
	if err == nil {
		err = unreadable(r)
	}
	if err != nil {
		return head{Head: record.Named(name)}, err
	}
	h.Name = name
	if removed {
		h.Head, h.removal = record.Head{}, h.Object
	}
	return h, nil
}

func readHead(tx *packed.Tx, name string) (head, error) {
	if !record.ValidName(name) {
		return head{}, nil
	}
	data, err := tx.Get(nameKey(name))
	if data == nil {
		return head{}, err
	}
	h, err := decodeHead(packed.Record{Key: nameKey(name), Value: data})
	if err != nil {
		return head{}, err
	}
	return h, nil
}

// putPieces stores a value of any length. The first piece, under key itself, starts with the
// number of the others.
func putPieces(tx *packed.Tx, key string, value []byte) {
	first := min(len(value), packed.PieceSize)
	rest := slices.Collect(slices.Chunk(value[first:], packed.PieceSize))
	tx.Put(key, append(binary.AppendUvarint(make([]byte, 0, 3+first), uint64(len(rest))), value[:first]...))
	for i, piece := range rest {
		tx.Put(numberKey(key, uint64(i)), slices.Clone(piece)) //nolint:gosec // not negative
	}
}

var errMissing = record.Damaged("a record is missing")

// readPieces reverses putPieces, for a value that must be there. The caller may keep the result.
func readPieces(tx *packed.Tx, key string) ([]byte, error) {
	first, err := tx.Get(key)
	others, width := binary.Uvarint(first)
	if err != nil {
		return nil, err
	} else if width <= 0 {
		return nil, errMissing
	}
	value := slices.Clone(first[width:])
	for i := range others {
		piece, err := tx.Get(numberKey(key, i))
		if err != nil {
			return nil, err
		} else if piece == nil {
			return nil, errMissing
		}
		value = append(value, piece...)
	}
	return value, nil
}

// An entry is a gateway.Entry as it is stored. Its Mark has no Feed.
type entry struct {
	gateway.Entry
	origin gateway.Mark // if it was restored
}

// An entry's Content-Format shares a varint with the length of its ID, so that to have
// none takes no room. The length is in the low idSizeBits.
const idSizeBits = 6

// encode puts first what the entry before is likely to share, as that is stored once.
func (e entry) encode() []byte {
	b := make([]byte, 0, 48+len(e.ID)+len(e.Data))
	b = binary.AppendUvarint(b, uint64(e.origin.Feed))
	var retention int64 // 0 for never, and otherwise odd
	if !e.Expires.IsZero() {
		retention = 2*(e.Expires.UnixMilli()-e.Added.UnixMilli()) + 1
	}
	b = binary.AppendVarint(b, retention)
	var format uint64 // 0 for none
	if e.Format.Stated {
		format = uint64(e.Format.Number) + 1
	}
	b = append(binary.AppendUvarint(b, format<<idSizeBits|uint64(len(e.ID))), e.ID...)
	b = binary.AppendVarint(b, e.Added.UnixMilli())
	b = binary.AppendUvarint(b, e.Mark.Sequence)
	if e.origin.Feed != 0 {
		b = binary.AppendUvarint(b, e.origin.Sequence)
	}
	return append(b, e.Data...)
}

// decodeFirstPiece returns all of an entry but the end of its Data.
func decodeFirstPiece(piece []byte) (entry, error) {
	_, width := binary.Uvarint(piece)
	if width <= 0 {
		return entry{}, errMissing
	}
	return decodeEntry(piece[width:])
}

// decodeEntry reverses encode.
func decodeEntry(data []byte) (e entry, err error) {
	unsigned := func() uint64 {
		n, width := binary.Uvarint(data)
		if width <= 0 {
			err = errMissing
		}
		data = data[max(width, 0):]
		return n
	}
	signed := func() int64 {
		n := unsigned()
		return int64(n>>1) ^ -int64(n&1) //nolint:gosec // as binary.Varint does
	}
	e.origin.Feed = uint32(unsigned()) //nolint:gosec // as it was written
	retention, shared := signed(), unsigned()
	if format := shared >> idSizeBits; format != 0 {
		e.Format = gateway.Format{Number: uint16(format - 1), Stated: true} //nolint:gosec // as it was written
	}
	idSize := min(shared%(1<<idSizeBits), uint64(len(data)))
	e.ID, data = string(data[:idSize]), data[idSize:]
	added := signed()
	e.Added, e.Mark.Sequence = time.UnixMilli(added).UTC(), unsigned()
	if retention != 0 {
		e.Expires = time.UnixMilli(added + retention>>1).UTC()
	}
	if e.origin.Feed != 0 {
		e.origin.Sequence = unsigned()
	}
	e.Data = data
	return e, err
}
