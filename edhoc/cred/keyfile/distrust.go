package keyfile

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/edhoc/cred/pki"
	"github.com/tarn/tarn/internal/file/wholefile"
	"github.com/tarn/tarn/internal/text/decode"
)

// LoadTrustExcept is [LoadTrust], less the peers that distrust names. Each of those is a
// fingerprint, a file, or a folder, of which every file is read that is not hidden.
//
// A file holds fingerprints, one a line, revocation lists, or credentials, keys or
// certificates whose keys are then refused under whatever credential. With a CA's key goes
// all that was issued under it. A certificate's issuers that follow it in a file are its
// chain, and stay trusted.
func LoadTrustExcept(trust, distrust []string) (*cred.Set, error) {
	t := trusted{source: map[*cred.Credential]string{}}
	if err := t.addTrusted(trust); err != nil {
		return nil, err
	}
	if err := t.addDistrusted(distrust); err != nil {
		return nil, &DistrustError{err}
	}
	return t.set()
}

// A DistrustError reports that one of the files to distrust cannot be read.
type DistrustError struct{ error }

func (e *DistrustError) Unwrap() error { return e.error }

// ParseFingerprint reads 64 hexadecimal digits, which may follow "id:" as in an access
// rule. It reports false for anything else, which [LoadTrustExcept] takes for a path.
func ParseFingerprint(text string) (f cred.Fingerprint, ok bool) {
	b, err := decode.Hex(strings.ReplaceAll(strings.TrimPrefix(strings.TrimSpace(text), "id:"), ":", ""))
	if err != nil || len(b) != len(f) {
		return f, false
	}
	return cred.Fingerprint(b), true
}

func (t *trusted) addDistrusted(entries []string) error {
	var paths []string
	for _, entry := range entries {
		if f, ok := ParseFingerprint(entry); ok {
			t.distrusted = append(t.distrusted, f)
		} else {
			paths = append(paths, entry)
		}
	}
	// Whatever was passed over here would let a peer in, so even a subfolder is an error.
	files, err := listMatching(paths, func(fs.DirEntry) bool { return true })
	if err != nil {
		return err
	}
	for _, f := range files {
		data, err := wholefile.Read(f.path, maxFileSize)
		if err != nil {
			return err
		}
		if err := t.addDistrustedFile(f, data); err != nil {
			return fmt.Errorf("%s: %w", f.path, err)
		}
	}
	return nil
}

func (t *trusted) addDistrustedFile(f file, data []byte) (err error) {
	f.Contents, err = Parse(data)
	if err != nil {
		return t.addFingerprints(f, data, err)
	}
	t.addCRLs(f)
	return t.addHolders(f)
}

// addFingerprints reads a list with one on each line. If the data does not begin as such a
// list, the error is otherwise.
func (t *trusted) addFingerprints(f file, data []byte, otherwise error) error {
	text, err := decode.Text(data)
	if err != nil {
		return otherwise
	}
	begun := false
	for i, line := range strings.Split(strings.ReplaceAll(string(text), "\r\n", "\n"), "\n") {
		entry, _, _ := strings.Cut(line, "#")
		fingerprint, ok := ParseFingerprint(entry)
		switch {
		case strings.Contains(line, "\r"):
			return fmt.Errorf("line %d has a stray carriage return", i+1)
		case ok:
			t.distrusted, begun = append(t.distrusted, fingerprint), true
		case strings.TrimSpace(entry) == "":
		case begun:
			return fmt.Errorf("line %d is not a fingerprint, which has 64 hexadecimal digits", i+1)
		default:
			return otherwise
		}
	}
	// A copy or a download that failed leaves an empty file, which must not let anyone back in.
	if extension := strings.ToLower(filepath.Ext(f.path)); !begun && (extension == ".key" || slices.Contains(trustExtensions, extension)) {
		return errors.New("it is empty, which only a list of fingerprints may be; name that with .txt")
	}
	return nil
}

// addHolders distrusts those whose keys a file has.
func (t *trusted) addHolders(f file) error {
	if f.CRLs != nil && f.Certificates != nil {
		return errors.New("it holds a revocation list and certificates; such a file belongs among the trusted ones, or its CA would be shut out")
	}
	for _, c := range f.Credentials {
		t.distrusted = append(t.distrusted, c.Fingerprint())
	}
	for _, key := range f.Private {
		t.distrusted = append(t.distrusted, key.Key.Public().Fingerprint())
	}
	for _, key := range f.Keys {
		t.distrusted = append(t.distrusted, key.Credential().Fingerprint())
		if psk := key.PSK(); psk != nil && psk.Peer.Symmetric() { // It may be either side's file.
			t.distrusted = append(t.distrusted, psk.Peer.Fingerprint())
		}
	}
	var previous *x509.Certificate
	for _, der := range f.Certificates {
		c, err := pki.ParseCertificate(der)
		if err != nil {
			return err
		}
		if previous == nil || selfIssued(previous) || !bytes.Equal(previous.RawIssuer, c.RawSubject) {
			t.distrusted = append(t.distrusted, pki.KeyFingerprint(c))
			if c.IsCA {
				t.distrustedCAs = append(t.distrustedCAs, c)
			}
		}
		previous = c
	}
	return nil
}

// A sourcedCRL remembers which file a list came from, for errors.
type sourcedCRL struct {
	*pki.CRL
	path string
}

func (t *trusted) addCRLs(f file) {
	for _, l := range f.CRLs {
		t.lists = append(t.lists, sourcedCRL{l, f.path})
	}
}

// anchors returns the trusted CAs, which may be none, with all that they must refuse.
func (t *trusted) anchors() (anchors *pki.Anchors, err error) {
	anchors = new(pki.Anchors)
	if t.roots != nil {
		anchors, err = pki.NewAnchors(t.roots...)
		if err != nil {
			return nil, err
		}
	}
	for _, l := range t.lists {
		anchors, err = anchors.WithCRL(l.CRL)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", l.path, err)
		}
	}
	return anchors.Distrusting(t.distrusted, t.distrustedCAs...), nil
}
