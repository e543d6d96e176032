package messaging

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"
	"github.com/plgd-dev/go-coap/v3/tcp/coder"

	"github.com/tarn/tarn/internal/text/escape"
	"github.com/tarn/tarn/internal/wire/coapmsg"
)

const (
	// baseMessageSize is the Max-Message-Size until a CSM says otherwise (RFC 8323,
	// Section 5.3.1). Ours is maxFrame, which holds a post-quantum handshake's longest
	// message with a chain of three certificates.
	baseMessageSize = 1152
	maxFrame        = 32 << 10
	// No request is read while more than highWater bytes wait to be written, and
	// a peer that lets maxBacklog pile up is cut off.
	highWater  = 8 << 10
	maxBacklog = 1 << 20
	// A longer frame than this is rare before authentication.
	usualFrame = 8 << 10
	// StreamMemory is about what a stream holds while its peer is unauthenticated:
	// a usual frame, a backlog, a read buffer and two goroutines.
	StreamMemory = usualFrame + highWater + 16<<10
	// LongStreamMemory is the same with the longest frame each way.
	LongStreamMemory = StreamMemory + 2*maxFrame - usualFrame

	// lingerTime is how long a stream that is closing may take to flush.
	lingerTime = time.Second

	// The options of a CSM.
	optionMaxMessageSize    message.OptionID = 2
	optionBlockWiseTransfer message.OptionID = 4
)

// stream is the transport of RFC 8323, Section 3.
type stream struct {
	net.Conn
	timeout time.Duration

	mu      sync.Mutex // guards the rest
	drained sync.Cond
	backlog []byte
	writing bool
	closed  bool
}

// abilities are what a peer's CSMs have said.
type abilities struct {
	maxMessage int
	blockWise  bool
}

// Stream returns a Conn that speaks CoAP over TCP on conn.
func Stream(conn net.Conn, cfg Config) *Conn {
	if tcp, ok := conn.(*net.TCPConn); ok {
		// Go probes every 15 seconds. RFC 1122, Section 4.2.3.6 wants no probes unless the
		// application asks, for they would drop a peer that is asleep.
		keepAlive := net.KeepAliveConfig{Enable: cfg.KeepAlive > 0, Idle: cfg.KeepAlive, Interval: min(cfg.KeepAlive, 75*time.Second)}
		_ = tcp.SetKeepAliveConfig(keepAlive) // Some systems cannot set all of it.
	}
	s := &stream{Conn: conn, timeout: cfg.Timers.Lifetime()}
	s.drained.L = &s.mu
	c := newConn(s, cfg)
	c.reliable, c.peer, c.greeted = true, c.remote(conn.RemoteAddr()), make(chan struct{})
	c.abilities.Store(&abilities{maxMessage: baseMessageSize})
	csm := message.Message{Code: codes.CSM, Options: message.Options{{ID: optionBlockWiseTransfer}}}
	if cfg.Large {
		csm.Options = coapmsg.SetUint(csm.Options, optionMaxMessageSize, maxFrame)
	}
	c.peer.send(csm)
	return c
}

// learn takes in a CSM. What it leaves out stays as it was (RFC 8323, Section 5.3).
func (c *Conn) learn(csm message.Message) {
	peer := *c.abilities.Load()
	if size, ok := coapmsg.Uint(csm.Options, optionMaxMessageSize); ok {
		peer.maxMessage = int(min(size, maxFrame))
	}
	peer.blockWise = peer.blockWise || coapmsg.Has(csm.Options, optionBlockWiseTransfer)
	c.abilities.Store(&peer)
}

