package jetstream

import (
	"bytes"
	"context"
	"encoding/json"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
)

// A query selects the last message of a subject, or the first from a sequence that matches a filter.
type query struct {
	Last string `json:"last_by_subj,omitempty"`
	From uint64 `json:"seq,omitempty"`
	Next string `json:"next_by_subj,omitempty"`
}

// get asks the leader for a message. A server's checksum leaves out where the headers end, and
// nats.go ignores what follows them, so its GetMsg can return a payload without its start.
// Such a message comes back here with no payload and a record that cannot be decoded.
func (s *Objects) get(ctx context.Context, q query) (*message, error) {
	request, err := json.Marshal(q)
	if err != nil {
		return nil, err
	}
	reply, err := s.conn.RequestWithContext(ctx, natsjs.DefaultAPIPrefix+"STREAM.MSG.GET."+s.config.Name, request)
	if err != nil {
		return nil, err
	}
	var answer struct {
		Error   *natsjs.APIError `json:"error"`
		Message struct {
			Subject  string    `json:"subject"`
			Sequence uint64    `json:"seq"`
			Header   []byte    `json:"hdrs"`
			Data     []byte    `json:"data"`
			Time     time.Time `json:"time"`
		} `json:"message"`
	}
	switch err := json.Unmarshal(reply.Data, &answer); {
	case answer.Error != nil && answer.Error.ErrorCode == natsjs.JSErrCodeMessageNotFound:
		return nil, natsjs.ErrMsgNotFound
	case answer.Error != nil:
		return nil, answer.Error
	case err != nil || answer.Message.Sequence == 0:
		return nil, natsjs.ErrInvalidJetStreamResponse
	}
	stored := answer.Message
	m := &message{Subject: stored.Subject, Sequence: stored.Sequence, Data: stored.Data, Time: stored.Time}
	var whole bool
	if len(stored.Header) == 0 { // only a chunk may start as headers do, and its size is known
		whole = !bytes.HasPrefix(m.Data, []byte("NATS/")) || strings.HasPrefix(m.Subject, s.subjects.bodies())
	} else {
		_, rest, _ := bytes.Cut(stored.Header, []byte("\r\n\r\n"))
		m.Header, err = nats.DecodeHeadersMsg(stored.Header)
		whole = err == nil && len(rest) == 0
	}
	if !whole {
		m.Header, m.Data = nats.Header{recordHeader: {"(garbled)"}}, nil
	}
	return m, nil
}
