package main

import (
	"fmt"
	"runtime"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tarn/tarn/interop/bench"
)

func newBenchCommand() *cobra.Command {
	var asJSON bool
	var scale float64
	cmd := &cobra.Command{
		Use:   "bench [GROUP...]",
		Short: "Measure Tarn beside baselines that do the same work",
		Long: `Measure Tarn beside baselines that do the same work. The two take turns within
one run, so their ratio holds even when the machine's speed drifts. Each timing
is a median with its spread. A target is met or missed only if the whole spread
says so, and is otherwise unclear. None of the three is a failure.

"tarn bench matrix" times handshakes of any KEM, signature and credential.

Groups (those marked * run by default):
` + benchGroupList(),
		Example: `  tarn bench
  tarn bench handshake --json`,
		Args: cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, names []string) error {
			groups, err := bench.Select(names...)
			if err != nil {
				return withStatus(err, exitUsage)
			}
			if err := checkScale(scale); err != nil {
				return err
			}
			return runBench(cmd, groups, scale, asJSON)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print an array of rows")
	scaleFlag(cmd, &scale)
	cmd.AddCommand(newBenchMatrixCommand())
	return cmd
}

func scaleFlag(cmd *cobra.Command, scale *float64) {
	cmd.Flags().Float64Var(scale, "scale", 1, "multiply the time and work spent on each row by this `factor`")
}

func checkScale(scale float64) error {
	if !(scale > 0 && scale <= 100) {
		return usagef("--scale must be above 0 and at most 100")
	}
	return nil
}

func remarkMachine() {
	remarkf("%s on %s/%s, with %d cores", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.GOMAXPROCS(0))
}

func benchGroupList() string {
	var b strings.Builder
	for _, g := range bench.Groups() {
		fmt.Fprintf(&b, "%s %-11s %s\n", map[bool]string{true: " *", false: "  "}[g.Default], g.Name, g.Summary)
	}
	return strings.TrimSuffix(b.String(), "\n")
}

func runBench(cmd *cobra.Command, groups []bench.Group, scale float64, asJSON bool) error {
	remarkMachine()
	ctx := untilInterrupted(cmd.Context())
	var rows []bench.Row
	for _, g := range groups {
		remarkf("measuring %s", g.Summary)
		measured, err := g.Run(ctx, scale)
		if err != nil {
			return err
		}
		rows = append(rows, measured...)
	}
	if !asJSON {
		return bench.WriteTable(cmd.OutOrStdout(), rows)
	}
	return printJSON(cmd, rows)
}
