package initiator

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/cmd/tarn/internal/sealing"
	"github.com/tarn/tarn/gateway/feed"
	"github.com/tarn/tarn/internal/test/must"
)

func TestNoEntryIsGluedToAHalfLine(t *testing.T) {
	for _, c := range []struct{ before, entry, want string }{
		{"", "73", "73\n"},
		{"72\n", "73", "72\n73\n"},
		{"73\n", "73", "73\n73\n"},
		{"7", "73", "73\n"},
		{"72\n7", "73", "72\n73\n"},
		{"72\n73", "73", "72\n73\n"},
		{"72\na\nb", "a\nbc", "72\na\nbc\n"},
		{"7\n7", "7\n73", "7\n7\n73\n"}, // the first line may be an earlier entry
		{"72\n17", "73", "72\n17\n73\n"},
		{"a long note 7", "73", "a long note 7\n73\n"},
		{"72\n\x00\x00", "73", "72\n\x00\x00\n73\n"},
	} {
		path := filepath.Join(t.TempDir(), "out")
		must.Succeed(t, os.WriteFile(path, []byte(c.before), 0o600))
		out := must.Get(os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0))
		_, err := (&lineSink{out: out, remarkf: t.Logf}).Deliver(t.Context(), []feed.Reading{{Data: []byte(c.entry)}})
		must.Succeed(t, errors.Join(err, out.Close()))
		if got := string(must.Get(os.ReadFile(path))); got != c.want {
			t.Errorf("%q and %q make %q, want %q", c.before, c.entry, got, c.want)
		}
	}
}

// A gateway may answer that an object is a collection with no entries.
func TestNothingDoesNotPassAsSigned(t *testing.T) {
	for after, want := range map[uint64]error{0: abe.ErrSignature, 7: nil} {
		r := &receiver{Reception: Reception{After: after, Opener: &sealing.Opener{Signers: []sealing.Signer{{Name: "vendor"}}}}}
		if err := (&entryCopy{receiver: r}).outcome(); !errors.Is(err, want) {
			t.Errorf("after cursor %d: got %v, want %v", after, err, want)
		}
	}
}

// A fillingDisk is a file that has room for so many more bytes, and counts its syncs.
type fillingDisk struct {
	*os.File
	room, syncs int
}

func (d *fillingDisk) Write(p []byte) (int, error) {
	n, err := d.File.Write(p[:min(len(p), d.room)])
	if d.room -= n; err == nil && n < len(p) {
		err = io.ErrShortWrite
	}
	return n, err
}

func (d *fillingDisk) Sync() error {
	d.syncs++
	return nil
}

// An observer is cut short at every byte of its output, and run again.
func TestPlaceIsSavedByThePageAndLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const all, pages = "71\n72\n7\n7\n7\n73\na\n", 2
		client := serveLines(t, strings.Fields(all)...)
		for room := range len(all) + 1 {
			dir := t.TempDir()
			run := func(room int) (syncs int, _ error) {
				disk := &fillingDisk{File: must.Get(os.OpenFile(filepath.Join(dir, "out"), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)), room: room}
				defer disk.Close()
				r := &feed.Reader{Client: client, Name: "a", CursorFile: filepath.Join(dir, "place"), Count: 3}
				sink := &lineSink{out: disk, durable: true, remarkf: t.Logf}
				err := r.ReadTo(t.Context(), sink)
				if r.Count = 0; err == nil {
					err = r.ReadTo(t.Context(), sink)
				}
				return disk.syncs, err
			}
			if syncs, err := run(room); (err == nil) != (room == len(all)) || syncs > pages {
				t.Errorf("with room for %d bytes: %d syncs, and %v", room, syncs, err)
			}
			must.Get(run(len(all)))
			got, due := string(must.Get(os.ReadFile(filepath.Join(dir, "out")))), all
			for line := range strings.Lines(got) {
				if due = strings.TrimPrefix(due, line); !slices.Contains(slices.Collect(strings.Lines(all)), line) {
					t.Errorf("after %d bytes, the output has the line %q", room, line)
				}
			}
			if due != "" {
				t.Errorf("after %d bytes, %q lacks %q", room, got, due)
			}
		}
	})
}

// A dyingDisk is a file that takes writes, and fails to sync after the first few.
type dyingDisk struct {
	*os.File
	syncs int
}

func (d *dyingDisk) Sync() error {
	if d.syncs--; d.syncs < 0 {
		return fs.ErrInvalid
	}
	return nil
}

func TestCursorNeverPassesWhatIsNotOnDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		disk := &dyingDisk{must.Get(os.Create(filepath.Join(dir, "out"))), 2}
		defer disk.Close()
		r := feed.Reader{Client: serveLines(t, "1", "2", "3", "4"), Name: "a", CursorFile: filepath.Join(dir, "place"), Count: 1}
		next := r
		var err error
		for range 3 {
			err = r.ReadTo(t.Context(), &lineSink{out: disk, durable: true, remarkf: t.Logf})
		}
		var due strings.Builder
		must.Succeed(t, next.ReadTo(t.Context(), &lineSink{out: &due}))
		if !errors.Is(err, fs.ErrInvalid) || due.String() != "3\n" {
			t.Errorf("got %v, and the file has %q next", err, &due)
		}
	})
}
