package messaging

import (
	"context"
	"encoding/binary"
	"hash/maphash"
	"net"
	"net/netip"
	"time"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"
)

// A Remote is a peer's address, with the socket by which it is reached.
type Remote struct {
	endpoint
	addr  net.Addr   // as a caller's own socket gave it; nil for a UDP socket
	local netip.Addr // the address that the peer wrote to, if the socket has several
}

type endpoint struct {
	conn *Conn
	ip   netip.AddrPort
	name string // for an address that is not IP
}

func (c *Conn) remote(addr net.Addr) Remote {
	r := Remote{endpoint: endpoint{conn: c}, addr: addr}
	if a, ok := addr.(interface{ AddrPort() netip.AddrPort }); ok {
		r.ip = unmap(a.AddrPort())
	} else if addr != nil {
		r.name = addr.String()
	}
	return r
}

func unmap(a netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(a.Addr().Unmap(), a.Port())
}

// Addr returns the peer's address, or nil for the zero Remote.
func (r Remote) Addr() net.Addr {
	if r.addr == nil && r.ip.IsValid() {
		return net.UDPAddrFromAddrPort(r.ip)
	}
	return r.addr
}

// LocalAddr returns the address of our socket.
func (r Remote) LocalAddr() net.Addr {
	bound := r.conn.transport.LocalAddr()
	if udp, ok := bound.(*net.UDPAddr); ok && r.local.IsValid() {
		return &net.UDPAddr{IP: r.local.Unmap().AsSlice(), Port: udp.Port}
	}
	return bound
}

// Conn returns the socket.
func (r Remote) Conn() *Conn { return r.conn }

// Reliable reports whether the peer is reached by a stream, which has no
// duplicates and cannot have a forged address.
func (r Remote) Reliable() bool { return r.conn != nil && r.conn.reliable }

// MaxMessage returns the longest message to send: the peer's Max-Message-Size on a
// stream, and otherwise what any IPv6 path carries in one piece.
func (r Remote) MaxMessage() int {
	const ipv6MTU, ipv6Header, udpHeader = 1280, 40, 8
	if !r.Reliable() {
		return ipv6MTU - ipv6Header - udpHeader
	}
	return r.conn.abilities.Load().maxMessage
}

// MaxPayload returns the longest payload to send, which is negative if none fits. It
// keeps the 128 bytes for a header and options that RFC 7252, Section 4.6 does.
func (r Remote) MaxPayload() int {
	if !r.Reliable() {
		return baseMessageSize - 128
	}
	return r.MaxMessage() - 128
}

// Large reports whether both ends of a stream take messages beyond the base size.
func (r Remote) Large() bool { return r.Reliable() && r.conn.Large && r.MaxMessage() > baseMessageSize }

// BERT reports whether both also take BERT blocks (RFC 8323, Section 5.3.2).
func (r Remote) BERT() bool { return r.Large() && r.conn.abilities.Load().blockWise }

// AwaitAbilities waits until the peer of a stream has said how long a message it takes,
// or has had the time to.
func (r Remote) AwaitAbilities(ctx context.Context) {
	if r.Reliable() && r.conn.Large {
		select {
		case <-r.conn.greeted:
		case <-r.conn.done:
		case <-ctx.Done():
		case <-time.After(2 * r.conn.Timers.AckTimeout):
		}
	}
}

// Is reports whether r and other are the same address on the same socket.
func (r Remote) Is(other Remote) bool { return r.endpoint == other.endpoint }

// SameHost reports whether r and other differ at most in their ports.
func (r Remote) SameHost(other Remote) bool {
	return r.ip.Addr() == other.ip.Addr() && r.name == other.name
}

// Site returns a string that is equal for remotes with one IPv4 address, or with IPv6
// addresses that share so many bits, whatever their ports and sockets.
func (r Remote) Site(ipv6Bits int) string {
	ip := r.ip.Addr()
	site, _ := ip.Prefix(min(ipv6Bits, ip.BitLen())) // It is zero for an address that is not IP.
	return site.String() + r.name
}

// Key returns a string that is equal for remotes that are.
func (r Remote) Key() string { return string(r.appendKey(make([]byte, 0, 64))) }

