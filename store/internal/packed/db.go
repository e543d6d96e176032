package packed

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"runtime/debug"
	"sync"
	"syscall"
	"time"

	"go.etcd.io/bbolt"

	"github.com/tarn/tarn/internal/file/safefile"
	"github.com/tarn/tarn/store/internal/record"
)

// Config describes a database.
type Config struct {
	// Format names what the file holds. A file of any other format is refused.
	Format string
	// Tables has a lower-case letter for each table.
	Tables string
	// Ascending has those whose new records mostly follow the last of their kind.
	Ascending string
	// Room returns how many more bytes the file may take from its disk.
	Room func() int64
	// MaxSize, unless it is 0, bounds the file. That much address space is taken at
	// the start, because bbolt cannot even read once it has failed to map more.
	// Where there is not that much, the bound is halved until there is.
	MaxSize int
}

// A DB is an open file. It is safe for concurrent use.
type DB struct {
	config   Config
	bolt     *bbolt.DB
	file     *os.File // bbolt's own
	pageSize int64

	// mu is held for reading throughout a View. Changing what it guards also takes turn.
	mu      sync.RWMutex
	state   state
	journal journal
	sums    currentSums
	failure error // why nothing can be read or written any more

	turn    sync.Mutex // held while writing; guards latest, and each write's done and err
	latest  meta       // of the last transaction that was committed
	queue   sync.Mutex // guards waiting
	waiting []*write
}

// lockPatience lets a process that is just exiting release its lock.
const lockPatience = 250 * time.Millisecond

// Open opens a file that [Create] has made. It reads all of it first, and changes
// nothing if it finds damage whose extent it cannot tell.
func Open(path string, config Config) (*DB, error) {
	s, err := survey(path, config, nil)
	if err != nil {
		return nil, err
	}
	if len(s.faults) > 0 {
		return nil, s.faults[0]
	}
	if s.last.changes != nil {
		if s, err = mendMeta(path, config, s.last.roots); err != nil {
			return nil, err
		}
	}
	db, err := open(path, config)
	if err != nil {
		return nil, err
	}
	db.state, db.journal, db.sums = s.state, s.journal, s.sums
	db.state.sum = s.stored // a drain subtracts each checksum as it finds it, damaged or not
	if err := db.drain(); err != nil {
		return nil, errors.Join(err, db.bolt.Close())
	}
	return db, nil
}

// Create makes a file that does not exist yet. Nothing is synced until Close, so the
// file is to be filled under a name of its own and then renamed.
func Create(path string, config Config) (*DB, error) {
	db, err := open(path, config)
	if err != nil {
		return nil, err
	}
	db.bolt.NoSync = true
	if err := db.transact(db.create); err != nil {
		return nil, errors.Join(err, db.bolt.Close())
	}
	return db, nil
}

// open asks for less address space until it gets some.
func open(path string, config Config) (*DB, error) {
	for ; ; config.MaxSize /= 2 {
		db, err := openBolt(path, config)
		if !errors.Is(err, syscall.ENOMEM) || config.MaxSize < 1<<24 {
			return db, err
		}
	}
}

func openBolt(path string, config Config) (db *DB, err error) {
	defer reportDamage(&err)
	db = &DB{config: config, journal: journal{changes: changes{}}, sums: currentSums{}}
	db.bolt, err = bbolt.Open(path, safefile.Secret, &bbolt.Options{
		Timeout: lockPatience,
		// A stored list of free pages would be written whole by every commit.
		NoFreelistSync: true, FreelistType: bbolt.FreelistMapType,
		InitialMmapSize: config.MaxSize, MaxSize: config.MaxSize,
		OpenFile: func(name string, flag int, perm fs.FileMode) (_ *os.File, err error) {
			db.file, err = safefile.OpenFile(name, flag, perm)
			return db.file, err
		},
	})
	if err != nil {
		return nil, err
	}
	db.bolt.AllocSize = 0 // it would leave a hole in the file, which is no room on disk
	db.pageSize = int64(db.bolt.Info().PageSize)
	w, err := NewWalker(db.file)
	if err != nil {
		return nil, errors.Join(err, db.bolt.Close())
	}
	db.latest = w.meta
	return db, nil
}

func (db *DB) create(tx *bbolt.Tx) error {
	db.state = state{tops: map[byte]string{}}
	for i := range len(db.config.Tables) {
		table := db.config.Tables[i : i+1]
		bucket, err := tx.CreateBucket([]byte(table))
		if err != nil {
			return err
		}
		if err := db.state.put(bucket, &block{lo: table, hi: tableEnd(table)}, db.sums); err != nil {
			return err
		}
	}
	meta, err := tx.CreateBucket([]byte(metaBucket))
	if err != nil {
		return err
	}
	return cmp.Or(meta.Put([]byte(formatKey), []byte(db.config.Format)), db.state.write(tx))
}

