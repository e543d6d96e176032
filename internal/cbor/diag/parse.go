package diag

import (
	"encoding/binary"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	library "github.com/fxamacker/cbor/v2"
)

// The major types, in their place in an initial byte, and two more of its values.
const (
	unsigned, negative, byteString, textString = 0 << 5, 1 << 5, 2 << 5, 3 << 5
	array, mapping, tag, simple                = 4 << 5, 5 << 5, 6 << 5, 7 << 5
	indefinite, breakCode                      = 31, 0xff
)

// maxDepth bounds the nesting, and with it the copying of inner items.
const maxDepth = 32

const comment = `/\*(?s:.*?)(?:\*/|$)|//.*|/[^/]*/|#.*`

var (
	blank     = regexp.MustCompile(`^(?:\s+|` + comment + `)*`)
	number    = regexp.MustCompile(`^[+-]?(?:0[xX][[:xdigit:]]+|0[oO][0-7]+|0[bB][01]+|\d+(\.\d*)?([eE][+-]?\d+)?)`)
	indicator = regexp.MustCompile(`^_[0-3i]?`)
	word      = regexp.MustCompile(`^(?:false|true|null|undefined)\b`)

	simpleValues = map[string]byte{"false": 20, "true": 21, "null": 22, "undefined": 23}
)

// Parse encodes one data item, or a sequence of them with commas between. Maps keep
// the order in which they are written, and every head is the shortest unless an
// encoding indicator says otherwise. Errors give a line, never the text.
func Parse(text string) ([]byte, error) {
	p := &parser{text: text, rest: text}
	data, _ := p.items("", false)
	if p.err != nil {
		return nil, p.err
	}
	return data, nil
}

// A parser keeps its first failure, after which it has no more text.
type parser struct {
	text, rest string
	depth      int
	err        error
}

func (p *parser) fail(format string, args ...any) {
	if p.err == nil {
		line := 1 + strings.Count(p.text[:len(p.text)-len(p.rest)], "\n")
		p.err = fmt.Errorf("line %d of the diagnostic notation: %s", line, fmt.Sprintf(format, args...))
	}
	p.rest = ""
}

// match consumes and returns what an anchored pattern matches.
func (p *parser) match(pattern *regexp.Regexp) string {
	found := pattern.FindString(p.rest)
	p.rest = p.rest[len(found):]
	return found
}

// take consumes a token if it is next. The token "" is the end of the text.
func (p *parser) take(token string) (found bool) {
	p.match(blank)
	if token == "" {
		return p.rest == ""
	}
	p.rest, found = strings.CutPrefix(p.rest, token)
	return found
}

func (p *parser) expect(token string) {
	switch {
	case p.take(token):
	case p.rest == "":
		p.fail("it ends where %q is expected", token)
	case token == "":
		p.fail("a comma or the end is expected")
	default:
		p.fail("%q is expected", token)
	}
}

// items reads items, or pairs of them, up to a closing token.
func (p *parser) items(closing string, pairs bool) (data []byte, count uint64) {
	for p.err == nil && !p.take(closing) {
		data = append(data, p.item()...)
		if pairs {
			p.expect(":")
			data = append(data, p.item()...)
		}
		count++
		if !p.take(",") {
			p.expect(closing)
			break
		}
	}
	return data, count
}

func (p *parser) item() []byte {
	p.depth++
	defer func() { p.depth-- }()
	switch {
	case p.depth > maxDepth:
		p.fail("it is nested more than %d deep", maxDepth)
		return nil
	case p.take("{"):
		return p.container(mapping, "}")
	case p.take("["):
		return p.container(array, "]")
	case word.MatchString(p.rest):
		return []byte{simple | simpleValues[p.match(word)]}
	case number.MatchString(p.rest):
		return p.numberOrTag()
	}
	return p.joinedString()
}

func (p *parser) container(major byte, closing string) []byte {
	width := p.match(indicator)
	data, count := p.items(closing, major == mapping)
	if width == "_" {
		return append(append([]byte{major | indefinite}, data...), breakCode)
	}
	return append(p.head(major, count, width), data...)
}

func (p *parser) numberOrTag() []byte {
	found := number.FindStringSubmatch(p.rest)
	literal, width := p.match(number), p.match(indicator)
	if found[1]+found[2] != "" {
		return p.float(literal, width)
	}
	digits, base := strings.TrimLeft(literal, "+-"), 0
	if strings.Trim(digits, "0123456789") == "" {
		base = 10 // a leading zero does not mean octal
	}
	n, err := strconv.ParseUint(digits, base, 64)
	switch {
	case err != nil:
		p.fail("an integer has more than 64 bits")
	case literal[0] == '-' && n > 0:
		return p.head(negative, n-1, width)
	case strings.HasPrefix(p.rest, "("):
		p.expect("(")
		data := append(p.head(tag, n, width), p.item()...)
		p.expect(")")
		return data
	}
	return p.head(unsigned, n, width)
}

func (p *parser) float(literal, width string) (data []byte) {
	value, err := strconv.ParseFloat(literal, 64)
	switch {
	case err != nil:
	case width == "_3":
		return binary.BigEndian.AppendUint64([]byte{simple | 27}, math.Float64bits(value))
	case width == "_2" && float64(float32(value)) == value:
		return binary.BigEndian.AppendUint32([]byte{simple | 26}, math.Float32bits(float32(value)))
	default:
		shortest, _ := library.PreferredUnsortedEncOptions().EncMode() // the library's own options are valid
		data, err = shortest.Marshal(value)
	}
	if err != nil || width != "" && (width != "_1" || len(data) != 3) {
		p.fail("a number does not fit its encoding")
	}
	return data
}

// head encodes an argument in the width that an encoding indicator gives, or else the least.
func (p *parser) head(major byte, n uint64, width string) []byte {
	if n < 24 && (width == "" || width == "_i") {
		return []byte{major | byte(n)}
	}
	for i, name := range []string{"_0", "_1", "_2", "_3"} {
		size := 1 << i
		if (width == "" || width == name) && n>>(8*size) == 0 {
			return append([]byte{major | byte(24+i)}, binary.BigEndian.AppendUint64(nil, n)[8-size:]...)
		}
	}
	p.fail("a value does not fit its encoding indicator")
	return nil
}
