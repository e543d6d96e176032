package keygen

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/edhoc/cred/pki"
	"github.com/tarn/tarn/internal/file/wholefile"
	"github.com/tarn/tarn/internal/text/decode"
)

// maxFileSize is far more than any file that Generate makes.
const maxFileSize = 1 << 20

// complete returns which of a device's two files to write, given a fresh pair. If only the
// second is there the device is done, and its key has been moved to it.
func (r Request) complete(dir string, first, second File) ([]File, error) {
	own, err1 := readLike(dir, first)
	other, err2 := readLike(dir, second)
	switch {
	case err1 != nil || err2 != nil:
		return nil, cmp.Or(err1, err2)
	case own == nil && other == nil:
		return []File{first, second}, nil
	case own == nil:
		return nil, nil
	}
	derived, err := r.counterpart(own.key)
	if err != nil {
		return nil, err
	}
	second.Data = derived.Data
	if other == nil {
		return []File{second}, nil
	}
	want, err := second.parse()
	if err == nil && want.credential.Fingerprint() != other.credential.Fingerprint() {
		err = fmt.Errorf("%s and %s are there already, and are of different keys", first.Name, second.Name)
	}
	return nil, err
}

// counterpart returns the second file that goes with a key.
func (r Request) counterpart(key *cred.Key) (File, error) {
	if key.PSK() == nil {
		return r.publicFile(key)
	}
	psk := *key.PSK()
	psk.Peer = key.Credential()
	other, err := cred.NewPSK(key.PSK().Peer, psk)
	if err != nil {
		return File{}, err
	}
	return r.keyFile(r.Peer+"-"+r.Name, other.WithProfile(key.Profile()))
}

// contents are what a File holds. key is nil for a public one.
type contents struct {
	key        *cred.Key
	credential *cred.Credential
}

// readLike returns nil if dir has no file of that name, and an error if it has one of another kind.
func readLike(dir string, fresh File) (*contents, error) {
	path, found := filepath.Join(dir, fresh.Name), fresh
	var err error
	found.Data, err = wholefile.Read(path, maxFileSize)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	want, err := fresh.parse()
	if err != nil {
		return nil, err
	}
	have, err := found.parse()
	if err == nil {
		err = have.checkLike(want)
	}
	if err != nil {
		return nil, fmt.Errorf("%s is there already, and is not what this run would make: %w", path, err)
	}
	return &have, nil
}

func (c contents) checkLike(want contents) error {
	switch {
	case c.credential.Name() != want.credential.Name():
		return fmt.Errorf("it is for %q", c.credential.Name())
	case c.key != nil && c.key.Profile() != want.key.Profile():
		return fmt.Errorf("its profile is %s", c.key.Profile())
	case c.credential.Algorithm() != want.credential.Algorithm():
		return fmt.Errorf("its key is %s", c.credential.Algorithm())
	case !bytes.Equal(issuerOf(c.credential), issuerOf(want.credential)):
		return errors.New("its issuer differs")
	}
	return nil
}

// issuerOf returns nil for a credential that is no certificate.
func issuerOf(c *cred.Credential) []byte {
	if c.Chain() == nil {
		return nil
	}
	leaf, err := pki.ParseCertificate(c.Chain()[0])
	if err != nil {
		return nil
	}
	return append(bytes.Clone(leaf.RawIssuer), leaf.AuthorityKeyId...)
}

func (f File) parse() (c contents, err error) {
	if f.Secret {
		c.key, err = cred.ParseKey(f.Data)
		if err == nil {
			c.credential = c.key.Credential()
		}
		return c, err
	}
	blocks, err := decode.PEM(f.Data)
	if err == nil && len(blocks) > 0 && blocks[0].Type == "CERTIFICATE" {
		c.credential, err = pki.Parse(blocks[0].Bytes)
	} else {
		c.credential, err = cred.Parse(f.Data)
	}
	return c, err
}
