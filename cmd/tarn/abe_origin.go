package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tarn/tarn/cmd/tarn/internal/initiator"
	"github.com/tarn/tarn/cmd/tarn/internal/sealing"
	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/edhoc/cred/keyfile"
	"github.com/tarn/tarn/sig"
)

const signingKeyHint = `make a signing key with "tarn keygen NAME --profile pq-sig"`

// earliestSigning, as [abe.Origin.Since], refuses only a signature without a binding.
var earliestSigning = time.Unix(0, 0)

// signFlag adds --sign, and returns what reads the key, which is nil without the flag.
func signFlag(cmd *cobra.Command) func() (sig.PrivateKey, error) {
	path := pathFlag(cmd.Flags(), "sign", kept, "sign the content with the key in `file`")
	return func() (sig.PrivateKey, error) {
		if !cmd.Flags().Changed("sign") {
			return nil, nil
		}
		if err := refuseSealingFiles(*path); err != nil {
			return nil, err
		}
		key, err := keyfile.LoadKey(*path)
		if err != nil {
			return nil, err
		}
		signer := key.Private().Signing
		if signer == nil {
			return nil, withHint(fmt.Errorf("%s: a key of type %s cannot sign", *path, key.Credential().Algorithm()), signingKeyHint)
		}
		return signer, nil
	}
}

// versionFlag adds --version, which goes with the flag called needs, and returns what reads it.
func versionFlag(cmd *cobra.Command, needs string) func() (uint64, error) {
	var version uint64
	uintVar(cmd.Flags(), &version, "version", "sign this `number` too, so that a reader can refuse a lower one with --min-version")
	return func() (uint64, error) {
		if cmd.Flags().Changed("version") && (version == 0 || !cmd.Flags().Changed(needs)) {
			return 0, usagef("--version needs --%s, and a number from 1", needs)
		}
		return version, nil
	}
}

// boundNameFlag adds --name, which goes with the flag called needs, and returns what
// reads it in the form that a signature binds. That is empty without the flag.
func boundNameFlag(cmd *cobra.Command, needs, usage string) func() (string, error) {
	name := cmd.Flags().String("name", "", usage)
	return func() (string, error) {
		switch {
		case !cmd.Flags().Changed("name"):
			return "", nil
		case !cmd.Flags().Changed(needs):
			return "", usagef("--name needs --%s", needs)
		case !strings.HasPrefix(*name, "/"):
			return "", usagef("--name takes the path in the object's URL, such as /objects/firmware, not %q", *name)
		}
		req, err := coap.NewRequest(context.Background(), coap.GET, *name, nil)
		if err != nil {
			return "", usagef("--name: %v", err)
		}
		return initiator.BoundName(req), nil
	}
}

// signatureFlags adds --sign, --name and --version, and returns what makes a sealer
// that signs as they say.
func signatureFlags(cmd *cobra.Command, nameUsage string) func() (sealing.Sealer, error) {
	sign, readName, readVersion := signFlag(cmd), boundNameFlag(cmd, "sign", nameUsage), versionFlag(cmd, "name")
	return func() (s sealing.Sealer, err error) {
		s.Name, err = readName()
		if err != nil {
			return s, err
		}
		s.Version, err = readVersion()
		if err != nil {
			return s, err
		}
		s.Signer, err = sign()
		return s, err
	}
}

// originFlags adds --signer and the flags that go with it, and returns what makes an
// opener that requires what they say.
func originFlags(cmd *cobra.Command) func() (sealing.Opener, error) {
	flags := cmd.Flags()
	paths := pathsFlag(flags, "signer", "require a signature by a credential at `path`, file or folder; repeat for several")
	since := flags.String("signed-since", "", "refuse what was signed before this `time`, such as 2027-01-31T12:00:00Z, or with no name and time")
	var minVersion uint64
	uintVar(flags, &minVersion, "min-version", "refuse what was signed with a --version below this `number`")
	return func() (o sealing.Opener, err error) {
		if !flags.Changed("signer") {
			if flags.Changed("min-version") {
				return o, usagef("--min-version needs --signer")
			}
			if flags.Changed("signed-since") {
				return o, usagef("--signed-since needs --signer")
			}
			return o, nil
		}
		if flags.Changed("signed-since") {
			o.Since, err = time.Parse(time.RFC3339, *since)
			if err != nil {
				return o, usagef("--signed-since takes a time such as 2027-01-31T12:00:00Z, not %q", *since)
			}
			if o.Since.Before(earliestSigning) { // the zero time would check nothing
				o.Since = earliestSigning
			}
		}
		if flags.Changed("min-version") {
			// A command that reads a file has no URL to take the name from.
			if name := flags.Lookup("name"); name != nil && !name.Changed {
				return o, usagef("--min-version needs --name, or a higher version of anything else by that signer would pass")
			}
			o.MinVersion = &minVersion
		}
		o.Signers, err = loadSigners(*paths)
		return o, err
	}
}

func loadSigners(paths []string) ([]sealing.Signer, error) {
	if err := refuseSealingFiles(paths...); err != nil {
		return nil, err
	}
	trust, err := keyfile.LoadTrust(paths...)
	if err != nil {
		return nil, err
	}
	signers := sealing.SignersOf(trust)
	if len(signers) == 0 {
		return nil, withHint(fmt.Errorf("%s: no valid credential there has a signing key", strings.Join(paths, ", ")), signingKeyHint)
	}
	return signers, nil
}
