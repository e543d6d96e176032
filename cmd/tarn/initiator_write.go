package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/cmd/tarn/internal/initiator"
	"github.com/tarn/tarn/cmd/tarn/internal/inout"
	"github.com/tarn/tarn/cmd/tarn/internal/progress"
	"github.com/tarn/tarn/cmd/tarn/internal/sealing"
	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/file/safefile"
	"github.com/tarn/tarn/internal/text/units"
	"github.com/tarn/tarn/sig"
)

// A payload is content on its way out, with what the command must say and close.
type payload struct {
	initiator.Payload
	protection string // what keeps the content from the gateway
	close      func()
}

// payloadFlags adds the flags that say what to send and whether to seal it
// first, and returns what opens the input.
func payloadFlags(cmd *cobra.Command) func() (*payload, error) {
	in := inputFlag(cmd, "the content")
	address := cmd.Flags().String("seal", "", "seal the content to this `policy`, so that the gateway cannot read it")
	public := pathsFlag(cmd.Flags(), "public", "the authority's public key `file`, for --seal")
	sign, readVersion := signFlag(cmd), versionFlag(cmd, "sign")
	return func() (p *payload, err error) {
		// An empty --seal, as from an unset shell variable, must not mean "unsealed".
		sealed := cmd.Flags().Changed("seal")
		if sealed != (len(*public) > 0) {
			return nil, usagef("--seal and --public go together")
		}
		version, err := readVersion()
		if err != nil {
			return nil, err
		}
		p = &payload{protection: "not sealed by this command"}
		if sealed {
			err = p.sealTo(cmd.Context(), *address, *public, sign)
		} else {
			err = cmp.Or(checkUnsealed(*in), p.signOnly(sign))
		}
		if err != nil {
			return nil, err
		}
		if p.Sealer != nil {
			p.Sealer.Version = version
		}
		content, err := inout.Open(*in)
		if err != nil {
			return nil, err
		}
		p.Content, p.Name, p.Size, p.close = content.File, content.Name, content.Size, content.Release
		return p, nil
	}
}

func (p *payload) sealTo(ctx context.Context, address string, keyFiles []string, sign func() (sig.PrivateKey, error)) error {
	keys, err := loadPublicKeys(keyFiles...)
	if err != nil {
		return err
	}
	to, err := parseSealAddress(address, keys[0])
	if err != nil {
		return err
	}
	if p.Series, keys, err = keepCurrent(ctx, to, keyFiles, keys); err != nil {
		return err
	}
	signer, err := sign()
	p.Sealer = &sealing.Sealer{To: to, Keys: keys, Signer: signer}
	p.protection = fmt.Sprintf("sealed with %v (%s)", keys[0].Info().Scheme, keys[0].Info().Protection())
	return err
}

func (p *payload) signOnly(sign func() (sig.PrivateKey, error)) error {
	signer, err := sign()
	if signer != nil {
		p.Sealer, p.protection = &sealing.Sealer{Signer: signer, Clear: true}, "signed, and not sealed"
	}
	return err
}

func (p *payload) send(ctx context.Context, c *initiator.Conn, method coap.Code) (*coap.Response, error) {
	meter := progress.New("sending", -1)
	defer meter.Finish()
	p.Progress = meter.Set
	return c.Send(ctx, method, p.Payload)
}

func newPutCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "put URL --key FILE --trust PATH",
		Short: "Store an object, sealed or as it is",
		Example: `  tarn initiator put coap://127.0.0.1/objects/vitals --key sensor.key --trust gateway.cred \
      --seal "Role::Medic && Clearance::Secret" --public authority/public.key --in photo.jpg`,
	}
	open := payloadFlags(cmd)
	return initiate(cmd, func(ctx context.Context, c *initiator.Conn) error {
		p, err := open()
		if err != nil {
			return err
		}
		defer p.close()
		resp, err := p.send(ctx, c, coap.PUT)
		if err == nil {
			remarkf("stored %s at %s, %s", c.Target, describePeer(resp.Peer), p.protection)
		}
		return err
	})
}

func newPostCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "post URL --key FILE --trust PATH",
		Short: "Append to a collection: the whole input, or each line as it comes",
		Long: `Append to a collection: the whole input as one entry, or each line as it comes.
The first post creates the collection. An entry is stored once, however often
it has to be sent. Lines that are waiting travel together; none waits for another.

With --lines and --seal the lines form a series: one encapsulation, and then 28
bytes over each line's own length.

Outside /objects the input is posted at most once, and the response is the output.`,
		Example: `  tarn initiator post coap://127.0.0.1/objects/notes --key sensor.key --trust gateway.cred --in note.txt
  read-pulse | tarn initiator post coap://127.0.0.1/objects/pulse --key sensor.key --trust gateway.cred \
      --lines --seal "Role::Medic" --public authority/public.key`,
	}
	open, flags, lifetime := payloadFlags(cmd), cmd.Flags(), units.Duration(abe.DefaultSeriesLifetime)
	id := flags.String("id", "", "the entry's `id`, to make it safe to run the command again (default random)")
	lines := flags.Bool("lines", false, "post each line as an entry")
	out := pathFlag(flags, "out", written, "outside /objects, write the response to `file` (default standard output)")
	flags.Var(&lifetime, "series-lifetime", "begin a new series, reading --public again, after this `duration`")
	cmd.MarkFlagsMutuallyExclusive("lines", "id")
	cmd.MarkFlagsMutuallyExclusive("lines", "sign")

	return initiate(cmd, func(ctx context.Context, c *initiator.Conn) error {
		collection := c.Collection()
		switch {
		case collection == nil && (*lines || flags.Changed("id")):
			return usagef("--lines and --id are for a collection, at /objects/NAME")
		case collection != nil && flags.Changed("out"):
			return usagef("--out is for a path outside /objects: a collection has no response to write")
		case flags.Changed("id") && (*id == "" || len(*id) > gateway.MaxIDSize):
			return usagef("an --id has 1 to %d bytes", gateway.MaxIDSize)
		case flags.Changed("series-lifetime") && (!*lines || !flags.Changed("seal") || time.Duration(lifetime) == 0):
			return usagef("--series-lifetime needs --lines, --seal and a time above zero")
		}
		p, err := open()
		if err != nil {
			return err
		}
		defer p.close()
		switch {
		case collection == nil:
			return inout.Write(*out, safefile.Public, func(w io.Writer) error {
				defer p.close() // --out may name it too, and Windows replaces no open file
				resp, err := p.send(ctx, c, coap.POST)
				if err == nil {
					_, err = io.Copy(w, resp.Body)
				}
				return err
			})
		case !*lines:
			return p.postWhole(ctx, c, cmp.Or(*id, gateway.NewID()))
		}
		if p.Series != nil {
			p.Series.Lifetime = time.Duration(lifetime)
		}
		posted, err := initiator.PostLines(ctx, collection, p.Payload)
		if err == nil || posted > 0 {
			remarkf("lines posted to %s: %d, %s", c.Target, posted, p.protection)
		}
		if stop, ok := errors.AsType[*initiator.LineError](err); ok && posted > 0 && p.Size >= 0 {
			return withHint(err, `to go on from there, post the output of "tail -n +%d"`, stop.Line)
		}
		return err
	})
}

func (p *payload) postWhole(ctx context.Context, c *initiator.Conn, id string) error {
	posted, err := c.PostEntry(ctx, id, p.Payload)
	switch {
	case errors.Is(err, initiator.ErrEntrySize):
		return withHint(err, `store it with "tarn initiator put"`)
	case errors.Is(err, initiator.ErrUnconfirmed):
		return withHint(err, "to store it only once, try again with --id=%s", id)
	case err != nil:
		return err
	case posted:
		remarkf("posted entry %s, %s", id, p.protection)
	default:
		remarkf("entry %s is there already, and stays as it was", id)
	}
	return nil
}
