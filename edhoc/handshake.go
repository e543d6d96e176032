package edhoc

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"strconv"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/cbor"
	"github.com/tarn/tarn/internal/crypto/redact"
	"github.com/tarn/tarn/kem"
)

// Role is a side of the handshake.
type Role int

// The initiator sends message_1.
const (
	Initiator Role = iota
	Responder
)

func (r Role) String() string { return nameOf(int(r), "initiator", "responder") }

// nameOf returns the name of the n-th constant, or the number of one that has none.
func nameOf(n int, names ...string) string {
	if n < 0 || n >= len(names) {
		return strconv.Itoa(n)
	}
	return names[n]
}

func (r Role) other() Role { return 1 - r }

// A Handshake is one side of one run of EDHOC. It is not safe for concurrent use.
type Handshake struct {
	endpoint *Endpoint
	role     Role
	reversed bool // the initiator is the server
	rand     io.Reader
	observer func(name string, value []byte)
	ended    func(error)

	message int      // the number of the one being written or read, or of the last
	err     error    // why the handshake is over, if it failed
	session *Session // its result, if it finished

	attempt       attempt                    // initiator only
	pickConnID    func(peerID []byte) []byte // responder only
	asked         selection                  // responder only
	choice        keyChoice
	nextRequest   *keyRequest // what Retry is to ask the server for, if anything
	offer         *offer
	key           *cred.Key
	parties       [2]party
	authenticated bool // the peer has proved who it is
	metStranger   bool // the peer is to be told that it is unknown, even if it is not

	lookupTickets func(kid []byte) []*Ticket // responder only

	secrets
}

// A party is what is known so far of one side.
type party struct {
	connID     []byte
	id         cred.ID
	credential *cred.Credential
}

// secrets is the state that ends with the handshake.
type secrets struct {
	ephemeral     kem.PrivateKey
	peerEphemeral kem.PublicKey
	// th is the latest transcript hash, and thItem the same as a CBOR item, the form
	// in which it is hashed and signed. Both lie in transcript.
	th, thItem []byte
	transcript [2 + maxHashSize]byte
	// prk is the current pseudorandom key. next follows it, and is nil unless one
	// message needs both.
	prk, next *prk
	// plaintext waits for the KEM ciphertext with which it enters the transcript.
	plaintext []byte
	prkOut    []byte
	// tickets are by the keys that stand for them, each of which has a copy of the secret.
	tickets map[*cred.Key]*Ticket
}

func (s *secrets) wipe() {
	s.eraseEphemeral()
	s.prk.wipe()
	s.next.wipe()
	clear(s.prkOut)
	for key := range s.tickets {
		clear(key.PSK().Secret)
	}
	*s = secrets{}
}

// eraseEphemeral is called after the key's last use (RFC 9528, Section 9.8).
func (s *secrets) eraseEphemeral() {
	kem.Erase(s.ephemeral)
	s.ephemeral = nil
}

// Initiate starts a handshake as the initiator. connID is C_I, by which the
// responder will refer to it; with OSCORE it must differ from every Recipient ID
// in use. ConnID gives the shortest ones.
func (e *Endpoint) Initiate(connID []byte) *Handshake {
	h := &Handshake{endpoint: e.current(), role: Initiator, rand: rand.Reader}
	h.own().connID = append([]byte{}, connID...)
	return h
}

// Respond starts a handshake as the responder. Once message_1 is accepted,
// pickConnID is given C_I and returns C_R, which must differ from it. If
// pickConnID is nil, the shortest such identifier is used.
func (e *Endpoint) Respond(pickConnID func(peerID []byte) []byte) *Handshake {
	return &Handshake{endpoint: e.current(), role: Responder, rand: rand.Reader, pickConnID: pickConnID}
}

// Reversed says, before the first Next, that the initiator is the server and the
// responder the client, as in the reverse message flow (RFC 9528, Appendix A.2.2).
// That decides which extended key usage a peer's certificate needs. It returns h.
func (h *Handshake) Reversed() *Handshake {
	h.reversed = true
	return h
}

// DrawFrom makes the handshake, before the first Next, take its ephemeral keys and
// encapsulations from a cryptographic generator other than crypto/rand. It returns h.
func (h *Handshake) DrawFrom(rand io.Reader) *Handshake {
	h.rand = rand
	return h
}

// Format keeps the secrets out of logs.
func (h *Handshake) Format(f fmt.State, _ rune) {
	redact.As(f, fmt.Sprintf("%v at message_%d", h.role, h.message))
}

func (h *Handshake) own() *party  { return &h.parties[h.role] }
func (h *Handshake) peer() *party { return &h.parties[h.role.other()] }

// credentialOf returns CRED_I or CRED_R.
func (h *Handshake) credentialOf(role Role) []byte { return h.parties[role].credential.Bytes() }

