package edhoc

import (
	"io"
	"slices"
	"strconv"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/crypto/small"
)

// UnsafeProbe is for test vectors and debugging, and destroys the handshake's
// security. Before the first Next, it makes the handshake draw its ephemeral keys
// and encapsulations from rand, and show each message, input and intermediate value
// to observe, under its name in RFC 9529 in lower case. That includes the secrets,
// and a pre-shared key as "psk", but no private key. Either argument may be nil.
// Under the build tag tarn_small nothing is shown.
func (h *Handshake) UnsafeProbe(rand io.Reader, observe func(name string, value []byte)) {
	if rand != nil {
		h.rand = rand
	}
	h.observer = observe
}

// OnEnd has ended called once: with nil when the handshake is done, and otherwise
// with the reason why it failed or was aborted. ended must not call Next. Under
// the build tag tarn_small it is never called.
func (h *Handshake) OnEnd(ended func(error)) { h.ended = ended }

func (h *Handshake) reportEnd(err error) {
	if ended := h.ended; !small.Build && ended != nil {
		h.ended = nil
		ended(err)
	}
}

// observed is a constant in a small build, which therefore links none of this.
func (h *Handshake) observed() bool { return !small.Build && h.observer != nil }

// observe shows a value under the name prefix+suffix.
func (h *Handshake) observe(prefix, suffix string, value []byte) {
	if h.observed() {
		h.observer(prefix+suffix, slices.Clone(value))
	}
}

// observeNumbered shows a value that is named after the current message, such as ead_2.
func (h *Handshake) observeNumbered(prefix string, value []byte) {
	if h.observed() {
		h.observe(prefix, strconv.Itoa(h.message), value)
	}
}

// observeOf shows a value that is named after a role, such as cred_r.
func (h *Handshake) observeOf(role Role, prefix string, value []byte) {
	if h.observed() {
		h.observe(prefix, role.String()[:1], value)
	}
}

// observeKey shows what follows from the choice of our own key.
func (h *Handshake) observeKey(key *cred.Key) {
	if !h.observed() {
		return
	}
	h.observeOf(h.role, "id_cred_", key.ID().Bytes())
	h.observeOf(h.role, "cred_", key.Credential().Bytes())
	if psk := key.PSK(); psk != nil {
		h.observePeer(psk.Peer)
		h.observe("psk", "", psk.Secret)
	}
}

// observePeer shows the credential that the peer is taken to have, before anything proves it.
func (h *Handshake) observePeer(c *cred.Credential) {
	if h.observed() {
		h.observeOf(h.role.other(), "cred_", c.Bytes())
	}
}
