package main

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/authority"
	"github.com/tarn/tarn/abe/policy"
	"github.com/tarn/tarn/abe/schemes"
	"github.com/tarn/tarn/cmd/tarn/internal/inout"
)

const maxStructureFile = 16 << 20

func newABESetupCommand() *cobra.Command {
	var schemeName, structurePath, dir string
	cmd := &cobra.Command{
		Use:   "setup --dir DIR",
		Short: "Create a key authority",
		Long: `Create a key authority: DIR/master.key, which is secret and records the holders,
and DIR/public.key, which sealers need. A structure file lists the attributes:

  {"dimensions": [
    {"name": "Role", "values": ["Medic", "Pilot"]},
    {"name": "Clearance", "ordered": true, "values": ["Public", "Secret", "TopSecret"]}]}

The default scheme:` + listSchemes(),
		Example: `  tarn abe setup --scheme covercrypt --structure structure.json --dir authority`,
		Args:    operands(),
	}
	cmd.Flags().StringVar(&schemeName, "scheme", schemes.Names()[0], "`name` of the scheme")
	pathVar(cmd.Flags(), &structurePath, "structure", kept, "JSON `file` that lists the dimensions and their values")
	pathVar(cmd.Flags(), &dir, "dir", kept, "`folder` to create the authority in")
	addSchemeOptions(cmd)
	requireFlags(cmd, "dir")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		scheme, err := schemes.ByName(schemeName)
		if err != nil {
			return withStatus(err, exitUsage)
		}
		if err := checkFolderFlag(dir); err != nil {
			return err
		}
		var config abe.Config
		config.Options, err = schemeOptions(cmd, scheme.Describe())
		if err != nil {
			return err
		}
		if cmd.Flags().Changed("structure") {
			config.Structure, err = loadStructure(structurePath)
			if err != nil {
				return err
			}
		}
		reports, err := authority.Create(dir, scheme, config)
		if _, ofFile := errors.AsType[*fs.PathError](err); ofFile || errors.Is(err, fs.ErrExist) {
			return explainNewAuthority(err, "dir")
		} else if err != nil {
			return withHint(err, `"tarn abe setup --help" shows the schemes, their options and a --structure file`)
		}
		first := reports[0]
		if len(reports) > 1 {
			remarkf("dealt %d shares, %s to %s: %v", len(reports), first.Dir, reports[len(reports)-1].Dir, first.Info)
			remarkf("move each share to its holder: together they are the master key")
			first.Dir = dir
		} else {
			remarkf("wrote %s: %v", filepath.Join(dir, authority.MasterFile), first.Info)
		}
		if first.Detail != "" {
			remarkf("%s", first.Detail)
		}
		for _, d := range config.Structure.Dimensions() {
			if d.Ordered && !scheme.Describe().Order {
				remarkf(`warning: %s is ordered, so no %v key can name its values; if one must, set up again without "ordered"`, d.Name, first.Scheme)
			}
		}
		printReport(first)
		return nil
	}
	return cmd
}

func listSchemes() string {
	var list strings.Builder
	for i, s := range schemes.All() {
		if i == 1 { // The first is the default.
			list.WriteString("\n\nResearch schemes:")
		}
		fmt.Fprintf(&list, "\n  %-11v %s", s.Describe().ID, s.Describe().Summary)
	}
	return list.String()
}

// addSchemeOptions makes a flag of every option that any scheme has.
func addSchemeOptions(cmd *cobra.Command) {
	for _, s := range schemes.All() {
		d := s.Describe()
		for _, o := range d.Options {
			usage := fmt.Sprintf("%v: %s", d.ID, o.Usage)
			switch shared := cmd.Flags().Lookup(o.Name); {
			case shared != nil:
				shared.Usage += "; " + usage
			case o.Switch:
				cmd.Flags().Bool(o.Name, false, usage)
			default:
				cmd.Flags().String(o.Name, "", usage)
			}
		}
	}
}

func schemeOptions(cmd *cobra.Command, chosen abe.Description) (map[string]string, error) {
	options := map[string]string{}
	for _, s := range schemes.All() {
		for _, o := range s.Describe().Options {
			flag := cmd.Flags().Lookup(o.Name)
			if flag.Value.String() == flag.DefValue {
				continue
			}
			if !slices.ContainsFunc(chosen.Options, func(own abe.Option) bool { return own.Name == o.Name }) {
				return nil, usagef("--%s is for %v, not %v", o.Name, s.Describe().ID, chosen.ID)
			}
			options[o.Name] = flag.Value.String()
		}
	}
	return options, nil
}

func loadStructure(path string) (*policy.Structure, error) {
	data, err := inout.ReadFile(path, maxStructureFile)
	if err != nil {
		return nil, err
	}
	if kind, ok := abe.KindOf(data); ok {
		return nil, fmt.Errorf("%s: this is a %v, not a structure", path, kind)
	}
	if bytes.HasPrefix(data, []byte("-----BEGIN")) {
		return nil, fmt.Errorf("%s: this is a PEM file, such as a handshake key or credential, not a structure", path)
	}
	s, err := policy.ParseStructure(data)
	if err != nil {
		return nil, withHint(inFile(path, err), `"tarn abe setup --help" shows a structure file`)
	}
	return s, nil
}
