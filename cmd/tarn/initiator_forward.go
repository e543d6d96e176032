package main

import (
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tarn/tarn/gateway/forward"
)

// forwardFlags adds --to and the flags that go with it, and returns what opens that
// backend, which is nil without the flag.
func forwardFlags(cmd *cobra.Command) func() (forward.Backend, error) {
	var url string
	var o forward.Options
	flags := cmd.Flags()
	inGroup(flags, "Forwarding", func(flags *pflag.FlagSet) {
		flags.StringVar(&url, "to", "", "hand each reading to the broker or server at this `URL`: mqtt, mqtts, http or https")
		pathVar(flags, &o.CAFile, "to-ca", kept, "trust the PEM certificates in `file` (default the system's)")
		pathVar(flags, &o.CertFile, "to-cert", kept, "show the client certificate in this PEM `file`")
		pathVar(flags, &o.KeyFile, "to-key", kept, "the PEM `file` with that certificate's key")
		pathVar(flags, &o.LoginFile, "to-login", kept, "log in with the line USER:PASSWORD in `file`")
		pathVar(flags, &o.TokenFile, "to-token", kept, "send an HTTP server the bearer token in `file`")
		flags.StringVar(&o.ClientID, "to-client-id", "", "the MQTT client `id` (default a random one)")
	})
	return func() (forward.Backend, error) {
		switch {
		case !flags.Changed("to") && o != forward.Options{}:
			return nil, usagef("the flags that start with --to- need --to")
		case !flags.Changed("to"):
			return nil, nil
		case flags.Changed("out"):
			return nil, usagef("--to takes the place of --out")
		case !flags.Changed("cursor"):
			remarkf("warning: without --cursor, the next run forwards everything again")
		}
		backend, err := forward.Open(url, o)
		if err != nil {
			return nil, usagef("--to: %v", err)
		}
		if scheme, _, _ := strings.Cut(url, ":"); !strings.HasSuffix(strings.ToLower(scheme), "s") {
			remarkf("warning: %s:// has no TLS, so whoever is on the path sees the readings and any login", scheme)
		}
		return backend, nil
	}
}
