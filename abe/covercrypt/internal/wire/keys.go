package wire

import (
	"errors"
	"slices"

	"github.com/tarn/tarn/abe/covercrypt/internal/core"
	"github.com/tarn/tarn/abe/covercrypt/internal/group"
	"github.com/tarn/tarn/abe/covercrypt/internal/rights"
	"github.com/tarn/tarn/internal/crypto/kmac"
)

// The lengths of the key that authenticates user keys, and of its MAC.
const (
	MACKeySize = 16
	MACSize    = 32
)

// A PublicKey is the reference's master public key.
type PublicKey struct {
	Tracers   *core.Tracers
	Rights    []PublicRight
	Structure []Dimension
}

// A PublicRight is a right with its newest public key.
type PublicRight struct {
	Right rights.Right
	Key   *core.Public
}

// MarshalPublicKey encodes k.
func (c Codec) MarshalPublicKey(k *PublicKey) []byte {
	b := appendCount(appendPoints(nil, k.Tracers.Points()), len(k.Rights))
	for _, r := range k.Rights {
		b = appendFlag(appendString(b, r.Right), r.Key.KEM() != core.Classic)
		b = append(b, r.Key.Bytes()...)
	}
	return c.appendStructure(b, k.Structure)
}

// ParsePublicKey decodes a public key. The keys of its rights are not checked.
func (c Codec) ParsePublicKey(b []byte) (*PublicKey, error) {
	r := &reader{Codec: c, rest: b}
	k := &PublicKey{Tracers: r.tracers()}
	seen := map[rights.Right]bool{}
	k.Rights = list(r, r.some("rights", 2+group.Size), func() PublicRight {
		right, mode := r.right(seen), r.mode()
		ek, _, _ := mode.Sizes()
		key, err := core.NewPublic(mode, r.take(group.Size+ek))
		r.fail(err)
		return PublicRight{right, key}
	})
	k.Structure = r.structure()
	return k, r.close()
}

// A SecretRight is a right with its secrets, newest first.
type SecretRight struct {
	Right     rights.Right
	Revisions []*core.Secret
}

// A MasterKey is the reference's master secret key.
type MasterKey struct {
	Master      *core.Master
	Identifiers []core.Identifier
	Rights      []MasterRight
	MACKey      [MACKeySize]byte
	Structure   []Dimension
}

// A MasterRight says of each revision whether it may be sealed to. Only the
// answer for the newest has any effect.
type MasterRight struct {
	SecretRight
	Active []bool
}

// MarshalMasterKey encodes k.
func (c Codec) MarshalMasterKey(k *MasterKey) []byte {
	b := appendCount(k.Master.S.Bytes(), len(k.Master.T))
	for i, point := range k.Master.Tracers.Points() {
		b = append(append(b, k.Master.T[i].Bytes()...), point[:]...)
	}
	b = appendCount(b, len(k.Identifiers))
	for _, id := range k.Identifiers {
		b = appendIdentifier(b, id)
	}
	b = appendCount(b, len(k.Rights))
	for _, r := range k.Rights {
		b = appendCount(appendString(b, r.Right), len(r.Revisions))
		for i, secret := range r.Revisions {
			b = appendSecret(appendFlag(b, r.Active[i]), secret)
		}
	}
	if c.Format == core.Format16 {
		b = appendFlag(b, true)
	}
	return c.appendStructure(append(b, k.MACKey[:]...), k.Structure)
}

