// Package keyfile loads keys and credentials from files, in the forms in which
// people already have them:
//
//   - Tarn's own .key and .cred files;
//   - PKCS#8 and SEC 1 private keys, SubjectPublicKeyInfo and X.509 certificates, in PEM or DER;
//   - a COSE_Key, a CCS, or a CCS under the kccs label, in CBOR;
//   - a bare private key, if its credential is given too;
//   - any of the binary forms as text: hexadecimal, CBOR diagnostic notation, an array
//     in source code, or a dump.
//
// The form is told from the contents, never from the file's name. Every error names its file.
package keyfile

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/edhoc/cred/pki"
	"github.com/tarn/tarn/internal/text/decode"
	"github.com/tarn/tarn/internal/text/printed"
)

// Contents is what one file holds.
type Contents struct {
	// Keys are complete identities, from Tarn's own files.
	Keys []*cred.Key
	// Private are keys that still need a credential.
	Private []BareKey
	// Credentials include bare public keys, each dressed as a CCS with no name
	// and, unless it brought one, a kid derived from the key.
	Credentials []*cred.Credential
	// Certificates are all those in the file, in DER and in order.
	Certificates [][]byte
	// CRLs are revocation lists, whose signatures are not yet checked.
	CRLs []*pki.CRL

	schemes cred.Schemes
	// loose is set, and nothing else, for a file that only a credential can explain.
	loose *looseBytes
}

// A BareKey is a private key without a credential.
type BareKey struct {
	Key cred.PrivateKey
	// Kid is nil unless a COSE_Key gave one.
	Kid []byte
}

// ErrUnrecognised is wrapped by the error for a file in none of the known forms. Any
// other error from Parse is about a file that is, or was meant to be, a key or credential.
var ErrUnrecognised = errors.New("not an EDHOC key or credential in any known form")

// Parse reads the contents of a file, of which there is at least one item.
func Parse(data []byte) (*Contents, error) { return parseWith(cred.AllSchemes(), data) }

func parseWith(schemes cred.Schemes, data []byte) (*Contents, error) {
	c := &Contents{schemes: schemes}
	if err := c.parse(data); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *Contents) parse(data []byte) error {
	text, err := decode.Text(data)
	switch {
	case err != nil && !bytes.Contains(data, []byte("-----BEGIN ")):
		return c.parseBinary(data)
	case err != nil:
		return err
	case len(bytes.TrimSpace(text)) == 0:
		return errors.New("the file is empty")
	case pemLine.Match(text):
		return c.parsePEM(text)
	}
	if err := otherTextForm(text); err != nil {
		return err
	}
	data, err = printed.Bytes(string(text))
	if errors.Is(err, printed.ErrNoBytes) {
		return notBytes(text, err)
	} else if err != nil {
		return fmt.Errorf("%w: %w", ErrUnrecognised, err)
	}
	return c.parseBinary(data)
}

// pemLine does not match the rule of dashes in a comment of source code.
var pemLine = regexp.MustCompile(`-----(?:BEGIN|END)`)

func (c *Contents) parsePEM(text []byte) error {
	blocks, err := decode.PEM(text)
	if err != nil {
		if inner := printed.QuotedPEM(string(text)); inner != "" {
			blocks, err = decode.PEM([]byte(inner))
		}
	}
	if err != nil {
		return err
	}
	found := false
	var public []cred.PublicKey
	for _, block := range blocks {
		switch t := block.Type; {
		case t == "EC PARAMETERS": // "openssl ecparam" puts these before the key
			continue
		case t == "ENCRYPTED PRIVATE KEY" || block.Headers["DEK-Info"] != "":
			err = errEncrypted
		case t == cred.KeyPEMType:
			err = add(&c.Keys)(c.schemes.ParseKey(block.Bytes))
		case t == cred.CredentialPEMType:
			err = add(&c.Credentials)(c.schemes.Parse(block.Bytes))
		case t == "CERTIFICATE" || t == "X509 CERTIFICATE":
			err = c.addCertificate(block.Bytes)
		case t == pki.CRLPEMType:
			err = add(&c.CRLs)(pki.ParseCRL(block.Bytes))
		case t == "PUBLIC KEY":
			err = add(&public)(pki.ParsePublicKey(block.Bytes))
		case t == "PRIVATE KEY" || t == "EC PRIVATE KEY":
			err = c.addPrivateKey(block.Bytes)
		default:
			err = otherPEMType(t)
		}
		if err != nil {
			return err
		}
		found = true
	}
	if !found {
		return ErrUnrecognised
	}
	return c.addPublicKeys(public...)
}

func (c *Contents) addCertificate(der []byte) error {
	if _, err := pki.ParseCertificate(der); err != nil {
		return fmt.Errorf("certificate %d %w", len(c.Certificates)+1, err)
	}
	c.Certificates = append(c.Certificates, der)
	return nil
}

// addPublicKeys dresses each as a CCS, unless the file has a credential of that key.
func (c *Contents) addPublicKeys(keys ...cred.PublicKey) error {
	known := map[cred.Fingerprint]bool{}
	for _, credential := range c.Credentials {
		known[credential.Fingerprint()] = true
	}
	for _, key := range keys {
		if known[key.Fingerprint()] {
			continue
		}
		if err := add(&c.Credentials)(cred.NewCCS("", nil, key)); err != nil {
			return err
		}
	}
	return nil
}

func (c *Contents) addPrivateKey(der []byte) error {
	key, err := pki.ParsePrivateKey(der)
	return add(&c.Private)(BareKey{Key: key}, err)
}

// add returns a function that appends the result of a parser, unless it failed.
func add[T any](list *[]T) func(T, error) error {
	return func(item T, err error) error {
		if err == nil {
			*list = append(*list, item)
		}
		return err
	}
}

func (c *Contents) secret() bool { return len(c.Keys)+len(c.Private) > 0 }
