package edhoc

import (
	"bytes"
	"crypto"
	"errors"
	"fmt"

	"github.com/tarn/tarn/internal/crypto/aead"
	"github.com/tarn/tarn/internal/crypto/redact"
	"github.com/tarn/tarn/oscore"
)

// OSCOREParams holds the inputs of an OSCORE security context.
type OSCOREParams struct {
	MasterSecret          []byte `json:"-"` // as a logger may encode it
	MasterSalt            []byte
	SenderID, RecipientID []byte
	// AEAD and Hash are COSE numbers; the latter is the hash of OSCORE's HKDF.
	AEAD, Hash int
}

// Format keeps the secret out of logs.
func (o OSCOREParams) Format(f fmt.State, _ rune) {
	redact.As(f, fmt.Sprintf("OSCORE parameters from h'%x' to h'%x'", o.SenderID, o.RecipientID))
}

// HKDF returns Hash as package oscore takes it, or 0 if OSCORE has no HKDF with that hash.
func (o OSCOREParams) HKDF() crypto.Hash {
	switch o.Hash {
	case algSHA256:
		return crypto.SHA256
	case algSHA384:
		return crypto.SHA384
	case algSHA512:
		return crypto.SHA512
	}
	return 0
}

// Config returns the parameters as package oscore takes them. It shares their memory.
func (o OSCOREParams) Config() (oscore.Config, error) {
	if o.HKDF() == 0 {
		return oscore.Config{}, errors.New("edhoc: the cipher suite cannot key OSCORE, which has no HKDF for its application hash")
	}
	return oscore.Config{
		MasterSecret: o.MasterSecret, MasterSalt: o.MasterSalt,
		SenderID: o.SenderID, RecipientID: o.RecipientID,
		AEAD: oscore.Algorithm(o.AEAD), Hash: o.HKDF(),
	}, nil
}

// OSCOREContext returns the security context that the handshake has keyed (RFC 9528,
// Appendix A.1). Every call returns the same one, so that no nonce is used twice,
// until [Session.KeyUpdate] changes the keys. It outlasts [Session.Erase].
func (s *Session) OSCOREContext() (*oscore.Context, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.context != nil {
		return s.context, nil
	}
	params, err := s.oscoreParams()
	if err != nil {
		return nil, err
	}
	defer clear(params.MasterSecret)
	cfg, err := params.Config()
	if err != nil {
		return nil, err
	}
	s.context, err = oscore.NewContext(cfg)
	return s.context, err
}

// OSCORE derives the parameters of RFC 9528, Appendix A.1, for another OSCORE stack or
// for settings that [Session.OSCOREContext] lacks. Make only one context from them: a
// second would use the same nonces.
func (s *Session) OSCORE() (OSCOREParams, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.oscoreParams()
}

// oscoreParams needs the lock.
func (s *Session) oscoreParams() (OSCOREParams, error) {
	if s.prkOut == nil {
		return OSCOREParams{}, errErased
	}
	if bytes.Equal(s.own.connID, s.peer.connID) {
		return OSCOREParams{}, errors.New("edhoc: the responder chose C_R equal to C_I, which OSCORE cannot use")
	}
	suite := s.offer.Suite
	return OSCOREParams{
		MasterSecret: s.exporter.derived(labelMasterSecret, nil, aead.ByID(suite.AppAEAD).KeySize),
		MasterSalt:   s.exporter.derived(labelMasterSalt, nil, masterSaltSize),
		SenderID:     bytes.Clone(s.peer.connID),
		RecipientID:  bytes.Clone(s.own.connID),
		AEAD:         suite.AppAEAD,
		Hash:         suite.AppHash,
	}, nil
}
