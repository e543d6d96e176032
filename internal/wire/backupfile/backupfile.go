// Package backupfile frames a backup. Package gateway says what the frames mean.
//
// A backup is its magic and then frames. Each frame ends with a digest of the
// digest before it and its own content, so a restore can trust what it has
// read so far, in its order, without holding it. docs/formats.md gives the
// format.
package backupfile

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"
)

const (
	magic   = "tarn-backup/"
	version = "2\n"
	// firstVersion has the same frames, with fewer fields.
	firstVersion = "1\n"

	// MaxFrame has room for the largest entry, with its name and times.
	MaxFrame = 516 << 10
)

// Errors of a Reader.
var (
	ErrDamaged = errors.New("the backup is damaged")
	ErrShort   = errors.New("the backup is cut short")
)

func chain(previous, content []byte) []byte {
	h := sha256.New()
	h.Write(previous)
	h.Write(content)
	return h.Sum(nil)
}

// A Writer writes frames. After an error it writes nothing more.
type Writer struct {
	w      *bufio.Writer
	err    error
	digest []byte
}

// NewWriter starts a backup.
func NewWriter(w io.Writer) *Writer {
	b := &Writer{w: bufio.NewWriter(w)}
	_, b.err = b.w.WriteString(magic + version)
	return b
}

// Frame writes content of at most MaxFrame bytes.
func (w *Writer) Frame(content []byte) {
	w.digest = chain(w.digest, content)
	for _, part := range [][]byte{binary.BigEndian.AppendUint32(nil, uint32(len(content))), content, w.digest} {
		if w.err == nil {
			_, w.err = w.w.Write(part)
		}
	}
}

// Err returns the first error so far.
func (w *Writer) Err() error { return w.err }

// Flush writes what is buffered, and returns the first error.
func (w *Writer) Flush() error { return cmp.Or(w.err, w.w.Flush()) }

// CheckStart refuses what is not a backup of a known version. It consumes nothing.
func CheckStart(r *bufio.Reader) error {
	start, err := r.Peek(len(magic + version))
	found, ok := strings.CutPrefix(string(start), magic)
	switch {
	case err != nil && err != io.EOF:
		return err
	case ok && (found == version || found == firstVersion):
		return nil
	case len(start) == 0:
		return errors.New("it is empty, and so not a Tarn backup")
	case bytes.HasPrefix(start, []byte("\x1f\x8b")):
		return errors.New("not a Tarn backup, but a gzip file; decompress it first")
	case ok && strings.HasSuffix(found, "\r"), bytes.HasPrefix(start, []byte("\xff\xfet\x00a\x00")), bytes.HasPrefix(start, []byte("\xef\xbb\xbftarn-back")):
		return fmt.Errorf("%w: it was copied as text, as by > in PowerShell; make it again with --out", ErrDamaged)
	case !ok:
		return errors.New("not a Tarn backup")
	case err != nil:
		return ErrShort
	}
	return fmt.Errorf("the backup has format %q, where this program reads %q", strings.TrimSpace(found), strings.TrimSpace(version))
}

// A Reader reads frames.
type Reader struct {
	Version int

	r      *bufio.Reader
	digest []byte
}

// NewReader reads the start of a backup.
func NewReader(r io.Reader) (*Reader, error) {
	buffered := bufio.NewReader(r)
	if err := CheckStart(buffered); err != nil {
		return nil, err
	}
	start, err := buffered.ReadString('\n')
	if err != nil {
		return nil, err
	}
	return &Reader{Version: int(start[len(magic)] - '0'), r: buffered}, nil
}

// Frame returns the content of the next frame, once its digest is verified.
func (r *Reader) Frame() ([]byte, error) {
	var prefix [4]byte
	if err := r.fill(prefix[:]); err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(prefix[:])
	if size > MaxFrame {
		return nil, ErrDamaged
	}
	frame := make([]byte, size+sha256.Size)
	if err := r.fill(frame); err != nil {
		return nil, err
	}
	r.digest = chain(r.digest, frame[:size])
	if !bytes.Equal(r.digest, frame[size:]) {
		return nil, ErrDamaged
	}
	return frame[:size], nil
}

func (r *Reader) fill(p []byte) error {
	_, err := io.ReadFull(r.r, p)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return ErrShort
	}
	return err
}

// End checks that nothing follows the last frame that was read.
func (r *Reader) End() error {
	if _, err := r.r.ReadByte(); err != io.EOF {
		return cmp.Or(err, errors.New("other data follows the backup"))
	}
	return nil
}
