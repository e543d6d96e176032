// Package listen reads a responder's addresses and opens its Sockets.
package listen

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"strconv"
	"strings"

	"github.com/tarn/tarn/coap/endpoint"
	"github.com/tarn/tarn/coap/uart"
	"github.com/tarn/tarn/internal/text/zone"
)

// A Place is an address to listen on, and the transports to serve there.
type Place struct {
	address  string
	udp, tcp bool
	line     *uart.Addr // in place of the others
}

// Parse reads HOST:PORT, for both transports, or a URL, for one.
func Parse(text string) (Place, error) {
	if rest, ok := strings.CutPrefix(text, uart.Scheme+"://"); ok {
		line, err := uart.ParseAddr(rest)
		if err != nil {
			return Place{}, endpoint.Invalid("cannot listen on %q: %v", text, err)
		}
		return Place{line: &line}, nil
	}
	p := Place{address: text, udp: true, tcp: true}
	if rest, ok := strings.CutPrefix(text, "coap://"); ok {
		p = Place{address: rest, udp: true}
	} else if rest, ok := strings.CutPrefix(text, "coap+tcp://"); ok {
		p = Place{address: rest, tcp: true}
	}
	p.address = zone.Unescape(p.address, p.udp != p.tcp)
	host, _, ok := splitAddress(p.address)
	if !ok {
		return p, endpoint.Invalid("cannot listen on %q: write HOST:PORT, as in 0.0.0.0:5683 or [::1]:5683, with coap:// or coap+tcp:// before it for one transport only", text)
	}
	if err := zone.Check(host); err != nil {
		return p, endpoint.Invalid("cannot listen on %q: %v", text, err)
	}
	return p, nil
}

func splitAddress(address string) (host string, port uint64, ok bool) {
	host, digits, err := net.SplitHostPort(address)
	if err == nil {
		port, err = strconv.ParseUint(digits, 10, 16)
	}
	return host, port, err == nil && !strings.ContainsAny(host, "*/, ") // no wildcard, network or list
}

// MetricsAddress reads HOST:PORT. A port alone, unlike elsewhere, is on loopback.
func MetricsAddress(text string) (string, error) {
	if text == "" {
		return "", nil
	}
	address := zone.Unescape(text, false)
	if !strings.Contains(text, ":") {
		address = ":" + text
	}
	host, _, ok := splitAddress(address)
	if !ok {
		return "", endpoint.Invalid("--metrics takes PORT or HOST:PORT, not %q", text)
	}
	if err := zone.Check(host); err != nil {
		return "", endpoint.Invalid("--metrics: %v", err)
	}
	if host == "" {
		address = "127.0.0.1" + address
	}
	return address, nil
}

// Sockets are those of one Place. Either may be nil.
type Sockets struct {
	Datagrams net.PacketConn // UDP, or a serial line
	TCP       net.Listener
	zone      string // which the address of a TCP listener may lack
}

// portAttempts bounds the search for a port that is free for both transports.
const portAttempts = 20

// Open binds the sockets of p. A serial line reports to log.
func (p Place) Open(log *slog.Logger) (s Sockets, err error) {
	attempts := 1
	if _, port, ok := splitAddress(p.address); ok && port == 0 {
		attempts = portAttempts
	}
	for range attempts {
		if s, err = p.bind(log); err == nil {
			return s, nil
		}
	}
	return s, fmt.Errorf("cannot listen: %w", err)
}

func (p Place) bind(log *slog.Logger) (Sockets, error) {
	if p.line != nil {
		line, err := uart.Listen(*p.line, log)
		return Sockets{Datagrams: line}, err
	}
	var s Sockets
	address := p.address
	host, _, _ := splitAddress(address)
	_, s.zone, _ = strings.Cut(host, "%")
	if p.udp {
		udp, err := net.ListenPacket(family("udp", address), address)
		if err != nil {
			return Sockets{}, err
		}
		s.Datagrams, address = udp, udp.LocalAddr().String()
	}
	if p.tcp {
		tcp, err := net.Listen(family("tcp", p.address), address)
		if err != nil {
			return Sockets{}, errors.Join(err, s.Close())
		}
		s.TCP = tcp
	}
	return s, nil
}

// TCP opens a listener at an address from [MetricsAddress].
func TCP(address string) (net.Listener, error) { return net.Listen(family("tcp", address), address) }

// family keeps 0.0.0.0 to IPv4, where Go would open IPv6 as well.
func family(network, address string) string {
	if host, _, _ := splitAddress(address); host == "0.0.0.0" {
		return network + "4"
	}
	return network
}

// URLs returns the URL of each socket, UDP first.
func (s Sockets) URLs() (urls []string) {
	if s.Datagrams != nil {
		if line, ok := s.Datagrams.LocalAddr().(uart.Addr); ok {
			return []string{uart.Scheme + "://" + line.String()}
		}
		urls = append(urls, (&url.URL{Scheme: "coap", Host: s.Datagrams.LocalAddr().String()}).String())
	}
	if s.TCP != nil {
		address := s.TCP.Addr()
		if tcp, ok := address.(*net.TCPAddr); ok && s.zone != "" {
			address = &net.TCPAddr{IP: tcp.IP, Port: tcp.Port, Zone: s.zone}
		}
		urls = append(urls, (&url.URL{Scheme: "coap+tcp", Host: address.String()}).String())
	}
	return urls
}

// Close does not mind if the server has closed them already.
func (s Sockets) Close() error {
	if s.Datagrams != nil {
		_ = s.Datagrams.Close()
	}
	if s.TCP != nil {
		_ = s.TCP.Close()
	}
	return nil
}
