package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/tarn/tarn/cmd/tarn/internal/inout"
	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/edhoc"
)

// Exit statuses. Scripts depend on them.
const (
	exitDone    = 0
	exitFailed  = 1
	exitUsage   = 2
	exitRefused = 3
)

// errReported ends a command that has itself printed why it failed.
var errReported = errors.New("the failure has been reported")

// A statusError sets the exit status of the error that it wraps.
type statusError struct {
	error
	status int
}

func (e *statusError) Unwrap() error { return e.error }

// A hintError adds advice to the error that it wraps.
type hintError struct {
	error
	hint string
}

func (e *hintError) Unwrap() error { return e.error }

func withStatus(err error, status int) error {
	if err == nil {
		return nil
	}
	return &statusError{err, status}
}

// usagef returns an error for a command line that cannot be right.
func usagef(format string, args ...any) error {
	return withStatus(fmt.Errorf(format, args...), exitUsage)
}

// refused marks err as a refusal: a peer is not trusted, access is denied, or
// a key does not open an object. It returns nil if err is nil.
func refused(err error) error { return withStatus(err, exitRefused) }

// withHint adds what to try next to err. It returns nil if err is nil.
func withHint(err error, format string, args ...any) error {
	if err == nil {
		return nil
	}
	return &hintError{err, fmt.Sprintf(format, args...)}
}

// inFile puts a file's name before err. It returns nil if err is nil.
func inFile(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", name, err)
}

// explainOutput adds a status and a hint to the refusals that any command's output can meet.
func explainOutput(err error) error {
	if _, ok := errors.AsType[*inout.OverwriteError](err); ok {
		return withHint(withStatus(err, exitUsage), "write to another file")
	}
	if errors.Is(err, inout.ErrNotText) {
		return withHint(err, "name a file with --out, or send the output down a pipe")
	}
	return err
}

// explainHandshake adds the hint for a handshake whose two sides are set up differently.
func explainHandshake(cmd *cobra.Command, err error) error {
	untried, mayFit := errors.AsType[*coap.UntriedError](err)
	_, fromPeer := errors.AsType[*edhoc.PeerError](err)
	switch {
	case errors.Is(err, coap.ErrOwnCredential):
		return withHint(err, `if the clock is right, have the CA run "tarn renew NAME.cred --issuer CA.key", and then run "tarn renew NAME.key --from NAME.cred" here`)
	case mayFit:
		return withHint(err, "add --profile %v, if that is what the peer is meant to use", untried.Profiles[0])
	case errors.Is(err, coap.ErrNoMessage4):
		return withHint(err, "give --message-4 to both sides, or to neither")
	case errors.Is(err, coap.ErrCombineRefused):
		return withHint(err, "add --combine never; a refusal can be forged, so %s", lookFirst)
	case errors.Is(err, coap.ErrUnverified) && !errors.Is(err, coap.ErrOutcomeUnknown):
		return withHint(err, "compare the peer's OSCORE keys with those that --keylog writes, and see that it protects its responses")
	case fromPeer && cmd.Flags().Changed("grease"):
		return withHint(err, "if it works without --grease, the peer does not ignore unknown suites or EAD items as it must")
	}
	return err
}

// report prints the error that ended cmd and returns the exit status.
func report(cmd *cobra.Command, err error) int {
	if errors.Is(err, errReported) {
		return exitFailed
	}
	err = explainHandshake(cmd, explainOutput(err))
	status := exitFailed
	if e, ok := errors.AsType[*statusError](err); ok {
		status = e.status
	}
	remarkf("error: %v", err)
	if e, ok := errors.AsType[*hintError](err); ok {
		remarkf("hint: %s", e.hint)
	} else if status == exitUsage {
		remarkf("hint: see %q", cmd.CommandPath()+" --help")
	}
	return status
}
