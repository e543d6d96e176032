// Package ibe offers Boneh-Franklin identity-based encryption as an
// [abe.Scheme], with an authority that can be split among n holders of whom any
// t make a key.
//
// With one holder, which is the default, it is used like any other scheme. With
// more, set the options "shares" and "threshold" and call [abe.Dealer.Deal]. Each
// holder checks its share with [VerifyShare], and then issues a [*PartialKey]
// where a whole authority would issue a key. The recipient gives t of them to
// [abe.Open], or to [Combine] once and for all. Partial keys are secret, and
// must reach the recipient over a confidential channel.
//
// It rests on the bilinear Diffie-Hellman problem in the random oracle model,
// and is not post-quantum. The dealer is trusted: it knows the master secret
// while it deals. An object does not show its identity. There is no revocation,
// so put a period in identities that should expire.
//
// There is no distributed generation, refresh or resharing. A bad partial key is named
// by the number that it claims, so only the channel that it came by shows who sent it.
//
// Identities are UTF-8, compared in normal form C. A control character, or a space
// at either end, is refused.
package ibe

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/ibe/internal/threshold"
	"github.com/tarn/tarn/abe/internal/bls"
	"github.com/tarn/tarn/internal/cbor"
	"github.com/tarn/tarn/internal/crypto/redact"
)

// Scheme returns threshold Boneh-Franklin. Its user keys implement
// [abe.UserKeyJoiner].
func Scheme() abe.Dealer { return scheme{} }

type scheme struct{}

func (scheme) Describe() abe.Description {
	return abe.Description{
		ID:        abe.IBE,
		Summary:   "identity-based, with an authority that t of n holders can share; not post-quantum",
		SealsTo:   abe.ByIdentity,
		IssuesFor: abe.ByIdentity,
		Options: []abe.Option{
			{Name: "shares", Usage: "split the authority among `n` holders (default 1)"},
			{Name: "threshold", Usage: "any `t` of the holders can make a key"},
		},
	}
}

func (s scheme) Setup(config abe.Config) (abe.MasterKey, error) {
	if _, n, err := parseConfig(config); err == nil && n > 1 {
		return nil, errors.New("an authority of several shares is made by Deal, not Setup")
	}
	shares, err := s.Deal(config)
	if err != nil {
		return nil, err
	}
	return shares[0], nil
}

func (scheme) Deal(config abe.Config) ([]abe.MasterKey, error) {
	t, n, err := parseConfig(config)
	if err != nil {
		return nil, err
	}
	commitments, secrets := threshold.Deal(t, n)
	var packed []byte
	for _, c := range commitments {
		packed = append(packed, c.BytesCompressed()...)
	}
	public, err := newPublicKey(n, packed)
	if err != nil {
		return nil, err
	}
	shares := make([]abe.MasterKey, n)
	for i, secret := range secrets {
		shares[i] = &share{public, i + 1, secret}
	}
	return shares, nil
}

func parseConfig(config abe.Config) (t, n int, err error) {
	if err := (scheme{}).Describe().Check(config); err != nil {
		return 0, 0, err
	}
	count := func(name string) (int, error) {
		text, given := config.Options[name]
		if !given {
			return 1, nil
		}
		v, err := strconv.Atoi(strings.TrimSpace(text))
		if err != nil || v < 1 || v > threshold.MaxHolders {
			return 0, fmt.Errorf("%s is %q, and must be a number from 1 to %d", name, text, threshold.MaxHolders)
		}
		return v, nil
	}
	if n, err = count("shares"); err != nil {
		return 0, 0, err
	}
	if t, err = count("threshold"); err != nil {
		return 0, 0, err
	}
	switch _, given := config.Options["threshold"]; {
	case n > 1 && !given:
		return 0, 0, fmt.Errorf("%d shares need a threshold: how many of their holders it takes to make a key", n)
	case t > n:
		return 0, 0, fmt.Errorf("a threshold of %d needs at least as many shares, not %d", t, n)
	}
	return t, n, nil
}

func (scheme) ParseKey(kind abe.Kind, _ abe.Info, body []byte) (abe.Key, error) {
	r := cbor.NewReader(body)
	var key abe.Key
	switch {
	case kind == abe.KindMasterKey:
		key = readShare(r)
	case kind == abe.KindPublicKey:
		key = readPublicKey(r)
	case r.Peek() == cbor.Bytes:
		key = readIdentityKey(r)
	default:
		key = readPartialKey(r)
	}
	if err := r.Close(); err != nil {
		return nil, err
	}
	return key, nil
}

// A share is one holder's master key. With a threshold of one it is the master
// secret itself.
type share struct {
	public *publicKey
	holder int
	secret *bls.Scalar
}

// readShare verifies what it reads, so no holder issues from a wrong share.
func readShare(r *cbor.Reader) *share {
	s := &share{public: readPublicKey(r)}
	s.holder, s.secret = s.public.readHolder(r), bls.Read(r, bls.ParseScalar)
	if r.Err() == nil {
		if err := s.verify(); err != nil {
			r.Fail(err)
		}
	}
	return s
}

func (s *share) verify() error {
	commitments, err := s.public.commitments()
	if err != nil {
		return err
	}
	if !commitments.VerifyShare(s.holder, s.secret) {
		return fmt.Errorf("share %d does not match the dealer's commitments", s.holder)
	}
	return nil
}

func (s *share) Info() abe.Info { return s.public.Info() }

func (s *share) Format(f fmt.State, _ rune) { redact.As(f, "master key: "+s.Info().String()) }

func (s *share) MarshalBinary() ([]byte, error) {
	return cbor.AppendBytes(cbor.AppendUint(s.public.encode(), uint64(s.holder)), bls.ScalarBytes(s.secret)), nil
}

func (s *share) Public() (abe.PublicKey, error) { return s.public, nil }

func (s *share) Issue(g abe.Grant) (abe.UserKey, error) {
	if err := g.Require(abe.ByIdentity, 0); err != nil {
		return nil, err
	}
	id, err := newIdentity(s.public.digest, g.Address)
	if err != nil {
		return nil, err
	}
	point := bls.Mul(s.secret, id.point())
	if s.public.threshold() == 1 {
		return &identityKey{id, point}, nil
	}
	return &PartialKey{s.public, s.holder, id, point}, nil
}

// A Seat says which of an authority's shares a key comes from.
type Seat struct {
	Holder    int // from 1 to Shares
	Shares    int
	Threshold int
}

// String returns a phrase such as "holder 2 of 5, with a threshold of 3".
func (s Seat) String() string {
	return fmt.Sprintf("holder %d of %d, with a threshold of %d", s.Holder, s.Shares, s.Threshold)
}

// VerifyShare checks that a master key is a share of the secret behind public.
// It shows that the dealer was consistent only if every holder checks against
// the same public key, so they should compare its fingerprint.
func VerifyShare(public abe.PublicKey, master abe.MasterKey) (Seat, error) {
	k, err := ownPublicKey(public)
	if err != nil {
		return Seat{}, err
	}
	s, ok := master.(*share)
	switch {
	case !ok:
		return Seat{}, fmt.Errorf("a %v authority has no shares", master.Info().Scheme)
	case s.public.digest != k.digest:
		return Seat{}, fmt.Errorf("share %d was dealt for authority %v, not %v", s.holder, s.Info().Authority, k.Info().Authority)
	}
	return k.seat(s.holder), s.verify()
}
