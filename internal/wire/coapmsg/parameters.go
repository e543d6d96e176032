package coapmsg

import "time"

// DefaultPort is CoAP's port, for UDP and TCP alike.
const DefaultPort = 5683

// The default transmission parameters (RFC 7252, Section 4.8).
const (
	DefaultAckTimeout    = 2 * time.Second
	DefaultMaxRetransmit = 4
)

// The range of block sizes (RFC 7959, Section 2.2).
const (
	MinBlockSize = 16
	MaxBlockSize = 1024
)

// TokenSize gives the 32 bits that RFC 7252, Section 5.3.1 asks for against
// spoofed responses. No fewer are safe, even on a thin link: the answers to a handshake
// and OSCORE's errors are not authenticated, so only the token keeps someone off the
// path from ending an exchange. A Request-Tag is as long.
const TokenSize = 4

// MaxChallenges is how often a client repeats one message with Echo. A proxy and the
// server may each ask, and a value may expire on the way.
const MaxChallenges = 3
