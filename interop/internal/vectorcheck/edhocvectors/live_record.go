package edhocvectors

import (
	"bytes"
	"crypto/rand"
	"io"
	"slices"
	"strings"

	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/internal/cbor"
	"github.com/tarn/tarn/interop/internal/parties"
	"github.com/tarn/tarn/interop/internal/vectorcheck"
)

// A Recording follows our side of a handshake with a real peer.
type Recording struct {
	handshake *edhoc.Handshake
	server    bool
	show      func(name string, value []byte)
	drawn     bytes.Buffer
	seen      values
}

// Follow starts to record h, before its first Next. server says whether our side is
// CoAP's server. show is given each value as it comes up, except a pre-shared key.
func Follow(h *edhoc.Handshake, server bool, show func(name string, value []byte)) *Recording {
	r := &Recording{handshake: h, server: server, show: show}
	h.UnsafeProbe(io.TeeReader(rand.Reader, &r.drawn), r.note)
	return r
}

// note keeps the last value of a name, since a kid may make the handshake try several
// credentials. A keystream in several parts is given by the first.
func (r *Recording) note(name string, value []byte) {
	if name != "psk" {
		r.show(name, value)
	}
	switch i := slices.IndexFunc(r.seen, func(v namedValue) bool { return v.name == name }); {
	case i < 0:
		r.seen = append(r.seen, namedValue{name, value})
	case !strings.HasPrefix(name, "keystream_"):
		r.seen[i].value = value
	}
	// A side that signs adds nothing to the key schedule (RFC 9528, Section 4.1.1).
	p, _ := r.handshake.Profile()
	switch {
	case name == "prk_2e" && (parties.Signs(p.Method, edhoc.Responder) || p.UsesPSK()):
		r.note("prk_3e2m", value)
	case name == "prk_3e2m" && parties.Signs(p.Method, edhoc.Initiator):
		r.note("prk_4e3m", value)
	}
}

// End takes the outcome of the handshake, and returns its vector. That is nil if it
// failed before it had a profile and a key, as there is then nothing to compute.
func (r *Recording) End(failure error) *Vector {
	h, seen := r.handshake, r.seen.byName()
	profile, ok := h.Profile()
	if !ok || h.Local() == nil || seen["message_1"] == nil {
		return nil
	}
	v := &Vector{
		Profile: profile.String(), Method: profile.Method.ID, Suite: profile.Suite.ID,
		SuitesI: suitesOf(seen["message_1"]), Algorithms: algorithmsOf(profile.Suite),
		EAD1: seen["ead_1"], EAD2: seen["ead_2"], EAD3: seen["ead_3"], EAD4: seen["ead_4"], EAD5: seen["ead_5"],
		Message1: seen["message_1"], Message2: seen["message_2"], Message3: seen["message_3"],
		Message4: seen["message_4"], Message5: seen["message_5"],
		Live: r.ourSide(profile, seen),
	}
	for _, role := range roles {
		p, letter := v.party(role), role.String()[:1]
		p.Auth, p.IDCred, p.Cred = authOf(profile, role), seen["id_cred_"+letter], seen["cred_"+letter]
	}
	own, peer := v.party(h.Role()), v.party(1-h.Role())
	own.ConnectionID, own.PrivateKey = h.ConnID(), seen["psk"]
	peer.ConnectionID, _ = h.PeerConnID()
	for _, value := range r.seen {
		v.note(value.name, value.value, 0)
	}
	if failure != nil {
		v.Live.Failure = failure.Error()
	} else {
		v.oscoreValues = r.showOSCORE()
	}
	return v
}

func (r *Recording) ourSide(profile edhoc.Profile, seen map[string]vectorcheck.Hex) *live {
	role := r.handshake.Role()
	l := &live{Role: role.String(), Reverse: r.server == (role == edhoc.Initiator), Randomness: r.drawn.Bytes()}
	switch authOf(profile, role) {
	case "signature":
		l.KeyOutput = seen[[...]string{"sig_or_mac_3", "sig_or_mac_2"}[role]]
	case "static-dh":
		l.KeyOutput = seen[[...]string{"g_iy", "g_rx"}[role]]
	case "kem":
		l.KeyOutput = seen[[...]string{"ss_i", "ss_r"}[role]]
	}
	return l
}

func (r *Recording) showOSCORE() oscoreValues {
	session, err := r.handshake.Session()
	if err != nil {
		return oscoreValues{}
	}
	keys, err := session.OSCORE()
	if err != nil {
		return oscoreValues{} // The peer chose our own connection identifier.
	}
	r.show("oscore_master_secret", keys.MasterSecret)
	r.show("oscore_master_salt", keys.MasterSalt)
	return oscoreValues{keys.MasterSecret, keys.MasterSalt}
}

func authOf(p edhoc.Profile, role edhoc.Role) string {
	switch {
	case p.UsesPSK():
		return "psk"
	case parties.Signs(p.Method, role):
		return "signature"
	case p.Suite.KEM.Info().DiffieHellman:
		return "static-dh"
	}
	return "kem"
}

// suitesOf returns SUITES_I of a message_1 that a handshake has written or accepted.
func suitesOf(message1 []byte) []int64 {
	r, count := cbor.NewReader(message1), 1
	r.Int() // METHOD
	if r.Peek() == cbor.Array {
		count = r.Array()
	}
	suites := make([]int64, count)
	for i := range suites {
		suites[i] = r.Int()
	}
	return suites
}
