// Package liboqs offers HQC, BIKE and NTRU from an installed liboqs, for experiments.
// None of them is a standard. It needs cgo and the build tag liboqs, and finds the
// library with pkg-config. Without the tag it has no schemes.
//
// The schemes take their randomness from liboqs's own source, which is the operating
// system's, and not from the reader that they are given. A stored private key is the
// public key followed by liboqs's secret key.
//
// liboqs does not claim that BIKE resists chosen ciphertexts, which a key that lasts
// must do. So a BIKE key can be neither exported nor loaded. One made in memory can
// still serve a KEM method, so that it can be measured; give no peer access to such a key.
//
// liboqs 0.15 leaves HQC out unless asked, because of a security flaw in that version
// of the scheme. Later releases have a new version under other names, which is not offered.
//
// All schemes and keys of this package are safe for concurrent use.
package liboqs

// Names returns the algorithms that Schemes has if the library does, as liboqs 0.15 names them.
func Names() []string {
	// Key files hold the numbers that follow from this order, so add only at the end.
	return []string{
		"HQC-128", "HQC-192", "HQC-256",
		"BIKE-L1", "BIKE-L3", "BIKE-L5",
		"NTRU-HPS-2048-509", "NTRU-HPS-2048-677", "NTRU-HPS-4096-821", "NTRU-HPS-4096-1229", "NTRU-HRSS-701", "NTRU-HRSS-1373",
	}
}
