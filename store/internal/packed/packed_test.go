package packed

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/tier"
)

var testConfig = Config{Format: "test 1", Tables: "ab", Ascending: "a", Room: func() int64 { return 1 << 40 }}

func create(t *testing.T, config Config) (db *DB, path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "db")
	db = must.Get(Create(path, config))
	t.Cleanup(func() { db.Close() })
	return db, path
}

func put(db *DB, value []byte, keys ...string) error {
	return db.Update(func(tx *Tx) error {
		for _, key := range keys {
			tx.Put(key, value)
		}
		return nil
	})
}

func expectRecords(t *testing.T, db *DB, want map[string][]byte) {
	t.Helper()
	keys := slices.Sorted(maps.Keys(want))
	must.Succeed(t, db.View(func(tx *Tx) error {
		for _, table := range []string{"a", "b"} {
			for r, err := range tx.Scan(table, Above(table)) {
				if err != nil || len(keys) == 0 || r.Key != keys[0] || !bytes.Equal(r.Value, want[r.Key]) || must.Get(tx.Get(r.Key)) == nil {
					return fmt.Errorf("got %q with %d to come: %w", r.Key, len(keys), err)
				}
				keys = keys[1:]
			}
		}
		return nil
	}))
	if len(keys) > 0 {
		t.Fatalf("%d records are missing", len(keys))
	}
}

func TestRecordsAreThoseOfAMap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	db, path := create(t, testConfig)
	want := map[string][]byte{}
	for step := range tier.Pick(300, 5000) {
		table, start, stride, deletes := "ab"[random.IntN(2)], random.IntN(3000), 1+random.IntN(2)*random.IntN(40), random.IntN(5) < 2
		must.Succeed(t, db.Update(func(tx *Tx) error {
			for i := range 1 << random.IntN(11) {
				key := fmt.Sprintf("%c%04d", table, (start+i*stride)%3000)
				if delete(want, key); deletes {
					tx.Delete(key)
					continue
				}
				want[key] = bytes.Repeat([]byte{byte(random.IntN(3))}, random.IntN(1<<random.IntN(11)))
				tx.Put(key, want[key])
			}
			return nil
		}))
		if step%25 == 24 {
			expectRecords(t, db, want)
			copied := must.Get(openCopy(t, must.Get(os.ReadFile(path)))) // with its journal
			expectRecords(t, copied, want)
			must.Succeed(t, copied.Close())
		}
	}
}

func TestOneFailedWriteDecidesNoOtherInItsGroup(t *testing.T) {
	db, _ := create(t, testConfig)
	undone, refusal := false, errors.New("refused")
	good := &write{apply: func(tx *Tx) error { tx.Put("a1", []byte("v")); return nil }}
	bad := &write{apply: func(tx *Tx) error {
		tx.Put("a2", nil)
		tx.OnFailure(func() { undone = true })
		return refusal
	}}
	db.commit([]*write{bad, good})
	if good.err != nil || !errors.Is(bad.err, refusal) || !undone {
		t.Errorf("the good write got %v and the bad one %v; undone: %v", good.err, bad.err, undone)
	}
	expectRecords(t, db, map[string][]byte{"a1": []byte("v")})
}

func TestDamagedBlockTakesWritesAndStaysMarked(t *testing.T) {
	db, path := create(t, testConfig)
	must.Succeed(t, errors.Join(put(db, []byte("the mark"), "a1", "a3"), db.Close()))
	must.Succeed(t, os.WriteFile(path, bytes.ReplaceAll(must.Get(os.ReadFile(path)), []byte("the mark"), []byte("the mask")), 0o600))
	for range 2 {
		db = must.Get(Open(path, testConfig))
		must.Succeed(t, put(db, []byte("new"), "a2", "a5"))
		must.Succeed(t, db.View(func(tx *Tx) error {
			for key, want := range map[string]string{"a0": "lost", "a1": "lost", "a2": "new", "a3": "lost", "a4": "", "a5": "new", "a6": ""} {
				got, err := tx.Get(key)
				if errors.Is(err, gateway.ErrDamaged) {
					got = []byte("lost")
				}
				if string(got) != want {
					t.Errorf("%s is %q, want %q", key, got, want)
				}
			}
			return nil
		}))
		must.Succeed(t, db.Close())
	}
}

// Each page is sound in itself, as after a write that the disk dropped.
func TestPageThatIsOutOfDateIsNoticed(t *testing.T) {
	db, path := create(t, testConfig)
	var keys []string
	for i := range 400 {
		keys = append(keys, fmt.Sprintf("b%03d", i))
	}
	must.Succeed(t, errors.Join(db.Update(func(tx *Tx) error {
		for i, key := range keys {
			tx.Put(key, fmt.Appendf(nil, "%d is the old value of this key", 999-i*2))
		}
		return nil
	}), db.drain()))
	before := must.Get(os.ReadFile(path))
	must.Succeed(t, errors.Join(put(db, []byte("599 is the new value of this key"), "b200"), db.drain()))

	data, size := must.Get(os.ReadFile(path)), os.Getpagesize()
	block := func(file []byte, marker string) []byte { // the last copy is not in the journal
		var found []byte
		for page := range slices.Chunk(file, size) {
			if bytes.Contains(page, []byte(marker)) && !bytes.Contains(page, []byte(commitPrefix+"\x00\x00\x00")) && native.Uint16(page[10:]) > 1 && page[8] == leafPage &&
				page[pageHeaderSize+int(native.Uint32(page[pageHeaderSize+4:]))] == 'b' {
				found = page[8:]
			}
		}
		return found
	}
	if copy(block(data, "new value"), block(before, "599 is the old")) == 0 {
		t.Skip("with pages of this size the records have none of their own")
	}
	must.Get(db.file.WriteAt(data, 0))
	must.Fail(t, db.View(func(tx *Tx) error { _, err := tx.Get("b200"); return err }), "out of date")
	must.Succeed(t, db.Close())
	_, err := Open(path, testConfig)
	must.Fail(t, err, "out of date")
}

