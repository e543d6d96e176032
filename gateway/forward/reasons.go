package forward

import (
	"fmt"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/gateway/feed"
)

// firstFailure is the lowest reason code that is no success (MQTT 5.0, Section 2.4).
const firstFailure = 0x80

// lastingReasons are the reason codes that waiting does not mend.
var lastingReasons = map[byte]struct {
	text      string
	ofMessage bool // the broker may take another
}{
	0x01: {text: "it does not speak MQTT 5"}, // the answer of version 3.1.1
	0x81: {text: "malformed packet"},
	0x82: {text: "protocol error"},
	0x84: {text: "it does not speak MQTT 5"},
	0x85: {text: "the client id is not valid"},
	0x86: {text: "bad user name or password"},
	0x87: {text: "not authorized"},
	0x8a: {text: "banned"},
	0x8c: {text: "bad authentication method"},
	0x90: {text: "the topic is not valid", ofMessage: true},
	0x95: {text: "packet too large", ofMessage: true},
	0x99: {text: "the payload is not valid", ofMessage: true},
	0x9b: {text: "QoS 1 is not supported"},
	0x9d: {text: "the server has moved, and readings follow no redirect"},
}

// reasonError leaves out the broker's own words, which could repeat a credential or a reading.
func reasonError(did string, code byte) error {
	err := fmt.Errorf("the broker %s with reason code %#02x", did, code)
	switch reason, lasting := lastingReasons[code]; {
	case !lasting:
		return coap.TryLater(err)
	case reason.ofMessage:
		return fmt.Errorf("%w: %w: %s", feed.ErrRejected, err, reason.text)
	default:
		return fmt.Errorf("%w: %s", err, reason.text)
	}
}
