package proof

import (
	"crypto/sha256"
	"encoding/binary"
	"time"

	"github.com/plgd-dev/go-coap/v3/message"

	"github.com/tarn/tarn/coap/internal/messaging"
	"github.com/tarn/tarn/coap/internal/quota"
	"github.com/tarn/tarn/internal/wire/coapmsg"
)

// Withheld holds the responses that wait until their requests are repeated with
// an Echo option, so that the work for them is not done twice. It is safe for
// concurrent use.
type Withheld struct {
	table quota.Table[withheldKey, *message.Message]
}

type withheldKey struct {
	owner   string
	request uint64
}

// NewWithheld returns a table of so many bytes in all and for each owner, which
// drops its oldest responses when it is full. Call its Expire method regularly.
func NewWithheld(total, perOwner int, lifetime time.Duration) *Withheld {
	w := new(Withheld)
	w.table.Total.Bytes, w.table.PerOwner.Bytes, w.table.TTL = max(total, 1), perOwner, lifetime
	return w
}

// Hold keeps the response to a request of owner, which is a session or an address.
func (w *Withheld) Hold(owner string, req, resp message.Message) {
	w.table.Put(withheldKey{owner, Digest(req)}, owner, &resp, quota.MessageOverhead+coapmsg.Size(resp))
}

// Release removes and returns the response for a request that is repeated.
func (w *Withheld) Release(owner string, req message.Message) (message.Message, bool) {
	resp, ok := w.table.Take(withheldKey{owner, Digest(req)})
	if !ok {
		return message.Message{}, false
	}
	return *resp, true
}

// Bytes returns how much is held.
func (w *Withheld) Bytes() int { return w.table.Bytes() }

// Expire drops the responses that nobody has come for.
func (w *Withheld) Expire() { w.table.Expire() }

// BoundEchoSize is the length of a value from [Key.BoundValue].
const BoundEchoSize = EchoSize + 4

// BoundValue returns an Echo value for a request that has been handled: an ordinary
// value, and then a digest of that request. [IsRepeated] then recognises the
// repetition even if the response has been dropped, so that it is not handled again.
func (k *Key) BoundValue(to messaging.Remote, req message.Message) []byte {
	return binary.BigEndian.AppendUint32(k.Value(to), uint32(Digest(req)))
}

// IsRepeated reports whether req has an Echo value that was bound to it.
func IsRepeated(req message.Message) bool {
	echo, _ := coapmsg.Get(req.Options, coapmsg.Echo)
	return len(echo) == BoundEchoSize && binary.BigEndian.Uint32(echo[EchoSize:]) == uint32(Digest(req))
}

// Digest is the same for a request and its repetition with Echo, whatever is done
// to the options that OSCORE passes on unauthenticated. It has no key, so that a
// bound Echo value is still recognised after a restart.
func Digest(m message.Message) uint64 {
	h := sha256.New()
	field := func(kind uint16, value []byte) {
		h.Write(binary.BigEndian.AppendUint64(nil, uint64(kind)<<32|uint64(len(value))))
		h.Write(value)
	}
	field(uint16(m.Code), m.Payload)
	for _, o := range m.Options {
		if o.ID != coapmsg.Echo && o.ID != message.URIHost && o.ID != message.URIPort {
			field(uint16(o.ID), o.Value)
		}
	}
	return binary.BigEndian.Uint64(h.Sum(nil))
}
