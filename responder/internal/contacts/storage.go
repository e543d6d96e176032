package contacts

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"time"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/crypto/wallclock"
	"github.com/tarn/tarn/internal/file/safefile"
	"github.com/tarn/tarn/internal/file/wholefile"
)

const (
	// A table is saved every savePeriod, and after newsPeriod if it has a new peer or new
	// Details. A large one waits newsPerPeer for each, since it is written whole.
	savePeriod, newsPeriod, newsPerPeer = 5 * time.Minute, 2 * time.Second, 2 * time.Millisecond
	// lastSave is how long a responder that is stopping waits for the storage.
	lastSave = 5 * time.Second
)

// ErrDamaged reports stored contacts that cannot be read. The next save replaces them.
var ErrDamaged = errors.New("the record of contacts is damaged")

// A Storage keeps a Table between runs.
type Storage interface {
	// read returns no data if nothing has been written.
	read(context.Context) ([]byte, error)
	write(context.Context, []byte) error
}

// A File is a Storage at a path.
type File string

func (f File) read(context.Context) ([]byte, error) {
	data, err := wholefile.Read(string(f), maxSize)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

func (f File) write(_ context.Context, data []byte) error {
	return safefile.Write(string(f), data, safefile.Secret)
}

// Shared is the Storage of a fleet, so that a device is not silent to one gateway while it
// talks to another. If two save at once, the one that loses puts its part back the next time.
type Shared struct{ Store gateway.Store }

const sharedName = gateway.NotesPrefix + "peers"

func (s Shared) read(ctx context.Context) ([]byte, error) {
	o, body, err := s.Store.Get(ctx, sharedName)
	if errors.Is(err, gateway.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.NewSectionReader(body, 0, min(o.Size, maxSize)))
	return data, errors.Join(err, body.Close())
}

func (s Shared) write(ctx context.Context, data []byte) error {
	o := gateway.Object{Name: sharedName, Modified: time.Now()}
	rand.Read(o.Version[:])
	_, err := s.Store.Put(ctx, o, bytes.NewReader(data), gateway.PutOptions{})
	return err
}

// Load adds to the table what is stored.
func (t *Table) Load(ctx context.Context, from Storage) error {
	_, err := t.load(ctx, from)
	return err
}

func (t *Table) load(ctx context.Context, from Storage) (stored []byte, err error) {
	stored, err = from.read(ctx)
	if errors.Is(err, gateway.ErrDamaged) {
		return nil, fmt.Errorf("%w: %w", ErrDamaged, err)
	} else if err != nil {
		return nil, err
	}
	contacts, err := decode(stored)
	t.merge(contacts, wallclock.Now())
	return stored, err
}

// save loads, and then writes the table if the storage lacks any of it.
func (t *Table) save(ctx context.Context, to Storage) error {
	t.news.Store(false)
	t.touched.Store(false)
	stored, err := t.load(ctx, to)
	if err != nil && !errors.Is(err, ErrDamaged) {
		t.touched.Store(true)
		return err
	}
	all := t.All()
	if data := encode(all); len(all) > 0 && !bytes.Equal(data, stored) {
		if err := to.write(ctx, data); err != nil {
			t.touched.Store(true)
			return err
		}
	}
	return err
}

// Keep saves the table now and then, and once more when stop is called. A failure is logged.
func (t *Table) Keep(in Storage, log *slog.Logger) (stop func()) {
	save := func(ctx context.Context) {
		if err := t.save(ctx, in); err != nil && !errors.Is(err, context.Canceled) {
			log.Warn(`"tarn admin peers" may miss some contacts`, "error", err)
		}
	}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		for saved := time.Now(); ; {
			select {
			case <-ctx.Done():
				return
			case <-time.After(newsPeriod + time.Duration(t.size())*newsPerPeer):
			}
			if t.news.Load() || time.Since(saved) >= savePeriod {
				save(ctx)
				saved = time.Now()
			}
		}
	}()
	return func() {
		cancel()
		<-done
		if t.touched.Load() {
			ctx, cancel := context.WithTimeout(context.Background(), lastSave)
			defer cancel()
			save(ctx)
		}
	}
}
