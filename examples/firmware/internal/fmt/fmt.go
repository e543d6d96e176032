// Package fmt takes the place of the standard package in a firmware's build, to save flash.
// "scripts/firmware --goroot" lays out a Go root with this package in it. Leaving fmt out
// is not possible, since go-coap, CIRCL and the standard library import it.
//
// Errors wrap as they always do, and keep their text. These operands print as usual:
//
//   - integers, with %v, %d or %x, and a width that pads with spaces or zeros;
//   - strings, errors and values with a String method, with %v, %s or %q, and a precision;
//   - byte slices, with %x;
//   - booleans, with %v or %t.
//
// Anything else prints as its verb, marked as in "%!f". So does a value with a Format
// method. There is no Scan: a program that calls what is missing does not compile.
package fmt

import (
	"errors"
	"io"
	"os"
)

// Errorf returns an error that wraps the operand of each %w.
func Errorf(format string, operands ...any) error {
	text, wrapped := expand(nil, format, operands)
	switch len(wrapped) {
	case 0:
		return errors.New(string(text))
	case 1:
		return &wrapError{string(text), wrapped[0]}
	}
	return &joinedError{string(text), wrapped}
}

type wrapError struct {
	text    string
	wrapped error
}

func (e *wrapError) Error() string { return e.text }
func (e *wrapError) Unwrap() error { return e.wrapped }

type joinedError struct {
	text    string
	wrapped []error
}

func (e *joinedError) Error() string   { return e.text }
func (e *joinedError) Unwrap() []error { return e.wrapped }

// Appendf appends format with its operands filled in.
func Appendf(b []byte, format string, operands ...any) []byte {
	b, _ = expand(b, format, operands)
	return b
}

// Append appends the operands, with a space between two of which neither is a string.
func Append(b []byte, operands ...any) []byte {
	afterString := true
	for _, operand := range operands {
		_, isString := operand.(string)
		if !isString && !afterString {
			b = append(b, ' ')
		}
		b, afterString = Appendf(b, "%v", operand), isString
	}
	return b
}

// Appendln appends the operands with spaces between them, and a newline.
func Appendln(b []byte, operands ...any) []byte {
	for i, operand := range operands {
		if i > 0 {
			b = append(b, ' ')
		}
		b = Appendf(b, "%v", operand)
	}
	return append(b, '\n')
}

// Sprintf returns what [Appendf] appends.
func Sprintf(format string, operands ...any) string { return string(Appendf(nil, format, operands...)) }

// Sprint returns what [Append] appends.
func Sprint(operands ...any) string { return string(Append(nil, operands...)) }

// Sprintln returns what [Appendln] appends.
func Sprintln(operands ...any) string { return string(Appendln(nil, operands...)) }

// Fprintf writes what [Appendf] appends.
func Fprintf(w io.Writer, format string, operands ...any) (int, error) {
	return w.Write(Appendf(nil, format, operands...))
}

// Fprint writes what [Append] appends.
func Fprint(w io.Writer, operands ...any) (int, error) { return w.Write(Append(nil, operands...)) }

// Fprintln writes what [Appendln] appends.
func Fprintln(w io.Writer, operands ...any) (int, error) { return w.Write(Appendln(nil, operands...)) }

// Printf is [Fprintf] to the console.
func Printf(format string, operands ...any) (int, error) {
	return Fprintf(os.Stdout, format, operands...)
}

// Print is [Fprint] to the console.
func Print(operands ...any) (int, error) { return Fprint(os.Stdout, operands...) }

// Println is [Fprintln] to the console.
func Println(operands ...any) (int, error) { return Fprintln(os.Stdout, operands...) }
