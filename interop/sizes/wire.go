package sizes

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/internal/wire/coapmsg"
	"github.com/tarn/tarn/interop/link"
)

// patience is the retransmission timeout of every run. Nothing is lost in memory,
// so it need only be too long for a busy machine to reach.
const patience = time.Minute

// Datagrams returns what a coap.Client and a coap.Server send for Client.Connect:
// the handshake, and the protected request that confirms it if no message_4 does.
// A blockSize of zero is the default, 1024.
func Datagrams(s Setup, blockSize int) ([]link.Datagram, error) {
	return converse(s, blockSize, new(coap.ServeMux), func(ctx context.Context, c *coap.Client) error {
		_, err := c.Connect(ctx)
		return err
	})
}

// A Trip is an exchange on a link.
type Trip struct {
	BlockSize int
	Datagrams []link.Datagram
	link.Cost
}

// Fit finds the largest block size, from 1024 down to 16, at which all that run
// sends fits a link. If there is none, it returns the trip that comes closest,
// and an error that wraps its *link.FitError.
func Fit(l link.Link, run func(blockSize int) ([]link.Datagram, error)) (closest Trip, _ error) {
	var excess *link.FitError
	for size := coapmsg.MaxBlockSize; size >= coapmsg.MinBlockSize; size /= 2 {
		sent, err := run(size)
		if err != nil && excess != nil {
			return closest, fmt.Errorf("%w, and it fails with blocks of %d", excess, size)
		} else if err != nil {
			return Trip{}, err
		}
		cost, err := l.Cost(sent)
		e, unfit := errors.AsType[*link.FitError](err)
		if !unfit {
			return Trip{size, sent, cost}, err
		}
		if excess == nil || e.Size < excess.Size {
			closest, excess = Trip{BlockSize: size, Datagrams: sent}, e
		}
	}
	return closest, excess
}

// converse lets use drive a client against a server, and returns what passed.
func converse(s Setup, blockSize int, h coap.Handler, use func(context.Context, *coap.Client) error) ([]link.Datagram, error) {
	// The models of links take one datagram at a time, as a duty cycle does.
	transmission := coap.Transmission{BlockSize: blockSize, AckTimeout: patience, Window: 1}
	if err := transmission.Validate(); err != nil {
		return nil, err
	}
	pair, err := s.pair()
	if err != nil {
		return nil, err
	}
	w := new(wire)
	device, gateway := w.sockets()
	client := &coap.Client{
		Servers: []string{"coap://" + gateway.LocalAddr().String()}, Transmission: transmission,
		DialPacket: func(context.Context, string) (net.PacketConn, net.Addr, error) {
			return device, gateway.LocalAddr(), nil
		},
	}
	server := &coap.Server{Handler: h, Transmission: transmission}
	client.EDHOC, err = pair.Endpoint(edhoc.Initiator, s.Message4)
	if err != nil {
		return nil, err
	}
	server.EDHOC, err = pair.Endpoint(edhoc.Responder, s.Message4)
	if err != nil {
		return nil, err
	}
	if err := server.Start(); err != nil {
		return nil, err
	}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(gateway) }) // a failure shows at the client
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	err = errors.Join(use(ctx, client), client.Close(), server.Close())
	serving.Wait()
	return w.datagrams(), err
}

// A wire joins two sockets in memory, and notes each datagram.
type wire struct {
	mu  sync.Mutex
	log []link.Datagram
}

func (w *wire) datagrams() []link.Datagram {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log
}

func (w *wire) sockets() (device, gateway *socket) {
	open := func(host byte, up bool) *socket {
		const queue = 64 // longer than any flight
		address := &net.UDPAddr{IP: net.IP{127, 0, 0, host}, Port: coap.DefaultPort}
		return &socket{wire: w, up: up, address: address, in: make(chan []byte, queue), closed: make(chan struct{})}
	}
	device, gateway = open(2, true), open(1, false)
	device.peer, gateway.peer = gateway, device
	return device, gateway
}

// A socket is a net.PacketConn without deadlines.
type socket struct {
	wire    *wire
	peer    *socket
	up      bool
	address net.Addr
	in      chan []byte
	closed  chan struct{}
	closing sync.Once
}

func (s *socket) WriteTo(p []byte, _ net.Addr) (int, error) {
	s.wire.mu.Lock()
	s.wire.log = append(s.wire.log, link.Datagram{Size: len(p), Up: s.up})
	s.wire.mu.Unlock()
	select {
	case s.peer.in <- bytes.Clone(p):
	case <-s.peer.closed:
	}
	return len(p), nil
}

func (s *socket) ReadFrom(p []byte) (int, net.Addr, error) {
	select {
	case data := <-s.in:
		return copy(p, data), s.peer.address, nil
	case <-s.closed:
		return 0, nil, net.ErrClosed
	}
}

func (s *socket) Close() error {
	s.closing.Do(func() { close(s.closed) })
	return nil
}

func (s *socket) LocalAddr() net.Addr              { return s.address }
func (s *socket) SetDeadline(time.Time) error      { return os.ErrNoDeadline }
func (s *socket) SetReadDeadline(time.Time) error  { return os.ErrNoDeadline }
func (s *socket) SetWriteDeadline(time.Time) error { return os.ErrNoDeadline }
