package latte

import (
	"crypto/sha3"
	"fmt"
	"slices"
	"strings"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/internal/idname"
	"github.com/tarn/tarn/internal/cbor"
	"github.com/tarn/tarn/internal/crypto/lattecore"
	"github.com/tarn/tarn/internal/crypto/ntru/zq"
)

const maxIdentitySize = 255

// A path is an identity, as one name for each level below the root.
type path []string

func (p path) String() string { return strings.Join(p, "/") }

func addressPath(set *lattecore.Set, a abe.Address) (path, error) {
	if err := a.Require(abe.ByIdentity); err != nil {
		return nil, err
	}
	return parsePath(set, a.Identity)
}

// parsePath splits an identity at its slashes, which mean nothing to a flat
// authority.
func parsePath(set *lattecore.Set, identity string) (p path, err error) {
	p = path{identity}
	if set.Hierarchical() {
		p = strings.Split(identity, "/")
	}
	if len(p) > set.Levels() {
		return nil, fmt.Errorf("the identity %q has %d levels, and the limit is %d, as in site/device", identity, len(p), set.Levels())
	}
	for i, name := range p {
		if name == "" {
			return nil, fmt.Errorf("the identity %q has an empty name", identity)
		}
		p[i], err = idname.Normal(name)
		if err != nil {
			return nil, fmt.Errorf("the identity %q %w", identity, err)
		}
	}
	if size := len(p.String()); size > maxIdentitySize {
		return nil, fmt.Errorf("the identity has %d bytes, and the limit is %d", size, maxIdentitySize)
	}
	return p, nil
}

// derive returns a stream that depends on a purpose, a 32-byte key and a whole
// path, whose encoding as CBOR is free of ambiguity.
func derive(purpose string, key [32]byte, to path) *sha3.SHAKE {
	input := cbor.AppendArray(key[:], len(to))
	for _, name := range to {
		input = cbor.AppendText(input, name)
	}
	stream := sha3.NewCSHAKE256(nil, []byte("tarn latte "+purpose))
	stream.Write(input)
	return stream
}

// hashPath returns the uniform polynomial that stands for a path under this
// authority.
func (k *publicKey) hashPath(to path) []int64 {
	ring, stream := k.set.Ring(), derive("identity", k.digest, to)
	a, block := make([]int64, 0, ring.N), make([]byte, 8*ring.Bits())
	var candidates [64]int64
	for len(a) < ring.N {
		stream.Read(block)
		for _, c := range zq.Unpack(candidates[:], block, ring.Bits()) {
			if c < ring.Q && len(a) < ring.N {
				a = append(a, c)
			}
		}
	}
	return a
}

type hashedPath struct {
	path  path
	chain []zq.Values
}

// chain returns A_0, which is the public key, and A_l for each level of a path.
// The caller must not change them.
func (k *publicKey) chain(to path) []zq.Values {
	if last := k.last.Load(); last != nil && slices.Equal(last.path, to) {
		return last.chain
	}
	chain := []zq.Values{k.values}
	for level := range to {
		chain = append(chain, k.set.Ring().Transform(k.hashPath(to[:level+1])))
	}
	k.last.Store(&hashedPath{to, chain})
	return chain
}
