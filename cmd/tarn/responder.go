package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tarn/tarn/internal/text/units"
	"github.com/tarn/tarn/responder"
	"github.com/tarn/tarn/responder/fleet"
)

func newResponderCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "responder --key FILE --trust PATH",
		Short: "Run a gateway that stores sealed objects for trusted peers",
		Long: `Run a gateway that stores sealed objects for trusted peers.

Objects live at /objects/NAME. Any trusted peer may read one; only its writer
may replace or delete it. A configuration file can add access rules, quotas and
retention. With --authority the responder hands out keys and stores no objects.

SIGHUP reloads the keys, the trusted and distrusted credentials, and the rules.
SIGINT and SIGTERM stop the responder cleanly.`,
		Example: `  tarn responder --key gateway.key --trust sensor.cred --trust medic.cred
  tarn responder --key gateway.key --trust devices/ --listen 0.0.0.0:5683 --metrics 9683
  tarn responder --config /etc/tarn/gateway.toml --check`,
		Args: operands(),
	}
	read := configFlags(cmd, func(flags *pflag.FlagSet, c *responder.Config) {
		endpointFlags(flags, &c.Settings)
		pathsVar(flags, &c.OldKeys, "old-key", "key `file` that --key is replacing: it still serves the devices that know no other, and they learn the new one")
		pathsVar(flags, &c.Issuer, "issuer", "renew devices' certificates over the air with the CA in this `file`; repeat if its key and certificate are apart")
		storageFlags(flags, &c.Storage)
		flags.StringArrayVar(&c.Listen, "listen", c.Listen, "serve UDP and TCP at `HOST:PORT`, or one of them at a coap:// or coap+tcp:// URL, or a serial port as coap+uart://ttyUSB0; port 0 picks a free one")
		pathVar(flags, &c.Authority, "authority", kept, "hand out the keys of the authority in this `folder`")
		flags.StringVar(&c.Metrics, "metrics", c.Metrics, "serve /metrics, /healthz and /readyz over HTTP at `[HOST:]PORT`, by default on loopback")
		flags.Var((*units.Size)(&c.Limits.Body), "max-object-size", "the largest object to accept (default 64MiB)")
	})
	check := cmd.Flags().Bool("check", false, "check the configuration, keys and credentials, and exit")
	trace := traceFlags{server: true}
	addTraceFlags(cmd, &trace)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *check {
			return explainEndpoint(checkResponder(read))
		}
		return explainEndpoint(runResponder(untilInterrupted(cmd.Context()), read, &trace))
	}
	return cmd
}

func storageFlags(flags *pflag.FlagSet, s *responder.Storage) {
	stateFlag(flags, s)
	flags.StringVar(&s.Objects, "objects", s.Objects, "keep the objects in NATS JetStream at these `URLs`, not in the state folder")
	inGroup(flags, "NATS", func(flags *pflag.FlagSet) {
		pathVar(flags, &s.NATS.Credentials, "nats-credentials", kept, "the user's credentials `file`")
		pathVar(flags, &s.NATS.CA, "nats-ca", kept, "require TLS, and trust the CA in this `file`")
		pathVar(flags, &s.NATS.Certificate, "nats-certificate", kept, "the client's TLS certificate `file`")
		pathVar(flags, &s.NATS.Key, "nats-key", kept, "the client's TLS key `file`")
		flags.StringVar(&s.NATS.Stream, "nats-stream", "", "the stream's `name` (default TARN)")
		intVar(flags, &s.NATS.Replicas, "nats-replicas", 0, "the `number` of copies of each object (default 3)")
	})
}

func stateFlag(flags *pflag.FlagSet, s *responder.Storage) {
	pathVar(flags, &s.State, "state", kept, "the responder's `folder` for objects and sessions")
}

// configFlags adds --config and the flags that bind declares. The function that
// it returns reads the file afresh, and lets the flags that were given override it.
func configFlags(cmd *cobra.Command, bind func(*pflag.FlagSet, *responder.Config)) func() (responder.Config, error) {
	given := responder.Defaults()
	given.Connector = fleet.Connector{}
	bind(cmd.Flags(), &given)
	path := pathFlag(cmd.Flags(), "config", kept, "read the responder's settings from this TOML `file`; flags override it")
	return func() (config responder.Config, err error) {
		if !cmd.Flags().Changed("config") {
			return given, nil
		}
		overrides := pflag.NewFlagSet("", pflag.ContinueOnError)
		bind(overrides, &config)
		if config, err = responder.ReadConfig(*path); err != nil {
			return config, err
		}
		config.Connector = given.Connector
		cmd.Flags().Visit(func(flag *pflag.Flag) {
			if override := overrides.Lookup(flag.Name); override != nil {
				err = errors.Join(err, copyFlag(override, flag))
			}
		})
		return config, err
	}
}

func copyFlag(to, from *pflag.Flag) error {
	if list, ok := from.Value.(pflag.SliceValue); ok {
		return to.Value.(pflag.SliceValue).Replace(list.GetSlice())
	}
	return to.Value.Set(from.Value.String())
}

func checkResponder(read func() (responder.Config, error)) error {
	config, err := read()
	if err != nil {
		return err
	}
	checked, err := responder.Check(config)
	if err != nil {
		return err
	}
	for _, warning := range checked.Warnings {
		remarkf("warning: %s", warning)
	}
	remarkf("the configuration is good (credentials: %d, access rules: %d, quotas: %d)", checked.Trusted, len(config.Access), len(config.Quotas))
	return nil
}

func runResponder(ctx context.Context, read func() (responder.Config, error), trace *traceFlags) error {
	hooks, finishTrace, err := trace.open()
	if err != nil {
		return err
	}
	err = responder.Run(ctx, responder.Options{Config: read, Trace: hooks}, announce)
	return errors.Join(err, finishTrace())
}

// announce prints the lines that scripts wait for, in one write.
func announce(r *responder.Responder) {
	var lines string
	for _, urls := range r.URLs {
		lines += fmt.Sprintln("listening on", urls[0])
		for _, url := range urls[1:] {
			lines += fmt.Sprintln("also serving", url)
		}
	}
	if r.MetricsURL != "" {
		lines += fmt.Sprintln("metrics at", r.MetricsURL)
	}
	fmt.Fprint(os.Stderr, lines)
}
