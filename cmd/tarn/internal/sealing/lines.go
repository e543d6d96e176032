package sealing

import (
	"bufio"
	"errors"
	"io"
	"io/fs"

	"github.com/tarn/tarn/abe"
)

// Lines writes each line of src to dst as a reading of the series, and passes the
// first reading under each header to began. If dst is a regular file, all that was
// sealed is on its disk whenever Lines waits for more.
//
// For input with no lines it writes a header alone, unless dst has content already:
// an empty file does not open, since it may be all that is left of a sealed object.
func Lines(dst io.Writer, src io.Reader, series *abe.Series, began func(abe.SealedReading)) error {
	sync := SyncerOf(dst)
	empty := true
	for reading, err := range series.SealLines(syncingReader{src, sync}) {
		if err != nil {
			return errors.Join(err, sync())
		}
		empty = false
		if reading.Number == 0 {
			began(reading)
		}
		// One write, so that a kill cannot come between the parts of a record.
		if _, err := dst.Write(reading.AppendRecord(nil)); err != nil {
			return err
		}
	}
	if empty && !hasContent(dst) {
		unused, err := series.Seal(nil)
		if err != nil {
			return err
		}
		began(unused)
		if _, err := dst.Write(unused.Header); err != nil {
			return err
		}
	}
	return sync()
}

func hasContent(dst io.Writer) bool {
	f, ok := dst.(interface{ Stat() (fs.FileInfo, error) })
	if !ok {
		return false
	}
	info, err := f.Stat()
	return err == nil && info.Mode().IsRegular() && info.Size() > 0
}

// SyncerOf returns what puts dst on its disk, or does nothing if dst is no regular file.
func SyncerOf(dst io.Writer) func() error {
	if f, ok := dst.(interface {
		Stat() (fs.FileInfo, error)
		Sync() error
	}); ok {
		info, err := f.Stat()
		if err != nil {
			return func() error { return err }
		}
		if info.Mode().IsRegular() {
			return f.Sync
		}
	}
	return func() error { return nil }
}

// A syncingReader syncs before it reads, so lines that arrive together share a sync.
type syncingReader struct {
	src  io.Reader
	sync func() error
}

func (r syncingReader) Read(p []byte) (int, error) {
	if err := r.sync(); err != nil {
		return 0, err
	}
	return r.src.Read(p)
}

// startSize is how much of a file may have to be seen to tell that it holds readings.
const startSize = 64 << 10

// PeekStart returns as much of src as [abe.BeginsRecords] needs, and a reader of all of it.
func PeekStart(src io.Reader) (start []byte, all *bufio.Reader, err error) {
	all = bufio.NewReaderSize(src, startSize)
	start, err = all.Peek(4)
	if _, known := abe.KindOf(start); err == nil && !known {
		start, err = all.Peek(startSize)
	}
	if err == io.EOF {
		err = nil
	}
	return start, all, err
}
