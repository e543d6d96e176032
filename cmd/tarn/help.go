package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// groupAnnotation holds the heading of a flag that is not among the main ones.
const groupAnnotation = "tarn_group"

// inGroup adds to flags those that define declares, under a heading of their own.
func inGroup(flags *pflag.FlagSet, heading string, define func(*pflag.FlagSet)) {
	group := pflag.NewFlagSet(heading, pflag.ContinueOnError)
	define(group)
	group.VisitAll(func(flag *pflag.Flag) { flags.AddFlag(flag); setGroup(flag, heading) })
}

func setGroup(flag *pflag.Flag, heading string) {
	if flag.Annotations == nil {
		flag.Annotations = map[string][]string{}
	}
	flag.Annotations[groupAnnotation] = []string{heading}
}

// addTask adds commands to parent, under a heading in its help.
func addTask(parent *cobra.Command, heading string, commands ...*cobra.Command) {
	parent.AddGroup(&cobra.Group{ID: heading, Title: heading + ":"})
	for _, cmd := range commands {
		cmd.GroupID = heading
	}
	parent.AddCommand(commands...)
}

// arrangeHelp has help list commands in the order in which they were added, and
// the everyday flags before the others.
func arrangeHelp(root *cobra.Command) {
	cobra.EnableCommandSorting = false
	cobra.AddTemplateFunc("groupedUsages", groupedUsages)
	root.SetUsageTemplate(strings.Replace(root.UsageTemplate(), ".LocalFlags.FlagUsages", "groupedUsages .", 1))
}

func groupedUsages(cmd *cobra.Command) string {
	flags, everyday := cmd.LocalFlags(), everydayFlags[cmd.CommandPath()]
	first := pflag.NewFlagSet("", pflag.ContinueOnError)
	first.SortFlags = false
	for _, name := range everyday {
		first.AddFlag(flags.Lookup(name))
	}
	groups := map[string]*pflag.FlagSet{}
	flags.VisitAll(func(flag *pflag.Flag) {
		if slices.Contains(everyday, flag.Name) {
			return
		}
		heading := strings.Join(flag.Annotations[groupAnnotation], "")
		if groups[heading] == nil {
			groups[heading] = pflag.NewFlagSet(heading, pflag.ContinueOnError)
		}
		groups[heading].AddFlag(flag)
	})

	var b strings.Builder
	b.WriteString(first.FlagUsages())
	for _, heading := range slices.Sorted(maps.Keys(groups)) {
		if b.Len() > 0 {
			fmt.Fprintf(&b, "\n%s flags:\n", cmp.Or(heading, "Other"))
		}
		b.WriteString(groups[heading].FlagUsages())
	}
	return b.String()
}

// addBuiltInCommands adds cobra's "help" and "completion", with the manners of the others.
func addBuiltInCommands(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	examples := map[string]string{
		"tarn help":                  "tarn help initiator get",
		"tarn completion":            "source <(tarn completion bash)",
		"tarn completion bash":       "source <(tarn completion bash)",
		"tarn completion zsh":        "source <(tarn completion zsh)",
		"tarn completion fish":       "tarn completion fish | source",
		"tarn completion powershell": "tarn completion powershell | Out-String | Invoke-Expression",
	}
	walk(root, func(cmd *cobra.Command) {
		if example, ok := examples[cmd.CommandPath()]; ok {
			cmd.Example = "  " + example
		}
		if cmd.CommandPath() == "tarn help" {
			cmd.Args = knownTopic
		}
	})
}

// knownTopic refuses help for a command that is not there, where cobra would show
// that of the nearest one above.
func knownTopic(help *cobra.Command, args []string) error {
	if topic, rest, _ := help.Root().Find(args); len(rest) > 0 {
		return requireSubcommand(topic, rest)
	}
	return nil
}
