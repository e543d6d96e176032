package gateway

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/tarn/tarn/internal/cbor"
	"github.com/tarn/tarn/internal/wire/backupfile"
)

const (
	// A restore writes many names at once, so that they share the store's syncs. Each write
	// counts for its size within restoreMemory, and for at least minWrite.
	restoreMemory = 16 << 20
	minWrite      = 16 << 10
	// smallBody is the most that is read ahead. A larger body goes to the store as it is read.
	smallBody = 16 << 10
)

// Restore copies a backup into a store, of the same kind or another. It ignores
// quotas, and never replaces anything: a name or an entry that the store holds
// is skipped, so a restore that failed part way can be run again. Nothing that
// is damaged in the backup is stored. Entries keep their cursors, and those that
// are posted afterwards get none that a reader can have seen. A backup that lacks
// something is restored to its end, and then reported with an [*IncompleteError].
func Restore(ctx context.Context, store Store, r io.Reader) (Tally, error) {
	frames, err := backupfile.NewReader(r)
	if err != nil {
		return Tally{}, err
	}
	s := &restore{r: frames, store: store, memory: semaphore.NewWeighted(restoreMemory)}
	err = s.run(ctx)
	s.flush(ctx)
	s.writes.Wait()
	return s.tally, cmp.Or(s.failure, err, incomplete(s.omissions))
}

var errVoid = errors.New("the object is void")

type restore struct {
	r         *backupfile.Reader
	store     Store
	omissions []Omission

	collection *collectionRestore // that of the latest entry
	copying    bool               // the copy of a header may be among the writes

	memory *semaphore.Weighted
	writes sync.WaitGroup

	mu      sync.Mutex // guards the rest
	tally   Tally
	failure error
}

func (s *restore) run(ctx context.Context) error {
	for {
		kind, fields, err := s.frame()
		switch {
		case err != nil:
		case kind == frameObject:
			s.flush(ctx)
			err = s.object(ctx, fields)
		case kind == frameEntry:
			err = s.entry(ctx, fields)
		case kind == frameOmission:
			err = s.omission(fields)
		case kind != frameEnd:
			err = backupfile.ErrDamaged
		default:
			return s.r.End()
		}
		if err := cmp.Or(err, ctx.Err(), s.failed()); err != nil {
			return err
		}
	}
}

// start runs a write beside the others, once there is memory for it.
func (s *restore) start(size int, write func()) {
	weight := int64(max(size, minWrite))
	_ = s.memory.Acquire(context.Background(), weight) // the writes under way end with their context
	s.writes.Go(func() {
		defer s.memory.Release(weight)
		write()
	})
}

// report notes what came of writing to a name.
func (s *restore) report(name string, t Tally, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tally.add(name, t)
	if err != nil && s.failure == nil {
		s.failure = fmt.Errorf("restoring %q: %w", name, err)
	}
}

func (s *restore) failed() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failure
}

func (s *restore) frame() (kind uint64, fields *cbor.Reader, err error) {
	content, err := s.r.Frame()
	if err != nil {
		return 0, nil, err
	}
	fields = cbor.NewReader(content)
	return fields.Uint(), fields, nil
}

func (s *restore) omission(fields *cbor.Reader) error {
	s.omissions = append(s.omissions, Omission{Name: string(fields.Bytes()), Cause: string(fields.Bytes())})
	if fields.Close() != nil {
		return backupfile.ErrDamaged
	}
	return nil
}

// readCommon reverses beginFrame.
func (s *restore) readCommon(r *cbor.Reader) Object {
	o := Object{Name: string(r.Bytes()), Owner: Owner(r.FixedBytes(len(Owner{}))), Modified: r.Time(), Expires: r.Time()}
	if s.r.Version >= 2 {
		o.Mark = Mark{uint32(r.Uint()), r.Uint()} //nolint:gosec // as it was written
	}
	return o
}

// readEnd reverses endFrame.
func readEnd(r *cbor.Reader, owner Owner) (format Format, writer Owner) {
	if r.Peek() == cbor.Uint {
		format = Format{Number: uint16(r.Uint()), Stated: true} //nolint:gosec // as it was written
	}
	if r.Peek() == cbor.Bytes {
		return format, Owner(r.FixedBytes(len(writer)))
	}
	return format, owner
}

func (s *restore) object(ctx context.Context, fields *cbor.Reader) error {
	o := s.readCommon(fields)
	o.Version = Version(fields.FixedBytes(len(o.Version)))
	format, writer := readEnd(fields, o.Owner)
	o.Format = format
	if writer != o.Owner {
		o.Writers = o.Writers.With(0, writer)
	}
	if fields.Close() != nil {
		return backupfile.ErrDamaged
	}
	rest := &chunks{restore: s}
	start, err := io.ReadAll(io.LimitReader(rest, smallBody+1))
	switch {
	case errors.Is(err, errVoid):
	case err != nil:
		return fmt.Errorf("restoring %q: %w", o.Name, err)
	case len(start) > smallBody:
		s.put(ctx, o, io.MultiReader(bytes.NewReader(start), rest), &rest.size)
	default:
		s.copying = s.copying || strings.HasPrefix(o.Name, headersPrefix)
		s.start(len(start), func() { s.put(ctx, o, bytes.NewReader(start), &rest.size) })
	}
	return nil
}

// put stores an object, whose size is known once its body has been read.
func (s *restore) put(ctx context.Context, o Object, body io.Reader, size *int64) {
	_, err := s.store.Put(ctx, o, body, PutOptions{IfAbsent: true, Restored: true})
	t := Tally{Objects: 1, Bytes: *size}
	if errors.Is(err, ErrConflict) {
		_, err = io.Copy(io.Discard, body)
		t = Tally{Skipped: 1}
	}
	if err == nil {
		s.report(o.Name, t, nil)
	} else if !errors.Is(err, errVoid) {
		s.report(o.Name, Tally{}, err)
	}
}

// chunks reads one object's body from the frames that follow its own.
type chunks struct {
	restore *restore
	pending []byte
	size    int64
	err     error
}

func (c *chunks) Read(p []byte) (int, error) {
	for len(c.pending) == 0 {
		if c.err != nil {
			return 0, c.err
		}
		c.pending, c.err = c.next()
	}
	n := copy(p, c.pending)
	c.pending, c.size = c.pending[n:], c.size+int64(n)
	return n, nil
}

func (c *chunks) next() ([]byte, error) {
	switch kind, fields, err := c.restore.frame(); {
	case err != nil:
		return nil, err
	case kind == frameWhole:
		return nil, io.EOF
	case kind == frameVoid:
		return nil, errVoid
	case kind == frameChunk:
		if chunk := fields.Bytes(); fields.Close() == nil {
			return chunk, nil
		}
	}
	return nil, backupfile.ErrDamaged
}
