// Package oscorevectors records OSCORE exchanges, and replays those of any
// implementation. Tarn protects each message and must get the recorded bytes,
// then verifies the recorded bytes and must get the message.
package oscorevectors

import (
	"cmp"
	"crypto"
	"errors"
	"fmt"

	"github.com/plgd-dev/go-coap/v3/message"

	"github.com/tarn/tarn/internal/crypto/aead"
	"github.com/tarn/tarn/internal/crypto/oscorekeys"
	"github.com/tarn/tarn/interop/internal/vectorcheck"
	"github.com/tarn/tarn/oscore"
)

// Replay runs every case in a JSON file, which is UTF-8 without a byte-order
// mark. The error is vectorcheck.ErrLayout if the file holds no OSCORE exchanges.
func Replay(data []byte) ([]vectorcheck.Result, error) {
	return vectorcheck.Cases(data, "common_iv", (*Vector).check)
}

// A Vector is one request and its responses, in a fresh context.
type Vector struct {
	Name         string          `json:"name"`
	AEAD         int             `json:"aead"`
	HKDF         string          `json:"hkdf"`
	MasterSecret vectorcheck.Hex `json:"master_secret"`
	MasterSalt   vectorcheck.Hex `json:"master_salt"`
	IDContext    vectorcheck.Hex `json:"id_context"`
	ClientID     vectorcheck.Hex `json:"client_id"`
	ServerID     vectorcheck.Hex `json:"server_id"`

	// Other implementations do not record the inputs to HKDF.
	ClientKeyInfo vectorcheck.Hex `json:"client_key_info"`
	ServerKeyInfo vectorcheck.Hex `json:"server_key_info"`
	CommonIVInfo  vectorcheck.Hex `json:"common_iv_info"`
	ClientKey     vectorcheck.Hex `json:"client_key"`
	ServerKey     vectorcheck.Hex `json:"server_key"`
	CommonIV      vectorcheck.Hex `json:"common_iv"`

	Request   request    `json:"request"`
	Responses []response `json:"responses"`
}

// The forms are those that a message goes through.
type forms struct {
	Unprotected vectorcheck.Hex `json:"unprotected"`
	Plaintext   vectorcheck.Hex `json:"plaintext"`
	Nonce       vectorcheck.Hex `json:"nonce"` // optional, as the next is
	AAD         vectorcheck.Hex `json:"aad"`
	Protected   vectorcheck.Hex `json:"protected"`
}

type request struct {
	Sequence        uint64 `json:"sequence_number"`
	SendsKIDContext bool   `json:"sends_kid_context"`
	forms
	// Exact is false if the peer left out some of the options for a proxy.
	Exact *bool `json:"exact"`
}

type response struct {
	Sequence     *uint64 `json:"sequence_number"` // nil if it reuses the request's nonce
	OuterObserve *uint32 `json:"outer_observe"`
	forms
}

var hashes = map[string]crypto.Hash{"sha256": crypto.SHA256, "sha384": crypto.SHA384, "sha512": crypto.SHA512}

// A run is the replay of one vector.
type run struct {
	*Vector
	alg            *aead.Algorithm
	client, server *oscore.Context
	sent           *oscore.ClientExchange
	received       *oscore.ServerExchange
	partialIV      []byte // of the request
}

func (v *Vector) check() error {
	r := &run{Vector: v, alg: aead.ByID(v.AEAD)}
	if v.AEAD == 0 || v.HKDF == "" { // or a misspelt member would pass for a skip
		return errors.New("aead, hkdf: missing from the file")
	}
	if r.alg == nil || hashes[v.HKDF] == 0 {
		return fmt.Errorf("%w: AEAD %d with HKDF %q is not supported", vectorcheck.ErrSkipped, v.AEAD, v.HKDF)
	}
	if err := r.derive(); err != nil {
		return err
	}
	if err := r.checkRequest(); err != nil {
		return fmt.Errorf("request.%w", err)
	}
	for i := range v.Responses {
		if err := r.checkResponse(&v.Responses[i]); err != nil {
			return fmt.Errorf("responses[%d].%w", i, err)
		}
	}
	return nil
}

func (r *run) inputs() *oscorekeys.Inputs {
	return &oscorekeys.Inputs{
		AEAD: r.alg, Hash: hashes[r.HKDF], MasterSecret: r.MasterSecret, MasterSalt: r.MasterSalt,
		IDContext: r.IDContext, SenderID: r.ClientID, RecipientID: r.ServerID,
	}
}

func infos(in *oscorekeys.Inputs) (client, server, iv []byte) {
	return in.Info(in.SenderID, "Key", in.AEAD.KeySize), in.Info(in.RecipientID, "Key", in.AEAD.KeySize), in.Info(nil, "IV", in.AEAD.NonceSize)
}

func sameIfGiven(name string, got, want []byte) error {
	if want == nil {
		return nil
	}
	return vectorcheck.Same(name, got, want)
}

