package keyfile

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/edhoc/cred/pki"
)

// CAPrefix before the path of a file tells LoadTrust that every certificate in it is a CA's.
const CAPrefix = "ca:"

// LoadTrust loads the credentials and CA certificates to trust, from files and
// folders. In a folder it reads the files that end in .cred, .crt, .cer, .pem,
// .der, .pub, .ccs, .cbor, .hex or .crl and hold no secret; an empty one trusts nobody.
//
// A credential without a subject takes the name of its file. A CA's certificate
// is an anchor, which can vouch for any name, unless it follows a leaf in one file:
// then it is just that leaf's chain.
//
// A CA is known by the key usage keyCertSign. "openssl req -x509" sets CA:TRUE and
// no key usage for devices and CAs alike, so such a certificate is only a peer's,
// unless its path has [CAPrefix], as in "ca:root.crt".
//
// A revocation list must be signed by one of the CAs; see [pki.Anchors.WithCRL].
func LoadTrust(paths ...string) (*cred.Set, error) { return LoadTrustExcept(paths, nil) }

var trustExtensions = []string{".cred", ".crt", ".cer", ".pem", ".der", ".pub", ".ccs", ".cbor", ".hex", ".crl"}

func (t *trusted) addTrusted(paths []string) error {
	var plain []string
	for _, path := range paths {
		if path, declared := strings.CutPrefix(path, CAPrefix); !declared {
			plain = append(plain, path)
		} else if err := t.addCAs(path); err != nil {
			return err
		}
	}
	files, err := readAll(plain, trustExtensions...)
	if err != nil {
		return err
	}
	for _, f := range files {
		if f.secret() && f.listed {
			continue
		}
		if err := t.addFile(f); err != nil {
			return fmt.Errorf("%s: %w", f.path, err)
		}
	}
	return nil
}

// trusted gathers what the files hold.
type trusted struct {
	peers   []*cred.Credential
	source  map[*cred.Credential]string
	roots   [][]byte
	unclear unclearPeers

	distrusted    []cred.Fingerprint
	distrustedCAs []*x509.Certificate
	lists         []sourcedCRL
}

func (t *trusted) set() (*cred.Set, error) {
	anchors, err := t.anchors()
	if err != nil {
		return nil, err
	}
	// As a peer that is trusted for itself, a CA could have a name or a purpose that it may not issue.
	t.peers = slices.DeleteFunc(t.peers, func(c *cred.Credential) bool {
		return c.Chain() != nil && (anchors.Constrained(c.Chain()[0]) || anchors.Revoked(c.Chain()))
	})
	set, err := t.peerSet()
	if err != nil {
		return nil, err
	}
	if t.roots != nil {
		set = set.WithAnchors(anchors)
	}
	return set.Distrusting(t.distrusted), nil
}

func (t *trusted) peerSet() (*cred.Set, error) {
	set, err := cred.NewSet(t.peers...)
	if e, ok := errors.AsType[*cred.DuplicateKidError](err); ok {
		err = fmt.Errorf("%s and %s: %w", t.source[e.First], t.source[e.Second], err)
	}
	if err != nil {
		return nil, err
	}
	if t.unclear != nil {
		set = set.WithAdvice(t.unclear.advice)
	}
	return set, nil
}

// addCAs takes no folder, where a device's certificate could later land.
func (t *trusted) addCAs(path string) error {
	c, err := read(path)
	if err != nil {
		return err
	}
	if c.secret() || c.Credentials != nil {
		return fmt.Errorf("%s: a file after %q must hold only certificates", path, CAPrefix)
	}
	t.addCRLs(file{Contents: c, path: path})
	if err := t.addRoots(c.Certificates...); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// addRoots checks them now, while the error can still name their file.
func (t *trusted) addRoots(roots ...[]byte) error {
	t.roots = append(t.roots, roots...)
	_, err := pki.NewAnchors(roots...)
	return err
}

func (t *trusted) addPeer(c *cred.Credential, f file) {
	if c.Name() == "" {
		c = c.WithName(f.stem())
	}
	t.peers, t.source[c] = append(t.peers, c), f.path
}

func (t *trusted) addFile(f file) error {
	if f.secret() {
		return errors.New("it holds a secret key, where a peer's public credential (its .cred file) belongs")
	}
	t.addCRLs(f)
	for _, c := range f.Credentials {
		t.addPeer(reread(c), f)
	}
	for rest := f.Certificates; len(rest) > 0; {
		first, err := pki.ParseCertificate(rest[0])
		if err != nil {
			return err
		}
		n := 1
		for !isCA(first) && n < len(rest) && inChainOf(first, rest[n]) {
			n++
		}
		if err := t.addChain(f, first, rest[:n]); err != nil {
			return err
		}
		rest = rest[n:]
	}
	return nil
}

// reread parses a certificate that is stored in Tarn's own format again, since
// version 1 of that format holds neither its hosts nor its purpose.
func reread(stored *cred.Credential) *cred.Credential {
	unlimited := func(c *cred.Credential) bool { return c.Hosts() == nil && c.Purpose() == cred.ClientOrServer }
	if stored.Chain() == nil || !unlimited(stored) {
		return stored
	}
	c, err := pki.Parse(stored.Chain()...)
	if err != nil || unlimited(c) { // An application may have brought its own parser.
		return stored
	}
	if stored.Name() != "" && stored.Name() != c.Name() {
		c = c.WithName(stored.Name())
	}
	if stored.Kid() != nil {
		c = c.WithKid(stored.Kid())
	}
	return c
}

func (t *trusted) addChain(f file, first *x509.Certificate, chain [][]byte) error {
	c, err := pki.Parse(chain...)
	if err == nil {
		t.addPeer(c, f)
	}
	switch {
	case isCA(first): // which need not be able to authenticate
		return t.addRoots(first.Raw)
	case !first.IsCA || first.KeyUsage != 0:
		return err
	case slices.ContainsFunc(t.roots, func(root []byte) bool { return bytes.Equal(root, first.Raw) }):
		return nil // declared a CA, and also found in a folder
	case err != nil:
		return fmt.Errorf("%w; %s", err, adviseDeclaring(f.path))
	}
	t.unclear = append(t.unclear, unclearPeer{string(first.RawSubject), f.path})
	return nil
}

// isCA reports whether a certificate says what RFC 5280, Section 4.2.1.3, has a CA say.
func isCA(c *x509.Certificate) bool { return c.IsCA && c.KeyUsage&x509.KeyUsageCertSign != 0 }

// inChainOf reports whether a certificate that follows a leaf is just its chain. A
// self-issued leaf needs none, so after it whatever may be another peer's is one.
func inChainOf(leaf *x509.Certificate, der []byte) bool {
	c, err := pki.ParseCertificate(der)
	return err == nil && (isCA(c) || c.IsCA && !selfIssued(leaf))
}

func selfIssued(c *x509.Certificate) bool { return bytes.Equal(c.RawIssuer, c.RawSubject) }
