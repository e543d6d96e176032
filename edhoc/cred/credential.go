// Package cred says who a peer is: credentials, the private keys that go with
// them, and the trust that decides whom to accept (RFC 9528, Section 3.5).
//
// A [Key] is one's own identity, a [Credential] is its public half, and a [Set]
// holds the credentials that one trusts. Package keyfile loads all three from
// files in any common form, and package pki adds X.509; this package links neither.
// With [Schemes] it links only the algorithms that a program names.
//
// Keys and credentials never change once made, and are safe for concurrent use.
package cred

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tarn/tarn/internal/cbor"
	"github.com/tarn/tarn/internal/crypto/small"
	"github.com/tarn/tarn/internal/crypto/wallclock"
	"github.com/tarn/tarn/kem"
	"github.com/tarn/tarn/sig"
)

// A Credential binds a name to a key: a CWT Claims Set (CCS) or an X.509
// certificate. Holding one implies no trust in it.
type Credential struct {
	raw                 []byte // CRED_x, exactly as provisioned
	digest              Fingerprint
	names               []string
	kid                 []byte // nil for none; an empty kid is a kid
	key                 coseKey
	fingerprint         Fingerprint
	notBefore, notAfter time.Time
	schemes             Schemes // those that were known where it was parsed or made

	// For certificates; see Certificate.
	chain          [][]byte
	hosts          []string
	purpose        Purpose
	anchor         Fingerprint
	classicalChain bool
	// incomplete marks a validated chain that was read from format version 1, which lacks
	// its hosts and purpose.
	incomplete bool
	// acceptedBy holds the latest anchors that are known to accept the chain.
	acceptedBy *atomic.Pointer[anchorsID]
}

// A Fingerprint is a SHA-256 hash that stands for a key or a trust anchor.
type Fingerprint [sha256.Size]byte

// String returns the fingerprint in hexadecimal.
func (f Fingerprint) String() string { return hex.EncodeToString(f[:]) }

// A Purpose is the side of a connection that a certificate may authenticate, by its
// extended key usage (RFC 5280, Section 4.2.1.12). The client is the side that calls.
type Purpose int

// The purposes. Their numbers are stored, and will not change.
const (
	ClientOrServer Purpose = iota
	ClientOnly
	ServerOnly
)

func (p Purpose) String() string {
	switch p {
	case ClientOnly:
		return "client authentication only"
	case ServerOnly:
		return "server authentication only"
	}
	return "client or server authentication"
}

// Certificate is what an X.509 parser found out about a certificate.
type Certificate struct {
	// Chain is the certificate in DER, then any that lead from it towards a root.
	Chain [][]byte
	// Names are the subject's names, the usual one first.
	Names []string
	// Hosts are its DNS names in lower case, where the left-most label may be "*",
	// and its IP addresses as netip.Addr prints them. An invalid DNS name follows
	// "INVALID ". Being in upper case it matches nothing, yet like any DNS name it
	// keeps the subject's name from matching.
	Hosts []string
	// Purpose is what the extended key usages of the whole path leave.
	Purpose Purpose
	// Key holds only the uses that the certificate allows.
	Key                 PublicKey
	NotBefore, NotAfter time.Time
	// Anchor is the trust anchor that the chain was validated to, or zero. The
	// validity period is then that of the whole path.
	Anchor Fingerprint
	// ClassicalChain says that trust in it rests on a classical signature.
	ClassicalChain bool
}

// FromCertificate makes a credential of a parsed certificate. Most callers want package pki.
func FromCertificate(cert Certificate) (*Credential, error) {
	if small.Build {
		return nil, small.Lacks("X.509")
	}
	if len(cert.Chain) == 0 || cert.Key == (PublicKey{}) {
		return nil, errors.New("cred: a certificate needs its encoding and a key")
	}
	key := newCOSEKey(cert.Key)
	key.forbidden = forbidden{kem: cert.Key.KEM == nil, signing: cert.Key.Signing == nil}
	return AllSchemes().newCertificate(cert, key), nil
}

// newCertificate takes the key apart from cert, since s may have no scheme for it.
func (s Schemes) newCertificate(cert Certificate, key coseKey) *Credential {
	c := &Credential{
		raw: cbor.AppendBytes(nil, cert.Chain[0]), names: slices.Clone(cert.Names), key: key, schemes: s,
		notBefore: cert.NotBefore, notAfter: cert.NotAfter, anchor: cert.Anchor, classicalChain: cert.ClassicalChain,
		hosts: slices.Clone(cert.Hosts), purpose: cert.Purpose, acceptedBy: new(atomic.Pointer[anchorsID]),
	}
	for _, der := range cert.Chain {
		c.chain = append(c.chain, bytes.Clone(der))
	}
	return c.indexed()
}

