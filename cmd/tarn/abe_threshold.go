package main

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/ibe"
)

// ibePublicFlag adds the required --public flag, and returns what reads the key.
func ibePublicFlag(cmd *cobra.Command) (path *string, load func() (abe.PublicKey, error)) {
	path = pathFlag(cmd.Flags(), "public", kept, "the authority's public key `file`")
	requireFlags(cmd, "public")
	return path, func() (abe.PublicKey, error) {
		keys, err := loadPublicKeys(*path)
		if err != nil {
			return nil, err
		}
		if scheme := keys[0].Info().Scheme; scheme != abe.IBE {
			return nil, usagef("%s is for %v, and only ibe has shares and partial keys", *path, scheme)
		}
		return keys[0], nil
	}
}

func newABEVerifyShareCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify-share --dir DIR --public FILE",
		Short: "Check a share of a split ibe authority against its public key",
		Long: `Check a share of a split ibe authority against its public key.

Each holder runs this on receiving its share. The holders then compare the
fingerprint that it prints: if they all have the same one, and sealers do too,
any threshold of them can make keys.`,
		Example: `  tarn abe setup --scheme ibe --shares 5 --threshold 3 --dir dealt
  tarn abe verify-share --dir dealt/share-2 --public dealt/public.key`,
		Args: operands(),
	}
	open := authorityFlag(cmd)
	path, loadPublic := ibePublicFlag(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		public, err := loadPublic()
		if err != nil {
			return err
		}
		summary, err := inspectKeyFile(*path)
		if err != nil {
			return err
		}
		a, err := open()
		if err != nil {
			return err
		}
		master, err := a.MasterKey()
		if err != nil {
			return err
		}
		seat, err := ibe.VerifyShare(public, master)
		if err != nil {
			return err
		}
		remarkf("the share is valid: %v; %v", seat, public.Info())
		remarkf("compare with the other holders: fingerprint %v", summary.Fingerprint)
		return nil
	}
	return cmd
}

func newABECombineCommand() *cobra.Command {
	var identity string
	var paths []string
	cmd := &cobra.Command{
		Use:   "combine --public FILE --out FILE PARTIAL...",
		Short: "Verify partial ibe keys, and make the identity's key from them",
		Long: `Verify partial ibe keys, and make the identity's key from them.

Each holder of a share makes a partial key with "tarn abe issue --identity".
Partial keys are secret, like the key that they make.

Every one is checked against the public key. The holder of a bad one is named,
and it is left out. The exit status is 3 if fewer than the threshold remain.`,
		Example: `  tarn abe issue --dir share-1 --identity sensor-17 --out 1.partial
  tarn abe combine --public public.key --out sensor-17.abekey 1.partial 3.partial 4.partial`,
		Args: cobra.ArbitraryArgs,
	}
	_, loadPublic := ibePublicFlag(cmd)
	pathsVar(cmd.Flags(), &paths, "key", "a partial key `file`, as an alternative to listing it last; repeat for each")
	cmd.Flags().StringVar(&identity, "identity", "", "the `identity` that the keys must be for (default the one that they all name)")
	out := keyOutputFlags(cmd)

	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if paths = append(paths, args...); len(paths) == 0 || slices.Contains(paths, "") {
			return usagef("name the files of the partial keys")
		}
		public, err := loadPublic()
		if err != nil {
			return err
		}
		partials, err := loadPartialKeys(paths)
		if err != nil {
			return err
		}
		if identity == "" {
			if identity, err = commonIdentity(paths, partials); err != nil {
				return err
			}
		}
		var faults []*ibe.Fault
		err = out.writeSecret(func() (_ []byte, err error) {
			var key abe.UserKey
			key, faults, err = ibe.Combine(public, identity, partials...)
			for _, fault := range faults {
				remarkf("warning: %v, and is left out", fault)
			}
			if err != nil {
				return nil, err
			}
			return (&abe.KeyFile{Key: key, Notes: abe.Notes{Holder: identity, Scope: abe.Address{Identity: identity}.String()}}).MarshalBinary()
		})
		if err == nil {
			remarkf("verified %d partial keys, and made the key for %q: %v", len(partials)-len(faults), identity, public.Info())
		}
		return err
	}
	return cmd
}

func loadPartialKeys(paths []string) ([]*ibe.PartialKey, error) {
	keys, err := loadUserKeys(paths...)
	if err != nil {
		return nil, err
	}
	partials := make([]*ibe.PartialKey, len(keys))
	for i, key := range keys {
		var ok bool
		partials[i], ok = key.(*ibe.PartialKey)
		if !ok {
			return nil, withHint(fmt.Errorf("%s is a whole %v key, not a partial one", paths[i], key.Info().Scheme),
				`"tarn abe open" takes it as it is`)
		}
	}
	return partials, nil
}

func commonIdentity(paths []string, partials []*ibe.PartialKey) (string, error) {
	identity := partials[0].Identity()
	for i, p := range partials {
		if p.Identity() != identity {
			return "", withHint(fmt.Errorf("%s is a %v, but %s is for %q", paths[i], p, paths[0], identity), "say which you mean with --identity")
		}
	}
	return identity, nil
}

// describeIssued says what a new key is for, and that it is partial if it is.
func describeIssued(file []byte, address abe.Address) string {
	if key, err := abe.ParseUserKey(file, ibe.Scheme()); err == nil {
		if partial, ok := key.(*ibe.PartialKey); ok {
			return partial.String()
		}
	}
	return fmt.Sprintf("key for %v", address)
}
