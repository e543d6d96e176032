// Package proof keeps a server from being used as an amplifier (RFC 9175, Section 2.4).
//
// The source address of a datagram may be forged, and OSCORE does not cover it.
// A peer proves its address by returning an Echo value that was sent there. Until
// then it is sent little, and a longer response is withheld.
package proof

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"time"

	"github.com/plgd-dev/go-coap/v3/message"

	"github.com/tarn/tarn/coap/internal/messaging"
	"github.com/tarn/tarn/internal/wire/coapmsg"
)

// Amplification is how many bytes an unproven address may be sent for each that came from it.
const Amplification = 3

// EchoSize makes a value as hard to guess as an AES-CCM-16-64-128 tag.
const EchoSize = 8

// A Key makes and checks Echo values. A value is a MAC of the address and the
// period of time, so a challenge leaves no state.
type Key struct {
	key    [32]byte
	began  time.Time
	period time.Duration
}

// NewKey returns a random key whose values are good for one to two periods.
func NewKey(period time.Duration) *Key {
	k := &Key{began: time.Now(), period: period}
	rand.Read(k.key[:])
	return k
}

func (k *Key) now() int64 { return int64(time.Since(k.began) / k.period) }

func (k *Key) at(period int64, to messaging.Remote) []byte {
	mac := hmac.New(sha256.New, k.key[:])
	mac.Write(append(binary.BigEndian.AppendUint64(nil, uint64(period)), to.Key()...))
	return mac.Sum(nil)[:EchoSize]
}

// Value returns the Echo value to send to an address.
func (k *Key) Value(to messaging.Remote) []byte { return k.at(k.now(), to) }

// Proves reports whether m shows that its sender receives at from: it came over a
// stream, or echoes a value that was sent there in this period or the last. More may
// follow the value: see [Key.BoundValue], and the challenge of a restarted server.
func (k *Key) Proves(m message.Message, from messaging.Remote) bool {
	if from.Reliable() {
		return true
	}
	got, _ := coapmsg.Get(m.Options, coapmsg.Echo)
	if len(got) < EchoSize {
		return false
	}
	got, now := got[:EchoSize], k.now()
	return hmac.Equal(got, k.at(now, from)) || hmac.Equal(got, k.at(now-1, from))
}

// Brief returns an error response to in, without its options and diagnostic if
// those would be too much for an unproven address.
func Brief(in *messaging.Request, m message.Message) message.Message {
	m.Token = in.Token
	if !in.From.Reliable() && coapmsg.Size(m) > Amplification*in.Size() {
		m.Options, m.Payload = nil, nil
	}
	return m
}
