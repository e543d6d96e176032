// Package coapmsg reads and builds CoAP messages, for every part that looks
// inside one. It does no I/O and keeps no state.
package coapmsg

import (
	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"
)

// HasBlock reports whether m has a Block1 or a Block2 option.
func HasBlock(m message.Message) bool {
	return Has(m.Options, message.Block1) || Has(m.Options, message.Block2)
}

// Size returns how many bytes a message takes as a datagram, at most.
func Size(m message.Message) int {
	size, previous := 4+len(m.Token)+1+len(m.Payload), message.OptionID(0)
	extension := func(n int) int {
		switch {
		case n < 13:
			return 0
		case n < 269:
			return 1
		}
		return 2
	}
	for _, o := range m.Options {
		size += 1 + extension(int(o.ID-previous)) + extension(len(o.Value)) + len(o.Value)
		previous = o.ID
	}
	return size
}

// IsProtected reports whether m has the OSCORE option.
func IsProtected(m message.Message) bool { return Has(m.Options, OSCORE) }

// EchoChallenge returns the response that asks for a request to be sent again
// with an Echo option (RFC 9175, Section 2.3).
func EchoChallenge(value []byte) message.Message {
	return message.Message{Code: codes.Unauthorized, Options: message.Options{{ID: Echo, Value: value}}}
}

// EchoOf returns a response's Echo option, and whether the response is a challenge.
func EchoOf(m message.Message) (value []byte, challenge bool) {
	value, _ = Get(m.Options, Echo)
	if len(value) == 0 || len(value) > 40 { // RFC 9175, Section 2.2.1
		return nil, false
	}
	return value, m.Code == codes.Unauthorized
}
