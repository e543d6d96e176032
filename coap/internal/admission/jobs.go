package admission

import (
	"sync/atomic"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"

	"github.com/tarn/tarn/coap/internal/event"
	"github.com/tarn/tarn/coap/internal/messaging"
	"github.com/tarn/tarn/coap/internal/proof"
	"github.com/tarn/tarn/coap/internal/quota"
	"github.com/tarn/tarn/coap/internal/session"
	"github.com/tarn/tarn/coap/internal/transfer"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/internal/wire/coapmsg"
)

// A reply is the answer to an unauthenticated request, for its duplicates. It is
// nil until there is one.
type reply = atomic.Pointer[message.Message]

// owner says whose cap a reply counts against. All unproven addresses share one,
// since a sender can forge any number of them.
func (j *job) owner() string {
	if j.account.isProven() {
		return j.address
	}
	return ""
}

// forfeit takes back the credit that a request has earned, when its answer is sent
// without being charged to the account. Otherwise the credit could be spent twice.
func (j *job) forfeit() { j.account.spend(proof.Amplification * j.in.Size()) }

// admit queues a request, if it is no duplicate and there is room. It runs on the
// socket's goroutine.
func (g *Gate) admit(in *messaging.Request) {
	j := &job{in: in, digest: in.Digest(), address: in.From.Key()}
	var known bool
	j.account, known = g.accounts.Get(j.address)
	if !known {
		j.account = new(account)
	}
	if g.cfg.Echo.Proves(in.Message, in.From) {
		g.handshakes.allowance.giveBack(in.From, j.account.prove())
	}
	proven, handshake := j.account.receive(in.Size())

	if r, ok := g.replies.Peek(j.digest); ok {
		if m := r.Load(); m != nil && in.Confirmable() {
			g.sendWithinCredit(j, *m)
		}
		return
	}
	// Under load an address is proven before anything is done or kept for it
	// (RFC 9528, Section 9.7).
	if !proven && g.loaded() {
		j.forfeit()
		in.Reply(proof.Brief(in, g.challenge(in.From)))
		return
	}
	if !known {
		g.accounts.Put(j.address, "", j.account, accountMemory)
	}
	if handshake != "" && coapmsg.HasBlock(in.Message) {
		g.handshakes.open.Get(handshake) // A handshake is not idle while its blocks move.
	}

	j.reply = new(reply)
	if !in.From.Reliable() {
		g.replies.Put(j.digest, j.owner(), j.reply, quota.MessageOverhead)
	} else if !g.connections.isAuthenticated(in.From.Conn()) {
		// Such a connection has one job at a time. Otherwise one that does not read
		// would be owed the responses to a whole queue of them.
		j.served = make(chan struct{})
	}
	if !g.queue.push(j, handshake != "" && !opensHandshake(in.Message)) {
		g.replies.Take(j.digest)
		g.cfg.Events.Refused(event.LimitUnauthenticated)
		if in.From.Reliable() { // Over UDP the retransmission is the next try.
			in.Reply(coapmsg.Diagnostic(codes.ServiceUnavailable, "too many handshakes"))
		}
	} else if j.served != nil {
		select {
		case <-j.served:
		case <-g.ctx.Done():
		}
	}
}

func (g *Gate) challenge(to messaging.Remote) message.Message {
	g.cfg.Events.Refused(event.UntilEcho)
	return coapmsg.EchoChallenge(g.cfg.Echo.Value(to))
}

// Work serves the queue until the gate's context ends.
func (g *Gate) Work() {
	for g.serveNext() {
	}
}

func (g *Gate) serveNext() bool {
	j := g.queue.pop(g.ctx)
	if j == nil {
		return false
	}
	defer g.queue.done(j)
	if g.cfg.Work.Begin() {
		defer g.cfg.Work.End()
		if m, ok := g.serve(j); ok {
			g.answer(j, m)
		}
	}
	return true
}

