package exchange

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"github.com/plgd-dev/go-coap/v3/message"

	"github.com/tarn/tarn/coap/internal/congestion"
	"github.com/tarn/tarn/coap/internal/messaging"
	"github.com/tarn/tarn/coap/internal/route"
	"github.com/tarn/tarn/coap/internal/transfer"
	"github.com/tarn/tarn/internal/wire/coapmsg"
)

// Blocks is a transfer that lets its blocks be sent ahead.
type Blocks interface {
	// Span returns the blocks that may be sent now.
	Span() transfer.Span
	// Ahead returns the request for one of them, or false if it needs an ordinary request.
	Ahead(offset int64) (message.Message, bool)
}

// A Window gets the responses to a transfer's blocks before they are needed.
//
// It decides nothing about the transfer. Whatever is not a verified success makes it
// stop at that block, which its owner then sends as an ordinary request. A block that
// is lost is protected anew, so each response names its transmission, and no request
// is old enough to fall out of the server's replay window.
type Window struct {
	client     *Client
	maxSilence time.Duration
	idle       *time.Timer // ends the flight of an owner who does not come back

	mu      sync.Mutex // guards the rest
	stride  int64
	answers map[int64]message.Message // by offset, until the owner asks
	flight  *flight                   // nil while nothing is in flight
	contact time.Time                 // when a block last left or was answered
	// After a flight without a success, the next pause blocks go as ordinary requests.
	// That is half of backoff, which doubles with each such flight in a row.
	pause, backoff int
}

// A flight is one run of blocks, until something unusual ends it.
type flight struct {
	*route.Pipeline
	requests map[string]sentAhead // by token
	next     int64                // the first block that has not been sent
	stop     int64                // the first that needs an ordinary request
	answered bool                 // a block has had a verified success
}

type sentAhead struct {
	*Request
	congestion.Transmission
}

// NewWindow returns a window for one transfer. Close it when that ends. While the
// transfer moves, the server hears of it about every maxSilence at least.
func (c *Client) NewWindow(maxSilence time.Duration) *Window {
	return &Window{client: c, maxSilence: maxSilence, answers: map[int64]message.Message{}}
}

// Fetch returns the response to the block at the base of the transfer's span, and sends
// later blocks meanwhile. If it reports false, that block needs an ordinary request.
func (w *Window) Fetch(ctx context.Context, blocks Blocks) (message.Message, bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	span := blocks.Span()
	if span.Stride != w.stride {
		w.endFlight()
		clear(w.answers)
		w.stride = span.Stride
	}
	if w.flight == nil {
		w.startFlight(span)
	}
	if w.flight != nil && !w.awaitBase(ctx, blocks, span) {
		w.endFlight()
	}
	if time.Since(w.contact) > w.maxSilence {
		// A slow reader is working through the last answers, and the server would take
		// the transfer for abandoned. So this block is asked for again.
		w.endFlight()
		delete(w.answers, span.Base)
		w.contact = time.Now()
	}
	if w.flight != nil {
		w.idle.Reset(w.client.route.Timers().AckTimeout + 2*w.client.route.RoundTrip())
	}
	answer, ok := w.answers[span.Base]
	delete(w.answers, span.Base)
	return answer, ok
}

func (w *Window) startFlight(span transfer.Span) {
	if w.pause > 0 {
		w.pause--
		return
	}
	if !span.Holds(span.Base) {
		return
	}
	if pipeline, ok := w.client.route.Pipeline(); ok {
		w.flight = &flight{Pipeline: pipeline, requests: map[string]sentAhead{}, next: span.Base, stop: math.MaxInt64}
		w.idle = time.AfterFunc(time.Hour, w.endIdleFlight)
	}
}

// awaitBase goes on until the block at the base has been answered, and reports false if
// this flight will not get that far.
func (w *Window) awaitBase(ctx context.Context, blocks Blocks, span transfer.Span) bool {
	f := w.flight
	for {
		w.collect()
		if !f.Flight.Expire(time.Now()) || !w.fill(ctx, blocks, span) {
			return false
		}
		if _, ok := w.answers[span.Base]; ok {
			return true
		}
		if span.Base >= f.stop || f.Flight.Empty() {
			return false
		}
		arrival, err := f.Receive(ctx, f.Flight.Deadline())
		if err == nil {
			w.take(arrival)
		} else if !errors.Is(err, messaging.ErrQuiet) {
			return false
		}
	}
}

// fill sends as many blocks as the path allows, those that were lost first.
func (w *Window) fill(ctx context.Context, blocks Blocks, span transfer.Span) bool {
	f := w.flight
	for f.Flight.Room(time.Now()) > 0 {
		offset, lost := f.Flight.Lost()
		if !lost {
			if offset = f.next; offset >= f.stop || !span.Holds(offset) {
				break
			}
			f.next += span.Stride
		}
		if _, answered := w.answers[offset]; answered || offset < span.Base || offset >= f.stop {
			continue
		}
		m, ok := blocks.Ahead(offset)
		if !ok {
			f.stop = offset
		} else if !w.send(ctx, m, offset) {
			return false
		}
	}
	return true
}

// send waits while an ordinary request is unacknowledged, since that must stay within
// the server's replay window.
func (w *Window) send(ctx context.Context, m message.Message, offset int64) bool {
	slot, err := w.client.route.Acquire(ctx)
	if err != nil {
		return false
	}
	defer slot.Release()
	req, err := w.client.Protect(m, nil)
	if err != nil {
		return false
	}
	f := w.flight
	sent := time.Now()
	token, ok := f.Send(req.protected)
	if ok {
		f.requests[string(token)] = sentAhead{req, f.Flight.Send(offset, sent)}
		w.contact = sent
	}
	return ok
}

// collect takes what has arrived.
func (w *Window) collect() {
	for arrival, ok := w.flight.Poll(); ok; arrival, ok = w.flight.Poll() {
		w.take(arrival)
	}
}

func (w *Window) take(arrival messaging.Arrival) {
	f := w.flight
	sent, ok := f.requests[string(arrival.Token)]
	if !ok {
		return
	}
	verified, err := sent.verify(arrival.Message)
	if err != nil && !w.client.route.Remote().Reliable() {
		return // Anyone could have sent it. If nothing better comes, the block is lost.
	}
	for token, other := range f.requests {
		if other.Offset == sent.Offset {
			f.Forget(message.Token(token))
			delete(f.requests, token)
		}
	}
	f.Flight.Answer(sent.Transmission, arrival.At)
	if arrival.At.After(w.contact) {
		w.contact = arrival.At
	}
	var resp message.Message
	if err == nil {
		resp, err = sent.conclude(verified, nil)
	}
	if err != nil || coapmsg.Class(resp.Code) != 2 {
		f.stop = min(f.stop, sent.Offset)
		return
	}
	w.answers[sent.Offset], f.answered = resp, true
}

// endFlight ends the flight. The answers that have come are kept.
func (w *Window) endFlight() {
	f := w.flight
	if f == nil {
		return
	}
	w.collect()
	f.Close()
	w.idle.Stop()
	w.flight = nil
	if f.answered {
		w.backoff = 0
	} else {
		w.backoff = min(2*w.backoff+1, congestion.MaxWindow)
	}
	w.pause = w.backoff / 2
}

func (w *Window) endIdleFlight() {
	if w.mu.TryLock() { // Otherwise the owner is waiting in Fetch.
		defer w.mu.Unlock()
		w.endFlight()
	}
}

// Close has the responses that are still due rejected. It does nothing for a nil window.
func (w *Window) Close() {
	if w != nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.endFlight()
	}
}
