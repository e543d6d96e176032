package admission

import (
	"errors"
	"time"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"

	"github.com/tarn/tarn/coap/internal/event"
	"github.com/tarn/tarn/coap/internal/messaging"
	"github.com/tarn/tarn/coap/internal/quota"
	"github.com/tarn/tarn/coap/internal/session"
	"github.com/tarn/tarn/coap/internal/transfer"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/internal/cbor"
	"github.com/tarn/tarn/internal/wire/coapmsg"
	"github.com/tarn/tarn/oscore"
)

// handshakes are the EDHOC resource (RFC 9528, Appendix A.2).
type handshakes struct {
	cfg         *Config
	allowance   allowance
	open        quota.Table[string, *handshake] // by our connection identifier
	preferences preferences
	quarantined quota.Table[string, struct{}] // the identifiers that [handshakes.retire] holds back
}

// maxQuarantined bounds the identifiers that are held back, to some 250 KB.
const maxQuarantined = 1000

func (t *handshakes) setUp(cfg *Config, bytes, bytesPerPeer int) {
	t.cfg = cfg
	t.allowance.setUp(cfg.AllowancePerAddress, cfg.Allowance)
	t.preferences.setUp()
	t.open.Total = quota.Caps{Count: cfg.Handshakes, Bytes: bytes}
	t.open.PerOwner = quota.Caps{Count: cfg.HandshakesPerPeer, Bytes: bytesPerPeer}
	t.open.TTL, t.open.Dropped = cfg.Timers.Lifetime(), t.dropped
	t.quarantined.Total.Count, t.quarantined.TTL = maxQuarantined, cfg.Timers.Lifetime()
	t.quarantined.Dropped = func(id string, _ struct{}, _ quota.Reason) { cfg.Sessions.ReleaseID([]byte(id)) }
}

// A handshake is one that a server has open.
type handshake struct {
	began  time.Time
	origin messaging.Remote

	// The rest belongs to whoever has taken the handshake out of its table.
	state    *edhoc.Handshake
	id       []byte // our connection identifier, until a session takes it over
	messages int    // so far, both ways
	reverse  bool
	answered uint64 // the digest of the latest request
}

// memory is about what a handshake holds after taking one message and making
// another: its hashes and keys, and some of the plaintext that it sent.
func (h *handshake) memory(in, out []byte) int {
	const base = quota.Overhead + 1280
	switch {
	case h.messages > 2: // It may have the peer's credential.
		return base + len(out) + len(in)
	case h.reverse: // It has an ephemeral private key, expanded for use.
		return base + 10*min(len(out), 2<<10)
	}
	// With a short message it is the ephemeral key that counts.
	return base + max(len(out), 920)
}

// maxPrefix is room for the connection identifier before a message.
const maxPrefix = 8

// opensHandshake reports whether m is message_1, or its first block, or asks for it.
func opensHandshake(m message.Message) bool {
	if coapmsg.IsProtected(m) || transfer.Continues(m) {
		return false
	}
	return len(m.Payload) == 0 || m.Payload[0] == coapmsg.PrefixMessage1
}

// isByteString reports whether msg has the shape of every EDHOC message but the first.
func isByteString(msg []byte) bool {
	r := cbor.NewReader(msg)
	r.Bytes()
	return r.Close() == nil
}

func edhocResponse(code codes.Code, msg []byte) message.Message {
	if len(msg) == 0 {
		return message.Message{Code: code}
	}
	return message.Message{Code: code, Options: coapmsg.SetUint(nil, message.ContentFormat, coapmsg.FormatEDHOC), Payload: msg}
}

// refuse answers a message that has reached no handshake.
func (t *handshakes) refuse(why event.Refusal, diagnostic string) message.Message {
	t.cfg.Events.Refused(why)
	return edhocResponse(codes.BadRequest, edhoc.ErrorMessage(diagnostic))
}

