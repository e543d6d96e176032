package transfer

import (
	"github.com/plgd-dev/go-coap/v3/message"

	"github.com/tarn/tarn/internal/wire/coapmsg"
)

// A window lets a client have several blocks of an inner transfer in flight. It is
// Tarn's own extension, and rests on the option [coapmsg.Window]:
//
//   - Empty in a request, it offers a window. Other stacks ignore it.
//   - In a response, it grants one: its value is how many bytes beyond that block the
//     client may send or ask for, once it has all answers up to there.
//   - With a value in a request, it marks that as sent ahead. The value is the offset
//     of the first block that has no answer yet.
//
// The first and last blocks are never sent ahead, and a request that is neither starts
// nor ends a handler. Whatever is unusual gets 4.08, and the client then sends that
// block as it would without a window. So a window changes how fast a transfer goes,
// and not what comes of it.

// Ahead reports whether m was sent ahead. Its sender never retransmits it.
func Ahead(m message.Message) bool {
	base, _ := coapmsg.Uint(m.Options, coapmsg.Window)
	return base > 0
}

// A Span is the part of a transfer that may be in flight: the blocks at Base, Base
// plus Stride and so on, that end no later than Limit.
type Span struct{ Base, Stride, Limit int64 }

// Holds reports whether the block at offset lies within the span.
// A span has no more blocks than a window, since the client keeps an answer to each.
func (s Span) Holds(offset int64) bool {
	return s.Stride > 0 && offset+s.Stride <= min(s.Limit, s.Base+datagramWindow*s.Stride)
}

// maxRoom bounds what a server can have its client hold.
const maxRoom = streamWindow * maxPlaintext

// minWindowBlock is the smallest block size that gets a window. Smaller ones are for
// frames with no byte to spare.
const minWindowBlock = 128

// worthWindow reports whether req should offer a window for the rest of a body, whose
// size may be 0 for unknown. A request that needs outer blocks cannot be sent ahead.
func worthWindow(fit Fit, req message.Message, blockSize int, offset, size int64) bool {
	const windowOption = 7
	return fit.Window && blockSize >= minWindowBlock && (size == 0 || size-offset > 3*int64(blockSize)) &&
		coapmsg.Size(req)+windowOption <= fit.Room
}

func withOffer(opts message.Options) message.Options { return coapmsg.SetUint(opts, coapmsg.Window, 0) }

func withBase(opts message.Options, base int64) message.Options {
	return coapmsg.SetUint(opts, coapmsg.Window, uint32(base))
}

func withRoom(opts message.Options, room int64) message.Options {
	return coapmsg.SetUint(opts, coapmsg.Window, uint32(max(room, 0)))
}

// roomOf returns the room that a response grants, and whether it does.
func roomOf(resp message.Message) (int64, bool) {
	room, ok := coapmsg.Uint(resp.Options, coapmsg.Window)
	return min(int64(room), maxRoom), ok
}

// Span returns what may be sent ahead. Call it after Next, whose block is at its base.
func (u *Upload) Span() Span {
	if !u.block.more {
		return Span{}
	}
	return Span{u.offset, int64(len(u.request.Payload)), u.limit}
}

// Ahead returns the request for a block of the span, or false if that block needs
// an ordinary request. Its payload is valid until the next call. If the response to the block at
// the base is not to be had this way, call Next again.
func (u *Upload) Ahead(offset int64) (message.Message, bool) {
	u.pending = false // Reading on moves the payload of u.request.
	data, more, err := u.body.at(u.offset, offset, len(u.request.Payload))
	m, b := u.request, u.block
	b.num = uint32(offset / int64(b.size))
	m.Options, m.Payload = withBase(withBlock(m.Options, message.Block1, b), u.offset), data
	return m, err == nil && more && b.num < maxBlocks
}

// Span returns what may be asked for ahead.
func (d *Download) Span() Span {
	span := Span{d.offset, int64(len(d.payload)), d.offset + d.room}
	if d.Size > 0 {
		span.Limit = min(span.Limit, d.Size-1)
	}
	return span
}

// Ahead returns the request for a block of the span, or false if that block needs
// an ordinary request.
func (d *Download) Ahead(offset int64) (message.Message, bool) {
	m, err := d.ask(offset)
	m.Options = withBase(m.Options, d.offset)
	return m, err == nil
}
