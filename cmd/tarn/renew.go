package main

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/tarn/tarn/cmd/tarn/internal/certify"
	"github.com/tarn/tarn/cmd/tarn/internal/initiator"
	"github.com/tarn/tarn/edhoc/cred/keyfile"
	"github.com/tarn/tarn/edhoc/cred/pki"
	"github.com/tarn/tarn/internal/text/units"
)

const (
	day              = 24 * time.Hour
	maxValidity      = 36500 * day
	defaultCRLPeriod = 365 * day
)

func newRenewCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "renew FILE... --issuer FILE",
		Short: "Renew certificates for the same keys",
		Long: `Renew certificates for the same keys, names and uses. Each FILE, or each .cred
file in a folder, is replaced with the new certificate. No device's secret is
needed. If one of them cannot be renewed, none is.

With --from, FILE is a key, which takes up its renewed certificate.`,
		Example: `  tarn renew pump.cred --issuer fleet.key
  tarn renew pump.key --from pump.cred
  tarn renew devices/ --issuer fleet.key --valid-for 90d`,
		Args: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("from") {
				return operands("FILE")(cmd, args)
			}
			return operands("FILE")(cmd, args[:min(len(args), 1)])
		},
	}
	var validFor units.Duration
	issuer := issuerFlag(cmd)
	from := pathFlag(cmd.Flags(), "from", kept, "put the certificate in this `file` into the key file")
	cmd.Flags().Var(&validFor, "valid-for", "how long the new certificates are valid (default: as long as each old one)")
	cmd.MarkFlagsOneRequired("issuer", "from")
	cmd.MarkFlagsMutuallyExclusive("issuer", "from")
	cmd.MarkFlagsMutuallyExclusive("valid-for", "from")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *from != "" {
			return takeUp(args[0], *from)
		}
		ca, certificates, err := loadForSigning(cmd, *issuer, args, validFor)
		if errors.Is(err, certify.ErrSecret) {
			return withHint(err, `renew its .cred file, and then run "tarn renew NAME.key --from NAME.cred"`)
		}
		if err != nil {
			return err
		}
		caEnd := ca.Chain()[0].NotAfter
		return certify.Renew(ca, certificates, time.Duration(validFor), func(c certify.Certificate) {
			if leaf := c.Leaf(); leaf.NotAfter.After(caEnd) && !leaf.IsCA {
				remarkf("renewed %s: valid until %s, if its CA is renewed by %s", c.Path, date(leaf.NotAfter), date(caEnd))
			} else {
				remarkf("renewed %s: valid until %s", c.Path, date(leaf.NotAfter))
			}
		})
	}
	return cmd
}

func date(t time.Time) string { return t.UTC().Format(time.DateOnly) }

func issuerFlag(cmd *cobra.Command) *[]string {
	return pathsFlag(cmd.Flags(), "issuer", "the `file` of the CA that issued them; repeat if its key and certificate are apart")
}

func loadForSigning(cmd *cobra.Command, issuer, paths []string, validFor units.Duration) (*pki.Authority, []certify.Certificate, error) {
	if d := time.Duration(validFor); cmd.Flags().Changed("valid-for") && (d <= 0 || d > maxValidity) {
		return nil, nil, usagef("--valid-for must be above zero, and at most 36500d")
	}
	ca, err := keyfile.LoadAuthority(issuer...)
	if err != nil {
		return nil, nil, withHint(err, "--issuer takes the CA's .key file")
	}
	certificates, err := certify.Load(paths)
	return ca, certificates, err
}

func takeUp(keyPath, from string) error {
	certificates, err := certify.Load([]string{from})
	if err != nil {
		return err
	}
	if len(certificates) != 1 {
		return usagef("--from takes the file of one certificate")
	}
	if err := certify.TakeUp(keyPath, certificates[0]); err != nil {
		return err
	}
	remarkf("%s has the certificate of %s: valid until %s", keyPath, from, date(certificates[0].Leaf().NotAfter))
	return nil
}

func newRevokeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "revoke [FILE...] --issuer FILE --crl FILE",
		Short: "Put certificates on a CA's revocation list",
		Long: `Put certificates on a CA's revocation list, a standard X.509 CRL. The list is
made if it is not there. Without a FILE it is only signed anew.

Give the list to responders and initiators with --distrust. They refuse each
certificate on it, and all its renewals. "tarn abe revoke" is for the readers
of sealed objects.`,
		Example: `  tarn revoke pump.cred --issuer fleet.key --crl fleet.crl
  tarn revoke --issuer fleet.key --crl fleet.crl`,
	}
	validFor := units.Duration(defaultCRLPeriod)
	issuer := issuerFlag(cmd)
	path := pathFlag(cmd.Flags(), "crl", written, "the `file` of the list to add to")
	cmd.Flags().Var(&validFor, "valid-for", "how long until the list is due to be signed anew")
	requireFlags(cmd, "issuer", "crl")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ca, certificates, err := loadForSigning(cmd, *issuer, args, validFor)
		if err != nil {
			return err
		}
		list, err := certify.Revoke(ca, certificates, *path, time.Duration(validFor))
		if errors.Is(err, pki.ErrNoCRLSign) {
			return withHint(err, `"tarn renew" gives a CA's certificate that usage; or name the device with --distrust, which needs no list`)
		}
		if err != nil {
			return err
		}
		remarkf("wrote %s: %d revoked, next update by %s", *path, list.Len(), date(list.NextUpdate))
		return nil
	}
	return cmd
}

func newRenewOverTheAirCommand() *cobra.Command {
	return initiate(&cobra.Command{
		Use:   "renew URL --key FILE --trust PATH",
		Short: "Fetch a renewed certificate, and the responder's new key, now",
		Long: `Fetch a renewed certificate, and the responder's new key if it is changing keys.
They are saved in the files of --key and --trust. Every other command that sends
a request does this by itself when it is due.`,
		Example: `  tarn initiator renew coap://127.0.0.1 --key pump.key --trust gateway.cred`,
	}, func(ctx context.Context, c *initiator.Conn) error {
		changed, err := c.Renew(ctx)
		if err == nil && !changed {
			remarkf("the responder has nothing newer")
		}
		return err
	})
}
