package messaging

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"
)

// The ways in which an exchange fails.
var (
	ErrTimeout      = errors.New("no answer")
	ErrReset        = errors.New("the peer rejected the message with a Reset")
	ErrUnreachable  = errors.New("nothing is listening there")
	ErrDisconnected = errors.New("connection lost")
)

// ErrQuiet is returned by [Exchange.Next] when the time that it was given has
// passed. The exchange goes on.
var ErrQuiet = errors.New("nothing yet")

// inboxSize is how many messages wait for an exchange's owner. Beyond that the
// oldest is dropped, which suits notifications: the newest supersedes the rest.
const inboxSize = 4

// An Exchange is a confirmable message and the answers to it. Its owner drives
// it, retransmissions included, by calling Next from one goroutine.
type Exchange struct {
	// Impatient makes reports of a closed port end the exchange in about one
	// AckTimeout. Otherwise they count as losses: the peer may be restarting.
	Impatient bool
	// PingIDs, if set, lets the message outlive its retransmissions while the peer
	// answers pings. Their message IDs come from here.
	PingIDs *IDs

	registration
	data []byte
	ping *ping // set while the peer is being asked whether it is there

	acked    bool
	began    time.Time
	sent     int           // transmissions
	retries  int           // in this round of them
	wait     time.Duration // from the last transmission to the next
	deadline time.Time     // of that wait
	lastErr  error         // why the last transmission is known to have failed
	arrived  time.Time     // when the latest message to leave the inbox came in
}

// Start sends a message as confirmable under the given ID. A request must have
// a token that no other open exchange on the socket has. The first retransmission
// waits for at least roundTrip, which may be zero.
func (r Remote) Start(m message.Message, id uint16, roundTrip time.Duration) (*Exchange, error) {
	c := r.conn
	m.Type, m.MessageID = message.Confirmable, int32(id)
	data, err := c.transport.encode(nil, m)
	if err != nil {
		return nil, err
	}
	x := &Exchange{data: data, acked: c.reliable, began: time.Now(), wait: c.Timers.firstWait(roundTrip)}
	x.register(r, m, make(inbox, inboxSize))
	if err := x.transmit(); err != nil {
		x.Close()
		return nil, err
	}
	return x, nil
}

func (x *Exchange) transmit() error {
	x.sent++
	x.deadline = time.Now().Add(x.wait)
	err := x.to.write(x.data)
	if isUnreachable(err) {
		// The report was about an earlier datagram, and this one was not sent.
		err = x.to.conn.transport.send(x.data, x.to)
	}
	x.lastErr = err
	if err != nil && (x.to.Reliable() || errors.Is(err, net.ErrClosed)) {
		return fmt.Errorf("%w: %w", ErrDisconnected, err)
	}
	return nil // Anything else is a loss: links come and go.
}

// Next returns the next response, or the empty acknowledgement that announces a
// separate one, or [ErrQuiet] at the given time if that is not zero.
//
// A response does not stop the retransmissions, for it may be forged. The owner
// can pass over it by calling Next again, or accept it with Settle or Close.
func (x *Exchange) Next(ctx context.Context, until time.Time) (message.Message, error) {
	for {
		wake := until
		retransmit := !x.acked && (wake.IsZero() || x.deadline.Before(wake))
		if retransmit {
			wake = x.deadline
		}
		m, err := x.receive(ctx, wake)
		switch {
		case errors.Is(err, ErrQuiet) && retransmit:
			if err := x.retransmit(); err != nil {
				return message.Message{}, err
			}
		case err != nil, m.Code != codes.Empty:
			return m, err
		case x.acked: // a duplicate, or an ICMP error about some other datagram
		case m.Type != message.Unset && m.MessageID != x.id:
			if err := x.ponged(); err != nil {
				return message.Message{}, err
			}
		case m.Type == message.Reset:
			return message.Message{}, ErrReset
		case m.Type == message.Acknowledgement:
			x.acked = true
			return m, nil
		default:
			x.lastErr = ErrUnreachable
			if x.Impatient {
				x.deadline = time.Now().Add(x.to.conn.Timers.AckTimeout / 4)
			}
		}
	}
}

func (x *Exchange) receive(ctx context.Context, until time.Time) (message.Message, error) {
	a, err := x.inbox.receive(ctx, x.to.conn, until)
	if err == nil {
		x.arrived = a.At
	}
	return a.Message, err
}

func (x *Exchange) retransmit() error {
	timers := x.to.conn.Timers
	switch {
	case x.retries < timers.MaxRetransmit:
		x.retries++
		x.wait = timers.nextWait(x.wait)
		err := x.transmit()
		if x.retries == timers.MaxRetransmit {
			x.startPinging()
		}
		return err
	case x.sendPing():
		return nil
	case x.lastErr != nil:
		return fmt.Errorf("%w after %d transmissions: %w", ErrTimeout, x.sent, x.lastErr)
	}
	return fmt.Errorf("%w after %d transmissions", ErrTimeout, x.sent)
}

// Arrived returns when the response that Next last returned came in.
func (x *Exchange) Arrived() time.Time { return x.arrived }

// RoundTrip returns how long that response took, unless it may answer a retransmission
// or came in a separate datagram (RFC 8085, Section 3.1.1).
func (x *Exchange) RoundTrip() (time.Duration, bool) {
	return x.arrived.Sub(x.began), x.sent == 1 && (!x.acked || x.to.Reliable())
}

// Prod sends the message once more, unless it has been acknowledged.
func (x *Exchange) Prod() {
	if !x.acked {
		x.sent++
		_ = x.to.write(x.data) // The next retransmission meets the same error.
	}
}

// Settle stops the retransmissions but leaves the exchange open for further
// responses, as an observation needs.
func (x *Exchange) Settle() { x.acked = true }

// Close ends the exchange. Later responses are rejected.
func (x *Exchange) Close() {
	x.unregister()
	x.stopPinging()
}

// Confirm sends a separate response or a notification, and waits until the peer
// has acknowledged it.
func (r Remote) Confirm(ctx context.Context, m message.Message, ids *IDs) error {
	r.conn.transport.awaitRoom()
	var id uint16
	for !r.Reliable() {
		var wait time.Duration
		if id, wait = ids.Next(r.conn.Timers.Lifetime()); wait == 0 {
			break
		}
		if err := Sleep(ctx, wait); err != nil {
			return err
		}
	}
	x, err := r.Start(m, id, 0)
	if err != nil {
		return err
	}
	defer x.Close()
	for !x.acked && err == nil {
		_, err = x.Next(ctx, time.Time{})
	}
	return err
}

// Sleep waits for d, or until the context ends.
func Sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
