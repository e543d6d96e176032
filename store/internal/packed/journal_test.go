package packed

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/test/must"
)

// openCopy opens what a crash would leave of a file.
func openCopy(t *testing.T, image []byte) (*DB, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "db")
	must.Succeed(t, os.WriteFile(path, image, 0o600))
	return Open(path, testConfig)
}

func pagesWritten(db *DB) int64 {
	stats := db.bolt.Stats()
	return stats.TxStats.GetWrite()
}

func TestSmallCommitsMostlyWriteTwoPages(t *testing.T) {
	const size = 200
	random := rand.NewChaCha8([32]byte{})
	db, _ := create(t, testConfig)
	before, commits := pagesWritten(db), int64(0)
	for ; db.journal.size <= journalSize; commits++ {
		value := make([]byte, size)
		must.Get(random.Read(value))
		must.Succeed(t, put(db, value, fmt.Sprint("a", commits)))
	}
	if pages := pagesWritten(db) - before; pages > 2*commits+commits/4 {
		t.Errorf("%d commits wrote %d pages", commits, pages)
	}
}

// Each write replaces the one before, so the order within a joined commit matters.
func TestJoinedCommitsSurviveACrash(t *testing.T) {
	random, size := rand.New(rand.NewPCG(5, 6)), os.Getpagesize()
	db, path := create(t, testConfig)
	want := map[string][]byte{}
	for step := range 40 {
		key := fmt.Sprint("b", random.IntN(3))
		want[key] = bytes.Repeat([]byte{byte(step)}, random.IntN(1<<(7+step%6)))
		must.Succeed(t, put(db, want[key], key))
		image := must.Get(os.ReadFile(path))
		if garbled := step % 3; garbled < 2 {
			clear(image[garbled*size:][:512])
		}
		opened := must.Get(openCopy(t, image))
		expectRecords(t, opened, want)
		must.Succeed(t, opened.Close())
	}
}

func TestJournalThatLacksACommitIsRefused(t *testing.T) {
	db, path := create(t, testConfig)
	for i := range 2 * os.Getpagesize() / 200 {
		must.Succeed(t, put(db, make([]byte, 200), fmt.Sprint("a", i)))
	}
	// One transaction drops the first commit, and adds its own as usual.
	must.Succeed(t, db.transact(func(tx *bbolt.Tx) error {
		return commit{transaction: transactionID(tx)}.write(tx, db.journal.tail[:1])
	}))
	_, err := openCopy(t, must.Get(os.ReadFile(path)))
	must.Fail(t, err, "journal of the latest writes")
}

func TestWriteAfterADrainThatStoppedEarlySurvivesACrash(t *testing.T) {
	db, path := create(t, testConfig)
	want := map[string][]byte{}
	// These writes do not grow the file, so the drain has little room and takes several transactions.
	for _, table := range []struct {
		name    string
		records int
	}{{"a", 2 * maxDrainRecords}, {"b", 1}, {"b", 2}} { // the last two are joined
		must.Succeed(t, db.Update(func(tx *Tx) error {
			tx.UseReserve()
			for i := range table.records {
				key := fmt.Sprint(table.name, i)
				want[key] = bytes.Repeat([]byte{byte(i)}, 200)
				tx.Put(key, want[key])
			}
			return nil
		}))
	}
	sum := storedSum((&block{lo: "b", hi: "c"}).encode())
	db.sums[sum]-- // so the last of them fails
	must.Fail(t, db.drain(), "out of date")
	db.sums[sum]++
	if db.state.commits != 2 {
		t.Fatalf("the drain left %d commits", db.state.commits)
	}
	want["a2"] = []byte("third")
	must.Succeed(t, put(db, want["a2"], "a2"))
	opened := must.Get(openCopy(t, must.Get(os.ReadFile(path))))
	expectRecords(t, opened, want)
	must.Succeed(t, opened.Close())
}

func TestDamagedNameOfACommitFailsOneWriteOnly(t *testing.T) {
	db, path := create(t, testConfig)
	must.Succeed(t, put(db, []byte("first"), "a1"))
	name := db.journal.tail[0].name()
	damaged := bytes.Clone(name)
	damaged[len(damaged)-1]--
	must.Get(db.file.WriteAt(bytes.ReplaceAll(must.Get(os.ReadFile(path)), name, damaged), 0))
	if err := put(db, []byte("second"), "a2"); !errors.Is(err, gateway.ErrDamaged) {
		t.Errorf("got %v, want ErrDamaged", err)
	}
	must.Succeed(t, errors.Join(put(db, []byte("third"), "a3"), db.Close()))
	opened := must.Get(Open(path, testConfig))
	expectRecords(t, opened, map[string][]byte{"a1": []byte("first"), "a3": []byte("third")})
	must.Succeed(t, opened.Close())
}

