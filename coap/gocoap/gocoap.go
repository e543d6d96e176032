// Package gocoap gives EDHOC and OSCORE to a program that is written for go-coap
// (github.com/plgd-dev/go-coap/v3). Its handlers and its calls stay as they are:
// [Dial] takes the place of udp.Dial or tcp.Dial, and a [coap.Server] with
// [NewHandler] that of ListenAndServe.
//
// The messages travel through package coap, not through go-coap's sockets. So
// go-coap's process-wide table of options needs no new entries, and the program
// never meets an Echo challenge, a block or a lost session.
//
// There is no plaintext. To serve old clients meanwhile, run go-coap's own server on
// another port. A body is held in memory, up to 64 MiB. A request with a critical
// option that package coap does not know gets 4.02.
package gocoap

import (
	"bytes"
	"context"
	"errors"
	"io"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/pool"

	"github.com/tarn/tarn/coap"
)

// maxBody bounds a body that is received, since go-coap has all of it in memory.
const maxBody = 64 << 20

var errTooLarge = errors.New("gocoap: the body is over 64 MiB; package coap can stream it")

type peerKey struct{}

// PeerOf returns the authenticated sender of a request that a handler was given, or
// of a response that a connection returned. For any other message it returns nil.
func PeerOf(m *pool.Message) *coap.Peer {
	peer, _ := m.Context().Value(peerKey{}).(*coap.Peer)
	return peer
}

// received returns a verified message in go-coap's form.
func received(ctx context.Context, peer *coap.Peer, head message.Message, body io.Reader) (*pool.Message, error) {
	payload, err := io.ReadAll(io.LimitReader(body, maxBody+1))
	if err != nil {
		return nil, err
	}
	if len(payload) > maxBody {
		return nil, errTooLarge
	}
	head.Payload, head.Type, head.MessageID = payload, message.Unset, -1
	m := pool.NewMessage(ctx)
	m.SetMessage(head)
	m.SetContext(context.WithValue(ctx, peerKey{}, peer))
	return m, nil
}

// optionsOf returns a copy of m's options, whose memory go-coap uses again.
func optionsOf(m *pool.Message) coap.Options {
	var options coap.Options
	for _, o := range m.Options() {
		options = append(options, coap.Option{ID: o.ID, Value: bytes.Clone(o.Value)})
	}
	return options
}
