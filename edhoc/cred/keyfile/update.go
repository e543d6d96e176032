package keyfile

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/edhoc/cred/pki"
	"github.com/tarn/tarn/internal/file/safefile"
	"github.com/tarn/tarn/internal/file/wholefile"
	"github.com/tarn/tarn/internal/text/decode"
)

// LoadChain returns the certificate in a file and those that follow it, in DER, and
// whether the file has a secret key too.
func LoadChain(path string) (chain [][]byte, secret bool, err error) {
	c, err := read(path)
	if err != nil {
		return nil, false, err
	}
	chain, err = c.chain()
	if err != nil {
		return nil, false, fmt.Errorf("%s: %w", path, err)
	}
	return chain, c.secret(), nil
}

// chain returns the one chain of a file that can be rewritten with another.
func (c *Contents) chain() ([][]byte, error) {
	switch items := len(c.Keys) + len(c.Credentials) + len(c.CRLs) + min(len(c.Certificates), 1); {
	case items > 1:
		return nil, errors.New("it holds more than one certificate with its chain")
	case c.Keys != nil && c.Keys[0].Credential().Chain() != nil:
		return c.Keys[0].Credential().Chain(), nil
	case c.Credentials != nil && c.Credentials[0].Chain() != nil:
		return c.Credentials[0].Chain(), nil
	case c.Certificates == nil:
		return nil, errors.New("it holds no certificate")
	}
	var previous *x509.Certificate
	for _, der := range c.Certificates {
		cert, err := pki.ParseCertificate(der)
		if err != nil {
			return nil, err
		}
		if previous != nil && !bytes.Equal(previous.RawIssuer, cert.RawSubject) {
			return nil, errors.New("it holds more than one certificate with its chain")
		}
		previous = cert
	}
	return c.Certificates, nil
}

// ReplaceChain puts a new chain in the file, among those that [LoadKeys] would read, which
// has a certificate of the same key. It returns the file's path. A secret in it stays, and
// a crash leaves either the old file or the new.
func ReplaceChain(chain [][]byte, paths ...string) (path string, err error) {
	files, err := list(paths, ".key")
	if err != nil {
		return "", err
	}
	if err := readEach(files, ownReader(cred.AllSchemes())); err != nil {
		return "", err
	}
	for _, f := range files {
		if old, err := f.chain(); err != nil || !sameKey(old[0], chain[0]) {
			continue
		}
		data, err := f.withChain(chain)
		if err != nil {
			return "", fmt.Errorf("%s: %w", f.path, err)
		}
		defer clear(data)
		return f.path, safefile.Rewrite(f.path, data)
	}
	return "", fmt.Errorf("%s: there is no file with just one certificate of that key", strings.Join(paths, ", "))
}

func sameKey(first, second []byte) bool {
	c, err1 := pki.ParseCertificate(first)
	d, err2 := pki.ParseCertificate(second)
	return err1 == nil && err2 == nil && pki.KeyFingerprint(c) == pki.KeyFingerprint(d)
}

// withChain returns the file's new contents.
func (f file) withChain(chain [][]byte) ([]byte, error) {
	if f.Keys != nil {
		key, err := Recertify(f.Keys[0], chain)
		if err != nil {
			return nil, err
		}
		return key.MarshalPEM()
	}
	old, err := wholefile.Read(f.path, maxFileSize)
	if err != nil {
		return nil, err
	}
	defer clear(old)
	if len(chain) == 1 && len(f.Certificates) == 1 && bytes.Equal(old, f.Certificates[0]) {
		return chain[0], nil // DER stays DER
	}
	var data []byte
	if f.Private != nil {
		blocks, err := decode.PEM(old)
		if err != nil {
			return nil, err
		}
		for _, block := range blocks {
			if !strings.HasSuffix(block.Type, "CERTIFICATE") && block.Type != cred.CredentialPEMType {
				data = append(data, pem.EncodeToMemory(block)...)
			}
		}
		if data == nil {
			return nil, errors.New("a key beside its certificate can be kept only in PEM; put them in two files")
		}
	}
	return append(data, pki.EncodePEM(chain...)...), nil
}

// Recertify returns key with another certificate, which it presents as it did the old one.
func Recertify(key *cred.Key, chain [][]byte) (*cred.Key, error) {
	c, err := pki.Parse(chain...)
	if err != nil {
		return nil, err
	}
	if kid := key.Credential().Kid(); kid != nil {
		c = c.WithKid(kid)
	}
	next, err := cred.NewKey(c, key.Private())
	if err != nil {
		return nil, err
	}
	return next.WithProfile(key.Profile()).WithKind(key.ID().Kind())
}

// ReplaceTrusted puts the credentials next in the place of old, in the file that has it among
// those that [LoadTrust] would read. It returns the file's path. A crash leaves either the old
// file or the new.
//
// They are written in Tarn's own format, in which no certificate counts as a CA's.
func ReplaceTrusted(old *cred.Credential, next []*cred.Credential, paths ...string) (path string, err error) {
	paths = slices.DeleteFunc(slices.Clone(paths), func(p string) bool { return strings.HasPrefix(p, CAPrefix) })
	files, err := readAll(paths, trustExtensions...)
	if err != nil {
		return "", err
	}
	for _, f := range files {
		t := trusted{source: map[*cred.Credential]string{}}
		if t.addFile(f) != nil || !slices.ContainsFunc(t.peers, old.Equal) {
			continue
		}
		if t.roots != nil || t.lists != nil {
			return "", fmt.Errorf("%s: it holds a CA or a revocation list too; give %v a file of its own", f.path, old)
		}
		others := slices.DeleteFunc(t.peers, func(c *cred.Credential) bool { return c.Equal(old) || slices.ContainsFunc(next, c.Equal) })
		var data []byte
		for _, c := range slices.Concat(next, others) {
			text, err := c.MarshalPEM()
			if err != nil {
				return "", err
			}
			data = append(data, text...)
		}
		return f.path, safefile.Rewrite(f.path, data)
	}
	return "", fmt.Errorf("%s: no file holds the credential of %v", strings.Join(paths, ", "), old)
}
