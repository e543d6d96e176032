package device

import (
	"errors"
	"fmt"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"

	"github.com/tarn/tarn/coap/internal/transfer"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/internal/wire/coapmsg"
	"github.com/tarn/tarn/oscore"
)

// connect runs EDHOC's forward flow (RFC 9528, Appendix A.2.1).
func (c *Client) connect() error {
	c.session = nil
	// There is one session on the link, so any identifier will do.
	h := c.EDHOC.Initiate(edhoc.ConnID(0))
	for attempt := 1; ; {
		err := c.handshake(h.DrawFrom(c.Rand))
		if err == nil {
			return nil
		}
		if h = h.Retry(); h != nil { // with another suite or key
			continue
		}
		if !errors.Is(err, errStateLost) || attempt == maxAttempts {
			return err
		}
		h = c.EDHOC.Initiate(edhoc.ConnID(0))
		attempt++
	}
}

// handshake runs h to its end, and leaves none of its secrets behind.
func (c *Client) handshake(h *edhoc.Handshake) error {
	defer h.Abort()
	err := c.converse(h)
	result, unfinished := h.Session()
	if unfinished == nil {
		defer result.Erase()
	}
	if err != nil {
		return err
	}
	params, err := result.OSCORE()
	if err != nil {
		return err
	}
	defer clear(params.MasterSecret)
	cfg, err := params.Config()
	if err != nil {
		return err
	}
	cfg.ReplayWindow = 1 // A client takes no requests.
	keys, err := oscore.NewContext(cfg)
	if err != nil {
		return err
	}
	c.session = &session{keys: keys, peer: result.Peer(), began: c.Now()}
	return nil
}

// converse exchanges messages until h is done and the server has taken the last.
func (c *Client) converse(h *edhoc.Handshake) error {
	var in []byte
	for !h.Done() {
		out, err := h.Next(in)
		if err != nil {
			c.sendError(h, out)
			return err
		}
		if out == nil {
			break
		}
		if in, err = c.post(h, out); err != nil {
			return err
		}
	}
	return nil
}

// edhocRequest returns the request that carries a message of h.
func edhocRequest(h *edhoc.Handshake, msg []byte) message.Message {
	prefix := []byte{coapmsg.PrefixMessage1}
	if id, ok := h.PeerConnID(); ok {
		prefix = edhoc.AppendConnID(nil, id)
	}
	options := coapmsg.SetUint(coapmsg.EDHOCResource.Options(), message.ContentFormat, coapmsg.FormatPrefixedEDHOC)
	payload := make([]byte, 0, len(prefix)+len(msg)) // Under TinyGo, slices.Concat takes over twice that.
	return message.Message{Code: codes.POST, Options: options, Payload: append(append(payload, prefix...), msg...)}
}

// sendError tells the server why the handshake failed, if it can be addressed. It
// sends once and does not wait, since the caller's error is the same either way.
func (c *Client) sendError(h *edhoc.Handshake, errorMessage []byte) {
	if _, ok := h.PeerConnID(); !ok || errorMessage == nil {
		return
	}
	req := edhocRequest(h, errorMessage)
	if _, err := c.number(&req); err != nil {
		return
	}
	if datagram, err := encode(req); err == nil {
		_ = c.Link.Send(datagram)
	}
}

// post sends a message, in blocks both ways if need be, and returns the server's.
func (c *Client) post(h *edhoc.Handshake, msg []byte) ([]byte, error) {
	blocks := transfer.NewOuter(edhocRequest(h, msg), c.EDHOC.MaxMessageSize())
	for done := false; !done; {
		req, err := blocks.Next(c.fit(0))
		if err != nil {
			return nil, err
		}
		resp, err := c.deliver(req, func(message.Message) verdict { return accepted })
		if err != nil {
			return nil, fmt.Errorf("EDHOC: %w", err)
		}
		done, err = blocks.Accept(resp)
		if _, interrupted := errors.AsType[*transfer.InterruptedError](err); interrupted {
			return nil, rejection(h, resp)
		}
		if err != nil {
			return nil, fmt.Errorf("EDHOC: %w", err)
		}
	}
	resp := blocks.Response()
	if _, isError := edhoc.ParseErrorMessage(resp.Payload); isError || coapmsg.Class(resp.Code) != 2 {
		return nil, rejection(h, resp)
	}
	return resp.Payload, nil
}

// rejection returns the error for a response that is not the next message.
func rejection(h *edhoc.Handshake, resp message.Message) error {
	peerError, isError := edhoc.ParseErrorMessage(resp.Payload)
	switch {
	case resp.Code == codes.RequestEntityIncomplete, isError && peerError.Diagnostic == coapmsg.DiagnosticUnknownHandshake:
		return fmt.Errorf("EDHOC: %w", errStateLost)
	case isError:
		_, _ = h.Next(resp.Payload) // It fails with the same error, and Retry needs to know which.
		return fmt.Errorf("EDHOC: %w", peerError)
	}
	return fmt.Errorf("EDHOC: the answer was %s", coapmsg.Describe(resp))
}
