package fmt

import (
	"reflect"
	"strconv"
	"strings"
)

// expand appends format with its operands filled in, and returns those of %w.
func expand(b []byte, format string, operands []any) (_ []byte, wrapped []error) {
	for {
		text, rest, found := strings.Cut(format, "%")
		b = append(b, text...)
		if !found {
			return b, wrapped
		}
		var d directive
		d, format = parseDirective(rest)
		if d.verb == '%' {
			b = append(b, '%')
			continue
		}
		var operand any
		if len(operands) > 0 {
			operand, operands = operands[0], operands[1:]
		}
		if err, ok := operand.(error); ok && d.verb == 'w' {
			wrapped = append(wrapped, err)
			d.verb = 'v'
		}
		if printed, ok := d.print(operand); ok {
			b = append(b, printed...)
		} else {
			b = append(b, '%', '!', d.verb)
		}
	}
}

// A directive is what follows a percent sign, as "02d" does.
type directive struct {
	verb      byte
	padding   string
	width     int
	precision int  // negative if there is none
	unknown   bool // it has a flag that is not implemented
}

func parseDirective(s string) (d directive, rest string) {
	d = directive{verb: '?', padding: " ", precision: -1}
	number := &d.width
	for i, c := range []byte(s) {
		switch {
		case c == '0' && i == 0:
			d.padding = "0"
		case '0' <= c && c <= '9':
			*number = *number*10 + int(c-'0')
		case c == '.':
			d.precision, number = 0, &d.precision
		case strings.IndexByte("+-# *[]", c) >= 0:
			d.unknown = true
		default:
			d.verb = c
			return d, s[i+1:]
		}
	}
	return d, ""
}

func (d directive) has(verbs string) bool { return !d.unknown && strings.IndexByte(verbs, d.verb) >= 0 }

// print reports false for what it could not print as the standard package does.
func (d directive) print(operand any) (string, bool) {
	v := reflect.ValueOf(operand)
	if v.Kind() == reflect.Pointer && v.IsNil() {
		return "", false
	}
	switch operand := operand.(type) {
	case Formatter: // It may be hiding a secret.
		return "", false
	case error:
		return d.text(operand.Error())
	case Stringer:
		if d.verb != 'd' {
			return d.text(operand.String())
		}
	case []byte:
		return d.bytes(operand)
	case bool:
		return strconv.FormatBool(operand), d.has("vt") && d.width == 0
	}
	switch {
	case v.Kind() == reflect.String:
		return d.text(v.String())
	case v.CanInt() && v.Int() < 0:
		return d.integer("-", uint64(-v.Int()))
	case v.CanInt():
		return d.integer("", uint64(v.Int()))
	case v.CanUint():
		return d.integer("", v.Uint())
	}
	return "", false
}

func (d directive) text(s string) (string, bool) {
	runes := 0
	for i := range s {
		if runes == d.precision {
			s = s[:i]
			break
		}
		runes++
	}
	if d.verb == 'q' {
		s = strconv.Quote(s)
	}
	return s, d.has("vsq") && d.width == 0
}

// bytes cannot use encoding/hex, which imports this package.
func (d directive) bytes(b []byte) (string, bool) {
	const digits = "0123456789abcdef"
	if d.precision >= 0 {
		b = b[:min(len(b), d.precision)]
	}
	var hex []byte
	for _, c := range b {
		hex = append(hex, digits[c>>4], digits[c&15])
	}
	return string(hex), d.has("x") && d.width == 0
}

func (d directive) integer(sign string, magnitude uint64) (string, bool) {
	base := 10
	if d.verb == 'x' {
		base = 16
	}
	digits := strconv.FormatUint(magnitude, base)
	if d.padding == " " {
		sign, digits = "", sign+digits
	}
	for len(sign)+len(digits) < d.width {
		digits = d.padding + digits
	}
	return sign + digits, d.has("vdx") && d.precision < 0
}
