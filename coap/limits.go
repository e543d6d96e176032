package coap

import (
	"cmp"
	"errors"

	"github.com/tarn/tarn/edhoc"
)

// Limits bound what peers can make a [Server] hold. A zero field has its
// default. A peer is a credential once it has authenticated, and an address and
// port until then.
//
// A peer that passes one of its own limits loses the oldest of what it had.
// What happens at a total is stated with each.
//
// The tags give each limit's key in the [limits] table of a responder's file,
// and mark those that can be written there as "8MiB".
type Limits struct {
	// EDHOCMessage is the longest EDHOC message, and the longest OSCORE
	// message that arrives in outer blocks. The default is the EDHOC
	// endpoint's own limit, or 64 KiB.
	EDHOCMessage int `toml:"edhoc-message-size" unit:"bytes"`
	// Body is the longest request body. The default is 64 MiB. No body may
	// have more than 2^20 blocks. A longer one gets 4.13.
	Body int64 `toml:"object-size" unit:"bytes"`

	// Handshakes caps those that are half open, by default at 10,000 and at
	// 256 for a peer. The one that has been idle longest is dropped.
	Handshakes        int `toml:"handshakes"`
	HandshakesPerPeer int `toml:"handshakes-per-peer"`
	// UnauthenticatedBytes caps all that is held for peers without a session:
	// handshakes, partial messages, replies and queued work. The default is
	// 64 MiB, and a peer may hold a third at most. The oldest is dropped.
	// Handshakes get three eighths of it, which large messages fill before their count
	// is reached. TCP connections that have not authenticated get an eighth.
	UnauthenticatedBytes int `toml:"unauthenticated-bytes" unit:"bytes"`
	// Allowance is how many bytes of handshake messages may go to addresses that are
	// not proven, beyond three times what came from them: at once, and again in each
	// minute. The default is 128 KiB, and 16 KiB for an IPv4 address or an IPv6 /56,
	// whatever the port. It lets in clients that do not answer Echo. Past it, and under
	// load, Echo is demanded, so 1 leaves in effect the factor of three alone.
	Allowance           int `toml:"allowance" unit:"bytes"`
	AllowancePerAddress int `toml:"allowance-per-address" unit:"bytes"`

	// Sessions caps those that are established, by default at 100,000 and at
	// 1,024 for a peer. The one that has been idle longest is ended.
	Sessions        int `toml:"sessions"`
	SessionsPerPeer int `toml:"sessions-per-peer"`
	// SessionBytes caps the sessions with their credentials, and again their tickets. The default is
	// 512 MiB.
	SessionBytes int `toml:"session-bytes" unit:"bytes"`
	// ReplyBytes caps the replies that are kept for retransmitted requests,
	// by default at 64 MiB and at 64 KiB for a session. The oldest is dropped,
	// and a retransmission of its request is then refused as a replay.
	ReplyBytes           int `toml:"reply-bytes" unit:"bytes"`
	ReplyBytesPerSession int `toml:"reply-bytes-per-session" unit:"bytes"`
	// TransferBytes caps the uploads under way, and again the downloads, by
	// default at 64 MiB and at 4 MiB for a peer. Bodies stream, so an upload
	// counts 12 KiB and a download 2 KiB, over TCP about 30 KiB more, and each
	// twice the first message of its request.
	// At the total a new upload gets 5.03, and a new download
	// displaces the one that has been idle longest.
	TransferBytes        int `toml:"transfer-bytes" unit:"bytes"`
	TransferBytesPerPeer int `toml:"transfer-bytes-per-peer" unit:"bytes"`
	// WindowBytes caps what is set aside for blocks in flight, by default at 64 MiB
	// and at 2 MiB for a peer. A window counts 96 KiB, or with BERT 384 KiB. At either
	// cap a new transfer goes one block at a time.
	WindowBytes        int `toml:"window-bytes" unit:"bytes"`
	WindowBytesPerPeer int `toml:"window-bytes-per-peer" unit:"bytes"`
	// ObserverBytes caps the observations, by default at 256 MiB and at 1 MiB
	// for a peer. Each counts 8 KiB and its request. At the total a new one is
	// answered once, as if the resource were not observable.
	ObserverBytes        int `toml:"observer-bytes" unit:"bytes"`
	ObserverBytesPerPeer int `toml:"observer-bytes-per-peer" unit:"bytes"`
	// Requests caps the messages being handled at one time, and again the
	// handlers of uploads in blocks, by default at 10,000 and at 128 for a
	// session. A further one gets 5.03.
	Requests           int `toml:"requests"`
	RequestsPerSession int `toml:"requests-per-session"`
	// Connections caps the TCP connections that have carried an authenticated
	// request, by default at 10,000 and at 256 for a peer. The one that has
	// been idle longest is closed.
	Connections        int `toml:"connections"`
	ConnectionsPerPeer int `toml:"connections-per-peer"`
}

// resolve checks l and applies the defaults.
func (l Limits) resolve() (Limits, error) {
	negative := l.Body < 0
	l.Body = cmp.Or(l.Body, 64<<20)
	for field, fallback := range map[*int]int{
		&l.EDHOCMessage: edhoc.DefaultMaxMessageSize, &l.UnauthenticatedBytes: 64 << 20,
		&l.Allowance: 128 << 10, &l.AllowancePerAddress: 16 << 10,
		&l.Handshakes: 10_000, &l.HandshakesPerPeer: 256,
		&l.Sessions: 100_000, &l.SessionsPerPeer: 1024, &l.SessionBytes: 512 << 20,
		&l.ReplyBytes: 64 << 20, &l.ReplyBytesPerSession: 64 << 10,
		&l.TransferBytes: 64 << 20, &l.TransferBytesPerPeer: 4 << 20,
		&l.WindowBytes: 64 << 20, &l.WindowBytesPerPeer: 2 << 20,
		&l.ObserverBytes: 256 << 20, &l.ObserverBytesPerPeer: 1 << 20,
		&l.Requests: 10_000, &l.RequestsPerSession: 128,
		&l.Connections: 10_000, &l.ConnectionsPerPeer: 256,
	} {
		negative = negative || *field < 0
		*field = cmp.Or(*field, fallback)
	}
	switch {
	case negative:
		return l, errors.New("a limit is negative")
	case l.UnauthenticatedBytes < 1<<20 || l.UnauthenticatedBytes/16 < l.EDHOCMessage:
		return l, errors.New("the memory for unauthenticated peers must be at least 1 MiB, and 16 times the longest EDHOC message")
	}
	return l, nil
}

// Validate reports the first limit that is out of range.
func (l Limits) Validate() error {
	_, err := l.resolve()
	return err
}
