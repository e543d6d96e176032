// Package initiator does the work of "tarn initiator": it connects to a responder,
// sends content that it may seal first, and receives content that it may open.
package initiator

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/tarn/tarn/abe/policy"
	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/coap/endpoint"
	"github.com/tarn/tarn/coap/uart"
	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/gateway/renewal"
	"github.com/tarn/tarn/internal/crypto/wallclock"
	"github.com/tarn/tarn/store"
)

// Settings say how to reach a responder and whom to expect there.
type Settings struct {
	endpoint.Settings
	// State is the folder that keeps the session, if any.
	State     string
	Proxy     string
	Fallbacks []string

	Log io.Writer
	// Remarkf is told what the user should know. Its arguments may come from a peer.
	Remarkf func(format string, args ...any)
}

// A Conn is a client, and the resource that its URL named.
type Conn struct {
	*coap.Client
	// Target is the URL's path and query, as it was written.
	Target string
	// SequenceFile is that of a fixed context, and otherwise empty.
	SequenceFile string

	get      *coap.Request // of the target, with its path and query decoded
	settings Settings
	remarkf  func(format string, args ...any)
	keeper   *renewal.Keeper // nil for a fixed context
	closers  []func() error  // to run last first
}

// Open reads the files that s names, and sends nothing yet. A setting or a URL that
// cannot be right is an *endpoint.SettingError.
func Open(ctx context.Context, url string, s Settings) (*Conn, error) {
	c := &Conn{settings: s, remarkf: s.Remarkf, Client: &coap.Client{
		Proxy: s.Proxy, Transmission: s.Transmission(), SessionLifetime: s.SessionLifetime, Resumptions: s.Resumptions,
		DialSerial: uart.Dial,
		Combine:    s.CombineMode(), Reverse: s.Reverse,
	}}
	if err := c.open(ctx, url, s); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *Conn) open(ctx context.Context, url string, s Settings) (err error) {
	if err := c.address(ctx, url, s); err != nil {
		return endpoint.Invalid("%w", err)
	}
	c.Logger, err = s.Logger(s.Log)
	if err != nil {
		return err
	}
	if err := c.identify(s); err != nil {
		return err
	}
	if s.State != "" {
		sessions, err := store.OpenSessions(s.State)
		if err != nil {
			return err
		}
		c.Store, c.closers = sessions, append(c.closers, sessions.Close)
	}
	c.closers = append(c.closers, c.Client.Close)
	return nil
}

// Close ends the client, and then releases its files.
func (c *Conn) Close() (err error) {
	for _, closer := range slices.Backward(c.closers) {
		err = errors.Join(err, closer())
	}
	return err
}

func (c *Conn) address(ctx context.Context, url string, s Settings) (err error) {
	c.Servers = make([]string, 1)
	c.Servers[0], c.Target, err = coap.SplitURL(url)
	if err != nil {
		return err
	}
	for _, url := range s.Fallbacks {
		server, target, err := coap.SplitURL(url)
		if err != nil {
			return fmt.Errorf("--fallback: %w", err)
		}
		if target != "/" && target != c.Target {
			return fmt.Errorf("--fallback %s should name a gateway only, without a path", url)
		}
		c.Servers = append(c.Servers, server)
	}
	if s.Proxy != "" {
		if _, _, err := coap.SplitURL(s.Proxy); err != nil {
			return fmt.Errorf("--proxy: %w", err)
		}
	}
	c.get, err = coap.NewRequest(ctx, coap.GET, c.Target, nil)
	return err
}

// identify gives c its key and the peer to expect, or else its fixed context.
func (c *Conn) identify(s Settings) error {
	if len(s.Contexts) > 1 || len(s.Contexts) == 1 && len(s.Keys)+len(s.Fallbacks) > 0 {
		return endpoint.Invalid("one --oscore-context takes the place of --key and --trust, and is for one server")
	}
	identity, err := s.Load(0)
	if err != nil {
		return err
	}
	c.warn(identity.Warnings)
	if identity.EDHOC != nil {
		c.EDHOC, c.keeper = identity.EDHOC, c.newKeeper(s.Settings, identity)
		c.warn(endpoint.ExpiryWarnings(identity.Expiries(), wallclock.Now()))
		return s.checkExpected(identity)
	}
	contexts, err := s.OpenContexts()
	if err != nil {
		return err
	}
	c.warn(contexts.Warnings)
	c.Fixed, c.SequenceFile, c.closers = &contexts.Fixed[0], contexts.SequenceFile(), append(c.closers, contexts.Close)
	return nil
}

func (c *Conn) warn(warnings []string) {
	for _, warning := range warnings {
		c.remarkf("warning: %s", warning)
	}
}

// checkExpected finds out before anything is sent whether the trust says whom to expect.
func (s Settings) checkExpected(identity endpoint.Identity) error {
	switch {
	case identity.PreShared:
		return nil
	case identity.Trust.Empty():
		return &endpoint.IdentityError{Paths: s.Trust, Err: fmt.Errorf("%s holds no credential", strings.Join(s.Trust, ", "))}
	}
	_, err := identity.Trust.Expect(s.Peer)
	return err
}

// Collection returns the collection that the target would be on a gateway, or
// nil if the target is not a plain name under /objects.
func (c *Conn) Collection() *gateway.Collection {
	name, ok := gateway.NameOf(c.get.Path)
	if !ok || len(c.get.Query) > 0 {
		return nil
	}
	return &gateway.Collection{Client: c.Client, Name: name}
}

// FetchesKey reports whether the target is an authority's resource for secret keys.
func (c *Conn) FetchesKey() bool { return "/"+strings.Join(c.get.Path, "/") == gateway.UserKeyPath }

// FetchKey asks an authority for the key that the target names. Policies narrow a
// public key.
func (c *Conn) FetchKey(ctx context.Context, policies []policy.Policy) ([]byte, error) {
	switch {
	case c.Target == gateway.PublicKeyPath:
		return gateway.FetchPublicKey(ctx, c.Client, policies...)
	case c.Target != gateway.UserKeyPath:
		return nil, endpoint.Invalid("the URL must end in %s or %s; give policies with --policy", gateway.UserKeyPath, gateway.PublicKeyPath)
	case len(policies) > 0:
		return nil, endpoint.Invalid("--policy goes with %s", gateway.PublicKeyPath)
	}
	return gateway.FetchUserKey(ctx, c.Client)
}

// DeleteTarget deletes the target, and returns the peer that did so.
func (c *Conn) DeleteTarget(ctx context.Context) (*coap.Peer, error) {
	resp, err := c.do(c.newRequest(ctx, coap.DELETE))
	if err != nil {
		return nil, err
	}
	return resp.Peer, nil
}

// newRequest returns a request to the target, without a body.
func (c *Conn) newRequest(ctx context.Context, method coap.Code) *coap.Request {
	req := c.get.WithContext(ctx)
	req.Method = method
	return req
}

// do sends a request, and turns a response that is no success into an error.
func (c *Conn) do(req *coap.Request) (*coap.Response, error) {
	resp, err := c.Do(req)
	if err != nil {
		return nil, err
	}
	if err := resp.Err(); err != nil {
		return nil, fmt.Errorf("%v %s: %w", req.Method, req.Target(), err)
	}
	return resp, nil
}

// answered reports whether err is a response with that code.
func answered(err error, code coap.Code) bool {
	status, ok := errors.AsType[*coap.StatusError](err)
	return ok && status.Code == code
}
