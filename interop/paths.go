package interop

import (
	"errors"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"strings"

	"github.com/tarn/tarn/internal/file/wholefile"
)

const maxFileSize = 64 << 20

// VerifyPaths is Verify for files, and for the .json files in and below folders,
// hidden ones apart. A file that cannot be checked or has over 64 MiB, and a
// folder without any, give one Result that says so.
func VerifyPaths(paths ...string) iter.Seq[Result] {
	return func(yield func(Result) bool) {
		for _, path := range paths {
			files, err := vectorFiles(path)
			if err != nil && !yield(Result{Path: path, Err: withoutPath(err, path)}) {
				return
			}
			for _, file := range files {
				for _, r := range verifyFile(file) {
					r.Path = file
					if !yield(r) {
						return
					}
				}
			}
		}
	}
}

func verifyFile(path string) []Result {
	data, err := wholefile.Read(path, maxFileSize)
	if err != nil {
		return []Result{{Err: withoutPath(err, path)}}
	}
	results, err := Verify(data)
	if err != nil {
		return []Result{{Err: err}}
	}
	return results
}

// withoutPath drops from an error what its Result says already.
func withoutPath(err error, path string) error {
	if e, ok := errors.AsType[*fs.PathError](err); ok && e.Path == path {
		return e.Err
	}
	return err
}

func vectorFiles(path string) (files []string, _ error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		return []string{path}, nil
	}
	err = fs.WalkDir(os.DirFS(path), ".", func(name string, entry fs.DirEntry, err error) error {
		switch hidden := err == nil && name != "." && strings.HasPrefix(entry.Name(), "."); {
		case hidden && entry.IsDir():
			return fs.SkipDir
		case err == nil && !hidden && !entry.IsDir() && strings.EqualFold(filepath.Ext(name), ".json"):
			files = append(files, filepath.Join(path, name))
		}
		return err
	})
	if err == nil && files == nil {
		err = errors.New("the folder has no .json file")
	}
	return files, err
}
