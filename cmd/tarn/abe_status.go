package main

import (
	"cmp"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/authority"
	"github.com/tarn/tarn/internal/text/escape"
)

func newABEStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status [--dir DIR] [--public FILE]",
		Short: "Show an authority or a public key, and whether the key is stale",
		Long: `Show an authority, or a public key with its fingerprint. The exit status is 1 if
the public key has expired or, given both, was not made by the authority or has a
secret that was since replaced. Given only the authority, it is 1 if the public.key
in its folder is stale, or if it has noticed a restore.`,
		Example: `  tarn abe status --dir authority
  tarn abe status --public sensor.pub --dir authority`,
		Args: operands(),
	}
	dir := pathFlag(cmd.Flags(), "dir", kept, "the authority's `folder`")
	path := pathFlag(cmd.Flags(), "public", kept, "a public key's `file`")
	cmd.MarkFlagsOneRequired("dir", "public")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		var a *authority.Authority
		if cmd.Flags().Changed("dir") {
			if a, err = openAuthority(*dir); err != nil {
				return err
			}
		}
		if !cmd.Flags().Changed("public") {
			return printAuthority(cmd.OutOrStdout(), a)
		}
		key, err := inspectKeyFile(*path)
		if err != nil {
			return err
		}
		if key.Kind != abe.KindPublicKey {
			return fmt.Errorf("%s: this is a %v, not a public key", *path, key.Kind)
		}
		if err := printPublicKey(cmd.OutOrStdout(), key); err != nil {
			return err
		}
		if err = key.CheckExpiry(); a != nil {
			err = a.CheckPublic(key)
		}
		if err != nil {
			return explainABE(inFile(*path, err))
		}
		if a != nil {
			remarkf("%s has the authority's latest secrets", *path)
		}
		return nil
	}
	return cmd
}

// printRows writes aligned columns. Any cell may hold text from a file.
func printRows(w io.Writer, rows [][]string) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i := range row {
			row[i] = escape.Line(row[i])
		}
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	return table.Flush()
}

func infoRows(info abe.Info, revision uint64) [][]string {
	return [][]string{
		{"scheme", fmt.Sprintf("%v, %s", info.Scheme, info.Protection())},
		{"authority", info.Authority.String()},
		{"epoch", fmt.Sprint(info.Epoch)},
		{"revision", fmt.Sprint(revision)},
	}
}

func printPublicKey(w io.Writer, key abe.KeySummary) error {
	expires := "never"
	if !key.Expires.IsZero() {
		expires = key.Expires.Format(time.RFC3339)
	}
	return printRows(w, append(infoRows(key.Info, key.Revision),
		[]string{"fingerprint", key.Fingerprint.String()},
		[]string{"seals under", cmp.Or(key.Scope, "any policy")},
		[]string{"expires", expires}))
}

func printAuthority(w io.Writer, a *authority.Authority) error {
	now, err := a.Snapshot()
	if err != nil {
		return err
	}
	public := "fingerprint " + now.Fingerprint.String()
	if now.Fingerprint == (abe.Fingerprint{}) {
		public = "none; export by policy"
	}
	rows := append(infoRows(now.Info, now.Revision),
		[]string{authority.PublicFile, public},
		[]string{"holders", fmt.Sprintf("%d, of whom %d must refresh", len(now.Holders), len(now.MustRefresh))})
	if len(now.Behind) > 0 {
		rows = append(rows, []string{"sealers behind", fmt.Sprint(len(now.Behind))})
	}
	if now.Detail != "" {
		rows = append(rows, []string{"master key", now.Detail})
	}
	for _, d := range now.Structure.Dimensions() {
		var names []string
		for _, v := range d.Values {
			if v.Disabled {
				v.Name += " (disabled)"
			}
			names = append(names, v.Name)
		}
		separator := ", "
		if d.Ordered {
			separator = " < "
		}
		rows = append(rows, []string{"dimension", d.Name + ": " + strings.Join(names, separator)})
	}
	if now.PublicStale {
		err = withHint(fmt.Errorf("%s is stale, so revoked keys may open what it seals", filepath.Join(now.Dir, authority.PublicFile)),
			"repeat the change that was interrupted, or run \"tarn abe rotate\"")
	}
	return cmp.Or(printRows(w, rows), explainABE(now.Blocked), err)
}

// A holderListing is one element of what "holders --json" prints.
type holderListing struct {
	Name        string `json:"name"`
	Status      string `json:"status"`
	Scope       string `json:"scope"`
	Since       uint32 `json:"since_epoch"`
	Epoch       uint32 `json:"epoch"`
	Fingerprint string `json:"fingerprint,omitempty"` // of the enrolled credential
	Behind      bool   `json:"behind,omitempty"`      // it may seal with a stale public key
}

// standing is a holder's status, or for one who only seals, that of its public key.
func standing(h authority.Holder) string {
	onlySeals := h.Status == authority.StatusEnrolled && h.Address.Kind() == 0
	switch {
	case h.Behind && onlySeals:
		return "behind"
	case h.Behind:
		return h.Status.String() + ", behind"
	case onlySeals && h.Seals > 0:
		return authority.StatusCurrent.String()
	}
	return h.Status.String()
}

func newABEHoldersCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "holders --dir DIR",
		Short: "List the holders, who must refresh, and which sealers are behind",
		Example: `  tarn abe holders --dir authority
  tarn abe holders --dir authority --behind`,
		Args: operands(),
	}
	open, asJSON := authorityFlag(cmd), cmd.Flags().Bool("json", false, "print an array of objects")
	behind := cmd.Flags().Bool("behind", false, "list only the sealers that are not known to have the current public key")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		a, err := open()
		if err != nil {
			return err
		}
		now, err := a.Snapshot()
		if err != nil {
			return err
		}
		listing := []holderListing{}
		rows := [][]string{{"NAME", "STATUS", "EPOCHS", "CREDENTIAL", "FOR"}}
		for _, h := range now.Holders {
			if *behind && !h.Behind {
				continue
			}
			listing = append(listing, holderListing{h.Name, h.Status.String(), h.Address.String(), h.Since, h.Epoch, h.Peer, h.Behind})
			epochs := "-"
			if h.Status != authority.StatusEnrolled && h.Since <= h.Epoch {
				epochs = fmt.Sprintf("%d to %d", h.Since, h.Epoch)
			}
			rows = append(rows, []string{h.Name, standing(h), epochs, fmt.Sprintf("%.16s", cmp.Or(h.Peer, "-")), cmp.Or(h.Address.String(), "nothing")})
		}
		if *asJSON {
			return printJSON(cmd, listing)
		}
		return printRows(cmd.OutOrStdout(), rows)
	}
	return cmd
}
