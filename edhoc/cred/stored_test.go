package cred

import (
	"testing"
	"time"

	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/kem"
)

// countingAnchors finds the same certificate in every chain.
type countingAnchors struct {
	found Certificate
	calls int
}

func (a *countingAnchors) Reverify(chain [][]byte, _ Fingerprint, now time.Time) (*Credential, error) {
	return a.Verify(chain, now)
}

func (a *countingAnchors) Verify([][]byte, time.Time) (*Credential, error) {
	a.calls++
	if a.found.Chain == nil {
		return nil, ErrUntrusted
	}
	return FromCertificate(a.found)
}

func gatewayCertificate(anchor Fingerprint) Certificate {
	return Certificate{
		Chain: [][]byte{{1}}, Names: []string{"gateway"}, Key: kemKey(kem.X25519()).Public(),
		NotAfter: time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC), Anchor: anchor,
	}
}

// inVersion1 returns a peer as the first release stored it in a session or a ticket.
func inVersion1(cert Certificate) *Credential {
	stored := must.Get(must.Get(FromCertificate(cert)).MarshalBinary())
	if stored[1] == version2 { // cut the empty hosts and the purpose
		const arrayOf8, fieldsAt = 0x88, 13
		stored[1], stored[fieldsAt], stored = version1, arrayOf8, stored[:len(stored)-2]
	}
	return must.Get(Parse(stored))
}

func TestAPeerStoredInVersion1DoesNotEscapeItsHostsAndPurpose(t *testing.T) {
	for what, limit := range map[string]func(*Certificate){
		"purpose": func(c *Certificate) { c.Purpose = ClientOnly },
		"hosts":   func(c *Certificate) { c.Hosts = []string{"kiosk.example"} },
	} {
		for _, anchor := range []Fingerprint{{}, {1}} {
			cert := gatewayCertificate(anchor)
			stored := inVersion1(cert)
			limit(&cert)
			trust := must.Get(NewSet(must.Get(FromCertificate(cert))))
			if anchor != (Fingerprint{}) {
				trust = new(Set).WithAnchors(&countingAnchors{found: cert})
			}
			// A ticket that descends from an old one stores its peer again.
			for _, peer := range []*Credential{stored, must.Get(Parse(must.Get(stored.MarshalBinary())))} {
				if trust.Check(peer) == nil {
					t.Errorf("with the anchor %.1x, it is trusted without its %s", anchor[:], what)
				}
			}
		}
	}
}

func TestAStoredChainIsVerifiedAgainOnceForEachChangeOfAnchors(t *testing.T) {
	cert := gatewayCertificate(Fingerprint{1})
	anchors := &countingAnchors{found: cert}
	trust := new(Set).WithAnchors(anchors)
	current, old := must.Get(Parse(must.Get(must.Get(FromCertificate(cert)).MarshalBinary()))), inVersion1(cert)
	for _, peer := range []*Credential{current, current, old, old} {
		must.Succeed(t, trust.Check(peer))
	}
	if anchors.calls != 2 {
		t.Errorf("%d chains were verified", anchors.calls)
	}
	anchors.found.Chain = nil
	must.Fail(t, trust.WithAnchors(anchors).Check(current), "not trusted")
	must.Fail(t, trust.Check(inVersion1(cert)), "not trusted")
}
