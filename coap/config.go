package coap

import (
	"cmp"
	"fmt"
	"time"

	"github.com/tarn/tarn/coap/internal/congestion"
	"github.com/tarn/tarn/coap/internal/messaging"
	"github.com/tarn/tarn/coap/internal/transfer"
	"github.com/tarn/tarn/internal/wire/coapmsg"
)

// DefaultSessionLifetime is how long a session lasts unless a [Client] or a
// [Server] says otherwise.
const DefaultSessionLifetime = 24 * time.Hour

// Transmission fits an endpoint to its link. A zero field has its default, and
// the defaults are those of RFC 7252, Section 4.8. A server keeps replies and
// unfinished work for as long as its own settings let a client retransmit, so
// give it those of its slowest client.
type Transmission struct {
	// AckTimeout is the least wait before the first retransmission. Each
	// further wait is twice the last. The default is 2 seconds.
	AckTimeout time.Duration
	// MaxRetransmit is how often a message is sent again. The default is 4,
	// and a negative number means never.
	MaxRetransmit int
	// MaxBackoff caps the wait. The default is 30 times AckTimeout.
	MaxBackoff time.Duration
	// BlockSize is a power of two from 16 to 1024, the default. A transfer
	// uses the smaller of the two peers' sizes, and over TCP one that fits the
	// peer's Max-Message-Size once that is known. At 1024, TCP carries whole
	// handshake messages, and blocks of up to 15 KiB (BERT) if the peer takes them.
	BlockSize int
	// Window is the most blocks that a client has in flight to a server, from 1 to 64,
	// the default. Congestion control decides how many of them it uses. With 1, on
	// either side, blocks go one at a time, as they do with other stacks.
	Window int
	// KeepAlive is how long a TCP connection may be idle before the system probes
	// it. By default it never does (RFC 1122, Section 4.2.3.6).
	KeepAlive time.Duration
}

// resolve checks t and applies the defaults.
func (t Transmission) resolve() (Transmission, error) {
	t.AckTimeout = cmp.Or(t.AckTimeout, coapmsg.DefaultAckTimeout)
	t.MaxRetransmit = max(cmp.Or(t.MaxRetransmit, coapmsg.DefaultMaxRetransmit), 0)
	t.MaxBackoff = cmp.Or(t.MaxBackoff, 30*t.AckTimeout)
	t.BlockSize = cmp.Or(t.BlockSize, coapmsg.MaxBlockSize)
	t.Window = cmp.Or(t.Window, congestion.MaxWindow)
	var err error
	switch {
	case t.AckTimeout < time.Millisecond || t.AckTimeout > 24*time.Hour:
		err = fmt.Errorf("the acknowledgement timeout %v is not between 1ms and 24h", t.AckTimeout)
	case t.MaxBackoff < t.AckTimeout || t.MaxBackoff > 30*24*time.Hour:
		err = fmt.Errorf("the longest back-off %v is not between the acknowledgement timeout and 720h", t.MaxBackoff)
	case t.MaxRetransmit > 1000:
		err = fmt.Errorf("%d retransmissions are more than 1000", t.MaxRetransmit)
	case t.Window < 1 || t.Window > congestion.MaxWindow:
		err = fmt.Errorf("the window %d is not from 1 to %d blocks", t.Window, congestion.MaxWindow)
	case t.KeepAlive != 0 && (t.KeepAlive < time.Second || t.KeepAlive > 9*time.Hour): // Linux takes no more.
		err = fmt.Errorf("the keep-alive time %v is not between 1s and 9h", t.KeepAlive)
	}
	return t, cmp.Or(err, transfer.CheckSize(t.BlockSize))
}

// Validate reports the first setting that is out of range.
func (t Transmission) Validate() error {
	_, err := t.resolve()
	return err
}

// messaging returns the settings of a socket. t must have been resolved.
func (t Transmission) messaging(report *reporter) messaging.Config {
	return messaging.Config{
		Timers: messaging.Timers{AckTimeout: t.AckTimeout, MaxRetransmit: t.MaxRetransmit, MaxBackoff: t.MaxBackoff},
		Large:  t.BlockSize == coapmsg.MaxBlockSize, KeepAlive: t.KeepAlive, Tap: report.tap(),
	}
}

// Combine says when the last message of a handshake may travel with the first
// request, which saves a round trip. It does so only if the two fit one message.
type Combine int

const (
	// CombineStandard follows RFC 9668: the handshake has three messages. A
	// client sends them in turn if the server refuses the two together.
	CombineStandard Combine = iota
	// CombineNever always sends, or demands, the two in turn.
	CombineNever
	// CombineExtended also lets message_5 of a five-message method take the
	// place of message_3. No standard defines that; both peers must choose it.
	CombineExtended
)

func (c Combine) check() error {
	if c < CombineStandard || c > CombineExtended {
		return fmt.Errorf("%d is not a value of Combine", c)
	}
	return nil
}

// allows reports whether the message of that number may be combined.
func (c Combine) allows(number int) bool {
	return number == 3 && c != CombineNever || number == 5 && c == CombineExtended
}
