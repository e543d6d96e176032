// Tarn runs post-quantum EDHOC and OSCORE over CoAP, and seals what it sends
// with attribute-based encryption. Run "tarn help" for its commands, or
// "tarn demo" to watch the whole exchange on loopback.
package main

import (
	"os"

	"github.com/spf13/cobra"
)

func main() {
	handleSignals()
	os.Exit(run(newRootCommand(), os.Args[1:]))
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "tarn",
		Short: "Post-quantum EDHOC, OSCORE and sealed objects for constrained devices",
		Long: `Tarn lets a constrained device talk securely in a post-quantum world, and lets
it decide who may read what it sends after it has left the link.

Exit status: 0 done, 1 failed, 2 wrong usage, 3 refused.`,
		Example: `  tarn demo`,

		SilenceErrors: true,
		SilenceUsage:  true,
	}
	addTask(root, "See it work", newDemoCommand())
	addTask(root, "Send and receive", newResponderCommand(), newInitiatorCommand())
	addTask(root, "Seal and sign", newABECommand(), newSignCommand(), newVerifyFileCommand())
	addTask(root, "Run a fleet", newKeygenCommand(), newRenewCommand(), newRevokeCommand(), newAdminCommand())
	addTask(root, "Test and plan", newInspectCommand(), newExportCommand(), newVectorsCommand(), newSizesCommand(), newBenchCommand())
	root.AddCommand(newVersionCommand())
	arrangeHelp(root)
	return root
}

// run executes the command line and returns the exit status.
func run(root *cobra.Command, commandLine []string) int {
	root.SetArgs(commandLine)
	addBuiltInCommands(root)
	root.SetFlagErrorFunc(explainFlag)

	// Cobra's own errors (unknown flag, missing argument) have no type. They
	// are the ones that come before any command has started.
	started := false
	walk(root, func(cmd *cobra.Command) {
		if cmd.RunE == nil && cmd.Run == nil {
			cmd.Args, cmd.RunE = cobra.ArbitraryArgs, requireSubcommand
		}
		if runE := cmd.RunE; runE != nil {
			cmd.RunE = func(cmd *cobra.Command, args []string) error {
				started = true
				if err := checkRepeats(cmd, commandLine); err != nil {
					return err
				}
				if err := checkOverlap(cmd); err != nil {
					return err
				}
				stopOnHangup(cmd)
				return runE(cmd, args)
			}
		}
	})

	cmd, err := root.ExecuteC()
	if err == nil {
		return exitDone
	}
	if !started {
		err = withStatus(err, exitUsage)
	}
	return report(cmd, err)
}

// walk calls visit for cmd and every command below it.
func walk(cmd *cobra.Command, visit func(*cobra.Command)) {
	visit(cmd)
	for _, sub := range cmd.Commands() {
		walk(sub, visit)
	}
}

// requireSubcommand runs in place of a command that only groups others, where
// cobra would print the help and report success.
func requireSubcommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		cmd.PrintErrln(cmd.UsageString())
		return usagef("%s needs a command", cmd.CommandPath())
	}
	err := usagef("%s has no command %q", cmd.CommandPath(), args[0])
	cmd.SuggestionsMinimumDistance = 2
	if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
		return withHint(err, "did you mean %q?", near[0])
	}
	return err
}
