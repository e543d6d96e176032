package pki

import (
	"encoding/asn1"
	"fmt"
)

// oidNames are the algorithms, curves and extensions that people meet and Tarn lacks.
var oidNames = map[string]string{
	"1.2.840.10040.4.1":     "DSA",
	"1.2.840.10046.2.1":     "finite-field Diffie-Hellman",
	"1.2.840.113549.1.3.1":  "finite-field Diffie-Hellman",
	"1.2.840.113549.1.1.10": "RSA-PSS",

	"1.2.840.10045.3.1.1":   "P-192",
	"1.3.132.0.33":          "P-224",
	"1.3.132.0.35":          "P-521",
	"1.3.132.0.10":          "secp256k1",
	"1.2.156.10197.1.301":   "SM2",
	"1.3.36.3.3.2.8.1.1.7":  "brainpoolP256r1",
	"1.3.36.3.3.2.8.1.1.11": "brainpoolP384r1",
	"1.3.36.3.3.2.8.1.1.13": "brainpoolP512r1",

	"2.5.29.9":              "subjectDirectoryAttributes",
	"2.5.29.16":             "privateKeyUsagePeriod",
	"2.5.29.18":             "issuerAltName",
	"2.5.29.46":             "freshestCRL",
	"1.3.6.1.5.5.7.1.3":     "qcStatements",
	"1.3.6.1.5.5.7.1.7":     "sbgp-ipAddrBlock",
	"1.3.6.1.5.5.7.1.8":     "sbgp-autonomousSysNum",
	"1.3.6.1.5.5.7.1.11":    "subjectInfoAccess",
	"1.3.6.1.5.5.7.1.14":    "proxyCertInfo",
	"1.3.6.1.5.5.7.1.24":    "tlsfeature",
	"1.3.6.1.5.5.7.48.1.5":  "OCSP noCheck",
	"2.16.840.1.113730.1.1": "nsCertType",
}

// nameOfOID returns an OID, after its name if that is known.
func nameOfOID(id asn1.ObjectIdentifier) string {
	name := oidNames[id.String()]
	for n := 35; n <= 46; n++ {
		if id.Equal(nistOID(3, n)) {
			name = "HashSLH-DSA"
		}
	}
	if name == "" {
		return id.String()
	}
	return fmt.Sprintf("%s (%v)", name, id)
}
