package main

import (
	"github.com/spf13/cobra"

	"github.com/tarn/tarn/cmd/tarn/internal/sizereport"
)

func newBenchMatrixCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "matrix [LINK...]",
		Short: "Time any KEM with any signature and credential, with bytes, round trips and energy",
		Long: `Run a handshake for each KEM with each signature algorithm and kind of credential,
and show its bytes, its round trips and the time that each side computes, with
the spread of that time. Name links to add the time on them; "tarn sizes link
--help" lists them. With a voltage and currents, it adds the initiator's energy.

Computing is timed on this machine, which is no microcontroller. So --cpu-current
needs --slowdown, which you must measure on your device.`,
		Example: `  tarn bench matrix
  tarn bench matrix --kem ML-KEM-768,X-Wing --signature ML-DSA-65,Falcon-512 --send kid,kccs
  tarn bench matrix ble --kem all --connection-interval 50ms --voltage 3 --tx-current 5 --rx-current 5`,
	}
	var (
		choice sizereport.Choice
		links  linkFlags
		timing sizereport.Timing
	)
	flags := cmd.Flags()
	choiceFlags(cmd, &choice, profilesUsage)
	flags.StringSliceVar(&choice.KEMs, "kem", nil, kemUsage)
	flags.StringSliceVar(&choice.Signatures, "signature", nil, signatureUsage)
	links.add(cmd)
	flags.Float64Var(&links.milliamperes.compute, "cpu-current", 0, "the `mA` that the device draws while it computes")
	flags.Float64Var(&timing.Slowdown, "slowdown", 0, "the `factor` by which the device computes more slowly than this machine")
	scaleFlag(cmd, &timing.Scale)
	show := formatFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		if err := checkScale(timing.Scale); err != nil {
			return err
		}
		if (flags.Changed("cpu-current") || flags.Changed("slowdown")) && !(links.milliamperes.compute > 0 && timing.Slowdown > 0 && timing.Slowdown <= 1e6) {
			return usagef("--cpu-current goes with a --slowdown above 0 and at most a million, since this machine's time is not the device's")
		}
		setups, err := choice.Setups()
		if err != nil {
			return withStatus(err, exitUsage)
		}
		over, err := links.choose(cmd, names, nil)
		if err != nil {
			return err
		}
		remarkMachine()
		timing.Starting = func(h sizereport.Handshake) { remarkf("timing %s by %s", h.Profile, h.Credential) }
		rows, err := sizereport.Selection{Setups: setups, Omitted: remarkOmitted}.Timed(untilInterrupted(cmd.Context()), over, timing)
		if err != nil {
			return err
		}
		return show(rows)
	}
	return cmd
}
