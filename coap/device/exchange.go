package device

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"
	"github.com/plgd-dev/go-coap/v3/udp/coder"

	"github.com/tarn/tarn/coap/internal/transfer"
	"github.com/tarn/tarn/internal/wire/coapmsg"
)

const (
	// maxDatagram is what any IPv6 path, and a slipmux frame, carries in one piece.
	maxDatagram = 1232
	// echoRoom is kept free in a datagram for the longest Echo option.
	echoRoom = 3 + 40
	// maxOptions bounds those of a response. Few travel outside OSCORE.
	maxOptions = 12
	// maxSeparateWait is how long an acknowledged request waits for its response.
	maxSeparateWait = 2 * time.Minute
)

var errReset = errors.New("the server rejected the message")

// fit says how large a message may be, if overhead bytes are added to it later.
func (c *Client) fit(overhead int) transfer.Fit {
	return transfer.Fit{BlockSize: c.blockSize(), Room: maxDatagram - coapmsg.TokenSize - echoRoom - overhead}
}

// A verdict is what a response with the right token is worth.
type verdict int

const (
	accepted verdict = iota
	// doubted is for what anyone could have sent in place of a protected response.
	// It counts only if nothing better follows soon.
	doubted
	ignored
)

// deliver is exchange, repeated while the server asks for proof of our address
// (RFC 9175, Section 2.4).
func (c *Client) deliver(req message.Message, judge func(message.Message) verdict) (message.Message, error) {
	for challenges := 0; ; challenges++ {
		resp, err := c.exchange(req, judge)
		echo, challenge := coapmsg.EchoOf(resp)
		if err != nil || !challenge || coapmsg.IsProtected(resp) || challenges == coapmsg.MaxChallenges {
			return resp, err
		}
		req.Options = coapmsg.Set(req.Options, coapmsg.Echo, echo)
	}
}

// exchange sends a confirmable request until it is answered (RFC 7252, Section 4.2).
func (c *Client) exchange(req message.Message, judge func(message.Message) verdict) (message.Message, error) {
	wait, err := c.number(&req)
	if err != nil {
		return message.Message{}, err
	}
	datagram, err := encode(req)
	if err != nil {
		return message.Message{}, err
	}
	for range 1 + max(cmp.Or(c.MaxRetransmit, coapmsg.DefaultMaxRetransmit), 0) {
		if err := c.Link.Send(datagram); err != nil {
			return message.Message{}, err
		}
		if resp, err := c.await(&req, c.Now()+wait, judge); !errors.Is(err, errUnacknowledged) {
			return resp, err
		}
		wait *= 2
	}
	return message.Message{}, ErrTimeout
}

// number gives a request its message ID and token, and draws the time for its first answer.
func (c *Client) number(req *message.Message) (wait time.Duration, _ error) {
	random := make([]byte, coapmsg.TokenSize+3)
	if _, err := io.ReadFull(c.Rand, random); err != nil {
		return 0, fmt.Errorf("%w: %w", ErrNoRandomness, err)
	}
	token, jitter, firstID := random[:coapmsg.TokenSize], random[coapmsg.TokenSize], random[coapmsg.TokenSize+1:]
	if !c.numbered {
		c.messageID, c.numbered = binary.BigEndian.Uint16(firstID), true
	}
	c.messageID++
	req.Type, req.MessageID, req.Token = message.Confirmable, int32(c.messageID), token
	return c.ackTimeout() + c.ackTimeout()/2*time.Duration(jitter)/256, nil // ACK_RANDOM_FACTOR is 1.5
}

func (c *Client) ackTimeout() time.Duration { return cmp.Or(c.AckTimeout, coapmsg.DefaultAckTimeout) }

// errUnacknowledged means that a retransmission is due.
var errUnacknowledged = errors.New("not acknowledged")

// await returns the response to one transmission of req.
func (c *Client) await(req *message.Message, deadline time.Duration, judge func(message.Message) verdict) (message.Message, error) {
	// held and failure are the result if the deadline comes first.
	held, failure := message.Message{}, errUnacknowledged
	doubting := false
	for c.Now() < deadline {
		m, ours, err := c.receive(req, deadline)
		if err != nil {
			return message.Message{}, err
		}
		if !ours {
			continue
		}
		var rejected error
		switch {
		case m.Type == message.Reset:
			rejected = errReset
		case m.Code == codes.Empty:
			if errors.Is(failure, errUnacknowledged) { // The response comes separately (Section 5.2.2).
				failure, deadline = ErrTimeout, c.Now()+maxSeparateWait
			}
			continue
		default:
			switch judge(m) {
			case accepted:
				return m, nil
			case ignored:
				continue
			case doubted:
			}
		}
		if !doubting {
			held, failure = m, rejected
			doubting, deadline = true, c.Now()+c.ackTimeout()/4
		}
	}
	return held, failure
}

// receive reads one datagram, and reports whether it answers req. It acknowledges
// a confirmable one that does, and rejects any other (RFC 7252, Section 4.2).
func (c *Client) receive(req *message.Message, deadline time.Duration) (m message.Message, ours bool, _ error) {
	datagram, err := c.Link.Receive(deadline)
	if err != nil || datagram == nil {
		return m, false, err
	}
	m.Options = make(message.Options, 0, maxOptions)
	if _, err := coder.DefaultCoder.Decode(bytes.Clone(datagram), &m); err != nil {
		return m, false, nil //nolint:nilerr // A malformed datagram is a lost one.
	}
	isResponse := coapmsg.Class(m.Code) >= 2 && bytes.Equal(m.Token, req.Token)
	switch m.Type {
	case message.Acknowledgement, message.Reset:
		return m, m.MessageID == req.MessageID && (isResponse || m.Code == codes.Empty), nil
	case message.Confirmable:
		reply := message.Message{Type: message.Reset, MessageID: m.MessageID}
		if isResponse {
			reply.Type = message.Acknowledgement
		}
		if datagram, err = encode(reply); err == nil {
			err = c.Link.Send(datagram)
		}
		return m, isResponse, err
	default:
		return m, isResponse, nil
	}
}

func encode(m message.Message) ([]byte, error) {
	datagram := make([]byte, coapmsg.Size(m))
	n, err := coder.DefaultCoder.Encode(m, datagram)
	if err != nil {
		return nil, err
	}
	return datagram[:n], nil
}
