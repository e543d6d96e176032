package renewal

import (
	"bytes"
	"crypto/x509"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/coap/endpoint"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/edhoc/cred/pki"
	"github.com/tarn/tarn/internal/crypto/wallclock"
	"github.com/tarn/tarn/internal/text/escape"
)

// A certificate is due for renewal in the last third of its life, and no sooner than this
// before its end.
const maxLead = 122 * 24 * time.Hour

// A Server answers the paths under [Root], and hands all others to Next. It is safe for
// concurrent use.
//
// It renews for whoever has a session. A [coap.Server] checks trust before each request, so
// a device that is distrusted, revoked or expired gets nothing.
type Server struct {
	// Identity is that of the coap.Server. A device whose session is under one of its old
	// keys is offered the new one, and a device's newer certificate among its trusted
	// credentials is handed to that device.
	Identity endpoint.Identity
	Next     coap.Handler
	// Logger is told of each renewal. It is required.
	Logger *slog.Logger

	issuer atomic.Pointer[pki.Authority]
}

// SetIssuer has a CA renew the certificates that it has issued. Nil stops that.
func (s *Server) SetIssuer(ca *pki.Authority) { s.issuer.Store(ca) }

// Links returns those of Next.
func (s *Server) Links() []string {
	if linker, ok := s.Next.(coap.Linker); ok {
		return linker.Links()
	}
	return nil
}

// ServeCoAP implements [coap.Handler].
func (s *Server) ServeCoAP(req *coap.Request) *coap.Response {
	if req.Peer.Credential == nil {
		return s.Next.ServeCoAP(req)
	}
	if len(req.Path) > 0 && req.Path[0] == Root {
		return s.serve(req)
	}
	resp := s.Next.ServeCoAP(req)
	waiting := s.newsFor(req.Peer)
	if waiting == 0 || resp == nil {
		return resp
	}
	marked := *resp // The handler may share its response.
	marked.Options = slices.Clone(resp.Options)
	marked.Options.SetUint(optionNews, uint32(waiting))
	return &marked
}

func (s *Server) newsFor(peer *coap.Peer) (waiting news) {
	if s.successor(peer) != nil {
		waiting |= newServerKey
	}
	if s.due(peer.Credential) {
		waiting |= newCertificate
	}
	return waiting
}

func (s *Server) serve(req *coap.Request) *coap.Response {
	switch {
	case len(req.Path) != 2 || req.Path[1] != certificateResource && req.Path[1] != successorResource:
		return coap.Errorf(coap.NotFound, "no such resource")
	case req.Method != coap.POST:
		return coap.Errorf(coap.MethodNotAllowed, "only POST is allowed")
	case req.Path[1] == successorResource:
		return s.serveSuccessor(req)
	}
	offer, err := s.offer(req.Peer.Credential, wallclock.Now())
	if err != nil {
		s.Logger.Warn("certificate not renewed", "peer", escape.Line(req.Peer.Name), "error", escape.Line(err.Error()))
		return coap.Errorf(coap.InternalServerError, "the certificate cannot be renewed; the gateway's log says why")
	}
	if offer == nil {
		return &coap.Response{Code: coap.Changed}
	}
	s.Logger.Info("renewed certificate sent", "peer", escape.Line(req.Peer.Name))
	return coap.Bytes(coap.Changed, appendCertificates(nil, offer))
}

// successor returns the credential that replaces the one of a session, or nil.
func (s *Server) successor(peer *coap.Peer) *cred.Credential {
	e := s.Identity.EDHOC
	if !e.Old(peer.Local) {
		return nil
	}
	keys := e.Keys() // The old ones come last.
	var old *cred.Key
	for _, key := range keys {
		if key.Credential().Fingerprint() == peer.Local {
			old = key
		}
	}
	if old == nil || old.PSK() != nil {
		return nil
	}
	for _, key := range keys {
		c := key.Credential()
		current := !e.Old(c.Fingerprint()) || c.Fingerprint() == peer.Local && key != old // or a renewal of it
		sameProfile := key.Profile() == old.Profile() || key.Profile() == "" || old.Profile() == ""
		if current && sameProfile && c.Algorithm() == old.Credential().Algorithm() {
			return c
		}
	}
	return nil
}

// serveSuccessor is told the digest of the credential that the device has.
func (s *Server) serveSuccessor(req *coap.Request) *coap.Response {
	known, err := io.ReadAll(io.LimitReader(req.Body, int64(len(cred.Fingerprint{}))))
	if err != nil {
		return coap.Errorf(coap.BadRequest, "the request broke off")
	}
	next := s.successor(req.Peer)
	if next == nil || bytes.Equal(known, digest(next)) {
		return &coap.Response{Code: coap.Changed}
	}
	return coap.Bytes(coap.Changed, marshalCredential(next))
}