// So it is with 32 bits, where a larger file could not be mapped.
func TestFileAtItsLargestRefusesWritesAndStillReads(t *testing.T) {
	config := testConfig
	config.MaxSize = 2 << 20
	db, path := create(t, config)
	var err error
	want := map[string][]byte{}
	for i := 0; err == nil; i++ {
		key, value := fmt.Sprintf("a%05d", i), bytes.Repeat([]byte{byte(i)}, PieceSize)
		if err = put(db, value, key); err == nil {
			want[key] = value
		}
	}
	if size := must.Get(os.Stat(path)).Size(); !errors.Is(err, gateway.ErrFull) || size > 2<<20 || len(want) < 1000 {
		t.Fatalf("after %d records in %d bytes: %v", len(want), size, err)
	}
	expectRecords(t, db, want)
	for keys := range slices.Chunk(slices.Collect(maps.Keys(want)), 500) {
		must.Succeed(t, db.Update(func(tx *Tx) error {
			tx.UseReserve()
			for _, key := range keys {
				tx.Delete(key)
			}
			return nil
		}))
	}
	must.Succeed(t, errors.Join(db.drain(), put(db, make([]byte, PieceSize), "a1", "a2")))
}

// The state's sum has the checksum as it was written, and a drain subtracts it as it is found.
func TestFileOpensAfterABlockWithADamagedChecksumIsRewritten(t *testing.T) {
	db, path := create(t, testConfig)
	must.Succeed(t, errors.Join(put(db, []byte("value"), "a1"), db.Close()))
	sound := (&block{lo: "a", hi: "b", records: []Record{{"a1", []byte("value")}}}).encode()
	flipped := bytes.Clone(sound)
	flipped[len(flipped)-1] ^= 1
	must.Succeed(t, os.WriteFile(path, bytes.ReplaceAll(must.Get(os.ReadFile(path)), sound, flipped), 0o600))
	for range 2 {
		db, err := Open(path, testConfig)
		must.Succeed(t, err)
		if err := db.View(func(tx *Tx) error { _, err := tx.Get("a1"); return err }); !errors.Is(err, gateway.ErrDamaged) {
			t.Errorf("got %v, want ErrDamaged", err)
		}
		must.Succeed(t, errors.Join(put(db, []byte("new"), "a2"), db.Close()))
	}
}

// Until bbolt writes its meta page, any of a transaction's other pages may have reached the disk.
func TestPowerCutInATransactionLeavesTheOneBefore(t *testing.T) {
	random, size := rand.New(rand.NewPCG(3, 4)), os.Getpagesize()
	db, path := create(t, testConfig)
	want := map[string][]byte{}
	for step := range 30 {
		before, acknowledged := must.Get(os.ReadFile(path)), maps.Clone(want)
		if step%5 == 4 {
			must.Succeed(t, db.drain())
		} else {
			keys, value := make([]string, 20), bytes.Repeat([]byte{byte(step)}, 100)
			for i := range keys {
				keys[i] = fmt.Sprintf("b%03d", random.IntN(200))
				want[keys[i]] = value
			}
			must.Succeed(t, put(db, value, keys...))
		}
		image := must.Get(os.ReadFile(path))
		for at := 0; at < len(before); at += 512 {
			if at < 2*size || random.IntN(2) == 0 {
				copy(image[at:at+512], before[at:])
			}
		}
		opened := must.Get(openCopy(t, image))
		expectRecords(t, opened, acknowledged)
		must.Succeed(t, opened.Close())
	}
}

// The write may have been acknowledged, for all that the file shows.
func TestGarbledMetaPageLosesNoWrite(t *testing.T) {
	random, size := rand.NewChaCha8([32]byte{}), os.Getpagesize()
	db, path := create(t, testConfig)
	want := map[string][]byte{}
	for step := range 12 {
		key, value := fmt.Sprint("b", step), make([]byte, 1<<step*5) // the last need pages of their own
		must.Get(random.Read(value))
		want[key] = value
		if must.Succeed(t, put(db, value, key)); step%5 == 4 {
			must.Succeed(t, db.drain())
		}
		for page := range 2 {
			image := must.Get(os.ReadFile(path))
			must.Get(random.Read(image[page*size:][:512]))
			opened := must.Get(openCopy(t, image))
			expectRecords(t, opened, want)
			must.Succeed(t, opened.Close())
		}
	}
}

func TestGarbledMetaPageOfADamagedCommitIsRefused(t *testing.T) {
	db, path := create(t, testConfig)
	must.Succeed(t, put(db, []byte("the mark"), "a1"))
	image := bytes.ReplaceAll(must.Get(os.ReadFile(path)), []byte("the mark"), []byte("the mask"))
	newer := int(db.state.transaction+1) % 2
	clear(image[newer*os.Getpagesize():][:512])
	_, err := openCopy(t, image)
	must.Fail(t, err, "so is the last write")
}
