package coap

import (
	"bytes"
	"fmt"
	"io"

	"github.com/tarn/tarn/internal/text/escape"
	"github.com/tarn/tarn/internal/wire/coapmsg"
)

// A Response is one that a [Handler] returns or a [Client] has verified.
type Response struct {
	Code Code
	// Options should include an [ETag] when the body can be large. It lets a
	// client resume a download after a restart, and be sure that the pieces
	// belong together.
	Options Options

	// Body is read one block at a time, as the peer asks for it.
	//
	// From a handler it may be nil. The server closes it if it is an
	// [io.Closer], and seeks in it if it is an [io.Seeker] and a download
	// starts in the middle.
	//
	// From a client it is never nil, and need not be read or closed. It
	// yields [ErrChanged] rather than mix two versions of a resource.
	Body io.Reader
	// Size is the length of Body, or 0 if that is unknown.
	Size int64

	// Changed makes a resource observable (RFC 7641). If the request had
	// Observe set, the server waits for this channel to yield or close, calls
	// the handler again, and sends the result as a notification. A response
	// without Changed, or with an error code, ends the observation. So does
	// a change of Content-Format: the peer gets 4.06, and must register again.
	// Over TCP an observation also ends with its connection.
	//
	// Get the channel before reading the resource, so that no change falls
	// between the two.
	Changed <-chan struct{}

	// Peer is who sent the response. It is set by the client and must not be
	// modified.
	Peer *Peer
}

// Bytes returns a response with the given body.
func Bytes(code Code, body []byte) *Response {
	return &Response{Code: code, Body: bytes.NewReader(body), Size: int64(len(body))}
}

// Errorf returns a response whose body is a diagnostic for the peer to read
// (RFC 7252, Section 5.5.2).
func Errorf(code Code, format string, args ...any) *Response {
	return Bytes(code, fmt.Appendf(nil, format, args...))
}

// Err returns nil if the code is a success. Otherwise it reads the diagnostic
// from Body and returns a [*StatusError].
func (r *Response) Err() error {
	if r.Code.Success() {
		return nil
	}
	var text []byte
	if r.Body != nil {
		// The code matters most, so a diagnostic that breaks off is no further error.
		text, _ = io.ReadAll(io.LimitReader(r.Body, coapmsg.MaxDiagnostic))
	}
	return &StatusError{Code: r.Code, Diagnostic: string(text), Options: r.Options}
}

// A StatusError is an authenticated 4.xx or 5.xx response.
type StatusError struct {
	Code Code
	// Diagnostic is the peer's text as it was sent. Error escapes it.
	Diagnostic string
	// Options are the response's, such as the Size1 of a 4.13.
	Options Options
}

func (e *StatusError) Error() string {
	if e.Diagnostic == "" {
		return e.Code.String()
	}
	return e.Code.String() + ": " + escape.Line(e.Diagnostic)
}