// serve answers a whole request, and returns the session that it made, if any.
func (t *handshakes) serve(j *job, req message.Message) (message.Message, *session.Inbound) {
	// Some stacks leave the Content-Format out.
	format, stated := coapmsg.Uint(req.Options, message.ContentFormat)
	switch {
	case req.Code != codes.POST:
		return message.Message{Code: codes.MethodNotAllowed}, nil
	case stated && format != coapmsg.FormatPrefixedEDHOC && len(req.Payload) > 0:
		return message.Message{Code: codes.UnsupportedMediaType}, nil
	}

	h, msg := &handshake{began: time.Now(), origin: j.in.From}, req.Payload
	switch {
	case len(msg) == 0 && !t.cfg.Reverse:
		return t.refuse(event.Malformed, "the reverse message flow is not enabled"), nil
	case len(msg) == 0:
		h.id, h.reverse = t.cfg.Sessions.TakeID(nil), true
		h.state = t.cfg.EDHOC.Initiate(h.id).Reversed()
	case msg[0] == coapmsg.PrefixMessage1:
		msg = msg[1:]
		h.state = t.cfg.Sessions.Respond(func(peerID []byte) []byte {
			h.id = t.cfg.Sessions.TakeID(peerID)
			return h.id
		}).Prefer(t.preferences.of(j.in.From))
	default:
		id, rest, err := edhoc.CutConnID(msg)
		if err != nil {
			return t.refuse(event.Malformed, "malformed connection identifier"), nil
		}
		if h, msg = t.take(j, id, rest), rest; h == nil {
			if _, isError := edhoc.ParseErrorMessage(msg); isError {
				// It is never answered with another, and once a session stands
				// it changes nothing (RFC 9528, Sections 5.1 and 6).
				return message.Message{Code: codes.Changed}, nil
			}
			return t.refuse(event.UnknownSession, coapmsg.DiagnosticUnknownHandshake), nil
		}
	}
	return t.step(j, h, msg, false)
}

// serveCombined takes an EDHOC + OSCORE request (RFC 9668, Section 3.3.1). Unless
// there is a refusal to send, it returns the protected request that is left.
func (t *handshakes) serveCombined(j *job, req message.Message) (protected, refusal message.Message, made *session.Inbound) {
	if !t.cfg.Combines(3) {
		return req, coapmsg.Diagnostic(codes.BadOption, "option %d", coapmsg.EDHOC), nil
	}
	msg, protected, err := oscore.Split(req)
	var header oscore.Header
	if err == nil {
		header, err = oscore.ParseHeader(protected)
	}
	if err != nil {
		t.cfg.Events.Refused(event.Malformed)
		return req, oscore.ErrorResponse(err), nil
	}
	if h := t.take(j, header.KID, msg); h != nil {
		if refusal, made = t.step(j, h, msg, true); made == nil {
			return req, refusal, nil
		}
	} else if t.cfg.Sessions.Find(header) == nil {
		return req, t.refuse(event.UnknownSession, coapmsg.DiagnosticUnknownHandshake), nil
	}
	// If the handshake finished earlier, as when a proxy repeats the request,
	// OSCORE alone decides.
	return protected, message.Message{}, made
}

// take removes and returns the handshake that msg goes on with.
//
// Identifiers are short and one bad message ends a handshake, so the sender must
// be at the address where it began. The port may differ, as some clients open a
// socket for each request, but only once it is proven, and not for an error message.
func (t *handshakes) take(j *job, id, msg []byte) *handshake {
	h, ok := t.open.Peek(string(id))
	if !ok || !h.origin.SameHost(j.in.From) || !h.origin.Is(j.in.From) && (!j.account.isProven() || !isByteString(msg)) {
		return nil
	}
	if !t.open.Remove(string(id), h) {
		return nil
	}
	return h
}

// changesPort reports whether in starts a message for a handshake that began at
// another port of its host. Were that let through unproven, forging the host's
// address would be enough to end its handshakes.
func (t *handshakes) changesPort(in *messaging.Request) bool {
	if opensHandshake(in.Message) {
		return false
	}
	id, rest, err := edhoc.CutConnID(in.Payload)
	if coapmsg.Has(in.Options, coapmsg.EDHOC) {
		var header oscore.Header
		header, err = oscore.ParseHeader(in.Message)
		id = header.KID
	} else if _, isError := edhoc.ParseErrorMessage(rest); isError || coapmsg.IsProtected(in.Message) {
		return false
	}
	if err != nil || !transfer.Starts(in.Message) {
		return false
	}
	h, ok := t.open.Peek(string(id))
	return ok && h.origin.SameHost(in.From) && !h.origin.Is(in.From)
}

var errCombined = errors.New("the handshake does not allow a combined request")

