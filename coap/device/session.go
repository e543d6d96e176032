package device

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"

	"github.com/tarn/tarn/coap/internal/transfer"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/wire/coapmsg"
	"github.com/tarn/tarn/oscore"
)

// A session is what a handshake leaves.
type session struct {
	keys     *oscore.Context
	peer     *cred.Credential
	began    time.Duration
	requests uint32 // protected so far
	echo     []byte // for the next request
}

// hasSession reports whether there is one that may still be used.
func (c *Client) hasSession() bool {
	s := c.session
	return s != nil && c.Now()-s.began < cmp.Or(c.SessionLifetime, defaultSessionLifetime) &&
		s.keys.Usage() < oscore.UsageLimit && c.EDHOC.Check(s.peer) == nil
}

// newTag returns a Request-Tag that no other upload of the session has (RFC 9175, Section 3.5.1).
func (s *session) newTag() []byte { return binary.AppendUvarint(nil, uint64(s.requests)) }

// A sequence is an upload or a download.
type sequence interface {
	Next(transfer.Fit) (message.Message, error)
	Accept(message.Message) (done bool, err error)
}

// transfer sends a request and collects its response, with each block protected by itself.
func (c *Client) transfer(head message.Message, body []byte) (Response, error) {
	upload := transfer.NewUpload(head, transfer.NewSource(bytes.NewReader(body), int64(len(body))))
	upload.NewTag = c.session.newTag
	if err := c.run(upload); err != nil {
		return Response{}, err
	}
	first := upload.Response()
	resp := Response{Code: first.Code, Options: transfer.Strip(first.Options)}
	limit := cmp.Or(c.MaxResponse, defaultMaxResponse)
	download, err := upload.Download(first)
	for ; err == nil; err = c.run(download) {
		if download.Size > int64(limit) || len(resp.Body)+len(download.Data()) > limit {
			return Response{}, fmt.Errorf("the response is over the limit of %d bytes", limit)
		}
		resp.Body = append(resp.Body, download.Data()...)
		if !download.More() {
			return resp, nil
		}
	}
	return Response{}, err
}

// run sends the messages of seq until it is done.
func (c *Client) run(seq sequence) error {
	for {
		req, err := seq.Next(c.fit(c.session.keys.Overhead()))
		if err != nil {
			return err
		}
		resp, err := c.request(req)
		if err != nil {
			return err
		}
		if done, err := seq.Accept(resp); done || err != nil {
			return err
		}
	}
}

// request returns the verified response to one message, which it repeats while the
// server asks for proof that it is fresh (RFC 9175, Section 2.3).
func (c *Client) request(req message.Message) (message.Message, error) {
	s := c.session
	for challenges := 0; ; challenges++ {
		if s.echo != nil {
			req.Options = coapmsg.Set(req.Options, coapmsg.Echo, s.echo)
			s.echo = nil
		}
		resp, ownNonce, err := c.protectedExchange(req)
		if err != nil {
			return message.Message{}, err
		}
		if id, bad := coapmsg.BadOption(resp.Options, false); bad { // RFC 7252, Section 5.4.1
			return message.Message{}, fmt.Errorf("the response has the unknown critical option %d", uint16(id))
		}
		echo, challenge := coapmsg.EchoOf(resp)
		switch {
		case challenge && ownNonce:
			// The server has lost its replay window (RFC 8613, Appendix B.1.2), and may
			// have acted on an earlier transmission.
			return message.Message{}, errStateLost
		case challenge && challenges == coapmsg.MaxChallenges:
			return message.Message{}, errors.New("the server keeps asking for an Echo")
		}
		s.echo = echo
		if !challenge {
			return resp, nil
		}
	}
}

// protectedExchange protects req once, so a server acts on it once however often it
// is transmitted. ownNonce reports a response with a Partial IV.
func (c *Client) protectedExchange(req message.Message) (resp message.Message, ownNonce bool, _ error) {
	protected, verifier, err := c.session.keys.ProtectRequest(req)
	if err != nil {
		return resp, false, err
	}
	c.session.requests++
	verified := false
	outer, err := c.deliver(protected, func(outer message.Message) verdict {
		inner, err := verifier.UnprotectResponse(outer)
		switch {
		case err == nil:
			resp, verified = inner, true
			return accepted
		case errors.Is(err, oscore.ErrUnknownContext), coapmsg.Class(outer.Code) != 2:
			return doubted
		}
		return ignored
	})
	switch {
	case err != nil:
		return resp, false, err
	case verified:
		header, _ := oscore.ParseHeader(outer) // It was verified.
		return resp, header.PartialIV != nil, nil
	case coapmsg.IsProtected(outer), outer.Code == codes.Unauthorized, outer.Code == codes.BadRequest:
		// The server lacks the keys (RFC 8613, Section 8.2), or offers to derive others.
		return resp, false, fmt.Errorf("%w: it answered %s", errStateLost, coapmsg.Describe(outer))
	}
	return resp, false, fmt.Errorf("the answer, which was not protected, was %s", coapmsg.Describe(outer))
}
