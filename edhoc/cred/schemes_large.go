//go:build !tarn_small

package cred

import (
	"github.com/tarn/tarn/kem/liboqs"
	"github.com/tarn/tarn/sig/slhdsa"
)

// largeSchemes are those that firmware does not even import, since an import
// brings a package's start-up code with it.
func largeSchemes() Schemes { return Schemes{liboqs.Schemes(), slhdsa.Schemes()} }