// ParseMasterKey decodes a master key. The secrets of its rights are not checked.
func (c Codec) ParseMasterKey(b []byte) (*MasterKey, error) {
	r := &reader{Codec: c, rest: b}
	k := &MasterKey{Master: r.master()}
	k.Identifiers = list(r, r.count("identifiers", 1+group.Size), func() core.Identifier {
		id := r.identifier()
		if r.err == nil && len(id) != len(k.Master.T) {
			r.fail(errIdentifier)
		}
		return id
	})
	seen := map[rights.Right]bool{}
	k.Rights = list(r, r.some("rights", 4+group.Size), func() (m MasterRight) {
		m.Right = r.right(seen)
		m.Revisions = list(r, r.some("revisions", 2+group.Size), func() *core.Secret {
			m.Active = append(m.Active, r.flag("active"))
			return r.secret()
		})
		return m
	})
	if c.Format == core.Format16 && !r.flag("MAC key") {
		r.fail(errors.New("the master key has no MAC key"))
	}
	k.MACKey = [MACKeySize]byte(r.take(MACKeySize))
	k.Structure = r.structure()
	return k, r.close()
}

var errIdentifier = errors.New("an identifier does not have one part for each tracer")

func (r *reader) master() *core.Master {
	s := r.scalar()
	var points []group.Encoded
	t := list(r, r.perTracer("tracers", 2*group.Size), func() *group.Scalar {
		t := r.scalar()
		points = append(points, r.point())
		return t
	})
	if r.err != nil {
		return nil
	}
	m, err := core.NewMaster(s, t)
	if err == nil && !slices.Equal(points, m.Tracers.Points()) {
		err = errors.New("a tracer does not match its point")
	}
	r.fail(err)
	return m
}

// A UserKey is the reference's user secret key. The order of its rights matters
// to the MAC.
type UserKey struct {
	Identifier core.Identifier
	Tracers    *core.Tracers
	Rights     []SecretRight
	MAC        []byte // nil if absent
}

// MarshalUserKey encodes k.
func (c Codec) MarshalUserKey(k *UserKey) []byte {
	b := appendPoints(appendIdentifier(nil, k.Identifier), k.Tracers.Points())
	b = appendSecretRights(b, k.Rights)
	if c.Format == core.Format16 {
		b = appendFlag(b, k.MAC != nil)
	}
	return append(b, k.MAC...)
}

func appendSecretRights(b []byte, secrets []SecretRight) []byte {
	b = appendCount(b, len(secrets))
	for _, r := range secrets {
		b = appendCount(appendString(b, r.Right), len(r.Revisions))
		for _, secret := range r.Revisions {
			b = appendSecret(b, secret)
		}
	}
	return b
}

// ParseUserKey decodes a user key. Its secrets and its MAC are not checked.
func (c Codec) ParseUserKey(b []byte) (*UserKey, error) {
	r := &reader{Codec: c, rest: b}
	k := &UserKey{Identifier: r.identifier(), Tracers: r.tracers()}
	if r.err == nil && len(k.Identifier) != len(k.Tracers.Points()) {
		r.fail(errIdentifier)
	}
	seen := map[rights.Right]bool{}
	k.Rights = list(r, r.some("rights", 3+group.Size), func() SecretRight {
		return SecretRight{r.right(seen), list(r, r.some("revisions", 1+group.Size), r.secret)}
	})
	hasMAC := len(r.rest) > 0
	if c.Format == core.Format16 {
		hasMAC = r.flag("MAC")
	}
	if hasMAC {
		k.MAC = r.take(MACSize)
	}
	return k, r.close()
}

// MAC returns what the reference calls the signature of a user key.
func (c Codec) MAC(key *[MACKeySize]byte, k *UserKey) []byte {
	var message []byte
	if c.Format == core.Format16 {
		message = appendSecretRights(appendIdentifier(nil, k.Identifier), k.Rights)
	} else {
		for _, part := range k.Identifier {
			message = append(message, part.Bytes()...)
		}
		for _, r := range k.Rights {
			message = append(message, r.Right...)
			for _, secret := range r.Revisions {
				message = secret.AppendExpanded(message)
			}
		}
	}
	var mac kmac.MAC
	mac.Start(key[:], "USK signature")
	mac.Write(message)
	sum := make([]byte, MACSize)
	mac.Sum(sum)
	return sum
}
