package exchange

import (
	"context"
	"sync/atomic"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"

	"github.com/tarn/tarn/coap/internal/event"
	"github.com/tarn/tarn/coap/internal/messaging"
	"github.com/tarn/tarn/coap/internal/proof"
	"github.com/tarn/tarn/coap/internal/quota"
	"github.com/tarn/tarn/coap/internal/session"
	"github.com/tarn/tarn/coap/internal/transfer"
	"github.com/tarn/tarn/internal/wire/coapmsg"
	"github.com/tarn/tarn/oscore"
)

// A Call is a verified request.
type Call struct {
	Session *session.Inbound
	Request message.Message // decrypted

	server   *Server
	in       *messaging.Request // the last datagram of it
	keys     *oscore.Context
	exchange oscore.ServerExchange
	replied  atomic.Bool
	next     *Call // in the queue of the workers
}

// From returns where the request came from.
func (c *Call) From() messaging.Remote { return c.in.From }

// Token returns the request's token, which is not authenticated.
func (c *Call) Token() message.Token { return c.in.Token }

// Sequence returns the request's sequence number, which starts anew when keys change.
func (c *Call) Sequence() (n uint64) {
	header, _ := oscore.ParseHeader(c.in.Message) // It was verified.
	for _, b := range header.PartialIV {
		n = n<<8 | uint64(b)
	}
	return n
}

// Memory is what the request holds, as it arrived and decrypted. Whatever refers to
// the call keeps both.
func (c *Call) Memory() int { return c.in.Size() + coapmsg.Size(c.Request) }

// Context lasts for as long as the client can verify further responses to the call.
func (c *Call) Context() context.Context { return c.Session.While(c.keys) }

func (c *Call) finish() {
	c.server.requests.Add(-1)
	c.Session.Requests.Add(-1)
	c.server.cfg.Work.End()
}

func (c *Call) refuseOverload() {
	defer c.finish()
	if proof.IsRepeated(c.Request) && c.Request.Code != codes.GET {
		// The handler has already run, which a 5.03 would deny.
		c.respond(c.answerRepetition(c.server.cfg.Echo.Proves(c.Request, c.in.From)))
	} else {
		c.respond(Overloaded(c.server.cfg.Events))
	}
}

// run is the work of a worker.
func (c *Call) run(ack *lateAck) {
	defer c.finish()
	cfg, ss, from := &c.server.cfg, c.Session, c.in.From
	if cfg.Work.Closed() && !coapmsg.EDHOCResource.IsTargetOf(c.Request) {
		// During a shutdown a new request gets no answer, so that its retransmission
		// reaches the next process. A probe does, so that its client waits for a slow handler.
		c.remember(nil)
		return
	}
	if !cfg.Sessions.Check(ss) {
		cfg.Events.Refused(event.UnknownSession)
		c.reply(proof.Brief(c.in, oscore.ErrorResponse(oscore.ErrUnknownContext)))
		return
	}
	ss.Keep() // As the Initiator we had no proof until now that the peer has the keys.
	cfg.Events.Message(false, ss.Session, c.Request)
	// OSCORE does not authenticate Uri-Host and Uri-Port, so they must not tell transfers apart.
	c.Request.Options = coapmsg.Without(c.Request.Options, message.URIHost, message.URIPort)

	proven := ss.Arrive(from, cfg.Echo.Proves(c.Request, from))
	switch {
	case proof.IsRepeated(c.Request):
		c.respond(c.answerRepetition(proven))
	case !proven:
		// There is no early acknowledgement either: it would oblige us to retransmit
		// a separate response to an address that may be a victim's.
		c.respond(c.answerUnproven())
	default:
		if c.in.Confirmable() && !transfer.Ahead(c.Request) {
			// A handler that is slower than this is acknowledged early, and answered separately.
			ack.start(c, cfg.Timers.AckTimeout/10)
			defer ack.stop()
		}
		answer, then := cfg.Handler.Serve(c, transfer.WithinReach(c.Request, from.MaxPayload()))
		if delivered := c.respond(answer); then != nil {
			then(delivered)
		}
	}
}

// protect encrypts a response, or else returns an error response in its place.
func (c *Call) protect(m message.Message) (message.Message, error) {
	cfg := &c.server.cfg
	cfg.Events.Message(true, c.Session.Session, m)
	protected, err := c.exchange.ProtectResponse(m)
	if err != nil {
		cfg.Log.Error("response not protected", "error", err)
		return oscore.ErrorResponse(err), err
	}
	// A proxy has cut the request or asks for the response to be cut (RFC 8613,
	// Section 4.1.3.4.2), or the options alone are too long for one message.
	if coapmsg.HasBlock(c.in.Message) || coapmsg.Size(protected)+len(c.in.Token) > c.in.From.MaxMessage() {
		scope := transfer.Scope{Address: c.in.From.Key(), Owner: c.Session.Peer.ID}
		protected = cfg.Transfers.Respond(scope, c.in.Message, transfer.Whole(protected))
	}
	return protected, nil
}

// respond sends the first response to the request, and reports whether the
// client may have got it.
func (c *Call) respond(m message.Message) bool {
	m, err := c.protect(m)
	if c.reply(m) {
		return err == nil
	}
	return c.confirm(c.Session.Context(), c.in.From, m) == nil && err == nil
}

// reply sends the first answer to the request, and reports false if there has
// been one.
func (c *Call) reply(m message.Message) bool {
	if c.replied.Swap(true) {
		return false
	}
	id := c.in.MessageID
	if !c.in.Confirmable() {
		id = c.nextID(c.in.From)
	}
	datagram := c.in.EncodeReply(m, id)
	// The answers to a window would displace those that a retransmission may ask for.
	if !transfer.Ahead(c.Request) {
		c.remember(datagram)
	}
	c.in.From.SendInTurn(datagram)
	return true
}

// remember stores what the request's duplicates are to get, which may be nothing.
// A busy server holds very many replies, so they are kept encoded, where the garbage
// collector has nothing to follow.
func (c *Call) remember(datagram []byte) {
	if !c.in.Confirmable() {
		datagram = nil
	}
	if !c.in.From.Reliable() {
		c.server.replies.Put(c.in.Digest(), c.Session.Label, string(datagram), quota.MessageOverhead+len(datagram))
	}
}

// acknowledge frees the client to send other requests while a slow one is
// handled (RFC 7252, Section 5.2.2).
func (c *Call) acknowledge() { c.reply(message.Message{}) }
