package contextfile

import (
	"bytes"
	"crypto"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"path/filepath"
	"strings"

	"github.com/tarn/tarn/internal/text/decode"
)

// An aiocoapFolder is the path of what aiocoap calls a filesystem security context.
type aiocoapFolder string

func (dir aiocoapFolder) file(name string) string { return filepath.Join(string(dir), name) }
func (dir aiocoapFolder) sequenceFile() string    { return dir.file("sequence.json") }

// locks names aiocoap's own lock, so that the two programs keep each other out. A
// record that is a link is locked where it lies too, as other folders may lead there.
func (dir aiocoapFolder) locks() []string {
	record := resolve(dir.sequenceFile())
	beside := record + ".lock"
	if home := aiocoapFolder(filepath.Dir(record)); record == home.sequenceFile() {
		beside = home.file("lock")
	}
	return appendNew([]string{dir.file("lock")}, beside)
}

func (dir aiocoapFolder) store(next uint64) error {
	return writeRecord(dir.sequenceFile(), fmt.Appendf(nil, `{"next-to-send": %d, "received": "unknown"}`+"\n", next))
}

func (dir aiocoapFolder) load() (s state, used bool, err error) {
	text, used, err := readOptional(dir.sequenceFile())
	if err != nil || !used {
		return s, false, err
	}
	if s, err = parseAiocoapSequence(text); err != nil {
		return s, false, fmt.Errorf("%s: %w", dir.sequenceFile(), err)
	}
	return s, true, nil
}

func parseAiocoapSequence(text []byte) (s state, err error) {
	members := map[string]json.RawMessage{}
	err = eachMember(text, func(name string, value json.RawMessage) error {
		if members[name] != nil {
			return errors.New("a member is given twice")
		}
		members[name] = value
		return nil
	})
	if err != nil {
		return s, err
	}
	s.next, err = parseSequence(strings.Trim(string(members["next-to-send"]), `"`))
	if err != nil {
		return s, fmt.Errorf("next-to-send: %w", err)
	}
	// Bit i of the window stands for the number index+i. Whatever else is there,
	// "unknown" above all, leaves the window to be recovered by Echo.
	var window struct {
		Index    *uint64
		Bitfield *big.Int
	}
	received := members["received"]
	if len(received) > maxWindowText || json.Unmarshal(received, &window) != nil ||
		window.Index == nil || *window.Index > maxSequence || window.Bitfield == nil || window.Bitfield.Sign() < 0 {
		return state{next: s.next, windowLost: true}, nil //nolint:nilerr // a lost window is the safe reading
	}
	s.replayFloor = min(*window.Index+uint64(window.Bitfield.BitLen()), maxSequence)
	return s, nil
}

// maxWindowText bounds the decimal number that is converted, which takes quadratic time.
const maxWindowText = 4096

func (dir aiocoapFolder) settings() (settings, error) {
	p, found := newAiocoapParser(), false
	for _, name := range []string{"secret.json", "settings.json"} {
		text, present, err := readOptional(dir.file(name))
		if err != nil {
			return settings{}, err
		}
		if !present {
			continue
		}
		if err := eachMember(text, p.member); err != nil {
			return settings{}, fmt.Errorf("%s: %w", dir.file(name), err)
		}
		found = true
	}
	if !found {
		return settings{}, fmt.Errorf("%s has neither settings.json nor secret.json, so it is not an aiocoap context", dir)
	}
	s, err := p.finish()
	if err != nil {
		return settings{}, fmt.Errorf("%s: %w", dir, err)
	}
	return s, nil
}

// An aiocoapParser gathers settings, which may be spread over two files.
type aiocoapParser struct {
	settings
	seen map[string]bool
}

func newAiocoapParser() *aiocoapParser {
	return &aiocoapParser{settings{recipientIDs: make([][]byte, 1)}, map[string]bool{}}
}

var aiocoapHashes = map[string]crypto.Hash{"sha256": crypto.SHA256, "sha384": crypto.SHA384, "sha512": crypto.SHA512}

// member takes in one member. Like aiocoap it passes over one that it does not
// know, but not a near miss, which would silently give other keys.
func (p *aiocoapParser) member(name string, value json.RawMessage) (err error) {
	key, encoding := splitName(name)
	var text string
	isText := value[0] == '"' && json.Unmarshal(value, &text) == nil

	c, want := &p.config, key
	switch field := p.byteString(key); {
	case field != nil && (encoding == "" || !isText):
		return fmt.Errorf("want %s_hex or %s_ascii, with a string", key, key)
	case field != nil && encoding == "hex":
		want += "_hex"
		*field, err = decode.Hex(text)
	case field != nil:
		want += "_ascii"
		*field, err = asciiBytes(text)
	case key == "algorithm":
		c.AEAD, err = algorithmNamed(text)
	case key == "kdf-hashfun":
		c.Hash = aiocoapHashes[text]
		if c.Hash == 0 {
			err = errors.New("want sha256, sha384 or sha512")
		}
	case key == "window":
		if json.Unmarshal(value, &c.ReplayWindow) != nil || c.ReplayWindow < 1 {
			err = errors.New("want a whole number above 0")
		}
	default:
		return nil
	}
	switch {
	case name != want:
		return fmt.Errorf("%q must be spelled %q", name, want)
	case err != nil:
		return fmt.Errorf("%s: %w", name, err)
	case p.seen[key]:
		return fmt.Errorf("%s is given twice", key)
	}
	p.seen[key] = true
	return nil
}

// splitName reads a member's name loosely, as a key and the encoding after it.
func splitName(name string) (key, encoding string) {
	key = strings.TrimPrefix(strings.ReplaceAll(plainWord(name), "_", "-"), "master-")
	for _, encoding := range []string{"hex", "ascii"} {
		if key, ok := strings.CutSuffix(key, "-"+encoding); ok {
			return key, encoding
		}
	}
	return key, ""
}

func (p *aiocoapParser) byteString(key string) *[]byte {
	return map[string]*[]byte{
		"secret": &p.config.MasterSecret, "salt": &p.config.MasterSalt, "id-context": &p.config.IDContext,
		"sender-id": &p.config.SenderID, "recipient-id": &p.recipientIDs[0],
	}[key]
}

func (p *aiocoapParser) finish() (settings, error) {
	for _, key := range []string{"secret", "sender-id", "recipient-id"} {
		if !p.seen[key] {
			return settings{}, fmt.Errorf("%s_hex or %s_ascii is missing", key, key)
		}
	}
	return p.settings, nil
}

// eachMember walks a JSON object, repeated names included. Its own errors give a
// line, where those of package json would quote what may be a secret.
func eachMember(text []byte, each func(name string, value json.RawMessage) error) error {
	if e, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(text, new(json.RawMessage))); ok {
		return fmt.Errorf("line %d: not valid JSON", 1+bytes.Count(text[:max(e.Offset-1, 0)], []byte("\n")))
	}
	d := json.NewDecoder(bytes.NewReader(text))
	if first, _ := d.Token(); first != json.Delim('{') {
		return errors.New("want a JSON object")
	}
	for d.More() {
		var value json.RawMessage
		name, err := d.Token()
		if err == nil {
			err = d.Decode(&value)
		}
		if err == nil {
			err = each(name.(string), value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
