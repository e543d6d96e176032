package main

import (
	"maps"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func TestEveryCommandWithManyFlagsNamesItsEverydayOnes(t *testing.T) {
	const few = 6
	unused := maps.Clone(everydayFlags)
	walk(newRootCommand(), func(cmd *cobra.Command) {
		path := cmd.CommandPath()
		delete(unused, path)
		for _, name := range everydayFlags[path] {
			if cmd.Flags().Lookup(name) == nil {
				t.Errorf("%s has no --%s", path, name)
			}
		}
		count := 0
		cmd.Flags().VisitAll(func(*pflag.Flag) { count++ })
		if count > few && everydayFlags[path] == nil {
			t.Errorf("%s has %d flags, and names none as everyday", path, count)
		}
	})
	for path := range unused {
		t.Errorf("there is no command %q", path)
	}
}
