package jetstream

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/store/internal/record"
)

// A full stream refuses every message, even those that record a deletion, but it can still be
// purged. So it holds a reserve: messages that are purged to make room for such a change.
// Nothing may grow until the reserve is back.

const (
	// A limit that is known is never passed, so one part of the reserve is enough for that.
	// A server lets the last writes overshoot max_file_store, and those must be made up for.
	reservePart, maxReserveParts = 128 << 10, 16
	// roomPatience is how long a gateway goes by its own count of the room that is left.
	roomPatience = time.Second
)

// price is what NATS stores: each message has its subject, and headers of a few hundred bytes.
var price record.Price = func(name string) (forName, forEntry int64) {
	subject := int64(len(tokens(name)))
	return 480 + subject + int64(len(name))*4/3, 500 + 2*subject
}

// isFull reports a message that a limit of the stream, the account or the server refused.
func isFull(err error) bool {
	const codeAccount, codeServer, codeStorage, codeStoreFailed natsjs.ErrorCode = 10002, 10023, 10047, 10077
	api, ok := errors.AsType[*natsjs.APIError](err)
	return ok && (slices.Contains([]natsjs.ErrorCode{codeAccount, codeServer, codeStorage}, api.ErrorCode) ||
		api.ErrorCode == codeStoreFailed && strings.Contains(api.Description, "maximum"))
}

// A gauge is what a gateway knows of the room in the stream.
type gauge struct {
	mu       sync.Mutex // guards the rest
	room     record.Room
	reserved bool
	read     time.Time
	since    int64 // bytes that this gateway has added since
}

// spend notes a write. The gauge is read again once those amount to much.
func (g *gauge) spend(n int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.since += n
}

func (g *gauge) forget() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.read = time.Time{}
}

// room returns the room that is left, and whether the reserve is there. It puts that back
// if it can.
func (s *Objects) room(ctx context.Context) (_ record.Room, reserved bool, err error) {
	g := &s.gauge
	g.mu.Lock()
	room, reserved, since := g.room, g.reserved, g.since
	current := reserved && time.Since(g.read) < roomPatience && since < 4*reservePart && (!room.Known || since < room.Bytes/8)
	g.mu.Unlock()
	if current {
		room.Bytes -= since
		return room, true, nil
	}
	if room, reserved, err = s.measureRoom(ctx); err != nil {
		return room, false, err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.room, g.reserved, g.read, g.since = room, reserved, time.Now(), 0
	return room, reserved, nil
}

func (s *Objects) measureRoom(ctx context.Context) (room record.Room, reserved bool, err error) {
	info, err := s.info(ctx, s.subjects.reserve(), 0)
	if err != nil {
		return room, false, err
	}
	parts := int(min(1+info.State.Bytes/4/reservePart, maxReserveParts))
	limit := s.serverLimit
	if own := info.Config.MaxBytes; own > 0 {
		limit = min(cmp.Or(limit, own), own)
	}
	if limit > 0 {
		room, parts = record.Room{Known: true, Bytes: limit - int64(info.State.Bytes)}, 1 //nolint:gosec // below 2^63
	}
	for n := 0; n < parts && err == nil; n++ {
		subject := s.subjects.reservePart(n)
		if info.State.Subjects[subject] > 0 {
			continue
		}
		room.Bytes -= reservePart
		if _, err = s.publish(ctx, replacing(&message{Subject: subject}, make([]byte, reservePart))); errors.Is(err, errRace) {
			err = nil // another gateway has put it back
		}
	}
	if isFull(err) {
		return room, false, nil
	}
	return room, err == nil, err
}

// whenFull handles the error of a write. If that frees room and the stream is full, it gives up
// the reserve and has the write tried again.
func (s *Objects) whenFull(ctx context.Context, err error, frees bool) error {
	if !isFull(err) {
		return err
	}
	s.gauge.forget()
	full := record.Unavailable(errors.Join(gateway.ErrFull, err))
	if !frees {
		return refuse(full)
	}
	reserve, err := s.last(ctx, s.subjects.reserve())
	if err != nil {
		return err
	}
	if reserve.Sequence == 0 {
		return refuse(full)
	}
	if err := s.stream.Purge(ctx, natsjs.WithPurgeSubject(s.subjects.reserve())); err != nil {
		return err
	}
	return errRace
}
