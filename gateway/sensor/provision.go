package sensor

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/policy"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/cbor"
	"github.com/tarn/tarn/internal/crypto/redact"
	"github.com/tarn/tarn/internal/crypto/wallclock"
)

// A Provision is all that a device needs to know, as "tarn export" writes it.
type Provision struct {
	// Key is the device's secret key and Gateway its gateway's credential, each as
	// its file has it but without the PEM armour.
	Key, Gateway []byte `json:"-"`
	// Public is the authority's public key file, usually a slice, and Policy says
	// whom readings are sealed for. Both are empty for a device that does not seal.
	Public []byte
	Policy string
}

// A provision is a CBOR sequence, whose CDDL is in docs/formats.md.
const (
	provisionMagic   = "\x6btarn device" // the CBOR text string "tarn device"
	provisionVersion = 1
)

// MarshalBinary returns the blob to flash, secret key included.
func (p Provision) MarshalBinary() ([]byte, error) {
	b := cbor.AppendUint([]byte(provisionMagic), provisionVersion)
	b = cbor.AppendBytes(cbor.AppendBytes(b, p.Key), p.Gateway)
	b = cbor.AppendText(cbor.AppendBytes(b, p.Public), p.Policy)
	sum := sha256.Sum256(b)
	return cbor.AppendBytes(b, sum[:]), nil
}

// ParseProvision reads the blob at the start of flash, and ignores what follows it.
// The result refers to flash, so the keys take no RAM until they are used.
func ParseProvision(flash []byte) (Provision, error) {
	rest, ok := bytes.CutPrefix(flash, []byte(provisionMagic))
	if !ok {
		return Provision{}, errors.New(`sensor: there is no provision here; "tarn export" writes one`)
	}
	r := cbor.NewReader(rest)
	if version := r.Uint(); r.Err() == nil && version != provisionVersion {
		return Provision{}, fmt.Errorf("sensor: the provision has format version %d, and this program reads version %d", version, provisionVersion)
	}
	p := Provision{Key: r.Bytes(), Gateway: r.Bytes(), Public: r.Bytes(), Policy: r.Text()}
	sum := sha256.Sum256(flash[:len(flash)-len(r.Rest())])
	if stored := r.Bytes(); !bytes.Equal(stored, sum[:]) {
		return Provision{}, errors.New("sensor: the provision is damaged or cut short; flash it again")
	}
	return p, nil
}

// Format keeps the key out of logs.
func (p Provision) Format(f fmt.State, _ rune) { redact.As(f, "provision of a device") }

// Endpoint returns what a device.Client needs for its handshakes. The program links
// only the given schemes, which must include those of the key's profile.
func (p Provision) Endpoint(only cred.Schemes) (*edhoc.Endpoint, error) {
	key, err := only.ParseKey(p.Key)
	if err != nil {
		return nil, err
	}
	gateway, err := only.Parse(p.Gateway)
	if err != nil {
		return nil, err
	}
	if err := requireDate(gateway.NotAfter(), "the gateway's credential"); err != nil {
		return nil, err
	}
	trust, err := cred.NewSet(gateway)
	if err != nil {
		return nil, err
	}
	return edhoc.NewEndpoint(edhoc.Config{Keys: []*cred.Key{key}, Trust: trust})
}

// Series returns a series that seals to the policy. It reads the public key anew for
// each header, so that in between the key takes no RAM.
func (p Provision) Series(scheme abe.Scheme) (*abe.Series, error) {
	if len(p.Public) == 0 {
		return nil, errors.New("sensor: the provision has no public key to seal under")
	}
	summary, err := abe.InspectKey(p.Public)
	if err != nil {
		return nil, err
	}
	if err := requireDate(summary.Expires, "the public key"); err != nil {
		return nil, err
	}
	to, err := policy.Parse(p.Policy)
	if err != nil {
		return nil, err
	}
	public := p.Public
	return &abe.Series{To: abe.Address{Policy: to}, Keys: func() ([]abe.PublicKey, error) {
		key, err := abe.ParsePublicKey(public, scheme)
		return []abe.PublicKey{key}, err
	}}, nil
}

// now is replaced by tests.
var now = time.Now

// requireDate refuses an expiry that would never come, on a device that counts from 1970 after each reset.
func requireDate(expiry time.Time, of string) error {
	if !expiry.IsZero() && wallclock.Unset(now()) {
		return fmt.Errorf("sensor: %s has an expiry date, and the device's clock is not set", of)
	}
	return nil
}
