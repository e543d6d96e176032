package main

import (
	"cmp"
	"errors"

	"github.com/spf13/cobra"

	"github.com/tarn/tarn/cmd/tarn/internal/devicelist"
	"github.com/tarn/tarn/cmd/tarn/internal/keygen"
	"github.com/tarn/tarn/internal/crypto/wallclock"
)

// runList makes the files of every device in a list.
func (f *keygenFlags) runList(cmd *cobra.Command) error {
	if f.ca || cmd.Flags().Changed("kid") {
		return usagef("--list makes a key for each device, so it takes neither --ca nor --kid")
	}
	rows, err := f.list.read(f.list.names(), optionalColumn("profile"))
	if err != nil {
		return err
	}
	issuer, err := f.loadIssuer()
	if err != nil {
		return err
	}
	var devices []keygen.Device
	var faults devicelist.Faults
	for _, row := range rows {
		request, err := f.requestFor(cmd, row)
		request.Issuer = issuer
		faults.Add(row.Line, err)
		devices = append(devices, keygen.Device{Request: request, Line: row.Line})
	}
	if err := faults.Err(); err != nil {
		return f.list.explain(err)
	}
	dir := cmp.Or(f.out, ".")
	batch, err := keygen.Prepare(cmd.Context(), dir, devices, wallclock.Now())
	if err != nil {
		return f.list.explain(err)
	}
	if err := batch.Write(cmd.Context()); err != nil {
		return withHint(err, "run the same command again to finish")
	}
	remarkf("wrote the files of %d devices in %s; there already: %d", batch.Pending(), dir, len(devices)-batch.Pending())
	described := map[string]bool{}
	for _, d := range devices {
		if name := d.Profile.String(); !described[name] {
			described[name] = true
			remarkf("profile %s: %s", name, keygen.Standing(d.Profile))
		}
	}
	return nil
}

// requestFor takes the flags for what a row leaves out.
func (f *keygenFlags) requestFor(cmd *cobra.Command, row devicelist.Row) (keygen.Request, error) {
	name, profile := row.Cells[0], row.Cells[1]
	if profile != "" && profile != f.profile && cmd.Flags().Changed("profile") {
		return keygen.Request{}, errors.New("its profile differs from --profile")
	}
	own := *f
	own.profile = cmp.Or(profile, f.profile)
	return own.request(cmd, name)
}
