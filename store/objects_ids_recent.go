package store

import (
	"cmp"
	"encoding/binary"
	"hash/crc32"
	"slices"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/store/internal/packed"
)

// The IDs of a collection's entries go into the index a group at a time. Otherwise every post
// would rewrite a page of the index, as well as one of entries. Until then the head lists each
// entry with a hint of its ID, so that a search reads hardly any of them, and one that is damaged
// puts hardly any other ID in doubt. Such an entry stays on the list.

// idGroup divides the cursors at which the list is emptied.
const idGroup = 16

// A recentID is that of an entry which is not in the index.
type recentID struct {
	cursor uint64
	hint   uint16
	id     string // empty unless this change has added the entry
}

func hintOf(id string) uint16 { return uint16(crc32.ChecksumIEEE([]byte(id))) } //nolint:gosec // a part will do

// encodeRecentIDs returns the list as the head of a collection with that last cursor has it.
func encodeRecentIDs(recent []recentID, last uint64) string {
	var b []byte
	for _, r := range recent {
		b = binary.AppendUvarint(binary.BigEndian.AppendUint16(b, r.hint), last-r.cursor)
	}
	return string(b)
}

// recentIDs reverses encodeRecentIDs, and leaves out the entries that have expired.
func (h head) recentIDs() (recent []recentID) {
	for b := []byte(h.unindexed); len(b) > 2; {
		distance, width := binary.Uvarint(b[2:])
		if cursor := h.Last - distance; cursor >= h.First {
			recent = append(recent, recentID{cursor: cursor, hint: binary.BigEndian.Uint16(b)})
		}
		b = b[2+max(width, 0):]
	}
	return recent
}

func (c *change) recentIDs() []recentID {
	if c.recent == nil {
		c.recent = c.old.recentIDs()
	}
	return c.recent
}

// findRecent returns the newest entry on the list that has the ID. If there is none, the error
// is that of a damaged one which may have it.
func findRecent(tx *packed.Tx, h head, recent []recentID, id string) (_ *gateway.Entry, damage error) {
	hint := hintOf(id)
	for _, r := range slices.Backward(recent) {
		if r.hint != hint {
			continue
		}
		e, err := readEntry(tx, h, r.cursor)
		if err == nil && e.ID == id {
			return &e.Entry, nil
		}
		damage = cmp.Or(damage, err)
	}
	return nil, damage
}

// addID puts a new entry on the list, after indexing those of earlier groups.
func (c *change) addID(e gateway.Entry) {
	c.recent = c.recentIDs()
	if n := len(c.recent); n > 0 && c.recent[n-1].cursor/idGroup != e.Cursor/idGroup {
		c.recent = slices.DeleteFunc(c.recent, c.index)
	}
	c.recent = append(c.recent, recentID{e.Cursor, hintOf(e.ID), e.ID})
}

// index reports false if the entry's ID cannot be read.
func (c *change) index(r recentID) bool {
	if r.id == "" {
		first, _ := c.tx.Get(itemKey(c.next.number, r.cursor)) // what is lost does not decode
		e, err := decodeFirstPiece(first)
		if err != nil {
			return false
		}
		r.id = e.ID
	}
	c.tx.Put(idKey(c.next.number, r.id), binary.AppendUvarint(nil, r.cursor-c.next.base))
	return true
}
