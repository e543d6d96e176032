package keyfile

import (
	"bytes"
	"encoding/asn1"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
)

// The forms that are sound but are not read. Each error says how to convert one.
var (
	errEncrypted = errors.New(`the private key is encrypted; "openssl pkey -in FILE" can decrypt it`)
	errRSA       = errors.New("it is an RSA key, which no EDHOC cipher suite uses")
	errOpenSSH   = errors.New(`it is an OpenSSH key; for ECDSA, "ssh-keygen -e -m PKCS8 -f FILE" converts the public key, and "ssh-keygen -p -m PKCS8 -f COPY" the private one`)
	errPKCS12    = errors.New(`it is a PKCS#12 file; "openssl pkcs12 -in FILE -noenc" can turn it into PEM`)
	errPKCS7     = errors.New(`it is a PKCS#7 bundle; "openssl pkcs7 -in FILE -print_certs" gives its certificates, with "-inform DER" for a binary file`)
	errRequest   = errors.New(`it is a "CERTIFICATE REQUEST", which a CA has yet to sign; "openssl req -in FILE -pubkey -noout" gives its public key`)
	errKeyStore  = errors.New(`it is a Java key store; "keytool -importkeystore -deststoretype PKCS12" and then "openssl pkcs12 -noenc" turn it into PEM`)
)

func otherPEMType(kind string) error {
	switch kind {
	case "RSA PRIVATE KEY", "RSA PUBLIC KEY":
		return errRSA
	case "OPENSSH PRIVATE KEY":
		return errOpenSSH
	case "PKCS7", "CMS":
		return errPKCS7
	case "CERTIFICATE REQUEST", "NEW CERTIFICATE REQUEST":
		return errRequest
	case "TRUSTED CERTIFICATE":
		return errors.New(`it is a certificate with OpenSSL's trust settings, which would be ignored; "openssl x509 -in FILE" removes them`)
	}
	return fmt.Errorf("a PEM block of type %.40q is not a key or credential", kind)
}

// otherDERForm goes by the first two fields of a SEQUENCE.
func otherDERForm(fields []asn1.RawValue) error {
	var body []asn1.RawValue
	_, _ = asn1.Unmarshal(fields[0].FullBytes, &body) // it stays empty unless the field is a SEQUENCE
	switch {
	case bytes.Equal(fields[0].FullBytes, []byte{asn1.TagInteger, 1, 3}): // no private key has version 3
		return errPKCS12
	case fields[0].Tag == asn1.TagOID:
		return errPKCS7
	case fields[0].Tag == asn1.TagInteger && fields[1].Tag == asn1.TagInteger:
		return errors.New("it is an RSA or DSA key, which no EDHOC cipher suite uses")
	case fields[0].Tag == asn1.TagSequence && fields[1].Tag == asn1.TagOctetString:
		return errEncrypted
	case len(body) == 4 && body[0].Tag == asn1.TagInteger && body[3].Class == asn1.ClassContextSpecific:
		return errRequest
	}
	return nil
}

var otherTextForms = []struct {
	mark *regexp.Regexp
	err  error
}{
	{regexp.MustCompile(`^\s*(?:ssh-|ecdsa-sha2-|---- BEGIN SSH2)`), errOpenSSH},
	{regexp.MustCompile(`^\s*\{(?s:.*)"kty"\s*:\s*"`), errors.New(`it is a JSON Web Key; "step crypto key format --pem FILE", of smallstep's tools, converts it`)},
	{regexp.MustCompile(`(?m)^\s*master_secret\s*,`), errors.New("it is an OSCORE context of libcoap, which is secret; --oscore-context takes it")},
	{regexp.MustCompile(`"(?:own_cred|peer_cred)"\s*:`), errors.New("it is a credentials file of aiocoap; put the value of one own_cred or peer_cred, {14: ...}, in a file of its own")},
	{regexp.MustCompile(`(?m)^\s*- +(?:kccs|from|scope):`), errors.New("it is a peers.yml of Ariel OS; put the value of one kccs in a file of its own")},
}

func otherTextForm(text []byte) error {
	const start = 16 << 10
	for _, form := range otherTextForms {
		if form.mark.Match(text[:min(len(text), start)]) {
			return form.err
		}
	}
	return nil
}

// notHexDigit is frequent in base64, and rare in mistyped hexadecimal.
var notHexDigit = regexp.MustCompile(`[^[:xdigit:]\s]`)

// notBytes explains text that package printed does not know.
func notBytes(text []byte, cause error) error {
	const leastKey = 32
	data, err := base64.StdEncoding.DecodeString(string(bytes.TrimSpace(text)))
	if err == nil && len(data) >= leastKey && len(notHexDigit.FindAll(text, leastKey/4)) == leastKey/4 {
		return fmt.Errorf(`%w: it is base64 without the lines that PEM has around it; "base64 -d FILE" decodes it`, ErrUnrecognised)
	}
	return fmt.Errorf("%w: %w", ErrUnrecognised, cause)
}
