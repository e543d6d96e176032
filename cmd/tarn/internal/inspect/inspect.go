// Package inspect explains Tarn's files, and EDHOC and OSCORE messages, for "tarn
// inspect". It shows no secret, and quotes nothing of what it does not recognise.
package inspect

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"text/tabwriter"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/authority"
	"github.com/tarn/tarn/cmd/tarn/internal/guard"
	"github.com/tarn/tarn/edhoc/cred/keyfile"
	"github.com/tarn/tarn/internal/file/wholefile"
	"github.com/tarn/tarn/internal/text/decode"
	"github.com/tarn/tarn/internal/text/escape"
	"github.com/tarn/tarn/internal/text/printed"
)

// maxUnmarked limits a file that has no mark at its start. Sealed objects stream, and have no limit.
const maxUnmarked = 64 << 20

// ErrUnknown reports input that is nothing that this package knows.
var ErrUnknown = errors.New("not a file of Tarn's, nor an EDHOC or OSCORE message")

// A Section explains one thing. A file or a datagram may hold several.
type Section struct {
	Title string `json:"title"`
	Lines []Line `json:"lines,omitempty"`
}

// A Line is one fact, or one field of a message.
type Line struct {
	Name string `json:"name"`
	// Size is zero unless the line is a field.
	Size  int    `json:"size,omitempty"`
	Value string `json:"value"`
}

func (s *Section) add(name, format string, args ...any) {
	s.Lines = append(s.Lines, Line{Name: name, Value: fmt.Sprintf(format, args...)})
}

// Write prints sections for a person.
func Write(w io.Writer, sections []Section) error {
	var aligned bytes.Buffer
	columns := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, s := range sections {
		fmt.Fprintln(columns, escape.Line(s.Title))
		for _, l := range s.Lines {
			size := ""
			if l.Size > 0 {
				size = fmt.Sprintf("%5d B  ", l.Size)
			}
			fmt.Fprintf(columns, "  %s\t%s%s\n", escape.Line(l.Name), size, escape.Line(l.Value))
		}
	}
	_ = columns.Flush() // a buffer takes everything
	for line := range strings.Lines(aligned.String()) {
		if _, err := fmt.Fprintln(w, strings.TrimRight(line, " \n")); err != nil {
			return err
		}
	}
	return nil
}

// Operand explains a file, a folder or, if no file has that name, hexadecimal. It
// also returns what to call the operand, which for hexadecimal may be a key.
func Operand(operand string, hint Hint) (sections []Section, name string, err error) {
	const longerThanAnyName = 255
	_, absent := os.Lstat(operand)
	_, notHex := printed.Bytes(operand)
	switch {
	case absent == nil:
	case notHex == nil:
		sections, err = Reader(strings.NewReader(operand), -1, hint)
		return sections, "the hexadecimal", err
	case len(operand) > longerThanAnyName || len(operand) > 8 && strings.Trim(operand, "0123456789abcdefABCDEF") == "":
		return nil, "the argument", fmt.Errorf("it is neither a file nor hexadecimal: %w", notHex)
	}
	sections, err = Path(operand, hint)
	return sections, operand, err
}

// Path explains a file, or each file in a folder in one line. Beside an error
// comes whatever could be told before it.
func Path(path string, hint Hint) ([]Section, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }() // it was only read
	if info, err := f.Stat(); err == nil && info.IsDir() {
		return folder(path)
	}
	return explain(f, wholefile.Remaining(f), path, hint)
}

// Reader is Path for a stream of size bytes, or of -1 if that is not known.
func Reader(src io.Reader, size int64, hint Hint) ([]Section, error) {
	return explain(src, size, "", hint)
}

func folder(dir string) ([]Section, error) {
	entries, err := os.ReadDir(dir)
	s := Section{Title: fmt.Sprint("folder with ", count(len(entries), "item"))}
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		info, err := os.Stat(path)
		var found []Section
		switch {
		case err != nil:
		case info.IsDir():
			found = []Section{{Title: "folder"}}
		case !info.Mode().IsRegular():
			err = errors.New("not a plain file")
		default:
			found, err = Path(path, Hint{})
		}
		if err != nil {
			found = []Section{{Title: "(" + err.Error() + ")"}}
		}
		s.add(entry.Name(), "%s", found[0].Title)
	}
	return []Section{s}, err
}

func explain(src io.Reader, size int64, path string, hint Hint) ([]Section, error) {
	r := bufio.NewReader(src)
	start, err := r.Peek(64)
	switch kind, sealing := abe.KindOf(start); {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, err
	case len(start) == 0:
		return nil, errors.New("it is empty")
	case sealing && (kind == abe.KindObject || kind == abe.KindSignedObject):
		return sealedObject(r)
	case sealing && kind == abe.KindSignedClear:
		return signedFile(r)
	case sealing && kind == abe.KindSeries:
		return series(r)
	case sealing:
		data, err := wholefile.ReadFrom(r, size, authority.MaxKeyFile, nil)
		if err != nil {
			return nil, err
		}
		return sealingKey(data)
	case guard.IsDatabase(start):
		return database(path)
	}
	for _, f := range marked {
		if bytes.HasPrefix(start, []byte(f.magic)) {
			return []Section{f.Section}, nil
		}
	}
	data, err := wholefile.ReadFrom(r, size, maxUnmarked, nil)
	if err != nil {
		return nil, err
	}
	return other(data, path, hint)
}

// other explains what has no mark at its start. Keys are tried before messages,
// so that none is ever shown as the fields of one.
func other(data []byte, path string, hint Hint) ([]Section, error) {
	sections, keyErr := identities(data)
	if keyErr == nil {
		return sections, nil
	}
	text, err := decode.Text(data)
	text = bytes.TrimSpace(text)
	if bytes.HasPrefix(text, []byte("{")) {
		if sections, err := jsonFile(text); !errors.Is(err, ErrUnknown) {
			return sections, err
		}
	}
	switch {
	case !errors.Is(keyErr, keyfile.ErrUnrecognised) || bytes.Contains(text, []byte("-----BEGIN")):
		return nil, keyErr
	case err != nil:
		return messageOrBareKey(data, hint, keyErr)
	}
	decoded, notBytes := printed.Bytes(string(text))
	if notBytes == nil {
		data = decoded
	}
	if sections, err = messageOrBareKey(data, hint, keyErr); errors.Is(err, ErrUnknown) {
		sections, err = plainText(text, path)
	}
	if err != nil && notBytes != nil && !errors.Is(notBytes, printed.ErrNoBytes) && !json.Valid(text) {
		return nil, notBytes
	}
	return sections, err
}

// messageOrBareKey does not show what may be a key as the fields of a malformed message,
// unless the hint says that it is one.
func messageOrBareKey(data []byte, hint Hint, keyErr error) ([]Section, error) {
	sections, err := Message(data, hint)
	if err != nil && hint == (Hint{}) && errors.Is(keyErr, keyfile.ErrBareBytes) {
		return nil, fmt.Errorf("it may be a key (for a malformed message, give --message): %w", keyErr)
	}
	return sections, err
}

func count[N int | int64](n N, thing string) string {
	if n == 1 {
		return "1 " + thing
	}
	return fmt.Sprintf("%d %ss", n, thing)
}
