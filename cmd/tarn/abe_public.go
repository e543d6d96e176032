package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/authority"
	"github.com/tarn/tarn/abe/policy"
	"github.com/tarn/tarn/cmd/tarn/internal/progress"
	"github.com/tarn/tarn/gateway/keyfetch"
	"github.com/tarn/tarn/internal/file/safefile"
	"github.com/tarn/tarn/internal/text/units"
)

// policiesFlag adds a repeatable --policy, and returns what reads it.
func policiesFlag(cmd *cobra.Command) func() ([]policy.Policy, error) {
	texts := cmd.Flags().StringArray("policy", nil, "give only what sealing under this `policy` needs; repeat for several")
	return func() (policies []policy.Policy, _ error) {
		for _, text := range *texts {
			to, err := parseAddress(abe.ByPolicy, text)
			if err != nil {
				return nil, err
			}
			policies = append(policies, to.Policy)
		}
		return policies, nil
	}
}

// storeKey writes a key that an authority has just given. It replaces an older
// copy of the same key unasked, and says if that copy was stale.
func storeKey(out *keyOutput, data []byte) error {
	key, err := abe.InspectKey(data)
	if err != nil {
		return err
	}
	perm, wasStale := safefile.Secret, ""
	if key.Kind == abe.KindPublicKey {
		perm = safefile.Public
	}
	superseded := func(old abe.KeySummary) bool {
		if old.Revision < key.Revision {
			wasStale = fmt.Sprintf("; it replaces a stale one of revision %d", old.Revision)
		}
		return keyfetch.Replaces(key, old)
	}
	if err := out.write(perm, superseded, func() ([]byte, error) { return data, nil }); err != nil {
		return err
	}
	if key.Kind == abe.KindPublicKey {
		remarkf("public key of %s: %v, revision %d%s", progress.Bytes(int64(len(data))), key.Info, key.Revision, wasStale)
		remarkf("fingerprint %v", key.Fingerprint)
	} else {
		remarkf("key of %s for %s: %v%s", key.Holder, key.Scope, key.Info, wasStale)
	}
	return nil
}

func newABEPublicCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "public --dir DIR [--policy POLICY]... --out FILE",
		Short: "Export the public key, or just what some policies need",
		Long: `Export the public key, or just what some policies need: under Covercrypt, about
1 KB for each clause. With --valid-for the key stops sealing after that time,
which bounds how long a sealer can go on without hearing of a revocation.`,
		Example: `  tarn abe public --dir authority --policy "Role::Medic && Clearance::Secret" --valid-for 30d --out sensor.pub`,
		Args:    operands(),
	}
	open, policies, out := authorityFlag(cmd), policiesFlag(cmd), keyOutputFlags(cmd)
	var validFor units.Duration
	cmd.Flags().Var(&validFor, "valid-for", "let the key seal for this `duration` only, such as 30d")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		var export authority.Export
		if cmd.Flags().Changed("valid-for") {
			if validFor <= 0 {
				return usagef("--valid-for needs a time above zero")
			}
			export.Expires = time.Now().Add(time.Duration(validFor))
		}
		export.Policies, err = policies()
		if err != nil {
			return err
		}
		a, err := open()
		if err != nil {
			return err
		}
		key, err := a.Public(export)
		if err != nil {
			return explainABE(err)
		}
		return storeKey(out, key)
	}
	return cmd
}