// serve returns the response to a job, or false if it has gone on to the verifier.
func (g *Gate) serve(j *job) (message.Message, bool) {
	in, scope := j.in, transfer.Scope{Address: j.address, Owner: j.address, MaxPayload: j.in.From.MaxPayload()}
	scope.Framing = transfer.FramingOf(in.From)
	if coapmsg.Has(in.Options, coapmsg.Echo) {
		if m, ok := g.withheld.Release(j.address, in.Message); ok {
			return m, true
		}
	}
	if m, ok := g.cfg.Verifier.Resume(in); ok {
		return m, true
	}
	if !j.account.isProven() && g.handshakes.changesPort(in) {
		return g.challenge(in.From), true
	}
	req, whole := g.outer.Gather(scope, in.Message)
	if !whole {
		return req, true
	}

	var resp message.Message
	var made *session.Inbound
	switch {
	case coapmsg.Has(req.Options, coapmsg.EDHOC):
		req, resp, made = g.handshakes.serveCombined(j, req)
	case coapmsg.IsProtected(req):
	case coapmsg.CoreResource.IsTargetOf(req):
		resp = g.cfg.Links(req)
	default:
		resp, made = g.handshakes.serve(j, req)
	}
	g.dropReply(j.follows)
	if made != nil && made.Authenticated() {
		g.connections.authenticate(in.From, made)
	}
	if resp.Code != codes.Empty {
		return g.outer.Respond(scope, transfer.WithinReach(req, in.From.MaxPayload()), transfer.Whole(resp)), true
	}

	j.forfeit()
	g.passOn(in, req)
	// From here the verifier detects duplicates. The entry for a last outer block stays:
	// until the verifier has a reply, its duplicate would get 4.08, and must be ignored.
	if transfer.Starts(in.Message) {
		g.replies.Take(j.digest)
	}
	return resp, false
}

// superseded takes the place of a reply that is known to have arrived. The sender of a late
// duplicate no longer waits for it. One that has restarted with the same message ID does, and
// learns that it must start again.
var superseded = edhocResponse(codes.BadRequest, edhoc.ErrorMessage(coapmsg.DiagnosticUnknownHandshake))

// dropReply frees a reply. Its entry stays, so that a duplicate opens no second handshake.
func (g *Gate) dropReply(digest uint64) {
	if r, ok := g.replies.Peek(digest); ok {
		r.Store(&superseded)
		g.replies.Resize(digest, quota.MessageOverhead)
	}
}

// answer sends the response to a job, and keeps it for duplicates.
func (g *Gate) answer(j *job, m message.Message) {
	if transfer.Unfinished(m) && !j.account.covers(2*(coapmsg.Size(m)+len(j.in.Token))) {
		// The peer can prove its address as it asks for the next block, and so spare
		// itself a round trip (RFC 9175, Section 2.3). While its credit lasts for this
		// block and the next there is no need, and a small frame has no room for Echo.
		m.Options = coapmsg.Set(m.Options, coapmsg.Echo, g.cfg.Echo.Value(j.in.From))
	}
	j.reply.Store(&m)
	if !j.in.From.Reliable() {
		g.replies.Put(j.digest, j.owner(), j.reply, quota.MessageOverhead+coapmsg.Size(m))
	}
	g.sendWithinCredit(j, m)
}

// sendWithinCredit sends m, or else a challenge. A duplicate is charged like any
// request: otherwise repeating one small request would fetch a block each time.
func (g *Gate) sendWithinCredit(j *job, m message.Message) {
	size := func(m message.Message) int { return coapmsg.Size(m) + len(j.in.Token) }
	if !j.account.spend(size(m)) && !g.spendAllowance(j, size(m)) {
		g.withheld.Hold(j.address, j.in.Message, m)
		if m = g.challenge(j.in.From); !j.account.spend(size(m)) {
			return
		}
	}
	j.in.Reply(m)
}

// spendAllowance reports whether an answer that passes the credit may be sent all the
// same. That is only for the answer to an EDHOC message, or a later block of it, and
// never under load.
func (g *Gate) spendAllowance(j *job, size int) bool {
	m := j.in.Message
	if !coapmsg.EDHOCResource.IsTargetOf(m) || len(m.Payload) == 0 && !transfer.Continues(m) || g.loaded() {
		return false
	}
	return j.account.borrow(size, func(shortfall int) bool { return g.handshakes.allowance.take(j.in.From, shortfall) })
}
