package edhoc

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/tarn/tarn/edhoc/cred"
)

// Which peers an endpoint accepts (RFC 9528, Appendix D).

// CheckExpectation returns nil if the endpoint knows whom it expects, and
// otherwise an error that wraps cred.ErrAmbiguous or cred.ErrUntrusted. An
// initiator checks this by itself; a client that plays the responder should too.
func (e *Endpoint) CheckExpectation() error {
	e = e.current()
	if e.config.AnyPeer {
		return nil
	}
	// A pre-shared key names its own peer.
	if _, err := e.config.Trust.Expect(e.config.Peer); err != nil && !e.onePSKPeer() {
		return err
	}
	return nil
}

func (e *Endpoint) onePSKPeer() bool {
	return !slices.ContainsFunc(e.profiles, func(p Profile) bool { return !p.UsesPSK() }) &&
		(e.config.Peer != "" || len(e.pskPeers) == 1 && e.config.LookupPSK == nil)
}

// Owns reports whether a fingerprint is that of one of the endpoint's own keys.
func (e *Endpoint) Owns(f cred.Fingerprint) bool { return e.current().own[f] }

// Check returns nil if the peer of an earlier session would be accepted now, and
// otherwise an error that wraps cred.ErrUntrusted. It is as cheap as cred.Trust.Check.
func (e *Endpoint) Check(peer *cred.Credential) error {
	e = e.current()
	if err := e.checkIdentity(peer); err != nil {
		return err
	}
	if peer.Symmetric() && e.pskPeers[peer.Fingerprint()] && !e.distrusts(peer) {
		return nil
	}
	return e.config.Trust.Check(peer)
}

func (e *Endpoint) distrusts(peer *cred.Credential) bool {
	trust, ok := e.config.Trust.(interface{ Distrusts(cred.Fingerprint) bool })
	return ok && trust.Distrusts(peer.Fingerprint())
}

// checkIdentity refuses a peer that is trusted, but not the one intended
// (RFC 9528, Section 9.2 and Appendix D.2).
func (e *Endpoint) checkIdentity(peer *cred.Credential) error {
	switch {
	case e.own[peer.Fingerprint()]:
		return fmt.Errorf("%w: %v is this endpoint's own identity", cred.ErrUntrusted, peer)
	case e.config.Peer != "" && !peer.HasName(e.config.Peer):
		return fmt.Errorf("%w: expected %q, but it is %s", cred.ErrUntrusted, e.config.Peer, withHosts(peer))
	case e.config.Require == PostQuantum && !peer.PostQuantum():
		return fmt.Errorf("%w: trust in %v rests on a key that is not post-quantum", cred.ErrUntrusted, peer)
	}
	return nil
}

// withHosts describes a credential with the first few of the names that it would match.
func withHosts(c *cred.Credential) string {
	const shown = 4
	if hosts := c.Hosts(); len(hosts) > 0 {
		return fmt.Sprintf("%v, whose certificate is for %.64q", c, hosts[:min(len(hosts), shown)])
	}
	return c.String()
}

// checkPurpose refuses a certificate that was issued for the other side of a connection.
func (h *Handshake) checkPurpose(peer *cred.Credential) error {
	side, wrong := "client", cred.ServerOnly
	if peerServes := (h.role == Initiator) != h.reversed; peerServes {
		side, wrong = "server", cred.ClientOnly
	}
	if peer.Purpose() == wrong {
		return fmt.Errorf("%w: %v is the %s here, but its extended key usage allows %v", cred.ErrUntrusted, peer, side, wrong)
	}
	return nil
}

// lookupPeer returns the credentials, one or more, that the peer's ID_CRED may
// mean and that this handshake can accept. ead came in the same plaintext.
func (h *Handshake) lookupPeer(ead []byte) ([]*cred.Credential, error) {
	h.observeOf(h.role.other(), "id_cred_", h.peer().id.Bytes())
	if err := h.noteKeyChoices(ead); err != nil {
		return nil, err
	}
	if err := h.preview(ead); err != nil {
		return nil, err
	}
	found, err := h.endpoint.config.Trust.Lookup(h.peer().id)
	h.metStranger = h.role == Initiator && (err == nil || errors.Is(err, cred.ErrUntrusted)) && h.isStranger(found)
	if err != nil {
		return nil, err
	}
	if h.role == Initiator && h.endpoint.config.Peer == "" {
		// Trust may have grown since message_1 was sent to the only peer in it.
		if err := h.endpoint.CheckExpectation(); err != nil {
			return nil, err
		}
	}
	return h.acceptable(found)
}

// isStranger reports whether the peer's ID_CRED is a reference, and nothing trusted that it
// may mean has the expected name. The peer is then told that it is unknown. Otherwise anyone
// could find out whom else we trust, or did until an expiry or a distrust, and so who we are
// (RFC 9528, Section 9.1).
func (h *Handshake) isStranger(found []*cred.Credential) bool {
	name, kind := h.endpoint.config.Peer, h.peer().id.Kind()
	return name != "" && (kind == cred.KID || kind == cred.X5T) &&
		!slices.ContainsFunc(found, func(c *cred.Credential) bool { return c.HasName(name) })
}

// acceptable filters trusted credentials. If none is left, it says why.
func (h *Handshake) acceptable(found []*cred.Credential) (accepted []*cred.Credential, whyNone error) {
	whyNone = cred.ErrUnknown
	for _, c := range found {
		if !h.offer.FitsCredential(c, h.role.other()) {
			whyNone = fmt.Errorf("%w: the %s key of %v does not fit profile %v", cred.ErrUntrusted, c.Algorithm(), c, h.offer.Profile)
		} else if err := cmp.Or(h.endpoint.checkIdentity(c), h.checkPurpose(c)); err != nil {
			whyNone = err
		} else {
			accepted = append(accepted, c)
		}
	}
	if len(accepted) == 0 {
		return nil, whyNone
	}
	return accepted, nil
}

// pinPeer settles the peer's credential for a method that must encapsulate to it
// before any MAC could tell between candidates.
func (h *Handshake) pinPeer(candidates []*cred.Credential) error {
	if len(candidates) > 1 {
		return fmt.Errorf("%w: it could be %v or %v, and a KEM method cannot try both", cred.ErrUntrusted, candidates[0], candidates[1])
	}
	h.peer().credential = candidates[0]
	h.observePeer(candidates[0])
	return nil
}
