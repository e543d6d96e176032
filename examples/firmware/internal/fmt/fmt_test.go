package fmt_test

import (
	"errors"
	"fmt"
	"io"
	"math"
	"strings"
	"testing"
	"time"

	small "github.com/tarn/tarn/examples/firmware/internal/fmt"
)

type (
	code uint8
	name string
	// A hidden is a secret that keeps itself out of the standard package's output.
	hidden string
)

func (hidden) Format(small.State, rune) {}

func TestPrintsAsTheStandardPackageDoes(t *testing.T) {
	for format, operands := range map[string][]any{
		"plain, 100%% so":   {},
		"%d %v %x %d %d":    {0, -7, uint16(0xbeef), int64(math.MinInt64), uint64(math.MaxUint64)},
		"%d.%02d %04d %4d":  {code(4), 4, -12, -12},
		"%s, %v, %q":        {"a", io.EOF, "é\x1b[2J\n\xff"},
		"%.2s %.3q %.0s":    {"héllo", "héllo", "gone"},
		"h'%x' %.2x %x end": {[]byte{0, 255}, []byte{1, 2, 3}, []byte(nil)},
		"%s %q %v %d %.3s":  {name("a"), time.May, time.Unix(0, 0).UTC(), time.May, time.January},
		"%v %t":             {true, false},
	} {
		if got, want := small.Sprintf(format, operands...), fmt.Sprintf(format, operands...); got != want {
			t.Errorf("%q gave %q, want %q", format, got, want)
		}
	}
	operands := []any{1, 2, "a", "b", 3, io.EOF}
	if got, want := small.Sprint(operands...)+small.Sprintln(operands...), fmt.Sprint(operands...)+fmt.Sprintln(operands...); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestMarksWhatItCannotPrint(t *testing.T) {
	type secret struct{ key string }
	for _, tc := range []struct {
		format  string
		operand any
		want    string
	}{
		{"%.1f °C", 21.5, "%!f °C"}, {"%v", secret{"key"}, "%!v"}, {"%s", hidden("key"), "%!s"}, {"%v", nil, "%!v"},
		{"%v", (*time.Time)(nil), "%!v"},
		{"%+d", 1, "%!d"}, {"%c", 'a', "%!c"}, {"%8s", "a", "%!s"}, {"%v", []byte{1}, "%!v"}, {"%d %d", 1, "1 %!d"}, {"%", 1, "%!?"},
	} {
		if got := small.Sprintf(tc.format, tc.operand); got != tc.want {
			t.Errorf("%q of %v gave %q, want %q", tc.format, tc.operand, got, tc.want)
		}
	}
}

// The directives are those that the device's packages use.
func TestNothingPrintsOtherwiseWithoutAMark(t *testing.T) {
	operands := []any{0, -1, code(200), uint64(math.MaxUint64), "", "é\n", name("a"), []byte{1, 2}, true, io.EOF, time.May, 1.5, []string{"a"}}
	for format := range strings.FieldsSeq("%d %v %s %q %x %T %t %02d %#02x %.64q %.8s %.32x") {
		for _, operand := range operands {
			got, want := small.Sprintf(format, operand), fmt.Sprintf(format, operand)
			if got != want && got != "%!"+format[len(format)-1:] {
				t.Errorf("%s of %#v gave %q, want %q", format, operand, got, want)
			}
		}
	}
}

func TestOnlyTheOperandsOfPercentWAreWrapped(t *testing.T) {
	a, b := errors.New("a"), errors.New("b")
	for _, format := range []string{"%d: %v, %v", "%d: %w, %v", "%d: %v, %w", "%d: %w, %w"} {
		got, want := small.Errorf(format, 1, a, b), fmt.Errorf(format, 1, a, b)
		if got.Error() != want.Error() || errors.Is(got, a) != errors.Is(want, a) || errors.Is(got, b) != errors.Is(want, b) {
			t.Errorf("%q gave %#v, want %#v", format, got, want)
		}
	}
}
