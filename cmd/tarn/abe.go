package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/authority"
)

func newABECommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "abe",
		Short: "Seal objects under a policy, open them, and run the key authority",
		Example: `  tarn abe setup --structure structure.json --dir authority
  tarn abe issue --dir authority --name medic --attributes "Role::Medic, Clearance::Secret" --out medic.abekey
  tarn abe seal --public authority/public.key --policy "Role::Medic && Clearance::Secret" --in photo.jpg --out photo.sealed
  tarn abe open --key medic.abekey --in photo.sealed --out copy.jpg`,
	}
	addTask(cmd, "Seal and open", newABESealCommand(), newABEOpenCommand())
	addTask(cmd, "Hand out keys",
		newABESetupCommand(), newABEIssueCommand(), newABEPublicCommand(), newABEEnrolCommand(), newABEFetchCommand(),
		newABEHoldersCommand(), newABEStatusCommand())
	addTask(cmd, "Take access away",
		newABERevokeCommand(), newABERotateCommand(), newABERefreshCommand(), newABEResealCommand(), newABEPruneCommand(),
		newABETraceCommand())
	addTask(cmd, "Look after an authority", newABEAttributeCommand(), newABEDimensionCommand(), newABERecoverCommand())
	addTask(cmd, "Work with other software", newCosmianCommand(), newABEOpenDistIBECommand())
	addTask(cmd, "Research schemes", newABEVerifyShareCommand(), newABECombineCommand(), newABEDelegateCommand())
	return cmd
}

// explainABE gives the errors of package abe and of the authority their exit
// status and a hint. It returns any other error as it is.
func explainABE(err error) error {
	switch {
	case errors.Is(err, abe.ErrAccess), errors.Is(err, abe.ErrSignature):
		return refused(err)
	case errors.Is(err, abe.ErrStale):
		return withHint(err, `get a new one with "tarn abe public" or "tarn abe fetch"`)
	case errors.Is(err, authority.ErrUnknownHolder):
		return withHint(err, `"tarn abe holders" lists the names`)
	case errors.Is(err, abe.ErrTooLarge):
		return withHint(err, `export what a device seals under with "tarn abe public --policy POLICY"`)
	case errors.Is(err, authority.ErrRevoked):
		return refused(withHint(err, `to admit the holder again, use "tarn abe issue --replace"`))
	case errors.Is(err, authority.ErrRestored):
		return withHint(err, `make it safe with "tarn abe recover --dir DIR"`)
	case errors.Is(err, authority.ErrIncomplete):
		return withHint(err, `name them all, as in "tarn abe recover --dir DIR --revoke NAME --revoke NAME --complete"`)
	case errors.Is(err, authority.ErrNameTaken):
		return withHint(err, "choose another --name, or add --replace to revoke that key and record this one")
	}
	return err
}
