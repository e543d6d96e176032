package edhoc

import (
	"errors"
	"fmt"
	"slices"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/cbor"
	"github.com/tarn/tarn/internal/crypto/small"
)

// A server with several keys of one profile must present one before it knows who is
// calling. A client that named the key it trusts would do so in the clear, and reveal the
// server's identity to a passive attacker (RFC 9528, Section 9.1). So keys go by their
// places in the server's order of preference:
//
//   - The server says, beside its ID_CRED, how many keys it has and which one this is.
//   - A client may ask for a place in its first message. It does so once it has refused
//     another, and asks for the first straight away if it trusts several credentials.
//   - A client that asks for none gets an old key, if there is one. Such a client may know
//     nothing of all this, and is likely to be one of those that the old key is kept for.
//
// This is the project's own extension. The item is not critical, and a server with one
// key sends none. Under methods psk and ikr the initiator picks the key itself.
const (
	labelKeyChoice = 65021 // not registered
	maxKeyChoices  = 8
)

// errOtherKey ends a handshake that Retry will follow with a request for another key.
var errOtherKey = fmt.Errorf("%w: it has another key to try", cred.ErrUntrusted)

// A keyChoice is what one handshake knows of the server's keys.
type keyChoice struct {
	// count and shown are what the server says. count is zero if it has said nothing.
	count, shown int
	// asked says that the client has asked for a key, and preferred is what the server
	// presents otherwise. Both are the server's.
	asked     bool
	preferred *cred.Credential
}

// A keyRequest is what a client carries from one attempt to the next.
type keyRequest struct {
	made    bool
	place   int
	refused [maxKeyChoices]bool
}

// presentsKey reports whether a server picks its own key under a profile.
func presentsKey(p Profile) bool { return !small.Build && !p.UsesPSK() && !p.Method.isIKR() }

// keyChoices returns the keys among which a client may choose, or nil if there is no choice.
func keyChoices(p Profile, keys []*cred.Key) []*cred.Key {
	if !presentsKey(p) {
		return nil
	}
	name := p.String()
	made := slices.DeleteFunc(slices.Clone(keys), func(k *cred.Key) bool { return k.Profile() != name && k.Profile() != "" })
	if len(made) == 0 {
		made = keys
	}
	if len(made) < 2 {
		return nil
	}
	return made[:min(len(made), maxKeyChoices)]
}

func (h *Handshake) serves() bool { return (h.role == Initiator) == h.reversed }

func (h *Handshake) hasKeyChoice() bool {
	return !small.Build && h.offer != nil && h.offer.choices != nil && h.serves()
}

// Prefer makes a server, before the first Next, present that credential of its own to a
// client that asks for none. It returns h.
func (h *Handshake) Prefer(own *cred.Credential) *Handshake {
	h.choice.preferred = own
	return h
}

// Alternative returns the credential for a server to Prefer the next time that this client
// calls, or nil. There is one if the client has refused ours, and cannot ask for another.
func (h *Handshake) Alternative() *cred.Credential {
	_, fromPeer := errors.AsType[*PeerError](h.err)
	// Under a KEM, a client that took our kid for another key's has encapsulated to that one.
	refused := fromPeer && Refused(h.err) || errors.Is(h.err, ErrAuthentication)
	if !h.hasKeyChoice() || h.choice.asked || h.message != 3 || !refused {
		return nil
	}
	return h.offer.choices[(h.choice.shown+1)%len(h.offer.choices)].Credential()
}

// presentDefault settles a server's key, until the client asks for another.
func (h *Handshake) presentDefault() {
	if !h.hasKeyChoice() {
		return
	}
	choices, preferred := h.offer.choices, h.choice.preferred
	place := slices.IndexFunc(choices, func(k *cred.Key) bool { return preferred != nil && k.Credential().Equal(preferred) })
	if place < 0 {
		place = slices.IndexFunc(choices, func(k *cred.Key) bool { return slices.Contains(h.endpoint.config.OldKeys, k) })
	}
	// In the reverse flow it is the server that tries again.
	if h.attempt.key < len(choices) {
		h.present((max(place, 0) + h.attempt.key) % len(choices))
	}
}

func (h *Handshake) present(place int) {
	h.choice.shown = place
	h.useKey(h.offer.choices[place])
}

// keyChoiceItem returns the encoded item for the message that is being written, if any.
func (h *Handshake) keyChoiceItem() []byte {
	var value []byte
	switch {
	case small.Build || !h.offer.presented:
		return nil
	case h.hasKeyChoice() && h.role == Responder && h.message == 2:
		value = []byte{byte(len(h.offer.choices)), byte(h.choice.shown)}
	case !h.serves() && h.message <= 2 && (h.attempt.request.made || h.expected() > 1):
		value = []byte{byte(h.attempt.request.place)}
	default:
		return nil
	}
	return cbor.AppendBytes(cbor.AppendInt(nil, labelKeyChoice), value)
}

// expected counts the credentials that a client knows for its server.
func (h *Handshake) expected() int {
	known, _ := h.endpoint.config.Trust.Expect(h.endpoint.config.Peer) // An error is met elsewhere.
	return len(known)
}

// receiveKeyRequest lets a client's item choose the server's key. A place that is not
// there changes nothing.
func (h *Handshake) receiveKeyRequest(value []byte) {
	if h.hasKeyChoice() && h.message <= 2 && len(value) == 1 && int(value[0]) < len(h.offer.choices) {
		h.choice.asked = true
		h.present(int(value[0]))
	}
}

// noteKeyChoices reads what a server says of its keys, which nothing vouches for yet. A lie
// can only lead to more attempts, each held to the same trust.
func (h *Handshake) noteKeyChoices(ead []byte) error {
	if small.Build || h.serves() || h.role != Initiator {
		return nil
	}
	for item := range eadItems(ead) {
		if v := item.Value; item.Label == labelKeyChoice && len(v) == 2 && v[1] < v[0] && v[0] <= maxKeyChoices {
			h.choice.count, h.choice.shown = int(v[0]), int(v[1])
		}
	}
	// Whoever trusts a CA would accept the old key for as long as it is there.
	if h.choice.shown > 0 && !h.attempt.request.made && h.expected() == 0 {
		return errOtherKey
	}
	return nil
}

// nextKeyRequest returns what to ask for after a failure, and reports whether any of the
// server's keys may do better.
func (h *Handshake) nextKeyRequest(failure error) (keyRequest, bool) {
	next := h.attempt.request
	refused := h.message == 2 && Refused(failure)
	if e, ok := errors.AsType[*PeerError](failure); ok {
		// Under a KEM, only the server finds that we took its kid for another key's.
		refused = h.message == 4 && h.offer.Method.initiator == byKEM && e.Diagnostic == DiagnosticAuthentication
	}
	if small.Build || h.choice.count == 0 || !refused {
		return next, false
	}
	if next.made {
		next.refused[next.place] = true
	}
	if failure != errOtherKey { //nolint:errorlint // Only if it is bare was the key not looked at.
		next.refused[h.choice.shown] = true
	}
	next.made, next.place = true, slices.Index(next.refused[:h.choice.count], false)
	return next, next.place >= 0
}

// failedToRead prepares the next attempt, if one is due, and returns the error message to send.
func (h *Handshake) failedToRead(err error) []byte {
	if next, ok := h.nextKeyRequest(err); ok {
		h.nextRequest = &next
		return ErrorMessage(DiagnosticOtherKey)
	}
	if h.metStranger {
		return errorMessageFor(cred.ErrUnknown)
	}
	return errorMessageFor(err)
}
