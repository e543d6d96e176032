package responder

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/tarn/tarn/coap/endpoint"
	"github.com/tarn/tarn/edhoc/cred/pki"
	"github.com/tarn/tarn/internal/file/safefile"
)

// crlsFolder, in the state folder, has a copy of the latest revocation list of each CA.
// A reload refuses an older list, and without the copies the next start would believe it.
const crlsFolder = "crls"

// copyName returns the name of a list's copy.
func copyName(der []byte) string {
	digest := sha256.Sum256(der)
	return fmt.Sprintf("%x.crl", digest[:8])
}

// copyNames tells the copies from any lists that the operator keeps in the same folder.
var copyNames = regexp.MustCompile(`^[0-9a-f]{16}\.crl$`)

// loadWithKeptCRLs is loadIdentity for a start. It adds each kept list that is newer than
// the one that c has of its CA. Refusing to start would shut out the whole fleet instead.
func (c Config) loadWithKeptCRLs() (endpoint.Identity, error) {
	identity, err := c.loadIdentity()
	if err != nil {
		return identity, err
	}
	newer, warnings := c.newerCRLs(identity.Anchors())
	if len(newer) > 0 {
		c.Distrust = slices.Concat(c.Distrust, newer)
		identity, err = c.loadIdentity()
	}
	identity.Warnings = append(identity.Warnings, warnings...)
	return identity, err
}

// newerCRLs returns the paths of the kept lists that supersede one of those given.
func (c Config) newerCRLs(given *pki.Anchors) (newer, warnings []string) {
	const unchecked = "cannot tell whether a revocation list is older than the one that was in force: %v"
	paths, err := c.keptCRLs()
	if err != nil {
		return nil, []string{fmt.Sprintf(unchecked, err)}
	}
	for _, path := range paths {
		kept, err := readCRL(path)
		if err != nil {
			warnings = append(warnings, fmt.Sprintf(unchecked, err))
			continue
		}
		// This fails for a CA that is no longer trusted, whose list is of no more use.
		if both, err := given.WithCRL(kept); err == nil && both.CheckSuccessor(given) != nil {
			newer = append(newer, path)
			warnings = append(warnings, fmt.Sprintf("the revocation list of %s is older than %s, which stays in force; "+
				"copy that in its place or, if going back is meant, remove it and restart", kept.Issuer, path))
		}
	}
	return newer, warnings
}

func readCRL(path string) (*pki.CRL, error) {
	der, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	// Otherwise damage would pass for the list of a CA that is no longer trusted.
	if filepath.Base(path) != copyName(der) {
		return nil, fmt.Errorf("%s is damaged", path)
	}
	l, err := pki.ParseCRL(der)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return l, nil
}

func (c Config) keptCRLs() (paths []string, _ error) {
	folder := filepath.Join(c.State, crlsFolder)
	entries, err := os.ReadDir(folder)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if copyNames.MatchString(entry.Name()) {
			paths = append(paths, filepath.Join(folder, entry.Name()))
		}
	}
	return paths, err
}

// keepCRLs only warns of a failure, as a revocation must take effect on a full disk too.
func (r *Responder) keepCRLs() {
	if err := r.config.storeCRLs(r.identity.Anchors().CRLs()); err != nil {
		r.log.Warn("the revocation lists are in force, but the next start would not notice older ones", "error", err)
	}
}

// storeCRLs writes the new copies before it removes the others, so a crash forgets none.
func (c Config) storeCRLs(lists []*pki.CRL) error {
	outdated, err := c.keptCRLs()
	if err != nil {
		return err
	}
	folder := filepath.Join(c.State, crlsFolder)
	for _, l := range lists {
		path := filepath.Join(folder, copyName(l.Raw))
		if err := os.MkdirAll(folder, 0o700); err != nil {
			return err
		}
		if err := safefile.Write(path, l.Raw, safefile.Public); err != nil {
			return err
		}
		outdated = slices.DeleteFunc(outdated, func(p string) bool { return p == path })
	}
	for _, path := range outdated {
		err = errors.Join(err, os.Remove(path))
	}
	return err
}
