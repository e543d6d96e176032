// Package edhocvectors records EDHOC handshakes, and replays those of any
// implementation. Tarn plays both roles from the recorded keys and randomness,
// and each role must read and write exactly the recorded messages. Of a
// handshake with a real peer, it records and plays its own side only.
package edhocvectors

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/interop/internal/vectorcheck"
)

// Replay runs every case in a JSON file, which is UTF-8 without a byte-order
// mark. The error is vectorcheck.ErrLayout if the file holds no EDHOC handshakes.
func Replay(data []byte) ([]vectorcheck.Result, error) {
	var refusals []vectorcheck.Result
	results, err := vectorcheck.Cases(data, "message_1", func(v *Vector) error {
		if v.Live != nil {
			return v.checkLive()
		}
		err := v.check()
		if err == nil {
			for _, c := range v.Invalid {
				refusals = append(refusals, vectorcheck.Result{Case: v.Name + "/" + c.Name, Err: v.checkRefusal(c)})
			}
		}
		return err
	})
	return append(results, refusals...), err
}

// A Vector is one handshake, as docs/vectors.md describes it.
type Vector struct {
	Name       string      `json:"name"`
	Profile    string      `json:"profile"`
	Method     int64       `json:"method"`
	Suite      int64       `json:"suite"`
	SuitesI    []int64     `json:"suites_i"`
	Algorithms *algorithms `json:"algorithms,omitzero"`
	Live       *live       `json:"live,omitzero"`
	Initiator  party       `json:"initiator"`
	Responder  party       `json:"responder"`

	EAD1 vectorcheck.Hex `json:"ead_1"`
	EAD2 vectorcheck.Hex `json:"ead_2"`
	EAD3 vectorcheck.Hex `json:"ead_3"`
	EAD4 vectorcheck.Hex `json:"ead_4"`
	EAD5 vectorcheck.Hex `json:"ead_5,omitzero"`

	Message1 vectorcheck.Hex `json:"message_1"`
	Message2 vectorcheck.Hex `json:"message_2"`
	Message3 vectorcheck.Hex `json:"message_3"`
	Message4 vectorcheck.Hex `json:"message_4"`
	Message5 vectorcheck.Hex `json:"message_5,omitzero"`

	Intermediate values          `json:"intermediate,omitzero"`
	Digests      values          `json:"intermediate_sha256,omitzero"`
	PRKOut       vectorcheck.Hex `json:"prk_out"`
	oscoreValues
	Exporter       vectorcheck.Hex `json:"exporter_32768"`
	ApplicationKey vectorcheck.Hex `json:"application_key,omitzero"`
	ApplicationIV  vectorcheck.Hex `json:"application_iv,omitzero"`
	KeyUpdate      *keyUpdate      `json:"key_update"`

	Invalid []invalid `json:"invalid,omitzero"`
}

type keyUpdate struct {
	Context vectorcheck.Hex `json:"context"`
	oscoreValues
}

// values are the members of a JSON object, which is written in their order.
type values []namedValue

type namedValue struct {
	name  string
	value vectorcheck.Hex
}

func (vs values) MarshalJSON() ([]byte, error) {
	members := make([]string, len(vs))
	for i, v := range vs {
		members[i] = fmt.Sprintf(`%q:"%x"`, v.name, v.value)
	}
	return []byte("{" + strings.Join(members, ",") + "}"), nil
}

func (vs *values) UnmarshalJSON(data []byte) error {
	var members map[string]vectorcheck.Hex
	err := json.Unmarshal(data, &members)
	for name, value := range members {
		*vs = append(*vs, namedValue{name, value})
	}
	return err
}

func (vs values) byName() map[string]vectorcheck.Hex {
	m := make(map[string]vectorcheck.Hex, len(vs))
	for _, v := range vs {
		m[v.name] = v.value
	}
	return m
}

type oscoreValues struct {
	MasterSecret vectorcheck.Hex `json:"oscore_master_secret"`
	MasterSalt   vectorcheck.Hex `json:"oscore_master_salt"`
}

// message returns message_n, counting from 1, or nil if the file has none.
func (v *Vector) message(n int) []byte {
	return nth(n, v.Message1, v.Message2, v.Message3, v.Message4, v.Message5)
}

func (v *Vector) ead(n int) []byte { return nth(n, v.EAD1, v.EAD2, v.EAD3, v.EAD4, v.EAD5) }

func nth(n int, values ...vectorcheck.Hex) []byte {
	if n > len(values) {
		return nil
	}
	return values[n-1]
}

func (v *Vector) party(role edhoc.Role) *party {
	if role == edhoc.Initiator {
		return &v.Initiator
	}
	return &v.Responder
}

// A party is one side's inputs.
type party struct {
	Auth         string          `json:"auth"`
	Algorithm    string          `json:"algorithm,omitzero"`
	PrivateKey   vectorcheck.Hex `json:"private_key"`
	PublicKey    vectorcheck.Hex `json:"public_key,omitzero"`
	IDCredType   string          `json:"id_cred_type"`
	IDCred       vectorcheck.Hex `json:"id_cred"`
	Cred         vectorcheck.Hex `json:"cred"`
	TrustAnchor  vectorcheck.Hex `json:"trust_anchor,omitzero"`
	ConnectionID vectorcheck.Hex `json:"connection_id"`

	EphemeralPrivateKey vectorcheck.Hex `json:"ephemeral_private_key,omitzero"`
	EphemeralPublicKey  vectorcheck.Hex `json:"ephemeral_public_key,omitzero"`
	EphemeralRandomness vectorcheck.Hex `json:"ephemeral_encapsulation_randomness,omitzero"`
	StaticRandomness    vectorcheck.Hex `json:"static_encapsulation_randomness,omitzero"`
}

func (p *party) signs() bool { return p.Auth == "signature" }

// randomness returns what the party draws, in the order in which it does.
func (p *party) randomness() io.Reader {
	return bytes.NewReader(slices.Concat(p.EphemeralPrivateKey, p.EphemeralRandomness, p.StaticRandomness))
}

func unsupported(format string, args ...any) error {
	return fmt.Errorf("%w: %s is not supported", vectorcheck.ErrSkipped, fmt.Sprintf(format, args...))
}
