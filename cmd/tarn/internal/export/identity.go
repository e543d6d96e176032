package export

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"

	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/edhoc/cred/keyfile"
	"github.com/tarn/tarn/edhoc/cred/pki"
)

// An Identity is the one credential of a file, with its private key if the file has it.
type Identity struct {
	credential *cred.Credential
	id         cred.ID
	key        *cred.Key // or nil
}

// Load reads a file in any form that package keyfile knows. send chooses the kind of
// ID_CRED. If it is zero, that is the key's own, or what a key would get by default.
func Load(path string, send cred.Kind) (*Identity, error) {
	contents, err := keyfile.Read(path)
	if err != nil {
		return nil, err
	}
	i, err := identityIn(contents)
	if err == nil && send != 0 {
		i.id, err = i.credential.ID(send)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return i, nil
}

var errSeveral = errors.New("it holds several keys or credentials, and one is exported at a time")

func identityIn(contents *keyfile.Contents) (*Identity, error) {
	credentials := contents.Credentials
	if contents.Certificates != nil {
		c, err := certified(contents.Certificates)
		if err != nil {
			return nil, err
		}
		credentials = append(credentials, c)
	}
	switch {
	case len(contents.Keys)+len(credentials) > 1 || len(contents.Keys)+len(contents.Private) > 1:
		return nil, errSeveral
	case contents.Keys != nil:
		return ofKey(contents.Keys[0]), nil
	case contents.Private != nil:
		return ofBareKey(contents.Private[0], credentials)
	case credentials == nil:
		return nil, errors.New("it holds no key or credential")
	}
	c, kind := credentials[0], cred.KCCS
	if c.Kid() != nil {
		kind = cred.KID
	} else if c.Chain() != nil {
		kind = cred.X5Chain
	}
	id, err := c.ID(kind)
	return &Identity{credential: c, id: id}, err
}

func ofKey(key *cred.Key) *Identity { return &Identity{key.Credential(), key.ID(), key} }

// ofBareKey joins a private key to the credential beside it, or else to the CCS that --key gives it.
func ofBareKey(bare keyfile.BareKey, beside []*cred.Credential) (*Identity, error) {
	c, err := cred.NewCCS("", bare.Kid, bare.Key.Public())
	if err != nil {
		return nil, err
	}
	if beside != nil {
		c = beside[0]
	}
	key, err := cred.NewKey(c, bare.Key)
	if err != nil {
		return nil, err
	}
	return ofKey(key), nil
}

// certified is pki.Parse, but also takes a CA's certificate, which the other stack needs as its anchor.
func certified(chain [][]byte) (*cred.Credential, error) {
	var certs []*x509.Certificate
	for i, der := range chain {
		c, err := pki.ParseCertificate(der)
		if err != nil {
			return nil, err
		}
		if i > 0 && !bytes.Equal(certs[i-1].RawIssuer, c.RawSubject) {
			return nil, errSeveral
		}
		certs = append(certs, c)
	}
	c, err := pki.Parse(chain...)
	if err == nil || !certs[0].IsCA {
		return c, err
	}
	key, err := pki.ParsePublicKey(certs[0].RawSubjectPublicKeyInfo)
	if err != nil {
		return nil, err
	}
	return cred.FromCertificate(cred.Certificate{Chain: chain, Names: []string{certs[0].Subject.CommonName}, Key: key})
}

// Describe says what Encode wrote, and what else the other stack must be told.
func (i *Identity) Describe(part Part, format Format) string {
	c := i.credential
	s := fmt.Sprintf("%s of %v (%s), presented by %v", parts[part].title, c, c.Algorithm(), i.id)
	if i.key != nil {
		if p, err := edhoc.ProfileOf(i.key); err == nil {
			s += fmt.Sprintf(", in method %d with suite %d", p.Method.ID, p.Suite.ID)
		}
	}
	if (part == Credential || part == Certificate) && len(c.Chain()) > 1 && format != PEM {
		s += "; only --format pem and --part id --send x5chain include its issuers"
	}
	return s
}
