package packed

import (
	"cmp"
	"maps"
	"slices"

	"go.etcd.io/bbolt"
)

// A write is one call of Update.
type write struct {
	apply func(*Tx) error
	tx    *Tx
	done  bool
	err   error
}

// Update calls apply once, and unless that fails has its changes on disk before it
// returns nil. Calls take turns, and those that arrive during one sync share the next.
func (db *DB) Update(apply func(*Tx) error) error {
	w := &write{apply: apply}
	db.queue.Lock()
	db.waiting = append(db.waiting, w)
	db.queue.Unlock()

	db.turn.Lock()
	defer db.turn.Unlock()
	if !w.done {
		db.queue.Lock()
		group := db.waiting
		db.waiting = nil
		db.queue.Unlock()
		db.commit(group)
	}
	return w.err
}

func (db *DB) commit(group []*write) {
	err := db.keepMeta()
	// What is deleted gives back its room only in a drain.
	if err == nil && (db.journal.size > journalSize || db.journal.frees && db.mayGrow() < maxDrain) {
		err = db.drain()
	}
	all := changes{}
	if err == nil {
		err = db.viewBlocks(func(blocks boltBlocks) error {
			all = db.apply(blocks, group)
			return nil
		})
	}
	if err == nil && len(all) > 0 {
		err = db.record(all)
	}
	for _, w := range slices.Backward(group) {
		// Even a refusal may rest on an earlier change of the group.
		w.done, w.err = true, cmp.Or(err, w.err)
		if err != nil && w.tx != nil {
			w.tx.fail()
		}
	}
}

// apply runs each write of a group, and returns the changes of those that succeed.
func (db *DB) apply(blocks boltBlocks, group []*write) changes {
	all, size, recent := changes{}, 0, map[byte]*block{}
	for _, w := range group {
		own := changes{}
		w.tx = db.newTx(blocks, own, all)
		w.tx.recent = recent
		w.err = w.apply(w.tx)
		if w.err == nil && len(own) > 0 && !w.tx.mayReserve {
			w.err = db.makeRoom(blocks.tx, size+w.tx.size)
		}
		if w.err != nil {
			w.tx.fail()
			continue
		}
		size += w.tx.size
		if len(all) == 0 {
			all = own
		} else {
			maps.Copy(all, own)
		}
	}
	return all
}

// record adds one commit to the journal.
func (db *DB) record(all changes) error {
	sorted := all.all()
	own, tail := commit{records: appendRecords(nil, "", sorted)}, db.journal.tail
	db.journal.tail = nil // if this write fails on one of those commits, the next leaves them alone
	joined, taken := own.join(tail, db.pageSize)
	tail, replaced := tail[:len(tail)-taken], tail[len(tail)-taken:]
	if err := db.transact(func(tx *bbolt.Tx) error {
		joined.transaction = transactionID(tx)
		return joined.write(tx, replaced)
	}); err != nil {
		return err
	}
	db.mu.Lock()
	defer db.mu.Unlock()
	db.journal.add(all, sorted, len(own.records))
	db.journal.commits -= uint64(len(replaced))
	tail = append(tail, joined)
	db.journal.tail = tail
	return nil
}
