package coap

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/url"
	"strings"
	"time"

	"github.com/tarn/tarn/coap/internal/route"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/wire/coapmsg"
)

// A Peer is the authenticated party at the other end of a session.
type Peer struct {
	// ID tells peers apart, and stays the same from one session to the next.
	// It is the credential's fingerprint in hexadecimal, or "oscore:" and the
	// name of a [FixedContext].
	ID string
	// Name is the name in the credential or of the fixed context. It need not
	// be unique, and may hold any characters.
	Name string
	// Credential is nil for a fixed context.
	Credential *cred.Credential
	// Profile names the EDHOC method and cipher suite, and is empty for a
	// fixed context.
	Profile string
	// Protection says how the session stands against a quantum computer.
	// Nothing is known of how a fixed context was agreed, so it is Classical.
	Protection edhoc.Protection
	// Local is the fingerprint of our own key that the session was made with. It is
	// zero for a fixed context.
	Local cred.Fingerprint
}

// A Request is one that a [Client] is to send or a [Server] has verified.
type Request struct {
	Method Code
	// Path and Query hold the decoded segments and arguments of the target.
	// Each may contain any bytes, a slash or ".." included.
	Path, Query []string
	Options     Options

	// Body is read as the transfer goes. For a client it may be nil, and is
	// not closed. For a handler it is never nil, and is valid until the handler
	// returns, so it cannot be the Body of the response. It yields io.EOF only
	// after the last block; an upload that is abandoned or grows past
	// [Limits.Body] yields another error.
	Body io.Reader
	// Size is the length of Body, or 0 if that is unknown. In a handler it is
	// only the peer's claim.
	Size int64

	// Peer is who sent the request. It is set by the server and must not be
	// modified.
	Peer *Peer
	// Addr is where the request came from. It is not authenticated, and must not
	// be modified either.
	Addr net.Addr
	// Observe tells a handler that the peer wants to follow the resource; see
	// [Response.Changed].
	Observe bool

	// Offset has a client's GET go on with an earlier download: the response's Body
	// starts at that byte. Its Size is still that of the whole, if the server says it.
	// Check that its ETag is the earlier one. A resource that is shorter gives
	// [ErrChanged].
	Offset int64
	// Idempotent lets a client send a POST or PATCH again when a session was
	// lost and the first attempt may have been acted on. The other methods
	// are idempotent by definition.
	Idempotent bool
	// GetBody, if set, returns a new copy of Body. A client uses it to start
	// an upload again when Body is not an [io.Seeker].
	GetBody func() (io.Reader, error)
	// Progress, if set, is called by a client after each block of the request
	// body and then of the response body. total is 0 if it is unknown.
	Progress func(done, total int64)
	// Fresh, if set, is called by [Client.Observe] before it yields a success, and
	// again whenever the server confirms that state. until is when its Max-Age
	// passes, counted from its arrival, so time lost on the way is not taken off.
	// After that, as in an outage, the state may be out of date.
	Fresh func(until time.Time)

	ctx      context.Context
	handling handlerContexts // nil unless a server made the request
}

// handlerContexts is all that a [Request] may reach of the server that made it. As an
// interface, it also spares each importing package the compiling of the server's tables.
type handlerContexts interface {
	context() context.Context
	observationContext() context.Context
}

// NewRequest returns a request for a [Client]. The target is a path with an
// optional query, percent-encoded as in a URL: "/objects/a%20b?after=7". Size
// is filled in if body has a Len method, as a [bytes.Reader] does.
//
// The context governs the whole exchange, reading the response body included.
func NewRequest(ctx context.Context, method Code, target string, body io.Reader) (*Request, error) {
	r := &Request{Method: method, Body: body, ctx: ctx}
	if sized, ok := body.(interface{ Len() int }); ok {
		r.Size = int64(sized.Len())
	}
	path, query, _ := strings.Cut(target, "?")
	if path != "" && path[0] != '/' {
		return nil, fmt.Errorf("coap: target %q does not start with a slash", target)
	}
	var err error
	r.Path, err = splitEscaped(strings.TrimPrefix(path, "/"), "/")
	if err == nil {
		r.Query, err = splitEscaped(query, "&")
	}
	if err != nil {
		return nil, fmt.Errorf("coap: target %q: %w", target, err)
	}
	return r, nil
}

// DefaultPort is CoAP's port, for UDP and TCP alike.
const DefaultPort = coapmsg.DefaultPort

// SplitURL splits a coap://, coap+tcp:// or coap+uart:// URL into a server for
// [Client.Servers] and a target for [NewRequest].
func SplitURL(rawURL string) (server, target string, err error) {
	server, target, err = route.SplitURL(rawURL)
	if err != nil {
		return "", "", fmt.Errorf("coap: %w", err)
	}
	return server, target, nil
}

// splitEscaped decomposes a path or a query (RFC 7252, Section 6.4).
func splitEscaped(s, separator string) ([]string, error) {
	if s == "" {
		return nil, nil
	}
	parts := strings.Split(s, separator)
	for i, part := range parts {
		var err error
		parts[i], err = url.PathUnescape(part)
		if err != nil {
			return nil, err
		}
		if len(parts[i]) > coapmsg.MaxSegment {
			return nil, fmt.Errorf("a part of it is longer than %d bytes", coapmsg.MaxSegment)
		}
	}
	return parts, nil
}

// Context returns the request's context. A handler's context ends when its
// response has been sent in full or abandoned, or when the session ends. For an
// observed resource it lasts until the handler is next called.
func (r *Request) Context() context.Context {
	switch {
	case r.ctx != nil:
		return r.ctx
	case r.handling != nil:
		return r.handling.context()
	}
	return context.Background()
}

// Observation returns a context that lasts for as long as the peer observes, and is
// the same in each call of the handler for that observation. It is nil unless Observe is set.
func (r *Request) Observation() context.Context {
	if r.handling == nil {
		return nil
	}
	return r.handling.observationContext()
}

// WithContext returns a shallow copy of r with its context changed.
func (r *Request) WithContext(ctx context.Context) *Request {
	c := *r
	c.ctx = ctx
	return &c
}

// QueryValue returns the value of the first query argument "name=value". A
// bare "name" has the empty value.
func (r *Request) QueryValue(name string) (value string, ok bool) {
	for _, arg := range r.Query {
		if key, value, _ := strings.Cut(arg, "="); key == name {
			return value, true
		}
	}
	return "", false
}

// Target returns the path and query in the form that [NewRequest] takes. It is
// percent-encoded, and so safe to print.
func (r *Request) Target() string {
	var b strings.Builder
	for _, segment := range r.Path {
		b.WriteString("/" + url.PathEscape(segment))
	}
	if len(r.Path) == 0 {
		b.WriteByte('/')
	}
	separator := "?"
	for _, arg := range r.Query {
		b.WriteString(separator + strings.ReplaceAll(url.PathEscape(arg), "&", "%26"))
		separator = "&"
	}
	return b.String()
}
