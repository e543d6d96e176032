// Package downlink lets a backend queue commands at a gateway, for a device that takes them
// when it is awake and acknowledges each.
//
// A command is delivered at least once, in the order of sending, and has an ID by which a
// device can tell a repeat. Neither end keeps any state of its own.
//
// A queue is a prefix of names. Commands and acknowledgements are plain objects under it:
//
//	PREFIX/commands/ID.RANK.RANDOM                   written and deleted by the backend
//	PREFIX/acks/ID.RANK.RANDOM.{done|failed}.RANDOM  written and deleted by the device
//
// Commands are ordered by their time at the gateway in microseconds, or by RANK if that is
// greater. A backend sets it past its last command, so a clock that is set back reorders nothing.
//
// Each end heeds only what the gateway says that the other's key wrote, and nobody can take
// a name in advance. So other peers can neither forge nor block, even if the rules let them
// write there. They can read, as can the gateway, unless the data is sealed; and the gateway
// can forge, unless it is signed.
//
// Every call waits out outages as the client's [coap.Patience] says.
package downlink

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/tarn/tarn/gateway"
)

// The limits of a command's data and of its outcome's output, in bytes.
const (
	MaxData   = gateway.MaxEntrySize
	MaxOutput = 64 << 10
)

// MaxQueued is the most commands that a backend can have in a queue, acknowledged or not.
// Each end reads the list of them all.
const MaxQueued = 1000

// A Command is what a device is to do.
type Command struct {
	ID   string
	Data []byte
}

// An Outcome is what a device says of a command that it has dealt with.
type Outcome struct {
	// Failed means that it could not do so. Such a command does not come again either.
	Failed bool
	// Output is cut to [MaxOutput] bytes.
	Output []byte
}

const (
	commandsPrefix = "commands/"
	acksPrefix     = "acks/"

	done   = "done"
	failed = "failed"
)

// idPattern keeps an ID safe in a name, a file's name and a program's environment.
var idPattern = regexp.MustCompile(`\A[A-Za-z0-9_-]{1,32}\z`)

// CheckID refuses an ID that [Backend.Send] would.
func CheckID(id string) error {
	if !idPattern.MatchString(id) {
		return fmt.Errorf("a command's id has 1 to 32 letters, digits, hyphens and underscores, unlike %.40q", id)
	}
	return nil
}

// SignedName returns the name for a signature of a command to bind, as in [abe.Binding]. It ties
// the command to its queue and its ID.
func SignedName(queue, id string) string {
	return gateway.TargetOf(prefixOf(queue) + commandsPrefix + id)
}

func prefixOf(queue string) string { return strings.TrimSuffix(queue, "/") + "/" }