func (s *stream) receive(c *Conn) error {
	abort := func(err error) error {
		c.peer.send(message.Message{Code: codes.Abort, Payload: []byte(err.Error())})
		return err
	}
	r := bufio.NewReaderSize(s.Conn, 2<<10)
	for greeted := false; ; {
		data, err := c.readFrame(r)
		if errors.Is(err, errFrame) {
			return abort(err)
		} else if err != nil {
			return err
		}
		c.peer.tap(false, data)
		m := &Request{From: c.peer, data: data}
		err = m.decode(coder.DefaultCoder)
		switch {
		case err != nil:
			return abort(fmt.Errorf("%w: %w", errFrame, err))
		case m.Code == codes.Abort:
			return fmt.Errorf("the peer aborted the connection: %s", escape.Line(string(m.Payload)))
		case m.Code == codes.Empty: // It may come at any time (RFC 8323, Section 3.4).
		case !greeted && m.Code != codes.CSM:
			return abort(errors.New("the first message is not a CSM")) // RFC 8323, Section 3.3
		case coapmsg.Class(m.Code) == 7 && hasCritical(m.Options):
			return abort(errors.New("unknown critical signaling option")) // RFC 8323, Section 5.2
		case m.Code == codes.CSM:
			c.learn(m.Message)
			if !greeted {
				close(c.greeted)
			}
			greeted = true
		case m.Code == codes.Release:
			return errors.New("the peer released the connection")
		case m.Code == codes.Ping:
			s.awaitRoom()
			c.peer.send(message.Message{Code: codes.Pong, Token: m.Token})
		case isRequest(m.Code):
			// Responses are always read, or two peers could each wait for the other.
			s.awaitRoom()
			c.dispatch(m)
		default:
			c.dispatch(m)
		}
	}
}

func hasCritical(opts message.Options) bool {
	for _, o := range opts {
		if o.ID&1 == 1 {
			return true
		}
	}
	return false
}

var errFrame = errors.New("malformed frame")

func (c *Conn) readFrame(r *bufio.Reader) ([]byte, error) {
	var header coder.MessageHeader
	for n := 2; ; n++ {
		start, err := r.Peek(n)
		if err != nil {
			return nil, err
		}
		if _, err = coder.DefaultCoder.DecodeHeader(start, &header); err == nil {
			break
		} else if !errors.Is(err, message.ErrShortRead) {
			return nil, fmt.Errorf("%w: %w", errFrame, err)
		}
	}
	if header.MessageLength > maxFrame {
		return nil, fmt.Errorf("%w: %d bytes, and the limit is %d", errFrame, header.MessageLength, maxFrame)
	}
	c.noteFrame(int(header.MessageLength))
	data := make([]byte, header.MessageLength)
	_, err := io.ReadFull(r, data)
	return data, err
}

func (c *Conn) noteFrame(length int) {
	if length > usualFrame && c.reliable && c.LongFrame != nil {
		c.LongFrame(c)
	}
}

func (s *stream) encode(room []byte, m message.Message) ([]byte, error) {
	data := sized(room, coapmsg.Size(m)+2) // The header is at most two bytes longer.
	n, err := coder.DefaultCoder.Encode(m, data)
	if err != nil {
		return nil, err
	}
	return data[:n], nil
}

// send queues a frame, so that a peer that stops reading blocks no caller.
func (s *stream) send(data []byte, _ Remote) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return net.ErrClosed
	}
	s.backlog = append(s.backlog, data...)
	if !s.writing {
		s.writing = true
		go s.flush()
	}
	return nil
}

func (s *stream) cutOffIfStuck() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.backlog) > maxBacklog && !s.closed {
		s.closed = true
		s.drained.Broadcast()
		_ = s.Conn.Close() // The reader reports it.
	}
}

func (s *stream) flush() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.backlog) > 0 {
		data := s.backlog
		s.backlog = nil
		s.drained.Broadcast()
		if !s.closed {
			_ = s.SetWriteDeadline(time.Now().Add(s.timeout)) // If the socket is bad, Write says so.
		}
		s.mu.Unlock()
		_, err := s.Write(data)
		s.mu.Lock()
		if err != nil {
			s.closed, s.backlog = true, nil
		}
	}
	s.writing = false
	s.drained.Broadcast()
	if s.closed {
		_ = s.Conn.Close() // The reader reports it.
	}
}

func (s *stream) awaitRoom() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.backlog) > highWater && !s.closed {
		s.drained.Wait()
	}
}

// Close lets what is queued go out first, without waiting for it.
func (s *stream) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil
	}
	s.closed = true
	s.drained.Broadcast()
	if s.writing {
		return errors.Join(s.SetReadDeadline(time.Now()), s.SetWriteDeadline(time.Now().Add(lingerTime)))
	}
	return s.Conn.Close()
}
