package cred

import (
	"errors"

	"github.com/tarn/tarn/internal/cbor"
)

// COSEKey returns the key, which must not be zero, as a COSE_Key. kid may be nil.
func (k PublicKey) COSEKey(kid []byte) []byte { return newCOSEKey(k).append(nil, kid) }

// Secret returns the bare private key: a scalar, a seed, or an expanded key if it
// was read without its seed. It fails for a key that cannot be exported.
func (k PrivateKey) Secret() ([]byte, error) {
	if secret := k.secret(); secret != nil {
		return secret, nil
	}
	return nil, errors.New("cred: the private key cannot be exported")
}

// COSEKey returns the key as a COSE_Key, secret included. The key of a curve goes
// without its public part (RFC 9053, Section 7), as aiocoap takes no other form.
func (k PrivateKey) COSEKey() ([]byte, error) {
	secret, err := k.Secret()
	if err != nil {
		return nil, err
	}
	defer clear(secret)
	key := newCOSEKey(k.Public())
	if key.kty == ktyAKP {
		b := appendIntField(appendIntField(cbor.AppendMap(nil, 4), labelKty, key.kty), labelAlg, key.alg)
		return appendBytesField(appendBytesField(b, labelPublic, key.public), labelPrivate, secret), nil
	}
	b := appendIntField(appendIntField(cbor.AppendMap(nil, 3), labelKty, key.kty), labelCrv, key.alg)
	return appendBytesField(b, labelD, secret), nil
}

// Bytes returns the bare public key, which must not be zero. That of a NIST curve is
// an uncompressed SEC 1 point. The caller must not change it.
func (k PublicKey) Bytes() []byte {
	key := newCOSEKey(k)
	if key.y == nil {
		return key.public
	}
	return append(append([]byte{4}, key.public...), key.y...)
}

// ParsePrivateKey reads what [PrivateKey.Secret] returns, as a key of the credential's
// type. [NewKey] tells whether it is the credential's own.
func (c *Credential) ParsePrivateKey(secret []byte) (PrivateKey, error) {
	return c.key.privateKey(secret)
}