// derive checks the keys, and makes both contexts.
func (r *run) derive() error {
	in := r.inputs()
	keys, err := in.Derive()
	if err != nil {
		return fmt.Errorf("the context: %w", err)
	}
	client, server, iv := infos(in)
	if err := cmp.Or(
		sameIfGiven("client_key_info", client, r.ClientKeyInfo),
		sameIfGiven("server_key_info", server, r.ServerKeyInfo),
		sameIfGiven("common_iv_info", iv, r.CommonIVInfo),
		vectorcheck.Same("client_key", keys.Sender, r.ClientKey),
		vectorcheck.Same("server_key", keys.Recipient, r.ServerKey),
		vectorcheck.Same("common_iv", keys.CommonIV, r.CommonIV),
	); err != nil {
		return err
	}

	cfg := oscore.Config{
		AEAD: oscore.Algorithm(r.AEAD), Hash: in.Hash, MasterSecret: r.MasterSecret, MasterSalt: r.MasterSalt,
		IDContext: r.IDContext, OmitIDContext: !r.Request.SendsKIDContext,
		SenderID: r.ClientID, RecipientID: r.ServerID, Sequence: r.Request.Sequence,
	}
	r.client, err = oscore.NewContext(cfg)
	if err != nil {
		return err
	}
	cfg.SenderID, cfg.RecipientID, cfg.Sequence = r.ServerID, r.ClientID, r.firstServerSequence()
	r.server, err = oscore.NewContext(cfg)
	return err
}

func (v *Vector) firstServerSequence() uint64 {
	for _, r := range v.Responses {
		if r.Sequence != nil {
			return *r.Sequence
		}
	}
	return 0
}

func (r *run) checkRequest() error {
	want := &r.Request
	plain, recorded, err := want.decode()
	if err != nil {
		return err
	}
	var ours message.Message
	ours, r.sent, err = r.client.ProtectRequest(plain)
	if err != nil {
		return fmt.Errorf("unprotected: %w", err)
	}
	h, err := oscore.ParseHeader(ours)
	if err != nil {
		return fmt.Errorf("protected: %w", err)
	}
	r.partialIV = h.PartialIV
	if want.Exact != nil && !*want.Exact {
		ours, plain = withoutOmitted(ours, recorded), withoutOmitted(plain, recorded)
	}
	if err := r.checkProtection(&want.forms, ours, r.ClientKey, r.ClientID, h.PartialIV); err != nil {
		return err
	}

	var verified message.Message
	verified, r.received, err = r.server.UnprotectRequest(recorded)
	if err != nil {
		return fmt.Errorf("protected: %w", err)
	}
	if _, _, err := r.server.UnprotectRequest(recorded); !errors.Is(err, oscore.ErrReplay) {
		return errors.New("protected: accepted twice")
	}
	return sameMessage("unprotected", verified, encode(plain))
}

func (r *run) checkResponse(want *response) error {
	plain, recorded, err := want.decode()
	if err != nil {
		return err
	}
	if want.Sequence != nil {
		r.received.UseOwnPartialIV()
	}
	ours, err := r.received.ProtectResponse(withObserve(plain, want.OuterObserve))
	if err != nil {
		return fmt.Errorf("unprotected: %w", err)
	}
	h, err := oscore.ParseHeader(ours)
	if err != nil {
		return fmt.Errorf("protected: %w", err)
	}
	if err := vectorcheck.Same("sequence_number", h.PartialIV, partialIV(want.Sequence)); err != nil {
		return err
	}
	id, number := r.ServerID, h.PartialIV
	if number == nil {
		id, number = r.ClientID, r.partialIV
	}
	if err := r.checkProtection(&want.forms, ours, r.ServerKey, id, number); err != nil {
		return err
	}

	verified, err := r.sent.UnprotectResponse(recorded)
	if err != nil {
		return fmt.Errorf("protected: %w", err)
	}
	if _, err := r.sent.UnprotectResponse(recorded); !errors.Is(err, oscore.ErrReplay) {
		return errors.New("protected: accepted twice")
	}
	return sameMessage("unprotected", verified, want.Unprotected)
}

// checkProtection compares a message that Tarn protected with the file's.
func (r *run) checkProtection(want *forms, ours message.Message, key, nonceID, noncePartialIV []byte) error {
	got, err := r.formsOf(ours, key, nonceID, noncePartialIV)
	if err != nil {
		return fmt.Errorf("plaintext: %w", err)
	}
	return cmp.Or(
		vectorcheck.Same("plaintext", got.Plaintext, want.Plaintext),
		sameIfGiven("nonce", got.Nonce, want.Nonce),
		sameIfGiven("aad", got.AAD, want.AAD),
		sameMessage("protected", ours, want.Protected),
	)
}

// formsOf works back from a protected message, since package oscore never shows
// a plaintext.
func (r *run) formsOf(protected message.Message, key, nonceID, noncePartialIV []byte) (f forms, _ error) {
	cipher, err := r.alg.New(key)
	if err != nil {
		return f, err
	}
	f.Nonce = oscorekeys.AppendNonce(nil, r.CommonIV, nonceID, noncePartialIV)
	f.AAD = oscorekeys.AppendAAD(nil, r.alg, r.ClientID, r.partialIV)
	f.Protected = encode(protected)
	f.Plaintext, err = cipher.Open(nil, f.Nonce, protected.Payload, f.AAD)
	return f, err
}
