// Package capture shows what a coap.Client or coap.Server exchanges: as text for
// a person, and as a packet capture and a key log for Wireshark.
package capture

import (
	"errors"
	"io"
	"sync"
	"time"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/interop/dissect"
	"github.com/tarn/tarn/interop/internal/vectorcheck/edhocvectors"
	"github.com/tarn/tarn/oscore"
)

// A Config says what to record. Any of its writers may be nil.
type Config struct {
	// Text gets a line for each datagram, EDHOC message and protected message.
	// It shows paths, options and sizes, but no key and no payload. The lines are
	// for people, and their wording may change.
	Text io.Writer
	// PCAP gets the datagrams, in the pcap format. The IP, UDP and TCP headers
	// are made up from the sockets' addresses.
	PCAP io.Writer
	// UnsafeKeyLog gets each session's keys, as a line of Wireshark's
	// oscore_contexts table. Whoever has them can read and forge the traffic.
	UnsafeKeyLog io.Writer
	// UnsafeSecrets gets a line for each message, input and intermediate value of each
	// handshake, under its name in RFC 9528. Whoever has them can read and forge the
	// traffic of those sessions, and of any that are resumed from them.
	UnsafeSecrets io.Writer
	// UnsafeVector, if set, is given a file for interop.Verify at the end of each of the
	// first 1,000 handshakes. It has the same secrets, and the pre-shared key if one was
	// used, but no private key. It must not call the Recorder.
	UnsafeVector func(name string, data []byte) error
	// Server says that the Recorder serves a coap.Server. Wireshark wants keys
	// as the client sees them.
	Server bool
	// Warn, if set, is told what will keep Wireshark from decrypting PCAP with
	// UnsafeKeyLog, once for each cause. It must not call the Recorder.
	Warn func(error)
}

// ErrCombined is the warning for a request that is combined with the last message
// of a handshake (RFC 9668).
var ErrCombined = errors.New("a request that is combined with EDHOC cannot be decrypted in Wireshark")

// ErrRederived is the warning for keys that were derived anew from a stored session
// (RFC 8613, Appendix B.2).
var ErrRederived = errors.New("a resumed session cannot be decrypted in Wireshark")

// A Recorder records the traffic of one Client or Server, and is safe for
// concurrent use. Each record is one Write, so a file is usable while it grows and
// after a crash. A writer that fails is left alone from then on, and the exchange
// goes on without it.
type Recorder struct {
	server bool
	began  time.Time

	mu               sync.Mutex // guards the rest, and orders the records
	text, pcap, keys sink
	warn             func(error) // may be nil
	warned           map[error]bool
	profiles         map[string]edhoc.Profile // of the latest message_1, by address
	streams          map[flow]uint32          // the next TCP sequence number

	secrets    sink
	handshakes int                                  // how many have begun
	following  map[int]*edhocvectors.Recording      // those that have not ended, by number
	saveVector func(name string, data []byte) error // may be nil
	vectors    int
	vectorErr  error
}

// New starts a recording, and writes the headers of the capture and the key log.
// The caller closes the writers, after the Client or Server.
func New(c Config) *Recorder {
	r := &Recorder{
		server: c.Server, began: time.Now(),
		text: sink{w: c.Text}, pcap: sink{w: c.PCAP}, keys: sink{w: c.UnsafeKeyLog},
		profiles: map[string]edhoc.Profile{}, streams: map[flow]uint32{},
		secrets: sink{w: c.UnsafeSecrets}, following: map[int]*edhocvectors.Recording{}, saveVector: c.UnsafeVector,
	}
	if c.PCAP != nil && c.UnsafeKeyLog != nil {
		r.warn, r.warned = c.Warn, map[error]bool{}
	}
	r.pcap.write(pcapHeader())
	r.keys.write([]byte(keyLogHeader))
	return r
}

// maxTracked bounds what a flood of peers can make a Recorder remember.
const maxTracked = 4096

// A sink remembers the first failure of a writer.
type sink struct {
	w   io.Writer
	err error
}

func (s *sink) write(record []byte) {
	if s.w != nil && s.err == nil {
		_, s.err = s.w.Write(record)
	}
}

// Trace returns the hooks to set as the Trace of a Client or Server.
func (r *Recorder) Trace() *coap.Trace {
	trace := new(coap.Trace)
	if r.text.w != nil || r.pcap.w != nil {
		trace.Datagram = locked(r, r.datagram)
	}
	if r.text.w != nil {
		trace.EDHOC, trace.Message = locked(r, r.printEDHOC), locked(r, r.printMessage)
		trace.Handshake, trace.Refusal = locked(r, r.printHandshake), locked(r, r.printRefusal)
	}
	if r.keys.w != nil {
		trace.UnsafeKeyLog = locked(r, r.logKeys)
	}
	if r.secrets.w != nil || r.saveVector != nil {
		trace.UnsafeHandshake = locked(r, r.follow)
	}
	return trace
}

func locked[T any](r *Recorder, hook func(T)) func(T) {
	return func(event T) {
		r.mu.Lock()
		defer r.mu.Unlock()
		hook(event)
	}
}

func (r *Recorder) datagram(d coap.Datagram) {
	if r.text.w != nil {
		r.printDatagram(d)
	}
	if r.pcap.w != nil {
		r.writePackets(d)
	}
	if r.warn != nil && isCombined(d) {
		r.warnOnce(ErrCombined)
	}
}

func (r *Recorder) warnOnce(cause error) {
	if r.warn != nil && !r.warned[cause] {
		r.warned[cause] = true
		r.warn(cause)
	}
}

func isCombined(d coap.Datagram) bool {
	m, err := dissect.DecodeCoAP(d.Data, d.Stream)
	return err == nil && m.Options.HasOption(oscore.OptionEDHOC)
}

// Err returns the first failure of each writer.
func (r *Recorder) Err() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return errors.Join(r.text.err, r.pcap.err, r.keys.err, r.secrets.err, r.vectorErr)
}
