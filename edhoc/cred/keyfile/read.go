package keyfile

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/file/wholefile"
)

// maxFileSize leaves room for a bundle of a thousand post-quantum certificates.
const maxFileSize = 16 << 20

// Read is Parse for the file at path. It also takes a bare public key whose size
// tells its algorithm, which in data of unknown meaning could be anything.
func Read(path string) (*Contents, error) { return read(path) }

func read(path string) (*Contents, error) { return readWith(cred.AllSchemes(), path) }

func readWith(schemes cred.Schemes, path string) (*Contents, error) {
	data, err := wholefile.Read(path, maxFileSize)
	if err != nil {
		return nil, err
	}
	c, err := parseWith(schemes, data)
	if loose, ok := errors.AsType[*looseBytes](err); ok && errors.Is(err, ErrUnrecognised) {
		if key, ok := barePublicKey(loose.data); ok {
			c = &Contents{}
			err = c.addPublicKeys(key)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return c, nil
}

// A file is one of those that a list of paths stands for.
type file struct {
	*Contents
	path string
	// listed says that it was found in a folder, not named itself.
	listed bool
}

// readAll reads files, and the files in folders that have one of the extensions.
// It does not descend further, and passes over hidden files as editors leave them.
func readAll(paths []string, extensions ...string) ([]file, error) {
	files, err := list(paths, extensions...)
	if err != nil {
		return nil, err
	}
	return files, readEach(files, read)
}

// list is the part of readAll that finds the files.
func list(paths []string, extensions ...string) ([]file, error) {
	return listMatching(paths, func(e fs.DirEntry) bool {
		return !e.IsDir() && slices.Contains(extensions, strings.ToLower(filepath.Ext(e.Name())))
	})
}

// listMatching takes from a folder the entries that match and are not hidden.
func listMatching(paths []string, match func(fs.DirEntry) bool) (files []file, err error) {
	for _, path := range paths {
		if path == "" { // as from a variable that is not set
			return nil, errors.New("the path of a key or credential is empty")
		}
		if info, err := os.Stat(path); err != nil || !info.IsDir() {
			files = append(files, file{path: path})
			continue
		}
		entries, err := os.ReadDir(path)
		if err != nil {
			return nil, err
		}
		for _, e := range entries {
			name := e.Name()
			if !strings.HasPrefix(name, ".") && match(e) {
				files = append(files, file{path: filepath.Join(path, name), listed: true})
			}
		}
	}
	return files, nil
}

// readEach uses every core, since validating the keys of a fleet takes seconds.
// Its error is that of the first file that fails.
func readEach(files []file, read func(path string) (*Contents, error)) error {
	workers := runtime.GOMAXPROCS(0)
	share := max(1, (len(files)+workers-1)/workers)
	errs := make([]error, workers)
	var wg sync.WaitGroup
	for w := 0; w*share < len(files); w++ {
		wg.Go(func() {
			for i := w * share; i < min(len(files), (w+1)*share) && errs[w] == nil; i++ {
				files[i].Contents, errs[w] = read(files[i].path)
			}
		})
	}
	wg.Wait()
	return cmp.Or(errs...)
}

// stem is the file's name up to its extensions, which stands in for a missing subject.
func (f file) stem() string {
	name := filepath.Base(f.path)
	return strings.TrimSuffix(strings.TrimSuffix(name, filepath.Ext(name)), ".pub")
}
