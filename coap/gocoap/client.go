package gocoap

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"net"
	"sync/atomic"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"
	"github.com/plgd-dev/go-coap/v3/message/pool"
	"github.com/plgd-dev/go-coap/v3/mux"

	"github.com/tarn/tarn/coap"
)

// Dial makes a session with c's server, and returns a connection that sends every
// request through c. Closing it closes c. Errors are those of [coap.Client].
//
// The connection outlasts its sessions and sockets, so RemoteAddr is only where the
// server was at the last Dial or Ping, and NetConn is nil. WriteMessage sends a
// request like Do, and drops the response.
func Dial(ctx context.Context, c *coap.Client) (mux.Conn, error) {
	r := &clientRole{client: c}
	if err := r.ping(ctx); err != nil {
		return nil, err
	}
	return newConn(context.WithoutCancel(ctx), r), nil
}

type clientRole struct {
	client *coap.Client
	server atomic.Pointer[net.Addr]
}

func (r *clientRole) remote() net.Addr { return *r.server.Load() }
func (r *clientRole) close() error     { return r.client.Close() }

func (r *clientRole) ping(ctx context.Context) error {
	session, err := r.client.Connect(ctx)
	if err == nil {
		r.server.Store(&session.Addr)
	}
	return err
}

func (r *clientRole) write(m *pool.Message) error {
	_, err := r.do(m)
	return err
}

func (r *clientRole) do(m *pool.Message) (*pool.Message, error) {
	req, err := requestOf(m)
	if err != nil {
		return nil, err
	}
	resp, err := r.client.Do(req.WithContext(m.Context()))
	if err != nil {
		return nil, err
	}
	return responseOf(m.Context(), m.Token(), resp)
}

func requestOf(m *pool.Message) (*coap.Request, error) {
	if m.HasOption(message.ProxyURI) || m.HasOption(message.ProxyScheme) {
		// Package coap would leave the option out, and so ask for another resource.
		return nil, errors.New("gocoap: a request cannot name a proxy's target; set Proxy and Servers of the coap.Client")
	}
	body, err := m.ReadBody()
	if err != nil {
		return nil, err
	}
	options := optionsOf(m)
	return &coap.Request{
		Method: coap.Code(m.Code()), Path: options.Strings(message.URIPath), Query: options.Strings(message.URIQuery),
		Options: options, Body: bytes.NewReader(body), Size: int64(len(body)),
	}, nil
}

func responseOf(ctx context.Context, token message.Token, resp *coap.Response) (*pool.Message, error) {
	head := message.Message{Code: codes.Code(resp.Code), Token: token, Options: message.Options(resp.Options)}
	return received(ctx, resp.Peer, head, resp.Body)
}

// observe returns once the server has answered. As in go-coap, the request's
// context governs only that wait.
func (r *clientRole) observe(m *pool.Message, notify func(*pool.Message)) (mux.Observation, error) {
	req, err := requestOf(m)
	if err != nil {
		return nil, err
	}
	o := &observation{token: m.Token(), notify: notify}
	o.ctx, o.cancel = context.WithCancel(context.WithoutCancel(m.Context()))
	stop := context.AfterFunc(m.Context(), o.cancel)
	defer stop()

	registered := make(chan error, 1)
	go o.run(r.client.Observe(req.WithContext(o.ctx)), registered)
	if err := <-registered; err != nil {
		return nil, errors.Join(err, m.Context().Err())
	}
	return o, nil
}

// An observation passes each state of a resource to a go-coap callback.
type observation struct {
	ctx    context.Context
	cancel context.CancelFunc
	token  message.Token
	notify func(*pool.Message)
}

// run reports on registered how the registration went.
func (o *observation) run(states iter.Seq2[*coap.Response, error], registered chan<- error) {
	defer o.cancel()
	var number uint32
	for resp, err := range states {
		if number++; number == 1 {
			registered <- refusal(resp, err)
		}
		if err != nil {
			return
		}
		m, err := responseOf(o.ctx, o.token, resp)
		if errors.Is(err, errTooLarge) {
			return
		}
		if err != nil {
			continue // The state changed, or the server went away, in mid-body. The client fetches it again.
		}
		if resp.Code.Success() {
			const observeMask = 1<<24 - 1 // RFC 7641, Section 4.4
			m.SetObserve(number & observeMask)
		}
		o.notify(m)
	}
}

func refusal(first *coap.Response, err error) error {
	if err == nil && !first.Code.Success() {
		return fmt.Errorf("gocoap: the server answered the registration with %v", first.Code)
	}
	return err
}

// Cancel does not wait for the server to be told, so a callback may call it.
func (o *observation) Cancel(context.Context, ...message.Option) error {
	o.cancel()
	return nil
}

func (o *observation) Canceled() bool { return o.ctx.Err() != nil }
