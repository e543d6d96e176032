package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/tarn/tarn/cmd/tarn/internal/progress"
	"github.com/tarn/tarn/internal/crypto/wallclock"
	"github.com/tarn/tarn/internal/text/escape"
	"github.com/tarn/tarn/internal/text/units"
	"github.com/tarn/tarn/responder"
)

func newPeersCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "peers",
		Short: "List a responder's devices, with their last contact, stored bytes and expiry",
		Long: `List the devices that a responder trusts one by one or by a pre-shared key, those
that it has seen under a CA, and any others that still hold names.

If the responder is not running, give its --config: the state folder alone does
not say who is trusted.`,
		Example: `  tarn admin peers --state /var/lib/tarn
  tarn admin peers --state /var/lib/tarn --silent 1h --json`,
	}
	var silent units.Duration
	cmd.Flags().Var(&silent, "silent", "list only the devices that have not been heard from for this long, or ever")
	oldKey := cmd.Flags().Bool("on-old-key", false, "list only the devices that last used an old key of the responder's")
	asJSON := cmd.Flags().Bool("json", false, "print an array of objects")
	return administerConfig(cmd, storageFlags, func(c responder.Config) error {
		peers, err := c.Peers(cmd.Context())
		if err != nil {
			return err
		}
		since, bySilence := wallclock.Now().Add(-time.Duration(silent)), cmd.Flags().Changed("silent")
		peers = slices.DeleteFunc(peers, func(p responder.Peer) bool {
			return bySilence && !p.SilentSince(since) || *oldKey && !p.OnOldKey()
		})
		if *asJSON {
			return printJSON(cmd, append([]responder.Peer{}, peers...))
		}
		return printPeers(cmd.OutOrStdout(), peers)
	})
}

func printPeers(w io.Writer, peers []responder.Peer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "PEER\tSTATUS\tTRUST\tPROFILE\tLAST CONTACT\tSTORED\tEXPIRES\tGATEWAY KEY\tFINGERPRINT")
	for _, p := range peers {
		key := fmt.Sprintf("%.8s", cmp.Or(p.GatewayKey, "-"))
		if p.OldGatewayKey {
			key += " (old)"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\n", escape.Line(cmp.Or(p.Name, "-")), p.Standing, cmp.Or(p.Trust, "-"), escape.Line(cmp.Or(p.Profile, "-")),
			timeOr(p.LastContact, time.RFC3339, "never"), progress.Bytes(p.StoredBytes), timeOr(p.Expires, time.DateOnly, "-"), key, escape.Line(p.Fingerprint))
	}
	return table.Flush()
}
