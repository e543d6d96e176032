// Package godebug takes the place of the standard library's internal/godebug in a
// firmware's build. A microcontroller has no environment, so every setting has its default.
//
// Knowing that, TinyGo drops the self-tests of FIPS 140 mode. It also builds the
// libraries' maps as it compiles, and drops those that nothing reads.
package godebug

// A Setting is one that the variable GODEBUG could change.
type Setting struct{}

// New returns the setting with a name.
func New(string) *Setting { return new(Setting) }

// Value returns the empty string, which selects the default.
func (*Setting) Value() string { return "" }

// IncNonDefault would count a use of another value.
func (*Setting) IncNonDefault() {}
