package edhocvectors

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/cbor"
	"github.com/tarn/tarn/interop/dissect"
	"github.com/tarn/tarn/interop/internal/vectorcheck"
)

var roles = [2]edhoc.Role{edhoc.Initiator, edhoc.Responder}

// A player is Tarn in one role.
type player struct {
	role     edhoc.Role
	endpoint *edhoc.Endpoint
	*edhoc.Handshake

	awaited   map[string]vectorcheck.Hex // the file's values that have not come up yet
	digests   map[string]vectorcheck.Hex // likewise, of those that it gives by their SHA-256
	mismatch  error                      // the first of those that differed
	received  map[int][]edhoc.EAD        // by message
	plaintext []byte                     // of the latest message
}

func (v *Vector) check() error {
	players, err := v.begin()
	if err != nil {
		return err
	}
	if err := v.converse(players, math.MaxInt); err != nil {
		return err
	}
	for _, p := range players {
		if err := v.checkResult(p); err != nil {
			return fmt.Errorf("%w, as the %v", err, p.role)
		}
	}
	return nil
}

// begin returns both players, with the initiator about to write message_1.
func (v *Vector) begin() (players [2]*player, err error) {
	profile, err := v.profile()
	if err != nil {
		return players, err
	}
	if players, err = v.players(profile); err != nil {
		return players, err
	}
	return players, v.start(players[edhoc.Initiator], players[edhoc.Responder])
}

func (v *Vector) players(profile edhoc.Profile) (players [2]*player, err error) {
	var identities [2]*identity
	for _, role := range roles {
		if profile.UsesPSK() {
			identities[role], err = v.party(role).sharedIdentity(profile.Suite, v.party(1-role))
		} else {
			identities[role], err = v.party(role).identity(profile.Suite)
		}
		if err != nil {
			return players, fmt.Errorf("%v.%w", role, err)
		}
	}
	for _, role := range roles {
		p, peer := &player{role: role, received: map[int][]edhoc.EAD{}}, identities[1-role]
		config := v.config(p, profile)
		config.Keys, config.Trust, config.Peer = []*cred.Key{identities[role].key}, peer.trust, expectedName(peer.key.Credential())
		if role == edhoc.Initiator {
			config.GreaseSuites, config.Profiles = v.offers(profile)
		}
		p.endpoint, err = edhoc.NewEndpoint(config)
		if err != nil {
			return players, fmt.Errorf("%v: %w", role, err)
		}
		players[role] = p
	}
	return players, nil
}

// config returns a player's settings, without its keys and its trust.
func (v *Vector) config(p *player, profile edhoc.Profile) edhoc.Config {
	return edhoc.Config{
		Profiles: []edhoc.Profile{profile},
		Message4: v.Message4 != nil,
		SendEAD:  func(c edhoc.EADContext) ([]edhoc.EAD, error) { return v.eadItems(c.Message) },
		ReceiveEAD: func(c edhoc.EADContext, item edhoc.EAD) (bool, error) {
			p.received[c.Message] = append(p.received[c.Message], item)
			sent, _ := v.eadItems(c.Message) // the sender has parsed them
			return slices.ContainsFunc(sent, func(e edhoc.EAD) bool { return e.Label == item.Label }), nil
		},
	}
}

func (v *Vector) eadItems(message int) (items []edhoc.EAD, _ error) {
	r := cbor.NewReader(v.ead(message))
	for r.Peek() != cbor.End {
		item := edhoc.EAD{Label: r.Int()}
		if r.Peek() == cbor.Bytes {
			item.Value = r.Bytes()
		}
		items = append(items, item)
	}
	if err := r.Close(); err != nil {
		return nil, fmt.Errorf("ead_%d: %w", message, err)
	}
	return items, nil
}

// start brings both players to the recorded message_1. If that lists preferred
// suites, the responder must first refuse the initiator's first choice.
func (v *Vector) start(initiator, responder *player) error {
	initiator.Handshake = initiator.endpoint.Initiate(v.Initiator.ConnectionID)
	if len(initiator.endpoint.Profiles()) > 1 {
		first, _ := initiator.Next(nil)
		refusal, _ := responder.endpoint.Respond(nil).Next(first)
		_, err := initiator.Next(refusal)
		initiator.Handshake = initiator.Retry()
		if initiator.Handshake == nil {
			return fmt.Errorf("suites_i: the negotiation does not lead to suite %d: %w", v.Suite, err)
		}
	}
	responder.Handshake = responder.endpoint.Respond(func([]byte) []byte { return v.Responder.ConnectionID })
	for _, p := range []*player{initiator, responder} {
		v.watch(p, v.party(p.role).randomness())
	}
	return nil
}

