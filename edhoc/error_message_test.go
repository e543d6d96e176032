package edhoc

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/test/must"
)

// Devices in the field act on these bytes, so they may not change with the wording of a Go error.
func TestErrorMessagesAreThoseOfVersion1(t *testing.T) {
	golden := map[string][]byte{}
	for line := range strings.Lines(string(must.Get(os.ReadFile("testdata/v1/error-messages.txt")))) {
		fields := strings.Fields(line)
		golden[fields[0]] = must.Get(hex.DecodeString(fields[1]))
	}
	for name, c := range map[string]struct {
		class      error
		diagnostic string
		refused    bool
	}{
		"malformed":      {ErrMalformed, DiagnosticMalformed, false},
		"authentication": {ErrAuthentication, DiagnosticAuthentication, true},
		"untrusted":      {cred.ErrUntrusted, DiagnosticUntrusted, true},
		"unknown":        {cred.ErrUnknown, "", true},
		"method":         {ErrMethod, DiagnosticMethod, false},
		"ead":            {ErrEAD, DiagnosticEAD, false},
		"internal":       {ErrInternal, DiagnosticInternal, false},
	} {
		if sent := errorMessageFor(fmt.Errorf("%w: a private detail", c.class)); !bytes.Equal(sent, golden[name]) {
			t.Errorf("%s is sent as %x, want %x", name, sent, golden[name])
		}
		if e, ok := ParseErrorMessage(golden[name]); !ok || e.Diagnostic != c.diagnostic || Refused(e) != c.refused {
			t.Errorf("%s is understood as %v", name, e)
		}
	}
}

func TestNegativeErrorCodeIsAnError(t *testing.T) {
	if e, ok := ParseErrorMessage([]byte{0x20, 0xf6}); !ok || e.Code != -1 {
		t.Errorf("got %v, %v", e, ok)
	}
}
