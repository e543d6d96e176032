// Package wholefile reads a file into memory, up to a limit. A regular file past the
// limit is refused unread. A pipe or a device is refused once it has given too much.
package wholefile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/tarn/tarn/internal/file/safefile"
	"github.com/tarn/tarn/internal/text/decode"
)

// StartSize is how much of a file a Check sees.
const StartSize = 64 << 10

// A Check refuses a file by its start. It is asked only about a file that goes on, so
// that the wrong one costs little memory even where the limit is high.
type Check func(start []byte) error

// Read returns the bytes of the file at path. Its errors are of type *fs.PathError.
func Read(path string, limit int64) ([]byte, error) { return ReadChecked(path, limit, nil) }

// ReadText is Read followed by [decode.Text].
func ReadText(path string, limit int64) ([]byte, error) {
	data, err := Read(path, limit)
	if err != nil {
		return nil, err
	}
	text, err := decode.Text(data)
	return text, inFile(path, err)
}

// ReadChecked is Read for a kind of file that can be large, and has a known start.
func ReadChecked(path string, limit int64, check Check) ([]byte, error) {
	data, _, err := ReadWithInfo(path, limit, check)
	return data, err
}

// ReadWithInfo is ReadChecked, and also describes the very file that it read.
func ReadWithInfo(path string, limit int64, check Check) ([]byte, fs.FileInfo, error) {
	f, err := safefile.Open(path)
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = f.Close() }() // it was only read
	info, _ := f.Stat()              // nil for a device that cannot tell
	data, err := ReadFrom(f, Remaining(f), limit, check)
	return data, info, inFile(path, err)
}

func inFile(path string, err error) error {
	if _, named := errors.AsType[*fs.PathError](err); err == nil || named {
		return err
	}
	return &fs.PathError{Op: "read", Path: path, Err: err}
}

// Remaining returns how many bytes are left to read in f, or -1 if only reading can tell.
func Remaining(f *os.File) int64 {
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() || info.Size() == 0 { // files under /proc claim to be empty
		return -1
	}
	offset, err := f.Seek(0, io.SeekCurrent)
	if err != nil {
		return -1
	}
	return info.Size() - offset
}

// ReadFrom is ReadChecked for a file that is open, of which size bytes are left as far
// as [Remaining] knows. check may be nil.
func ReadFrom(r io.Reader, size, limit int64, check Check) ([]byte, error) {
	if size > limit {
		return nil, tooLarge(limit)
	}
	start, err := io.ReadAll(io.LimitReader(r, StartSize))
	if err != nil {
		return nil, err
	}
	var whole io.Reader = bytes.NewReader(start)
	if len(start) == StartSize {
		if check != nil {
			if err := check(start); err != nil {
				return nil, err
			}
		}
		whole = io.MultiReader(whole, r)
	}
	return readPieces(whole, max(size, int64(len(start))), limit)
}

// readPieces is io.ReadAll without its copies. A file of the expected size is read in
// one piece, and one that passes the limit costs no more memory than the limit.
func readPieces(r io.Reader, expected, limit int64) ([]byte, error) {
	var pieces [][]byte
	var total int64
	for next := expected + 1; ; next = StartSize { // the extra byte shows the end
		piece := make([]byte, next)
		n, err := io.ReadFull(r, piece)
		pieces = append(pieces, piece[:n])
		total += int64(n)
		switch {
		case total > limit:
			return nil, tooLarge(limit)
		case err == nil:
		case !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF):
			return nil, err
		case len(pieces) == 1:
			return pieces[0], nil
		default:
			return bytes.Join(pieces, nil), nil
		}
	}
}

func tooLarge(limit int64) error {
	if limit%(1<<20) == 0 {
		return fmt.Errorf("larger than the limit of %d MiB for such a file", limit>>20)
	}
	return fmt.Errorf("larger than the limit of %d bytes for such a file", limit)
}