// A power cut during the recovery then finds the file as it was, or as if nothing had happened.
func TestRecoveryWritesTheLostMetaPageAndNothingElse(t *testing.T) {
	random, size := rand.New(rand.NewPCG(7, 8)), os.Getpagesize()
	db, path := create(t, testConfig)
	for step := range 48 {
		if step == 40 {
			must.Succeed(t, db.drain())
		} else if step >= 16 && step < 40 {
			db.journal.tail = nil // so that the commits outgrow the root page
		}
		must.Succeed(t, put(db, make([]byte, []int{size / 5, random.IntN(3 * size)}[step%2]), fmt.Sprint("b", random.IntN(10))))
		want := must.Get(os.ReadFile(path))
		at := int(db.journal.tail[len(db.journal.tail)-1].transaction%2) * size
		image, cut := bytes.Clone(want), filepath.Join(t.TempDir(), "db")
		clear(image[at:][:512])
		must.Succeed(t, os.WriteFile(cut, image, 0o600))
		other, _ := parseMeta(image[size-at+pageHeaderSize:])
		_, err := mendMeta(cut, testConfig, []uint64{other.root}) // which lacks the commit
		must.Fail(t, err, "so is the last write")
		must.Get(mendMeta(cut, testConfig, must.Get(survey(cut, testConfig, nil)).last.roots))
		got := must.Get(os.ReadFile(cut))
		// A free page may be just as good a root as the one that was written.
		mended, _ := parseMeta(got[at+pageHeaderSize:])
		written, _ := parseMeta(want[at+pageHeaderSize:])
		if !bytes.Equal(written.encode(), want[at:][:size]) {
			t.Fatal("a meta page is not encoded as bbolt does")
		}
		copy(got[at:][:size], want[at:])
		mended.root = written.root
		if mended != written || !bytes.Equal(got, want) {
			t.Fatalf("step %d: the recovery wrote %+v for %+v, or another page", step, mended, written)
		}
	}
}

// A commit that failed has the number of the next, and nothing shows which was acknowledged.
func TestTwoLastCommitsAreRefused(t *testing.T) {
	size := os.Getpagesize()
	db, path := create(t, testConfig)
	must.Succeed(t, put(db, []byte("the mark"), "a1"))
	last, image := db.journal.tail[0], must.Get(os.ReadFile(path))
	written, _ := parseMeta(image[int(last.transaction%2)*size+pageHeaderSize:])
	clear(image[int(last.transaction%2)*size:][:512])
	sealed := func(records []byte) []byte { return seal(bytes.Clone(records), string(last.name()), "") }
	other := bytes.Replace(last.records, []byte("mark"), []byte("mask"), 1)
	page := bytes.Replace(image[int(written.root)*size:][:size], sealed(last.records), sealed(other), 1)
	_, err := openCopy(t, append(image, page...))
	must.Fail(t, err, "so is the last write")
}

func TestDrainGetsRidOfDamageToAnInlineCommit(t *testing.T) {
	const count, firstKey = bucketHeaderSize + 10, bucketHeaderSize + pageHeaderSize + elementSize
	for _, offset := range []int{count, firstKey} {
		db, path := create(t, testConfig)
		must.Succeed(t, put(db, []byte("first"), "a1"))
		image, name := must.Get(os.ReadFile(path)), db.journal.tail[0].name()
		at := bytes.Index(image, name) + len(name) + offset
		must.Get(db.file.WriteAt([]byte{image[at] ^ 1}, int64(at)))
		must.Succeed(t, db.Close())
		opened := must.Get(Open(path, testConfig))
		expectRecords(t, opened, map[string][]byte{"a1": []byte("first")})
		must.Succeed(t, opened.Close())
	}
}

func TestInlineCommitThatSeemsABranchIsNotFollowed(t *testing.T) {
	db, path := create(t, testConfig)
	must.Succeed(t, put(db, []byte("first"), "a1"))
	name := db.journal.tail[0].name()
	flags := bytes.Index(must.Get(os.ReadFile(path)), name) + len(name) + bucketHeaderSize + 8
	must.Get(db.file.WriteAt(native.AppendUint16(nil, branchPage), int64(flags)))
	must.Fail(t, db.drain(), "not its own")
}

