package gateway

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/gateway/internal/resource"
)

// Objects is the [coap.Handler] for /objects and everything below it. Set its
// fields before it serves.
type Objects struct {
	// Store holds the objects. It is required.
	Store Store
	// Logger is told of the store's failures, of which a peer learns only the
	// kind. If nil, [slog.Default] is used.
	Logger *slog.Logger

	rules       atomic.Pointer[ruleIndex]
	puts, posts uploads
	clock       Clock
}

// SetRules replaces the rules, which start as [DefaultRules]. It may be called
// while h serves, and keeps the old rules if the new are not valid. A request
// that has begun ends under the old rules; an observer meets the new at its
// next notification.
func (h *Objects) SetRules(rules Rules) error {
	index, err := rules.index()
	if err == nil {
		h.rules.Store(index)
	}
	return err
}

// Expire removes what has been kept for its retention, as far as a [Clock] can tell. A
// program calls it at least every ten minutes, even with no retention, since the store tidies up then.
func (h *Objects) Expire(ctx context.Context) error {
	var longest time.Duration
	for _, a := range cmp.Or(h.rules.Load(), defaultRules).allowances {
		longest = max(longest, a.Retention)
	}
	return h.clock.Expire(ctx, h.Store, longest)
}

// Links implements [coap.Linker].
func (h *Objects) Links() []string {
	return []string{`</objects>;rt="tarn.objects";ct=40;osc`}
}

// A call is one request, with what follows from its path and its peer.
type call struct {
	*coap.Request
	name  string
	owner Owner
	rules *ruleIndex
}

func (c *call) may(p Permission) bool { return c.rules.allows(c.Peer, p, c.name) }

// routes has what each method does with a name, what it needs, and its query arguments.
var routes = map[coap.Code]struct {
	serve func(*Objects, *call) (*coap.Response, error)
	need  Permission
	query []string
}{
	coap.GET:    {(*Objects).get, Read, []string{resource.QueryID, resource.QueryBy, queryAfter, queryCheck, queryFeed, QueryWait}},
	coap.PUT:    {(*Objects).put, Write, nil},
	coap.POST:   {(*Objects).post, Write, []string{resource.QueryID, resource.QueryReading, queryBatch, queryFormat}},
	coap.DELETE: {(*Objects).delete, Delete, nil},
}

// ServeCoAP implements [coap.Handler].
func (h *Objects) ServeCoAP(r *coap.Request) *coap.Response {
	name, ok := NameOf(r.Path)
	switch {
	case !ok:
		return coap.Errorf(coap.NotFound, "objects live at /objects/NAME")
	case len(name) > MaxNameSize:
		return coap.Errorf(coap.BadRequest, "a name has at most %d bytes", MaxNameSize)
	case hasDotSegment(name):
		return coap.Errorf(coap.BadRequest, `no part of a name can be "." or ".."`)
	case isConditional(r):
		return coap.Errorf(coap.BadOption, "conditional requests are not supported")
	}
	c := &call{Request: r, name: name, owner: ownerOf(r.Peer), rules: cmp.Or(h.rules.Load(), defaultRules)}
	route, ok := routes[r.Method]
	switch {
	case !ok:
		return &coap.Response{Code: coap.MethodNotAllowed}
	case isListing(name) && r.Method != coap.GET:
		return coap.Errorf(coap.MethodNotAllowed, "a name cannot be empty or end in a slash")
	}
	// To ignore an argument would make DELETE ?id=1 remove a whole collection,
	// and POST ?ID=1 unsafe to repeat.
	for _, argument := range r.Query {
		if key, _, _ := strings.Cut(argument, "="); !slices.Contains(route.query, key) {
			return coap.Errorf(coap.BadRequest, "a %v takes no query argument %.32q", r.Method, key)
		}
	}
	switch _, isFeed := r.QueryValue(queryFeed); {
	case isListing(name) && isFeed:
		route.serve = (*Objects).feed
	case isListing(name):
		return acceptable(r, h.list(c))
	case !c.may(route.need):
		return coap.Errorf(coap.Forbidden, "no rule lets this peer %v that name", route.need)
	}
	resp, err := route.serve(h, c)
	if err != nil {
		return h.failure(c, err)
	}
	return acceptable(r, resp)
}

