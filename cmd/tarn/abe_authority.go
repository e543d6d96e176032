package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tarn/tarn/abe/authority"
	"github.com/tarn/tarn/abe/schemes"
)

// authorityFlag adds the required --dir flag, and returns what opens the folder.
func authorityFlag(cmd *cobra.Command) func() (*authority.Authority, error) {
	dir := pathFlag(cmd.Flags(), "dir", kept, "the authority's `folder`")
	requireFlags(cmd, "dir")
	return func() (*authority.Authority, error) { return openAuthority(*dir) }
}

// checkFolderFlag refuses a value that cannot name an authority's folder.
func checkFolderFlag(dir string) error {
	if info, err := os.Stat(dir); err == nil && !info.IsDir() {
		return usagef("%s is a file; name the authority's folder", dir)
	}
	return nil
}

// explainNewAuthority adds a hint to an error from making an authority in the
// folder that flag names.
func explainNewAuthority(err error, flag string) error {
	if errors.Is(err, fs.ErrExist) {
		return withHint(err, "an authority is never overwritten; choose another --%s", flag)
	}
	return err
}

func openAuthority(dir string) (*authority.Authority, error) {
	if err := checkFolderFlag(dir); err != nil {
		return nil, err
	}
	a, err := authority.Open(dir, schemes.All()...)
	if errors.Is(err, fs.ErrNotExist) {
		if shares, _ := fs.Glob(os.DirFS(dir), "share-*/"+authority.MasterFile); len(shares) > 0 {
			return nil, withHint(fmt.Errorf("the authority in %s is split into shares", dir),
				"each holder uses its own, as in --dir %s", filepath.Join(dir, filepath.Dir(shares[0])))
		}
		return nil, withHint(fmt.Errorf("%s holds no authority: it has no %s", dir, authority.MasterFile),
			`create one with "tarn abe setup --dir %s"`, dir)
	}
	return a, err
}

// changeAuthority makes cmd take --dir, apply change, and say what is left to do.
func changeAuthority(cmd *cobra.Command, change func(a *authority.Authority, args []string) (authority.Report, error)) *cobra.Command {
	open := authorityFlag(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		a, err := open()
		if err != nil {
			return err
		}
		report, err := change(a, args)
		if err != nil {
			return explainABE(err)
		}
		printReport(report)
		return nil
	}
	return cmd
}

// printReport tells the operator what a change leaves to be done.
func printReport(r authority.Report) {
	public := filepath.Join(r.Dir, authority.PublicFile)
	if r.Restored {
		printRecovery(r)
	}
	switch {
	case r.NoPublic != nil:
		remarkf("%s is not written: %v", public, r.NoPublic)
		remarkf(`export what a device seals under with "tarn abe public --dir %s --policy POLICY --out FILE"`, r.Dir)
	case r.PublicChanged:
		remarkf("wrote %s: epoch %d, revision %d, fingerprint %v", public, r.Epoch, r.Revision, r.Fingerprint)
	}
	switch {
	case r.Rotated && len(r.Behind) > 0:
		remarkf("sealers that seal as before until they have fetched the new public key: %s", someOf(r.Behind))
		remarkf(`"tarn abe holders --behind" follows them; any other sealer needs a copy of the key`)
	case r.Rotated:
		remarkf("sealers need the new public key: until they have it, they seal as before")
	case r.Edited:
		remarkf("no secret has changed, so sealers need the new public key only to use the change")
	case r.PublicChanged && r.Revision > 1: // which an interrupted change had left unwritten
		remarkf("sealers may need the new public key: until they have it, they seal as before")
	}
	switch {
	case len(r.MustRefresh) > 0:
		remarkf("must refresh: %s", someOf(r.MustRefresh))
	case r.PublicChanged && r.Revision > 1:
		remarkf("no holder needs to refresh")
	}
}

func printRecovery(r authority.Report) {
	remarkf("recovered from the restore of a backup")
	if len(r.Revoked) > 0 {
		remarkf(`revoked again, as they were revoked or replaced after the backup: %s`, strings.Join(r.Revoked, ", "))
	}
	remarkf("warning: repeat any revocation since the backup that is not named here, and enrol again the holders added since")
}

// someOf lists a few names, and counts the rest.
func someOf(names []string) string {
	const shown = 8
	if len(names) <= shown {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown-1], ", "), len(names)-shown+1)
}
