// Package printed recovers bytes from the text that programs print for them:
// hexadecimal, CBOR diagnostic notation, a literal in source code, a line of a log,
// or a dump. Text that could stand for two different strings of bytes is refused.
// Errors never quote the text, which may be a secret.
package printed

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/tarn/tarn/internal/cbor/diag"
	"github.com/tarn/tarn/internal/text/decode"
)

// maxSize limits all but plain hexadecimal. It holds any key or handshake message in any form.
const maxSize = 1 << 20

// ErrNoBytes is wrapped by the error for text that is in none of the forms.
var ErrNoBytes = errors.New("it is not hexadecimal, diagnostic notation, a byte array or a dump")

var (
	// colour matches the escape sequences in the log of a serial console.
	colour = regexp.MustCompile(`\x1b\[[\d;]*m`)
	// arrayStart matches the first number of an array, whatever follows.
	arrayStart = regexp.MustCompile(`[{\[]\s*(?:\(\w+\)\s*)?-?(?:0[xX][[:xdigit:]]+|\d+)\s*,`)
	// stringOrComment matches strings too, so that no comment is found inside one.
	stringOrComment = regexp.MustCompile(`"(?s:[^"\\]|\\.)*"?|'(?:[^'\\\n]|\\.)*'?|/\*(?s:.*?)(?:\*/|$)|//.*|#define\b|#.*`)
	// directive matches the lines by which C's preprocessor adds or drops a part of an array.
	directive = regexp.MustCompile(`^#(?:if|ifdef|ifndef|elif|else|endif|include)\b`)
	// hexHeading matches a first word that is set apart as a label or an offset would be.
	hexHeading = regexp.MustCompile(`^\s*(?:0x)?[[:xdigit:]]{4,16}(?::\s|  +[[:xdigit:]]{2}\s)`)
	// notation matches a prefixed byte string, or the start of a map.
	notation = regexp.MustCompile(`\b(?:h|b64|b32|h32)'|\{_?\s*(?:/[^/]*/\s*)*(?:-?\d+|"[^"]*")\s*(?:/[^/]*/\s*)*:`)
	// beforeMap matches a label such as "INFO CoAP server identity: " or "kccs: |".
	beforeMap = regexp.MustCompile(`^\s*[A-Za-z\[(\d][^{'"\n]*[:=]\s[\s|]*\{`)
)

// Bytes returns the one string of bytes that text stands for.
func Bytes(text string) ([]byte, error) {
	if len(text) <= maxSize {
		text = strings.ReplaceAll(colour.ReplaceAllString(text, ""), "\u00a0", " ")
		if isDump(text) {
			return dump(text)
		}
	}
	data, notHex := decode.Hex(text)
	switch {
	case notHex == nil && !isDump(text) && hexHeading.MatchString(text):
		return nil, errors.New("its first word may be a label, an offset or bytes; keep only the bytes, or give a dump from its start")
	case notHex == nil && !isDump(text):
		return data, nil
	case len(text) > maxSize:
		return nil, fmt.Errorf("%w of up to %d MiB", ErrNoBytes, maxSize>>20)
	}
	code := withoutComments(text)
	if notation.MatchString(code) {
		if label := beforeMap.FindString(text); label != "" {
			text = strings.Repeat("\n", strings.Count(label, "\n")) + text[len(label)-1:]
		}
		return diag.Parse(text)
	}
	if data, err := decode.Hex(code); err == nil && len(data) > 0 { // as CBOR tools annotate it
		return data, nil
	}
	if data, err := literal(code); !errors.Is(err, ErrNoBytes) {
		return data, err
	}
	if data, err := logged(text); !errors.Is(err, ErrNoBytes) {
		return data, err
	}
	if arrayStart.MatchString(code) {
		return nil, errors.New("its array is not closed, or holds something other than numbers, such as a macro or a character")
	}
	return nil, fmt.Errorf("%w (as hexadecimal: %w)", ErrNoBytes, notHex)
}

func withoutComments(text string) string {
	return stringOrComment.ReplaceAllStringFunc(text, func(found string) string {
		if found[0] == '"' || found[0] == '\'' {
			return found
		}
		if directive.MatchString(found) {
			return "#" // which no array or run of strings can span
		}
		return " "
	})
}
