package jetstream

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/store/internal/record"
)

const (
	// minPayload has room for the largest entry and its headers.
	minPayload = gateway.MaxEntrySize + 4096

	// attemptTimeout is the wait for one answer. A request that a failing node
	// took is never answered, and has to be made again.
	attemptTimeout = 4 * time.Second
	maxBackoff     = 250 * time.Millisecond
)

// A message is the one that a subject holds. Its Sequence is 0 if there is none.
type message = natsjs.RawStreamMsg

// Errors of the JetStream API after which a batch has not been stored, and may
// be tried again.
const (
	codeWrongSequence      natsjs.ErrorCode = 10071
	codeSequenceInProgress natsjs.ErrorCode = 10164
	codeIncompleteBatch    natsjs.ErrorCode = 10176
	codeTooManyBatches     natsjs.ErrorCode = 10210
)

// errRace reports a conditional write that lost to another.
var errRace = errors.New("another writer came first")

// A final error is one that retry returns at once, as it is.
type final struct{ error }

// settle returns the error that a final one holds, and any other as it is.
func settle(err error) error {
	if f, ok := errors.AsType[final](err); ok {
		return f.error
	}
	return err
}

// retry calls try until it succeeds, fails for good, or the store's timeout has
// passed. Any error but a final one becomes a gateway.ErrUnavailable.
func (s *Objects) retry(ctx context.Context, try func(context.Context) error) error {
	return s.retryEvery(ctx, attemptTimeout, s.witnessed(try))
}

// retryEvery is retry with another wait for one answer, whether or not the stream has been cut off.
func (s *Objects) retryEvery(ctx context.Context, wait time.Duration, try func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	for backoff := 2 * time.Millisecond; ; backoff = min(2*backoff, maxBackoff) {
		attempt, cancel := context.WithTimeout(ctx, wait)
		err := try(attempt)
		if cancel(); err == nil {
			return nil
		}
		if f, ok := errors.AsType[final](err); ok {
			return f.error
		}
		if !transient(err) {
			return record.Unavailable(err)
		}
		select {
		case <-time.After(backoff/2 + mathrand.N(backoff)):
		case <-ctx.Done():
			return record.Unavailable(err)
		}
	}
}

// transient reports whether err may pass when the cluster has settled.
func transient(err error) bool {
	api, answered := errors.AsType[*natsjs.APIError](err)
	if !answered {
		return !errors.Is(err, nats.ErrConnectionClosed) && !errors.Is(err, natsjs.ErrInvalidStreamName)
	}
	const codeNoLeader, codeNoPeers natsjs.ErrorCode = 10008, 10005
	return slices.Contains([]natsjs.ErrorCode{codeNoLeader, codeNoPeers, codeIncompleteBatch, codeTooManyBatches}, api.ErrorCode)
}

// last returns the message on a subject.
func (s *Objects) last(ctx context.Context, subject string) (*message, error) {
	m, err := s.get(ctx, query{Last: subject})
	if errors.Is(err, natsjs.ErrMsgNotFound) {
		return &message{Subject: subject}, nil
	}
	return m, err
}

// replacing returns a message that is stored only if its subject still holds old.
func replacing(old *message, data []byte) *nats.Msg {
	m := &nats.Msg{Subject: old.Subject, Header: nats.Header{}, Data: data}
	m.Header.Set(natsjs.ExpectedLastSubjSeqHeader, strconv.FormatUint(old.Sequence, 10))
	return m
}

// publish stores one message and returns its sequence.
func (s *Objects) publish(ctx context.Context, m *nats.Msg) (uint64, error) {
	reply, err := s.conn.RequestMsgWithContext(ctx, m)
	if err != nil {
		return 0, err
	}
	var ack struct {
		Sequence uint64           `json:"seq"`
		Error    *natsjs.APIError `json:"error"`
	}
	switch err := json.Unmarshal(reply.Data, &ack); {
	case ack.Error != nil && (ack.Error.ErrorCode == codeWrongSequence || ack.Error.ErrorCode == codeSequenceInProgress):
		return 0, errRace
	case ack.Error != nil:
		return 0, ack.Error
	case err != nil || ack.Sequence == 0:
		return 0, final{record.Unavailable(fmt.Errorf("something other than the stream answers on %s", m.Subject))}
	}
	return ack.Sequence, nil
}

// commit stores all of a batch or none of it (NATS ADR-50), and returns the
// sequence of its last message.
func (s *Objects) commit(ctx context.Context, batch []*nats.Msg) (uint64, error) {
	id, end := rand.Text(), len(batch)-1
	for i, m := range batch {
		m.Header.Set("Nats-Batch-Id", id)
		m.Header.Set("Nats-Batch-Sequence", strconv.Itoa(i+1))
	}
	for _, m := range batch[:end] {
		if err := s.conn.PublishMsg(m); err != nil {
			return 0, err
		}
	}
	batch[end].Header.Set("Nats-Batch-Commit", "1")
	sequence, err := s.publish(ctx, batch[end])
	if err != nil && ctx.Err() != nil {
		// It may have been stored. Applying the rule again would mistake its
		// own work for another's, so the peer has to ask again.
		return 0, final{record.Unavailable(err)}
	}
	return sequence, err
}
