package main

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/schemes"
	"github.com/tarn/tarn/cmd/tarn/internal/sizereport"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/interop/sizes"
)

func newSizesSealedCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "sealed",
		Short: "Show what sealing adds to an object, and the sizes of its keys",
		Long: `Set up each scheme with its defaults, seal an object and issue a key, and count
their bytes. "all of N" is a conjunction over N dimensions, for a reader who holds
every attribute. "any of N" is a disjunction, for a reader who holds one.`,
		Example: `  tarn sizes sealed
  tarn sizes sealed --scheme covercrypt,tkn20 --policy-size 2,4,8
  tarn sizes sealed --structure structure.json --policy "Role::Medic && Clearance::Secret"`,
		Args: operands(),
	}
	var sealing sealingFlags
	sealing.add(cmd, 1, 6, 20)
	show := formatFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		chosen, cases, err := sealing.choose(cmd)
		if err != nil {
			return err
		}
		rows, err := sizereport.MeasureSealed(chosen, cases)
		if err != nil {
			return err
		}
		return show(rows)
	}
	return cmd
}

func newSizesReadingsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "readings [LINK...]",
		Short: "Show the whole cost of delivering sealed readings, alone or as a series",
		Long: `Run a device against a gateway: one handshake, and then a post for each sealed
reading, first as objects of their own and then as a series. The count has every
datagram, both ways. "tarn sizes link --help" lists the links.`,
		Example: `  tarn sizes readings
  tarn sizes readings lorawan-dr5 --scheme covercrypt --readings 1000 --reading-size 12`,
	}
	var (
		choice   sizereport.Choice
		sealing  sealingFlags
		links    linkFlags
		delivery sizes.Delivery
	)
	choiceFlags(cmd, &choice, "the handshake's `profile` (default "+edhoc.DefaultProfile+")")
	sealing.add(cmd, 1)
	links.add(cmd)
	intVar(cmd.Flags(), &delivery.Readings, "readings", 100, "the `number` of readings")
	intVar(cmd.Flags(), &delivery.ReadingSize, "reading-size", 32, "`bytes` in each reading")
	show := formatFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		if len(choice.Profiles) == 0 {
			choice.Profiles = []string{edhoc.DefaultProfile}
		}
		setups, err := choice.Setups()
		if err != nil {
			return withStatus(err, exitUsage)
		} else if len(setups) > 1 {
			return usagef("a delivery has one profile and one kind of credential")
		}
		delivery.Setup = setups[0]
		if err := delivery.Validate(); err != nil {
			return withStatus(err, exitUsage)
		}
		over, err := links.choose(cmd, names, nil)
		if err != nil {
			return err
		}
		chosen, cases, err := sealing.choose(cmd)
		if err != nil {
			return err
		}
		rows, err := sizereport.Deliver(chosen, cases, delivery, over)
		if err != nil {
			return err
		}
		return show(rows)
	}
	return cmd
}

// sealingFlags choose schemes and policies.
type sealingFlags struct {
	sizereport.SealingChoice
	structure string
}

func (f *sealingFlags) add(cmd *cobra.Command, counts ...int) {
	flags := cmd.Flags()
	flags.StringSliceVar(&f.Schemes, "scheme", nil, "`schemes` (default all): "+strings.Join(schemes.Names(), ", "))
	flags.IntSliceVar(&f.Counts, "policy-size", counts, "`numbers` of attributes in the policy")
	flags.StringArrayVar(&f.Policies, "policy", nil, "a `policy` of your own; repeat for several")
	flags.StringVar(&f.Attributes, "attributes", "", "with --policy, the reader's attributes, as a `list` (default all that it asks for)")
	pathVar(flags, &f.structure, "structure", kept, "with --policy, the structure `file` (default just the attributes named)")
	cmd.MarkFlagsMutuallyExclusive("policy-size", "policy")
}

func (f *sealingFlags) choose(cmd *cobra.Command) (chosen []abe.Scheme, cases []sizereport.Case, err error) {
	if f.Policies == nil && (cmd.Flags().Changed("attributes") || cmd.Flags().Changed("structure")) {
		return nil, nil, usagef("--attributes and --structure go with --policy; --policy-size sets a number of attributes")
	}
	if f.structure != "" {
		f.Structure, err = loadStructure(f.structure)
		if err != nil {
			return nil, nil, err
		}
	}
	chosen, cases, err = f.Resolve()
	return chosen, cases, withStatus(err, exitUsage)
}
