package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/cmd/tarn/internal/initiator"
	"github.com/tarn/tarn/cmd/tarn/internal/inout"
	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/gateway/outbox"
	"github.com/tarn/tarn/internal/file/safefile"
	"github.com/tarn/tarn/internal/text/units"
)

// postFlags are those of "tarn initiator post".
type postFlags struct {
	cmd      *cobra.Command
	open     func() (*payload, error)
	patience func() coap.Patience
	format   *gateway.Format

	id, out, outbox       string
	lines, confirm, drain bool
	lifetime              units.Duration
	limit                 units.Size
}

func newPostCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "post URL --key FILE --trust PATH",
		Short: "Append to a collection: the whole input, or each line as it comes",
		Long: `Append to a collection: the whole input as one entry, or each line as it comes.
The first post creates the collection. An entry is stored once, however often
it has to be sent. Lines that are waiting travel together; none waits for another.

With --lines and --seal the lines form a series: one encapsulation, and then 28
bytes over each line's own length. A file from "tarn abe seal --lines" is posted as
the series that it holds.

With --lines the command waits for a gateway that is away, and its input waits too.
With --outbox the input goes on into a folder, and is sent from there, by this run
or by a later one.

Outside /objects the input is posted at most once, and the response is the output.`,
		Example: `  tarn initiator post coap://127.0.0.1/objects/notes --key sensor.key --trust gateway.cred --in note.txt
  read-pulse | tarn initiator post coap://127.0.0.1/objects/pulse --key sensor.key --trust gateway.cred \
      --lines --seal "Role::Medic" --public authority/public.key --outbox pulse.outbox`,
	}
	f := &postFlags{
		cmd: cmd, open: payloadFlags(cmd), patience: waitFlag(cmd), format: contentFormatFlag(cmd),
		lifetime: units.Duration(abe.DefaultSeriesLifetime), limit: outbox.DefaultLimit,
	}
	flags := cmd.Flags()
	flags.Lookup("wait").Usage = "give up when an outage has lasted this `duration` (default no limit with --lines or --outbox, else 0)"
	flags.StringVar(&f.id, "id", "", "the entry's `id`, to make it safe to run the command again (default random)")
	flags.BoolVar(&f.lines, "lines", false, "post each line as an entry")
	flags.BoolVar(&f.confirm, "confirm", false, "print the number of each line once it is safe, in the outbox or else at the gateway")
	pathVar(flags, &f.outbox, "outbox", kept, "keep entries in this `folder` until the gateway has them")
	flags.Var(&f.limit, "outbox-limit", "hold the input back when the outbox has this `size` on disk")
	flags.Lookup("outbox-limit").DefValue = fmt.Sprintf("%dMiB", outbox.DefaultLimit>>20)
	flags.BoolVar(&f.drain, "drain", false, "send what the outbox holds, and read no input")
	pathVar(flags, &f.out, "out", written, "outside /objects, write the response to `file` (default standard output)")
	flags.Var(&f.lifetime, "series-lifetime", "begin a new series, reading --public again, after this `duration`")
	for _, pair := range [][]string{{"lines", "id"}, {"lines", "sign"}, {"outbox", "id"}, {"drain", "in"}} {
		cmd.MarkFlagsMutuallyExclusive(pair...)
	}
	return initiate(cmd, f.run)
}

func (f *postFlags) check(isCollection bool) error {
	given := f.cmd.Flags().Changed
	switch {
	case !isCollection && (f.lines || slices.ContainsFunc([]string{"id", "outbox", "wait"}, given)):
		return usagef("--lines, --id, --outbox and --wait are for a collection, at /objects/NAME")
	case isCollection && given("out"):
		return usagef("--out is for a path outside /objects: a collection has no response to write")
	case given("id") && (f.id == "" || len(f.id) > gateway.MaxIDSize):
		return usagef("an --id has 1 to %d bytes", gateway.MaxIDSize)
	case given("series-lifetime") && (!f.lines || !given("seal") || f.lifetime == 0):
		return usagef("--series-lifetime needs --lines, --seal and a time above zero")
	case f.outbox == "" && (f.drain || given("outbox-limit")):
		return usagef("--drain and --outbox-limit need --outbox")
	case f.limit < outbox.MinLimit:
		return usagef("--outbox-limit is at least %dKiB", outbox.MinLimit>>10)
	case f.confirm && !f.lines && f.outbox == "":
		return usagef("--confirm needs --lines or --outbox")
	}
	return nil
}

