package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tarn/tarn/cmd/tarn/internal/inout"
	"github.com/tarn/tarn/cmd/tarn/internal/progress"
	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/file/safefile"
	"github.com/tarn/tarn/internal/text/escape"
	"github.com/tarn/tarn/responder"
)

func newAdminCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "admin",
		Short: "List a responder's devices and sessions; transfer, check, back up and restore its objects",
		Example: `  tarn admin sessions --state /var/lib/tarn
  tarn admin backup --state /var/lib/tarn --out objects.backup`,
	}
	cmd.AddCommand(newPeersCommand(), newSessionsCommand(), newEndCommand(), newTransferCommand(), newStoreCheckCommand(), newBackupCommand(), newRestoreCommand())
	return cmd
}

// administer makes cmd take the flags that find a responder's state folder and,
// if it needs them, its objects.
func administer(cmd *cobra.Command, bind func(*pflag.FlagSet, *responder.Storage), action func(responder.Storage) error) *cobra.Command {
	return administerConfig(cmd, bind, func(c responder.Config) error { return action(c.Storage) })
}

// administerConfig is administer for an action that can use the rest of a --config too.
func administerConfig(cmd *cobra.Command, bind func(*pflag.FlagSet, *responder.Storage), action func(responder.Config) error) *cobra.Command {
	read := configFlags(cmd, func(flags *pflag.FlagSet, c *responder.Config) { bind(flags, &c.Storage) })
	cmd.Args = operands()
	cmd.RunE = func(*cobra.Command, []string) error {
		config, err := read()
		if err != nil {
			return explainEndpoint(err)
		}
		switch err := action(config); {
		case errors.Is(err, responder.ErrNotRunning):
			return withHint(err, "give the --state or --config that the responder was started with")
		case errors.Is(err, responder.ErrNotOwner):
			return refused(withHint(err, "run this as the responder's user"))
		default:
			return explainEndpoint(err)
		}
	}
	return cmd
}

func newSessionsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "sessions",
		Short:   "List the sessions of a running responder",
		Example: `  tarn admin sessions --state /var/lib/tarn`,
	}
	asJSON := cmd.Flags().Bool("json", false, "print an array of objects, with each peer's fingerprint")
	return administer(cmd, stateFlag, func(s responder.Storage) error {
		sessions, err := responder.Admin(s.State).Sessions(cmd.Context())
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(cmd, append([]responder.Session{}, sessions...))
		}
		table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "ID\tPEER\tPROFILE\tADDRESS\tEXPIRES\tPROTECTION")
		for _, s := range sessions {
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\n", cmp.Or(s.ID, "-"), escape.Line(cmp.Or(s.Peer, s.Fingerprint)),
				cmp.Or(s.Profile, "-"), cmp.Or(s.Address, "-"), timeOr(s.Expires, time.RFC3339, "never"), s.Protection())
		}
		return table.Flush()
	})
}

func newEndCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "end --peer NAME | --id ID | --all",
		Short: "End sessions of a running responder",
		Long: `End sessions of a running responder. A peer that is still trusted makes a new
one; to shut it out, distrust its credential and send the responder SIGHUP.`,
		Example: `  tarn admin end --state /var/lib/tarn --peer sensor`,
	}
	var selection responder.Selection
	cmd.Flags().StringArrayVar(&selection.Peers, "peer", nil, "end the sessions of the peer with this `name` or fingerprint")
	cmd.Flags().StringArrayVar(&selection.IDs, "id", nil, "end the session with this `ID`")
	cmd.Flags().BoolVar(&selection.All, "all", false, "end every session")
	cmd.MarkFlagsOneRequired("peer", "id", "all")
	return administer(cmd, stateFlag, func(s responder.Storage) error {
		ended, err := responder.Admin(s.State).End(cmd.Context(), selection)
		switch {
		case err != nil:
			return err
		case ended == 0 && !selection.All:
			return withHint(errors.New("no session matches"), `"tarn admin sessions" lists them; one from --oscore-context cannot be ended`)
		}
		remarkf("sessions ended: %d", ended)
		return nil
	})
}

func newBackupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backup",
		Short: "Copy a responder's objects to a file, whether or not it is running",
		Long: `Copy a responder's objects and collections to a file, whether or not it is
running. A backup holds no sessions: devices make new ones by themselves.

What cannot be read is listed and left out, and the exit status is then 1. The
rest goes to the name of --out with ".incomplete" added, so that it never takes
the place of a whole backup.`,
		Example: `  tarn admin backup --state /var/lib/tarn --out objects.backup
  tarn admin backup --state /var/lib/tarn | tarn admin restore --objects nats://10.0.0.1`,
	}
	out := pathFlag(cmd.Flags(), "out", written, "write the backup to `file` (default standard output)")
	return administer(cmd, storageFlags, func(s responder.Storage) error {
		var tally gateway.Tally
		meter := progress.New("backing up", -1)
		err := inout.Write(*out, safefile.Secret, func(w io.Writer) (err error) {
			tally, err = s.Backup(cmd.Context(), io.MultiWriter(w, meter))
			return keepIfIncomplete(w, err)
		})
		meter.Finish()
		if err == nil || omissions(err) != nil {
			remarkf("backed up %s", describeTally(tally))
		}
		printLosses("not in the backup", omissions(err))
		return err
	})
}

// keepIfIncomplete sets aside the file of a backup whose only error is that it left something out.
func keepIfIncomplete(w io.Writer, err error) error {
	file, ok := w.(*safefile.File)
	if !ok || omissions(err) == nil {
		return err
	}
	path, failure := file.SetAside(".incomplete")
	if failure != nil {
		return failure
	}
	return withHint(err, "the rest is in %s; keep the last whole backup too", path)
}

func omissions(err error) []gateway.Omission {
	if incomplete, ok := errors.AsType[*gateway.IncompleteError](err); ok {
		return incomplete.Omissions
	}
	return nil
}

func printLosses(label string, losses []gateway.Omission) {
	for _, o := range losses {
		if o.Name == "" {
			remarkf("%s: %s", label, o.Cause)
		} else {
			remarkf("%s: %q: %s", label, o.Name, o.Cause)
		}
	}
}

func newRestoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore",
		Short: "Copy a backup into a store, of either kind",
		Long: `Copy a backup into a store, of either kind, whether or not a responder is
running. Nothing that the store holds is replaced, so a restore that was cut
short can be run again.`,
		Example: `  tarn admin restore --state /var/lib/tarn --in objects.backup`,
	}
	path := inputFlag(cmd, "the backup")
	return administer(cmd, storageFlags, func(s responder.Storage) error {
		in, err := inout.Open(*path)
		if err != nil {
			return err
		}
		defer in.Release()
		meter := progress.New("restoring", in.Size)
		tally, err := s.Restore(cmd.Context(), meter.Reader(in))
		meter.Finish()
		if err == nil || tally != (gateway.Tally{}) {
			remarkf("restored %s; already there and left alone: %d", describeTally(tally), tally.Skipped)
		}
		printLosses("not in the backup", omissions(err))
		if err != nil {
			return fmt.Errorf("restoring %s: %w", in.Name, err)
		}
		return nil
	})
}

func describeTally(t gateway.Tally) string {
	return fmt.Sprintf("%s (objects: %d, entries: %d)", progress.Bytes(t.Bytes), t.Objects, t.Entries)
}

func timeOr(t time.Time, layout, ifZero string) string {
	if t.IsZero() {
		return ifZero
	}
	return t.UTC().Format(layout)
}