func TestMetaPagesThatChangeWhileOpenAreWrittenAgain(t *testing.T) {
	for name, damage := range map[string]func(earlier []byte, latest int64) (data []byte, offset int64){
		"the latest is garbled":    func(_ []byte, latest int64) ([]byte, int64) { return make([]byte, 512), latest },
		"both are garbled":         func(earlier []byte, _ int64) ([]byte, int64) { return make([]byte, len(earlier)), 0 },
		"the disk dropped a write": func(earlier []byte, _ int64) ([]byte, int64) { return earlier, 0 },
	} {
		for _, writes := range []bool{true, false} {
			t.Run(fmt.Sprint(name, ", ", writes), func(t *testing.T) {
				db, path := create(t, testConfig)
				earlier, want := must.Get(os.ReadFile(path))[:2*db.pageSize], map[string][]byte{"a1": []byte("v")}
				must.Succeed(t, put(db, []byte("v"), "a1"))
				must.Get(db.file.WriteAt(damage(earlier, db.latest.offset())))
				if err := db.View(func(*Tx) error { return nil }); err != nil && !errors.Is(err, errMeta) {
					t.Errorf("a read gives %v", err)
				}
				if writes {
					must.Succeed(t, put(db, []byte("v"), "a2"))
					want["a2"] = []byte("v")
				}
				must.Succeed(t, db.Close())
				opened := must.Get(Open(path, testConfig))
				expectRecords(t, opened, want)
				must.Succeed(t, opened.Close())
			})
		}
	}
}

func TestMetaPageIsNotWrittenIntoAnotherFile(t *testing.T) {
	db, path := create(t, testConfig)
	other := must.Get(os.ReadFile(path))
	for _, key := range []string{"a1", "a2", "a3"} {
		must.Succeed(t, errors.Join(put(db, make([]byte, 4000), key), db.drain()))
	}
	copied := make([]byte, db.fileSize())
	copy(copied, other)
	must.Get(db.file.WriteAt(copied, 0))
	must.Fail(t, put(db, []byte("v"), "a4"), "must be opened again")
	must.Succeed(t, db.Close())
	if !bytes.Equal(must.Get(os.ReadFile(path)), copied) {
		t.Error("the file was changed")
	}
}

func TestMetaPageOfALaterTransactionStopsTheStore(t *testing.T) {
	db, _ := create(t, testConfig)
	later := db.latest
	later.transaction++
	must.Succeed(t, writeMeta(db.file, later))
	must.Fail(t, put(db, []byte("v"), "a1"), "must be opened again")
}

// The store reads a copy from before the commit here, as from a disk that has dropped the write.
func TestMetaPageThatDoesNotReadBackStopsTheStore(t *testing.T) {
	db, _ := create(t, testConfig)
	file, stale := db.file, filepath.Join(t.TempDir(), "stale")
	must.Succeed(t, os.WriteFile(stale, must.Get(os.ReadFile(file.Name())), 0o600))
	db.file = must.Get(os.Open(stale))
	err := db.transact(func(*bbolt.Tx) error { return nil })
	must.Succeed(t, db.file.Close())
	db.file = file
	must.Fail(t, err, "does not read as it was written")
	must.Fail(t, put(db, []byte("v"), "a1"), "must be opened again")
}

func TestWriteDoesNotBuildOnAMetaPageThatHasJustChanged(t *testing.T) {
	for _, pages := range []int64{1, 2} {
		db, _ := create(t, testConfig)
		must.Succeed(t, put(db, []byte("v"), "a1"))
		err := db.Update(func(tx *Tx) error {
			tx.Put("a2", nil)
			_, err := db.file.WriteAt(make([]byte, pages*db.pageSize), db.latest.offset()*(2-pages))
			return err
		})
		if !errors.Is(err, errMeta) {
			t.Errorf("with %d pages garbled, the write gives %v", pages, err)
		}
		must.Succeed(t, put(db, []byte("v"), "a3"))
		expectRecords(t, db, map[string][]byte{"a1": []byte("v"), "a3": []byte("v")})
	}
}

func TestCommitThatLeadsToATableFreesNoneOfIt(t *testing.T) {
	db, path := create(t, testConfig)
	want := map[string][]byte{"b1": bytes.Repeat([]byte("too long to lie in the root page"), os.Getpagesize()/64)}
	must.Succeed(t, errors.Join(put(db, want["b1"], "b1"), db.drain(), put(db, []byte("first"), "a1")))
	tx := must.Get(db.bolt.Begin(false))
	table, name := uint64(tx.Bucket([]byte("b")).Root()), db.journal.tail[0].name()
	must.Succeed(t, tx.Rollback())
	sound, damaged := native.AppendUint64(bytes.Clone(name), 0), native.AppendUint64(bytes.Clone(name), table)
	must.Get(db.file.WriteAt(bytes.ReplaceAll(must.Get(os.ReadFile(path)), sound, damaged), 0))
	must.Fail(t, put(db, []byte("second"), "a2"), "not its own")
	must.Fail(t, db.drain(), "not its own")
	want["a1"] = []byte("first")
	expectRecords(t, db, want)
}
