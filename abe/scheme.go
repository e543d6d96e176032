package abe

import (
	"encoding/hex"
	"fmt"
	"slices"

	"github.com/tarn/tarn/abe/policy"
)

// A SchemeID names a scheme in stored keys and objects. Numbers from 128 are for
// schemes outside this module, and are never assigned here.
type SchemeID uint8

// The assigned scheme numbers.
const (
	Covercrypt SchemeID = iota + 1
	TKN20
	FABEO
	FABEOKP
	RW15
	IBE
	Latte
)

var schemeNames = map[SchemeID]string{
	Covercrypt: "covercrypt", TKN20: "tkn20", FABEO: "fabeo", FABEOKP: "fabeo-kp", RW15: "rw15", IBE: "ibe", Latte: "latte",
}

// String returns the scheme's name on the command line.
func (id SchemeID) String() string {
	if name, ok := schemeNames[id]; ok {
		return name
	}
	return fmt.Sprintf("scheme %d", uint8(id))
}

// A Scheme is a key encapsulation mechanism, secure against chosen ciphertexts,
// whose keys and encapsulations have an [Address].
type Scheme interface {
	// Describe says what the scheme is and what it takes.
	Describe() Description
	// Setup creates an authority. It refuses what [Description.Check] does.
	Setup(Config) (MasterKey, error)
	// ParseKey is the inverse of a key's MarshalBinary. kind is KindMasterKey,
	// KindPublicKey or KindUserKey, and info is what the file says of the key:
	// the caller refuses the result if its Info differs. The key may keep body.
	ParseKey(kind Kind, info Info, body []byte) (Key, error)
}

// A Description is what programs need in order to offer a scheme.
type Description struct {
	ID        SchemeID
	Summary   string      // one line, which says whether the scheme is post-quantum
	SealsTo   AddressKind // what Encapsulate takes
	IssuesFor AddressKind // what Issue takes
	Negation  bool        // whether policies may use !
	Order     bool        // whether policies may name a value of an ordered dimension
	Pools     bool        // whether all keys that were ever issued to one holder work together
	Options   []Option    // what Config.Options may hold
}

// Check refuses a config that the scheme would otherwise ignore a part of: an
// option that it lacks, a switch that is neither "true" nor "false", or a
// structure where addresses are identities.
func (d Description) Check(config Config) error {
	if config.Structure != nil && d.SealsTo == ByIdentity {
		return fmt.Errorf("%v seals to identities, and takes no structure", d.ID)
	}
	for name, value := range config.Options {
		switch i := slices.IndexFunc(d.Options, func(o Option) bool { return o.Name == name }); {
		case i < 0:
			return fmt.Errorf("%v has no option %q", d.ID, name)
		case d.Options[i].Switch && value != "true" && value != "false":
			return fmt.Errorf("option %s cannot be %q: it is true or false", name, value)
		}
	}
	return nil
}

// An Option is a setting of one scheme's Setup. The command line offers it as a
// flag of the same name.
type Option struct {
	Name   string
	Usage  string // one line; a word in backquotes stands for the value
	Switch bool   // it takes no value, and is "true" when on
}

// Config holds the choices made when an authority is created.
type Config struct {
	// Structure lists the attributes. Nil leaves them open, if the scheme can.
	Structure *policy.Structure
	// Options holds the values of those [Description.Options] that were given.
	Options map[string]string
}

// An AuthorityID tells which authority a key or object belongs to. It is a
// lookup hint, and authenticates nothing.
type AuthorityID [16]byte

// String returns the id in hexadecimal.
func (id AuthorityID) String() string { return hex.EncodeToString(id[:]) }

// Info is what every key and object says about itself.
type Info struct {
	Scheme      SchemeID
	Authority   AuthorityID
	PostQuantum bool
	// Epoch counts the authority's rotations before the key was made, or before
	// the public key was that sealed the object. See [Rotator].
	Epoch uint32
}

// Protection returns "post-quantum" or "not post-quantum".
func (i Info) Protection() string {
	if i.PostQuantum {
		return "post-quantum"
	}
	return "not post-quantum"
}

// String returns one line for people, such as
// "covercrypt, post-quantum, authority 1f0c9a2b, epoch 0".
func (i Info) String() string {
	return fmt.Sprintf("%v, %s, authority %.8s, epoch %d", i.Scheme, i.Protection(), i.Authority, i.Epoch)
}

// A Key is exactly one of [MasterKey], [PublicKey] and [UserKey].
type Key interface {
	Info() Info
	// MarshalBinary returns the scheme's own encoding, which need not repeat
	// Info. [MarshalKey] makes a file of it.
	MarshalBinary() ([]byte, error)
}

// A PublicKey seals objects. It is safe for concurrent use.
type PublicKey interface {
	Key
	// Encapsulate draws a fresh secret for the keys that to admits. It refuses,
	// by name, whatever the scheme cannot express.
	Encapsulate(to Address) (Encapsulation, error)
}

// An Encapsulation is a fresh secret with the bytes that deliver it.
type Encapsulation struct {
	Secret      []byte `json:"-"` // at least 32 uniform bytes, which the caller may clear
	Ciphertext  []byte // at most 1 MiB
	PostQuantum bool
}

// A UserKey opens objects. It is safe for concurrent use.
type UserKey interface {
	Key
	// Decapsulate returns the secret, or an error that wraps [ErrAccess] if the
	// key is not one of those addressed. Any other error means damage. The
	// ciphertext is untrusted, and the caller may clear the secret.
	Decapsulate(ciphertext []byte) (secret []byte, err error)
}

// A MasterKey is an authority's secret. A method that fails leaves it unchanged; after
// one that changes it, the caller stores it again. Making a public or user key changes
// nothing, except as [Registrar] says. Calls that change nothing may run concurrently.
type MasterKey interface {
	Key
	// Public returns the whole current public key, or [ErrTooLarge].
	Public() (PublicKey, error)
	// Issue makes a user key. Issuing again for the same grant refreshes it. It
	// refuses what [Grant.Require] does.
	Issue(Grant) (UserKey, error)
}

// A Grant says what a user key is to open.
type Grant struct {
	// Holder names the key's owner, uniquely within the authority. Among several
	// authorities it is the holder's global name.
	Holder string
	// Address is what the key is for, with wildcards and order not yet expanded.
	Address Address
	// Since leaves out the secrets that had been replaced when this epoch began.
	// Zero gives all that have not been pruned.
	Since uint32
}

// Require returns an error unless g's address is of a kind in allowed, and its
// first epoch has begun for an authority in the given one.
func (g Grant) Require(allowed AddressKind, epoch uint32) error {
	if g.Since > epoch {
		return fmt.Errorf("epoch %d has not begun", g.Since)
	}
	return g.Address.Require(allowed)
}
