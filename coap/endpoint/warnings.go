package endpoint

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred"
)

// idleWarnings names the settings that are given, but change nothing.
func (s Settings) idleWarnings() (warnings []string) {
	if len(s.Keys) == 0 && (s.Send != "" || s.Message4 || s.Reverse || s.Grease) {
		warnings = append(warnings, "send, message-4, reverse and grease are for EDHOC, and have no effect without a key")
	}
	if slices.Contains(s.Methods, "") || slices.Contains(s.Suites, "") {
		warnings = append(warnings, "an empty method or suite stands for the profile's own")
	}
	return warnings
}

// expiryWarnings names the keys that peers will refuse, which they do without
// saying why. It is no error, since our own clock may be the wrong one.
func expiryWarnings(keys []*cred.Key, now time.Time) (warnings []string) {
	for _, key := range keys {
		if err := key.Credential().ValidAt(now); errors.Is(err, cred.ErrClockUnset) {
			return []string{fmt.Sprintf("%v: it says %s, when no certificate is valid", cred.ErrClockUnset, now.UTC().Format(time.RFC3339))}
		} else if err != nil {
			cause := strings.TrimPrefix(err.Error(), cred.ErrUntrusted.Error()+": ")
			warnings = append(warnings, "peers will refuse our credential: "+cause)
		}
	}
	return warnings
}

// trustWarnings says why the only trusted credential is of no use.
func (id Identity) trustWarnings() []string {
	only, err := id.Trust.Expect("")
	if err != nil || len(only) > 1 {
		return nil
	}
	c, profiles := only[0], id.EDHOC.Profiles()
	switch {
	case id.EDHOC.Owns(c.Fingerprint()):
		return []string{fmt.Sprintf("the only trusted credential, %v, is our own; --trust takes the other side's", c)}
	case !slices.ContainsFunc(profiles, func(p edhoc.Profile) bool {
		return p.FitsCredential(c, edhoc.Initiator) || p.FitsCredential(c, edhoc.Responder)
	}):
		return []string{fmt.Sprintf("the only trusted credential, %v, has a key of %s, which fits none of the profiles %v", c, c.Algorithm(), profiles)}
	}
	return nil
}
