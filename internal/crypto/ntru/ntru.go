// Package ntru is the trapdoor under Falcon and Latte: it makes short bases of
// NTRU lattices over Z[x]/(x^n+1), and uses them to draw short preimages.
//
// Every result depends only on the arguments and the sampler's stream, bit for
// bit on all platforms. Making a basis is not constant-time. Sampling has no
// branch or address that depends on a secret, but relies on the processor's
// floating point taking constant time. On 32-bit processors math/bits uses tables,
// and conversions between float64 and int64 are routines that branch.
//
// Under a delegated basis the sampler's centres reach 2^55 and need about 113 bits, so
// LATTE-3 and LATTE-4 use package float128. With TARN_LONG=1, "go test -v -run Precise"
// prints the worst error beside the same sampler on 256 bits.
//
// A skewed sampler still verifies and decrypts, and leaks the key. So seeded tests
// project preimages on the secret basis, and check their mean, variance and covariance.
//
// No product may be fused with an addition, and the FFT's roots come from math/big.
// "-run Fused" looks for fused instructions in the code for arm64. The tests named
// OneSeed, here and in packages falcon and latte, pin the digests of seeded keys, so
// any platform can check itself:
//
//	TARN_LONG=1 GOARCH=arm64 go test -exec qemu-aarch64 -run OneSeed ./internal/crypto/ntru ./sig/falcon ./abe/latte
//
// A change that alters Latte's digests would make stored authorities issue second keys.
// It needs a new format, never new digests.
package ntru

import (
	"github.com/tarn/tarn/internal/crypto/ntru/bigpoly"
	"github.com/tarn/tarn/internal/crypto/ntru/gauss"
	"github.com/tarn/tarn/internal/crypto/ntru/zq"
)

// A Vector is a row of polynomials, each of n coefficients with the constant
// term first. n is a power of two from 8 to 2048.
type Vector [][]int64

// SquaredNorm returns the sum of the squares of all coefficients. It is exact
// below 2^53.
func (v Vector) SquaredNorm() (sum float64) {
	for _, p := range v {
		for _, c := range p {
			sum += float64(float64(c) * float64(c))
		}
	}
	return sum
}

// A Basis is a square matrix with determinant q, whose rows span a lattice.
type Basis []Vector

// Generate returns a basis with the rows (g, -f) and (G, -F), which spans the
// vectors with v[0] + v[1]·h = 0 mod q for h = g/f. The coefficients of f and g
// have the width sigma, and no Gram-Schmidt length is above sigma·√(2n).
func Generate(s *gauss.Sampler, ring *zq.Ring, sigma float64) Basis {
	width, bound := gauss.Wide(sigma), float64(2*ring.N)*sigma*sigma
	for {
		f, g := s.Poly(ring.N, width), s.Poly(ring.N, width)
		if (Vector{f, g}).SquaredNorm() > bound || dualSquaredNorm(f, g, ring.Q) > bound {
			continue
		}
		if !ring.Invertible(ring.Evaluate(f)) {
			continue
		}
		bigF, bigG := bigpoly.New(f), bigpoly.New(g)
		if F, G, ok := bigpoly.Solve(bigF, bigG, ring.Q); ok {
			if b, ok := newBasis(bigpoly.Vector{bigG, bigF.Neg()}, bigpoly.Vector{G, F.Neg()}); ok {
				return b
			}
		}
	}
}

// dualSquaredNorm returns the squared length of q·(f*, g*)/(f·f* + g·g*), which
// is what the second row of the basis will have left beside the first.
func dualSquaredNorm(f, g []int64, q int64) float64 {
	fv, gv := fft[double](f), fft[double](g)
	var sum float64
	for k := range fv {
		sum += 1 / fv[k].mul(fv[k].conj()).add(gv[k].mul(gv[k].conj())).re
	}
	return sum * float64(q) * float64(q) / float64(len(fv))
}

// Public returns h, with coefficients from 0 to q-1, for a basis of two rows. It
// reports false if f is not invertible.
func (b Basis) Public(ring *zq.Ring) ([]int64, bool) {
	minusF := ring.Evaluate(b[0][1])
	return ring.Interpolate(ring.Div(ring.Evaluate(Negate(b[0][0])), minusF)), ring.Invertible(minusF)
}

// Extend returns a basis of the vectors with v[0] + v[1]·h + v[2]·a = 0 mod q,
// given the trapdoor for h and the Sigma that it samples with. The new basis
// reveals nothing of the old, and no Gram-Schmidt length is above sigma·√(3n).
func Extend(s *gauss.Sampler, t Trapdoor, ring *zq.Ring, sigma float64, a []int64) Basis {
	width, bound := gauss.Wide(sigma), float64(3*ring.N)*sigma*sigma
	minusA := ring.Evaluate(Negate(a))
	shortRow := func() bigpoly.Vector {
		for {
			last := s.Poly(ring.N, width)
			row := append(t.Preimage(s, ring.Interpolate(ring.Mul(ring.Evaluate(last), minusA))), last)
			if row.SquaredNorm() <= bound {
				return bigpoly.Vector{bigpoly.New(row[0]), bigpoly.New(row[1]), bigpoly.New(row[2])}
			}
		}
	}
	for {
		// With a third row (G, F, 0), the determinant is f·G - g·F for these minors.
		u, v := shortRow(), shortRow()
		f, g := u[1].Mul(v[2]).Sub(u[2].Mul(v[1])), u[0].Mul(v[2]).Sub(u[2].Mul(v[0]))
		if F, G, ok := bigpoly.Solve(f, g, ring.Q); ok {
			if b, ok := newBasis(u, v, bigpoly.Vector{G, F, make(bigpoly.Poly, ring.N)}.Reduce(u, v)); ok {
				return b
			}
		}
	}
}

// Negate returns -p.
func Negate(p []int64) []int64 {
	minus := make([]int64, len(p))
	for i, c := range p {
		minus[i] = -c
	}
	return minus
}

func newBasis(rows ...bigpoly.Vector) (Basis, bool) {
	b := make(Basis, len(rows))
	for i, row := range rows {
		for _, p := range row {
			small, ok := p.Int64s()
			if !ok {
				return nil, false
			}
			b[i] = append(b[i], small)
		}
	}
	return b, true
}
