package main

import (
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tarn/tarn/cmd/tarn/internal/inout"
	"github.com/tarn/tarn/cmd/tarn/internal/sizereport"
	"github.com/tarn/tarn/internal/file/safefile"
	"github.com/tarn/tarn/interop/sizes"
)

func newSizesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "sizes",
		Short: "Count the bytes of handshakes, their cost on a link, and sealed objects",
		Long: `Run real handshakes in memory and count their bytes: every profile, with DTLS and
TLS beside them, or the ones that the flags select. m1 to m6 are the messages of
EDHOC, or the flights of DTLS and TLS. The subcommands go on to links and sealing.

"post-quantum" says what holds against a quantum computer. With "secrecy only",
recorded traffic stays secret, but an attacker who has one can pose as a peer.`,
		Example: `  tarn sizes
  tarn sizes --profile pq-kem --fields
  tarn sizes --method sig --suite xwing --send kid,kccs --json
  tarn sizes --kem ML-KEM-768,X-Wing --signature ML-DSA-65,SLH-DSA-SHA2-128f --send kid,kccs
  tarn sizes --what-if --kem FrodoKEM-640=9616/9720 --svg sizes.svg`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				return requireSubcommand(cmd, args)
			}
			return nil
		},
	}
	var handshakes handshakeFlags
	handshakes.add(cmd)
	show := formatFlags(cmd)
	fields := cmd.Flags().Bool("fields", false, "break each message down by field")
	svg := pathFlag(cmd.Flags(), "svg", written, "also draw the comparison as stacked bars, in a `file`")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		selection, err := handshakes.selection(cmd)
		if err != nil {
			return err
		}
		rows, err := selection.Handshakes()
		if err != nil {
			return err
		}
		if *svg != "" {
			if err := inout.Write(*svg, safefile.Public, rows.WriteSVG); err != nil || inout.IsStandard(*svg) {
				return err
			}
		}
		if *fields {
			return show(sizereport.Fields(rows))
		}
		return show(rows.ByMessage())
	}
	cmd.AddCommand(newSizesLinkCommand(), newSizesSealedCommand(), newSizesReadingsCommand())
	return cmd
}

// formatFlags adds --json, --csv and --markdown, and returns the way to print.
func formatFlags(cmd *cobra.Command) func(sizereport.Report) error {
	flags := cmd.Flags()
	asJSON := flags.Bool("json", false, "print an array of objects")
	asCSV := flags.Bool("csv", false, "print comma-separated values, with times in seconds")
	asMarkdown := flags.Bool("markdown", false, "print a Markdown table")
	cmd.MarkFlagsMutuallyExclusive("json", "csv", "markdown")
	return func(r sizereport.Report) error {
		switch {
		case *asJSON:
			return printJSON(cmd, r)
		case *asCSV:
			return r.Table().WriteCSV(cmd.OutOrStdout())
		case *asMarkdown:
			return r.Table().WriteMarkdown(cmd.OutOrStdout())
		}
		return r.Table().WriteText(cmd.OutOrStdout())
	}
}

// choiceFlags adds the flags that choose EDHOC handshakes.
func choiceFlags(cmd *cobra.Command, c *sizereport.Choice, profileUsage string) {
	flags := cmd.Flags()
	flags.StringSliceVar(&c.Profiles, "profile", nil, profileUsage)
	flags.StringVar(&c.Method, "method", "", "a `method`, by name or number, in place of the profile's")
	flags.StringVar(&c.Suite, "suite", "", "a cipher `suite`, by name or number, in place of the profile's")
	flags.StringSliceVar(&c.Send, "send", []string{"kid"}, "both sides present their credentials as these `kinds`: kid, kccs, x5t, x5chain")
	intVar(flags, &c.KidSize, "kid-size", 1, "`bytes` in a kid; \"tarn keygen\" makes 8 unless told otherwise")
	flags.BoolVar(&c.Message4, "message-4", false, "end a three-message handshake with message_4")
}

const (
	profilesUsage  = "`profiles`, by name or as METHOD/SUITE (default all that have names)"
	kemUsage       = "put each of these `KEMs`, or all, into the profiles (default pq-kem and pq-sig)"
	signatureUsage = "put each of these signature `algorithms`, or all, into the profiles (default pq-sig), with each KEM"
)

func remarkOmitted(err error) { remarkf("left out: %v", err) }

// handshakeFlags choose the rows of a comparison.
type handshakeFlags struct {
	choice            sizereport.Choice
	baselines, whatIf bool
	kems, signatures  []string
}

func (f *handshakeFlags) add(cmd *cobra.Command) {
	choiceFlags(cmd, &f.choice, profilesUsage)
	flags := cmd.Flags()
	flags.BoolVar(&f.baselines, "baselines", false, "add DTLS and TLS (default true unless a profile, method, suite or algorithm is chosen)")
	flags.BoolVar(&f.whatIf, "what-if", false, "add computed rows for NTRU, BIKE, HQC and HAWK")
	flags.StringArrayVar(&f.kems, "kem", nil, kemUsage+"; or add computed rows for the sizes [NAME=]KEY/CIPHERTEXT")
	flags.StringArrayVar(&f.signatures, "signature", nil, signatureUsage+"; or add computed rows for the size [NAME=]SIZE")
}

// bySizes matches a value of --kem or --signature that gives sizes, and not names.
var bySizes = regexp.MustCompile(`=|^\s*[-+]?\d`)

func (f *handshakeFlags) selection(cmd *cobra.Command) (s sizereport.Selection, err error) {
	if f.whatIf {
		s.WhatIf = sizes.Unshipped()
	}
	for _, own := range []struct {
		flag  string
		texts []string
		names *[]string
		parse func(string) (sizes.Algorithm, error)
	}{{"kem", f.kems, &f.choice.KEMs, sizes.ParseKEM}, {"signature", f.signatures, &f.choice.Signatures, sizes.ParseSignature}} {
		for _, text := range own.texts {
			if !bySizes.MatchString(text) {
				*own.names = append(*own.names, strings.Split(text, ",")...)
				continue
			}
			a, err := own.parse(text)
			if err != nil {
				return s, usagef("--%s: %w", own.flag, err)
			}
			s.WhatIf = append(s.WhatIf, a)
		}
	}
	s.Setups, err = f.choice.Setups()
	s.Everything, s.Omitted = f.choice.Everything(), remarkOmitted
	s.Baselines = f.baselines || s.Everything && !cmd.Flags().Changed("baselines")
	return s, withStatus(err, exitUsage)
}
