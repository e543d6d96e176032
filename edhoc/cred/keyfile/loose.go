package keyfile

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/cbor"
)

// ErrBareBytes matches the error for unrecognised bytes that are as long as a private key.
var ErrBareBytes = errors.New("bare bytes that may be a private key")

// looseBytes is the error for bytes that are no key or credential by themselves.
// Beside a credential they may yet be its private key, or its ID_CRED.
type looseBytes struct {
	data  []byte
	cause error
}

// secretSizes are those of the built-in private keys, in any form that privateKeyOf tries.
var secretSizes = []int{32, 33, 48, 49, 56, 57, 64, 96, 114, 128, 1281, 1632, 2305, 2400, 2560, 3168, 4032, 4896}

func (l *looseBytes) mayBeKey() bool {
	return errors.Is(l.cause, ErrUnrecognised) && slices.Contains(secretSizes, len(unwrapped(l.data)))
}

func (l *looseBytes) isID() bool { return errors.Is(l.cause, errOnlyID) }

func (l *looseBytes) Is(target error) bool { return target == ErrBareBytes && l.mayBeKey() }

func (l *looseBytes) Unwrap() error { return l.cause }

func (l *looseBytes) Error() string {
	if !l.mayBeKey() {
		return l.cause.Error()
	}
	return fmt.Sprintf("it is %d bare bytes, which tell neither an algorithm nor whether they are secret; "+
		"give a private key together with its credential or public key, and for a peer its credential, or its public key in PEM or as a COSE_Key: "+
		"{1: 1, -1: 4, -2: h'...'} for X25519, and the same with 6 in place of 4 for Ed25519", len(unwrapped(l.data)))
}

// explainLoose finds the private keys among files of bare bytes, and checks that the
// others are public keys that belong to them or to the credentials.
func explainLoose(files []file, credentials []sourced) error {
	var owners []*cred.Credential
	known := map[cred.Fingerprint]bool{}
	for _, c := range credentials {
		owners, known[c.Fingerprint()] = append(owners, c.Credential), true
	}
	var bare []file
	for _, f := range files {
		if f.loose != nil && !f.loose.isID() {
			bare, owners = append(bare, f), append(owners, f.loose.asCurveKeys()...)
		}
		for _, private := range f.Private {
			known[private.Key.Public().Fingerprint()] = true
		}
	}
	for _, f := range bare {
		if key, ok := f.loose.privateKeyOf(owners); ok {
			f.Private, known[key.Public().Fingerprint()] = []BareKey{{Key: key}}, true
		}
	}
	for _, f := range bare {
		switch {
		case f.Private != nil:
		case slices.ContainsFunc(f.loose.asCurveKeys(), func(c *cred.Credential) bool { return known[c.Fingerprint()] }):
		case credentials != nil && f.loose.mayBeKey():
			return fmt.Errorf("%s: its %d bytes are not the private key of any credential that was given", f.path, len(unwrapped(f.loose.data)))
		default:
			return fmt.Errorf("%s: %w", f.path, f.loose)
		}
	}
	return nil
}

// asCurveKeys reads the bytes as the public key of each curve that they fit. For a NIST
// curve that is the x-coordinate.
func (l *looseBytes) asCurveKeys() (readings []*cred.Credential) {
	const labelKty, labelCrv, labelX, okp, ec2 = 1, -1, -2, 1, 2 // RFC 9053, Section 7
	for _, curve := range [][2]int64{{ec2, 1}, {ec2, 2}, {okp, 4}, {okp, 5}, {okp, 6}, {okp, 7}} {
		encoded := cbor.AppendMap(nil, 3)
		for _, n := range []int64{labelKty, curve[0], labelCrv, curve[1], labelX} {
			encoded = cbor.AppendInt(encoded, n)
		}
		var c Contents
		if c.addCOSEKey(cbor.AppendBytes(encoded, l.data)) == nil {
			readings = append(readings, c.Credentials...)
		}
	}
	return readings
}

// privateKeyOf reads the bytes as the private key of one of the credentials. It can
// try several forms without guessing, since only the right one gives the public key.
func (l *looseBytes) privateKeyOf(credentials []*cred.Credential) (_ cred.PrivateKey, ok bool) {
	data := unwrapped(l.data)
	unsigned := bytes.TrimPrefix(data, []byte{0}) // Java and OpenSSL put a zero before a high bit
	for _, c := range credentials {
		if c.PublicKey() == (cred.PublicKey{}) {
			continue
		}
		seed := bytes.TrimSuffix(data, c.PublicKey().Bytes()) // libsodium and Go put the public key after it
		for _, secret := range [][]byte{l.data, data, unsigned, seed} {
			if key, err := c.ParsePrivateKey(secret); err == nil && key.Public().Fingerprint() == c.Fingerprint() {
				return key, true
			}
		}
	}
	return cred.PrivateKey{}, false
}

// present has the key that an ID_CRED refers to send it. A lone key without a kid takes any.
func (l *looseBytes) present(keys []*cred.Key) error {
	id, err := cred.ParseID(unwrapped(l.data))
	if err != nil {
		return err
	}
	if c := keys[0].Credential(); len(keys) == 1 && id.Kind() == cred.KID && c.Kid() == nil && keys[0].PSK() == nil {
		named, err := cred.NewKey(c.WithKid(id.Value()), keys[0].Private())
		if err != nil {
			return err
		}
		keys[0] = named.WithProfile(keys[0].Profile())
	}
	for i, key := range keys {
		if bytes.Equal(key.ID().Bytes(), id.Bytes()) {
			return nil
		}
		if id.RefersTo(key.Credential()) {
			keys[i], err = key.WithID(id)
			return err
		}
	}
	return fmt.Errorf("the %v refers to none of the credentials that were given", id)
}

// barePublicKey reads a public key whose size fits one algorithm and no private key:
// an uncompressed point, or a post-quantum key.
func barePublicKey(data []byte) (key cred.PublicKey, ok bool) {
	const leastSize = 65 // of a point of P-256
	data = unwrapped(data)
	if len(data) < leastSize || bytes.HasPrefix(data, longSequence) { // which is rather DER that was cut short
		return key, false
	}
	schemes := cred.AllSchemes()
	for _, s := range schemes.KEMs {
		if k, err := s.ParsePublicKey(data); err == nil {
			key.KEM = k
		}
	}
	for _, s := range schemes.Signatures {
		if k, err := s.ParsePublicKey(data); err == nil {
			key.Signing = k
		}
	}
	return key, key != cred.PublicKey{}
}
