package sig

import (
	"crypto/sha3"
	"crypto/subtle"
	"math/bits"
)

// The constants of FIPS 204, Table 1.
const (
	mldsaQ, mldsaN, mldsaD, mldsaZeta = 8380417, 256, 13, 1753
)

type polynomial [mldsaN]uint64

// expandedAgrees reports whether an expanded ML-DSA key (FIPS 204, Algorithm 24) has
// s1 and s2 in range, tr = H(pk), and A·s1 + s2 = t1·2^d + t0. CIRCL checks none of
// these, and with such a key makes signatures of which only some verify, or panics.
// A trial signature would not do: it seldom shows an error in the low bits of t0.
// Both keys must have the size of one parameter set. No branch depends on a secret.
func expandedAgrees(private, public []byte) bool {
	const rhoSize, keySize, trSize, t1Bits = 32, 32, 64, 10
	k := (len(public) - rhoSize) / (mldsaN * t1Bits / 8)
	l, eta := 4, uint64(2)
	switch k {
	case 6:
		l, eta = 5, 4
	case 8:
		l = 7
	}
	rho, tr := private[:rhoSize], private[rhoSize+keySize:][:trSize]
	secrets, t1 := packed(private[rhoSize+keySize+trSize:]), packed(public[rhoSize:])

	var wrong uint64
	s := make([]polynomial, l+k) // s1, then s2
	defer clear(s)
	for i := range s {
		for n, c := range secrets.next(bits.Len64(2 * eta)) {
			wrong |= (2*eta - c) >> 63
			s[i][n] = reduce(mldsaQ + eta - c)
		}
		s[i].ntt()
	}
	for row := range k {
		t, t0 := t1.next(t1Bits), secrets.next(mldsaD)
		for n := range t {
			t[n] = reduce(mldsaQ + t[n]<<mldsaD + 1<<(mldsaD-1) - t0[n])
		}
		t.ntt()
		sum := &s[l+row]
		for column := range l {
			for n, a := range matrixEntry(rho, row, column) {
				sum[n] = reduce(sum[n] + a*s[column][n])
			}
		}
		for n := range t {
			wrong |= t[n] ^ sum[n]
		}
	}
	return wrong == 0 && subtle.ConstantTimeCompare(tr, sha3.SumSHAKE256(public, trSize)) == 1
}

// reduce is x mod q by Barrett's method. On a 32-bit processor the % operator calls
// a division whose time depends on x.
func reduce(x uint64) uint64 {
	quotient, _ := bits.Mul64(x, 1<<64/mldsaQ) // right, or one too small
	r := x - quotient*mldsaQ - mldsaQ
	return r + mldsaQ&-(r>>63)
}

// packed is a string of polynomials, with the low bits of each coefficient first.
type packed []byte

func (p *packed) next(width int) (coefficients polynomial) {
	for bit := range mldsaN * width {
		coefficients[bit/width] |= uint64((*p)[bit/8]>>(bit%8)&1) << (bit % width)
	}
	*p = (*p)[mldsaN*width/8:]
	return coefficients
}

// matrixEntry is RejNTTPoly, as ExpandA calls it (FIPS 204, Algorithms 30 and 32).
func matrixEntry(rho []byte, row, column int) (a polynomial) {
	xof := sha3.NewSHAKE128()
	_, _ = xof.Write(rho) // a hash takes and gives everything
	_, _ = xof.Write([]byte{byte(column), byte(row)})
	for n := 0; n < mldsaN; {
		var b [3]byte
		_, _ = xof.Read(b[:])
		a[n] = uint64(b[0]) | uint64(b[1])<<8 | uint64(b[2]&0x7f)<<16
		if a[n] < mldsaQ {
			n++
		}
	}
	return a
}

// ntt is FIPS 204, Algorithm 41.
func (w *polynomial) ntt() {
	powers := polynomial{1}
	for n := 1; n < mldsaN; n++ {
		powers[n] = reduce(powers[n-1] * mldsaZeta)
	}
	var m uint8
	for length := mldsaN / 2; length > 0; length /= 2 {
		for start := 0; start < mldsaN; start += 2 * length {
			m++
			zeta := powers[bits.Reverse8(m)]
			for j := start; j < start+length; j++ {
				t := reduce(zeta * w[j+length])
				w[j], w[j+length] = reduce(w[j]+t), reduce(w[j]+mldsaQ-t)
			}
		}
	}
}
