package core

import (
	"crypto/sha3"
	"crypto/subtle"
	"errors"
	mathrand "math/rand/v2"
	"slices"

	"github.com/tarn/tarn/abe/covercrypt/internal/group"
	"github.com/tarn/tarn/internal/crypto/entropy"
)

// A Format is a version of Cosmian's serialisation. Keys mean the same in both,
// but each turns an encapsulation's seed into its scalar in its own way.
type Format int

// The formats.
const (
	Format15 Format = 15
	Format16 Format = 16
)

// scalar is the function G, which makes an encapsulation checkable by deriving
// its randomness from its seed.
func (f Format) scalar(seed *[SeedSize]byte) *group.Scalar {
	if f == Format16 {
		return group.Reduce(seed[:])
	}
	digest := sha3.Sum512(seed[:])
	return group.Reduce(digest[:])
}

const (
	// TagSize is the length of an encapsulation's tag.
	TagSize = 16
	// SecretSize is the length of the secret that is encapsulated.
	SecretSize = 32
	// MaxSlots bounds the slots of an encapsulation, since opening one costs
	// slots times secrets.
	MaxSlots = 256
)

// An Encapsulation carries one secret to the holders of any of several rights,
// without saying which.
type Encapsulation struct {
	Format Format
	KEM    KEM
	Tag    [TagSize]byte
	Traps  []group.Encoded // c_k = r·P_k
	Slots  []Slot          // one for each right
}

// A Slot is the seed as one right can read it.
type Slot struct {
	Ciphertext []byte         // E, from ML-KEM; empty if classic
	Masked     [SeedSize]byte // F
}

// Encapsulate returns a fresh secret and its encapsulation to the targets. With
// k set to Classic it ignores their ML-KEM keys; otherwise each must have one.
func (t *Tracers) Encapsulate(f Format, k KEM, targets []*Public) ([]byte, *Encapsulation, error) {
	if len(targets) == 0 || len(targets) > MaxSlots {
		return nil, nil, errors.New("number of target rights is out of range")
	}
	targets = slices.Clone(targets)
	shuffle(targets) // or a reader's slot would tell which clause it satisfies

	var seed [SeedSize]byte
	entropy.Fill(seed[:])
	r := f.scalar(&seed)
	e := &Encapsulation{Format: f, KEM: k, Slots: make([]Slot, len(targets))}
	for _, p := range t.bases {
		e.Traps = append(e.Traps, t.mul(p, r))
	}

	points := make([]group.Encoded, len(targets))
	keys := make([][]byte, len(targets))
	for i, target := range targets {
		public, err := target.decoded()
		if err != nil {
			return nil, nil, err
		}
		points[i] = t.mul(public.h, r)
		if k == Classic {
			continue
		}
		if target.kem != k {
			return nil, nil, errors.New("target right has no ML-KEM key")
		}
		e.Slots[i].Ciphertext, keys[i], err = k.scheme().Encapsulate(public.ek)
		if err != nil {
			return nil, nil, err
		}
	}

	transcript := e.transcript()
	for i := range e.Slots {
		e.Slots[i].Masked = mask(&seed, &points[i], keys[i], &transcript)
	}
	binding := e.binding(&transcript)
	tag, secret := finish(&seed, &binding)
	e.Tag = tag
	return secret[:], e, nil
}

// transcript returns T, the hash of everything that precedes the masks.
func (e *Encapsulation) transcript() (sum [32]byte) {
	h := sha3.New256()
	for i := range e.Traps {
		h.Write(e.Traps[i][:])
	}
	for i := range e.Slots {
		h.Write(e.Slots[i].Ciphertext)
	}
	h.Sum(sum[:0])
	return sum
}

// binding returns W, which ties the tag and the secret to every slot.
func (e *Encapsulation) binding(transcript *[32]byte) (sum [32]byte) {
	h := sha3.New256()
	h.Write(transcript[:])
	for i := range e.Slots {
		h.Write(e.Slots[i].Masked[:])
	}
	h.Sum(sum[:0])
	return sum
}

// mask turns a seed into a slot's F, or back.
func mask(in *[SeedSize]byte, point *group.Encoded, kemKey []byte, transcript *[32]byte) [SeedSize]byte {
	var buf [96]byte
	out := sha3.Sum256(append(append(append(buf[:0], point[:]...), kemKey...), transcript[:]...))
	subtle.XORBytes(out[:], out[:], in[:])
	return out
}

// finish is the function J.
func finish(seed *[SeedSize]byte, binding *[32]byte) (tag [TagSize]byte, secret [SecretSize]byte) {
	var buf [64]byte
	j := sha3.Sum384(append(append(buf[:0], seed[:]...), binding[:]...))
	return [TagSize]byte(j[:]), [SecretSize]byte(j[TagSize:])
}

// shuffle puts s in an order that nobody can predict.
func shuffle[T any](s []T) {
	if len(s) < 2 {
		return
	}
	var seed [32]byte
	entropy.Fill(seed[:])
	mathrand.New(mathrand.NewChaCha8(seed)).Shuffle(len(s), func(i, j int) { s[i], s[j] = s[j], s[i] })
}
