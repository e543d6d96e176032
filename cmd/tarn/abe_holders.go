package main

import (
	"cmp"
	"fmt"
	"net/url"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/authority"
	"github.com/tarn/tarn/abe/covercrypt"
	"github.com/tarn/tarn/cmd/tarn/internal/inout"
	"github.com/tarn/tarn/gateway/keyfetch"
	"github.com/tarn/tarn/internal/file/safefile"
	"github.com/tarn/tarn/internal/text/escape"
)

// requestFlags describe a holder.
type requestFlags struct {
	authority.Request
	address addressFlags
}

func addRequestFlags(cmd *cobra.Command, nameUsage string) *requestFlags {
	f := new(requestFlags)
	cmd.Flags().StringVar(&f.Name, "name", "", nameUsage)
	f.address.add(cmd, "the key's `policy`, in a scheme whose keys hold one",
		"the key's attributes, as a `list` with commas; Role::* is every Role", "the key's `identity`, in an identity-based scheme")
	cmd.Flags().BoolVar(&f.FromNow, "from-now", false, "open nothing sealed so far; this rotates, so other holders must refresh")
	cmd.Flags().BoolVar(&f.Replace, "replace", false, "revoke the key that this name has, end its device's enrolment, and record it anew")
	return f
}

func newABEIssueCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "issue --dir DIR --name NAME --attributes LIST --out FILE",
		Short: "Issue a key that opens objects, and record its holder",
		Long: `Issue a key that opens objects, and record its holder.

The key holds only the attributes given: a dimension left out grants nothing. In
an ordered dimension it also holds the lower values. It opens objects that were
sealed before it was issued, unless --from-now is given.`,
		Example: `  tarn abe issue --dir authority --name medic --attributes "Role::Medic, Clearance::Secret" --out medic.abekey`,
		Args:    operands(),
	}
	req := addRequestFlags(cmd, "the holder's `name`; with --identity, by default the identity")
	open, out := authorityFlag(cmd), keyOutputFlags(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		a, err := open()
		if err != nil {
			return err
		}
		req.Address, err = req.address.parse(a.Scheme().ID, a.Scheme().IssuesFor)
		if err != nil {
			return err
		}
		req.Name = cmp.Or(req.Name, req.Address.Identity)
		if req.Name == "" {
			return usagef("the key needs a holder: add --name")
		}
		var key []byte
		var report authority.Report
		err = out.writeSecret(func() (_ []byte, err error) {
			key, report, err = a.Issue(req.Request)
			return key, err
		})
		if err != nil {
			return err
		}
		remarkf("issued %s a %s: %v", req.Name, describeIssued(key, req.Address), report.Info)
		if req.Replace {
			remarkf(`no device can fetch this key until "tarn abe enrol --name" admits one`)
		}
		if req.Replace && a.Scheme().Pools {
			remarkf("if the holder gave up an attribute, the key opens nothing that was sealed before")
		}
		printReport(report)
		return nil
	}
	return cmd
}

func newABERevokeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "revoke --dir DIR --name NAME",
		Short: "Shut a holder out of what is sealed from now on",
		Long: `Shut a holder out of what is sealed from now on. This writes a new public key,
which sealers need, and the other holders must refresh their keys. Devices that
fetched their keys do both by themselves.

The holder can still open what was sealed before, and whatever is sealed under an
old public key.`,
		Example: `  tarn abe revoke --dir authority --name medic`,
		Args:    operands(),
	}
	names := cmd.Flags().StringArray("name", nil, "the holder's `name`; repeat for several")
	requireFlags(cmd, "name")
	return changeAuthority(cmd, func(a *authority.Authority, _ []string) (authority.Report, error) {
		report, err := a.Revoke(*names...)
		if err == nil {
			remarkf("revoked %s; what was sealed before stays open to the old key", someOf(*names))
		}
		return report, err
	})
}

func newABERefreshCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "refresh --dir DIR --name NAME --out FILE",
		Short: "Issue a holder's key again, for the recorded attributes",
		Long: `Issue a holder's key again, for the recorded attributes. The new key opens old
objects as well as new ones, and may be written over the same holder's old key.`,
		Example: `  tarn abe refresh --dir authority --name pilot --out pilot.abekey
  tarn abe refresh --dir authority --all --out keys`,
		Args: operands(),
	}
	name := cmd.Flags().String("name", "", "the holder's `name`")
	all := cmd.Flags().Bool("all", false, "refresh every holder who must, as NAME.abekey in the folder that --out names")
	out := keyOutputFlags(cmd)
	return changeAuthority(cmd, func(a *authority.Authority, _ []string) (authority.Report, error) {
		switch {
		case *all == (*name != ""):
			return authority.Report{}, usagef("give either --name or --all")
		case *all && inout.IsStandard(out.path):
			return authority.Report{}, usagef("--all needs a folder: add --out")
		}
		if info, err := os.Stat(out.path); *all && err == nil && !info.IsDir() {
			return authority.Report{}, usagef("--all needs a folder, and %s is a file", out.path)
		}
		now, err := a.Snapshot()
		if err = cmp.Or(err, now.Blocked); err != nil {
			return authority.Report{}, err
		}
		write := func(out keyOutput, name string, produce func() ([]byte, error)) error {
			fresh := abe.KeySummary{Kind: abe.KindUserKey, Info: now.Info, Notes: abe.Notes{Holder: name, Revision: now.Revision}}
			err := out.write(safefile.Secret, func(old abe.KeySummary) bool { return keyfetch.Replaces(fresh, old) }, produce)
			if err == nil {
				remarkf("refreshed the key of %s: %v", name, now.Info)
			}
			return err
		}
		if !*all {
			var report authority.Report
			err := write(*out, *name, func() (key []byte, err error) {
				key, report, err = a.Refresh(*name)
				return key, err
			})
			return report, err
		}
		if len(now.MustRefresh) == 0 {
			remarkf("no holder needs to refresh")
		}
		return a.RefreshOutdated(func(name string, key []byte) error {
			if err := os.MkdirAll(out.path, 0o700); err != nil {
				return inout.FileError("create", out.path, err)
			}
			file := *out
			file.path = filepath.Join(out.path, url.QueryEscape(name)+".abekey") // a name is not a path
			return write(file, name, func() ([]byte, error) { return key, nil })
		})
	})
}

func newABETraceCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "trace --dir DIR --key FILE",
		Short: "Name the holder of a leaked key",
		Long: `Name the holder of a leaked key, from its secrets and not from its label.
Two holders who work together can make a key that names neither.`,
		Example: `  tarn abe trace --dir authority --key leaked.abekey`,
		Args:    operands(),
	}
	open, path := authorityFlag(cmd), pathFlag(cmd.Flags(), "key", kept, "the leaked key's `file`, in Tarn's format or Cosmian's")
	requireFlags(cmd, "key")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		a, err := open()
		if err != nil {
			return err
		}
		key, err := loadLeakedKey(*path)
		if err != nil {
			return err
		}
		name, err := a.Trace(key)
		if err != nil {
			return inFile(*path, err)
		}
		_, err = fmt.Fprintln(cmd.OutOrStdout(), escape.Line(name))
		return err
	}
	return cmd
}

func loadLeakedKey(path string) (abe.UserKey, error) {
	if kindOfFile(path) == 0 {
		key, _, err := loadCovercryptKey[*covercrypt.UserKey](path, covercrypt.ImportOptions{})
		return key, err
	}
	keys, err := loadUserKeys(path)
	if err != nil {
		return nil, err
	}
	return keys[0], nil
}
