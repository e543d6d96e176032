package edhoc

import (
	"errors"
	"fmt"
	"sync"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/crypto/redact"
	"github.com/tarn/tarn/oscore"
)

// Exporter labels: RFC 9528, Section 10.1, and those that draft-ietf-lake-edhoc-psk suggests.
const (
	labelMasterSecret  = 0
	labelMasterSalt    = 1
	labelResumptionPSK = 2
	labelResumptionKid = 3
)

const (
	labelKeyUpdate    = 11 // of EDHOC_KDF (RFC 9528, Appendix H)
	masterSaltSize    = 8
	resumptionKidSize = 2
)

// A Session is the result of a handshake. It is safe for concurrent use.
type Session struct {
	offer      *offer
	own, peer  party
	protection Protection
	resumed    *Ticket

	mu        sync.Mutex // guards the rest
	confirmed bool
	prkOut    []byte // nil once erased
	exporter  *prk
	context   *oscore.Context // made of these keys, if that was asked for
}

func (h *Handshake) newSession() *Session {
	s := &Session{offer: h.offer, own: *h.own(), peer: *h.peer(), protection: h.offer.Protection(), resumed: h.tickets[h.key]}
	// In every method the initiator's last message proves the keys, and only message_4 answers it.
	s.confirmed = h.role == Responder || h.message > h.offer.Method.Messages()
	if psk := h.key.PSK(); !s.peer.credential.PostQuantum() || psk != nil && psk.Classical {
		s.protection = min(s.protection, PostQuantumSecrecy)
	}
	// The session takes PRK_out over, and the room of the last key for its own.
	s.prkOut, s.exporter, h.prkOut, h.prk = h.prkOut, h.prk, nil, nil
	var room [maxHashSize]byte
	defer clear(room[:])
	h.observe("prk_exporter", "", s.keyExporter(&room))
	return s
}

// keyExporter installs the PRK_exporter that follows from PRK_out, and returns it in room.
func (s *Session) keyExporter(room *[maxHashSize]byte) []byte {
	key := room[:len(s.prkOut)]
	s.exporter.setKey(s.prkOut)
	s.exporter.kdf(key, s.offer.Method.flow.exporterLabel)
	s.exporter.setKey(key)
	return key
}

// Format keeps the keys out of logs.
func (s *Session) Format(f fmt.State, _ rune) {
	redact.As(f, fmt.Sprintf("%v session with %v", s.Profile(), s.Peer()))
}

// Peer returns the credential of the other side. With a pre-shared key an
// initiator has no proof of it until the session is confirmed, though nobody
// else can read what it sends meanwhile.
func (s *Session) Peer() *cred.Credential { return s.peer.credential }

// Local returns the credential with which we authenticated.
func (s *Session) Local() *cred.Credential { return s.own.credential }

// Profile returns the method and cipher suite that were used.
func (s *Session) Profile() Profile { return s.offer.Profile }

// Protection says how the session stands against a quantum computer, going by
// its profile and by how the peer was trusted.
func (s *Session) Protection() Protection { return s.protection }

// Confirmed reports whether the peer has shown that it holds the keys. An
// initiator that sent the last message does not know yet if it was accepted,
// and should not store keys (RFC 9528, Section 5.4.2).
func (s *Session) Confirmed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.confirmed
}

// Confirm records that a message from the peer verified under an exported key.
func (s *Session) Confirm() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.confirmed = true
}

var errErased = errors.New("edhoc: the session's keys are erased")

// Export is EDHOC_Exporter (RFC 9528, Section 4.2.1). Give each purpose its own
// label and context; labels from 32768 to 65535 are for private use. Outputs of
// different lengths are unrelated.
func (s *Session) Export(label uint16, context []byte, length int) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.prkOut == nil {
		return nil, errErased
	}
	if limit := s.offer.hash.maxOutput(); length < 1 || length > limit {
		return nil, fmt.Errorf("edhoc: cannot export %d bytes; this cipher suite gives 1 to %d", length, limit)
	}
	return s.exporter.derived(int64(label), context, length), nil
}

// KeyUpdate replaces the session's keys with ones from which the old cannot be
// recovered (RFC 9528, Appendix H). Both sides must use the same context.
func (s *Session) KeyUpdate(context []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.prkOut == nil {
		return errErased
	}
	var room [maxHashSize]byte
	defer clear(room[:])
	s.exporter.setKey(s.prkOut)
	s.exporter.kdf(s.prkOut, labelKeyUpdate, context)
	s.keyExporter(&room)
	s.context = nil
	return nil
}

// Erase forgets the session's keys. What was exported stays valid.
func (s *Session) Erase() {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.prkOut)
	s.exporter.wipe()
	s.prkOut, s.exporter, s.context = nil, nil, nil
}

// Resumption returns a pre-shared key with which the same two parties can run
// method psk under this suite, in place of a full handshake
// (draft-ietf-lake-edhoc-psk, Section 6). The initiator puts it in Config.Keys,
// and the responder serves it from Config.LookupPSK. The session must be confirmed.
func (s *Session) Resumption() (*cred.Key, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.prkOut == nil {
		return nil, errErased
	}
	if !s.confirmed {
		return nil, errors.New("edhoc: the session is not confirmed, so its keys must not be kept")
	}
	psk := cred.PSK{
		Hash:      s.offer.Suite.Hash,
		Peer:      s.peer.credential,
		Classical: s.protection != PostQuantum,
	}
	psk.Secret, psk.Kid = s.resumptionSecret()
	defer clear(psk.Secret)
	key, err := cred.NewPSK(s.own.credential, psk)
	if err != nil {
		return nil, err
	}
	return Profile{Method{Name: "psk"}, s.offer.Suite}.assign(key), nil
}

// resumptionSecret returns rPSK and rKID. The caller holds the lock.
func (s *Session) resumptionSecret() (secret, kid []byte) {
	return s.exporter.derived(labelResumptionPSK, nil, s.offer.hash.size), s.exporter.derived(labelResumptionKid, nil, resumptionKidSize)
}
