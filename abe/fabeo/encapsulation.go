package fabeo

import (
	"io"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/internal/bls"
	"github.com/tarn/tarn/abe/internal/fo"
	"github.com/tarn/tarn/abe/internal/label"
	"github.com/tarn/tarn/abe/policy"
	"github.com/tarn/tarn/internal/cbor"
)

// An address is an object's policy or attributes, as labels, in one epoch.
type address interface {
	append([]byte) []byte
	// shape returns how many points of each group the object's half has.
	shape() (g1, g2 int)
	// half returns the object's half for the exponent s.
	half(s *bls.Scalar, coins io.Reader) half
	// names returns the address as people write it, without what name refuses.
	names(name func(policy.Attribute) (policy.Attribute, bool)) abe.Address
}

// An encapsulation's elements are s·g2 and then the object's half.
type encapsulation struct {
	epoch   uint32
	address address
	head    []byte
	body    fo.Body
	sg2     *bls.G2
	half    half
}

func (a authority) encryption(head []byte, to address) fo.Encryption {
	return fo.Encryption{
		Scheme: a.form.Describe().ID,
		Head:   head,
		Known:  a.digest[:],
		Elements: func(s *bls.Scalar, coins io.Reader) []byte {
			return to.half(s, coins).pack(bls.Mul(s, bls.Generator2()).BytesCompressed())
		},
	}
}

func (a authority) parse(ciphertext []byte) (e *encapsulation, err error) {
	r := cbor.NewReader(ciphertext)
	e = &encapsulation{epoch: label.ReadEpoch(r)}
	e.address = a.form.readAddress(r, e.epoch)
	if r.Err() != nil {
		return nil, r.Err()
	}
	g1, g2 := e.address.shape()
	e.head, e.body, err = fo.ReadBody(r, ciphertext, bls.G2Size+packedSize(g1, g2))
	if err != nil {
		return nil, err
	}
	e.sg2, err = bls.ParseG2(e.body[:bls.G2Size])
	if err != nil {
		return nil, err
	}
	e.half, err = unpack(e.body[bls.G2Size:], g1, g2)
	if err != nil {
		return nil, err
	}
	return e, nil
}
