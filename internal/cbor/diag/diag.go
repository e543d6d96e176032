// Package diag writes and reads CBOR diagnostic notation (RFC 8949, Section 8, and
// RFC 8610, Appendix G). It is for files and people, and no firmware links it.
package diag

import (
	"bytes"
	"errors"

	library "github.com/fxamacker/cbor/v2"
)

// Format returns one data item in diagnostic notation. It fails if the notation
// would be read as other bytes, since a credential is hashed as it is encoded.
func Format(data []byte) (string, error) {
	text, err := library.Diagnose(data)
	if err != nil {
		return "", err
	}
	if again, err := Parse(text); err != nil || !bytes.Equal(again, data) {
		return "", errors.New("its CBOR is not in the shortest form, so diagnostic notation would be read as other bytes; use hexadecimal")
	}
	return text, nil
}
