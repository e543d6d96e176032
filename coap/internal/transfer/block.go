// Package transfer moves bodies that are larger than a message (RFC 7959).
//
// It works on messages and not on sockets, so the one engine serves both outer
// transfers, which carry EDHOC messages, and inner ones, in which each block is
// protected by OSCORE (RFC 8613, Section 4.1.3.4).
//
// A client's transfers send nothing themselves. Each says which message is next
// and takes the response, so the caller decides how and how often to send it.
package transfer

import (
	"errors"
	"fmt"
	"math/bits"

	"github.com/plgd-dev/go-coap/v3/message"

	"github.com/tarn/tarn/internal/wire/coapmsg"
)

// maxBlocks is the most blocks that a body can have.
const maxBlocks = 1 << 20

// CheckSize returns an error unless n is a block size.
func CheckSize(n int) error {
	if n < coapmsg.MinBlockSize || n > coapmsg.MaxBlockSize || n&(n-1) != 0 {
		return fmt.Errorf("the block size %d is not a power of two from 16 to 1024", n)
	}
	return nil
}

// SizeWithin returns the largest block size of at most n bytes, or else the smallest.
func SizeWithin(n int) int {
	return 1 << (bits.Len(uint(min(max(n, coapmsg.MinBlockSize), coapmsg.MaxBlockSize))) - 1)
}

// sizeBeside returns the block size for the room that a message's options leave. If
// they leave none, it needs outer blocks anyway, and small inner ones would only
// repeat the options more often.
func sizeBeside(room int) int {
	if room < coapmsg.MinBlockSize {
		return coapmsg.MaxBlockSize
	}
	return SizeWithin(room)
}

// A Framing says what the transport allows beyond RFC 7959. Each value includes
// those before it.
type Framing int

// The framings.
const (
	Datagrams Framing = iota
	Stream            // the peer may send BERT blocks (RFC 8323, Section 6)
	Large             // a message in memory may be as long as the peer takes
	BERT              // the peer takes BERT blocks
)

// A Peer says what it takes.
type Peer interface {
	// Reliable reports whether it is reached by a stream.
	Reliable() bool
	// Large reports whether it takes messages beyond the base size.
	Large() bool
	// BERT reports whether it also takes BERT blocks.
	BERT() bool
}

// FramingOf returns what may be sent to a peer, and expected of it.
func FramingOf[P Peer](peer P) Framing {
	switch {
	case peer.BERT():
		return BERT
	case peer.Large():
		return Large
	case peer.Reliable():
		return Stream
	}
	return Datagrams
}

// maxPlaintext bounds a message with a BERT block. oscore.UsageLimit counts messages
// of up to this length, as DTLS 1.3 does.
const maxPlaintext = 1 << 14

// bertSize returns the longest BERT block that fits a message with the given room.
func bertSize(room int, opts message.Options) int {
	const added = 64 // for the options of the transfer, and Echo
	room = min(room, maxPlaintext-added-coapmsg.Size(message.Message{Options: opts}))
	return max(room/coapmsg.MaxBlockSize, 1) * coapmsg.MaxBlockSize
}

// A block is the value of a Block1 or Block2 option (RFC 7959, Section 2.2).
// The zero block stands for an absent option.
type block struct {
	num  uint32
	more bool
	size int
	// bert is set if the payload may be several times the size, which is then 1024.
	bert bool
}

// szxBERT is the size exponent that stands for BERT.
const szxBERT = 7

func (b block) present() bool { return b.size != 0 }
func (b block) offset() int64 { return int64(b.num) * int64(b.size) }

// within returns the block at the same offset whose size is at most the given one.
func (b block) within(size int) block {
	if size >= b.size {
		return b
	}
	return block{num: b.num * uint32(b.size/size), more: b.more, size: size}
}

// holds reports whether a payload of n bytes is what b describes. The size
// does not govern the last block (RFC 7959, Section 2.3).
func (b block) holds(n int) bool {
	return n == b.size || !b.more || b.bert && n > 0 && n%b.size == 0
}

var errBlockOption = errors.New("malformed Block option")

func getBlock(m message.Message, id message.OptionID) (block, error) {
	value, ok := coapmsg.Get(m.Options, id)
	if !ok {
		return block{}, nil
	}
	n, _ := coapmsg.Uint(m.Options, id)
	if len(value) > 3 {
		return block{}, errBlockOption
	}
	size := min(coapmsg.MinBlockSize<<(n&7), coapmsg.MaxBlockSize)
	return block{num: n >> 4, more: n&8 != 0, size: size, bert: n&7 == szxBERT}, nil
}

func withBlock(opts message.Options, id message.OptionID, b block) message.Options {
	n := b.num<<4 | uint32(bits.TrailingZeros(uint(b.size/coapmsg.MinBlockSize)))
	if b.more {
		n |= 8
	}
	if b.bert {
		n |= szxBERT
	}
	return coapmsg.SetUint(opts, id, n)
}

// withSize adds Size1 or Size2, if the size is known.
func withSize(opts message.Options, id message.OptionID, size int64) message.Options {
	if size <= 0 || size>>32 != 0 {
		return opts
	}
	return coapmsg.SetUint(opts, id, uint32(size))
}

// Unfinished reports whether m is a response with more blocks to follow.
func Unfinished(m message.Message) bool {
	b, _ := getBlock(m, message.Block2)
	return b.more
}

// Single reports whether m is a whole request for the start of a response, so
// that it can go straight to [Server.Respond].
func Single(m message.Message) bool {
	b1, b2, err := blocksOf(m, Stream)
	return err == nil && b1.num == 0 && !b1.more && b2.num == 0
}

// Starts reports whether m is a whole request, or the first block of one.
func Starts(m message.Message) bool {
	b, _ := getBlock(m, message.Block1)
	return b.num == 0 && !Continues(m)
}

// Continues reports whether m asks for a block of a response after the first.
func Continues(m message.Message) bool {
	b, _ := getBlock(m, message.Block2)
	return b.num > 0
}

// AskAtMost returns a request that asks for response blocks of at most n bytes,
// or for the smallest. It must not be one that [Continues].
func AskAtMost(m message.Message, n int) message.Message {
	size := SizeWithin(n)
	if b, err := getBlock(m, message.Block2); err == nil && (!b.present() || b.size > size) {
		m.Options = withBlock(m.Options, message.Block2, block{size: size})
	}
	return m
}

// Strip returns opts without the options that describe a transfer.
func Strip(opts message.Options) message.Options {
	return coapmsg.Without(opts, message.Block1, message.Block2, message.Size2, coapmsg.RequestTag)
}

func errTooManyBlocks(size int) error {
	return fmt.Errorf("the body is over the limit of %d blocks of %d bytes", maxBlocks, size)
}

// WithinReach has req ask for blocks that its sender can take, if its
// Max-Message-Size leaves less than a whole block for a payload.
func WithinReach(req message.Message, maxPayload int) message.Message {
	if maxPayload < coapmsg.MaxBlockSize && !Continues(req) {
		return AskAtMost(req, maxPayload)
	}
	return req
}
