package cosmian

import (
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// A ttlv is an item of KMIP in its JSON encoding, in which Cosmian's KMS exports a key by default.
type ttlv struct {
	Tag   string
	Value json.RawMessage
}

var (
	jsonStart = regexp.MustCompile(`^\s*(?:\[\s*)?\{\s*"`)
	// secretFormat matches the KeyFormatType of a master or user key.
	secretFormat = regexp.MustCompile(`(?i)"CoverCryptSecretKey"`)
)

// startsJSON looks only at the first few characters, which unlike a key's attributes are ASCII.
func startsJSON(data []byte) bool {
	const sample = 32
	text, ok := asciiText(data[:min(len(data), sample)])
	return ok && jsonStart.MatchString(text)
}

const rawAdvice = `export it again with "--key-format raw"`

// keyMaterial returns the one Covercrypt key in a KMIP object, or in a response that holds one.
func keyMaterial(text []byte) ([]byte, error) {
	if !json.Valid(text) {
		return nil, errors.New("it starts as JSON, but is cut short or malformed")
	}
	blocks := ttlv{Value: text}.find("KeyBlock", 0)
	switch {
	case len(blocks) == 0:
		return nil, errors.New("it is JSON, but not a key in the KMS's json-ttlv form; " + rawAdvice)
	case len(blocks) > 1:
		return nil, fmt.Errorf("it holds %d keys; export one at a time", len(blocks))
	case blocks[0].find("KeyWrappingData", 0) != nil:
		return nil, errors.New(`the KMS has wrapped this key under another; export it again with "--unwrap"`)
	}
	for _, format := range blocks[0].children() {
		name := format.text()
		if format.Tag == "KeyFormatType" && name != "" && !strings.HasPrefix(name, "0x") && !strings.HasPrefix(strings.ToLower(name), "covercrypt") {
			return nil, fmt.Errorf("it is a key of the format %.40q, not one of Covercrypt's", name)
		}
	}
	material := blocks[0].find("KeyMaterial", 0)
	if len(material) == 1 && material[0].text() == "" { // as older versions nest it
		material = material[0].children()
	}
	if len(material) != 1 || material[0].text() == "" {
		return nil, errors.New("its KeyMaterial is missing, or is not one byte string; " + rawAdvice)
	}
	key, err := hex.DecodeString(material[0].text())
	if err != nil {
		return nil, errors.New("its KeyMaterial is not hexadecimal")
	}
	return key, nil
}

// text returns "" unless the value is a string.
func (t ttlv) text() (s string) {
	_ = json.Unmarshal(t.Value, &s)
	return s
}

// children returns nil unless the value is an item, or a list of them.
func (t ttlv) children() (items []ttlv) {
	var one ttlv
	if json.Unmarshal(t.Value, &one) == nil {
		return []ttlv{one}
	}
	if json.Unmarshal(t.Value, &items) != nil {
		return nil
	}
	return items
}

// find returns the outermost items below t that have a tag.
func (t ttlv) find(tag string, depth int) (found []ttlv) {
	const maxDepth = 8 // each level is parsed anew
	if depth == maxDepth {
		return nil
	}
	for _, child := range t.children() {
		if child.Tag == tag {
			found = append(found, child)
		} else {
			found = append(found, child.find(tag, depth+1)...)
		}
	}
	return found
}
