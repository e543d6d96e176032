//go:build !liboqs

package liboqs

import "github.com/tarn/tarn/kem"

// Schemes returns those of Names that the installed liboqs has: none, in this build.
func Schemes() []kem.Scheme { return nil }
