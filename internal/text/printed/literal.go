package printed

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tarn/tarn/internal/text/decode"
)

const stringLiteral = `\bb"(?:[^"\\]|\\.)*"|\bb'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\(?s:.))*"|'[[:xdigit:]\s]{4,}'`

var (
	// cast matches what C, Java and Rust put around a number to make it a byte.
	cast = regexp.MustCompile(`\(\s*(?:byte|u?int8_t|u8|(?:unsigned\s+)?char)\s*\)\s*|\s+as\s+[ui]8\b|_?[ui]8\b|\.toByte\(\)`)
	// numbers are two or more, since one in brackets is a length or an index.
	numbers   = `\s*(` + element + `(?:[\s,\\]+` + element + `)+)[\s,\\]*`
	list      = regexp.MustCompile(`\{` + numbers + `\}|\[` + numbers + `\]|ArrayOf\(` + numbers + `\)`)
	bareList  = regexp.MustCompile(`^` + numbers + `$`)
	separator = regexp.MustCompile(`[\s,\\]+`)
	// declared matches the length of an array in C or Go, and in Rust.
	declared = regexp.MustCompile(`\w\s*\[(\d+)\]\s*=|\[(\d+)\](?:byte|uint8)|;\s*(\d+)\]\s*=`)
	// sourceCode matches what shows that a list is no line of a log.
	sourceCode = regexp.MustCompile(`\{|\]\)*\s*;|&\[|vec!\[|\(\[|ArrayOf\(`)

	onePiece = regexp.MustCompile(stringLiteral)
	pieces   = regexp.MustCompile(`(?:` + stringLiteral + `)(?:[\s+\\]*(?:` + stringLiteral + `))*`)
	// hexBytes matches what Python's hexlify prints, which as a literal is twice as many bytes.
	hexBytes = regexp.MustCompile(`\bb["'](?:[[:xdigit:]]{2}){2,}["']`)
	escaped  = regexp.MustCompile(`^\s*(?:\\x[[:xdigit:]]{2}\s*)+$`)
)

const element = `-?(?:0[xX])?[[:xdigit:]]+[uU]?`

// literal reads the one array or string of bytes in a piece of source code or a log.
func literal(code string) ([]byte, error) {
	if escaped.MatchString(code) {
		return decode.Hex(strings.ReplaceAll(code, `\x`, ""))
	}
	if hexBytes.MatchString(code) {
		return nil, errors.New("its string may be hexadecimal or the bytes of those characters; if it is hexadecimal, remove the b before it")
	}
	var found [][]byte
	for _, run := range pieces.FindAllString(code, -1) {
		if data, ok := stringBytes(run); ok {
			found = append(found, data)
		}
	}
	code = onePiece.ReplaceAllString(code, `""`)
	length := declared.FindAllStringSubmatch(code, -1)
	code = cast.ReplaceAllString(code, "")
	lists := list.FindAllStringSubmatch(code, -1)
	if lists == nil && strings.Contains(code, ",") {
		lists = bareList.FindAllStringSubmatch(code, -1)
	}
	switch n := len(found) + len(lists); {
	case n == 0:
		return nil, ErrNoBytes
	case n > 1:
		return nil, fmt.Errorf("it has %d arrays or strings of bytes; put the one that is meant in a file of its own", n)
	case found != nil:
		return found[0], nil
	}
	data, err := listBytes(separator.Split(strings.Join(lists[0][1:], ""), -1), sourceCode.MatchString(code))
	if err != nil {
		return nil, err
	}
	if len(length) > 1 {
		return nil, errors.New("it declares several arrays; put the one that is meant in a file of its own")
	}
	if length != nil { // C would fill the rest with zeros
		return data, checkLength(strings.Join(length[0][1:], ""), data)
	}
	return data, nil
}

func checkLength(stated string, data []byte) error {
	if n, err := strconv.Atoi(stated); err != nil || n != len(data) {
		return fmt.Errorf("it says that there are %.9s bytes, but has %d", stated, len(data))
	}
	return nil
}

// stringBytes reads adjacent string literals that hold hexadecimal or escaped bytes.
func stringBytes(run string) (data []byte, ok bool) {
	var digits strings.Builder
	for _, piece := range onePiece.FindAllString(run, -1) {
		body := piece[1 : len(piece)-1]
		switch {
		case piece[0] == 'b': // of Python or Rust, where \x takes just two digits
			for rest := body[1:]; rest != ""; {
				b, wide, tail, err := strconv.UnquoteChar(rest, body[0])
				if err != nil || wide {
					return nil, false
				}
				fmt.Fprintf(&digits, "%02x", b)
				rest = tail
			}
		case escaped.MatchString(body):
			digits.WriteString(strings.ReplaceAll(body, `\x`, ""))
		case strings.Contains(run, `\x`) && body != "": // Beside escapes, "cafe" is four characters.
			return nil, false
		default:
			digits.WriteString(strings.ReplaceAll(body, "\\\n", ""))
		}
	}
	data, err := decode.Hex(digits.String())
	return data, err == nil && len(data) > 0
}

// QuotedPEM returns the PEM in the strings of source code or JSON, or "" if they have none.
func QuotedPEM(text string) string {
	if len(text) > maxSize {
		return ""
	}
	var found strings.Builder
	for _, run := range pieces.FindAllString(withoutComments(text), -1) {
		if !strings.Contains(run, "-----BEGIN ") {
			continue
		}
		for _, piece := range onePiece.FindAllString(run, -1) {
			found.WriteString(lineBreaks.Replace(strings.Trim(strings.TrimPrefix(piece, "b"), `"'`)))
		}
		found.WriteString("\n")
	}
	return found.String()
}

var lineBreaks = strings.NewReplacer(`\n`, "\n", `\r`, "", `\/`, "/", "\\\n", "")

// listBytes reads numbers, of which Java's may be negative. Source code has them in
// decimal unless they say otherwise, but a log may have bare hexadecimal.
func listBytes(elements []string, source bool) ([]byte, error) {
	decimal, err := inBase(elements, 10)
	if source || slices.ContainsFunc(elements, hasHexPrefix) {
		return decimal, err
	}
	hexadecimal, notHex := inBase(elements, 16)
	switch {
	case notHex != nil:
		return decimal, err
	case decimal != nil && !slices.Equal(decimal, hexadecimal):
		return nil, errors.New("its numbers may be decimal or hexadecimal; write 0x before each, or put decimal ones in braces")
	}
	return hexadecimal, nil
}

func hasHexPrefix(number string) bool { return strings.ContainsAny(number, "xX") }

func inBase(elements []string, base int) (data []byte, _ error) {
	for i, e := range elements {
		e, base := strings.TrimRight(e, "uU"), base
		switch digits := strings.TrimPrefix(e, "-"); {
		case hasHexPrefix(e):
			base = 0
		case base == 16 && len(e) > 2 || base == 16 && digits != e:
			return nil, fmt.Errorf("number %d of the array is not a byte", i+1)
		case base == 10 && len(digits) > 1 && digits[0] == '0':
			return nil, fmt.Errorf("number %d of the array has a leading zero, which means octal only in some languages; write it with 0x", i+1)
		}
		n, err := strconv.ParseInt(e, base, 16)
		if err != nil || n < -128 || n > 255 {
			return nil, fmt.Errorf("number %d of the array is not a byte", i+1)
		}
		data = append(data, byte(n))
	}
	return data, nil
}
