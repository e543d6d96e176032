package fabeo

import (
	"fmt"
	"io"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/internal/bls"
	"github.com/tarn/tarn/abe/internal/label"
	"github.com/tarn/tarn/abe/internal/lsss"
	"github.com/tarn/tarn/abe/policy"
	"github.com/tarn/tarn/internal/cbor"
)

// Both forms of FABEO (Figure 1 of the paper) are built of the same two halves.
// With H a hash to G1, and λ_i the shares of a secret along a policy:
//
//	policy half:     λ_i·base + x_j·H(a_i) for row i, the j-th use of a_i; and each x_j·g2
//	attribute half:  z·H(a) for each attribute a; z·g2 goes beside it
//
// If the attributes satisfy the policy, pairing the halves cancels every H and
// leaves e(base, g2)^(secret·z).
type half struct {
	g1 []*bls.G1
	g2 []*bls.G2
}

const attributeTag = "TARN-V01-FABEO-ATTRIBUTE-with-BLS12381G1_XMD:SHA-256_SSWU_RO_"

func hashLabel(a policy.Attribute) *bls.G1 {
	return bls.Hash[bls.G1](attributeTag, label.Append(nil, a))
}

func policyHalf(program *lsss.Program, base *bls.G1, secret *bls.Scalar, coins io.Reader) (h half) {
	x := make([]*bls.Scalar, program.Uses)
	for j := range x {
		x[j] = bls.Draw(coins)
		h.g2 = append(h.g2, bls.Mul(x[j], bls.Generator2()))
	}
	shares := program.Share(secret, coins)
	defer clear(shares)
	for i, row := range program.Rows {
		h.g1 = append(h.g1, bls.Sum(bls.Mul(&shares[i], base), bls.Mul(x[row.Use], hashLabel(row.Attribute))))
	}
	return h
}

func attributeHalf(labels []policy.Attribute, z *bls.Scalar) (h half) {
	for _, a := range labels {
		h.g1 = append(h.g1, bls.Mul(z, hashLabel(a)))
	}
	return h
}

var errUnsatisfied = fmt.Errorf("%w: the attributes do not satisfy the policy", abe.ErrAccess)

// pairHalves returns pairings whose product is e(base, g2)^(secret·z).
func pairHalves(program *lsss.Program, rows half, labels []policy.Attribute, attributes half, zg2 *bls.G2) (*bls.Product, error) {
	held := make(map[policy.Attribute]*bls.G1, len(labels))
	for i, a := range labels {
		held[a] = attributes.g1[i]
	}
	chosen := program.Select(func(i int) bool { return held[program.Rows[i].Attribute] != nil })
	if chosen == nil {
		return nil, errUnsatisfied
	}
	var shares []*bls.G1
	blinds := make([][]*bls.G1, program.Uses)
	for _, i := range chosen {
		row := program.Rows[i]
		shares = append(shares, rows.g1[i])
		blinds[row.Use] = append(blinds[row.Use], held[row.Attribute])
	}
	product := new(bls.Product)
	product.Mul(bls.Sum(shares...), zg2)
	for j, points := range blinds {
		if points != nil {
			product.Div(bls.Sum(points...), rows.g2[j])
		}
	}
	return product, nil
}

func packedSize(g1, g2 int) int { return g1*bls.G1Size + g2*bls.G2Size }

func (h half) pack(b []byte) []byte {
	for _, p := range h.g2 {
		b = append(b, p.BytesCompressed()...)
	}
	for _, p := range h.g1 {
		b = append(b, p.BytesCompressed()...)
	}
	return b
}

// unpack undoes pack, given at least packedSize bytes.
func unpack(b []byte, g1, g2 int) (h half, err error) {
	h.g2, err = bls.ParseAll(b[:g2*bls.G2Size], bls.G2Size, bls.ParseG2)
	if err != nil {
		return half{}, err
	}
	h.g1, err = bls.ParseAll(b[g2*bls.G2Size:packedSize(g1, g2)], bls.G1Size, bls.ParseG1)
	return h, err
}

func (h half) append(b []byte) []byte { return cbor.AppendBytes(b, h.pack(nil)) }

func readHalf(r *cbor.Reader, g1, g2 int) half {
	h, err := unpack(r.FixedBytes(packedSize(g1, g2)), g1, g2)
	if err != nil {
		r.Fail(err)
	}
	return h
}
