package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/cmd/tarn/internal/initiator"
	"github.com/tarn/tarn/cmd/tarn/internal/inout"
	"github.com/tarn/tarn/cmd/tarn/internal/progress"
	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/gateway/feed"
	"github.com/tarn/tarn/internal/file/safefile"
	"github.com/tarn/tarn/internal/text/units"
)

// receive makes cmd take the flags that say where content goes and whether to open
// it first, beside the initiator's own, and run action with what they say.
func receive(cmd *cobra.Command, action func(context.Context, *initiator.Conn, initiator.Reception) error) *cobra.Command {
	var r initiator.Reception
	out, flags := inout.Output{Perm: safefile.Public}, cmd.Flags()
	pathVar(flags, &out.Path, "out", written, "write the content to `file` (default standard output)")
	uintVar(flags, &r.After, "after", "read a collection or a prefix from after this `cursor`")
	pathVar(flags, &r.CursorFile, "cursor", written, "keep the place in a collection or a prefix in this `file`, and go on from there")
	intVar(flags, &r.Count, "count", 0, "stop after this `number` of entries or versions")
	flags.BoolVar(&r.JSON, "json", false, "write each entry or version as a line of JSON, with its name, cursor, time and writer")
	flags.Var((*units.Size)(&r.MaxObject), "max-object", "the `size` of the largest object to take from a prefix, or as JSON (default 64MiB)")
	loadOpener := openFlags(cmd)

	return initiate(cmd, func(ctx context.Context, c *initiator.Conn) error {
		if r.Count < 0 {
			return usagef("--count cannot be negative")
		}
		if err := loadOpener(&r); err != nil {
			return err
		}
		if r.Opener != nil || c.FetchesKey() {
			out.Perm = safefile.Secret
		}
		// An observer may wait for days before it first writes.
		if err := out.Check(); err != nil {
			return err
		}
		r.Out = out
		return explainReception(action(ctx, c, r))
	})
}

func explainReception(err error) error {
	entry, stopped := errors.AsType[*initiator.EntryError](err)
	_, unsealed := errors.AsType[*initiator.UnsealedError](err)
	undelivered, failed := errors.AsType[*feed.DeliveryError](err)
	switch {
	case errors.Is(err, gateway.ErrTooLarge):
		return withHint(err, "raise --max-object, or get the object by itself, without --json")
	case failed && errors.Is(err, feed.ErrRejected) && undelivered.Cursor != 0:
		return withHint(err, `the backend must take a notice, which has "rejected" and no data; to go on without this one from %s, use --after %d`, gateway.TargetOf(undelivered.Name), undelivered.Cursor)
	case stopped && errors.Is(err, abe.ErrLaterEpoch):
		return withHint(err, `get a new key with "tarn abe fetch" or "tarn abe refresh", and run this again; `+
			"to do without the entry, %s", howToPass(entry))
	case stopped:
		return withHint(err, "to go on past it, %s; if the entries are not sealed, leave out --open", howToPass(entry))
	case unsealed:
		return withHint(err, "leave out --open to get it as it is")
	case errors.Is(err, feed.ErrCursorFile):
		return withHint(err, "give each collection or prefix a --cursor file of its own; a new one starts at the oldest entry")
	}
	return err
}

// howToPass names the flags that take a reader past one entry, and no other.
func howToPass(e *initiator.EntryError) string {
	if e.Unwritten > 0 {
		return fmt.Sprintf("first add --count %d to get the entries before it, then use --after %d", e.Unwritten, e.Cursor)
	}
	return fmt.Sprintf("use --after %d", e.Cursor)
}

// openFlags adds --open and the flags that go with it, and returns what reads them.
func openFlags(cmd *cobra.Command) func(*initiator.Reception) error {
	paths := pathsFlag(cmd.Flags(), "open", "open sealed content with the key in `file`; repeat to try several")
	newOpener, loadKeys := originFlags(cmd), rememberFlag(cmd)
	return func(r *initiator.Reception) error {
		opener, err := newOpener()
		if err != nil {
			return err
		}
		if len(*paths) == 0 {
			if cmd.Flags().Changed("remember-rights") {
				return usagef("--remember-rights needs --open")
			}
			if len(opener.Signers) > 0 { // for content that is signed and not sealed
				r.Opener = &opener
			}
			return nil
		}
		r.Opener = &opener
		opener.Keys, r.RefreshedKeys, err = loadKeys(*paths)
		return err
	}
}

func newGetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "get URL --key FILE --trust PATH",
		Short: "Fetch an object or a collection, or list what a gateway holds",
		Long: `Fetch an object as it is, or the entries of a collection, one to a line.
/objects, or a path under it that ends in a slash, lists what a gateway holds. With
--cursor or --json it fetches every entry and object under that prefix instead.

Sealed entries that are not opened are written as JSON, which "tarn abe open" reads.

With --out, the download of an object goes on where an earlier run stopped, unless
the object has changed.`,
		Example: `  tarn initiator get coap://127.0.0.1/objects/vitals --key medic.key --trust gateway.cred \
      --open medic.abekey --out copy.jpg
  tarn initiator get coap://127.0.0.1/objects/ward/ --key medic.key --trust gateway.cred \
      --open medic.abekey --cursor ward.cursor --json
  tarn initiator get coap://127.0.0.1/objects --key medic.key --trust gateway.cred`,
	}
	return receive(cmd, func(ctx context.Context, c *initiator.Conn, r initiator.Reception) error {
		meter := progress.New("receiving", -1)
		defer meter.Finish()
		r.Progress = meter.Set
		return c.Fetch(ctx, r)
	})
}

func newObserveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "observe URL --key FILE --trust PATH",
		Short: "Follow an object, a collection or a prefix, and print or forward what comes",
		Long: `Follow an object as it changes, a collection as it grows, or every name under a
prefix that ends in a slash, until interrupted. It waits for a name that is still
free, and for a gateway that is away.

Each version or entry is written in turn, and ends with a newline. With --out,
each version of one object replaces the file, and all else is appended to it.
A version may be skipped if a newer one is there already; an entry never is.

An entry that was sealed after a rotation may need a refreshed key. The key file
is then read again. If it has not been refreshed, the command stops at that entry;
under a prefix it goes on, and comes back for the entry once the key has changed.

With --to, each reading goes as JSON to an MQTT broker or an HTTP server, and the
cursor moves only once that has acknowledged it.`,
		Example: `  tarn initiator observe coap://127.0.0.1/objects/pulse --key medic.key --trust gateway.cred \
      --open medic.abekey --cursor pulse.cursor
  tarn initiator observe coap://127.0.0.1/objects/ward/ --key medic.key --trust gateway.cred \
      --open medic.abekey --cursor ward.cursor --to mqtts://broker.example/ward --to-login broker.login`,
	}
	patience, openBackend := waitFlag(cmd), forwardFlags(cmd)
	return receive(cmd, func(ctx context.Context, c *initiator.Conn, r initiator.Reception) error {
		c.Patience = patience()
		backend, err := openBackend()
		if err != nil {
			return err
		}
		if backend == nil {
			return c.Follow(untilInterrupted(ctx), r)
		}
		r.To = backend
		return errors.Join(c.Follow(untilInterrupted(ctx), r), backend.Close())
	})
}
