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
	"github.com/tarn/tarn/internal/file/safefile"
)

// receive makes cmd take the flags that say where content goes and whether to open
// it first, beside the initiator's own, and run action with what they say.
func receive(cmd *cobra.Command, action func(context.Context, *initiator.Conn, initiator.Reception) error) *cobra.Command {
	var r initiator.Reception
	out, flags := inout.Output{Perm: safefile.Public}, cmd.Flags()
	pathVar(flags, &out.Path, "out", written, "write the content to `file` (default standard output)")
	uintVar(flags, &r.After, "after", "read a collection from the entry after this `cursor`")
	pathVar(flags, &r.CursorFile, "cursor", written, "keep the place in a collection in this `file`, and go on from there")
	intVar(flags, &r.Count, "count", 0, "stop after this `number` of entries or versions")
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
	switch {
	case stopped && errors.Is(err, abe.ErrLaterEpoch):
		return withHint(err, `get a new key with "tarn abe fetch" or "tarn abe refresh", and run this again; `+
			"to do without the entry, %s", howToPass(entry))
	case stopped:
		return withHint(err, "to go on past it, %s; if the entries are not sealed, leave out --open", howToPass(entry))
	case unsealed:
		return withHint(err, "leave out --open to get it as it is")
	case errors.Is(err, initiator.ErrCursorFile):
		return withHint(err, "give each collection a --cursor file of its own; a new one starts at the oldest entry")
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
		r.Opener, r.RefreshedKeys = &opener, initiator.WatchKeys(*paths, loadKeys)
		opener.Keys, err = loadKeys(*paths...)
		return err
	}
}

func newGetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "get URL --key FILE --trust PATH",
		Short: "Fetch an object or a collection, or list what a gateway holds",
		Long: `Fetch an object as it is, or the entries of a collection, one to a line.
/objects, or a path under it that ends in a slash, lists what a gateway holds.

With --out, the download of an object goes on where an earlier run stopped, unless
the object has changed.`,
		Example: `  tarn initiator get coap://127.0.0.1/objects/vitals --key medic.key --trust gateway.cred \
      --open medic.abekey --out copy.jpg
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
		Short: "Follow an object as it changes, or a collection as it grows",
		Long: `Follow an object as it changes, or a collection as it grows, until interrupted.
It waits for a name that is still free, and outlasts a restart of the gateway.

Each version or entry is written in turn, and ends with a newline. With --out,
each version of an object replaces the file, and entries are appended to it.
A version may be skipped if a newer one is there already; an entry never is.

An entry that was sealed after a rotation may need a refreshed key. The key file
is then read again; if it has not been refreshed, the command stops at that entry.`,
		Example: `  tarn initiator observe coap://127.0.0.1/objects/pulse --key medic.key --trust gateway.cred \
      --open medic.abekey --cursor pulse.cursor`,
	}
	return receive(cmd, func(ctx context.Context, c *initiator.Conn, r initiator.Reception) error {
		return c.Follow(untilInterrupted(ctx), r)
	})
}
