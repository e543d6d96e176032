package outbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/file/filelock"
	"github.com/tarn/tarn/internal/file/safefile"
	"github.com/tarn/tarn/internal/file/wholefile"
)

const (
	fileSuffix  = ".outbox"
	asideFolder = "aside"
	lockFile    = ".lock"

	blockSize = 4 << 10
	// lockPatience lets a process that was just killed finish dying.
	lockPatience = time.Second
)

// A folder holds numbered files, each a [sheet]. No file is ever changed in place: a reading
// is added by replacing the newest with a longer one, so a power cut leaves one or the other.
type folder struct {
	dir    string
	label  label
	limit  int64
	unlock func()
	write  func(path string, data []byte, perm fs.FileMode) error

	files          []file // oldest first
	next           uint64 // the number of the next file
	newest         *draft // of the last file, while more may be added to it
	waiting, aside int64  // the sizes of files, and of what is set aside
}

type file struct {
	number uint64
	size   int64 // in whole blocks
}

func (f file) name() string { return fmt.Sprintf("%016x%s", f.number, fileSuffix) }

func inBlocks(size int64) int64 { return (size + blockSize - 1) / blockSize * blockSize }

func openFolder(dir string, l label, limit int64) (*folder, error) {
	if err := makeFolder(dir); err != nil {
		return nil, err
	}
	unlock, err := filelock.TryLock(filepath.Join(dir, lockFile), lockPatience)
	if errors.Is(err, filelock.ErrHeld) {
		return nil, fmt.Errorf("the outbox %s is in use by another process", dir)
	} else if err != nil {
		return nil, err
	}
	f := &folder{dir: dir, label: l, limit: limit, unlock: unlock, write: safefile.Write}
	if err := f.survey(); err != nil {
		unlock()
		return nil, err
	}
	return f, nil
}

// makeFolder creates dir so that it outlasts a power cut. It refuses one in which other
// users could put readings of their own.
func makeFolder(dir string) error {
	if err := safefile.CheckFolder(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := filepath.Dir(filepath.Clean(dir))
	if _, err := os.Stat(parent); errors.Is(err, fs.ErrNotExist) && parent != filepath.Clean(dir) {
		if err := makeFolder(parent); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return safefile.SyncDir(parent)
}

// survey finds the files, and checks that they are for this collection and this program.
func (f *folder) survey() error {
	entries, err := os.ReadDir(f.dir) // in order of name, and so of number
	if err != nil {
		return err
	}
	for _, entry := range entries {
		number, _ := strconv.ParseUint(strings.TrimSuffix(entry.Name(), fileSuffix), 16, 63)
		if entry.Name() != (file{number: number}).name() {
			continue
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		found := file{number, inBlocks(info.Size())}
		f.files, f.next, f.waiting = append(f.files, found), number+1, f.waiting+found.size
	}
	if err := f.measureAside(); err != nil || f.empty() {
		return err
	}

	// A writer that is started for each reading fills a file as well as one that keeps running.
	last, err := f.read(f.files[len(f.files)-1])
	if errors.Is(err, errDamaged) {
		return nil
	}
	if err == nil && last.label == f.label {
		f.newest = &draft{label: f.label}
		for _, p := range last.parcels {
			f.newest.add(p)
		}
	}
	return err
}

func (f *folder) measureAside() error {
	entries, err := os.ReadDir(filepath.Join(f.dir, asideFolder))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	f.aside = 0
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil { // or a person has just removed it
			f.aside += inBlocks(info.Size())
		}
	}
	return nil
}

func (f *folder) empty() bool { return len(f.files) == 0 }

func (f *folder) path(of file) string { return filepath.Join(f.dir, of.name()) }

// add makes one write, with as many of the first parcels as fit a file and the limit.
func (f *folder) add(parcels []gateway.Parcel) (added int, _ error) {
	if err := checkParcel(parcels[0]); err != nil {
		return 0, err
	}
	target, d := file{number: f.next}, draft{label: f.label}
	if f.newest != nil && !f.newest.full() {
		target, d = f.files[len(f.files)-1], *f.newest
	}
	if f.aside > 0 {
		if err := f.measureAside(); err != nil {
			return 0, err
		}
	}
	room := f.limit - f.waiting - f.aside + target.size
	for _, p := range parcels {
		longer := d
		longer.add(p)
		if d.full() || checkParcel(p) != nil || inBlocks(longer.size()) > room {
			break
		}
		d, added = longer, added+1
	}
	if added == 0 {
		return 0, fmt.Errorf("%w: a reading of %d bytes does not fit its limit of %d, of which %d are set aside",
			ErrFull, len(parcels[0].Data), f.limit, f.aside)
	}

	if err := f.write(f.path(target), d.encode(), safefile.Secret); err != nil {
		return 0, err
	}
	if target.number == f.next {
		f.files, f.next = append(f.files, target), f.next+1
	}
	f.newest, f.files[len(f.files)-1].size = &d, inBlocks(d.size())
	f.waiting += inBlocks(d.size()) - target.size
	return added, nil
}

// take reads the file at an index, to which nothing is added from then on.
func (f *folder) take(index int) (sheet, error) {
	if index == len(f.files)-1 {
		f.newest = nil
	}
	return f.read(f.files[index])
}

// read returns what is whole in a file, even beside errDamaged.
func (f *folder) read(which file) (sheet, error) {
	data, err := wholefile.Read(f.path(which), maxSheetSize)
	if err != nil {
		return sheet{}, err
	}
	s, err := decodeSheet(data)
	if s.collection != "" && s.collection != f.label.collection {
		return sheet{}, fmt.Errorf("the outbox %s has readings for %s, so it cannot serve %s",
			f.dir, gateway.TargetOf(s.collection), gateway.TargetOf(f.label.collection))
	}
	if s.collection == "" { // the label is damaged
		s.label = f.label
	}
	if err != nil {
		return s, fmt.Errorf("%s: %w", f.path(which), err)
	}
	return s, nil
}

// removeOldest does not sync the folder: a file that a power cut brings back is only sent again.
func (f *folder) removeOldest() error {
	if err := os.Remove(f.path(f.files[0])); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	f.waiting, f.files = f.waiting-f.files[0].size, f.files[1:]
	return nil
}

// copyAside names the copy by its content, since numbers start again in an empty outbox.
func (f *folder) copyAside(damaged file) (path string, _ error) {
	data, err := wholefile.Read(f.path(damaged), maxSheetSize)
	if err != nil {
		return "", err
	}
	return f.writeAside(fmt.Sprintf("%s.%x.damaged", damaged.name(), checksum(data)), data)
}

func (f *folder) writeAside(name string, content []byte) (path string, _ error) {
	path = filepath.Join(f.dir, asideFolder, name)
	if err := makeFolder(filepath.Dir(path)); err != nil {
		return "", err
	}
	if err := f.write(path, content, safefile.Secret); err != nil {
		return "", err
	}
	return path, f.measureAside()
}
