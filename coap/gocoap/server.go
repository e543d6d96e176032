package gocoap

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"
	"github.com/plgd-dev/go-coap/v3/message/pool"
	"github.com/plgd-dev/go-coap/v3/mux"
	"github.com/plgd-dev/go-coap/v3/net/responsewriter"

	"github.com/tarn/tarn/coap"
)

// patience is how long a handler that returned without a response has to write one.
const patience = time.Minute

// NewHandler makes a go-coap handler or router the Handler of a [coap.Server].
// [PeerOf] tells it who sent a request.
//
// The connection that h sees stands for one request, and closes once that is answered
// or its observation has ended. It sends no requests. Its WriteMessage sends a
// notification, or the response of a handler that set none, for which the peer otherwise
// gets 5.00 after a minute. Notifications that come faster than the peer takes them
// are skipped, but never the latest (RFC 7641, Section 4.5). Nothing is sent until h
// returns, so write notifications from a goroutine.
func NewHandler(h mux.Handler) coap.Handler {
	return &handler{serve: mux.ToHandler[*conn](h)}
}

type handler struct {
	serve func(*responsewriter.ResponseWriter[*conn], *pool.Message)

	// Package coap calls a handler for each notification, and go-coap once. So the
	// call of each observation is kept here, under the observation's context.
	observed sync.Map
}

func (h *handler) ServeCoAP(r *coap.Request) *coap.Response {
	ctx := r.Observation()
	if ctx == nil {
		return h.run(r.Context(), newCall(r.Context(), r.Addr), r)
	}
	if known, ok := h.observed.Load(ctx); ok {
		return known.(*call).response(ctx)
	}
	if ctx.Err() != nil {
		// The observation ended, and was forgotten, just before this call.
		return &coap.Response{Code: coap.ServiceUnavailable}
	}
	c := newCall(ctx, r.Addr)
	h.observed.Store(ctx, c)
	context.AfterFunc(ctx, func() { h.observed.Delete(ctx) })
	return h.run(ctx, c, r)
}

// run calls the go-coap handler, and returns its first response.
func (h *handler) run(ctx context.Context, c *call, r *coap.Request) *coap.Response {
	req, err := messageOf(c.conn.Context(), r)
	if errors.Is(err, errTooLarge) || errors.Is(err, coap.ErrBodyTooLarge) {
		return &coap.Response{Code: coap.RequestEntityTooLarge}
	}
	if err != nil {
		return &coap.Response{Code: coap.RequestEntityIncomplete}
	}
	w := responsewriter.New(pool.NewMessage(req.Context()), c.conn)
	h.serve(w, req)
	if w.Message().IsModified() {
		if err := c.keep(w.Message(), false); err != nil {
			return &coap.Response{Code: coap.InternalServerError}
		}
	}
	return c.response(ctx)
}

// messageOf returns a request as go-coap would have read it, but for its token.
func messageOf(ctx context.Context, r *coap.Request) (*pool.Message, error) {
	token, err := message.GetToken()
	if err != nil {
		return nil, err
	}
	options := r.Options
	for _, segment := range r.Path {
		options.Add(message.URIPath, []byte(segment))
	}
	for _, argument := range r.Query {
		options.Add(message.URIQuery, []byte(argument))
	}
	if r.Observe {
		options.SetUint(message.Observe, 0)
	}
	return received(ctx, r.Peer, message.Message{Code: codes.Code(r.Method), Token: token, Options: message.Options(options)}, r.Body)
}

// A call is one run of a go-coap handler, and the role of the connection that it sees.
type call struct {
	conn *conn
	from net.Addr

	mu      sync.Mutex // guards the rest
	latest  *reply
	written chan struct{} // closed, and replaced, when latest changes
}

func newCall(ctx context.Context, from net.Addr) *call {
	c := &call{from: from, written: make(chan struct{})}
	c.conn = newConn(ctx, c)
	return c
}

// A reply is a copy of what a handler wrote, since it may use its message again.
type reply struct {
	code    coap.Code
	options coap.Options
	body    []byte
}

var errAnswerOnly = errors.New("gocoap: a handler's connection sends only responses to its own request")

func (c *call) do(*pool.Message) (*pool.Message, error) { return nil, errAnswerOnly }
func (c *call) ping(context.Context) error              { return errAnswerOnly }
func (c *call) remote() net.Addr                        { return c.from }

func (c *call) observe(*pool.Message, func(*pool.Message)) (mux.Observation, error) {
	return nil, errAnswerOnly
}

// close ends an observation with 5.03, which tells the peer that it may register again.
func (c *call) close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.latest == nil || c.latest.isNotification() {
		c.set(&reply{code: coap.ServiceUnavailable})
	}
	return nil
}

func (c *call) write(m *pool.Message) error {
	if c.conn.Context().Err() != nil {
		return net.ErrClosed
	}
	return c.keep(m, true)
}

// keep makes m the state to send. The response that a handler returns does not
// replace one that it has written meanwhile, which is the newer.
func (c *call) keep(m *pool.Message, replace bool) error {
	const firstResponseCode = 2 << 5
	if m.Code() < firstResponseCode {
		return errAnswerOnly
	}
	body, err := m.ReadBody()
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if replace || c.latest == nil {
		c.set(&reply{coap.Code(m.Code()), optionsOf(m), body})
	}
	return nil
}

func (c *call) set(r *reply) {
	close(c.written)
	c.latest, c.written = r, make(chan struct{})
}

func (c *call) state() (*reply, <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.latest, c.written
}

// response returns the latest reply, and waits for the first.
func (c *call) response(ctx context.Context) *coap.Response {
	latest, changed := c.state()
	if latest == nil {
		select {
		case <-changed:
			return c.response(ctx)
		case <-ctx.Done():
		case <-time.After(patience):
		}
		return &coap.Response{Code: coap.InternalServerError}
	}
	resp := coap.Bytes(latest.code, latest.body)
	resp.Options = latest.options
	if latest.isNotification() {
		resp.Changed = changed
	}
	return resp
}

func (r *reply) isNotification() bool {
	_, ok := r.options.Get(message.Observe)
	return ok
}
