package main

import (
	"github.com/spf13/cobra"

	"github.com/tarn/tarn/abe/authority"
)

func newABERecoverCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "recover --dir DIR",
		Short: "Make an authority safe after it was restored from a backup",
		Long: `Make an authority safe after it was restored from a backup. This revokes again the
holders whom the devices' keys say were revoked or replaced since the backup,
replaces every secret, and moves far past the forgotten epochs. Devices that
fetched their keys then move on by themselves.

Run it after every restore, even if the authority has noticed nothing. Name with
--revoke the holders whom you know to have been revoked: a revocation that no
device had heard of leaves no other trace.`,
		Example: `  tarn abe recover --dir authority
  tarn abe recover --dir authority --revoke eve`,
		Args: operands(),
	}
	var recovery authority.Recovery
	cmd.Flags().StringArrayVar(&recovery.Revoke, "revoke", nil, "revoke the holder of this `name` too; repeat for several")
	cmd.Flags().BoolVar(&recovery.Complete, "complete", false, "say that --revoke names all who were revoked or replaced since the backup")
	return changeAuthority(cmd, func(a *authority.Authority, _ []string) (authority.Report, error) {
		report, err := a.Recover(recovery)
		if err == nil && len(recovery.Revoke) > 0 {
			remarkf("revoked %s", someOf(recovery.Revoke))
		}
		return report, err
	})
}
