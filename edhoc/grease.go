package edhoc

import (
	"crypto/rand"
	"slices"
)

// The values that draft-ietf-lake-edhoc-grease reserves. A recipient does not look
// for them: it ignores them as it does any unknown suite or item that is not critical.
var (
	greaseLabels = [...]int64{160, 41120, 43690, 44975}
	greaseSuites = [...]int64{160, 41120, 43690, -41121}
)

// WithGrease returns config changed to send GREASE (draft-ietf-lake-edhoc-grease),
// which shows whether a peer ignores what it does not know. Every message gets one
// more EAD item, of 9 to 40 random bytes, and an initiator lists a suite that no
// responder supports before its own.
func WithGrease(config Config) Config {
	config.GreaseSuites = []int64{greaseSuites[randomBelow(len(greaseSuites))]}
	send := config.SendEAD
	config.SendEAD = func(c EADContext) (items []EAD, err error) {
		if send != nil {
			items, err = send(c)
		}
		return append(slices.Clip(items), greaseItem()), err
	}
	return config
}

// greaseItem follows the draft's pattern, so that it does not give the implementation away.
func greaseItem() EAD {
	item := EAD{Label: greaseLabels[randomBelow(len(greaseLabels))], Value: make([]byte, 9+randomBelow(32))}
	rand.Read(item.Value)
	return item
}

// randomBelow is uniform for a power of two up to 256.
func randomBelow(n int) int {
	var b [1]byte
	rand.Read(b[:])
	return int(b[0]) % n
}
