package certify

import (
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/tarn/tarn/edhoc/cred/keyfile"
	"github.com/tarn/tarn/edhoc/cred/pki"
	"github.com/tarn/tarn/internal/file/filelock"
	"github.com/tarn/tarn/internal/file/safefile"
	"github.com/tarn/tarn/internal/file/wholefile"
)

// maxCRL is the size of the largest file that package keyfile reads.
const maxCRL = 16 << 20

// Revoke adds certificates, which may be none, to the CA's list in a file, and signs it anew.
// A new file is PEM, and one in DER stays so.
func Revoke(ca *pki.Authority, certificates []Certificate, path string, validFor time.Duration) (*pki.CRL, error) {
	at, err := now()
	if err != nil {
		return nil, err
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	// Without the lock, one of two revocations at the same time would be lost.
	unlock, err := filelock.Lock(filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".lock"))
	if err != nil {
		return nil, err
	}
	defer unlock()
	previous, inDER, err := readCRL(path)
	if err != nil {
		return nil, err
	}
	var chains [][][]byte
	for _, c := range certificates {
		chains = append(chains, c.Chain)
	}
	data, err := ca.Revoke(previous, chains, at, at.Add(validFor))
	if err != nil {
		return nil, err
	}
	list, err := pki.ParseCRL(data)
	if err != nil {
		return nil, err
	}
	if !inDER {
		data = pem.EncodeToMemory(&pem.Block{Type: pki.CRLPEMType, Bytes: data})
	}
	if previous != nil {
		return list, safefile.Rewrite(path, data)
	}
	return list, safefile.Write(path, data, safefile.Public)
}

// readCRL returns nil if there is no file.
func readCRL(path string) (list *pki.CRL, inDER bool, err error) {
	data, err := wholefile.Read(path, maxCRL)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, false, nil
	}
	if err != nil {
		return nil, false, err
	}
	c, err := keyfile.Parse(data)
	if err != nil {
		return nil, false, fmt.Errorf("%s: %w", path, err)
	}
	if len(c.CRLs) != 1 || len(c.Keys)+len(c.Private)+len(c.Credentials)+len(c.Certificates) > 0 {
		return nil, false, fmt.Errorf("%s holds something other than one revocation list, and is left as it is", path)
	}
	return c.CRLs[0], pki.IsCRL(data), nil
}
