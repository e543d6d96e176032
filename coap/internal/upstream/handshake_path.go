package upstream

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"

	"github.com/tarn/tarn/coap/internal/messaging"
	"github.com/tarn/tarn/coap/internal/route"
	"github.com/tarn/tarn/coap/internal/transfer"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/internal/wire/coapmsg"
)

const (
	// abbreviateUpTo is the largest block size at which the path is abbreviated. Beside
	// larger blocks, 16 bytes are not worth a round trip to a server that refuses.
	abbreviateUpTo = 64
	// tightBlockSize may have been chosen for a frame that holds it only beside the
	// abbreviation. Half of it leaves the 16 bytes that the whole path adds.
	tightBlockSize = 32
)

// deliver posts a message to the EDHOC resource, in blocks both ways if need be. It
// names the resource in the best way that has not been refused in this handshake.
func (h *handshake) deliver(ctx context.Context, msg []byte) (message.Message, error) {
	switch {
	case h.cfg.HasProxy && !h.splitURI:
		// RFC 7252, Section 5.10.2 has two ways to name the resource to a proxy. libcoap
		// garbles the path with Proxy-Scheme, and aiocoap refuses Proxy-Uri. A refusal can
		// be told from the server's own answers, so Proxy-Uri goes first.
		resp, err := h.deliverTo(ctx, message.Options{h.route.ProxyURI()}, msg)
		h.splitURI = resp.Code == codes.NotImplemented || resp.Code == codes.ProxyingNotSupported || resp.Code == codes.BadOption
		if !h.splitURI {
			return resp, err
		}
	case !h.cfg.HasProxy && !h.spellPath && h.route.Fit().BlockSize <= abbreviateUpTo:
		// This is the "tentative use" of draft-ietf-core-uri-path-abbrev. Anyone can
		// forge a refusal, so it is not remembered beyond the handshake.
		resp, err := h.deliverTo(ctx, coapmsg.EDHOCResource.Abbreviated(), msg)
		if !refusesAbbreviation(resp, err) {
			return resp, err
		}
		if _, underWay := h.serverID(); underWay {
			// The server has understood the option before, and may have taken this
			// message too. A second copy would look like a forgery of the next.
			// Nor may the next handshake overtake it, as their blocks have no Request-Tag.
			return resp, cmp.Or(h.route.Sleep(ctx, h.route.Timers().AckTimeout/4), ErrHandshakeLost)
		}
		h.spellPath = true
	}
	return h.deliverTo(ctx, coapmsg.EDHOCResource.Options(), msg)
}

// refusesAbbreviation reports whether an answer may come of not knowing the option.
// The draft names 4.02, a Reset, and a reverse proxy's 5.02. A stack that overlooks
// critical options answers as it would for the path "/".
func refusesAbbreviation(resp message.Message, err error) bool {
	if isEDHOCError(resp) {
		return false
	}
	refusals := []codes.Code{codes.BadOption, codes.BadGateway, codes.Unauthorized, codes.NotFound, codes.MethodNotAllowed}
	return errors.Is(err, messaging.ErrReset) || slices.Contains(refusals, resp.Code)
}

func (h *handshake) deliverTo(ctx context.Context, resource message.Options, msg []byte) (message.Message, error) {
	req := message.Message{Code: codes.POST, Options: resource}
	if msg != nil {
		if id, ok := h.serverID(); ok {
			h.payload = edhoc.AppendConnID(h.payload[:0], id)
		} else {
			h.payload = append(h.payload[:0], coapmsg.PrefixMessage1)
		}
		h.payload = append(h.payload, msg...)
		req.Payload = h.payload
		req.Options = coapmsg.SetUint(req.Options, message.ContentFormat, coapmsg.FormatPrefixedEDHOC)
	}
	if h.route.Proxied() {
		// To the server, all the clients of a proxy have one address. Otherwise no tag is
		// needed (RFC 9175, Section 3.4): we send one message at a time, and EDHOC
		// rejects one that was put together from the blocks of two.
		req.Options = coapmsg.Set(req.Options, coapmsg.RequestTag, route.NewToken())
	}
	if len(req.Payload) > h.room() && !h.route.Proxied() {
		h.peer.AwaitAbilities(ctx) // On a stream the message may fit after all.
	}
	delivery := h.route.Deliver(req, h.cfg.EDHOC.MaxMessageSize(), nil)
	delivery.Persistent = true
	if h.spellPath && h.route.Fit().BlockSize == tightBlockSize {
		delivery.BlockSize = coapmsg.MinBlockSize
	}
	resp, err := delivery.Run(ctx)
	if interrupted, ok := errors.AsType[*transfer.InterruptedError](err); ok {
		return interrupted.Response, nil
	}
	return resp, err
}
