package capture

import (
	"fmt"
	"strings"
	"time"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/internal/text/escape"
	"github.com/tarn/tarn/interop/dissect"
)

// The marks in a line's second column.
const (
	sent     = "->"
	received = "<-"
	event    = "--"
)

func direction(isSent bool) string {
	if isSent {
		return sent
	}
	return received
}

func (r *Recorder) printf(mark, layer, format string, args ...any) {
	line := escape.Line(fmt.Sprintf(format, args...))
	r.text.write(fmt.Appendf(nil, "%8.3f %s %-6s %s\n", time.Since(r.began).Seconds(), mark, layer, line))
}

func (r *Recorder) printDatagram(d coap.Datagram) {
	m, err := dissect.DecodeCoAP(d.Data, d.Stream)
	summary := dissect.Summary(coap.Code(m.Code), m.Options)
	switch {
	case err != nil:
		summary = "malformed: " + err.Error()
	case d.Stream && m.Code>>5 == 7: // whose options are numbered apart (RFC 8323, Section 5.2)
		summary = "signal " + m.Code.String()
	case !d.Stream:
		summary = fmt.Sprintf("%s %d %s", dissect.Type(m), m.MessageID, summary)
	}
	r.printf(direction(d.Sent), "CoAP", "%v, %d bytes: %s", d.Remote, len(d.Data), summary)
}

func (r *Recorder) printEDHOC(m coap.EDHOCMessage) {
	name := fmt.Sprint("message_", m.Number)
	if m.Number == 0 {
		name = "error"
	}
	var parts []string
	for _, f := range r.edhocFields(m) {
		switch f.Name {
		case "METHOD", "SUITES_I", "C_I", "ERR_CODE", "ERR_INFO":
			parts = append(parts, f.Name+" "+f.Value)
		case "length":
		default:
			parts = append(parts, fmt.Sprintf("%s [%d]", f.Name, f.Size))
		}
	}
	line := fmt.Sprintf("%s, %d bytes: %s", name, len(m.Data), strings.Join(parts, ", "))
	r.printf(direction(m.Sent), "EDHOC", "%s", strings.TrimSuffix(line, ": "))
}

// edhocFields returns as many fields as can be told. Why a message is malformed
// is for the handshake to report.
func (r *Recorder) edhocFields(m coap.EDHOCMessage) []dissect.Field {
	if fields, ok := dissect.EDHOCError(m.Data); ok {
		return fields
	}
	address := "" // a client has one handshake at a time, and no address before its first datagram
	if r.server {
		address = fmt.Sprint(m.Remote)
	}
	profile, known := r.profiles[address]
	if m.Number == 1 {
		if len(r.profiles) == maxTracked {
			clear(r.profiles)
		}
		var err error
		profile, err = fittingProfile(m.Data)
		r.profiles[address] = profile
		if err != nil {
			delete(r.profiles, address)
		}
	} else if !known {
		return nil
	}
	fields, _ := dissect.EDHOC(profile, m.Number, m.Data, nil)
	return fields
}

// fittingProfile returns the built-in profile that a message_1 selects, if the message fits
// it. One that does not may mean another suite by the same number for private use.
func fittingProfile(message1 []byte) (edhoc.Profile, error) {
	p, err := dissect.ProfileOf(message1)
	if err == nil {
		_, err = dissect.EDHOC(p, 1, message1, nil)
	}
	if err != nil {
		return edhoc.Profile{}, err
	}
	return p, nil
}

func (r *Recorder) printMessage(m coap.Message) {
	r.printf(direction(m.Sent), "OSCORE", "%q, a payload of %d bytes: %s", m.Peer.Name, len(m.Payload), dissect.Summary(m.Code, m.Options))
}

func (r *Recorder) printHandshake(h coap.HandshakeInfo) {
	if h.Err != nil {
		r.printf(event, "EDHOC", "failed with %v: %v", h.Remote, h.Err)
		return
	}
	r.printf(event, "EDHOC", "done with %q (%s, %v)", h.Peer.Name, h.Peer.Profile, h.Peer.Protection)
}

func (r *Recorder) printRefusal(why coap.Refusal) { r.printf(event, "CoAP", "refused: %s", why) }
