package diag

import (
	"encoding/base32"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"regexp"
	"strings"
)

var (
	quoted   = regexp.MustCompile(`^(?s:"(?:[^"\\]|\\.)*"|\w*'(?:[^'\\]|\\.)*')`)
	hexBlank = regexp.MustCompile(`\s+|` + comment)
	// baseBlank has no comments between slashes, which are digits of base64.
	baseBlank = regexp.MustCompile(`[\s=]+|#.*`)

	urlAlphabet = strings.NewReplacer("+", "-", "/", "_")
	// toJSON escapes what JSON would not take in a string, and keeps its own escapes.
	toJSON = strings.NewReplacer(`\\`, `\\`, `\"`, `\"`, `\'`, `'`, `"`, `\"`, "\n", `\n`)
)

// joinedString reads a string, whose pieces may be joined by "+".
func (p *parser) joinedString() []byte {
	major, content := p.piece()
	width := p.match(indicator)
	for width == "" && p.take("+") {
		next, more := p.piece()
		if next != major {
			p.fail("text is joined to bytes")
		}
		content = append(content, more...)
	}
	return append(p.head(major, uint64(len(content)), width), content...)
}

func (p *parser) piece() (major byte, content []byte) {
	if p.take("<<") {
		content, _ = p.items(">>", false)
		return byteString, content
	}
	literal := quoted.FindString(p.rest)
	switch {
	case p.rest == "":
		p.fail("it ends where a value is expected")
	case strings.HasPrefix(p.rest, "(_"):
		p.fail("strings in chunks are not read; give the bytes in hexadecimal")
	case literal == "":
		p.fail("a value is expected, or a string is not closed")
	}
	if p.err != nil {
		return byteString, nil
	}
	quote := literal[len(literal)-1:]
	prefix, body, _ := strings.Cut(literal[:len(literal)-1], quote)
	content, err := unquote(prefix, body)
	if err != nil {
		p.fail("%v", err)
	}
	p.match(quoted)
	if quote == `"` {
		return textString, content
	}
	return byteString, content
}

func unquote(prefix, body string) (content []byte, err error) {
	switch prefix {
	case "":
		var text string
		err = json.Unmarshal([]byte(`"`+toJSON.Replace(body)+`"`), &text)
		content = []byte(text)
	case "h":
		content, err = hex.DecodeString(hexBlank.ReplaceAllString(body, ""))
	case "b64":
		content, err = base64.RawURLEncoding.DecodeString(urlAlphabet.Replace(baseBlank.ReplaceAllString(body, "")))
	case "b32":
		content, err = base32.StdEncoding.WithPadding(base32.NoPadding).DecodeString(baseBlank.ReplaceAllString(body, ""))
	case "h32":
		content, err = base32.HexEncoding.WithPadding(base32.NoPadding).DecodeString(baseBlank.ReplaceAllString(body, ""))
	default:
		return nil, errors.New("only the prefixes h, b64, b32 and h32 are read; diag2cbor.rb or Python's cbor_diag.diag2cbor converts the others")
	}
	switch {
	case err == nil:
		return content, nil
	case prefix == "":
		return nil, errors.New("a string has a control character or an unknown escape")
	case strings.Contains(body, "..."):
		return nil, errors.New(`a string is abridged with "...", and all of it is needed`)
	}
	return nil, errors.New("a string in " + prefix + "'' has a wrong character, or an incomplete byte")
}
