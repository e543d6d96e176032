package edhoc

import (
	"errors"
	"strings"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/cbor"
)

// Error codes (RFC 9528, Section 6).
const (
	CodeUnspecified       = 1
	CodeWrongSuite        = 2
	CodeUnknownCredential = 3
)

// The diagnostics that a handshake sends with CodeUnspecified. RFC 9528 leaves the
// text free, but Tarn's peers act on these, so they are part of the wire format.
const (
	DiagnosticMalformed      = "malformed message"
	DiagnosticAuthentication = "authentication failed"
	DiagnosticUntrusted      = "peer not trusted"
	DiagnosticOtherKey       = "another key is wanted"
	DiagnosticMethod         = "method not supported"
	DiagnosticEAD            = "EAD not accepted"
	DiagnosticInternal       = "internal error"
)

// ParseErrorMessage reads an error message, and reports whether msg is one.
func ParseErrorMessage(msg []byte) (*PeerError, bool) {
	r := cbor.NewReader(msg)
	if t := r.Peek(); t != cbor.Uint && t != cbor.NegInt {
		return nil, false // A transport asks this of every message.
	}
	e := &PeerError{Code: r.Int()}
	switch e.Code {
	case CodeUnspecified:
		e.Diagnostic = r.Text()
	case CodeWrongSuite:
		e.Suites = &SuiteError{Supported: readSuites(r)}
	case CodeUnknownCredential:
		if !r.Bool() {
			return nil, false
		}
	default:
		r.Raw()
	}
	if r.Close() == nil {
		return e, true
	}
	return nil, false
}

// ErrorMessage returns an error message with CodeUnspecified, for a transport
// that has no handshake to hand a message to.
func ErrorMessage(diagnostic string) []byte {
	return cbor.AppendText(cbor.AppendInt(nil, CodeUnspecified), strings.ToValidUTF8(diagnostic, "?"))
}

// errorMessageFor tells the peer only the class of a failure. The cause is for our caller.
func errorMessageFor(err error) []byte {
	if e := wrongSuite(err); e != nil {
		return appendSuites(cbor.AppendInt(nil, CodeWrongSuite), e.Supported)
	}
	diagnostic, ok := diagnosticFor(err)
	switch {
	case !ok:
		return ErrorMessage(DiagnosticInternal)
	case diagnostic == DiagnosticUntrusted && errors.Is(err, cred.ErrUnknown):
		return cbor.AppendBool(cbor.AppendInt(nil, CodeUnknownCredential), true)
	}
	return ErrorMessage(diagnostic)
}
