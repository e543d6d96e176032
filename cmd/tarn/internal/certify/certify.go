// Package certify does the work of "tarn renew" and "tarn revoke" on files.
package certify

import (
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/edhoc/cred/keyfile"
	"github.com/tarn/tarn/edhoc/cred/pki"
	"github.com/tarn/tarn/internal/crypto/wallclock"
)

// ErrSecret reports a key file where a certificate's file belongs.
var ErrSecret = errors.New("it holds a secret key, where a certificate (a .cred file) belongs")

// now is the time at which to sign, unless the clock cannot be right.
func now() (time.Time, error) {
	t := wallclock.Now()
	if wallclock.Unset(t) {
		return t, fmt.Errorf("%w: it says %s", cred.ErrClockUnset, t.UTC().Format(time.RFC3339))
	}
	return t, nil
}

// A Certificate is a chain, and the file that it is in.
type Certificate struct {
	Path  string
	Chain [][]byte
}

// Leaf returns the first certificate.
func (c Certificate) Leaf() *x509.Certificate {
	leaf, _ := pki.ParseCertificate(c.Chain[0]) // It was parsed when it was loaded or signed.
	return leaf
}

// Load reads the certificates of files, and of the .cred files in folders.
func Load(operands []string) (all []Certificate, _ error) {
	for _, operand := range operands {
		paths, err := expand(operand)
		if err != nil {
			return nil, err
		}
		for _, path := range paths {
			chain, secret, err := keyfile.LoadChain(path)
			if err != nil {
				return nil, err
			}
			if secret {
				return nil, fmt.Errorf("%s: %w", path, ErrSecret)
			}
			if _, err := pki.ParseCertificate(chain[0]); err != nil {
				return nil, fmt.Errorf("%s: %w", path, err)
			}
			all = append(all, Certificate{path, chain})
		}
	}
	return all, nil
}

func expand(operand string) (paths []string, _ error) {
	if info, err := os.Stat(operand); err != nil || !info.IsDir() {
		return []string{operand}, nil //nolint:nilerr // Reading it reports the error.
	}
	entries, err := os.ReadDir(operand)
	if err != nil {
		return nil, err
	}
	for _, e := range entries {
		if name := e.Name(); strings.EqualFold(filepath.Ext(name), ".cred") && !strings.HasPrefix(name, ".") {
			paths = append(paths, filepath.Join(operand, name))
		}
	}
	if paths == nil {
		return nil, fmt.Errorf("%s has no .cred file: %w", operand, fs.ErrNotExist)
	}
	return paths, nil
}

// Renew replaces each certificate with a new one, and tells done of it. If one of them cannot
// be renewed, no file changes.
func Renew(ca *pki.Authority, certificates []Certificate, validFor time.Duration, done func(Certificate)) error {
	at, err := now()
	if err != nil {
		return err
	}
	var renewed []Certificate
	for _, c := range certificates {
		chain, err := ca.Renew(c.Chain, at, validFor)
		if err != nil {
			return fmt.Errorf("%s: %w", c.Path, err)
		}
		if c.Leaf().IsCA { // Each CA that its file gained would be trusted with it.
			chain = chain[:len(c.Chain)]
		}
		renewed = append(renewed, Certificate{c.Path, chain})
	}
	for _, c := range renewed {
		if _, err := keyfile.ReplaceChain(c.Chain, c.Path); err != nil {
			return err
		}
		done(c)
	}
	return nil
}

// TakeUp puts a renewed certificate in the file of its key.
func TakeUp(keyPath string, renewed Certificate) error {
	chain, _, err := keyfile.LoadChain(keyPath)
	if err != nil {
		return err
	}
	old, next := Certificate{keyPath, chain}.Leaf(), renewed.Leaf()
	switch {
	case old == nil || pki.KeyFingerprint(old) != pki.KeyFingerprint(next):
		return fmt.Errorf("%s is the certificate of another key than %s", renewed.Path, keyPath)
	case next.NotBefore.Before(old.NotBefore) && next.NotAfter.Before(old.NotAfter):
		return fmt.Errorf("the certificate in %s is older than the one in %s", renewed.Path, keyPath)
	}
	if next.IsCA && len(chain) > len(renewed.Chain) { // A CA's .cred file leaves out the CAs above it.
		renewed.Chain = append(renewed.Chain, chain[len(renewed.Chain):]...)
	}
	_, err = keyfile.ReplaceChain(renewed.Chain, keyPath)
	return err
}
