package rw15

import (
	"fmt"
	"maps"
	"slices"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/internal/bls"
	"github.com/tarn/tarn/abe/internal/fo"
	"github.com/tarn/tarn/abe/internal/label"
	"github.com/tarn/tarn/internal/cbor"
	"github.com/tarn/tarn/internal/crypto/redact"
)

// A userKey is one or more keys as they were issued, to any holders.
type userKey []*issuedKey

type issuedKey struct {
	authority fo.Digest
	epoch     uint32
	holder    string
	parts     []*part
}

// A part is the key for one attribute, with a t of its own.
type part struct {
	attribute attribute
	k         *bls.G2 // α·g2 + y·H(holder) + t·F(attribute)
	tg1       *bls.G1
}

func readIssuedKey(r *cbor.Reader, epoch uint32) *issuedKey {
	k := &issuedKey{authority: fo.ReadDigest(r), epoch: epoch, holder: string(r.Bytes())}
	n := r.Array()
	if n > label.MaxSet {
		r.Fail(fmt.Errorf("%d parts are over the limit of %d", n, label.MaxSet))
	}
	for ; n > 0 && r.Err() == nil; n-- {
		r.FixedArray(4)
		a := attribute{k.authority, label.ReadEpoch(r), label.Read(r)}
		k.parts = append(k.parts, &part{a, bls.Read(r, bls.ParseG2), bls.Read(r, bls.ParseG1)})
	}
	return k
}

func (k userKey) Format(f fmt.State, _ rune) { redact.As(f, "user key: "+k.Info().String()) }

func (k userKey) MarshalBinary() ([]byte, error) {
	if len(k) > 1 {
		return nil, errJoined
	}
	b := cbor.AppendBytes(cbor.AppendBytes(nil, k[0].authority[:]), []byte(k[0].holder))
	b = cbor.AppendArray(b, len(k[0].parts))
	for _, p := range k[0].parts {
		b = bls.Append(bls.Append(p.attribute.append(cbor.AppendArray(b, 4)), p.k), p.tg1)
	}
	return b, nil
}

// Info names the first key's authority, and the latest epoch of any.
func (k userKey) Info() abe.Info {
	var epoch uint32
	for _, issued := range k {
		epoch = max(epoch, issued.epoch)
	}
	return k[0].authority.Info(abe.RW15, epoch)
}

func (k userKey) Join(others ...abe.UserKey) (abe.UserKey, error) {
	all := slices.Clone(k)
	for _, other := range others {
		issued, ok := other.(userKey)
		if !ok {
			return nil, fmt.Errorf("a %v key cannot be joined with rw15's", other.Info().Scheme)
		}
		all = append(all, issued...)
	}
	return all, nil
}

// holders returns the names that the keys were issued to, each once.
func (k userKey) holders() (names []string) {
	for _, issued := range k {
		names = append(names, issued.holder)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (k userKey) partsOf(holder string) map[attribute]*part {
	held := map[attribute]*part{}
	for _, issued := range k {
		if issued.holder == holder {
			for _, p := range issued.parts {
				held[p.attribute] = p
			}
		}
	}
	return held
}

func (k userKey) Decapsulate(ciphertext []byte) ([]byte, error) {
	r := cbor.NewReader(ciphertext)
	a, err := readAddress(r)
	if err != nil {
		return nil, err
	}
	head, body, err := fo.ReadBody(r, ciphertext, len(a.owners)*rowSize)
	if err != nil {
		return nil, err
	}
	for _, holder := range k.holders() {
		held := k.partsOf(holder)
		if rows := a.program.Select(func(i int) bool { return held[a.attribute(i)] != nil }); rows != nil {
			value, err := a.value(body, rows, holder, held)
			if err != nil {
				return nil, err
			}
			return a.encryption(head).Decapsulate(body, value)
		}
	}
	err = fmt.Errorf("%w: %s", abe.ErrAccess, k.whyRefused(a))
	for _, named := range a.authorities {
		if k.lags(named.digest, named.epoch) {
			id := named.digest.Info(abe.RW15, 0).Authority
			return nil, fmt.Errorf("%w; authority %v has rotated since it issued its key, so %w", err, id, abe.ErrLaterEpoch)
		}
	}
	return nil, err
}

// value returns e(g1, g2)^s. Each row gives e(g1, g2)^λ · e(g1, H(holder))^ω,
// and the shares of zero cancel only if the holder is the same throughout.
func (a *address) value(body fo.Body, rows []int, holder string, held map[attribute]*part) (*bls.GT, error) {
	var product bls.Product
	var c3 []*bls.G1
	value := new(bls.GT)
	value.SetIdentity()
	for _, i := range rows {
		c, err := parseRow(body, i)
		if err != nil {
			return nil, err
		}
		p := held[a.attribute(i)]
		value.Mul(value, c.c1)
		product.Mul(c.c2, p.k)
		product.Mul(p.tg1, c.c4)
		c3 = append(c3, c.c3)
	}
	product.Mul(bls.Sum(c3...), hashHolder(holder))
	value.Mul(value, product.Value())
	return value, nil
}

// whyRefused gives the likeliest reason that the keys do not satisfy a.
func (k userKey) whyRefused(a *address) string {
	if names := k.holders(); len(names) > 1 {
		return fmt.Sprintf("no one holder satisfies the policy, and keys issued to %q and %q do not work together", names[0], names[1])
	}
	reason := "it does not satisfy the policy"
	for _, named := range a.authorities {
		if !slices.ContainsFunc(k, func(issued *issuedKey) bool { return issued.authority == named.digest }) {
			reason += fmt.Sprintf("; there is no key from authority %v", named.digest.Info(abe.RW15, 0).Authority)
		}
	}
	return reason
}

// lags reports whether some holder's newest key from an authority is from before the epoch.
func (k userKey) lags(authority fo.Digest, epoch uint32) bool {
	newest := map[string]uint32{}
	for _, issued := range k {
		if issued.authority == authority {
			newest[issued.holder] = max(newest[issued.holder], issued.epoch)
		}
	}
	return len(newest) > 0 && slices.Min(slices.Collect(maps.Values(newest))) < epoch
}
