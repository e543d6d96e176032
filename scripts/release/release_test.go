package main

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"

	"github.com/tarn/tarn/internal/test/must"
)

func TestBadArgumentsAreRefusedBeforeAnyWork(t *testing.T) {
	out := filepath.Join(t.TempDir(), "dist")
	must.Fail(t, release(out, "1.0.0", nil), "is not a version")
	must.Fail(t, release(out, "v1.0.0 -X a=b", nil), "is not a version")
	must.Fail(t, release(out, "v1.0.0-../x", nil), "is not a version")
	must.Fail(t, release(out, "v1.0.0", []string{"linux/arm"}), "linux/armv6")
	must.Fail(t, release(out, "v1.0.0", nil), "at the root of the module")
	if _, err := os.Stat(out); err == nil {
		t.Error("it made the folder")
	}
}

func TestAnEntryKeepsItsModeAndContentButNotItsTime(t *testing.T) {
	files := []file{{"tarn", 0o755, []byte("binary")}}
	check := func(name string, info fs.FileInfo, r io.Reader) {
		t.Helper()
		data := string(must.Get(io.ReadAll(r)))
		if name != "folder/tarn" || info.Mode() != 0o755 || !info.ModTime().Equal(stamp) || data != "binary" {
			t.Errorf("got %s, %v, %v, %q", name, info.Mode(), info.ModTime(), data)
		}
	}
	r := tar.NewReader(must.Get(gzip.NewReader(bytes.NewReader(must.Get(packTarGzip("folder", files))))))
	header := must.Get(r.Next())
	check(header.Name, header.FileInfo(), r)

	zipped := must.Get(packZip("folder", files))
	entry := must.Get(zip.NewReader(bytes.NewReader(zipped), int64(len(zipped)))).File[0]
	check(entry.Name, entry.FileInfo(), must.Get(entry.Open()))
}

func TestEveryLinkOfThePackedPagesLeadsToAPackedFile(t *testing.T) {
	files := must.Get(manual(os.DirFS("../..")))
	archive := fstest.MapFS{}
	for _, f := range files {
		if archive[f.name] != nil {
			t.Errorf("%s is packed twice", f.name)
		}
		archive[f.name] = &fstest.MapFile{}
	}
	must.Get(archive.Stat("docs/sizes.svg")) // only a link names it
	for _, page := range files {
		for _, target := range links(page) {
			if _, err := archive.Stat(target); err != nil {
				t.Errorf("%s links to %s, which is not packed; a folder needs a pattern", page.name, target)
			}
		}
	}
}
