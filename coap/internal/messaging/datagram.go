package messaging

import (
	"errors"
	"net"
	"sync"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"
	"github.com/plgd-dev/go-coap/v3/udp/coder"

	"github.com/tarn/tarn/internal/wire/coapmsg"
)

// A server takes the largest UDP datagram. A client never asks for more than a block,
// and is often a small device. Its buffer is most of what a short-lived one allocates.
var serverBuffers, clientBuffers = newBuffers(1 << 16), newBuffers(1 << 14)

func newBuffers(size int) *sync.Pool {
	return &sync.Pool{New: func() any { return new(make([]byte, size)) }}
}

// datagrams is the transport of RFC 7252.
type datagrams struct {
	net.PacketConn
	udp       *net.UDPConn // the same socket, if it is the standard one
	connected bool
	buffers   *sync.Pool
	control   []byte // for reading, if the socket is bound to every address
}

// Listening returns a Conn that talks to anyone who writes to pc.
func Listening(pc net.PacketConn, cfg Config) *Conn {
	udp, _ := pc.(*net.UDPConn)
	d := &datagrams{PacketConn: pc, udp: udp, buffers: serverBuffers}
	if udp != nil && udp.LocalAddr().(*net.UDPAddr).IP.IsUnspecified() && reportDestinations(udp) {
		d.control = make([]byte, controlSize)
	}
	return newConn(d, cfg)
}

// Dialed returns a Conn for talking to one peer. If pc is a connected UDP
// socket, exchanges learn when the peer's port is closed.
func Dialed(pc net.PacketConn, peer net.Addr, cfg Config) *Conn {
	udp, _ := pc.(*net.UDPConn)
	connected := udp != nil && udp.RemoteAddr() != nil
	c := newConn(&datagrams{PacketConn: pc, udp: udp, connected: connected, buffers: clientBuffers}, cfg)
	c.peer = c.remote(peer)
	return c
}

func (d *datagrams) receive(c *Conn) error {
	buffer := d.buffers.Get().(*[]byte)
	defer d.buffers.Put(buffer)
	buf := *buffer
	for {
		n, from, err := d.read(c, buf)
		switch {
		case err == nil:
			d.deliver(c, buf[:n], from)
		case isUnreachable(err):
			if d.connected {
				c.refused()
			}
		case !isOversize(err):
			return err
		}
	}
}

func (d *datagrams) read(c *Conn, buf []byte) (int, Remote, error) {
	if d.control != nil {
		n, controlLen, _, addr, err := d.udp.ReadMsgUDPAddrPort(buf, d.control)
		if err != nil {
			return 0, Remote{}, err
		}
		return n, Remote{endpoint: endpoint{conn: c, ip: unmap(addr)}, local: destination(d.control[:controlLen])}, nil
	}
	if d.connected {
		n, err := d.udp.Read(buf)
		return n, c.peer, err
	}
	if d.udp != nil {
		n, addr, err := d.udp.ReadFromUDPAddrPort(buf)
		return n, Remote{endpoint: endpoint{conn: c, ip: unmap(addr)}}, err
	}
	n, addr, err := d.ReadFrom(buf)
	if err != nil {
		return 0, Remote{}, err
	}
	return n, c.remote(addr), nil
}

func (d *datagrams) deliver(c *Conn, data []byte, from Remote) {
	from.tap(false, data)
	m := &Request{From: from}
	m.data = append(m.usualData[:0], data...) // The buffer is used again.
	err := m.decode(coder.DefaultCoder)
	switch {
	case errors.Is(err, coder.ErrMessageInvalidVersion), len(data) < 4:
		// Silently ignored (RFC 7252, Section 3).
	case err != nil, m.Code == codes.Empty && len(data) > 4:
		// A format error is rejected if confirmable (RFC 7252, Section 4.2).
		if m.Type == message.Confirmable {
			from.sendEmpty(message.Reset, m.MessageID)
		}
	default:
		c.dispatch(m)
	}
}

func (d *datagrams) encode(room []byte, m message.Message) ([]byte, error) {
	data := sized(room, coapmsg.Size(m))
	n, err := coder.DefaultCoder.Encode(m, data)
	if err != nil {
		return nil, err
	}
	return data[:n], nil
}

func (d *datagrams) send(data []byte, to Remote) (err error) {
	switch {
	case d.connected:
		_, err = d.udp.Write(data)
	case to.local.IsValid():
		_, _, err = d.udp.WriteMsgUDPAddrPort(data, sourceControl(to.local), to.ip)
	case d.udp != nil:
		_, err = d.udp.WriteToUDPAddrPort(data, to.ip)
	default:
		_, err = d.WriteTo(data, to.addr)
	}
	return err
}

func (*datagrams) awaitRoom()     {}
func (*datagrams) cutOffIfStuck() {}
