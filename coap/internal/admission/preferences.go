package admission

import (
	"github.com/tarn/tarn/coap/internal/messaging"
	"github.com/tarn/tarn/coap/internal/quota"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred"
)

// maxPreferences bounds the hosts that are remembered, to some 3 MB.
const maxPreferences = 10_000

// wholeAddress tells apart the devices of one IPv6 network.
const wholeAddress = 128

// preferences remember which of the server's keys to present to a host that has refused
// one and cannot ask for another. RFC 9528, Section 6.4, has the refused side try another
// credential in the next session, and a Responder can tell that session only by its address.
type preferences struct {
	byHost quota.Table[string, *cred.Credential]
}

func (p *preferences) setUp() { p.byHost.Total.Count = maxPreferences }

// of returns nil if the host has refused nothing.
func (p *preferences) of(from messaging.Remote) *cred.Credential {
	own, _ := p.byHost.Get(from.Site(wholeAddress))
	return own
}

// learn is given each handshake that has failed.
func (p *preferences) learn(from messaging.Remote, failed *edhoc.Handshake) {
	if own := failed.Alternative(); own != nil {
		p.byHost.Put(from.Site(wholeAddress), "", own, quota.Overhead)
	}
}

// forget is given each handshake that has had no answer. Some devices refuse a key in silence,
// and must not be kept from the old one for good because another at their address refused it.
func (p *preferences) forget(from messaging.Remote, unanswered *edhoc.Handshake) {
	p.byHost.Remove(from.Site(wholeAddress), unanswered.Local())
}
