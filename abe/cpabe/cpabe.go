// Package cpabe offers the ciphertext-policy scheme of Tomida, Kawahara and
// Nishimaki (PKC 2020), as implemented by CIRCL's tkn20, as an [abe.Scheme].
//
// It rests on pairings and is not post-quantum, and anyone who has an object can
// read its policy. In return it needs no structure, has negation, and its public
// key does not grow with the attributes.
//
// Revocation is by validity period: an object names the epoch that it was sealed
// in, and a key the epochs that it is valid for.
//
// CIRCL's encoding limits a key to about 1,000 labels, and a policy to about 1,000
// leaves. Most attributes take two labels. So that negations work, a key also has one
// for each value that it lacks from a dimension that is ordered, held several times,
// or held by a value added after the setup. Without a structure, a key holds at most
// four values of a dimension, and a negation costs five leaves rather than two.
package cpabe

import (
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/cloudflare/circl/abe/cpabe/tkn20"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/internal/label"
	"github.com/tarn/tarn/abe/policy"
	"github.com/tarn/tarn/internal/cbor"
)

// Scheme returns tkn20. Its master keys implement [abe.Rotator], [abe.Editor] and
// [abe.Recoverer].
func Scheme() abe.Scheme { return scheme{} }

type scheme struct{}

func (scheme) Describe() abe.Description {
	return abe.Description{
		ID:        abe.TKN20,
		Summary:   "ciphertext-policy, with negation and open-ended attributes; not post-quantum",
		SealsTo:   abe.ByPolicy,
		IssuesFor: abe.ByAttributes,
		Order:     true,
		Negation:  true,
	}
}

func (s scheme) Setup(config abe.Config) (abe.MasterKey, error) {
	if err := s.Describe().Check(config); err != nil {
		return nil, err
	}
	params, secret, err := tkn20.Setup(nil)
	if err != nil {
		return nil, err
	}
	encoded, err := params.MarshalBinary()
	if err != nil {
		return nil, err
	}
	return &masterKey{secret: secret, params: encoded, Space: label.NewSpace(config.Structure)}, nil
}

func (scheme) ParseKey(kind abe.Kind, info abe.Info, body []byte) (key abe.Key, err error) {
	defer contain(&err)
	r := cbor.NewReader(body)
	switch kind {
	case abe.KindMasterKey:
		key = readMasterKey(r, info.Epoch)
	case abe.KindPublicKey:
		key = readPublicKey(r, info.Epoch)
	default:
		key = readUserKey(r, newInfo(info.Authority, info.Epoch))
	}
	if err := r.Close(); err != nil {
		return nil, err
	}
	return key, nil
}

func newInfo(authority abe.AuthorityID, epoch uint32) abe.Info {
	return abe.Info{Scheme: abe.TKN20, Authority: authority, Epoch: epoch}
}

func authorityID(params []byte) abe.AuthorityID {
	sum := sha256.Sum256(append([]byte("tarn tkn20 authority"), params...))
	return abe.AuthorityID(sum[:len(abe.AuthorityID{})])
}

func readStructure(r *cbor.Reader) *policy.Structure {
	s, err := policy.DecodeStructure(r.Raw())
	if err != nil {
		r.Fail(err)
	}
	return s
}

// errMalformed stands in for CIRCL's decoding errors, which quote key bytes.
var errMalformed = errors.New("malformed group elements")

// contain turns a panic into an error. CIRCL takes the shape of each matrix from
// its encoding, and panics when it later meets two that do not fit.
func contain(err *error) {
	if recover() != nil {
		*err = fmt.Errorf("tkn20: %w", errMalformed)
	}
}
