package inspect

import (
	"bytes"
	"encoding/json"
	"strconv"
	"strings"

	"github.com/tarn/tarn/abe/policy"
	"github.com/tarn/tarn/gateway/feed"
	"github.com/tarn/tarn/responder"
)

// marked are the files that another command or program is for reading.
var marked = []struct {
	magic string
	Section
}{
	{"tarn-backup/", Section{"backup of a gateway's objects (not checked here)", []Line{{Name: "read by", Value: "tarn admin restore"}}}},
	{feed.CursorMark, Section{"a reader's place in a collection", []Line{{Name: "read by", Value: "tarn initiator get --cursor, and observe"}}}},
	{"\xa1\xb2\xc3\xd4", Section{"packet capture", []Line{{Name: "read by", Value: "Wireshark"}}}},
	{"# SECRET: Tarn key log", Section{"key log of OSCORE sessions (SECRET)", []Line{{Name: "read by", Value: "Wireshark, as its oscore_contexts"}}}},
}

func jsonFile(text []byte) ([]Section, error) {
	var file struct {
		Source string

		Vectors []json.RawMessage
	}
	meantAsStructure := bytes.Contains(text, []byte(`"dimensions"`)) || bytes.Contains(text, []byte(`::<"`))
	if json.Unmarshal(text, &file) != nil && !meantAsStructure {
		return nil, ErrUnknown
	}
	if file.Vectors != nil || file.Source != "" {
		s := Section{Title: "test vectors"}
		s.add("source", "%s", file.Source)
		if file.Vectors != nil {
			s.add("cases", "%d", len(file.Vectors))
		}
		s.add("read by", "tarn vectors verify")
		return []Section{s}, nil
	}
	structure, err := policy.ParseStructure(text)
	if err != nil && !meantAsStructure {
		if bytes.Contains(text, []byte(`"KeyBlock"`)) {
			return []Section{{"key from a KMS, in KMIP's JSON (not checked here; may be SECRET)", []Line{{Name: "read by", Value: "tarn abe cosmian import"}}}}, nil
		}
		return nil, ErrUnknown
	} else if err != nil {
		return nil, err
	}
	s := Section{Title: "structure of attributes"}
	s.addStructure(structure)
	return []Section{s}, nil
}

func (s *Section) addStructure(structure *policy.Structure) {
	for _, d := range structure.Dimensions() {
		names := make([]string, len(d.Values))
		for i, v := range d.Values {
			names[i] = v.Name
			if v.Disabled {
				names[i] += " (disabled)"
			}
		}
		s.add(d.Name+"::", "%s", strings.Join(names, map[bool]string{true: " < ", false: ", "}[d.Ordered]))
	}
}

// plainText explains the files that have no mark of their own.
func plainText(text []byte, path string) ([]Section, error) {
	if _, err := strconv.ParseUint(string(text), 10, 64); err == nil {
		return []Section{{Title: "one number, as an OSCORE sequence file holds"}}, nil
	}
	if path != "" && bytes.Contains(text, []byte("=")) {
		if _, err := responder.ReadConfig(path); err == nil {
			return []Section{{"configuration of a responder", []Line{{Name: "checked by", Value: "tarn responder --check --config"}}}}, nil
		}
	}
	return nil, ErrUnknown
}
