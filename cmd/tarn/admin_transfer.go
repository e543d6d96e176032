package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/tarn/tarn/cmd/tarn/internal/handover"
	"github.com/tarn/tarn/cmd/tarn/internal/progress"
	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/responder"
)

type transferFlags struct {
	from, to string
	list     listFlags
}

func newTransferCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "transfer --from OLD --to NEW | --list FILE",
		Short: "Give a device's names to its new key",
		Long: `Give all the names that one credential holds to another, with their history and
what they count for in a quota, whether or not the responder is running. A
transfer that was cut short can be run again.

OLD and NEW are .cred files, or fingerprints as "tarn admin peers" shows them.
Two folders are paired by the names in their credentials. A list has the columns
"from" and "to".

Trust and access rules stay as they are, and a warning names each rule that
singles out the old credential.`,
		Example: `  tarn admin transfer --state /var/lib/tarn --from old/sensor.cred --to sensor.cred
  tarn admin transfer --state /var/lib/tarn --from classic/ --to post-quantum/`,
	}
	var f transferFlags
	pathVar(cmd.Flags(), &f.from, "from", kept, "the old credential's `file` or fingerprint, or a folder of them")
	pathVar(cmd.Flags(), &f.to, "to", kept, "the new credential's `file` or fingerprint, or a folder of them")
	f.list.add(cmd, "make the transfer in each row of this `file`")
	return administerConfig(cmd, storageFlags, func(c responder.Config) error {
		handovers, err := f.handovers()
		if err != nil {
			return err
		}
		if err := gateway.CheckHandovers(handovers); err != nil {
			return err
		}
		results, err := c.Transfer(cmd.Context(), handovers)
		if results == nil {
			return err
		}
		total := printTransfers(handovers, results)
		if err == nil && total.Names+total.Held == 0 {
			return withHint(errors.New("neither the old credential nor the new holds any name"), `"tarn admin peers" shows who holds what`)
		}
		return withHint(err, `run the same command again to finish; "tarn admin check" lists any damage`)
	})
}

func (f *transferFlags) handovers() ([]gateway.Handover, error) {
	switch {
	case f.list.given() && f.from+f.to == "":
		rows, err := f.list.read(handover.Columns...)
		if err != nil {
			return nil, err
		}
		handovers, err := handover.FromRows(rows)
		if err != nil {
			return nil, f.list.explain(err)
		}
		return handovers, nil
	case f.list.given() || f.from == "" || f.to == "":
		return nil, usagef("give --from and --to, or else --list")
	case isFolder(f.from) && isFolder(f.to):
		handovers, left, err := handover.ByName(f.from, f.to)
		if len(left) > 0 {
			remarkf("devices with no new key in %s, which keep their names: %d, such as %q", f.to, len(left), left[0])
		}
		return handovers, err
	}
	h, err := handover.One(f.from, f.to)
	return []gateway.Handover{h}, err
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// printTransfers returns the sum of the results.
func printTransfers(handovers []gateway.Handover, results []gateway.Transferred) (total gateway.Transferred) {
	var idle []string
	for i, r := range results {
		device := cmp.Or(handovers[i].FromName, handovers[i].From.String())
		for _, warning := range r.Warnings {
			remarkf("warning: %s: %s", device, warning)
		}
		if r.Names+r.Held == 0 {
			idle = append(idle, device)
		}
		total.Names, total.Bytes, total.Held = total.Names+r.Names, total.Bytes+r.Bytes, total.Held+r.Held
	}
	if len(idle) == len(results) {
		return total
	}
	summary := fmt.Sprintf("names transferred: %d (%s); held by the new key already: %d", total.Names, progress.Bytes(total.Bytes), total.Held)
	if len(results) > 1 {
		summary = fmt.Sprintf("devices: %d; %s", len(results), summary)
	}
	remarkf("%s", summary)
	if len(idle) > 0 {
		remarkf("devices that hold no names: %d, such as %q", len(idle), idle[0])
	}
	return total
}
