package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/internal/text/units"
)

// waitFlag adds --wait to a command that outlasts outages, and returns what makes the
// patience for its client.
func waitFlag(cmd *cobra.Command) func() coap.Patience {
	var limit units.Duration
	cmd.Flags().Var(&limit, "wait", "give up when an outage has lasted this `duration`; 0 does not wait (default no limit)")
	return func() coap.Patience {
		p := coap.Patience{
			Limit:   time.Duration(limit),
			Waiting: func(cause error) { remarkf("waiting, and trying again: %v", cause) },
			Back:    func(after time.Duration) { remarkf("going on, after %v", after.Round(100*time.Millisecond)) },
		}
		if cmd.Flags().Changed("wait") && limit == 0 {
			p.Limit = -1
		}
		return p
	}
}
