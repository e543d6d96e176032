package cred

import (
	"slices"

	"github.com/tarn/tarn/kem"
	"github.com/tarn/tarn/sig"
	"github.com/tarn/tarn/sig/falcon"
)

// Schemes are the public-key algorithms that a program knows. The functions
// [ParseKey], [Parse], [ParseCCS], [NewCCS] and [NewSymmetricCCS] know, and so link,
// all the built-in ones. A small program lists its own, and calls the methods instead:
//
//	only := cred.Schemes{KEMs: []kem.Scheme{kem.MLKEM512()}}
//	key, err := only.ParseKey(keyFile)
//
// A credential of any other algorithm still reads, but with no usable PublicKey.
// Do not change the lists once they are in use.
type Schemes struct {
	KEMs       []kem.Scheme
	Signatures []sig.Scheme
}

// AllSchemes returns the built-in schemes. Under the build tag liboqs they include
// that library's, and under tarn_small they lack SLH-DSA.
func AllSchemes() Schemes {
	large := largeSchemes()
	return Schemes{
		slices.Concat(kem.Schemes(), large.KEMs),
		slices.Concat(sig.Schemes(), []sig.Scheme{falcon.Falcon512(), falcon.Falcon1024()}, large.Signatures),
	}
}

// FindKEM returns the first KEM with an ID, or nil.
func (s Schemes) FindKEM(id int) kem.Scheme {
	for _, scheme := range s.KEMs {
		if scheme.Info().ID == id {
			return scheme
		}
	}
	return nil
}

// FindSignature returns the first signature scheme with an ID, or nil.
func (s Schemes) FindSignature(id int) sig.Scheme {
	for _, scheme := range s.Signatures {
		if scheme.Info().ID == id {
			return scheme
		}
	}
	return nil
}

// With returns s with two more schemes, leaving out one that is nil or whose ID it has.
func (s Schemes) With(exchange kem.Scheme, signature sig.Scheme) Schemes {
	if exchange != nil && s.FindKEM(exchange.Info().ID) == nil {
		s.KEMs = append(slices.Clip(s.KEMs), exchange)
	}
	if signature != nil && s.FindSignature(signature.Info().ID) == nil {
		s.Signatures = append(slices.Clip(s.Signatures), signature)
	}
	return s
}
