// Package download keeps what has arrived of an object beside the file that it is for, so
// that a later run can go on from there. docs/formats.md describes the files.
package download

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/tarn/tarn/internal/file/filelock"
	"github.com/tarn/tarn/internal/file/safefile"
)

// ChunkSize is how many bytes one checksum covers. Only whole chunks are kept.
const ChunkSize = 8 << 10

const (
	mark                         = "tarn-download/1\n"
	dataFile, sumsFile, lockFile = "data", "sums", "lock"
	headerSize                   = len(mark) + len(Identity{}) + 8
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// An Identity tells one version of an object from every other.
type Identity [sha256.Size]byte

// A Part is the start of an object, in a folder that only its user can enter.
//
// Nothing is synced while it grows. A checksum follows each chunk into another file, and
// a later run believes only the chunks whose checksums it finds to be right.
type Part struct {
	dir    string
	perm   fs.FileMode
	unlock func()

	data, sums *os.File // nil while nothing is kept
	of         Identity
	total      int64 // of the object
	size       int64
	checked    int64  // how much of size has checksums
	sum        uint32 // of the header and all the data
}

func folderFor(path string) string {
	name := sha256.Sum256([]byte(filepath.Base(path)))
	return filepath.Join(filepath.Dir(path), fmt.Sprintf(".tarn-%x.part", name[:8]))
}

// Exists reports whether an earlier run may have left a part for path.
func Exists(path string) bool {
	_, err := os.Lstat(folderFor(path))
	return err == nil
}

// Open returns the part for path, which is empty if none was left. A file made from it has
// at most the permissions perm. Open fails if another process is using the part.
func Open(path string, perm fs.FileMode) (_ *Part, err error) {
	p := &Part{dir: folderFor(path), perm: perm}
	if err := os.Mkdir(p.dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	if err := claim(p.dir); err != nil {
		return nil, err
	}
	p.unlock, err = filelock.TryLock(p.path(lockFile), 0)
	if err != nil {
		return nil, err
	}
	if p.load() != nil { // whatever is wrong, the object can be fetched again
		p.Discard()
	}
	return p, nil
}

// claim makes sure that dir is private and leads nowhere else. Its name is easy to guess, so
// another user could have prepared it, or an archive that this one has unpacked.
func claim(dir string) error {
	info, err := os.Lstat(dir)
	if err != nil {
		return err
	} else if !info.IsDir() || !isOwn(info) {
		return fmt.Errorf("%s is not a folder of this user's", dir)
	}
	_ = os.Chmod(dir, 0o700) // some file systems have no permissions
	for _, name := range []string{dataFile, sumsFile, lockFile} {
		path := filepath.Join(dir, name)
		if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
			return fmt.Errorf("%s is not a regular file", path)
		}
	}
	return nil
}

func (p *Part) path(name string) string { return filepath.Join(p.dir, name) }

// load keeps the chunks up to the first that is missing or damaged.
func (p *Part) load() (err error) {
	p.data, err = os.OpenFile(p.path(dataFile), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	p.sums, err = os.OpenFile(p.path(sumsFile), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	for _, f := range []*os.File{p.data, p.sums} {
		if info, err := f.Stat(); err != nil || hasOtherNames(info) {
			return errors.New("writing to it could change another file")
		}
	}
	sums, header := bufio.NewReader(p.sums), make([]byte, headerSize)
	if _, err := io.ReadFull(sums, header); err != nil || !bytes.HasPrefix(header, []byte(mark)) {
		return errors.New("not a part of a download")
	}
	p.of, p.sum = Identity(header[len(mark):]), crc32.Checksum(header, castagnoli)
	p.total = int64(binary.BigEndian.Uint64(header[headerSize-8:]))
	for chunk := make([]byte, ChunkSize); ; {
		var want uint32
		_, err := io.ReadFull(p.data, chunk)
		sum := crc32.Update(p.sum, castagnoli, chunk)
		if err != nil || binary.Read(sums, binary.BigEndian, &want) != nil || sum != want {
			break
		}
		p.size, p.sum = p.size+ChunkSize, sum
	}
	p.checked = p.size
	return errors.Join(cut(p.data, p.size), cut(p.sums, int64(len(header))+p.size/ChunkSize*crc32.Size))
}

func cut(f *os.File, size int64) error {
	_, err := f.Seek(size, io.SeekStart)
	return errors.Join(err, f.Truncate(size))
}

// Size returns how many bytes are kept.
func (p *Part) Size() int64 { return p.size }

// Total returns the size of the whole object.
func (p *Part) Total() int64 { return p.total }

// IsOf reports whether what is kept is the start of that object.
func (p *Part) IsOf(object Identity) bool { return p.size > 0 && p.of == object }

// Begin drops what is kept, and makes p ready for the first bytes of an object.
func (p *Part) Begin(object Identity, total int64) (err error) {
	const flags = os.O_RDWR | os.O_CREATE | os.O_EXCL
	p.Discard()
	p.data, err = safefile.OpenFile(p.path(dataFile), flags, p.perm|safefile.Secret)
	if err != nil {
		return err
	}
	p.sums, err = safefile.OpenFile(p.path(sumsFile), flags, safefile.Secret)
	if err != nil {
		return err
	}
	header := binary.BigEndian.AppendUint64(append([]byte(mark), object[:]...), uint64(total))
	p.of, p.total, p.sum = object, total, crc32.Checksum(header, castagnoli)
	_, err = p.sums.Write(header)
	return err
}

// Write adds the object's next bytes. A chunk gets its checksum once a byte follows it, so
// a later run always has something to ask for, and learns whether the object has changed.
func (p *Part) Write(b []byte) (int, error) {
	if n, err := p.data.Write(b); err != nil {
		return n, err
	}
	var sums []byte
	for rest := b; len(rest) > 0; {
		if p.size > p.checked && p.size%ChunkSize == 0 {
			sums, p.checked = binary.BigEndian.AppendUint32(sums, p.sum), p.size
		}
		n := min(int64(len(rest)), ChunkSize-p.size%ChunkSize)
		p.sum, p.size, rest = crc32.Update(p.sum, castagnoli, rest[:n]), p.size+n, rest[n:]
	}
	if len(sums) == 0 {
		return len(b), nil
	}
	_, err := p.sums.Write(sums)
	return len(b), err
}

// Kept returns a reader of the bytes that are kept now.
func (p *Part) Kept() io.Reader { return io.NewSectionReader(p.data, 0, p.size) }

// MoveTo makes what is kept the file at path, on disk and over any that is there.
func (p *Part) MoveTo(path string) error {
	if info, err := p.data.Stat(); err == nil && info.Mode().Perm()&^p.perm != 0 {
		_ = p.data.Chmod(info.Mode().Perm() & p.perm) // some file systems have no permissions
	}
	if err := errors.Join(p.data.Sync(), p.data.Close()); err != nil {
		return err
	}
	defer p.Discard()
	return safefile.Move(p.path(dataFile), path)
}

// Discard drops what is kept.
func (p *Part) Discard() {
	p.closeFiles()
	// If either stays, Begin fails, or a later Open finds it incomplete.
	_, _ = os.Remove(p.path(sumsFile)), os.Remove(p.path(dataFile))
	p.size, p.checked = 0, 0
}

func (p *Part) closeFiles() {
	_, _ = p.data.Close(), p.sums.Close() // the checksums show what did not reach the disk
	p.data, p.sums = nil, nil
}

// Close leaves the part for a later run, or removes its folder if that would gain nothing.
func (p *Part) Close() {
	if p.checked > 0 {
		p.closeFiles()
		p.unlock()
		return
	}
	p.Discard()
	err := os.Remove(p.path(lockFile))
	if p.unlock(); err != nil { // Windows removes no open file
		_ = os.Remove(p.path(lockFile))
	}
	_ = os.Remove(p.dir) // another run may have begun in it
}