func (c *Credential) indexed() *Credential {
	c.digest = sha256.Sum256(c.raw)
	c.fingerprint = c.digest
	if !c.Symmetric() {
		c.fingerprint = c.key.fingerprint()
	}
	return c
}

// Bytes returns CRED_x as EDHOC hashes it. The caller must not change it.
func (c *Credential) Bytes() []byte { return c.raw }

// Kid returns the key identifier, or nil if there is none.
func (c *Credential) Kid() []byte { return bytes.Clone(c.kid) }

// Fingerprint identifies the holder by its public key, so it outlasts the renewal
// of a certificate. Unlike a name, it cannot be claimed without the private key.
func (c *Credential) Fingerprint() Fingerprint { return c.fingerprint }

// NotBefore returns when the credential becomes valid, or the zero time for always.
func (c *Credential) NotBefore() time.Time { return c.notBefore }

// NotAfter returns when the credential expires, or the zero time for never.
func (c *Credential) NotAfter() time.Time { return c.notAfter }

// Chain returns a certificate and its intermediates in DER, or nil for a CCS.
// The caller must not change them.
func (c *Credential) Chain() [][]byte { return c.chain }

// Purpose returns the sides that the credential may authenticate. Only a certificate limits them.
func (c *Credential) Purpose() Purpose { return c.purpose }

// PublicKey returns the key. It is zero for a pre-shared key, and for an
// algorithm that its parser did not know; see KEMKey and SigningKey.
func (c *Credential) PublicKey() PublicKey { return c.key.parsed }

// Symmetric reports whether the credential names the holder of a pre-shared key.
// One from another stack may have that key among its bytes.
func (c *Credential) Symmetric() bool { return c.key.kty == ktySymmetric }

// Algorithm names the type of key.
func (c *Credential) Algorithm() string { return c.key.name() }

// PostQuantum reports whether a quantum computer could neither break the key
// nor forge the chain by which it was trusted. Unknown algorithms get the
// benefit of the doubt, since a cipher suite must vouch for them anyway.
func (c *Credential) PostQuantum() bool { return c.key.postQuantum() && !c.classicalChain }

// KEMKey returns the key if it may be used with scheme s, and otherwise nil.
func (c *Credential) KEMKey(s kem.Scheme) kem.PublicKey {
	if c.key.forbidden.kem {
		return nil
	}
	if k := c.key.parsed.KEM; k != nil && k.Scheme().Info().ID == s.Info().ID {
		return k
	}
	return parseUnknown(c.key, s.Info().ID, s.ParsePublicKey)
}

// SigningKey returns the key if it may be used with scheme s, and otherwise nil.
func (c *Credential) SigningKey(s sig.Scheme) sig.PublicKey {
	if c.key.forbidden.signing {
		return nil
	}
	if k := c.key.parsed.Signing; k != nil && k.Scheme().Info().ID == s.Info().ID {
		return k
	}
	return parseUnknown(c.key, s.Info().ID, s.ParsePublicKey)
}

func parseUnknown[K comparable](key coseKey, alg int, parse func([]byte) (K, error)) (none K) {
	if key.kty == ktyAKP && key.alg == alg && key.parsed == (PublicKey{}) {
		if k, err := parse(key.public); err == nil {
			return k
		}
	}
	return none
}

// WithKid returns a copy that kid refers to, as the two peers agreed outside
// the credential. Its bytes stay the same.
func (c *Credential) WithKid(kid []byte) *Credential {
	d := *c
	d.kid = append([]byte{}, kid...)
	return &d
}

// Equal reports whether two credentials have the same bytes.
func (c *Credential) Equal(d *Credential) bool { return c.digest == d.digest }

// ValidAt returns an error that wraps ErrUntrusted if now is outside the
// credential's validity period.
func (c *Credential) ValidAt(now time.Time) error {
	switch {
	case !c.notBefore.IsZero() && now.Before(c.notBefore) && wallclock.Unset(now):
		return fmt.Errorf("%w: %w, and %v is not valid before %s", ErrUntrusted, ErrClockUnset, c, c.notBefore.UTC().Format(time.RFC3339))
	case !c.notBefore.IsZero() && now.Before(c.notBefore):
		return fmt.Errorf("%w: %v is not valid before %s", ErrUntrusted, c, c.notBefore.UTC().Format(time.RFC3339))
	case !c.notAfter.IsZero() && now.After(c.notAfter):
		return fmt.Errorf("%w: %v expired at %s", ErrUntrusted, c, c.notAfter.UTC().Format(time.RFC3339))
	}
	return nil
}

// String gives the name, quoted and so safe to show, or else the start of the fingerprint.
func (c *Credential) String() string {
	if c.Name() == "" {
		return "the key " + c.fingerprint.String()[:16]
	}
	return fmt.Sprintf("%.64q", c.Name())
}
