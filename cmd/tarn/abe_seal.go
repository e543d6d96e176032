package main

import (
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/cmd/tarn/internal/sealing"
	"github.com/tarn/tarn/internal/file/safefile"
	"github.com/tarn/tarn/internal/text/units"
)

func newABESealCommand() *cobra.Command {
	var (
		publicPaths, pins []string
		address           addressFlags
		stream            streamFlags
		lines             bool
	)
	cmd := &cobra.Command{
		Use:   "seal --public FILE --policy POLICY",
		Short: "Seal a file so that only keys within a policy open it",
		Long: `Seal a file so that only keys within a policy open it.

A policy joins Dimension::Value with && (and), || (or), parentheses and, where
the scheme has negation, ! (not). Put quotes around a name with punctuation.

With --lines each line is sealed as it arrives, as one reading of a series: 28
bytes a reading, after one header. Readings are not signed. From a pipe or a
device they are added to the file that --out names as they come, and a restart
carries on there even after a power cut. From a file, they replace it once all
are sealed.`,
		Example: `  tarn abe seal --public authority/public.key --policy "Role::Medic && Clearance::Secret" --in photo.jpg --out photo.sealed
  tarn abe seal --public authority/public.key --policy Role::Medic --sign sensor.key --in photo.jpg --out photo.sealed
  read-sensor | tarn abe seal --public authority/public.key --policy Role::Medic --lines --out pulse.sealed`,
		Args: operands(),
	}
	flags := cmd.Flags()
	pathsVar(flags, &publicPaths, "public", "the authority's public key `file`; repeat for several authorities")
	flags.StringArrayVar(&pins, "fingerprint", nil, "refuse a public key whose fingerprint is not this `hex`; repeat for several")
	address.add(cmd, "the `policy` that a key must satisfy",
		"the object's attributes as a `list`, in a key-policy scheme", "the reader's `identity`, in an identity-based scheme")
	flags.BoolVar(&lines, "lines", false, "seal each line as a reading of a series")
	lifetime := units.Duration(abe.DefaultSeriesLifetime)
	flags.Var(&lifetime, "series-lifetime", "with --lines, begin a new series, from --public as it is then, after this `duration`")
	stream.add(cmd, "the content", "the sealed object")
	newSealer := signatureFlags(cmd, "sign the time too, and the `name` that a gateway will keep it under, such as /objects/firmware")
	requireFlags(cmd, "public")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		switch {
		case lines && flags.Changed("sign"):
			return usagef("--sign cannot go with --lines: readings of a series are not signed")
		case flags.Changed("series-lifetime") && (!lines || lifetime <= 0):
			return usagef("--series-lifetime needs --lines, and a time above zero")
		}
		series := new(abe.Series)
		series.Keys = func() ([]abe.PublicKey, error) { return loadPinnedPublicKeys(publicPaths, pins) }
		keys, err := series.Keys()
		if err != nil {
			return err
		}
		scheme := describeScheme(keys[0].Info().Scheme)
		series.To, err = address.parse(scheme.ID, scheme.SealsTo)
		if err != nil {
			return err
		}
		if len(pins) == 0 { // a pinned key is never replaced
			if series, keys, err = keepCurrent(cmd.Context(), series.To, publicPaths, keys); err != nil {
				return err
			}
		}
		series.Lifetime = time.Duration(lifetime)
		sealer, err := newSealer()
		if err != nil {
			return err
		}
		sealer.To, sealer.Keys = series.To, keys
		if lines {
			stream.readings = true
			return stream.run("sealing", safefile.Public, func(dst io.Writer, src io.Reader, _ string) error {
				return sealing.Lines(dst, src, series, func(first abe.SealedReading) {
					remarkf("series %v, sealed to %v: %v", first.Series, series.To, first.Info)
				})
			})
		}
		var info abe.Info
		err = stream.run("sealing", safefile.Public, func(dst io.Writer, src io.Reader, _ string) (err error) {
			info, err = sealer.Object(dst, src)
			return err
		})
		if err == nil {
			remarkf("sealed to %v: %v", series.To, info)
		}
		return err
	}
	return cmd
}
