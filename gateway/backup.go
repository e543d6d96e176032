package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/tarn/tarn/internal/cbor"
	"github.com/tarn/tarn/internal/wire/backupfile"
)

const (
	backupChunk = 256 << 10 // the most of a body that one frame holds
	maxCause    = 8 << 10   // and of the text of an error
)

// The kinds of frame, which docs/formats.md describes.
const (
	frameObject = iota + 1 // followed by its chunks, then frameWhole or frameVoid
	frameChunk
	frameWhole
	frameVoid // the object changed, or failed, while it was read
	frameEntry
	frameEnd
	frameOmission
)

// A Tally counts what a backup or a restore has copied.
type Tally struct {
	Objects, Entries, Bytes int64
	// Skipped counts what a restore left out because the store had that name,
	// or that entry, already.
	Skipped int64
}

// add counts what was copied of one name. A [Clock]'s records and the copies of headers
// are in no listing, so they do not count.
func (t *Tally) add(name string, more Tally) {
	if !strings.HasPrefix(name, timelinePrefix) && !strings.HasPrefix(name, headersPrefix) {
		*t = Tally{t.Objects + more.Objects, t.Entries + more.Entries, t.Bytes + more.Bytes, t.Skipped + more.Skipped}
	}
}

// Backup writes every object and collection in a store to w, with its owner
// and its times. The store may be in use: each object is copied as it was at
// one moment, though not all at the same one.
//
// It goes on past what it cannot read, and then returns an [*IncompleteError].
// After that error w holds a backup that can be restored, and after no other.
func Backup(ctx context.Context, w io.Writer, store Store) (Tally, error) {
	b := &backup{w: backupfile.NewWriter(w), store: store}
	for o, err := range store.List(ctx, "") {
		if strings.HasPrefix(o.Name, NotesPrefix) {
			continue
		}
		if err == nil {
			err = b.copyName(ctx, o.Name)
		} else if !errors.Is(err, ErrDamaged) {
			return b.tally, err
		}
		if err := cmp.Or(b.w.Err(), ctx.Err()); err != nil {
			return b.tally, err
		}
		if err != nil {
			b.omit(o.Name, err.Error())
		}
	}
	b.w.Frame(cbor.AppendUint(nil, frameEnd))
	return b.tally, cmp.Or(b.w.Flush(), incomplete(b.omissions))
}

type backup struct {
	w         *backupfile.Writer
	store     Store
	tally     Tally
	omissions []Omission
}

// omit notes an omission in the backup too, or it would pass for whole on the day
// that it is needed.
func (b *backup) omit(name, cause string) {
	cause = cause[:min(len(cause), maxCause)]
	b.omissions = append(b.omissions, Omission{Name: name, Cause: cause})
	b.w.Frame(cbor.AppendBytes(cbor.AppendBytes(cbor.AppendUint(nil, frameOmission), []byte(name)), []byte(cause)))
}

// copyName copies what is under name now, starting again if it is replaced.
func (b *backup) copyName(ctx context.Context, name string) (failure error) {
	var failed Version
	for {
		o, body, err := b.store.Get(ctx, name)
		switch {
		case errors.Is(err, ErrNotFound):
			return nil
		case err != nil:
			return err
		case o.IsCollection():
			return errors.Join(b.copyCollection(ctx, o), body.Close())
		case failure != nil && o.Version == failed:
			return errors.Join(failure, body.Close())
		}
		failed, failure = o.Version, errors.Join(b.copyObject(o, body), body.Close())
		if failure == nil || b.w.Err() != nil {
			return b.w.Err()
		}
	}
}

func (b *backup) copyObject(o Object, body Body) error {
	frame := cbor.AppendBytes(beginFrame(frameObject, o), o.Version[:])
	b.w.Frame(endFrame(frame, o.Format, o.WriterOf(0), o.Owner))
	chunk := make([]byte, min(o.Size, backupChunk))
	for offset := int64(0); offset < o.Size && b.w.Err() == nil; offset += backupChunk {
		chunk = chunk[:min(o.Size-offset, backupChunk)]
		if n, err := body.ReadAt(chunk, offset); n < len(chunk) {
			b.w.Frame(cbor.AppendUint(nil, frameVoid))
			return err
		}
		b.w.Frame(cbor.AppendBytes(cbor.AppendUint(nil, frameChunk), chunk))
	}
	b.w.Frame(cbor.AppendUint(nil, frameWhole))
	b.tally.add(o.Name, Tally{Objects: 1, Bytes: o.Size})
	return nil
}

// copyCollection copies the entries that o counts, as far as they are still there.
func (b *backup) copyCollection(ctx context.Context, o Object) error {
	var damage error
	lost := 0
	for e, err := range b.store.Entries(ctx, o.Name, 0) {
		if errors.Is(err, ErrNotFound) || errors.Is(err, ErrConflict) || e.Cursor > o.Last {
			break // it has been deleted, or the rest came after the backup began
		}
		if errors.Is(err, ErrDamaged) && e.Cursor != 0 {
			damage, lost = cmp.Or(damage, err), lost+1
			continue
		}
		if err := cmp.Or(err, b.w.Err()); err != nil {
			return err
		}
		frame := beginFrame(frameEntry, Object{Name: o.Name, Owner: o.Owner, Modified: e.Added, Expires: e.Expires, Mark: e.Mark})
		frame = cbor.AppendBytes(cbor.AppendBytes(cbor.AppendUint(frame, e.Cursor), []byte(e.ID)), e.Data)
		b.w.Frame(endFrame(frame, e.Format, e.Writer, o.Owner))
		b.tally.add(o.Name, Tally{Entries: 1, Bytes: int64(len(e.Data))})
	}
	if damage != nil {
		return fmt.Errorf("%d of its %d entries: %w", lost, o.Count(), damage)
	}
	return nil
}

// beginFrame encodes the fields that objects and entries share.
func beginFrame(kind uint64, o Object) []byte {
	frame := cbor.AppendBytes(cbor.AppendUint(nil, kind), []byte(o.Name))
	frame = cbor.AppendBytes(frame, o.Owner[:])
	frame = cbor.AppendTime(cbor.AppendTime(frame, o.Modified), o.Expires)
	return cbor.AppendUint(cbor.AppendUint(frame, uint64(o.Mark.Feed)), o.Mark.Sequence)
}

// endFrame adds the fields that most objects and entries do without.
func endFrame(frame []byte, format Format, writer, owner Owner) []byte {
	if format.Stated {
		frame = cbor.AppendUint(frame, uint64(format.Number))
	}
	if writer != owner {
		frame = cbor.AppendBytes(frame, writer[:])
	}
	return frame
}
