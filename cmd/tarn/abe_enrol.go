package main

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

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
keys only. With neither that nor --attributes, it names a recorded holder.`,
		Example: `  tarn abe enrol --dir authority --cred medic.cred --attributes "Role::Medic, Clearance::Secret"
  tarn abe enrol --dir authority --cred sensor.cred --sealer`,
		Args: operands(),
	}
	req := addRequestFlags(cmd, "the holder's `name` (default the credential's)")
	path := pathFlag(cmd.Flags(), "cred", kept, "the device's credential `file`")
	sealer := cmd.Flags().Bool("sealer", false, "let the device fetch public keys only")
	requireFlags(cmd, "cred")
	return changeAuthority(cmd, func(a *authority.Authority, _ []string) (report authority.Report, err error) {
		if kind, _ := req.address.given(); *sealer && (kind != 0 || req.FromNow) {
			return report, usagef("a sealer gets no key of its own, so --sealer takes no attributes and no --from-now")
		} else if kind != 0 {
			if req.Address, err = req.address.parse(a.Scheme().ID, a.Scheme().IssuesFor); err != nil {
				return report, err
			}
		}
		if err := refuseSealingFiles(*path); err != nil {
			return report, err
		}
		trust, err := keyfile.LoadTrust(*path)
		if err != nil {
			return report, err
		}
		credentials := trust.Credentials()
		if len(credentials) == 0 && !trust.Empty() {
			return report, withHint(fmt.Errorf("%s is a CA's, and devices are enrolled one by one", *path), "give the .cred file that it issued to the device")
		} else if len(credentials) != 1 {
			return report, fmt.Errorf("%s holds %d credentials, and a holder has one", *path, len(credentials))
		}
		c := credentials[0]
		req.Name = cmp.Or(req.Name, c.Name())
		report, err = a.Enrol(authority.Enrolment{Peer: c.Fingerprint().String(), Request: req.Request, Sealer: *sealer})
		if errors.Is(err, authority.ErrUnknownHolder) && !req.Replace {
			return report, usagef("%q is not recorded: add --attributes, or --sealer for a device that only seals", req.Name)
		} else if err != nil {
			return report, err
		}
		remarkf("enrolled %s with the credential %v", req.Name, c.Fingerprint())
		if report.PostQuantum && !c.PostQuantum() {
			remarkf("warning: the credential is not post-quantum, so a responder will not send it this authority's keys")
		}
		return report, nil
	})
}
