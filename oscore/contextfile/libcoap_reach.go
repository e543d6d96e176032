package contextfile

import (
	"bytes"
	"cmp"
	"crypto"
	"encoding/hex"
	"fmt"
	"strings"

	"github.com/tarn/tarn/oscore"
)

// libcoap 4.3.5 stops at the first line that it cannot split, and at a last line with
// no line break. It then starts with the settings that it has, and at most warns.

// checkLibcoapAgrees refuses a file from which libcoap would derive other keys than
// s has. raw is the file as it is stored. One that libcoap refuses outright misleads
// nobody, and passes.
func checkLibcoapAgrees(raw []byte, s settings) error {
	reached, why := readAsLibcoap(raw)
	if reached.config.MasterSecret == nil || reached.config.SenderID == nil {
		return nil
	}
	ours, theirs := s.config, reached.config
	var keyword string
	switch {
	case !bytes.Equal(ours.MasterSalt, theirs.MasterSalt):
		keyword = "master_salt"
	case !bytes.Equal(ours.IDContext, theirs.IDContext):
		keyword = "id_context"
	case cmp.Or(ours.AEAD, oscore.AESCCM16_64_128) != cmp.Or(theirs.AEAD, oscore.AESCCM16_64_128):
		keyword = "aead_alg"
	case cmp.Or(ours.Hash, crypto.SHA256) != cmp.Or(theirs.Hash, crypto.SHA256):
		keyword = "hkdf_alg"
	case ours.Rederive != theirs.Rederive:
		keyword = "rfc8613_b_2"
	default:
		return nil
	}
	return fmt.Errorf("line %d: libcoap 4.3.5 never reads this %s, and so derives other keys: %s", s.lines[keyword], keyword, why)
}

// readAsLibcoap returns the settings that libcoap reaches, or none if it refuses the
// file, and why it would miss any others.
func readAsLibcoap(raw []byte) (reached settings, why string) {
	number := 0
	for line := range strings.Lines(string(raw)) {
		number++
		line, ended := strings.CutSuffix(line, "\n")
		line = strings.TrimSuffix(line, "\r")
		switch {
		case line == "" || line[0] == '#':
			continue
		case !ended:
			return reached, fmt.Sprintf("line %d has no line break after it; add one", number)
		}
		e, fault := splitAsLibcoap(line)
		if fault != "" {
			return reached, fmt.Sprintf("it stops at line %d, %s", number, fault)
		}
		if err := reached.apply(e); err != nil {
			return settings{}, ""
		}
	}
	return reached, "a line before it ends in a carriage return alone; save the file with LF or CRLF"
}

// splitAsLibcoap is splitEntry without its tolerance.
func splitAsLibcoap(line string) (e entry, fault string) {
	fields := strings.SplitN(line, ",", 3)
	switch trimmed := strings.TrimSpace(line); {
	case trimmed == "":
		return e, "which is blank but for spaces; remove them"
	case trimmed[0] == '#':
		return e, "which is an indented comment; start it with #"
	case len(fields) != 3:
		return e, "which is not keyword,encoding,value"
	}
	e = entry{keyword: fields[0], encoding: fields[1], value: fields[2]}
	if quoted, ok := strings.CutPrefix(e.value, `"`); ok {
		e.value, _, _ = strings.Cut(quoted, `"`)
	}
	switch e.encoding {
	case "ascii", "text":
	case "integer":
		e.value = strings.TrimSpace(e.value)
	case "hex":
		if _, err := hex.DecodeString(e.value); err != nil {
			fault = "whose value has more than hexadecimal digits; remove spaces, separators and 0x"
		}
	case "bool":
		if e.value != "true" && e.value != "false" {
			fault = "whose value must be just true or false, in lower case"
		}
	default:
		fault = "whose encoding must be in lower case, with no spaces around it"
	}
	return e, fault
}