// hasDotSegment reports a name that would leave its prefix once a reader took
// it for a URI or a path (RFC 7252, Section 5.10.1).
func hasDotSegment(name string) bool {
	name = "/" + name + "/"
	return strings.Contains(name, "/./") || strings.Contains(name, "/../")
}

// isConditional reports critical options that it would be wrong to ignore
// (RFC 7252, Section 5.4.1).
func isConditional(r *coap.Request) bool {
	return slices.ContainsFunc(r.Options, func(o coap.Option) bool {
		return o.ID == coap.IfMatch || o.ID == coap.IfNoneMatch
	})
}

func (h *Objects) get(c *call) (*coap.Response, error) {
	var changed <-chan struct{}
	if c.Observe {
		changed = h.watch(c.Context(), c.name)
	}
	resp, err := h.read(c)
	if _, wait := c.QueryValue(QueryWait); wait && errors.Is(err, ErrNotFound) {
		resp, err = &coap.Response{Code: coap.Content}, nil
	}
	if err != nil {
		return nil, err
	}
	resp = unlessValid(c.Request, resp)
	resp.Changed = changed
	return resp, nil
}

// watch returns a channel that yields when name changes, until ctx ends.
func (h *Objects) watch(ctx context.Context, name string) <-chan struct{} {
	changed := make(chan struct{}, 1)
	context.AfterFunc(ctx, h.Store.Watch(name, func() {
		select {
		case changed <- struct{}{}:
		default:
		}
	}))
	return changed
}

func (h *Objects) read(c *call) (*coap.Response, error) {
	if id, ok := c.QueryValue(resource.QueryID); ok {
		return h.readEntry(c, id)
	}
	if _, ok := c.QueryValue(queryFeed); ok {
		return h.namePage(c)
	}
	if _, ok := c.QueryValue(queryAfter); ok {
		return h.readPage(c)
	}
	o, body, err := h.Store.Get(c.Context(), c.name)
	if err != nil {
		return nil, err
	}
	if o.IsCollection() {
		return tagged(formatCBOR, encodeCursors(o)), body.Close()
	}
	resp := content(o.Format.served(c.Request), nil)
	resp.Body, resp.Size = download{io.NewSectionReader(body, 0, o.Size), body}, o.Size
	resp.Options.Set(coap.ETag, o.Version[:])
	return resp, nil
}

// A download is a body in which the server can seek, and which it closes.
type download struct {
	*io.SectionReader
	io.Closer
}

func (h *Objects) put(c *call) (*coap.Response, error) {
	allowance := c.rules.allowance(c.Peer)
	now, expires, err := h.clock.Stamp(c.Context(), h.Store, allowance.Retention)
	if err != nil {
		return nil, err
	}
	o := Object{Name: c.name, Owner: c.owner, Format: formatOf(c.Request), Size: c.Size, Modified: now, Expires: expires}
	rand.Read(o.Version[:])
	body := h.puts.begin(c, allowance.Quota.Bytes)
	defer body.end()
	created, err := h.Store.Put(c.Context(), o, body, PutOptions{Quota: allowance.Quota})
	if err != nil {
		return nil, err
	}
	resp := written(created)
	resp.Options.Set(coap.ETag, o.Version[:])
	return resp, nil
}

func (h *Objects) delete(c *call) (*coap.Response, error) {
	owner := c.owner
	if c.may(DeleteAny) {
		o, body, err := h.Store.Get(c.Context(), c.name)
		if err == nil {
			_ = body.Close() // it was only opened
		} else if o.Name == "" { // else only the body is lost, which is a reason to delete
			return nil, err
		}
		owner = o.Owner
	}
	err := h.Store.Delete(c.Context(), c.name, owner)
	if err == nil || errors.Is(err, ErrNotFound) {
		// A copy that is left condemned does not expire, so the peer's going away must not stop this.
		ctx := context.WithoutCancel(c.Context())
		if err := (headerKeeper{store: h.Store, name: c.name, owner: owner}).deleteCopies(ctx); err != nil {
			h.logFailure(c, err) // what is left goes with the next DELETE
		}
	}
	return &coap.Response{Code: coap.Deleted}, err
}
