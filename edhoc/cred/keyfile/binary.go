package keyfile

import (
	"bytes"
	"encoding/asn1"
	"errors"
	"fmt"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/edhoc/cred/pki"
	"github.com/tarn/tarn/internal/cbor"
)

// parseBinary reads CBOR or DER. Its error is a *looseBytes, since a bare key can begin like either.
func (c *Contents) parseBinary(data []byte) error {
	if bytes.HasPrefix(data, []byte("\xfe\xed\xfe\xed")) {
		return errKeyStore
	}
	parse, content := c.parseDER, unwrapped(data)
	if cbor.NewReader(content).Peek() == cbor.Map {
		parse = c.parseCOSE
	}
	if err := parse(content); err != nil {
		return &looseBytes{data, err}
	}
	return nil
}

// unwrapped returns the content of a CBOR byte string, as a certificate's CRED_x is, and any other data whole.
func unwrapped(data []byte) []byte {
	r := cbor.NewReader(data)
	if content := r.Bytes(); r.Close() == nil {
		return content
	}
	return data
}

// parseDER reads one structure, or several that were joined.
func (c *Contents) parseDER(der []byte) error {
	for rest, n := der, 0; n == 0 || len(bytes.TrimSpace(rest)) > 0; n++ {
		var fields []asn1.RawValue
		after, err := asn1.Unmarshal(rest, &fields)
		switch {
		case err == nil && len(fields) >= 2:
		case n > 0:
			return fmt.Errorf("the last %d bytes, after its DER, are cut short or are not DER", len(rest))
		case bytes.HasPrefix(der, longSequence):
			return fmt.Errorf("%w (as DER, it is cut short or damaged)", ErrUnrecognised)
		default:
			return ErrUnrecognised
		}
		if err := c.addDER(rest[:len(rest)-len(after)], fields); err != nil {
			return err
		}
		rest = after
	}
	return nil
}

// longSequence begins a SEQUENCE of 256 bytes or more, as most certificates are.
var longSequence = []byte{0x30, 0x82}

// addDER tells the structures apart by the types of their fields.
func (c *Contents) addDER(der []byte, fields []asn1.RawValue) error {
	if pki.IsCRL(der) {
		return add(&c.CRLs)(pki.ParseCRL(der))
	}
	if err := otherDERForm(fields); err != nil {
		return err
	}
	switch {
	case fields[0].Tag == asn1.TagInteger:
		return c.addPrivateKey(der)
	case fields[1].Tag == asn1.TagBitString:
		key, err := pki.ParsePublicKey(der)
		if err != nil {
			return err
		}
		return c.addPublicKeys(key)
	}
	return c.addCertificate(der)
}

// parseCOSE tells a COSE_Key from a CCS by label 1, which is an integer only in the former.
func (c *Contents) parseCOSE(data []byte) error {
	if ccs, ok := bytes.CutPrefix(data, []byte{0xa1, byte(cred.KCCS)}); ok {
		return add(&c.Credentials)(c.schemes.ParseCCS(unwrapped(ccs)))
	}
	shortest, err := cbor.Shorten(data)
	if err != nil {
		return fmt.Errorf("%w (as CBOR: %w)", ErrUnrecognised, err)
	}
	isKey, numbered, r := false, false, cbor.NewReader(shortest)
	for range r.Map() {
		numbered = numbered || r.Peek() != cbor.Text
		label := r.Raw()
		isKey = isKey || bytes.Equal(label, []byte{1}) && r.Peek() == cbor.Uint
		r.Raw()
	}
	if isKey {
		return c.addCOSEKey(data)
	}
	if !numbered {
		return fmt.Errorf("%w: it is a map with names for labels, where a CCS or a COSE_Key has numbers", ErrUnrecognised)
	}
	credential, err := c.schemes.ParseCCS(data)
	if id, notID := cred.ParseID(data); err != nil && notID == nil {
		return c.addID(id)
	}
	return add(&c.Credentials)(credential, err)
}

func (c *Contents) addCOSEKey(data []byte) error {
	key, err := cred.ParseCOSEKey(data)
	if err != nil {
		return err
	}
	if key.Private != (cred.PrivateKey{}) {
		c.Private = append(c.Private, BareKey{key.Private, key.Kid})
		return nil
	}
	return add(&c.Credentials)(cred.NewCCS("", key.Kid, key.Public))
}

var errOnlyID = errors.New("which only refers to a credential; the credential itself is needed")

// addID takes the credential that an ID_CRED carries.
func (c *Contents) addID(id cred.ID) error {
	switch id.Kind() {
	case cred.KCCS:
		return add(&c.Credentials)(c.schemes.ParseCCS(id.Value()))
	case cred.X5Chain:
		for _, der := range id.Chain() {
			if err := c.addCertificate(der); err != nil {
				return err
			}
		}
		return nil
	}
	return fmt.Errorf("it is an ID_CRED with the %v, %w", id, errOnlyID)
}
