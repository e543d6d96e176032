package initiator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/gateway/feed"
)

// An EntryError is the entry at which a reader stopped, without moving past it.
type EntryError struct {
	error
	Cursor uint64
	// Unwritten counts the entries before it that opened, but were dropped with the
	// output file. To move past Cursor would lose those too.
	Unwritten int
}

func (e *EntryError) Unwrap() error { return e.error }

// An entryCopy is one run over a feed. It tells the user what the reader meets.
type entryCopy struct {
	*receiver
	reader *feed.Reader
	live   bool
	sink   feed.Sink

	written, skipped int
	firstSkip        error
	// reported has the series that do not open, each of which gets one remark.
	reported map[abe.SeriesID]bool
	seals    map[feed.Seal]bool // those that have been described
}

// maxReported bounds that map, for an observer that runs for years.
const maxReported = 1 << 16

// newEntryCopy sends nothing yet, and fails if the cursor's file cannot be used.
func (r *receiver) newEntryCopy(live bool) (*entryCopy, error) {
	c := &entryCopy{receiver: r, live: live, reported: map[abe.SeriesID]bool{}, seals: map[feed.Seal]bool{}}
	c.reader = &feed.Reader{
		Client: r.conn.Client, Name: r.conn.Collection().Name,
		// What get writes to a file appears only at the end, and the cursor must not be ahead of it.
		CursorFile: r.CursorFile, HoldCursor: !live,
		After: r.After, Count: r.Count, MaxObject: r.MaxObject,
		Unopened: c.passOver,
		Warnf:    func(format string, args ...any) { r.conn.remarkf("warning: "+format, args...) },
	}
	if r.Opener != nil {
		c.reader.Origin = r.Opener.Origin()
	}
	if r.Opener != nil && len(r.Opener.Keys) > 0 {
		c.reader.Keys = r.currentKeys
	}
	_, err := c.reader.Cursor()
	return c, err
}

// currentKeys is a [feed.KeySource].
func (r *receiver) currentKeys(ctx context.Context, behind bool) ([]abe.UserKey, error) {
	if r.RefreshedKeys == nil {
		return r.Opener.Keys, nil
	}
	keys, err := r.RefreshedKeys(ctx, behind)
	if err == nil && len(keys) > 0 {
		r.Opener.Keys = keys
	}
	return r.Opener.Keys, err
}

// get writes the entries that are there now.
func (c *entryCopy) get(ctx context.Context) error {
	err := c.Out.Replace(func(w io.Writer) error { return c.copyTo(ctx, c.newLineSink(w)) })
	if stop, stopped := errors.AsType[*EntryError](err); stopped && c.written > 0 && !c.Out.IsStream() {
		stop.Unwritten = c.written
		return err
	} else if err != nil && !stopped {
		return err
	}
	return errors.Join(err, c.reader.SaveCursor())
}

// follow passes on those too that are added later.
func (c *entryCopy) follow(ctx context.Context) error {
	if c.To != nil {
		return c.copyTo(ctx, c.To)
	}
	return c.Out.Append(func(w io.Writer) error { return c.copyTo(ctx, c.newLineSink(w)) })
}

// copyTo runs the reader. It is an error if some entries do not open and none does.
func (c *entryCopy) copyTo(ctx context.Context, sink feed.Sink) error {
	run := c.reader.ReadTo
	if c.live {
		run = c.reader.FollowTo
	}
	c.sink = sink
	if err := run(ctx, c); err != nil && (!c.live || !errors.Is(ctx.Err(), context.Canceled)) {
		return err
	}
	if err := c.outcome(); err != nil {
		return err
	}
	cursor, err := c.reader.Cursor()
	c.conn.remarkf("entries: %d, passed over: %d, cursor: %d", c.written, c.skipped, cursor)
	return err
}

func (c *entryCopy) outcome() error {
	switch {
	case c.written > 0:
		return nil
	// Under a prefix that is usual, and a get that failed for it would never move its cursor.
	case c.firstSkip != nil && (!c.conn.isPrefix() || c.CursorFile == ""):
		return c.firstSkip
	// Otherwise a gateway could empty the output file, with status 0, by answering that a
	// signed object is an empty collection. With a cursor, a collection is what was asked for.
	case !c.live && !c.hasCursor() && c.Opener != nil && len(c.Opener.Signers) > 0:
		return fmt.Errorf("%w: the gateway has an empty collection under the name", abe.ErrSignature)
	}
	return nil
}

// Deliver implements [feed.Sink].
func (c *entryCopy) Deliver(ctx context.Context, readings []feed.Reading) (int, error) {
	taken, err := c.sink.Deliver(ctx, readings)
	c.written += taken
	for _, reading := range readings[:taken] {
		c.describeSeal(reading.Seal)
	}
	return taken, err
}

// describeSeal tells of each signature, and otherwise once of each kind of sealing, however
// the devices that use them take turns.
func (c *entryCopy) describeSeal(seal feed.Seal) {
	seal.Series = abe.SeriesID{}
	if c.Opener == nil || c.seals[seal] {
		return
	}
	if seal.Signature == nil {
		c.seals[seal] = true
	}
	c.describe(c.Opener.Describe(seal))
}

// passOver tells the user of an entry that did not open, or returns why to stop at it.
func (c *entryCopy) passOver(r feed.Reading, cause error) error {
	err := fmt.Errorf("%s: %w", c.label(r), cause)
	// Others' readings lie between, or nobody can open these.
	usual := errors.Is(cause, abe.ErrAccess) || errors.Is(cause, abe.ErrUnknownSeries)
	switch {
	case c.conn.isPrefix(): // one device must not hold up the rest
	case errors.Is(cause, abe.ErrLaterEpoch), // a refreshed key may open it
		!usual && !c.live: // an observer often runs unattended, so it reports damage and goes on
		return &EntryError{error: err, Cursor: r.Cursor}
	}
	c.skipped++
	c.firstSkip = cmp.Or(c.firstSkip, err)
	switch series := r.Seal.Series; {
	case !usual || series == abe.SeriesID{}:
		c.conn.remarkf("passed over (%d so far): %v", c.skipped, err)
	case !c.reported[series]:
		if len(c.reported) == maxReported {
			clear(c.reported)
		}
		c.reported[series] = true
		c.conn.remarkf("passed over (%d so far), as the rest of its series will be: %v", c.skipped, err)
	}
	return nil
}

func (c *entryCopy) label(r feed.Reading) string {
	switch {
	case r.Name == "":
		return fmt.Sprintf("changes up to cursor %d", r.Cursor)
	case r.Entry == "":
		return gateway.TargetOf(r.Name)
	case c.conn.isPrefix():
		return fmt.Sprintf("entry %q of %s", r.Entry, gateway.TargetOf(r.Name))
	}
	return fmt.Sprintf("entry %q", r.Entry)
}

// isPrefix reports whether the target stands for many names on a gateway.
func (c *Conn) isPrefix() bool {
	collection := c.Collection()
	return collection != nil && gateway.Feed{Name: collection.Name}.IsPrefix()
}
