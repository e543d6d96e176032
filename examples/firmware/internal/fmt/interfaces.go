package fmt

import "io"

// These let code that implements the standard package's interfaces compile. Only String is called.
type (
	// A Stringer describes itself.
	Stringer interface{ String() string }

	// A Formatter prints itself.
	Formatter interface{ Format(State, rune) }

	// A State is what a Formatter prints to.
	State interface {
		io.Writer
		Width() (int, bool)
		Precision() (int, bool)
		Flag(int) bool
	}

	// A Scanner reads itself.
	Scanner interface{ Scan(ScanState, rune) error }

	// A ScanState is what a Scanner reads from.
	ScanState interface {
		io.Reader
		io.RuneScanner
		SkipSpace()
		Token(skipSpace bool, accept func(rune) bool) ([]byte, error)
		Width() (int, bool)
	}
)
