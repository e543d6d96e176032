package bench

import (
	"time"

	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred"
)

func handshakeRows(r *runner) {
	for _, profile := range edhoc.Profiles() {
		p := newPeers(profile)
		t := r.interleave(700*time.Millisecond, func() { p.handshake(nil) }, p.primitives())
		r.add(Row{Name: "handshake " + profile.String(), Value: t[0], Unit: "µs", Baseline: t[1], Against: "its primitives", Target: atMost(1.2)})
	}
	tlsRows(r)
}

// peers are an initiator and a responder that trust each other, indexed by role.
type peers struct {
	profile   edhoc.Profile
	keys      [2]*cred.Key
	endpoints [2]*edhoc.Endpoint
}

func newPeers(profile edhoc.Profile) *peers {
	p := &peers{profile: profile}
	if profile.UsesPSK() {
		var err error
		p.keys[0], p.keys[1], err = profile.GeneratePSK("sensor", "gateway", nil)
		check(err)
	} else {
		p.keys[0] = must(profile.GenerateKey(edhoc.Initiator, "sensor", nil))
		p.keys[1] = must(profile.GenerateKey(edhoc.Responder, "gateway", nil))
	}
	for role, key := range p.keys {
		trust := must(cred.NewSet(p.keys[1-role].Credential()))
		p.endpoints[role] = must(edhoc.NewEndpoint(edhoc.Config{Keys: []*cred.Key{key}, Trust: trust}))
	}
	return p
}

// handshake runs both sides in memory, as far as their OSCORE parameters.
func (p *peers) handshake(observe func(name string, value []byte)) {
	sides := [2]*edhoc.Handshake{p.endpoints[0].Initiate(edhoc.ConnID(0)), p.endpoints[1].Respond(nil)}
	for _, h := range sides {
		h.UnsafeProbe(nil, observe)
	}
	for turn, msg := 1, must(sides[0].Next(nil)); msg != nil; turn = 1 - turn {
		msg = must(sides[turn].Next(msg))
	}
	for _, h := range sides {
		must(must(h.Session()).OSCORE())
	}
}
