package responder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/crypto/wallclock"
	"github.com/tarn/tarn/responder/internal/contacts"
)

// A Peer is one line of a responder's listing of devices.
type Peer struct {
	Name string `json:"name"`
	// Fingerprint is the peer's [coap.Peer.ID].
	Fingerprint string   `json:"fingerprint"`
	Standing    Standing `json:"status"`
	// Trust says why the peer is let in: "pinned", "pre-shared", "ca" or "context".
	Trust string `json:"trust,omitempty"`
	// Profile is that of the last contact, or else that of a pre-shared key.
	Profile     string    `json:"profile,omitempty"`
	LastContact time.Time `json:"last_contact,omitzero"`
	Expires     time.Time `json:"expires,omitzero"`
	Names       int64     `json:"names"`
	StoredBytes int64     `json:"stored_bytes"`
	// GatewayKey is the fingerprint of the responder's own key at the last contact.
	GatewayKey string `json:"gateway_key,omitempty"`
	// OldGatewayKey says that this key is an old one, or is no longer served.
	OldGatewayKey bool `json:"old_gateway_key"`
}

// A Standing says whether a peer would be let in now.
type Standing string

// The standings of a peer.
const (
	Trusted    Standing = "trusted"
	Expired    Standing = "expired"
	Distrusted Standing = "distrusted" // by its key, its CA's or a CRL
	Untrusted  Standing = "untrusted"  // its credential has been removed, but it still holds names
	Unknown    Standing = "unknown"    // only the responder's configuration, or the peer's certificate, could tell
)

// SilentSince reports a peer that has not been heard from since t, and has not been shut out on purpose.
func (p Peer) SilentSince(t time.Time) bool {
	return !p.shutOut() && p.LastContact.Before(t)
}

// OnOldKey reports whether the device may still come back, and last used an old key of the gateway's.
func (p Peer) OnOldKey() bool { return !p.shutOut() && p.OldGatewayKey }

func (p Peer) shutOut() bool { return p.Standing == Distrusted || p.Standing == Untrusted }

// Peers lists, by name, the devices that are trusted one by one, those that have made contact,
// and any others that hold names. It asks the responder if that is running. Otherwise, if c has
// no keys, it cannot tell who is trusted.
func (c Config) Peers(ctx context.Context) (peers []Peer, err error) {
	if err := c.Storage.validate(); err != nil {
		return nil, err
	}
	if c.mayAskResponder() {
		if o, err := Admin(c.State).call(ctx, "/peers", nil, nil); !errors.Is(err, ErrNotRunning) {
			return o.Peers, err
		}
	}
	var r roster
	if len(c.Keys) > 0 {
		identity, err := c.load()
		if err != nil {
			return nil, err
		}
		r.endpoint, r.trust = identity.EDHOC, identity.Trust
	}
	if c.keepsObjects() {
		objects, err := c.open(ctx, slog.New(slog.DiscardHandler), mustExist)
		if err != nil {
			return nil, err
		}
		defer func() { err = errors.Join(err, objects.Close()) }()
		r.store = objects
	}
	var table contacts.Table
	if err := table.Load(ctx, c.contactsIn(r.store)); err != nil {
		return nil, err
	}
	return r.list(ctx, table.All())
}

// keepsObjects is false for an authority, which the state folder alone can show too.
func (c Config) keepsObjects() bool {
	exists := func(name string) bool {
		_, err := os.Stat(filepath.Join(c.State, name))
		return err == nil
	}
	return c.Objects != "" || c.Authority == "" && (exists("objects.db") || !exists(contactsFile))
}

const contactsFile = "peers"

func (s Storage) contactsIn(objects gateway.Store) contacts.Storage {
	if s.Objects != "" {
		return contacts.Shared{Store: objects}
	}
	return contacts.File(filepath.Join(s.State, contactsFile))
}

// keepContacts has the server note each handshake and each message that it verifies. The
// handler would not do, since notifications call it while the peer says nothing.
func (r *Responder) keepContacts() {
	next := *cmp.Or(r.server.Trace, &coap.Trace{})
	trace := next
	trace.Handshake = func(h coap.HandshakeInfo) {
		if h.Peer != nil {
			r.contacts.Touch(h.Peer, wallclock.Now())
		}
		if next.Handshake != nil {
			next.Handshake(h)
		}
	}
	trace.Message = func(m coap.Message) {
		if !m.Sent {
			r.contacts.Touch(m.Peer, wallclock.Now())
		}
		if next.Message != nil {
			next.Message(m)
		}
	}
	r.server.Trace = &trace
	stop := r.contacts.Keep(r.config.contactsIn(r.store), r.log)
	r.onClose(func() error {
		stop()
		return nil
	})
}

func (r *Responder) listPeers(req *http.Request) (o outcome, err error) {
	if err := r.contacts.Load(req.Context(), r.config.contactsIn(r.store)); err != nil && !errors.Is(err, contacts.ErrDamaged) {
		return o, fmt.Errorf("reading the record of contacts: %w", err)
	}
	roster := roster{endpoint: r.identity.EDHOC, trust: r.identity.Trust, fixed: r.server.Fixed, running: true, store: r.store}
	o.Peers, err = roster.list(req.Context(), r.contacts.All())
	return o, err
}
