package coap

import (
	"bytes"
	"context"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"

	"github.com/tarn/tarn/coap/internal/exchange"
	"github.com/tarn/tarn/coap/internal/observe"
	"github.com/tarn/tarn/coap/internal/transfer"
	"github.com/tarn/tarn/internal/wire/coapmsg"
)

// Serve answers one verified message of a request. It is the [exchange.Handler].
func (s *server) Serve(c *exchange.Call, req message.Message) (message.Message, func(delivered bool)) {
	if id, bad := coapmsg.BadOption(req.Options, false); bad {
		return coapmsg.Diagnostic(codes.BadOption, "option %d", id), nil
	}
	if coapmsg.EDHOCResource.IsTargetOf(req) {
		// A client asks this to see whether its session works.
		return message.Message{Code: codes.MethodNotAllowed}, nil
	}
	if first, sent := s.observers.Serve(c, req); sent != nil {
		return first, sent
	}
	scope := s.scopeOf(c)
	scope.Framing, scope.MaxPayload = transfer.FramingOf(c.From()), c.From().MaxPayload()
	if transfer.Continues(req) {
		scope.Sequence = c.Sequence()
	}
	return s.transfers.Serve(c.Session.Context(), scope, req, c.Memory(), &handling{server: s, call: c}), nil
}

// scopeOf returns the scope of a call's transfers. Its framing is that of datagrams, since
// a notification may go by another socket.
func (s *server) scopeOf(c *exchange.Call) transfer.Scope {
	return transfer.Scope{Session: c.Session.Serial, Owner: c.Session.Peer.ID, Windows: s.cfg.Transmission.Window != 1}
}

// render runs the handler for an observer.
func (s *server) render(observation context.Context, c *exchange.Call, req message.Message) observe.State {
	h := &handling{server: s, call: c, observation: observation}
	h.describe(req, nil)
	h.request.Observe = true
	h.run()
	return observe.State{Response: h.outgoing(), Changed: h.response.Changed, CloseBody: h.closeBody, End: h.end}
}

// A handling is one run of the application's handler, and the sending of its response.
type handling struct {
	server      *server
	call        *exchange.Call
	observation context.Context // nil unless the peer observes
	request     Request
	response    *Response

	// The request's Body, Path and Query point here, to save their allocations.
	payload bytes.Reader
	target  [4]string

	// The context is made when the handler asks for it, as many never do.
	mu     sync.Mutex // guards the rest
	ctx    context.Context
	cancel context.CancelFunc
	ended  bool
}

func (h *handling) context() context.Context {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.ctx == nil {
		h.ctx, h.cancel = context.WithCancel(h.call.Session.Context())
	}
	if h.ended {
		h.cancel()
	}
	return h.ctx
}

func (h *handling) observationContext() context.Context { return h.observation }

// end ends the handler's context.
func (h *handling) end() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.ended = true
	if h.cancel != nil {
		h.cancel()
	}
}

// Handle answers a whole request. It is the [transfer.Handler].
func (h *handling) Handle(req message.Message, body io.Reader) transfer.Response {
	s, ss := h.server, h.call.Session
	if coapmsg.CoreResource.IsTargetOf(req) {
		return transfer.Whole(s.serveLinks(req))
	}
	if body != nil {
		// The handler of an upload runs on after its first block has been answered,
		// when the limit on requests no longer counts it.
		total, own := s.uploads.Add(1), ss.Uploads.Add(1)
		defer s.uploads.Add(-1)
		defer ss.Uploads.Add(-1)
		if int(total) > s.limits.Requests || int(own) > s.limits.RequestsPerSession {
			return transfer.Whole(exchange.Overloaded(s.report))
		}
	}
	h.describe(req, body)
	h.run()
	return h.outgoing()
}

// describe fills in the request for the application. body is nil if m has all of it.
func (h *handling) describe(m message.Message, body io.Reader) {
	req, ss := &h.request, h.call.Session
	*req = Request{
		Method: Code(m.Code), Options: visible(m.Options), Body: body,
		Peer: peerOf(ss.Session), Addr: ss.Addr(h.call.From()), handling: h,
	}
	req.Path, req.Query = targetOf(m, h.target[:0])
	if body == nil {
		h.payload.Reset(m.Payload)
		req.Body, req.Size = &h.payload, int64(len(m.Payload))
	} else {
		size, _ := coapmsg.Uint(m.Options, message.Size1)
		req.Size = int64(size)
	}
}

// targetOf returns the path and the query of a request, in parts if that has room.
func targetOf(m message.Message, parts []string) (path, query []string) {
	collect := func(id OptionID) []string {
		start := len(parts)
		for _, o := range m.Options {
			if o.ID == id {
				parts = append(parts, string(o.Value))
			}
		}
		if len(parts) == start {
			return nil
		}
		return slices.Clip(parts[start:])
	}
	return collect(message.URIPath), collect(message.URIQuery)
}

// run calls the application, and always leaves a usable response.
func (h *handling) run() {
	s := h.server
	if !s.work.Join() {
		h.response = &Response{Code: ServiceUnavailable}
		return
	}
	defer s.work.End()

	var began time.Time
	if s.report.trace.Request != nil {
		began = time.Now()
	}
	defer func() {
		if s.report.panicked(recover()) {
			h.response = &Response{Code: InternalServerError}
		}
		if s.report.trace.Request != nil {
			s.report.trace.Request(RequestInfo{&h.request, h.response.Code, time.Since(began)})
		}
	}()
	resp := s.cfg.Handler.ServeCoAP(&h.request)
	if resp == nil || resp.Code == Continue || !resp.Code.Success() && resp.Code.class() != 4 && resp.Code.class() != 5 {
		panic("coap: the handler returned no response code")
	}
	h.response = resp
}

// outgoing prepares the response for block-wise transfer.
func (h *handling) outgoing() transfer.Response {
	return transfer.Response{
		Code: codes.Code(h.response.Code), Options: wireOptions(h.response.Options, nil, nil),
		Body: transfer.NewSource(h.response.Body, h.response.Size), Held: h.call.Memory(), Watcher: h,
	}
}

// Asked and Done make it a [transfer.Watcher]: the context ends with the transfer.
func (h *handling) Asked() {}

func (h *handling) Done() {
	h.closeBody()
	h.end()
}

func (h *handling) closeBody() {
	if closer, ok := h.response.Body.(io.Closer); ok {
		defer func() { h.server.report.panicked(recover()) }()
		_ = closer.Close() // All that was wanted has been read.
	}
}