// step gives a message to a handshake that is in no table. It returns the response,
// and the session if the handshake is done.
func (t *handshakes) step(j *job, h *handshake, msg []byte, combined bool) (message.Message, *session.Inbound) {
	from := j.in.From
	if h.messages == 0 {
		t.cfg.Events.Began(h.state)
	}
	if h.messages > 0 || !h.reverse {
		h.messages++
		t.cfg.Events.EDHOC(false, h.messages, from, msg)
	}
	out, err := session.Advance(h.state, msg)
	if retry := h.state.Retry(); retry != nil {
		// In the reverse flow the next message_1 answers the client's error.
		h.state, h.messages = retry, 0
		t.cfg.Events.Began(h.state)
		out, err = h.state.Next(nil)
	}
	if !h.origin.Is(from) && mayBeStray(err) {
		// Identifiers are soon used again, so this is most likely a late message from a neighbour
		// behind the same NAT. Its own handshake is gone, and it should start again.
		out = edhoc.ErrorMessage(coapmsg.DiagnosticUnknownHandshake)
	}
	if err != nil {
		return t.fail(from, h, out, err), nil
	}
	if combined && (len(out) > 0 || !h.state.Done() || !t.cfg.Combines(h.messages)) {
		return t.fail(from, h, edhoc.ErrorMessage("this handshake does not allow a combined request"), errCombined), nil
	}

	// This message depends on one of ours, so the peer receives where we sent that. But under
	// some methods message_2 has no MAC, and a blind guess at it may well pass.
	proven := h.origin.Is(from) && (h.messages > 2 || h.messages == 2 && h.state.Authenticated())
	var made *session.Inbound
	if h.state.Done() {
		h.id = nil
		if made, err = t.cfg.Sessions.Establish(h.state, from, proven); err != nil {
			return t.fail(from, h, edhoc.ErrorMessage("no session can be made"), err), nil
		}
		took := time.Since(h.began)
		made.WhenAuthenticated(func() { t.cfg.Events.Handshake(h.state, made.Session, nil, from, took) })
	}
	if proven {
		t.allowance.giveBack(from, j.account.prove())
		j.follows = h.answered
	}
	h.answered = j.digest
	if len(out) > 0 {
		h.messages++
		t.cfg.Events.EDHOC(true, h.messages, from, out)
	}
	if made == nil {
		j.account.opened(string(h.id))
		if !t.open.Put(string(h.id), j.address, h, h.memory(msg, out)) {
			t.dropped("", h, quota.OverTotal)
			return edhocResponse(codes.ServiceUnavailable, edhoc.ErrorMessage("over the limit on handshakes")), nil
		}
	}
	return edhocResponse(codes.Changed, out), made
}

func (t *handshakes) fail(from messaging.Remote, h *handshake, errorMessage []byte, err error) message.Message {
	t.preferences.learn(from, h.state)
	session.Discard(h.state)
	if h.id != nil {
		t.retire(h, err)
	}
	t.cfg.Events.EDHOC(true, 0, from, errorMessage)
	t.cfg.Events.Handshake(h.state, nil, err, from, time.Since(h.began))
	switch {
	case h.reverse && h.messages == 0:
		return edhocResponse(codes.InternalServerError, edhoc.ErrorMessage("cannot initiate"))
	case len(errorMessage) == 0: // The peer's own error ended it.
		return message.Message{Code: codes.Changed}
	case errors.Is(err, edhoc.ErrInternal):
		return edhocResponse(codes.InternalServerError, errorMessage)
	}
	return edhocResponse(codes.BadRequest, errorMessage)
}

// mayBeStray reports whether err is what a message for another handshake would cause.
func mayBeStray(err error) bool {
	return errors.Is(err, edhoc.ErrAuthentication) || errors.Is(err, edhoc.ErrMalformed)
}

// retire frees the identifier of a handshake that has failed. If a stray message ended it, the
// peer's own message is still to come. That would end the next handshake with the same identifier,
// whose message would end the one after. So the identifier is kept out of use for an exchange lifetime.
func (t *handshakes) retire(h *handshake, err error) {
	if h.messages > 1 && mayBeStray(err) {
		t.quarantined.Put(string(h.id), "", struct{}{}, quota.Overhead)
	} else {
		t.cfg.Sessions.ReleaseID(h.id)
	}
}

func (t *handshakes) dropped(_ string, h *handshake, why quota.Reason) {
	if why == quota.Expired {
		t.preferences.forget(h.origin, h.state)
	}
	h.state.Abort()
	t.cfg.Sessions.ReleaseID(h.id)
	if why != quota.Expired {
		t.cfg.Events.Refused(event.LimitHandshakes)
	}
}
