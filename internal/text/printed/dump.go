package printed

import (
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/tarn/tarn/internal/text/decode"
)

var (
	// dumpStart matches an offset of zero that is set apart from the bytes, and not one of their groups.
	dumpStart = regexp.MustCompile(`^\s*(?:(?:0x)?0{4,16}(?::\s|\s+-\s|\s+[[:xdigit:]]{2}(?:\s|$))|0{6,7} +[[:xdigit:]]{4}\s)`)
	offset    = regexp.MustCompile(`^(?:0x)?([[:xdigit:]]{4,16})(:|\s+-|\s|$)`)
	// group matches bytes up to a space, or up to the dash that OpenSSL puts in mid-row.
	group = regexp.MustCompile(`^[\s-]*((?:[[:xdigit:]]{2})+)\b`)

	// label ends at the last ":", "=" or ")" that does not stand between two bytes.
	label = regexp.MustCompile(`^.*(?:[:)](?:\s|$)|=)|^(?:\w*[g-zG-Z_]){2}\w*:`)
	// stated matches the length in a label, as in "(32 bytes)" or "size 32".
	stated  = regexp.MustCompile(`(?i)\b(\d+) bytes\b|(?:\b|_)(?:size|len|length)\b[ :=]*(\d+)`)
	hexRun  = regexp.MustCompile(`(?:[[:xdigit:]]{2}[ :]?){8}`)
	hexWord = regexp.MustCompile(`\b[[:xdigit:]]{2}\b|[[:xdigit:]]{8}`)
)

// maxRow is the most bytes in a row that has them as text too. It is xxd's limit.
const maxRow = 256

func isDump(text string) bool { return dumpStart.MatchString(text) }

// dump reads rows that each begin with their offset, as xxd, hexdump -C, od -tx1,
// tcpdump and Wireshark print them. A row "*" repeats the one before it.
func dump(text string) (data []byte, _ error) {
	var last []byte
	base, repeat, number := 16, false, 0
	for line := range strings.Lines(text) {
		number++
		line = strings.TrimSpace(line)
		if line == "" || line == "*" {
			repeat = repeat || line == "*"
			continue
		}
		found := offset.FindStringSubmatch(line)
		if found == nil {
			return nil, fmt.Errorf("line %d of the dump does not begin with an offset", number)
		}
		if len(found[1]) == 7 && found[2] != ":" { // od's default
			base = 8
		}
		at, err := strconv.ParseInt(found[1], base, 0)
		for repeat && len(last) > 0 && int64(len(data)) < min(at, maxSize) {
			data = append(data, last...)
		}
		if err != nil || at != int64(len(data)) {
			return nil, fmt.Errorf("the offset in line %d of the dump does not follow from the lines before it", number)
		}
		r, ok := readRow(line[len(found[0]):])
		switch {
		case !ok:
			return nil, fmt.Errorf(`line %d of the dump is not bytes in order, with or without their text; "xxd -p" prints them plainly`, number)
		case r.words && !r.text && found[2] != ":":
			return nil, errors.New(`it is a dump of words, as plain hexdump and od print, whose byte order is the machine's; use "hexdump -C" or "xxd -p"`)
		}
		data, last, repeat = append(data, r.data...), r.data, false
	}
	if repeat {
		return nil, errors.New(`the dump ends in "*", which hides its length; "xxd -p" prints every byte`)
	}
	return data, nil
}

// A row is one line of bytes.
type row struct {
	data []byte
	// words says that a group has several bytes, and text that a column shows them as characters.
	words, text bool
}

// readRow tells a column of text from more bytes by checking that it shows those before it.
func readRow(line string) (r row, ok bool) {
	for line = strings.TrimSpace(line); line != ""; {
		setApart := strings.HasPrefix(line, "  ") || strings.HasPrefix(line, " |") || line[0] == '\t'
		if setApart && len(r.data) <= maxRow && len(line) <= 4*maxRow && shows(strings.TrimSpace(line), r.data) {
			r.text = true
			break
		}
		found := group.FindStringSubmatch(line)
		if found == nil {
			return r, false
		}
		r.data, _ = hex.AppendDecode(r.data, []byte(found[1])) // the pattern has checked it
		r.words = r.words || len(found[1]) > 2
		line = line[len(found[0]):]
	}
	return r, true
}

// shows compares only visible ASCII, since tools differ in what they put for the rest.
func shows(column string, data []byte) bool {
	visible := func(text []byte) (kept []byte) {
		for _, c := range text {
			if ' ' < c && c <= '~' && c != '.' {
				kept = append(kept, c)
			}
		}
		return kept
	}
	got, want := string(visible([]byte(column))), string(visible(data))
	return got == want || got == "|"+want || got == "|"+want+"|" || got == ">"+want+"<"
}

// logged reads hexadecimal or a dump that follows a label, on its line or on the next ones.
func logged(text string) ([]byte, error) {
	first, rest, _ := strings.Cut(strings.TrimSpace(text), "\n")
	heading := label.FindString(first)
	if heading == "" {
		return nil, ErrNoBytes
	}
	if at := stated.FindStringIndex(first); at != nil && at[0] < len(heading) && len(heading) < at[1] {
		heading = first[:at[1]] // The 32 of "len=32" is no byte.
	}
	body := first[len(heading):] + "\n" + rest
	data, ok := rows(body)
	if !ok && !hexWord.MatchString(first[len(heading):]) { // the label goes on, as in Zephyr's "<inf> main: key"
		heading, body = first, rest
		data, ok = rows(body)
	}
	var err error
	switch {
	case hexRun.MatchString(heading) && ok && len(data) > 0:
		return nil, errors.New("its first line has several values; of a log, keep one")
	case isDump(body):
		data, err = dump("\n" + strings.TrimPrefix(body, "\n"))
	case !ok && label.MatchString(strings.TrimSpace(rest)) && hexWord.MatchString(rest):
		return nil, errors.New(`several of its lines have a label; keep the lines of one value, and remove their labels with "sed 's/.*: //' FILE"`)
	case !ok || len(data) == 0:
		return nil, ErrNoBytes
	}
	if length := stated.FindStringSubmatch(heading); length != nil && err == nil {
		err = checkLength(length[1]+length[2], data)
	}
	return data, err
}

func rows(text string) (data []byte, ok bool) {
	for line := range strings.Lines(text) {
		r, ok := readRow(line)
		if !ok {
			var err error
			r.data, err = decode.Hex(line)
			if err != nil {
				return nil, false
			}
		}
		data = append(data, r.data...)
	}
	return data, true
}