// Close empties the journal and releases the file.
func (db *DB) Close() error {
	db.turn.Lock()
	defer db.turn.Unlock()
	var err error
	if db.failure == nil {
		err = db.keepMeta()
	}
	if db.failure == nil && err == nil && db.journal.commits > 0 {
		err = db.drain()
	}
	if db.failure == nil && db.bolt.NoSync {
		err = errors.Join(err, db.bolt.Sync())
	}
	db.mu.Lock()
	defer db.mu.Unlock()
	db.failure = fs.ErrClosed
	return errors.Join(err, db.bolt.Close())
}

// View calls read with the records as they are. Writers wait meanwhile, so read must be
// quick, and must not use db.
func (db *DB) View(read func(*Tx) error) error {
	db.mu.RLock()
	defer db.mu.RUnlock()
	return db.viewBlocks(func(blocks boltBlocks) error {
		return read(db.newTx(blocks))
	})
}

// newTx returns a view with some changes on top, the newest first.
func (db *DB) newTx(blocks boltBlocks, newer ...changes) *Tx {
	return &Tx{find: blocks.find, room: func() int64 { return db.room(blocks.tx) }, layers: append(newer, db.journal.changes)}
}

func (db *DB) viewBlocks(read func(boltBlocks) error) (err error) {
	if db.failure != nil {
		return db.failure
	}
	if !db.hasMeta() {
		return errMeta
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer reportDamage(&err)
	return db.bolt.View(func(tx *bbolt.Tx) error { return read(boltBlocks{tx, db.mapped(tx), db.state.tops, db.sums}) })
}

// transact is bbolt's Update. That one answers a panic by reading every page again, on a
// goroutine where a second panic could not be caught.
func (db *DB) transact(work func(*bbolt.Tx) error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer reportDamage(&err)
	tx, err := db.begin()
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it does nothing after Commit
	next := meta{pageSize: db.pageSize, transaction: db.latest.transaction + 1}
	switch id := transactionID(tx); {
	case id < next.transaction: // bbolt goes by the older meta page, until the next write mends the latest
		return errMeta
	case id > next.transaction:
		return db.stop(record.Damaged("something else has written to the file, so the store must be opened again"))
	}
	file := db.mapped(tx)
	if err := file.checkJournal(file.page(file.root), 0); err != nil {
		return err
	}
	if err := work(tx); err != nil {
		return err
	}
	id := tx.ID()
	if err := tx.Commit(); err != nil {
		db.stopIfCommitted(id, err)
		return err
	}
	written, ok := readMeta(db.file, next.offset())
	if !ok || written.transaction != next.transaction {
		return db.stop(record.Damaged("a meta page does not read as it was written, so the store must be opened again"))
	}
	db.latest = written
	return nil
}

func (db *DB) begin() (*bbolt.Tx, error) {
	if !db.hasMeta() {
		return nil, errMeta
	}
	db.mu.Lock() // with no reader left, bbolt can reuse every page that has been freed
	defer db.mu.Unlock()
	return db.bolt.Begin(true)
}

// stop makes every later read and write fail with cause, and returns it.
func (db *DB) stop(cause error) error {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.failure = cause
	return cause
}

// stopIfCommitted is for a commit that failed. If only its last sync did, bbolt goes on
// from a state that may not be on disk, and that is not the one in memory.
func (db *DB) stopIfCommitted(id int, cause error) {
	committed := true
	_ = db.bolt.View(func(tx *bbolt.Tx) error { // if this fails, nothing shows that it is safe
		committed = tx.ID() >= id
		return nil
	})
	if committed {
		_ = db.stop(errors.Join(errors.New("the store must be opened again after a failed sync"), cause))
	}
}

// reportDamage is deferred. bbolt meets a damaged page with a panic, and one that is cut
// off with a memory fault.
func reportDamage(err *error) {
	if cause := recover(); cause != nil {
		*err = record.Damaged("the file is damaged or cut short (%v)", cause)
	}
}

// boltBlocks reads the blocks of an open file.
type boltBlocks struct {
	tx   *bbolt.Tx
	file mapped
	tops map[byte]string
	sums currentSums
}

func (s boltBlocks) find(key string) (*block, error) {
	b, _, err := s.load(key, false)
	return b, err
}

// load returns the block that covers key, or else the one that ends at key, with the
// checksum that is stored in it.
func (s boltBlocks) load(key string, before bool) (b *block, sum uint32, err error) {
	defer reportDamage(&err)
	found, next, err := s.file.findBlock(key, before)
	if err != nil {
		return nil, 0, err
	}
	lo, data, hi := found.Key, found.Value, tableEnd(key)
	if next != nil {
		hi = string(next[:min(len(next), maxBlockSize)])
	}
	b = decodeBlock(string(lo[:min(len(lo), maxBlockSize)]), hi, data, s.tops[key[0]])
	if b.lo == "" || before && b.hi != key || !before && !b.covers(key) {
		return nil, 0, record.Damaged("the index of blocks is out of order")
	}
	if sum = storedSum(data); s.sums[sum] == 0 {
		if _, sound := unseal(data, b.lo, b.hi); sound {
			return nil, 0, record.Damaged("the index of blocks leads to one that is out of date")
		}
	}
	return b, sum, nil
}
