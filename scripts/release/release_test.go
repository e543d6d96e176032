package main

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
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
	packed := fstest.MapFS{}
	for _, f := range must.Get(manual(os.DirFS("../.."))) {
		packed[f.name] = &fstest.MapFile{Data: f.data}
	}
	localLink := regexp.MustCompile(`\]\(([^):#]+)[)#]`)
	links := 0
	for name, page := range packed {
		if path.Ext(name) != ".md" {
			continue
		}
		for _, link := range localLink.FindAllStringSubmatch(string(page.Data), -1) {
			links++
			if _, err := packed.Stat(path.Join(path.Dir(name), link[1])); err != nil {
				t.Errorf("%s links to %s, which no pattern in manual matches", name, link[1])
			}
		}
	}
	if links == 0 {
		t.Error("found no links")
	}
}
