package exchange

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"

	"github.com/tarn/tarn/coap/internal/event"
	"github.com/tarn/tarn/coap/internal/route"
	"github.com/tarn/tarn/coap/internal/session"
	"github.com/tarn/tarn/coap/internal/transfer"
	"github.com/tarn/tarn/internal/wire/coapmsg"
	"github.com/tarn/tarn/oscore"
)

// A Client is a session as a client holds it, with what it knows of the server's
// side. It is safe for concurrent use.
type Client struct {
	*session.Session
	route       *route.Route
	events      event.Sink
	maxResponse int

	mu sync.Mutex // guards the rest
	// confirmed is set once the server has shown that it has the current keys.
	confirmed bool
	// unsure is set while the server may well have lost them.
	unsure bool
	loss   Loss
	// fragmented is set once a response in outer blocks has been verified.
	fragmented bool
	echo       []byte // for the next request
}

// A Loss is what the server seems to have lost. Only unprotected errors say so,
// and anyone can send those.
type Loss int

// The losses.
const (
	NoLoss      Loss = iota
	KeysLost         // [Client.Rederive] may be enough
	SessionLost      // it takes a handshake
)

// NewClient returns the client's side of s. A response that comes in outer blocks
// may have up to maxResponse bytes.
func NewClient(s *session.Session, r *route.Route, events event.Sink, maxResponse int) *Client {
	return &Client{Session: s, route: r, events: events, maxResponse: maxResponse, unsure: s.Fixed()}
}

// Fit says how large a message may be before it is protected.
func (c *Client) Fit() transfer.Fit {
	fit := c.route.Fit()
	if keys := c.Keys(); keys != nil {
		fit.Room -= keys.Overhead()
	}
	if !c.route.Remote().Reliable() {
		fit.Room -= route.EchoRoom
	}
	return fit
}

// Confirm notes that the server has the keys, which are then worth storing.
func (c *Client) Confirm() { c.confirm(c.Keys()) }

func (c *Client) confirm(keys *oscore.Context) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if keys == c.Keys() {
		c.confirmed, c.unsure = true, false
	}
	c.Keep()
}

// Confirmed reports whether the server has shown that it has the current keys.
func (c *Client) Confirmed() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.confirmed
}

// Doubt notes that the server has stopped answering, and may come back without the keys.
func (c *Client) Doubt() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unsure = true
}

// Unsure reports whether the session should be tested with a [Probe] before it
// carries a request that cannot be repeated.
func (c *Client) Unsure() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.unsure
}

// Loss says what must be made anew before the next request.
func (c *Client) Loss() Loss {
	c.mu.Lock()
	defer c.mu.Unlock()
	if keys := c.Keys(); c.loss == NoLoss && (keys == nil || c.wornOut(keys)) {
		return KeysLost
	}
	return c.loss
}

// wornOut reports whether a fixed context should derive new keys, at the usage at which
// another session gets a handshake.
func (c *Client) wornOut(keys *oscore.Context) bool {
	return c.Fixed() && c.Master() != nil && keys.Usage() >= oscore.UsageLimit/2
}

// ClearLoss forgets a loss. The error that reported it was unprotected, and may have been forged.
func (c *Client) ClearLoss() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.loss = NoLoss
}

// refused notes that a request under keys got an unprotected 4.00 or 4.01.
func (c *Client) refused(keys *oscore.Context, code codes.Code) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case keys != c.Keys(): // They have been replaced since.
	case c.Master() == nil:
		c.unsure = true
	case c.Fixed(), code == codes.Unauthorized && c.confirmed:
		// This is how a server answers that has only the stored secret.
		c.loss = KeysLost
	default:
		// With 4.00 it has other keys under our ID: another peer's, or those of a
		// device with a copy of our store, from which we must part.
		c.loss = SessionLost
	}
}

// changeKeys takes up a server's offer, unless the keys that it replaces are gone.
func (c *Client) changeKeys(old *oscore.Context, offer *oscore.RederivedError) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if old == c.Keys() {
		c.ChangeKeys(offer.Context)
		// A server without EDHOC may still challenge the next request under its own nonce.
		c.confirmed, c.unsure, c.loss, c.echo = false, c.Fixed(), NoLoss, offer.Echo
	}
}

// Probe returns a request that reaches no handler. Any protected response to it
// shows that the keys work.
func Probe() message.Message {
	return message.Message{Code: codes.GET, Options: coapmsg.EDHOCResource.Options()}
}

// Protect makes a request of m under the current keys. An observation has a token,
// and any other request nil. The caller must hold a slot of the route.
func (c *Client) Protect(m message.Message, token []byte) (*Request, error) {
	c.mu.Lock()
	keys, echo := c.Keys(), c.echo
	c.echo = nil
	c.mu.Unlock()
	if echo != nil && !coapmsg.Has(m.Options, coapmsg.Echo) {
		m.Options = coapmsg.Set(m.Options, coapmsg.Echo, echo)
	}
	return c.protect(keys, m, token)
}

func (c *Client) protect(keys *oscore.Context, m message.Message, token []byte) (*Request, error) {
	c.events.Message(true, c.Session, m)
	protected, verifier, err := keys.ProtectRequest(m)
	if err != nil {
		return nil, err
	}
	return &Request{client: c, keys: keys, protected: protected, verifier: verifier, token: token, persistent: coapmsg.HasBlock(m)}, nil
}

// Rederive gets new keys in one round trip (RFC 8613, Appendix B.2). The caller must
// hold a slot of the route.
func (c *Client) Rederive(ctx context.Context) error {
	old := c.Keys()
	first, err := c.Master().Begin()
	if err != nil {
		return err
	}
	req, err := c.protect(first, Probe(), nil)
	if err != nil {
		return err
	}
	_, err = req.deliver(ctx, req.protected, nil)
	if offer, ok := errors.AsType[*oscore.RederivedError](err); ok {
		c.changeKeys(old, offer)
		return nil
	}
	return fmt.Errorf("deriving new keys: %w", cmp.Or(err, errors.New("the server offered none")))
}
