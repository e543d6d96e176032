package store

import (
	"archive/zip"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/test/must"
)

// unpack returns a folder with the content of a golden archive.
func unpack(t *testing.T, name string) string {
	t.Helper()
	archive, dir := must.Get(zip.OpenReader(filepath.Join("testdata", name))), t.TempDir()
	defer archive.Close()
	must.Succeed(t, os.CopyFS(dir, archive))
	return dir
}

func TestObjectsVersion1Opens(t *testing.T) { expectGolden(t, unpack(t, "objects-v1.zip")) }

// The archive is that of version 1, converted, with later names. Two of those have Content-Formats
// and have changed hands, and the last entry is still in the journal.
func TestObjectsVersion2Opens(t *testing.T) {
	s := expectGolden(t, unpack(t, "objects-v2.zip"))
	var got []string
	for c, err := range s.Feed(t.Context(), "", gateway.FeedCursor{}) {
		line := must.Get(c, err).Name + "=" + string(c.Entry.Data)
		if format := cmp.Or(c.Entry.Format, c.Object.Format); format.Stated {
			line += fmt.Sprintf(",format %d,by %d", format.Number, c.Writer[0])
		}
		got = append(got, line)
	}
	if strings.Join(got, " ") != "large= pulse=72 small= late=73 json=,format 50,by 4 text=old,format 0,by 4 text=new,format 65535,by 5 =" {
		t.Errorf("the feed is %q", got)
	}
}

func expectGolden(t *testing.T, dir string) *Objects {
	t.Helper()
	s, owner, at := openObjects(t, dir), gateway.Owner{1}, time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)

	for want, content := range map[gateway.Object]string{
		{Name: "small", Owner: owner, Version: gateway.Version{2}, Size: 6, Modified: at, Expires: at.Add(time.Hour)}: "inline",
		{Name: "large", Owner: owner, Version: gateway.Version{3}, Size: 18000, Modified: at}:                         strings.Repeat("large\n", 3000),
		{Name: "pulse", Owner: owner, Version: gateway.Version{7: 7}, Size: 2, Modified: at, First: 7, Last: 7}:       "",
	} {
		got, body, err := s.Get(t.Context(), want.Name)
		if err != nil {
			t.Fatal(err)
		}
		want.Mark = got.Mark
		data, err := io.ReadAll(io.NewSectionReader(body, 0, got.Size))
		if body.Close(); err != nil || got != want || string(data) != content {
			t.Errorf("got %+v with %d bytes and error %v, want %+v", got, len(data), err, want)
		}
	}
	if e, err := s.Entry(t.Context(), "pulse", "id"); err != nil || e.Cursor != 7 || string(e.Data) != "72" || e.Added != at {
		t.Errorf("the entry is %+v, error %v", e, err)
	}
	if _, err := s.Put(t.Context(), gateway.Object{Name: "x", Owner: owner}, strings.NewReader("1"), gateway.PutOptions{Quota: gateway.Quota{Items: 3}}); !errors.Is(err, gateway.ErrQuota) {
		t.Errorf("the owner's usage was not read: got %v", err)
	}
	return s
}

func TestMigrationThatWouldLoseSomethingChangesNothing(t *testing.T) {
	dir := unpack(t, "objects-v1.zip")
	must.Succeed(t, os.Truncate(bodyFiles(t, dir)[0], 10))
	before := snapshot(dir)
	if _, err := OpenObjects(dir); !errors.Is(err, gateway.ErrDamaged) || !maps.EqualFunc(snapshot(dir), before, bytes.Equal) {
		t.Fatalf("got %v, or other files", err)
	}
	_, lost, err := RepairObjects(t.Context(), dir)
	if tally := must.Get(gateway.Check(t.Context(), openObjects(t, dir))); err != nil || len(lost) != 1 || tally.Objects != 1 || tally.Entries != 1 {
		t.Errorf("a repair gave up %q and kept %+v: %v", lost, tally, err)
	}
}

func TestFolderThatTheFirstReleaseHasOpenIsNotMigrated(t *testing.T) {
	dir := unpack(t, "objects-v1.zip")
	released := must.Get(openDB(filepath.Join(dir, "objects.db"), firstFormat))
	defer released.Close()
	if _, err := OpenObjects(dir); !errors.Is(err, ErrLocked) {
		t.Errorf("got %v, want ErrLocked", err)
	}
}

func TestMigrationOnAFullDiskSaysWhatItNeeds(t *testing.T) {
	dir := unpack(t, "objects-v1.zip")
	before := snapshot(dir)
	openWith := func(free int64) (*Objects, error) {
		f := must.Get(lockFolder(dir))
		f.room = func() int64 {
			if info, err := os.Stat(f.unfinished()); err == nil {
				return free - info.Size()
			}
			return free
		}
		return f.open()
	}
	_, err := openWith(100 << 10)
	must.Fail(t, err, "left as it was", "free up to 5 MiB more")
	if left := must.Get(filepath.Glob(filepath.Join(dir, "objects.db?*"))); len(left) > 0 || !maps.EqualFunc(snapshot(dir), before, bytes.Equal) {
		t.Fatalf("the files have changed, or %q is left", left)
	}
	must.Succeed(t, must.Get(openWith(5<<20)).Close())
	expectGolden(t, dir)
}