func (f *postFlags) run(ctx context.Context, c *initiator.Conn) error {
	to := c.Collection()
	if err := f.check(to != nil); err != nil {
		return err
	}
	var p *payload
	if !f.drain {
		var err error
		if p, err = f.open(); err != nil {
			return err
		}
		defer p.close()
		p.Format = *f.format
	}
	if to == nil {
		return f.postElsewhere(ctx, c, p)
	}

	to.ContentFormat, c.Patience = *f.format, f.patience()
	ctx, finish := finishing(ctx)
	if f.outbox != "" {
		return f.postByOutbox(ctx, finish, c, to, p)
	}
	source, err := f.source(ctx, c, p)
	if err != nil {
		return err
	}
	if source.Unit == initiator.UnitEntry {
		return f.postWhole(ctx, to, source, p)
	}
	finishOnInterrupt(finish)
	return f.postEach(ctx, source, to.Deliver, p, "posted to "+c.Target)
}

func (f *postFlags) postElsewhere(ctx context.Context, c *initiator.Conn, p *payload) error {
	return inout.Write(f.out, safefile.Public, func(w io.Writer) error {
		defer p.close() // --out may name it too, and Windows replaces no open file
		resp, err := p.send(ctx, c, coap.POST)
		if err == nil {
			_, err = io.Copy(w, resp.Body)
		}
		return err
	})
}

func (f *postFlags) source(ctx context.Context, c *initiator.Conn, p *payload) (*initiator.Source, error) {
	if !f.lines {
		f.id = cmp.Or(f.id, gateway.NewID())
	} else if p.Series != nil {
		p.Series.Lifetime = time.Duration(f.lifetime)
	}
	source, err := c.NewSource(ctx, p.Payload, f.id)
	if err != nil || source.Unit != initiator.UnitReading {
		return source, err
	}
	if f.cmd.Flags().Changed("id") {
		return nil, usagef("%s holds sealed readings, which have ids of their own, so leave out --id", p.Name)
	}
	p.protection = "sealed already"
	return source, nil
}

func (f *postFlags) postWhole(ctx context.Context, to *gateway.Collection, source *initiator.Source, p *payload) error {
	if !f.cmd.Flags().Changed("wait") {
		to.Client.Patience.Limit = -1
	}
	posted, err := initiator.PostEntry(ctx, to, source, p.Sealer != nil)
	switch {
	case errors.Is(err, initiator.ErrEntrySize):
		return withHint(err, `store it with "tarn initiator put"`)
	case errors.Is(err, initiator.ErrUnconfirmed):
		return withHint(err, "to store it only once, try again with --id=%s", f.id)
	case err != nil:
		return err
	case posted:
		remarkf("posted entry %s, %s", f.id, p.protection)
	default:
		remarkf("entry %s is there already, and stays as it was", f.id)
	}
	return nil
}

// postEach gives the sink each part of the source, and says how many it has taken.
func (f *postFlags) postEach(ctx context.Context, source *initiator.Source, sink initiator.Sink, p *payload, taken string) error {
	if f.confirm {
		sink = sink.Confirming(f.cmd.OutOrStdout())
	}
	posted, err := source.Post(ctx, sink)
	if err == nil || posted > 0 {
		plural := source.Unit + "s"
		if source.Unit == initiator.UnitEntry {
			plural = "entries"
		}
		remarkf("%s %s: %d, %s", plural, taken, posted, p.protection)
	}
	if stop, ok := errors.AsType[*initiator.LineError](err); ok && posted > 0 && p.Size >= 0 {
		if source.Unit == initiator.UnitReading {
			return withHint(err, "post the whole file again: each reading is stored once")
		}
		return withHint(err, `to go on from there, post the output of "tail -n +%d"`, stop.Line)
	}
	return err
}
