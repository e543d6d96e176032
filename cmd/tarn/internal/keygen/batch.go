package keygen

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tarn/tarn/cmd/tarn/internal/devicelist"
	"github.com/tarn/tarn/internal/file/safefile"
)

const (
	// writersAtOnce lets many files share the file system's syncs.
	writersAtOnce = 32
	// maxFileName is in bytes, and holds on every common file system.
	maxFileName = 255
)

// A Device is a Request that passed Check, from a line of a list.
type Device struct {
	Request
	Line int
}

// A Batch is the files that a folder lacks for some devices.
type Batch struct {
	dir     string
	missing [][]File // by device, in the order in which to write them
}

// Prepare makes in memory all that dir lacks. A device's files that are there already stay, if
// they are what its request would make. The error is a [*devicelist.Faults], or that of ctx.
func Prepare(ctx context.Context, dir string, devices []Device, now time.Time) (*Batch, error) {
	b := &Batch{dir: dir, missing: make([][]File, len(devices))}
	names, errs := make([][]string, len(devices)), make([]error, len(devices))
	err := forEach(ctx, len(devices), runtime.GOMAXPROCS(0), func(i int) error {
		files, err := devices[i].generatePortable(now)
		if err == nil {
			names[i] = []string{files[0].Name, files[1].Name}
			b.missing[i], err = devices[i].complete(dir, files[0], files[1])
		}
		errs[i] = err
		return nil
	})
	if err != nil {
		return nil, err
	}
	var faults devicelist.Faults
	taken := map[string]int{}
	for i, d := range devices {
		faults.Add(d.Line, errs[i])
		for _, name := range names[i] {
			if line, ok := taken[devicelist.Fold(name)]; ok {
				faults.Add(d.Line, fmt.Errorf("the file %s is also that of line %d", name, line))
			}
			taken[devicelist.Fold(name)] = d.Line
		}
	}
	return b, faults.Err()
}

// Pending returns how many of the devices lack a file.
func (b *Batch) Pending() (n int) {
	for _, files := range b.missing {
		n += min(len(files), 1)
	}
	return n
}

// Write writes each device's secret key before its other file, which can be made from that.
// So after any failure, a new Batch finishes the job.
func (b *Batch) Write(ctx context.Context) error {
	if err := os.MkdirAll(b.dir, 0o700); err != nil {
		return err
	}
	return forEach(ctx, len(b.missing), writersAtOnce, func(i int) error {
		for _, file := range b.missing[i] {
			if err := file.WriteNew(b.dir); err != nil {
				return err
			}
		}
		return nil
	})
}

// WriteNew writes the file in dir, and fails with fs.ErrExist rather than replace one.
func (f File) WriteNew(dir string) error {
	perm := safefile.Public
	if f.Secret {
		perm = safefile.Secret
	}
	return safefile.WriteNew(filepath.Join(dir, f.Name), f.Data, perm)
}

func forEach(ctx context.Context, n, atOnce int, do func(i int) error) error {
	group, running := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	for i := 0; i < n && running.Err() == nil; i++ {
		group.Go(func() error { return do(i) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

func (r Request) generatePortable(now time.Time) ([]File, error) {
	files, err := r.Generate(now)
	if err != nil {
		return nil, err
	}
	for i := range files {
		files[i].Name = portable(files[i].Name)
		if len(files[i].Name) > maxFileName {
			return nil, errors.New("the name is too long for a file")
		}
	}
	return files, nil
}

// unportable matches what Windows and FAT forbid in a file's name, and the percent sign. At the
// start it matches a dot, which hides a file, a dash, and the names that Windows keeps for devices.
var unportable = regexp.MustCompile(`[%:*?"<>|]|^[.-]|^(?i:con|prn|aux|nul|com\d|lpt\d)\.`)

// portable percent-encodes what would keep a file from being copied or found. The credential
// inside keeps the device's name as it is.
func portable(name string) string {
	return unportable.ReplaceAllStringFunc(name, func(s string) string { return fmt.Sprintf("%%%02X%s", s[0], s[1:]) })
}
