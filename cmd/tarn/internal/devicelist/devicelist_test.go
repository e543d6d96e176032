package devicelist

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/tarn/tarn/internal/test/must"
)

var columns = []Column{{Headings: []string{"name", "device name"}}, {Headings: []string{"attributes"}, Optional: true}}

func summary(l List) string {
	var rows []string
	for _, r := range l.Rows {
		rows = append(rows, strings.TrimSuffix(strings.Join(r.Cells, "="), "="))
	}
	return strings.Join(rows, "|")
}

func asUTF16(text string) string {
	b := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(text)) {
		b = append(b, byte(unit), byte(unit>>8))
	}
	return string(b)
}

func TestListsAsSpreadsheetsSaveThem(t *testing.T) {
	const both, names = "kühl=A::b, C::d|007", "kühl|007"
	for text, want := range map[string]string{
		"name,attributes\nkühl,\"A::b, C::d\"\n007,\n":                           both,
		"\ufeffName;Attributes\r\nkühl;A::b, C::d\r\n;\r\n\r\n007;\r\n":          both,
		asUTF16("site\tDevice_Name\tattributes\r\n\tkühl\tA::b, C::d\r\nx\t007"): both,
		"sep=;\nattributes;name\nA::b, C::d;kühl\n;007\n":                        both,
		"Our fleet,\n,\n name , attributes\n kühl , \"A::b, C::d\"\n007\n":       both,
		"name\nkühl\nname\n007\nkühl\n":                                          names,
		"kühl\r007\r":                                                            names,
		"\"kühl\",,\n007,,\n":                                                    names,
	} {
		if list, err := Parse([]byte(text), columns...); err != nil || summary(list) != want {
			t.Errorf("%q gives %q, error %v", text, summary(list), err)
		}
	}
}

func TestDoubtfulListIsRefusedWithItsCause(t *testing.T) {
	for text, want := range map[string]string{
		"":                               "no devices",
		"name\n\n":                       "no devices",
		"PK\x03\x04":                     "workbook",
		"k\xfchl\n":                      "CSV UTF-8",
		"serial,site\n1,north\n":         `none is headed "name"`,
		"a\nb;c\n":                       "line 2: it has 2 cells",
		"a\nname\nb\n":                   "line 1 above it may be a device",
		"name,Name\na,b\n":               "two columns",
		"name,attributes\na,A::b,C::d\n": "put quotes",
		"name,site\n,north\n":            `line 2: its "name" is empty`,
		"name,site\na,north\na,south\n":  "also on line 2",
		"kühl\nKU\u0308HL\n":             "also on line 1",
		"a\n\"b\nc\n":                    "line 2",
		"\"a\nb\"\n":                     "line break",
		"a\u200b\n":                      "invisible",
		"a\n```\n":                       "markup",
		"a\n#N/A\n":                      "formula",
		"3.56938E+14\n":                  "rounded",
		strings.Repeat("a\n", MaxRows+2): "split it",
	} {
		_, err := Parse([]byte(text), columns...)
		must.Fail(t, err, want)
	}
	_, err := Parse([]byte("a\nb\n"), Column{Headings: []string{"serial"}, Named: true})
	must.Fail(t, err, `no column is headed "serial"`)
}

func TestEveryFaultIsCountedAndTheFirstAreShown(t *testing.T) {
	_, err := Parse([]byte(strings.Repeat("#\n", 25)), columns...)
	if faults, ok := errors.AsType[*Faults](err); !ok || len(faults.Lines()) != maxFaults || fmt.Sprint(err) != "25 rows cannot be used" {
		t.Errorf("got %v", err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte("title\nname;attributes\n\"a\";b\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		list, _ := Parse(data, columns...)
		seen := map[string]bool{"": true}
		for _, r := range list.Rows {
			if seen[Fold(r.Cells[0])] {
				t.Errorf("the name %q is empty or repeated", r.Cells[0])
			}
			seen[Fold(r.Cells[0])] = true
		}
	})
}