// due reports whether a certificate is near its end, and something newer can be had.
func (s *Server) due(c *cred.Credential) bool {
	if c.Chain() == nil {
		return false
	}
	now, issuer := wallclock.Now(), s.issuer.Load()
	if c.NotAfter().Sub(now) > maxLead {
		return false
	}
	stock := s.stock(c, issuer)
	if stock == nil {
		return false
	}
	held := parseAll(c.Chain())
	if len(held) == 0 {
		return false
	}
	leaf := held[0]
	lead := min(leaf.NotAfter.Sub(leaf.NotBefore)/3, maxLead)
	return renewsAny(stock, held, now) || mayRenew(leaf, issuer) && leaf.NotAfter.Sub(now) < lead
}

// stock returns the certificates at hand that may renew some of a peer's chain: the
// issuer's own, and those of the peer's key that are trusted one by one.
func (s *Server) stock(c *cred.Credential, issuer *pki.Authority) (stock []*x509.Certificate) {
	name := c.Name()
	if hosts := c.Hosts(); len(hosts) > 0 {
		name = hosts[0]
	}
	listed, _ := s.Identity.Trust.Expect(name) // There need be none.
	for _, other := range listed {
		if other.Fingerprint() == c.Fingerprint() && other.NotAfter().After(c.NotAfter()) {
			stock = append(stock, parseAll(other.Chain())...)
		}
	}
	if issuer != nil {
		stock = append(stock, issuer.Chain()...)
	}
	return stock
}

// offer returns the renewals of a peer's chain and the CAs by which to check them, or nil.
func (s *Server) offer(c *cred.Credential, now time.Time) ([][]byte, error) {
	issuer, held := s.issuer.Load(), parseAll(c.Chain())
	if len(held) == 0 {
		return nil, nil
	}
	stock := s.stock(c, issuer)
	if mayRenew(held[0], issuer) {
		renewed, err := issuer.Renew(c.Chain(), now, 0)
		if err != nil {
			return nil, err
		}
		stock = append(stock, parseAll(renewed[:1])...)
	}
	var offer [][]byte
	for _, candidate := range append(stock, s.Identity.Anchors().Certificates()...) {
		needed := slices.ContainsFunc(held, func(h *x509.Certificate) bool {
			return pki.Renews(candidate, h, now) ||
				bytes.Equal(h.RawIssuer, candidate.RawSubject) && renewsAny(stock, []*x509.Certificate{h}, now)
		})
		known := slices.ContainsFunc(slices.Concat(offer, c.Chain()), func(der []byte) bool { return bytes.Equal(der, candidate.Raw) })
		if needed && !known {
			offer = append(offer, candidate.Raw)
		}
	}
	if !renewsAny(stock, held, now) {
		return nil, nil
	}
	return offer, s.checkOffer(c, offer, now)
}

// checkOffer makes sure that a device which takes the offer is still let in here.
func (s *Server) checkOffer(c *cred.Credential, offer [][]byte, now time.Time) error {
	chain, err := pki.Refresh(c.Chain(), offer, now)
	if err != nil {
		return err
	}
	renewed, err := pki.Parse(chain...)
	if err != nil {
		return err
	}
	id, err := renewed.ID(cred.X5Chain)
	if err != nil {
		return err
	}
	if _, err := s.Identity.Trust.Lookup(id); err != nil {
		return fmt.Errorf("the new one would be refused: %w", err)
	}
	return nil
}

// mayRenew reports whether a certificate names the issuer, and is no CA's: that is renewed
// only at a desk. It checks no signature, since it runs for each request.
func mayRenew(c *x509.Certificate, issuer *pki.Authority) bool {
	if issuer == nil || c.KeyUsage&x509.KeyUsageCertSign != 0 {
		return false
	}
	ca := issuer.Chain()[0]
	return bytes.Equal(c.RawIssuer, ca.RawSubject) && (c.AuthorityKeyId == nil || bytes.Equal(c.AuthorityKeyId, ca.SubjectKeyId))
}

func renewsAny(stock, held []*x509.Certificate, now time.Time) bool {
	return slices.ContainsFunc(stock, func(next *x509.Certificate) bool {
		return slices.ContainsFunc(held, func(old *x509.Certificate) bool { return pki.Renews(next, old, now) })
	})
}

// parseAll returns nil for a chain that only an application's own parser reads.
func parseAll(chain [][]byte) (certs []*x509.Certificate) {
	for _, der := range chain {
		c, err := pki.ParseCertificate(der)
		if err != nil {
			return nil
		}
		certs = append(certs, c)
	}
	return certs
}
