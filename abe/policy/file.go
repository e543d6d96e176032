package policy

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"

	"github.com/tarn/tarn/internal/text/decode"
)

// ParseStructure reads a structure file:
//
//	{"dimensions": [
//	  {"name": "Role", "values": ["Medic", "Pilot"]},
//	  {"name": "Clearance", "ordered": true, "values": ["Public", "Secret"]}]}
//
// It accepts UTF-8 and UTF-16 and trims spaces around names. It refuses a field
// that is unknown or repeated, since ignoring one could change who may read. The
// field "version" is optional, and is 1.
//
// It also reads a specification for Cosmian's KMS, where "::<" marks an ordered dimension:
//
//	{"Role": ["Medic", "Pilot"], "Clearance::<": ["Public", "Secret::+"]}
func ParseStructure(data []byte) (*Structure, error) {
	text, err := decode.Text(data)
	if err != nil {
		return nil, fmt.Errorf("structure: %w", err)
	}
	if len(bytes.TrimSpace(text)) == 0 {
		return nil, errors.New("structure: the file is empty")
	}
	if err := checkVersion(text); err != nil {
		return nil, fmt.Errorf("structure: %w", err)
	}
	r := jsonReader{json.NewDecoder(bytes.NewReader(text))}
	read := r.ownDimensions
	if isCosmian(jsonReader{json.NewDecoder(bytes.NewReader(text))}) {
		read = r.cosmianDimensions
	}
	dimensions, err := r.file(read)
	if err != nil {
		rest := text[r.InputOffset():]
		_, syntax := errors.AsType[*json.SyntaxError](err)
		switch next := bytes.TrimLeft(rest, " \t\n"); {
		// From Go 1.27 on, an early end can come as a SyntaxError.
		case errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || syntax && len(next) == 0:
			err = errors.New("the JSON ends too soon")
		case syntax: // the fault is in the next token
			rest = next
			err = fmt.Errorf("not plain JSON, which has no comments or trailing commas: %w", err)
		}
		return nil, fmt.Errorf("structure: line %d: %w", 1+bytes.Count(text[:len(text)-len(rest)], []byte("\n")), err)
	}
	s, err := NewStructure(dimensions...)
	if err != nil {
		return nil, fmt.Errorf("structure: %w", err)
	}
	return s, nil
}

const structureVersion = 1

// checkVersion looks ahead, since a later version may have fields that this one
// would call unknown. It leaves every other fault to the reading proper.
func checkVersion(text []byte) error {
	var file struct{ Version float64 }
	if json.Unmarshal(text, &file) == nil && file.Version > structureVersion {
		return fmt.Errorf("the file has format version %v, and this program reads version %d", file.Version, structureVersion)
	}
	return nil
}

// jsonReader walks tokens because json.Unmarshal keeps the last of two fields
// of one name, and reports wrong types in Go's terms.
type jsonReader struct{ *json.Decoder }

func (r jsonReader) ownDimensions() (dimensions []Dimension, err error) {
	err = r.object([]string{"dimensions", "version"}, func(field string) error {
		if field == "version" {
			if v, err := next[float64](r, "the number 1"); err != nil || v == structureVersion {
				return err
			}
			return errors.New("expected the number 1")
		}
		return r.group('[', "a list of dimensions", func() error {
			d, err := r.dimension()
			dimensions = append(dimensions, d)
			return err
		})
	})
	return dimensions, err
}

func (r jsonReader) file(read func() ([]Dimension, error)) ([]Dimension, error) {
	dimensions, err := read()
	if err != nil {
		return nil, err
	}
	if _, err := r.Token(); !errors.Is(err, io.EOF) {
		return nil, errors.New("text follows the closing brace")
	}
	if len(dimensions) == 0 {
		return nil, errors.New(`"dimensions" is missing or empty`)
	}
	return dimensions, nil
}

func (r jsonReader) dimension() (d Dimension, err error) {
	err = r.object([]string{"name", "ordered", "values"}, func(field string) (err error) {
		switch field {
		case "name":
			d.Name, err = r.unmarkedName("a name in quotes")
		case "ordered":
			d.Ordered, err = next[bool](r, "true or false, without quotes")
		case "values":
			err = r.group('[', "a list of values", func() error {
				name, err := r.unmarkedName("a value in quotes")
				d.Values = append(d.Values, Value{Name: name})
				return err
			})
		}
		return err
	})
	if err == nil && len(d.Values) == 0 {
		err = fmt.Errorf(`dimension %s has no "values"`, quote(d.Name))
	}
	return d, err
}

// name refuses control characters, which in a file are debris from an export and
// would make a name that nobody can type.
func (r jsonReader) name(what string) (string, error) {
	name, err := next[string](r, what)
	if name = strings.TrimSpace(name); strings.ContainsFunc(name, unicode.IsControl) {
		return "", fmt.Errorf("the name %q holds a control character", name)
	}
	return name, err
}

func (r jsonReader) object(fields []string, value func(field string) error) error {
	var seen []string
	return r.group('{', fmt.Sprintf("an object with the fields %q", fields), func() error {
		field, err := next[string](r, "a field name")
		switch {
		case err != nil:
			return err
		case !slices.Contains(fields, field):
			return fmt.Errorf("unknown field %q; expected one of %q", field, fields)
		case slices.Contains(seen, field):
			return fmt.Errorf("field %q appears twice", field)
		}
		seen = append(seen, field)
		return value(field)
	})
}

func (r jsonReader) group(open json.Delim, what string, item func() error) error {
	if got, err := next[json.Delim](r, what); err != nil {
		return err
	} else if got != open {
		return fmt.Errorf("expected %s", what)
	}
	for r.More() {
		if err := item(); err != nil {
			return err
		}
	}
	_, err := r.Token()
	return err
}

func next[T string | bool | float64 | json.Delim](r jsonReader, what string) (T, error) {
	token, err := r.Token()
	value, ok := token.(T)
	if err == nil && !ok {
		err = fmt.Errorf("expected %s", what)
	}
	return value, err
}
