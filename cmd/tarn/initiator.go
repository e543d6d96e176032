package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tarn/tarn/cmd/tarn/internal/initiator"
	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/coap/endpoint"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred"
)

func newInitiatorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "initiator",
		Short: "Talk to a responder: store, fetch and follow objects",
		Example: `  tarn initiator put coap://127.0.0.1/objects/vitals --key sensor.key --trust gateway.cred \
      --seal "Role::Medic && Clearance::Secret" --public authority/public.key --in photo.jpg
  tarn initiator get coap://127.0.0.1/objects/vitals --key medic.key --trust gateway.cred \
      --open medic.abekey --out copy.jpg`,
	}
	addTask(cmd, "Write", newPutCommand(), newPostCommand(), newDeleteCommand())
	addTask(cmd, "Read", newGetCommand(), newObserveCommand())
	addTask(cmd, "Look after devices", newHandshakeCommand(), newDownlinkCommand(), newRenewOverTheAirCommand())
	return cmd
}

// initiate makes cmd take a URL and the initiator's flags, and run action with
// a client. The client sends nothing until action uses it.
func initiate(cmd *cobra.Command, action func(context.Context, *initiator.Conn) error) *cobra.Command {
	var trace traceFlags
	s, flags := initiator.Settings{Settings: endpoint.Defaults(), Log: os.Stderr, Remarkf: remarkf}, cmd.Flags()
	endpointFlags(flags, &s.Settings)
	flags.StringVar(&s.Peer, "peer", "", "the responder's `name`; required unless exactly one credential is trusted")
	pathVar(flags, &s.State, "state", kept, "keep the session in this `folder`, so that the next run needs no handshake")
	inGroup(flags, linkGroup, func(flags *pflag.FlagSet) {
		flags.StringArrayVar(&s.Fallbacks, "fallback", nil, "`URL` of a gateway to move to if the one before fails; repeat for several")
		flags.StringVar(&s.Proxy, "proxy", "", "send everything through the forward proxy at this `URL`")
	})
	addTraceFlags(cmd, &trace)
	cmd.Args = operands("URL")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := initiator.Open(cmd.Context(), args[0], s)
		if err != nil {
			return explainOpening(err)
		}
		if err := checkSequenceFile(cmd, c.SequenceFile); err != nil {
			return errors.Join(err, c.Close())
		}
		hooks, finishTrace, err := trace.open()
		if err != nil {
			return errors.Join(err, c.Close())
		}
		c.Trace = hooks
		c.KeepCredentials(cmd.Context())
		err = errors.Join(action(cmd.Context(), c), c.Close(), finishTrace())
		if c.Fixed != nil && errors.Is(err, coap.ErrRefused) {
			return explainRefusal(err, "both ends need the same secret, salt and algorithms, with the IDs swapped; a replay means that the sequence file went back")
		}
		return explainExchange(err)
	}
	return cmd
}

// explainOpening adds a status and a hint to what keeps an initiator from starting.
func explainOpening(err error) error {
	if errors.Is(err, cred.ErrClockUnset) {
		return withHint(err, setTheClock)
	}
	if errors.Is(err, cred.ErrUntrusted) {
		return refused(withHint(err, `"tarn inspect" shows the name in each credential`))
	}
	return explainEndpoint(err)
}

// explainExchange adds a status and a hint to what went wrong with a responder.
func explainExchange(err error) error {
	status, answered := errors.AsType[*coap.StatusError](err)
	reported, fromPeer := errors.AsType[*edhoc.PeerError](err)
	switch {
	case errors.Is(err, cred.ErrClockUnset):
		return withHint(err, setTheClock)
	case answered && (status.Code == coap.Forbidden || status.Code == coap.Unauthorized):
		return refused(err)
	case answered && status.Code == coap.NotFound:
		return withHint(err, `a gateway keeps things at /objects/NAME, and "tarn initiator get" of /objects lists them`)
	case errors.Is(err, coap.ErrRefused) && fromPeer:
		return explainRefusal(err, "the responder needs this key's .cred file in its --trust, or the other half of a pre-shared key in its --key")
	case errors.Is(err, coap.ErrRefused):
		return explainRefusal(err, "check the URL, and that --trust and --peer name that responder")
	case fromPeer && (reported.Suites != nil || reported.Diagnostic == edhoc.DiagnosticMethod):
		return withHint(err, `both sides need keys of one profile; see "tarn keygen --help"`)
	case errors.Is(err, coap.ErrOutcomeUnknown):
		return withHint(err, lookFirst)
	case errors.Is(err, coap.ErrUnreachable):
		return withHint(err, "check that a responder listens there; by default it listens on loopback only")
	case errors.Is(err, coap.ErrChanged):
		return withHint(err, "run the command again for the new version")
	}
	return explainABE(explainEndpoint(err))
}

const setTheClock = "set the date and time, as by NTP; no certificate can be checked without them"

const lookFirst = "look at the resource before sending the request again"

// explainRefusal is for a refusal outside OSCORE. Anyone on the path can forge one,
// even for a request that has run.
func explainRefusal(err error, hint string) error {
	if errors.Is(err, coap.ErrOutcomeUnknown) {
		hint += "; such a refusal can be forged, so " + lookFirst
	}
	return refused(withHint(err, "%s", hint))
}

func newHandshakeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "handshake URL --key FILE --trust PATH",
		Short:   "Make a session, and show with whom and how well protected",
		Example: `  tarn initiator handshake coap://127.0.0.1 --key sensor.key --trust gateway.cred`,
	}
	return initiate(cmd, func(ctx context.Context, c *initiator.Conn) error {
		session, err := c.Connect(ctx)
		if err != nil {
			return err
		}
		kind := "new"
		if session.Resumed {
			kind = "resumed"
		} else if session.FromTicket {
			kind = "renewed"
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s session with %s\n", kind, describePeer(&session.Peer))
		return err
	})
}

func describePeer(p *coap.Peer) string {
	if p.Credential == nil {
		return fmt.Sprintf("%q (a fixed key, without forward secrecy)", p.Name)
	}
	return fmt.Sprintf("%q (%s, %v)", p.Name, p.Profile, p.Protection)
}

func newDeleteCommand() *cobra.Command {
	return initiate(&cobra.Command{
		Use:     "delete URL --key FILE --trust PATH",
		Short:   "Delete an object or a collection that this key wrote",
		Example: `  tarn initiator delete coap://127.0.0.1/objects/vitals --key sensor.key --trust gateway.cred`,
	}, func(ctx context.Context, c *initiator.Conn) error {
		peer, err := c.DeleteTarget(ctx)
		if err == nil {
			remarkf("deleted %s at %s", c.Target, describePeer(peer))
		}
		return err
	})
}
