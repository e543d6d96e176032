package responder

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/edhoc/cred/pki"
	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/crypto/wallclock"
	"github.com/tarn/tarn/responder/internal/contacts"
)

// A roster joins what is known of peers: who is trusted, who has made contact, and who holds
// names. Any of its sources may be missing.
type roster struct {
	endpoint *edhoc.Endpoint
	trust    *cred.Set
	fixed    []coap.FixedContext
	running  bool // so fixed is complete
	store    gateway.Store

	peers map[gateway.Owner]*Peer
}

func (r *roster) list(ctx context.Context, seen []contacts.Contact) ([]Peer, error) {
	r.peers = map[gateway.Owner]*Peer{}
	r.addConfigured()
	for _, c := range seen {
		r.addContact(c)
	}
	if err := r.addHoldings(ctx); err != nil {
		return nil, err
	}
	list, now := make([]Peer, 0, len(r.peers)), wallclock.Now()
	for owner, p := range r.peers {
		switch {
		case r.trust != nil && r.trust.Distrusts(cred.Fingerprint(owner)):
			p.Standing = Distrusted
		case p.Standing == Trusted && !p.Expires.IsZero() && p.Expires.Before(now):
			p.Standing = Expired
		case p.Standing == Untrusted && p.Names == 0:
			continue // it has been retired
		}
		list = append(list, *p)
	}
	slices.SortFunc(list, func(a, b Peer) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Fingerprint, b.Fingerprint))
	})
	return list, nil
}

func (r *roster) addConfigured() {
	add := func(c *cred.Credential, trust, profile string) {
		r.peers[gateway.Owner(c.Fingerprint())] = &Peer{
			Name: c.Name(), Fingerprint: c.Fingerprint().String(), Standing: Trusted, Trust: trust, Profile: profile, Expires: c.NotAfter(),
		}
	}
	for _, f := range r.fixed {
		id := contextPrefix + f.Name
		r.peers[gateway.OwnerOf(id)] = &Peer{Name: f.Name, Fingerprint: id, Standing: Trusted, Trust: "context"}
	}
	if r.endpoint == nil {
		return
	}
	for _, c := range r.trust.Credentials() {
		if !r.isOwn(c) && !pki.IsCA(c) {
			add(c, "pinned", "")
		}
	}
	for _, key := range r.endpoint.Keys() {
		if psk := key.PSK(); psk != nil && psk.Peer.Symmetric() {
			add(psk.Peer, "pre-shared", key.Profile())
		}
	}
}

// isOwn finds the responder's own credential, which often lies in the folder that it trusts.
func (r *roster) isOwn(c *cred.Credential) bool { return r.endpoint.Owns(c.Fingerprint()) }

// contextPrefix starts the [coap.Peer.ID] of a fixed context.
const contextPrefix = "oscore:"

func (r *roster) addContact(c contacts.Contact) {
	p := r.peers[gateway.OwnerOf(c.ID)]
	if p == nil {
		p = &Peer{Name: c.Name, Fingerprint: c.ID, Standing: r.standingOf(c)}
		if c.Chain != "" {
			p.Trust = "ca"
		}
		r.peers[gateway.OwnerOf(c.ID)] = p
	}
	p.Profile, p.LastContact = c.Profile, c.Last
	if c.Expires.After(p.Expires) { // it may have been renewed since it was pinned
		p.Expires = c.Expires
	}
	if c.Local != (cred.Fingerprint{}) {
		p.GatewayKey = c.Local.String()
		p.OldGatewayKey = r.endpoint != nil && (r.endpoint.Old(c.Local) || !r.endpoint.Owns(c.Local))
	}
}

// standingOf judges a peer that has made contact, and that the configuration does not list.
func (r *roster) standingOf(c contacts.Contact) Standing {
	switch {
	case !r.running && (r.endpoint == nil || strings.HasPrefix(c.ID, contextPrefix)):
		return Unknown
	case r.endpoint == nil || c.Chain == "":
		return Untrusted
	}
	anchors, ok := r.trust.Anchors().(*pki.Anchors)
	if !ok {
		return Untrusted
	}
	switch anchored, revoked := anchors.Judge(c.Chain); {
	case revoked:
		return Distrusted
	case anchored:
		return Trusted
	}
	return Untrusted
}

// addHoldings passes over damage, which is for a check of the store to report.
func (r *roster) addHoldings(ctx context.Context) error {
	if r.store == nil {
		return nil
	}
	for o, err := range r.store.List(ctx, "") {
		if err != nil && !errors.Is(err, gateway.ErrDamaged) {
			return err
		}
		if err != nil || strings.HasPrefix(o.Name, "./") { // the gateway's own
			continue
		}
		p := r.peers[o.Owner]
		if p == nil {
			p = &Peer{Fingerprint: o.Owner.String(), Standing: Unknown}
			r.peers[o.Owner] = p
		}
		p.Names++
		p.StoredBytes += o.Size
	}
	return nil
}
