package messaging

import (
	"context"
	"fmt"
	"time"

	"github.com/plgd-dev/go-coap/v3/message"
)

// A registration has the answers to one message put in an inbox.
type registration struct {
	to    Remote
	id    int32
	token string // empty unless a response is expected
	inbox inbox
}

func (g *registration) register(to Remote, m message.Message, in inbox) {
	g.to, g.id, g.inbox = to, m.MessageID, in
	c := to.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	if isRequest(m.Code) {
		g.token = string(m.Token)
		c.byToken[g.token] = g
	}
	if !c.reliable {
		c.byID[idKey{to.endpoint, g.id}] = g
	}
}

func (g *registration) unregister() {
	c := g.to.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byToken[g.token] == g {
		delete(c.byToken, g.token)
	}
	if key := (idKey{g.to.endpoint, g.id}); c.byID[key] == g {
		delete(c.byID, key)
	}
}

// An inbox holds messages until their owner looks. When it is full the oldest is dropped.
type inbox chan *Arrival

// An Arrival is a message, and when it came in.
type Arrival struct {
	message.Message
	At time.Time
}

// deliver is called with the Conn locked, and so by one goroutine at a time.
func (in inbox) deliver(a *Arrival) {
	if len(in) == cap(in) {
		in.poll()
	}
	a.At = time.Now()
	in <- a
}

func (in inbox) poll() (Arrival, bool) {
	select {
	case a := <-in:
		return *a, true
	default:
		return Arrival{}, false
	}
}

// receive waits for a message, or returns [ErrQuiet] at the given time if that is not zero.
func (in inbox) receive(ctx context.Context, c *Conn, until time.Time) (Arrival, error) {
	if a, ok := in.poll(); ok { // A message that has arrived comes before a timeout or a closed socket.
		return a, nil
	}
	var timeout <-chan time.Time
	if !until.IsZero() {
		timer := c.takeTimer(time.Until(until))
		defer c.returnTimer(timer)
		timeout = timer.C
	}
	select {
	case a := <-in:
		return *a, nil
	case <-timeout:
		return Arrival{}, ErrQuiet
	case <-ctx.Done():
		return Arrival{}, context.Cause(ctx)
	case <-c.done:
		if a, ok := in.poll(); ok {
			return a, nil
		}
		// The cause is quoted and not wrapped, as it may be io.EOF.
		return Arrival{}, fmt.Errorf("%w: %s", ErrDisconnected, c.err.Error())
	}
}

// takeTimer returns a running timer. Most sockets have one wait at a time, and so need only one.
func (c *Conn) takeTimer(d time.Duration) *time.Timer {
	timer := c.spareTimer.Swap(nil)
	if timer == nil {
		return time.NewTimer(d)
	}
	timer.Reset(d)
	return timer
}

func (c *Conn) returnTimer(timer *time.Timer) {
	timer.Stop()
	c.spareTimer.Store(timer)
}
