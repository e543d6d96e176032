package export

import (
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/edhoc/cred/pki"
	"github.com/tarn/tarn/internal/cbor/diag"
)

// A Format is a way to write a Part.
type Format string

// The formats that other stacks take.
const (
	CBOR Format = "cbor"
	Hex  Format = "hex"
	Diag Format = "diag"
	C    Format = "c"
	PEM  Format = "pem"
)

// A Part is one of the things that another stack may need of an Identity.
type Part int

// The parts. Only PrivateKey is secret.
const (
	Credential Part = iota
	ID
	PublicKey
	Certificate
	PrivateKey
)

var parts = map[Part]struct{ title, suffix string }{
	Credential:  {"CRED_x", "cred"},
	ID:          {"ID_CRED_x", "id_cred"},
	PublicKey:   {"the public key", "public_key"},
	Certificate: {"the certificate", "certificate"},
	PrivateKey:  {"the SECRET private key", "private_key"},
}

// Encode writes one part. A key is a COSE_Key in CBOR and Diag, and bare in Hex and C.
func (i *Identity) Encode(part Part, format Format) ([]byte, error) {
	if err := i.has(part); err != nil {
		return nil, err
	}
	if format == PEM {
		return i.pem(part)
	}
	encode := i.bare
	if format == CBOR || format == Diag {
		encode = i.cbor
	}
	data, err := encode(part)
	if err != nil {
		return nil, err
	}
	switch format {
	case Hex:
		return fmt.Appendf(nil, "%x\n", data), nil
	case C:
		return cArray(identifier(i.credential.Name())+"_"+parts[part].suffix, parts[part].title, data), nil
	case Diag:
		text, err := diag.Format(data)
		return []byte(text + "\n"), err
	}
	return data, nil
}

func (i *Identity) has(part Part) error {
	c := i.credential
	switch isKey := part == PublicKey || part == PrivateKey; {
	case part == Certificate && c.Chain() == nil:
		return errors.New("its credential is a CCS, not a certificate")
	case isKey && c.Symmetric():
		return errors.New("a pre-shared key has no public or private key")
	case isKey && c.PublicKey() == (cred.PublicKey{}):
		return fmt.Errorf("keys of %s are not supported", c.Algorithm())
	case part == PrivateKey && i.key == nil:
		return errors.New("it holds no private key; give the .key file")
	}
	return nil
}

func (i *Identity) cbor(part Part) ([]byte, error) {
	switch part {
	case ID:
		return i.id.Bytes(), nil
	case PublicKey:
		return i.credential.PublicKey().COSEKey(i.credential.Kid()), nil
	case PrivateKey:
		return i.key.Private().COSEKey()
	}
	return i.credential.Bytes(), nil
}

func (i *Identity) bare(part Part) ([]byte, error) {
	switch part {
	case Certificate:
		return i.credential.Chain()[0], nil
	case PublicKey:
		return i.credential.PublicKey().Bytes(), nil
	case PrivateKey:
		return i.key.Private().Secret()
	}
	return i.cbor(part)
}

func (i *Identity) pem(part Part) (text []byte, _ error) {
	c := i.credential
	switch {
	case part == ID:
		return nil, errors.New("ID_CRED_x has no PEM form")
	case part == PrivateKey:
		der, err := pki.MarshalPrivateKey(i.key.Private())
		return armour("PRIVATE KEY", der), err
	case part == PublicKey:
		der, err := pki.MarshalPublicKey(c.PublicKey())
		return armour("PUBLIC KEY", der), err
	case c.Chain() != nil:
		for _, der := range c.Chain() {
			text = append(text, armour("CERTIFICATE", der)...)
		}
		return text, nil
	}
	// PEM has no standard type for a CCS. Other programs read the public key, where
	// X.509 has a form for it, and pass over Tarn's own block, which keeps CRED_x.
	if der, err := pki.MarshalPublicKey(c.PublicKey()); err == nil {
		text = armour("PUBLIC KEY", der)
	}
	own, err := c.MarshalPEM()
	return append(text, own...), err
}

func armour(kind string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
}

func cArray(name, title string, data []byte) []byte {
	source := fmt.Appendf(nil, "/* %s */\nstatic const unsigned char %s[%d] = {\n", title, name, len(data))
	const bytesPerLine = 12
	for line := range slices.Chunk(data, bytesPerLine) {
		source = fmt.Appendf(source, "\t%s,\n", strings.ReplaceAll(fmt.Sprintf("% #x", line), " ", ", "))
	}
	return append(source, "};\n"...)
}

// identifier makes the start of a C identifier of a name, which may hold anything.
func identifier(name string) string {
	name = strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || '0' <= r && r <= '9' {
			return r
		}
		return '_'
	}, strings.ToLower(name))
	if name == "" || name[0] < 'a' {
		return strings.TrimRight("edhoc_"+name, "_")
	}
	return name
}
