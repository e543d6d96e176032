package store

import (
	"bytes"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/store/internal/record"
)

// The first format has no checksums, so each of these could pass for a store with other content.
func TestDamageOfTheFirstFormatStopsTheMigration(t *testing.T) {
	edit := func(bucket string, change func(*bbolt.Bucket) error) func(string) {
		return func(path string) {
			db := must.Get(bbolt.Open(path, 0o600, nil))
			must.Do(errors.Join(db.Update(func(tx *bbolt.Tx) error { return change(tx.Bucket([]byte(bucket))) }), db.Close()))
		}
	}
	for cause, spoil := range map[string]func(path string){
		"a meta page is damaged": func(path string) {
			data := must.Get(os.ReadFile(path))
			clear(data[4096:][:512]) // the archive has pages of that size
			must.Do(os.WriteFile(path, data, 0o600))
		},
		"no name accounts for 1 of": edit("heads", func(b *bbolt.Bucket) error { return b.Delete([]byte("pulse")) }),
		"has the name": edit("heads", func(b *bbolt.Bucket) error {
			return b.Put([]byte("other"), bytes.Clone(b.Get([]byte("small"))))
		}),
		"stored under another": edit("entries", func(b *bbolt.Bucket) error {
			return b.Put(firstEntryKey("pulse", 7), record.EncodeEntry(gateway.Entry{Cursor: 6, ID: "id"}))
		}),
	} {
		dir := unpack(t, "objects-v1.zip")
		spoil(filepath.Join(dir, "objects.db"))
		before := snapshot(dir)
		_, err := OpenObjects(dir)
		if must.Fail(t, err, cause); !errors.Is(err, gateway.ErrDamaged) || !maps.EqualFunc(snapshot(dir), before, bytes.Equal) {
			t.Errorf("%s: got %v, or other files", cause, err)
		}
		if _, lost, err := RepairObjects(t.Context(), dir); err != nil || len(lost) == 0 {
			t.Errorf("%s: a repair gave up %q: %v", cause, lost, err)
		}
		must.Get(gateway.Check(t.Context(), openObjects(t, dir)))
	}
}
