package rw15

import (
	"cmp"
	"errors"
	"io"
	"slices"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/internal/bls"
	"github.com/tarn/tarn/abe/internal/fo"
	"github.com/tarn/tarn/abe/internal/label"
	"github.com/tarn/tarn/abe/internal/lsss"
	"github.com/tarn/tarn/abe/policy"
	"github.com/tarn/tarn/internal/cbor"
)

// An address is the head of an encapsulation.
//
// It carries the public values of every authority that it names. The reader must
// encrypt again in order to check it, and may never have heard of some of them.
type address struct {
	authorities []namedAuthority
	policy      policy.Policy
	program     *lsss.Program
	owners      []byte // each row's index in authorities
}

type namedAuthority struct {
	*parameters
	epoch uint32
}

func (a *address) append(b []byte) []byte {
	b = cbor.AppendArray(b, len(a.authorities))
	for _, named := range a.authorities {
		b = cbor.AppendUint(append(cbor.AppendArray(b, 3), named.encoded...), uint64(named.epoch))
	}
	return cbor.AppendBytes(label.AppendPolicy(b, a.policy), a.owners)
}

func readAddress(r *cbor.Reader) (a *address, err error) {
	a = new(address)
	n := r.Array()
	if n > maxAuthorities {
		r.Fail(errors.New("too many authorities"))
	}
	for ; n > 0 && r.Err() == nil; n-- {
		r.FixedArray(3)
		a.authorities = append(a.authorities, namedAuthority{readParameters(r), label.ReadEpoch(r)})
	}
	a.policy, a.owners = label.ReadPolicy(r), r.Bytes()
	if r.Err() != nil {
		return nil, r.Err()
	}
	a.program, err = lsss.Compile(a.policy)
	if err != nil {
		return nil, err
	}
	if len(a.owners) != len(a.program.Rows) || int(slices.Max(a.owners)) >= len(a.authorities) {
		return nil, errors.New("an attribute has no authority")
	}
	return a, nil
}

func (a *address) attribute(row int) attribute {
	owner := a.authorities[a.owners[row]]
	return attribute{owner.digest, owner.epoch, a.program.Rows[row].Attribute}
}

func (a *address) encryption(head []byte) fo.Encryption {
	return fo.Encryption{Scheme: abe.RW15, Head: head, Elements: a.elements}
}

// A row is the paper's four elements for one leaf, with λ its share of s, ω its
// share of zero, and a t of its own, so that attributes may repeat freely.
type row struct {
	c1 *bls.GT // e(g1, g2)^(λ + αt)
	c2 *bls.G1 // -t·g1
	c3 *bls.G1 // (yt + ω)·g1
	c4 *bls.G2 // t·F(attribute)
}

const rowSize = bls.GTSize + 2*bls.G1Size + bls.G2Size

func (a *address) elements(s *bls.Scalar, coins io.Reader) (b []byte) {
	lambda, omega := a.program.Share(s, coins), a.program.Share(new(bls.Scalar), coins)
	defer clear(lambda)
	defer clear(omega)
	g1 := bls.Generator1()
	for i, index := range a.owners {
		owner, t := a.authorities[index], bls.Draw(coins)
		c1 := bls.Exp(generatorT(), &lambda[i])
		c1.Mul(c1, bls.Exp(owner.alphaT, t))
		b = row{
			c1: c1,
			c2: bls.Neg(bls.Mul(t, g1)),
			c3: bls.Sum(bls.Mul(t, owner.yg1), bls.Mul(&omega[i], g1)),
			c4: bls.Mul(t, a.attribute(i).hash()),
		}.append(b)
	}
	return b
}

func (c row) append(b []byte) []byte {
	return append(b, slices.Concat(bls.CompressGT(c.c1), c.c2.BytesCompressed(), c.c3.BytesCompressed(), c.c4.BytesCompressed())...)
}

func parseRow(body fo.Body, i int) (c row, err error) {
	b := body[i*rowSize:]
	next := func(n int) (field []byte) {
		field, b = b[:n], b[n:]
		return field
	}
	var errs [4]error
	c.c1, errs[0] = bls.ParseGT(next(bls.GTSize))
	c.c2, errs[1] = bls.ParseG1(next(bls.G1Size))
	c.c3, errs[2] = bls.ParseG1(next(bls.G1Size))
	c.c4, errs[3] = bls.ParseG2(next(bls.G2Size))
	return c, cmp.Or(errs[:]...)
}
