package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/authority"
	"github.com/tarn/tarn/cmd/tarn/internal/sealing"
	"github.com/tarn/tarn/internal/file/safefile"
)

func newABERotateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rotate --dir DIR",
		Short: "Begin a new epoch, in which keys must be refreshed",
		Long: `Begin a new epoch. A key opens nothing sealed under the new public key until it
has been refreshed. Rotating on a schedule gives every key a validity period.`,
		Example: `  tarn abe rotate --dir authority
  tarn abe rotate --dir authority --attributes "Role::Medic, Clearance::Secret"`,
		Args: operands(),
	}
	attributes := cmd.Flags().String("attributes", "", "replace only what a key for this `list` holds, which keeps other keys small")
	return changeAuthority(cmd, func(a *authority.Authority, _ []string) (authority.Report, error) {
		if !cmd.Flags().Changed("attributes") {
			return a.Rotate()
		}
		scope, err := parseAddress(abe.ByAttributes, *attributes)
		if err != nil {
			return authority.Report{}, err
		}
		return a.Rotate(scope)
	})
}

func newABEPruneCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "prune --dir DIR",
		Short: "Forget the secrets of past epochs",
		Long: `Forget the secrets of past epochs. Keys issued or refreshed afterwards are
smaller, and do not open the objects that needed those secrets. This cannot be
undone: first use "tarn abe reseal" on the objects that are still wanted.`,
		Example: `  tarn abe prune --dir authority --before 3`,
		Args:    operands(),
	}
	var before uint32
	uintVar(cmd.Flags(), &before, "before", "keep this `epoch` and later ones (default: only the current one)")
	return changeAuthority(cmd, func(a *authority.Authority, _ []string) (authority.Report, error) {
		if !cmd.Flags().Changed("before") {
			now, err := a.Snapshot()
			if err != nil {
				return authority.Report{}, err
			}
			before = now.Epoch
		}
		report, err := a.Prune(before)
		if err == nil {
			remarkf("pruned the epochs before %d; keys already issued keep what they have until refreshed", before)
		}
		return report, err
	})
}

func newABEResealCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reseal --dir DIR",
		Short: "Seal an old object or a file of readings again under the current secrets",
		Long: `Seal an old object again under the current secrets, so that revoked keys do not
open the new copy. It keeps the object's policy unless given another. Old copies
stay as open as they were, and a signature does not carry over. In a file of
readings, each series becomes a new one.`,
		Example: `  tarn abe reseal --dir authority --in photo.sealed --out photo.sealed
  tarn abe reseal --dir authority --in pulse.sealed --out pulse.sealed`,
		Args: operands(),
	}
	var stream streamFlags
	stream.add(cmd, "the old object", "the new object")
	open := authorityFlag(cmd)
	var address addressFlags
	cmd.Flags().StringVar(&address.policy, "policy", "", "seal to this `policy` instead")
	cmd.Flags().StringVar(&address.attributes, "attributes", "", "in a key-policy scheme, seal to this `list` instead")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		a, err := open()
		if err != nil {
			return err
		}
		var to abe.Address
		if cmd.Flags().Changed("policy") || cmd.Flags().Changed("attributes") {
			if to, err = address.parse(a.Scheme().ID, a.Scheme().SealsTo); err != nil {
				return err
			}
		}
		var done []string
		err = stream.run("resealing", safefile.Public, func(dst io.Writer, src io.Reader, name string) (err error) {
			done, err = reseal(a, dst, src, to)
			return inFile(name, err)
		})
		if err != nil {
			return err
		}
		for _, remark := range done {
			remarkf("%s", remark)
		}
		return nil
	}
	return cmd
}

// reseal takes an object or a file of readings, and returns what to tell the operator.
func reseal(a *authority.Authority, dst io.Writer, src io.Reader, to abe.Address) (remarks []string, _ error) {
	start, all, err := sealing.PeekStart(src)
	if err != nil {
		return nil, err
	}
	if !abe.BeginsRecords(start) {
		to, info, err := a.Reseal(dst, all, to)
		return []string{fmt.Sprintf("resealed to %v: %v", to, info)}, err
	}
	done, err := a.ResealReadings(dst, all, to)
	remarks = append(remarks, fmt.Sprintf("resealed %d readings in %d series: %v", done.Readings, done.Series, done.Info))
	if done.Torn+done.Missing > 0 {
		remarks = append(remarks, fmt.Sprintf("warning: %d records were half written and %d readings missing, which the new file does not show", done.Torn, done.Missing))
	}
	return remarks, err
}