func (r Remote) appendKey(b []byte) []byte {
	b = binary.AppendUvarint(b, r.conn.serial)
	b, _ = r.ip.AppendBinary(b) // It never fails.
	return append(b, r.name...)
}

// Send sends a message once, as non-confirmable.
func (r Remote) Send(m message.Message, id int32) {
	m.Type, m.MessageID = message.NonConfirmable, id
	r.send(m)
}

func (r Remote) sendEmpty(t message.Type, id int32) {
	r.send(message.Message{Type: t, MessageID: id})
}

func (r Remote) send(m message.Message) {
	buffer := sendBuffers.Get().(*[]byte)
	defer sendBuffers.Put(buffer)
	data, _ := r.conn.transport.encode(*buffer, m) // What cannot be encoded is lost.
	r.SendEncoded(data)
}

// SendEncoded sends a datagram or a frame, if there is one. Nobody here waits on
// it, so a failure is a loss.
func (r Remote) SendEncoded(data []byte) {
	if len(data) > 0 {
		r.conn.noteFrame(len(data))
		r.conn.transport.cutOffIfStuck()
		_ = r.write(data)
	}
}

// SendInTurn is SendEncoded for a caller that can wait. A long frame waits until the
// peer has taken those before it, so that they cannot pile up.
func (r Remote) SendInTurn(data []byte) {
	if r.Reliable() && len(data) > 2*baseMessageSize {
		r.conn.turn.Lock()
		defer r.conn.turn.Unlock()
		r.conn.transport.awaitRoom()
	}
	r.SendEncoded(data)
}

func (r Remote) write(data []byte) error {
	r.tap(true, data)
	return r.conn.transport.send(data, r)
}

func (r Remote) tap(sent bool, data []byte) {
	if r.conn.Tap != nil {
		r.conn.Tap(sent, r, data)
	}
}

// A Request is a request as it arrived. It may be a duplicate.
type Request struct {
	Arrival // At is set only for a response, which is decoded in the same way.
	From    Remote
	data    []byte

	// Most requests fit here, and so take one allocation.
	usualOptions [4]message.Option
	usualData    [128]byte
}

// Size returns the number of bytes received.
func (r *Request) Size() int { return len(r.data) }

var seed = maphash.MakeSeed()

// Digest is the same for a datagram and its duplicates. It covers the whole
// datagram where RFC 7252, Section 4.5 asks only for the message ID, so that
// neither a forger nor a client that reuses IDs can make a request pass for
// another. The hash is keyed, which leaves collisions to chance.
func (r *Request) Digest() uint64 {
	return maphash.Comparable(seed, struct {
		endpoint
		sum uint64
	}{r.From.endpoint, maphash.Bytes(seed, r.data)})
}

// Confirmable reports whether the sender retransmits until it is acknowledged.
func (r *Request) Confirmable() bool {
	return !r.From.Reliable() && r.Type == message.Confirmable
}

// Reply sends a response once, piggybacked if the request is confirmable. The
// zero message is an empty acknowledgement.
//
// A non-confirmable response has the request's message ID. The peer does not repeat
// those, so they are unique for its address (RFC 7252, Section 4.4) with no state here.
func (r *Request) Reply(m message.Message) {
	if r.address(&m, r.MessageID) {
		r.From.send(m)
	}
}

// EncodeReply returns what Reply would send, or nil if that is nothing. A
// non-confirmable response gets the given ID.
func (r *Request) EncodeReply(m message.Message, id int32) []byte {
	if !r.address(&m, id) {
		return nil
	}
	data, _ := r.From.conn.transport.encode(nil, m) // What cannot be encoded is lost.
	return data
}

// address gives a response its header, and reports whether there is anything to send.
func (r *Request) address(m *message.Message, id int32) bool {
	if m.Code != codes.Empty {
		m.Token = r.Token
	}
	if r.Confirmable() {
		m.Type, m.MessageID = message.Acknowledgement, r.MessageID
		return true
	}
	m.Type, m.MessageID = message.NonConfirmable, id
	return m.Code != codes.Empty
}
