package cpabe

import (
	"fmt"

	"github.com/cloudflare/circl/abe/cpabe/tkn20"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/internal/label"
	"github.com/tarn/tarn/internal/cbor"
	"github.com/tarn/tarn/internal/crypto/redact"
)

type masterKey struct {
	label.Space
	secret tkn20.SystemSecretKey
	params []byte // the encoded public parameters
}

func readMasterKey(r *cbor.Reader, epoch uint32) *masterKey {
	k := &masterKey{params: r.Bytes(), Space: label.ReadMaster(r, epoch)}
	if k.secret.UnmarshalBinary(r.Bytes()) != nil {
		r.Fail(errMalformed)
	}
	return k
}

func (k *masterKey) Info() abe.Info { return newInfo(authorityID(k.params), k.Epochs.Current) }

func (k *masterKey) Format(f fmt.State, _ rune) { redact.As(f, "master key: "+k.Info().String()) }

func (k *masterKey) MarshalBinary() ([]byte, error) {
	b := k.AppendMaster(cbor.AppendBytes(nil, k.params))
	secret, err := k.secret.MarshalBinary()
	return cbor.AppendBytes(b, secret), err
}

// RootSecret is a part of [abe.Restorable].
func (k *masterKey) RootSecret() ([]byte, error) { return k.secret.MarshalBinary() }

func (k *masterKey) Public() (abe.PublicKey, error) {
	public, err := newPublicKey(k.params, k.Structure(), k.Epochs.Current)
	if err != nil {
		return nil, err
	}
	return public, nil
}

func (k *masterKey) Issue(g abe.Grant) (abe.UserKey, error) {
	if err := g.Require(abe.ByAttributes, k.Epochs.Current); err != nil {
		return nil, err
	}
	labels, err := newLabeller(k.Structure()).keyLabels(g.Address.Attributes, k.Epochs.Attributes(g.Since))
	if err != nil {
		return nil, err
	}
	return k.issue(labels)
}

func (k *masterKey) issue(labels map[string]string) (key abe.UserKey, err error) {
	defer contain(&err)
	if err := checkKeySize(labels); err != nil {
		return nil, err
	}
	var attributes tkn20.Attributes
	attributes.FromMap(labels)
	secret, err := k.secret.KeyGen(nil, attributes)
	if err != nil {
		return nil, err
	}
	return &userKey{info: k.Info(), labels: labels, secret: secret}, nil
}

// Recover issues itself a key for the formula that the ciphertext shows.
func (k *masterKey) Recover(ciphertext []byte, _ abe.Address) (secret []byte, to abe.Address, err error) {
	defer contain(&err)
	var formula tkn20.Policy
	if formula.ExtractFromCiphertext(ciphertext) != nil {
		return nil, to, errMalformed
	}
	p, labels, err := newLabeller(k.Structure()).readFormula(formula.String(), k.Epochs)
	if err != nil {
		return nil, to, fmt.Errorf("the object's policy: %w", err)
	}
	key, err := k.issue(labels)
	if err != nil {
		return nil, to, err
	}
	secret, err = key.Decapsulate(ciphertext)
	return secret, abe.Address{Policy: p}, err
}
