// Package uart carries CoAP over a serial port of a computer, in the frames of package
// slipmux. A server gives the result of [Listen] to its Serve, and a client sets its
// DialSerial to [Dial].
package uart

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"sync"
	"time"

	"go.bug.st/serial"

	"github.com/tarn/tarn/coap/internal/event"
	"github.com/tarn/tarn/coap/slipmux"
)

const (
	// queued is how many messages may wait, in each direction.
	queued = 16
	// reopenEvery is how often a listener looks for a port that has gone.
	reopenEvery = 250 * time.Millisecond
	// closeGrace is how long Close waits for the last messages to be written.
	closeGrace = time.Second
)

// A conn is a net.PacketConn with one peer.
type conn struct {
	addr     Addr
	log      *slog.Logger
	peerLog  *slog.Logger // for the lines that the device can cause at will
	received chan []byte
	outgoing chan []byte // whole frames

	ctx      context.Context // ends, with the cause, when the conn is closed or has failed
	end      context.CancelCauseFunc
	released chan struct{} // closed once the port is
}

func newConn(addr Addr, log *slog.Logger) *conn {
	if log == nil {
		log = slog.New(slog.DiscardHandler)
	}
	log = log.With("port", addr.Path)
	c := &conn{
		addr: addr, log: log, peerLog: event.RateLimited(log), released: make(chan struct{}),
		received: make(chan []byte, queued), outgoing: make(chan []byte, queued),
	}
	c.ctx, c.end = context.WithCancelCause(context.Background())
	return c
}

// Dial opens the line that [ParseAddr] makes of address. The result fails when the port does.
func Dial(_ context.Context, address string) (net.PacketConn, net.Addr, error) {
	addr, err := ParseAddr(address)
	if err != nil {
		return nil, nil, err
	}
	port, err := open(addr)
	if err != nil {
		return nil, nil, err
	}
	c := newConn(addr, nil)
	go func() {
		defer close(c.released)
		c.end(c.carry(port))
	}()
	return c, addr, nil
}

// Listen opens a line for a server. A port that is missing, now or later, is opened as
// soon as it appears, so a device may be unplugged. log, which may be nil, is told of
// that, and is given the device's diagnostic frames, a few a second at most.
func Listen(addr Addr, log *slog.Logger) (net.PacketConn, error) {
	port, err := open(addr)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	c := newConn(addr, log)
	go func() {
		defer close(c.released)
		for c.ctx.Err() == nil || port != nil {
			if port != nil {
				err = c.carry(port)
			}
			if c.ctx.Err() == nil {
				c.log.Warn("waiting for the serial port", "error", err)
			}
			port = c.reopen()
		}
	}()
	return c, nil
}

func open(addr Addr) (serial.Port, error) {
	port, err := serial.Open(addr.Path, &serial.Mode{BaudRate: addr.Baud})
	if portErr, ok := errors.AsType[*serial.PortError](err); ok && portErr.Code() == serial.PortNotFound {
		err = fs.ErrNotExist
	}
	if err != nil {
		return nil, fmt.Errorf("opening %s: %w", addr.Path, err)
	}
	return port, nil
}

// reopen returns nil if c is closed first.
func (c *conn) reopen() serial.Port {
	for {
		select {
		case <-c.ctx.Done():
			return nil
		case <-time.After(reopenEvery):
		}
		if port, err := open(c.addr); err == nil {
			c.log.Info("the serial port is open")
			return port
		}
	}
}

// carry moves frames both ways until the port fails or c is closed, and then closes
// the port. The library does not allow that during a write, so one goroutine does both.
func (c *conn) carry(port serial.Port) error {
	ctx, fail := context.WithCancelCause(c.ctx)
	var reader sync.WaitGroup
	reader.Go(func() { fail(c.read(ctx, port)) })
	for ctx.Err() == nil || len(c.outgoing) > 0 {
		select {
		case frame := <-c.outgoing:
			if _, err := port.Write(frame); err != nil {
				fail(err)
			}
		case <-ctx.Done():
		}
	}
	_ = port.Close() // The cause is the error to report.
	reader.Wait()
	return fmt.Errorf("%s: %w", c.addr.Path, context.Cause(ctx))
}

func (c *conn) read(ctx context.Context, port serial.Port) (err error) {
	defer func() {
		// The library waits with select(2), and panics on a descriptor above 1023.
		// A server with many connections must outlive that.
		if r := recover(); r != nil {
			err = fmt.Errorf("too many files are open to read a serial port: %v", r)
		}
	}()
	var decoder slipmux.Decoder
	buf := make([]byte, 4096)
	for {
		n, err := port.Read(buf)
		if err != nil {
			return err
		}
		damaged := decoder.Damaged
		for _, b := range buf[:n] {
			switch kind, content := decoder.Add(b); kind {
			case slipmux.CoAP:
				select {
				case c.received <- bytes.Clone(content):
				case <-ctx.Done():
				}
			case slipmux.Diagnostic:
				c.peerLog.Info("the device says", "text", string(bytes.TrimSpace(content)))
			case slipmux.None:
			}
		}
		if decoder.Damaged > damaged {
			c.peerLog.Debug("damaged frames on the serial line", "total", decoder.Damaged)
		}
	}
}

func (c *conn) ReadFrom(p []byte) (int, net.Addr, error) {
	select {
	case message := <-c.received:
		return copy(p, message), c.addr, nil
	case <-c.ctx.Done():
		return 0, nil, context.Cause(c.ctx)
	}
}

// WriteTo never waits: what the line has no room for is lost, as on any network.
func (c *conn) WriteTo(message []byte, _ net.Addr) (int, error) {
	if err := context.Cause(c.ctx); err != nil {
		return 0, err
	}
	if len(message) > slipmux.MaxMessage {
		return 0, slipmux.ErrTooLong
	}
	var frame []byte
	slipmux.Encode(message, func(b byte) { frame = append(frame, b) })
	select {
	case c.outgoing <- frame:
	default:
	}
	return len(message), nil
}

func (c *conn) Close() error {
	c.end(net.ErrClosed)
	select {
	case <-c.released:
	case <-time.After(closeGrace): // The port is closed when its write returns.
	}
	return nil
}

func (c *conn) LocalAddr() net.Addr { return c.addr }

// Package coap sets no deadlines.

func (*conn) SetDeadline(time.Time) error      { return errors.ErrUnsupported }
func (*conn) SetReadDeadline(time.Time) error  { return errors.ErrUnsupported }
func (*conn) SetWriteDeadline(time.Time) error { return errors.ErrUnsupported }
