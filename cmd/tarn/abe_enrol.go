package main

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/authority"
	"github.com/tarn/tarn/edhoc/cred/keyfile"
)

func newABEEnrolCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "enrol --dir DIR --cred FILE (--attributes LIST | --sealer)",
		Aliases: []string{"enroll"},
		Short:   "Let a device fetch its key over the air",
		Long: `Let the device that holds a credential fetch its key from "tarn responder
--authority", which must also trust the credential. With --sealer it gets public
keys only. With neither that nor --attributes, it names a recorded holder.

--list enrols many devices, all or none, from a name on each line or a
spreadsheet's CSV with the column "name". A row's "attributes", "policy" or
"identity" takes the place of the flags. --cred is then the folder of their
credentials.`,
		Example: `  tarn abe enrol --dir authority --cred medic.cred --attributes "Role::Medic, Clearance::Secret"
  tarn abe enrol --dir authority --cred sensor.cred --sealer
  tarn abe enrol --dir authority --list devices.csv --cred devices --sealer`,
		Args: operands(),
	}
	f := &enrolFlags{request: addRequestFlags(cmd, "the holder's `name` (default the credential's)")}
	pathVar(cmd.Flags(), &f.cred, "cred", kept, "the device's credential `file`, or with --list a folder of them")
	cmd.Flags().BoolVar(&f.sealer, "sealer", false, "let the device fetch public keys only")
	f.list.addNamed(cmd, "enrol each device in this `file`")
	requireFlags(cmd, "cred")
	return changeAuthority(cmd, func(a *authority.Authority, _ []string) (authority.Report, error) {
		if err := f.parse(a.Scheme()); err != nil {
			return authority.Report{}, err
		}
		if f.list.given() {
			return f.enrolList(a)
		}
		return f.enrolOne(a)
	})
}

type enrolFlags struct {
	request *requestFlags
	cred    string
	sealer  bool
	list    listFlags
}

func (f *enrolFlags) parse(scheme abe.Description) (err error) {
	switch kind, _ := f.request.address.given(); {
	case f.sealer && (kind != 0 || f.request.FromNow):
		return usagef("a sealer gets no key of its own, so --sealer takes no attributes and no --from-now")
	case f.list.column != "" && !f.list.given():
		return usagef("--column goes with --list")
	case kind != 0:
		f.request.Address, err = f.request.address.parse(scheme.ID, scheme.IssuesFor)
	}
	return err
}

func (f *enrolFlags) enrolOne(a *authority.Authority) (report authority.Report, err error) {
	if err := refuseSealingFiles(f.cred); err != nil {
		return report, err
	}
	trust, err := keyfile.LoadTrust(f.cred)
	if err != nil {
		return report, err
	}
	credentials := trust.Credentials()
	if len(credentials) == 0 && !trust.Empty() {
		return report, withHint(fmt.Errorf("%s is a CA's, and devices are enrolled one by one", f.cred), "give the .cred file that it issued to the device")
	} else if len(credentials) != 1 {
		return report, withHint(fmt.Errorf("%s holds %d credentials, and a holder has one", f.cred, len(credentials)), "--list enrols many devices")
	}
	c, req := credentials[0], f.request.Request
	req.Name = cmp.Or(req.Name, c.Name())
	report, err = a.Enrol(authority.Enrolment{Peer: c.Fingerprint().String(), Request: req, Sealer: f.sealer})
	if err != nil {
		return report, f.explain(req.Name, err)
	}
	remarkf("enrolled %s with the credential %v", req.Name, c.Fingerprint())
	if report.PostQuantum && !c.PostQuantum() {
		remarkf("warning: the credential is not post-quantum, so a responder will not send it this authority's keys")
	}
	return report, nil
}

func (f *enrolFlags) explain(name string, err error) error {
	if errors.Is(err, authority.ErrUnknownHolder) && !f.request.Replace {
		return usagef("%q is not recorded: add --attributes, or --sealer for a device that only seals", name)
	}
	return err
}
