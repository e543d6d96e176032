package store

import (
	"encoding/binary"
	"errors"
	"time"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/store/internal/packed"
	"github.com/tarn/tarn/store/internal/record"
)

// A change alters one name in one transaction.
type change struct {
	record.State
	tx       *packed.Tx
	counters counters
	old      head
	next     head       // its Head is the State's
	recent   []recentID // nil until they are needed
}

func (s *Objects) begin(tx *packed.Tx, name string, owner gateway.Owner) (c *change, err error) {
	c = &change{tx: tx}
	c.old, err = readHead(tx, name)
	if err != nil {
		return nil, err
	}
	c.counters, err = readCounters(tx)
	if err != nil {
		return nil, err
	}
	c.next, c.counters.last.Sequence = c.old, max(c.counters.last.Sequence, s.floor)
	c.State = record.State{
		Head: c.old.Head, Usage: s.accounts.of(owner), Retired: c.counters.retired,
		Price: price, Room: record.Room{Known: true, Bytes: max(tx.Room(), s.room())},
	}
	return c, nil
}

// change has edit apply a rule to the state of a name, and stores the result unless it fails.
func (s *Objects) change(name string, owner gateway.Owner, edit func(*change) error) error {
	var c *change
	var refusal error
	err := s.db.Update(func(tx *packed.Tx) (err error) {
		if c, err = s.begin(tx, name, owner); err != nil {
			return err
		}
		if refusal = edit(c); refusal != nil {
			return refusal
		}
		c.finish()
		s.accounts.move(c.old, c.next)
		tx.OnFailure(func() { s.accounts.move(c.next, c.old) })
		return nil
	})
	switch {
	case refusal != nil && errors.Is(err, refusal) && !record.IsDamage(err):
		return refusal
	case err != nil:
		return record.Unavailable(err)
	case c.next == c.old:
		return nil
	}
	if c.old.HasBody() && c.old.Body != c.next.Body {
		s.discard(c.old.Body)
	} else if c.old.IsCollection() && !c.next.Exists() {
		s.trash.wake()
	}
	s.watchers.Notify(name)
	return nil
}

// addToFeed returns the sequence of a new item of the feed.
func (c *change) addToFeed(item []byte) uint64 {
	c.counters.last.Sequence++
	c.tx.Put(numberKey(feedTable, c.counters.last.Sequence), item)
	return c.counters.last.Sequence
}

// An item of the feed is a name after a zero, or else a collection's number and a place.
func nameItem(name string) []byte { return append([]byte{0}, name...) }

func entryItem(number, place uint64) []byte {
	return binary.AppendUvarint(binary.AppendUvarint(nil, number), place)
}

// put stores an object. Its content is a small body, or the checksums of a large one.
func (c *change) put(next record.Head, content []byte, options gateway.PutOptions) error {
	if err := c.Put(next, options); err != nil {
		return err
	}
	c.next = head{number: c.addToFeed(nameItem(next.Name))}
	if options.Restored {
		c.next.origin = next.Mark
	}
	putPieces(c.tx, itemKey(c.next.number, 0), content)
	if next.HasBody() {
		c.tx.Delete(bodyTrashKey(next.Body))
	}
	return nil
}

// add stores an entry that the State has taken.
func (c *change) add(e gateway.Entry) {
	if c.next == c.old && !c.old.Exists() {
		c.next = head{number: c.counters.last.Sequence + 1, base: e.Cursor}
		c.tx.Put(numberKey(labelsTable, c.next.number), []byte(c.Head.Name))
	}
	number, place, stored := c.next.number, e.Cursor-c.next.base, entry{Entry: e}
	if e.Restored {
		stored.origin = e.Mark
	}
	stored.Mark.Sequence = c.addToFeed(entryItem(number, place))
	putPieces(c.tx, itemKey(number, e.Cursor), stored.encode())
	c.addID(e)
}

// finish writes the head, and removes what it no longer refers to.
func (c *change) finish() {
	if c.old.Exists() && !c.Head.Exists() {
		removal := gateway.Object{Name: c.old.Name, Owner: c.old.Owner, Modified: time.Now()}
		c.next = head{number: c.addToFeed(nameItem(removal.Name)), removal: removal}
	}
	c.next.Head = c.Head
	if c.Head.Last > c.old.Last {
		c.next.unindexed = encodeRecentIDs(c.recent, c.Head.Last)
	}
	if c.next == c.old {
		return
	}
	if c.next.number != c.old.number {
		c.dropOld()
	}
	if price.Of(c.next.Head).Cost() <= price.Of(c.old.Head).Cost() {
		c.tx.UseReserve()
	}
	c.counters.retired = c.Retired
	c.counters.write(c.tx)
	c.tx.Put(nameKey(c.next.Name+c.next.removal.Name), c.next.encode())
}

func (c *change) dropOld() {
	switch old := c.old; {
	case old.IsCollection():
		c.tx.Delete(numberKey(labelsTable, old.number))
		c.tx.Put(numberKey(trashTable, old.number), nil)
	case old.Exists():
		for r, err := range c.tx.Scan(itemKey(old.number, 0), itemKey(old.number, 1)) {
			if err == nil { // what is lost needs no deleting
				c.tx.Delete(r.Key)
			}
		}
		if old.HasBody() {
			c.tx.Put(bodyTrashKey(old.Body), nil)
		}
		fallthrough
	case old.removed():
		c.tx.Delete(numberKey(feedTable, old.number))
	}
}
