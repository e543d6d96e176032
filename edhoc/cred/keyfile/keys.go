package keyfile

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/edhoc/cred/pki"
)

// LoadKey is LoadKeys for files that hold exactly one identity.
func LoadKey(paths ...string) (*cred.Key, error) {
	keys, err := LoadKeys(paths...)
	if err != nil {
		return nil, err
	}
	if len(keys) > 1 {
		return nil, fmt.Errorf("%s: there are %d keys, where one is needed", strings.Join(paths, ", "), len(keys))
	}
	return keys[0], nil
}

// LoadKeys loads one's own identities, one or more, from files and from the .key
// files of folders.
//
// A private key in a foreign form is joined to each credential of that key in
// any of the files. If there is none it gets a CCS, the same one that LoadTrust
// makes of its public key. A private key of bare bytes needs its credential or its
// bare public key, which tells the algorithm. A file with a kid or an x5t as ID_CRED says
// how its key is presented.
func LoadKeys(paths ...string) ([]*cred.Key, error) { return LoadKeysWith(cred.AllSchemes(), paths...) }

// LoadKeysWith is LoadKeys for an application with schemes of its own:
//
//	keys, err := keyfile.LoadKeysWith(cred.AllSchemes().With(myKEM, nil), "sensor.key")
//
// It reads their keys from Tarn's own files, and as bare bytes beside a CCS. LoadTrust
// needs no schemes: the suite of a handshake reads a credential of an unknown algorithm.
func LoadKeysWith(schemes cred.Schemes, paths ...string) (keys []*cred.Key, err error) {
	files, err := list(paths, ".key")
	if err != nil {
		return nil, err
	}
	if err := readEach(files, ownReader(schemes)); err != nil {
		return nil, err
	}
	var unpaired []sourced
	for _, f := range files {
		credentials, err := f.ownCredentials()
		if err != nil {
			return nil, fmt.Errorf("%s: %w", f.path, err)
		}
		for _, c := range credentials {
			unpaired = append(unpaired, sourced{c, f.path})
		}
	}
	if err := explainLoose(files, unpaired); err != nil {
		return nil, err
	}
	for _, f := range files {
		keys = append(keys, f.Keys...)
		for _, bare := range f.Private {
			var paired []*cred.Key
			if paired, unpaired, err = pair(bare, f.stem(), unpaired); err != nil {
				return nil, fmt.Errorf("%s: %w", f.path, err)
			}
			keys = append(keys, paired...)
		}
	}
	for _, c := range unpaired {
		if !slices.ContainsFunc(keys, func(k *cred.Key) bool { return k.Credential().Equal(c.Credential) }) {
			problem := "its secret key was not given"
			if len(keys) > 0 {
				problem = "belongs to none of the secret keys that were given"
			}
			return nil, fmt.Errorf("%s: it is the public credential of %v, and %s", c.path, c.Credential, problem)
		}
	}
	if len(keys) == 0 {
		return nil, fmt.Errorf("%s: there is no secret key", strings.Join(paths, ", "))
	}
	for _, f := range files {
		if f.loose != nil && f.loose.isID() {
			if err := f.loose.present(keys); err != nil {
				return nil, fmt.Errorf("%s: %w", f.path, err)
			}
		}
	}
	return keys, nil
}

// ownReader returns a function like read, which keeps bytes that the other files may explain.
func ownReader(schemes cred.Schemes) func(path string) (*Contents, error) {
	return func(path string) (*Contents, error) {
		c, err := readWith(schemes, path)
		if loose, ok := errors.AsType[*looseBytes](err); ok {
			return &Contents{loose: loose}, nil
		}
		return c, err
	}
}

// sourced remembers which file a credential came from, for errors.
type sourced struct {
	*cred.Credential
	path string
}

// ownCredentials takes the certificates of a file as one chain.
func (f file) ownCredentials() ([]*cred.Credential, error) {
	if f.Certificates == nil {
		return f.Credentials, nil
	}
	c, err := pki.Parse(f.Certificates...)
	if err == nil {
		return append(f.Credentials, c), nil
	}
	if first, damage := pki.ParseCertificate(f.Certificates[0]); damage == nil && isCA(first) {
		return nil, errors.New("it is a CA's, which issues certificates and takes no part in a handshake")
	}
	return nil, err
}

// pair returns the identities of a private key, and the credentials that are not its.
func pair(bare BareKey, name string, credentials []sourced) (keys []*cred.Key, rest []sourced, err error) {
	for _, c := range credentials {
		key, err := cred.NewKey(c.Credential, bare.Key)
		if err != nil {
			rest = append(rest, c)
			continue
		}
		// A fingerprint leaves out y, which a signature depends on.
		if public := c.PublicKey(); public.Signing != nil && !bytes.Equal(public.Bytes(), bare.Key.Public().Bytes()) {
			return nil, nil, fmt.Errorf("the y-coordinate in %s is not that of this private key", c.path)
		}
		keys = append(keys, key)
	}
	if keys != nil {
		return keys, rest, nil
	}
	c, err := cred.NewCCS("", bare.Kid, bare.Key.Public())
	if err != nil {
		return nil, nil, err
	}
	key, err := cred.NewKey(c.WithName(name), bare.Key)
	if err != nil {
		return nil, nil, err
	}
	return []*cred.Key{key}, rest, nil
}

// LoadAuthority loads a CA from files that hold its private key and then its certificates.
func LoadAuthority(paths ...string) (*pki.Authority, error) {
	files, err := readAll(paths)
	if err != nil {
		return nil, err
	}
	var all Contents
	for _, f := range files {
		all.Private, all.Certificates = append(all.Private, f.Private...), append(all.Certificates, f.Certificates...)
	}
	where := strings.Join(paths, ", ")
	switch {
	case len(all.Private) == 0 && all.Certificates != nil:
		return nil, fmt.Errorf("%s: there is a certificate, but not the CA's private key", where)
	case len(all.Private) != 1 || all.Private[0].Key.Signing == nil || all.Certificates == nil:
		return nil, fmt.Errorf("%s: not a CA, which is one private signing key with its certificate", where)
	}
	ca, err := pki.NewAuthority(all.Private[0].Key.Signing, all.Certificates...)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", where, err)
	}
	return ca, nil
}
