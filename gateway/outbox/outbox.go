// Package outbox keeps a writer's readings on disk until a gateway has acknowledged them.
//
// A reading that [Outbox.Add] has accepted outlasts a crash, a power cut and an outage of any
// length. It reaches its collection once, and after those that were accepted before it.
package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"syscall"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/gateway"
)

// The bounds of [Config.Limit], in bytes.
const (
	DefaultLimit = 64 << 20
	MinLimit     = 64 << 10
)

var (
	// ErrFull means that the outbox, or its disk, has no room for another reading.
	ErrFull = errors.New("the outbox is full")
	// ErrSetAside reports a reading that no gateway will take, or a file that is damaged.
	// It is kept in the folder "aside", and the readings after it are sent.
	ErrSetAside = errors.New("set aside")
	// ErrClosed means that [Outbox.Close] was called.
	ErrClosed = errors.New("the outbox is closed")
)

// Config has the settings of an outbox, all of which are optional.
type Config struct {
	// Series seals each reading before it is kept. Without it readings are kept and sent as they are.
	Series *abe.Series
	// Limit bounds the bytes on disk, with each file counted in blocks of 4 KiB. The
	// newest file is there twice for a moment, while it is replaced.
	Limit int64
	// Report is told what needs a person: [ErrFull] when a writer is first held back, each
	// [ErrSetAside], and each failure to send that the client has not waited out, such as
	// a refusal. The outbox then keeps its readings, and tries again after a minute. Report
	// must not call the outbox. By default it logs to [slog.Default].
	Report func(error)
}

// An Outbox is a folder of readings, which it sends in the background. It is safe for
// concurrent use, and only one process can have the folder open.
type Outbox struct {
	config Config
	to     *gateway.Collection

	adding  chan struct{} // a lock on Add, so that readings are kept in the order of their sealing
	hurry   chan struct{} // ends the sender's pause after a failure
	stop    context.CancelFunc
	stopped chan struct{}

	mu       sync.Mutex // guards what follows
	folder   *folder
	changed  chan struct{} // closed and replaced when a wait may be over
	failure  *error        // the sender's latest, at a new address each time
	heldBack bool          // since the outbox was last empty
	closed   bool
}

// Open opens the outbox in dir, which it creates if need be, and starts to send what is there.
// It refuses a folder that has readings for a collection of another name.
func Open(dir string, to *gateway.Collection, config Config) (*Outbox, error) {
	config.Limit = cmp.Or(config.Limit, DefaultLimit)
	if config.Limit < MinLimit {
		return nil, fmt.Errorf("an outbox needs a limit of at least %d bytes, not %d", MinLimit, config.Limit)
	}
	if config.Report == nil {
		config.Report = func(err error) { slog.Warn("outbox", "folder", dir, "problem", err) }
	}
	f, err := openFolder(dir, label{to.Name, to.ContentFormat}, config.Limit)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	o := &Outbox{
		config: config, to: to, folder: f, stop: stop,
		adding: make(chan struct{}, 1), hurry: make(chan struct{}, 1), stopped: make(chan struct{}), changed: make(chan struct{}),
	}
	go o.send(ctx)
	return o, nil
}

// Add accepts a reading: when it returns nil, the reading is on disk. It needs no gateway
// while there is room. A full outbox makes it wait until there is, until ctx ends, or until
// sending fails; then the error wraps [ErrFull].
func (o *Outbox) Add(ctx context.Context, reading []byte) error {
	_, err := o.add(ctx, func() ([]gateway.Parcel, error) {
		if o.config.Series == nil {
			return []gateway.Parcel{gateway.NewParcel(reading)}, nil
		}
		sealed, err := o.config.Series.Seal(reading)
		return []gateway.Parcel{gateway.ParcelOf(sealed)}, err
	})
	return err
}

// AddParcels is Add for entries that are ready to send, which share their writes to the disk.
// It returns how many of them, from the first, are accepted.
func (o *Outbox) AddParcels(ctx context.Context, parcels ...gateway.Parcel) (accepted int, _ error) {
	return o.add(ctx, func() ([]gateway.Parcel, error) { return parcels, nil })
}

func (o *Outbox) add(ctx context.Context, pack func() ([]gateway.Parcel, error)) (accepted int, _ error) {
	select {
	case o.adding <- struct{}{}: // A writer whose time is up is still served if it need not wait.
	default:
		select {
		case o.adding <- struct{}{}:
		case <-ctx.Done():
			return 0, context.Cause(ctx)
		}
	}
	defer func() { <-o.adding }()
	parcels, err := pack()
	if err != nil {
		return 0, err
	}

	o.mu.Lock()
	defer o.mu.Unlock()
	for accepted < len(parcels) {
		if o.closed {
			return accepted, ErrClosed
		}
		n, err := o.folder.add(parcels[accepted:])
		accepted += n
		switch {
		case err == nil:
			o.signal()
		case !errors.Is(err, ErrFull) && !errors.Is(err, syscall.ENOSPC), o.folder.empty(): // to send makes no room
			return accepted, err
		default:
			if err := o.awaitRoom(ctx); err != nil {
				return accepted, fmt.Errorf("%w: %w", ErrFull, err)
			}
		}
	}
	return accepted, nil
}

func (o *Outbox) awaitRoom(ctx context.Context) error {
	if !o.heldBack {
		o.heldBack = true
		o.config.Report(fmt.Errorf("%w, and takes no more until some of it is sent", ErrFull))
	}
	files := len(o.folder.files)
	return o.await(ctx, func() bool { return len(o.folder.files) < files })
}

// Flush waits until no reading is left to send. If sending fails it returns that error,
// and the readings stay.
func (o *Outbox) Flush(ctx context.Context) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.await(ctx, o.folder.empty)
}

// await waits for the sender to bring a state about, or to fail. The caller holds mu.
func (o *Outbox) await(ctx context.Context, done func() bool) error {
	for before := o.failure; !done(); {
		switch {
		case o.closed:
			return ErrClosed
		case o.failure != before:
			return *o.failure
		case ctx.Err() != nil:
			return context.Cause(ctx)
		}
		select {
		case o.hurry <- struct{}{}:
		default:
		}
		o.awaitChange(ctx)
	}
	return nil
}

// awaitChange releases mu until the next signal.
func (o *Outbox) awaitChange(ctx context.Context) {
	changed := o.changed
	o.mu.Unlock()
	defer o.mu.Lock()
	select {
	case <-changed:
	case <-ctx.Done():
	}
}

func (o *Outbox) signal() {
	close(o.changed)
	o.changed = make(chan struct{})
}

// Usage is what an outbox has on disk, in bytes as [Config.Limit] counts them.
type Usage struct {
	Waiting int64 // to be sent
	Aside   int64 // until a person removes it; see [ErrSetAside]
}

// Usage returns what the outbox holds now.
func (o *Outbox) Usage() Usage {
	o.mu.Lock()
	defer o.mu.Unlock()
	return Usage{Waiting: o.folder.waiting, Aside: o.folder.aside}
}

// Close stops sending and releases the folder. What has not been sent stays for the next
// Open, so call Flush first to wait for it. The collection's client stays open.
func (o *Outbox) Close() {
	o.stop()
	<-o.stopped
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.closed {
		o.closed = true
		o.folder.unlock()
		o.signal()
	}
}
