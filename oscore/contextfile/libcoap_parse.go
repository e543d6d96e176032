package contextfile

import (
	"crypto"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/tarn/tarn/internal/crypto/aead"
	"github.com/tarn/tarn/internal/text/decode"
	"github.com/tarn/tarn/oscore"
)

// An entry is one line, keyword,encoding,value. No error quotes a value, and
// none a keyword that is not known: a mangled line may put the secret anywhere.
type entry struct {
	keyword, encoding, value string
	padded                   bool // the value has no quotes, and spaces around it or a comma after it
}

func parseLibcoap(text string) (settings, error) {
	if strings.HasPrefix(strings.TrimSpace(text), "{") {
		return settings{}, errors.New("this is JSON; for an aiocoap context, give its folder")
	}
	s := settings{lines: map[string]int{}}
	for i, line := range strings.Split(text, "\n") {
		if trimmed := strings.TrimSpace(line); trimmed == "" || trimmed[0] == '#' {
			continue
		}
		e, err := splitEntry(line)
		if err == nil {
			err = s.apply(e)
		}
		if err == nil && s.lines[e.keyword] > 0 && e.keyword != "recipient_id" {
			err = fmt.Errorf("%s is given twice", e.keyword)
		}
		if err != nil {
			return settings{}, fmt.Errorf("line %d: %w", i+1, err)
		}
		s.lines[e.keyword] = i + 1
	}
	for _, keyword := range []string{"master_secret", "sender_id", "recipient_id"} {
		if s.lines[keyword] == 0 {
			return settings{}, fmt.Errorf("%s is missing", keyword)
		}
	}
	if len(s.config.IDContext) == 0 {
		s.config.IDContext = nil // libcoap derives its keys as if there were none
	}
	return s, nil
}

func splitEntry(line string) (entry, error) {
	fields := strings.SplitN(line, ",", 3)
	if len(fields) != 3 {
		return entry{}, errors.New("want keyword,encoding,value, as in libcoap's OSCORE configuration")
	}
	e := entry{keyword: plainWord(fields[0]), encoding: plainWord(fields[1]), value: strings.TrimSpace(fields[2])}
	quoted, ok := strings.CutPrefix(e.value, `"`)
	if !ok {
		if e.value == "" {
			return entry{}, errors.New(`the value is missing; write "" for an empty one`)
		}
		e.padded = e.value != fields[2] || strings.HasSuffix(e.value, ",")
		return e, nil
	}
	value, rest, closed := strings.Cut(quoted, `"`)
	if rest = strings.TrimSpace(rest); !closed || rest != "" && rest[0] != '#' {
		return entry{}, errors.New("the value must end at a closing quote")
	}
	e.value = value
	return e, nil
}

func plainWord(s string) string { return strings.ToLower(strings.TrimSpace(s)) }

var libcoapHashes = map[string]crypto.Hash{
	"-10": crypto.SHA256, "direct+HKDF-SHA-256": crypto.SHA256,
	"-11": crypto.SHA512, "direct+HKDF-SHA-512": crypto.SHA512,
}

func (s *settings) apply(e entry) (err error) {
	c := &s.config
	switch e.keyword {
	case "master_secret":
		c.MasterSecret, err = e.bytes()
	case "master_salt":
		c.MasterSalt, err = e.bytes()
	case "id_context":
		c.IDContext, err = e.bytes()
	case "sender_id":
		c.SenderID, err = e.bytes()
	case "recipient_id":
		var id []byte
		id, err = e.bytes()
		s.recipientIDs = append(s.recipientIDs, id)
	case "replay_window":
		c.ReplayWindow, err = e.positive()
	case "aead_alg":
		c.AEAD, err = e.algorithm()
	case "hkdf_alg":
		c.Hash = libcoapHashes[e.value]
		if c.Hash == 0 || e.encoding != "integer" && e.encoding != "text" {
			err = errors.New("want the integer -10 or -11, or the text direct+HKDF-SHA-256 or direct+HKDF-SHA-512")
		}
	case "ssn_freq": // Our ranges grow by themselves.
		_, err = e.positive()
	case "rfc8613_b_1_2": // Without it a restart would let replays in, so it is always on.
		_, err = e.boolean()
	case "rfc8613_b_2":
		c.Rederive, err = e.boolean()
	case "break_sender_key", "break_recipient_key":
		var on bool
		if on, err = e.boolean(); on {
			err = errors.New("not supported; set it to false at both ends")
		}
	case "complex_sender", "complex_recipient":
		err = errors.New("this keyword of libcoap after 4.3.5 is not supported; give each ID on a line of its own, as sender_id or recipient_id")
	default:
		return errors.New("the keyword is not one of libcoap's")
	}
	if err != nil {
		return fmt.Errorf("%s: %w", e.keyword, err)
	}
	return nil
}

func (e entry) bytes() ([]byte, error) {
	switch {
	case e.encoding == "hex":
		return decode.Hex(e.value)
	case e.encoding != "ascii":
		return nil, errors.New("want the encoding hex or ascii")
	case e.padded:
		return nil, errors.New("libcoap would count the spaces around the value, or a comma after it; remove them, or put quotes around what counts")
	}
	return asciiBytes(e.value)
}

func (e entry) positive() (int, error) {
	n, err := strconv.Atoi(e.value)
	if e.encoding != "integer" || err != nil || n < 1 {
		return 0, errors.New("want the encoding integer and a number above 0")
	}
	return n, nil
}

func (e entry) boolean() (bool, error) {
	value := plainWord(e.value)
	if e.encoding != "bool" || value != "true" && value != "false" {
		return false, errors.New("want the encoding bool and true or false")
	}
	return value == "true", nil
}

func (e entry) algorithm() (oscore.Algorithm, error) {
	if e.encoding == "text" {
		return algorithmNamed(e.value)
	}
	n, err := e.positive()
	return oscore.Algorithm(n), err
}

func algorithmNamed(name string) (oscore.Algorithm, error) {
	if alg := aead.ByName(name); alg != nil {
		return oscore.Algorithm(alg.ID), nil
	}
	return 0, errors.New("want the COSE name of an AES-CCM, AES-GCM or ChaCha20/Poly1305 algorithm, such as AES-CCM-16-64-128")
}

// asciiBytes refuses other text, whose bytes would depend on how the file was
// saved, and which is most often a word processor's quotes.
func asciiBytes(s string) ([]byte, error) {
	if strings.ContainsFunc(s, func(r rune) bool { return r > 0x7f }) {
		return nil, errors.New("the value is not ASCII; write it in hexadecimal")
	}
	return append([]byte{}, s...), nil
}
