package route

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"unicode"

	"github.com/plgd-dev/go-coap/v3/message"

	"github.com/tarn/tarn/internal/text/zone"
	"github.com/tarn/tarn/internal/wire/coapmsg"
)

const (
	schemeUDP  = "coap"
	schemeTCP  = "coap+tcp"
	schemeUART = "coap+uart" // draft-bormann-t2trg-slipmux
)

// An origin is a server as a URL names it.
type origin struct {
	scheme, host string
	port         uint16 // 0 for a serial line, whose host is the URL's whole authority
}

func (o origin) address() string { return net.JoinHostPort(o.host, strconv.Itoa(int(o.port))) }

func (o origin) String() string {
	if o.scheme == schemeUART {
		return o.scheme + "://" + o.host
	}
	return (&url.URL{Scheme: o.scheme, Host: o.address()}).String()
}

// options returns the outer options that name o (RFC 7252, Sections 6.4 and 5.10.2).
func (o origin) options(proxied bool) message.Options {
	if o.scheme == schemeUART {
		return nil // The port's name means nothing at the other end of the line.
	}
	var opts message.Options
	host := o.host
	ip, err := netip.ParseAddr(host)
	if ip.Is6() {
		host = "[" + ip.WithZone("").String() + "]"
	}
	if proxied || err != nil {
		opts = coapmsg.Set(opts, message.URIHost, []byte(host))
	}
	if proxied {
		opts = coapmsg.SetUint(opts, message.URIPort, uint32(o.port))
		opts = coapmsg.Set(opts, message.ProxyScheme, []byte(o.scheme))
	}
	return opts
}

// edhocURI returns the Proxy-Uri of o's EDHOC resource. A zone means nothing to a proxy.
func (o origin) edhocURI() []byte {
	o.host, _, _ = strings.Cut(o.host, "%")
	return []byte(o.String() + coapmsg.EDHOCResource.Path())
}

// SplitURL splits a coap://, coap+tcp:// or coap+uart:// URL into the URL of its server, and its path and query.
func SplitURL(rawURL string) (server, target string, err error) {
	o, target, err := parseURL(rawURL)
	if err != nil {
		return "", "", err
	}
	return o.String(), target, nil
}

func parseURL(rawURL string) (o origin, target string, err error) {
	fail := func(why string) error { return fmt.Errorf("URL %q %s", rawURL, why) }
	if !strings.Contains(rawURL, "://") {
		return o, "", fail("does not start with coap:// or coap+tcp://")
	}
	if rest, ok := strings.CutPrefix(rawURL, schemeUART+"://"); ok {
		return parseSerialURL(rawURL, rest)
	}
	u, err := url.Parse(zone.EscapeURL(rawURL))
	if err != nil {
		return o, "", fail(fmt.Sprintf("is malformed: %v", errors.Unwrap(err)))
	}
	port, err := strconv.ParseUint(cmp.Or(u.Port(), strconv.Itoa(coapmsg.DefaultPort)), 10, 16)
	switch {
	case u.Scheme == "coaps" || u.Scheme == "coaps+tcp":
		return o, "", fail("asks for (D)TLS; use coap:// or coap+tcp://, which OSCORE protects")
	case u.Scheme != schemeUDP && u.Scheme != schemeTCP:
		return o, "", fail("does not start with coap:// or coap+tcp://")
	case u.Hostname() == "" || len(u.Hostname()) > coapmsg.MaxSegment:
		return o, "", fail("has no valid host")
	case strings.Count(u.Host, ":") > 1 && u.Host[0] != '[':
		return o, "", fail("needs brackets around its IPv6 address")
	case err != nil || port == 0:
		return o, "", fail("has a port outside 1 to 65535")
	case u.User != nil:
		return o, "", fail("has a user name, which CoAP does not allow")
	case strings.Contains(rawURL, "#"):
		return o, "", fail("has a fragment, which CoAP does not allow; write # as %23")
	}
	o = origin{u.Scheme, u.Hostname(), uint16(port)}
	if !strings.Contains(o.host, "%") { // A zone is an interface's name.
		if strings.ContainsFunc(o.host, func(r rune) bool { return r > unicode.MaxASCII }) {
			return o, "", fail("has a host that is not in ASCII; use its xn-- form") // Lower-casing it could name another.
		}
		o.host = strings.ToLower(o.host)
	}
	if target = cmp.Or(u.EscapedPath(), "/"); u.RawQuery != "" {
		target += "?" + u.RawQuery
	}
	return o, target, nil
}

// parseSerialURL keeps the authority as it is, for net/url takes neither an escaped
// slash there nor a bit rate for a port.
func parseSerialURL(rawURL, rest string) (origin, string, error) {
	end := strings.IndexAny(rest+"/", "/?#")
	if end == 0 {
		return origin{}, "", fmt.Errorf("URL %q names no serial port, as coap+uart://ttyUSB0 does", rawURL)
	}
	_, target, err := parseURL(schemeUDP + "://port" + rest[end:])
	if err != nil {
		return origin{}, "", fmt.Errorf("URL %q has a malformed path, or a fragment", rawURL)
	}
	return origin{scheme: schemeUART, host: rest[:end]}, target, nil
}

// parseOrigin parses a URL that names only a server.
func parseOrigin(rawURL string) (origin, error) {
	o, target, err := parseURL(rawURL)
	if err == nil && target != "/" {
		err = fmt.Errorf("URL %q should name a server only, without a path", rawURL)
	}
	return o, err
}
