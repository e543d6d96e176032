// Package zone reads the zone of an IPv6 address in both of its spellings:
// [fe80::1%eth0] as systems print it, and [fe80::1%25eth0] as in a URL (RFC 6874).
package zone

import (
	"fmt"
	"net/netip"
	"strings"
)

// EscapeURL returns a URL with its zone as net/url takes it.
func EscapeURL(url string) string {
	scheme, rest, _ := strings.Cut(url, "://")
	address, name, after, found := cut(rest)
	if !found || isEscaped(name) {
		return url
	}
	return scheme + "://" + address + "%25" + name + after
}

// Unescape returns HOST:PORT with its zone as package net takes it. A zone may be an
// interface's number, so %251 is interface 1 in a URL, and interface 251 elsewhere.
func Unescape(hostPort string, inURL bool) string {
	address, name, after, found := cut(hostPort)
	if !found || !isEscaped(name) || !inURL && strings.Trim(name, "0123456789") == "" {
		return hostPort
	}
	return address + "%" + name[len("25"):] + after
}

func isEscaped(name string) bool { return strings.HasPrefix(name, "25") && name != "25" }

// cut splits "[ADDRESS%NAME]..." into "[ADDRESS", "NAME" and "]...".
func cut(authority string) (address, name, after string, found bool) {
	end := strings.IndexAny(authority, "]/")
	if !strings.HasPrefix(authority, "[") || end < 0 {
		return "", "", "", false
	}
	address, name, found = strings.Cut(authority[:end], "%")
	return address, name, authority[end:], found
}

// Check refuses a link-local IPv6 address without a zone, for which the system
// would only say "invalid argument". It passes any other host.
func Check(host string) error {
	if ip, err := netip.ParseAddr(host); err == nil && ip.Is6() && !ip.Is4In6() && ip.IsLinkLocalUnicast() && ip.Zone() == "" {
		return fmt.Errorf("the link-local address %s needs a zone that names its interface, as in [%[1]s%%eth0]", ip)
	}
	return nil
}
