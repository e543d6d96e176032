// Package renewal keeps credentials current over the air. A [Server] gives a device its
// renewed certificate, and the credential that is replacing the server's own. A [Keeper]
// is the device's end: it checks what it gets, and saves it in the files that it came from.
//
// The protocol is this project's own; docs/formats.md has its messages.
package renewal

import (
	"errors"
	"fmt"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/edhoc/cred/pki"
	"github.com/tarn/tarn/internal/cbor"
)

// Root is the first segment of the paths that a [Server] answers.
const Root = "renewal"

// The resources under Root. Both answer a POST, with nothing if there is no news.
const (
	certificateResource = "certificate"
	successorResource   = "successor"
)

// optionNews is set on each response to a peer that has something to fetch, so that no
// device needs to poll. It is elective, and from the range for experiments (RFC 7252, Section 12.2).
const optionNews coap.OptionID = 65024

// news is the value of optionNews.
type news uint32

const (
	newCertificate news = 1 << iota
	newServerKey
)

// These bound the signatures that a server can have a device check.
const (
	maxAnswer       = 256 << 10
	maxCertificates = 24
)

func appendCertificates(b []byte, certificates [][]byte) []byte {
	b = cbor.AppendArray(b, len(certificates))
	for _, der := range certificates {
		b = cbor.AppendBytes(b, der)
	}
	return b
}

func readCertificates(r *cbor.Reader) (certificates [][]byte) {
	n := r.Array()
	if n < 1 || n > maxCertificates {
		r.Fail(fmt.Errorf("there are %d certificates, where 1 to %d are allowed", n, maxCertificates))
		return nil
	}
	for range n {
		certificates = append(certificates, r.Bytes())
	}
	return certificates
}

// marshalCredential writes only what a receiver parses for itself, and none of our findings.
func marshalCredential(c *cred.Credential) []byte {
	b := cbor.AppendArray(nil, 2)
	if c.Kid() == nil {
		b = cbor.AppendNull(b)
	} else {
		b = cbor.AppendBytes(b, c.Kid())
	}
	if c.Chain() == nil {
		return cbor.AppendBytes(b, c.Bytes())
	}
	return appendCertificates(b, c.Chain())
}

func parseCredential(data []byte) (c *cred.Credential, err error) {
	r := cbor.NewReader(data)
	r.FixedArray(2)
	var kid []byte
	hasKid := !r.Null()
	if hasKid {
		kid = r.Bytes()
	}
	if r.Peek() == cbor.Array {
		c, err = pki.Parse(readCertificates(r)...)
	} else {
		c, err = cred.ParseCCS(r.Bytes())
	}
	if err := errors.Join(r.Close(), err); err != nil {
		return nil, err
	}
	if hasKid {
		c = c.WithKid(kid)
	}
	return c, nil
}
