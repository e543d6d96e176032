// Package feed reads what devices have sent to a gateway, and opens it.
//
// One loop serves a collection, an object, or everything under a prefix:
//
//	r := &feed.Reader{Client: client, Name: "trucks/", Keys: feed.Keys(key), CursorFile: "trucks.cursor"}
//	for reading, err := range r.Follow(ctx) {
//		if err != nil {
//			return err
//		}
//		fmt.Printf("%s: %s\n", reading.Name, reading.Data)
//	}
//
// [Reader.FollowTo] hands the readings to a [Sink] instead, such as the MQTT broker or
// the HTTP server of package forward.
//
// Each reading comes at least once, and those of one name come in order. A crash repeats
// up to 256 of them, and [Reading.ID] shows a repeat.
package feed

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/coap"
)

// A KeySource returns the keys to use now. A [Reader] asks at its start, and at most twice
// more for each page while some readings do not open. behind reports that one of those claims
// a later epoch than the keys, which any writer can do. An error ends the Reader's loop.
type KeySource func(ctx context.Context, behind bool) ([]abe.UserKey, error)

// Keys returns a KeySource of keys that never change.
func Keys(keys ...abe.UserKey) KeySource {
	return func(context.Context, bool) ([]abe.UserKey, error) { return keys, nil }
}

// A Sink takes readings from a [Reader].
type Sink interface {
	// Deliver returns how many of the readings, from the first, are safe with it, and an
	// error unless that is all. It must not keep the slice. A Reader that follows waits out
	// an error from [coap.TryLater], and then calls it with the rest. See also [ErrRejected].
	Deliver(ctx context.Context, readings []Reading) (taken int, err error)
}

// ErrRejected is for a [Sink] that will never take one reading, such as for its size. A writer
// can cause that at will, so the Reader offers a notice in its place (see [Reading.Rejected])
// and goes on. It stops only if that is rejected too, as it is by a sink that rejects everything.
var ErrRejected = errors.New("the reading was rejected")

// A DeliveryError is the failure of a [Sink], at the first reading that it did not take.
type DeliveryError struct {
	Name   string
	Cursor uint64
	Err    error
}

func (e *DeliveryError) Error() string { return e.Err.Error() }

func (e *DeliveryError) Unwrap() error { return e.Err }

// A Reader yields the readings of one feed, and keeps its place in it. Set the fields before
// the first call, and run one loop at a time. Each goes on where the last one ended.
type Reader struct {
	Client *coap.Client
	// Name is the path after /objects/, not percent-encoded. One that is empty or ends in
	// a slash stands for all names that start with it and that the peer may read.
	Name string
	// Keys is nil to yield all as it is stored, each series' header ahead of its readings.
	// Otherwise only what opens is yielded. What does not is tried again when the keys change.
	Keys KeySource
	// Origin, if it has Signers, is what each reading's signature must meet. Its name is taken to
	// be the reading's own, and no version comes after a higher one of that name. Without Keys it
	// yields what is signed and not sealed. The readings of a series are never signed.
	Origin abe.Origin

	// CursorFile, if set, keeps the place between runs. It is written once for the readings
	// that arrive together, after they have been dealt with.
	CursorFile string
	// HoldCursor leaves it to the caller to write that file, with [Reader.SaveCursor].
	HoldCursor bool
	// After is the cursor to start after, unless CursorFile has a later one.
	After uint64
	// Count, unless it is 0, ends each loop after so many readings.
	Count int
	// MaxObject is the size of the largest object to fetch, by default 64 MiB.
	MaxObject int64

	// Unopened is told of each reading that is passed over, without its Data. To stop ahead
	// of it, return an error. If nil, Warnf is told, once for a whole series.
	Unopened func(r Reading, cause error) error
	// Warnf is told of gaps, of rejected readings and of a store that was restored. If nil, [slog.Warn] is.
	Warnf func(format string, args ...any)

	cursor *cursor // nil until it has been loaded
}

// Read yields the readings that are there now. An error ends the sequence. A reading
// counts as dealt with when the loop's body goes on to the next, so the one at which
// it breaks or returns comes again.
func (r *Reader) Read(ctx context.Context) iter.Seq2[Reading, error] { return r.loop(ctx, false) }

// Follow is like Read, but goes on to yield what is written later. It waits out an outage as
// the client's [coap.Patience] says, even if it starts in one. The end of ctx is its error.
func (r *Reader) Follow(ctx context.Context) iter.Seq2[Reading, error] { return r.loop(ctx, true) }

// ReadTo is [Reader.Read] for a Sink. The place moves only past what that has taken.
func (r *Reader) ReadTo(ctx context.Context, to Sink) error { return r.run(ctx, to, false) }

// FollowTo is [Reader.Follow] for a Sink.
func (r *Reader) FollowTo(ctx context.Context, to Sink) error { return r.run(ctx, to, true) }

func (r *Reader) loop(ctx context.Context, live bool) iter.Seq2[Reading, error] {
	return func(yield func(Reading, error) bool) {
		body := &loopBody{yield: yield}
		if err := r.run(ctx, body, live); body.left {
			if !errors.Is(err, errLeft) {
				r.warnf("%v", err) // as when the place could not be saved
			}
		} else if err != nil {
			yield(Reading{}, err)
		}
	}
}

var errLeft = errors.New("the caller has left the loop")

// A loopBody is the body of a range statement as a Sink.
type loopBody struct {
	yield func(Reading, error) bool
	left  bool
}

func (b *loopBody) Deliver(_ context.Context, readings []Reading) (int, error) {
	for i, reading := range readings {
		if !b.yield(reading, nil) {
			b.left = true
			return i, errLeft
		}
	}
	return len(readings), nil
}

// Cursor returns that of the last entry or change that has been dealt with. It reads
// CursorFile if no loop has yet, and so shows early if that cannot be used.
func (r *Reader) Cursor() (uint64, error) {
	if r.cursor == nil {
		c := &cursor{name: r.Name, file: r.CursorFile}
		if err := c.load(); err != nil {
			return 0, err
		}
		if r.After > c.place.Cursor {
			c.place.Cursor, c.place.Check = r.After, ""
		}
		r.cursor = c
	}
	return r.cursor.place.Cursor, nil
}

// SaveCursor writes CursorFile, if the place has moved.
func (r *Reader) SaveCursor() error {
	if r.cursor == nil {
		return nil
	}
	return r.cursor.save()
}

func (r *Reader) warnf(format string, args ...any) {
	if r.Warnf != nil {
		r.Warnf(format, args...)
	} else {
		slog.Warn(fmt.Sprintf(format, args...), "feed", r.Name)
	}
}
