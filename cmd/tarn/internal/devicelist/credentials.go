package devicelist

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/text/unicode/norm"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/edhoc/cred/keyfile"
	"github.com/tarn/tarn/edhoc/cred/pki"
)

// ErrNoCredential reports a name that no credential has.
var ErrNoCredential = errors.New("no credential")

// Credentials are those of the devices in a file or a folder. A CA's is left out.
type Credentials struct {
	All    []*cred.Credential // one for each key
	path   string
	byName map[string][]*cred.Credential
}

// LoadCredentials reads what a responder would trust at path.
func LoadCredentials(path string) (*Credentials, error) {
	trust, err := keyfile.LoadTrust(path)
	if err != nil {
		return nil, err
	}
	all := &Credentials{path: path, byName: map[string][]*cred.Credential{}}
	for _, c := range trust.Credentials() {
		name := norm.NFC.String(c.Name())
		renewed := slices.ContainsFunc(all.byName[name], func(d *cred.Credential) bool { return d.Fingerprint() == c.Fingerprint() })
		if !renewed && !pki.IsCA(c) {
			all.All, all.byName[name] = append(all.All, c), append(all.byName[name], c)
		}
	}
	return all, nil
}

// Named returns the one credential that has a name.
func (c *Credentials) Named(name string) (*cred.Credential, error) {
	switch found := c.byName[norm.NFC.String(name)]; len(found) {
	case 0:
		return nil, fmt.Errorf("%w in %s has the name %q", ErrNoCredential, c.path, name)
	case 1:
		return found[0], nil
	default:
		return nil, fmt.Errorf("%d credentials in %s have the name %q", len(found), c.path, name)
	}
}

// LoadCredential reads the credential of one device.
func LoadCredential(path string) (*cred.Credential, error) {
	c, err := LoadCredentials(path)
	if err != nil {
		return nil, err
	}
	if len(c.All) != 1 {
		return nil, fmt.Errorf("%s holds the credentials of %d devices, where one belongs; a CA's does not count", path, len(c.All))
	}
	return c.All[0], nil
}