// Next takes the peer's message, or nil in the initiator's first turn, and
// returns the message to send, or nil if there is none. It neither changes nor
// keeps in, and out is the caller's.
//
// A failure is final and erases the handshake's secrets. Beside the error, out is
// then the error message to send, if one is due. Each message must be handed in
// only once: to repeat an answer, send the same bytes again.
//
// After Done, a message changes nothing, with one exception: until the session is
// confirmed, an error message ends it, since it may answer our last message.
func (h *Handshake) Next(in []byte) (out []byte, err error) {
	if h.err != nil {
		return nil, h.err
	}
	if h.session != nil {
		return nil, h.afterDone(in)
	}
	opening := h.role == Initiator && h.message == 0
	if opening && len(in) > 0 {
		return nil, h.fail(fmt.Errorf("edhoc: %w: the initiator was given a message before it sent message_1", ErrInternal))
	}
	if !opening {
		h.message++
		if h.isError(in) {
			h.observe("error", "", in)
			return nil, h.fail(h.peerError(in)) // an error is never answered (RFC 9528, Section 6)
		}
		h.observeNumbered("message_", in)
		if err := h.read(in); err != nil {
			return h.failedToRead(err), h.fail(fmt.Errorf("edhoc: message_%d: %w", h.message, classified(err)))
		}
	}
	if opening || h.message < h.messages() {
		h.message++
		if out, err = h.write(); err != nil {
			if !opening {
				out = errorMessageFor(err)
			}
			return out, h.fail(fmt.Errorf("edhoc: writing message_%d: %w", h.message, classified(err)))
		}
		h.observeNumbered("message_", out)
	}
	if h.message == h.messages() {
		h.session = h.newSession()
		h.wipe()
		h.reportEnd(nil)
	}
	return out, nil
}

func (h *Handshake) messages() int {
	flow := h.offer.Method.flow
	if h.endpoint.config.Message4 && flow.message4 != nil {
		return 4
	}
	return len(flow.messages)
}

func (h *Handshake) step() step {
	flow := h.offer.Method.flow
	if h.message > len(flow.messages) {
		return *flow.message4
	}
	return flow.messages[h.message-1]
}

func (h *Handshake) read(msg []byte) error {
	if limit := h.endpoint.config.MaxMessageSize; len(msg) > limit {
		return malformed(fmt.Errorf("its %d bytes pass the message size limit of %d", len(msg), limit))
	}
	if h.message == 1 {
		if err := h.acceptOffer(msg); err != nil {
			return err
		}
	}
	return h.step().read(h, msg)
}

func (h *Handshake) write() ([]byte, error) {
	if h.message == 1 {
		if err := h.chooseOffer(); err != nil {
			return nil, err
		}
	}
	msg, err := h.step().write(h)
	if err != nil {
		return nil, err
	}
	if limit := h.endpoint.config.MaxMessageSize; len(msg) > limit {
		return nil, internal(fmt.Errorf("its %d bytes pass the message size limit of %d", len(msg), limit))
	}
	return msg, nil
}

// isError tells an error message from others. Of those, only message_1 also starts with an integer.
func (h *Handshake) isError(msg []byte) bool {
	if h.message == 1 {
		_, ok := ParseErrorMessage(msg)
		return ok
	}
	return cbor.NewReader(msg).Peek() <= cbor.NegInt
}

func (h *Handshake) peerError(msg []byte) error {
	e, ok := ParseErrorMessage(msg)
	// A wrong suite can only answer message_1 (RFC 9528, Section 6.3).
	if !ok || e.Suites != nil && h.message != 2 {
		return fmt.Errorf("edhoc: message_%d: %w", h.message, malformed(errors.New("neither the message due nor a valid error")))
	}
	if e.Suites != nil {
		e.Suites.Offered = h.suitesI()
	}
	return fmt.Errorf("edhoc: %w", e)
}

func (h *Handshake) afterDone(msg []byte) error {
	if _, ok := ParseErrorMessage(msg); ok && !h.session.Confirmed() {
		h.observe("error", "", msg)
		h.session.Erase()
		return h.fail(h.peerError(msg))
	}
	return errors.New("edhoc: the handshake is already done")
}

func (h *Handshake) fail(err error) error {
	h.wipe()
	h.err, h.session, h.authenticated = err, nil, false
	h.reportEnd(err)
	return err
}

// Abort gives up on an unfinished handshake and erases its secrets. It does
// nothing to one that is done or has failed, so it can be deferred.
func (h *Handshake) Abort() {
	if h.err == nil && h.session == nil {
		_ = h.fail(errors.New("edhoc: the handshake was aborted"))
	}
}

// Done reports whether the handshake has finished, so that Session succeeds.
func (h *Handshake) Done() bool { return h.session != nil }

// Authenticated reports whether the peer has proved who it is. Under method psk, an initiator
// without message_4 is Done before that.
func (h *Handshake) Authenticated() bool { return h.authenticated }

// Session returns the result of a finished handshake. Before that there are no keys to be had.
func (h *Handshake) Session() (*Session, error) {
	if h.session == nil && h.err == nil {
		return nil, errors.New("edhoc: the handshake is not done")
	}
	return h.session, h.err
}

// Role returns our side of the handshake.
func (h *Handshake) Role() Role { return h.role }

// ConnID returns our own connection identifier. A responder's is nil until it has answered message_1.
func (h *Handshake) ConnID() []byte { return bytes.Clone(h.own().connID) }

// PeerConnID returns the peer's connection identifier, once a message has given
// it. That outlasts a failure, so that the error message can be addressed.
func (h *Handshake) PeerConnID() (id []byte, ok bool) {
	return bytes.Clone(h.peer().connID), h.peer().connID != nil
}

// Local returns the credential that we present, or nil until message_1 has settled it.
func (h *Handshake) Local() *cred.Credential { return h.own().credential }

// Profile returns the profile in use, once message_1 has settled it.
func (h *Handshake) Profile() (p Profile, ok bool) {
	if h.offer == nil {
		return Profile{}, false
	}
	return h.offer.Profile, true
}
