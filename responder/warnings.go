package responder

import (
	"fmt"
	"slices"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/coap/endpoint"
	"github.com/tarn/tarn/edhoc/cred"
)

// maxBlocks is as many as one transfer can number (RFC 7959, Section 2.2).
const maxBlocks = 1 << 20

// doubts describes the settings that can be used, but may not do what they seem to.
func (c Config) doubts(identity endpoint.Identity) []string {
	warnings := slices.Concat(c.warnings, c.rules().Warnings())
	if most := int64(c.BlockSize) * maxBlocks; c.Limits.Body > most {
		warnings = append(warnings, fmt.Sprintf("limits: object-size is %d, but blocks of %d bytes carry %d at most", c.Limits.Body, c.BlockSize, most))
	}
	if identity.PreShared && len(c.Trust) > 0 {
		warnings = append(warnings, "every key is pre-shared, so the peer of each is let in whatever trust holds")
	}
	for _, pattern := range c.idlePatterns(identity) {
		warnings = append(warnings, fmt.Sprintf("the rules name the peer %q, which matches no trusted credential", pattern))
	}
	return warnings
}

// idlePatterns returns the patterns in the rules that no trusted peer can match.
// That is no error, as a device may be trusted after its rule is written.
func (c Config) idlePatterns(identity endpoint.Identity) []string {
	preShared := identity.EDHOC != nil && slices.ContainsFunc(identity.EDHOC.Keys(), func(k *cred.Key) bool { return k.PSK() != nil })
	if preShared || len(c.Contexts) > 0 || identity.Trust.Empty() {
		return nil // the trusted credentials do not list the peers
	}
	var peers []*coap.Peer
	for _, trusted := range identity.Trust.Credentials() {
		peers = append(peers, &coap.Peer{ID: trusted.Fingerprint().String(), Name: trusted.Name(), Credential: trusted})
	}
	return slices.DeleteFunc(c.rules().Unmatched(peers), func(pattern string) bool {
		_, err := identity.Trust.Expect(pattern)
		return err == nil // a trusted CA may issue any name
	})
}
