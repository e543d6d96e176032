package keyfile

import (
	"fmt"

	"github.com/tarn/tarn/edhoc/cred/pki"
)

// An unclearPeer is a certificate with CA:TRUE and no key usage. It was taken for
// a peer's, but the user may have meant a CA.
type unclearPeer struct{ subject, path string }

type unclearPeers []unclearPeer

// advice is for [cred.Set.WithAdvice]. It goes by names alone, so that a stranger
// cannot have signatures checked under a key that is no CA's.
func (peers unclearPeers) advice(chain [][]byte) string {
	if chain == nil {
		return adviseDeclaring(peers[0].path)
	}
	for _, der := range chain {
		c, err := pki.ParseCertificate(der)
		if err != nil || selfIssued(c) {
			break
		}
		for _, p := range peers {
			if p.subject == string(c.RawIssuer) {
				return adviseDeclaring(p.path)
			}
		}
	}
	return ""
}

func adviseDeclaring(path string) string {
	return fmt.Sprintf("%s has no key usage, so it counts only as a peer; if it is your CA, and may vouch for any name, trust it as %s",
		path, CAPrefix+path)
}
