// Package cosmian reads Covercrypt's keys and ciphertexts in whichever form a user
// has them: Tarn's or Cosmian's, and binary or text.
package cosmian

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"unicode"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/covercrypt"
	"github.com/tarn/tarn/internal/text/decode"
)

// MaxSize limits a key, a ciphertext or a plaintext, since nothing of Cosmian's can be streamed.
const MaxSize = 1 << 30

// Decode undoes hexadecimal, base64 or the JSON of Cosmian's KMS, and returns binary data as it is.
func Decode(data []byte) ([]byte, error) {
	if startsJSON(data) {
		text, err := decode.Text(data)
		if err != nil {
			return nil, err
		}
		return keyMaterial(text)
	}
	text, ok := asciiText(data)
	switch {
	case len(data) == 0 || ok && strings.TrimSpace(text) == "":
		return nil, errors.New("it is empty")
	case !ok:
		return data, nil
	case strings.HasPrefix(text, "-----BEGIN"):
		return nil, errors.New("this is a PEM file, such as a handshake key or credential, not one of Covercrypt's")
	}
	data, err := decode.Hex(text)
	if err == nil {
		return data, nil
	}
	if data, err := decodeBase64(text); err == nil {
		return data, nil
	}
	return nil, fmt.Errorf("it is text, but neither base64 nor hexadecimal: %w", err)
}

func decodeBase64(text string) ([]byte, error) {
	return base64.StdEncoding.DecodeString(strings.Join(strings.Fields(text), ""))
}

// asciiText returns data as text if it is printable ASCII. Decoding alone proves
// little, since a ciphertext may start as UTF-16 does.
func asciiText(data []byte) (string, bool) {
	const sample = 512 // spares a large binary file the copy
	if len(data) > sample {
		if _, ok := asciiText(data[:sample]); !ok {
			return "", false
		}
	}
	text, err := decode.Text(data)
	return string(text), err == nil && !bytes.ContainsFunc(text, func(r rune) bool { return (r < ' ' || r > '~') && !unicode.IsSpace(r) })
}

// ParseKey reads a key of the type K in Tarn's format or in one of Cosmian's. The
// format is zero for Tarn's.
func ParseKey[K abe.Key](data []byte, options covercrypt.ImportOptions) (k K, format covercrypt.CosmianFormat, err error) {
	var key abe.Key
	if _, ours := abe.KindOf(data); ours {
		key, err = parseOwnKey(data)
	} else {
		key, format, err = covercrypt.ImportCosmian(data, options)
	}
	if err != nil {
		return k, 0, err
	}
	k, ok := key.(K)
	if !ok {
		return k, 0, fmt.Errorf("this is a %v, not a %v", KindOf(key), KindOf(k))
	}
	return k, format, nil
}

func parseOwnKey(data []byte) (abe.Key, error) {
	summary, err := abe.InspectKey(data)
	switch {
	case err != nil:
		return nil, err
	case summary.Scheme != abe.Covercrypt:
		return nil, fmt.Errorf("this key is for %v, and Cosmian's software has only Covercrypt", summary.Scheme)
	}
	file, err := abe.ParseKeyFile(data, covercrypt.Scheme())
	if err != nil {
		return nil, err
	}
	return file.Key, file.CheckExpiry()
}

// KindOf returns the kind of a key, which may be a nil pointer.
func KindOf(key abe.Key) abe.Kind { return (&abe.KeyFile{Key: key}).Kind() }

// Marshal writes a key in a format as ParseKey gives it: zero is Tarn's.
func Marshal(key abe.Key, format covercrypt.CosmianFormat) ([]byte, error) {
	if format == 0 {
		return abe.MarshalKey(key)
	}
	return format.Export(key)
}