// watch gives a player its randomness, and has its values compared with the file's.
func (v *Vector) watch(p *player, randomness io.Reader) {
	p.awaited, p.digests = v.Intermediate.byName(), v.Digests.byName()
	if v.PRKOut != nil || v.Live == nil || v.Live.Failure == "" {
		if inner, twice := p.awaited["prk_out"]; twice {
			p.mismatch = vectorcheck.Same("intermediate.prk_out", v.PRKOut, inner)
		}
		p.awaited["prk_out"] = v.PRKOut
	}
	p.UnsafeProbe(randomness, func(name string, value []byte) {
		for ; name != ""; name = v.otherName(name) {
			p.observe(name, value)
		}
	})
}

// otherName returns a further name that a value goes by, or "". A side that
// signs adds nothing to the key schedule (RFC 9528, Section 4.1.1).
func (v *Vector) otherName(name string) string {
	switch {
	case name == "g_xy":
		return "ss_eph"
	case name == "prk_2e" && (v.Responder.signs() || v.Responder.Auth == "psk"):
		return "prk_3e2m"
	case name == "prk_3e2m" && v.Initiator.signs():
		return "prk_4e3m"
	}
	return ""
}

func (p *player) observe(name string, value []byte) {
	if want, ok := p.awaited[name]; ok {
		delete(p.awaited, name)
		p.mismatch = cmp.Or(p.mismatch, vectorcheck.Same(name, value, want))
	}
	if want, ok := p.digests[name]; ok {
		delete(p.digests, name)
		digest := sha256.Sum256(value)
		p.mismatch = cmp.Or(p.mismatch, vectorcheck.Same("the SHA-256 of "+name, digest[:], want))
	}
	if strings.HasPrefix(name, "plaintext_") {
		p.plaintext = value
	}
}

// converse gives each player in turn the other's recorded message, and compares
// its answer, as far as message number last. After the final message that answer
// is nothing.
func (v *Vector) converse(players [2]*player, last int) error {
	var in []byte
	for n := 1; n <= last; n++ {
		p, name := players[(n-1)%2], fmt.Sprintf("message_%d", n)
		out, err := p.Next(in)
		switch {
		case p.mismatch != nil:
			return fmt.Errorf("%w, as the %v", p.mismatch, p.role)
		case err != nil:
			return fmt.Errorf("%s: the %v did not get that far: %w", name, p.role, err)
		}
		in = v.message(n)
		if err := vectorcheck.Same(name, out, in, p.fields(n, out)...); err != nil || out == nil {
			return err
		}
	}
	return nil
}

// fields lays out the message that the player has just written.
func (p *player) fields(n int, message []byte) (fields []vectorcheck.Field) {
	profile, _ := p.Profile()
	found, _ := dissect.EDHOC(profile, n, message, p.plaintext) // there are none if it wrote nothing
	for _, f := range found {
		fields = append(fields, vectorcheck.Field{Name: f.Name, Size: f.Size})
	}
	return fields
}

// checkResult compares what a player is left with.
func (v *Vector) checkResult(p *player) error {
	session, err := p.Session()
	if err != nil {
		return fmt.Errorf("prk_out: %w", err)
	}
	return cmp.Or(p.checkAllCameUp(), v.checkEAD(p), v.checkExports(session, p.role))
}

func (p *player) checkAllCameUp() error {
	maps.Copy(p.awaited, p.digests)
	if len(p.awaited) > 0 {
		return fmt.Errorf("%s: no value of that name comes up", slices.Min(slices.Collect(maps.Keys(p.awaited))))
	}
	return nil
}

// checkEAD sees that the application was given every item but padding.
func (v *Vector) checkEAD(p *player) error {
	same := func(a, b edhoc.EAD) bool {
		return a.Label == b.Label && (a.Value == nil) == (b.Value == nil) && slices.Equal(a.Value, b.Value)
	}
	for n := 2 - int(p.role); v.message(n) != nil; n += 2 {
		want, _ := v.eadItems(n) // the sender has parsed them
		want = slices.DeleteFunc(want, func(item edhoc.EAD) bool { return item.Label == 0 })
		if !slices.EqualFunc(p.received[n], want, same) {
			return fmt.Errorf("ead_%d: the application was given %v", n, p.received[n])
		}
	}
	return nil
}

// expectedName returns a name that c matches. Beside DNS names its common name does not.
func expectedName(c *cred.Credential) string {
	if hosts := c.Hosts(); len(hosts) > 0 {
		return hosts[0]
	}
	return c.Name()
}
