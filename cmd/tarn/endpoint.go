package main

import (
	"errors"
	"io/fs"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tarn/tarn/cmd/tarn/internal/inout"
	"github.com/tarn/tarn/coap/endpoint"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/edhoc/cred/keyfile"
	"github.com/tarn/tarn/edhoc/cred/pki"
	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/text/units"
	"github.com/tarn/tarn/oscore/contextfile"
	"github.com/tarn/tarn/store"
)

// Headings under which the help shows the flags that few people need.
const (
	handshakeGroup = "Handshake"
	linkGroup      = "Link"
	debugGroup     = "Logging and debugging"
)

// endpointFlags adds the flags that the initiator and the responder share. What
// s holds becomes their defaults.
func endpointFlags(flags *pflag.FlagSet, s *endpoint.Settings) {
	pathsVar(flags, &s.Keys, "key", "own key `file`, or a folder of them; repeat for several, or for a key and its certificate")
	flags.Var(&pathList{values: &s.Trust, paths: trustPaths}, "trust", "`path` of trusted credentials or a CA, file or folder; ca:FILE for a CA with no key usage; repeat for several")
	pathsVar(flags, &s.Distrust, "distrust", "refuse the key of this credential or CA, or all on this revocation list: a `path` or a fingerprint; repeat for several")
	flags.Var(&pathList{values: &s.Contexts, paths: contextPaths}, "oscore-context", "`path` of a libcoap or aiocoap context, for a peer without EDHOC")

	inGroup(flags, handshakeGroup, func(flags *pflag.FlagSet) {
		flags.StringSliceVar(&s.Profiles, "profile", s.Profiles, "use these `profiles` in place of the keys' own, most preferred first")
		flags.StringSliceVar(&s.Methods, "method", s.Methods, "use this `method` in place of the profile's; NAME=NUMBER renumbers it")
		flags.StringSliceVar(&s.Suites, "suite", s.Suites, "use these cipher `suites`, most preferred first: a name or KEM+SIGNATURE+AEAD+HASH; =NUMBER renumbers one")
		flags.StringVar(&s.Send, "send", s.Send, "present the credential as this `kind`: kid, kccs, x5t or x5chain")
		flags.BoolVar(&s.PostQuantumOnly, "post-quantum-only", s.PostQuantumOnly, "refuse any key, suite or peer that is not post-quantum")
		flags.BoolVar(&s.Message4, "message-4", s.Message4, "end a three-message handshake with message_4; both sides must agree")
		flags.BoolVar(&s.Grease, "grease", s.Grease, "send an unknown suite and unknown EAD items, to test that the peer ignores them")
		flags.BoolVar(&s.Reverse, "reverse", s.Reverse, "let the CoAP server start the handshake; both sides must agree")
		flags.StringVar(&s.Combine, "combine", s.Combine, "`when` the first request may join the handshake: standard, never or extended")
		flags.Var((*units.Duration)(&s.SessionLifetime), "session-lifetime", "how long a session lasts")
		intVar(flags, &s.Resumptions, "resumptions", s.Resumptions, "how many `times` in a row a ticket may renew a post-quantum session, at half the bytes")
	})
	inGroup(flags, linkGroup, func(flags *pflag.FlagSet) {
		intVar(flags, &s.BlockSize, "block-size", s.BlockSize, "`bytes` in each block: a power of two from 16 to 1024")
		intVar(flags, &s.Window, "window", s.Window, "the most `blocks` in flight, up to 64; 1 sends them one at a time")
		flags.Var((*units.Duration)(&s.AckTimeout), "ack-timeout", "the wait before the first retransmission")
		intVar(flags, &s.MaxRetransmit, "max-retransmit", s.MaxRetransmit, "how many `times` a message is sent again")
		flags.Var((*units.Duration)(&s.MaxBackoff), "max-backoff", "the longest wait between retransmissions (default 30 times --ack-timeout)")
		flags.Var((*units.Duration)(&s.KeepAlive), "keep-alive", "probe a TCP connection that has been idle this long (default never)")
	})
	inGroup(flags, debugGroup, func(flags *pflag.FlagSet) {
		flags.StringVar(&s.LogLevel, "log-level", s.LogLevel, "the least `level` to log: debug, info, warn, error or off")
		flags.StringVar(&s.LogFormat, "log-format", s.LogFormat, "the log's `format`: text or json")
	})
}

// trustPaths returns the file in PATH or ca:PATH.
func trustPaths(value string) []string {
	return []string{strings.TrimPrefix(value, keyfile.CAPrefix)}
}

// contextPaths returns the files that CONFIG or CONFIG,SEQUENCE may mean by CONFIG.
func contextPaths(value string) []string {
	config, _, _ := strings.Cut(value, ",")
	return []string{value, config}
}

func addTraceFlags(cmd *cobra.Command, trace *traceFlags) {
	trace.add(cmd)
	for _, name := range []string{"trace", "pcap", "keylog", "trace-secrets", "save-vectors"} {
		setGroup(cmd.Flags().Lookup(name), debugGroup)
	}
}

// explainEndpoint adds a status and a hint to what stops an endpoint starting.
func explainEndpoint(err error) error {
	_, invalid := errors.AsType[*endpoint.SettingError](err)
	identity, unusable := errors.AsType[*endpoint.IdentityError](err)
	switch {
	case unusable:
		return explainIdentity(identity)
	case errors.Is(err, endpoint.ErrNoTrust):
		return withHint(withStatus(err, exitUsage), "name the other side's .cred file, or a folder of them, with --trust")
	case invalid:
		return withStatus(err, exitUsage)
	case errors.Is(err, cred.ErrAmbiguous):
		return withHint(withStatus(err, exitUsage), "name the responder with --peer, or any trusted device could pose as it")
	case errors.Is(err, store.ErrLocked):
		return withHint(err, "wait for that process or stop it, or choose another --state")
	case errors.Is(err, gateway.ErrDamaged):
		return withHint(err, `"tarn admin check --repair" keeps what can be read`)
	case errors.Is(err, contextfile.ErrLocked):
		return withHint(err, "wait for that process or stop it; never copy a context, as that would repeat nonces")
	}
	return err
}

// explainIdentity says what is wrong with a file of --key or --trust, and what belongs there.
func explainIdentity(e *endpoint.IdentityError) error {
	if err := refuseSealingFiles(e.Paths...); err != nil {
		return err
	}
	err := e.Err
	if errors.Is(err, pki.ErrNoCRLSign) {
		return withHint(err, `trust the certificate that "tarn renew" made for the CA`)
	}
	if unread, ok := errors.AsType[*fs.PathError](err); ok {
		err = inout.FileError("read", unread.Path, unread)
	}
	if _, ok := errors.AsType[*keyfile.DistrustError](e.Err); ok {
		return withHint(err, `--distrust takes a .cred file, a revocation list, or a whole fingerprint as "tarn inspect" shows it`)
	}
	return withHint(err, `--key takes a .key file from "tarn keygen", and --trust the other side's .cred file; "tarn inspect" says what a file is`)
}
